"""Understanding columns: the type of each, and the values of those that have a role."""
