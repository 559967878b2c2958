"""The unit of time in the scaling study, so that its figures carry over to other machines."""

import cvxpy as cp

from sjs_opt.solvers import Likelihood


def plain_solve(case: Likelihood) -> dict[str, float]:
    """One label-shift problem, written plainly in cvxpy and solved by Clarabel with its default settings."""
    rows, classes = case.ratios.shape
    rates = cp.Variable(classes, nonneg=True)
    likelihood = cp.sum(cp.log(case.ratios @ rates)) / rows
    return {"objective": cp.Problem(cp.Maximize(likelihood), [cp.sum(rates) == 1]).solve(solver="CLARABEL")}
