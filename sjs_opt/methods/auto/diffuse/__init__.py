"""A drift of all the features, and as much of a label shift as can be told from it."""
