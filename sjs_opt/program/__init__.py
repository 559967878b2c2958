"""The convex program in the user's hands. Importing this package imports cvxpy."""

from sjs_opt.program.program import Program, formulate

__all__ = ["Program", "formulate"]
