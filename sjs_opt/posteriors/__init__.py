"""The source posteriors P(y | x), and their correction."""
