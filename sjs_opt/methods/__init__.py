"""The estimators. Each turns a set of cells into an explanation of the target."""
