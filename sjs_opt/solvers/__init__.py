"""The convex per-cell problems, their certificates, and the solvers."""
