"""One source against a target that is cut into periods. docs/monitor.md describes it."""
