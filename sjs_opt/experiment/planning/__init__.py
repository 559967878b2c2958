"""From a config to the draws and runs of a study."""
