"""Features as integer levels, rows as arrays, and the cells that a set of features cuts."""
