"""The problems in cvxpy's terms. No other module imports cvxpy, and this one is imported only when needed."""

import warnings
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from sjs_opt.arrays import Floats, normalised
from sjs_opt.solvers.batch import Batch


def solve_batch(batch: Batch, solver: str, tolerance: float) -> tuple[Floats, list[str]]:
    """One problem per cell: its rates, NaN where the solver gave none, and the solver's own status."""
    rates = np.zeros(batch.allowed.shape)
    statuses = []
    for cell, rows in enumerate(batch.spans()):
        allowed = batch.allowed[cell]
        matrix = batch.columns[allowed, rows].T
        unknown = cp.Variable(matrix.shape[1], nonneg=True)
        if batch.weights is None:
            # The norm, since its square hides errors below the root of the solver's tolerance.
            loss = cp.norm(np.linalg.qr(matrix, mode="r") @ unknown)
        else:
            distinct, position = np.unique(normalised(matrix) * matrix.shape[1], axis=0, return_inverse=True)
            loss = -np.bincount(position.ravel(), batch.weights[rows]) @ cp.log(distinct @ unknown)
        answer, status = _run(cp.Problem(cp.Minimize(loss), [cp.sum(unknown) == 1]), unknown, solver, tolerance)
        rates[cell, allowed] = answer / (answer.sum() or np.nan)
        statuses.append(status)
    return rates, statuses


def solve_group_penalty(
    design: sparse.csr_array, shares: Floats, costs: Floats, groups: list[slice], penalty: float, solver: str
) -> Floats:
    """Maximise shares @ log(design @ a) - penalty * (sum of the groups' norms) over a >= 0 with costs @ a = 1."""
    unknown = cp.Variable(len(costs), nonneg=True)
    gain = shares @ cp.log(design @ unknown) - penalty * sum(cp.norm(unknown[group]) for group in groups)
    answer, _ = _run(cp.Problem(cp.Maximize(gain), [costs @ unknown == 1]), unknown, solver, tolerance=1e-4)
    return answer / (costs @ answer or np.nan)


def _run(problem: cp.Problem, unknown: cp.Variable, solver: str, tolerance: float) -> tuple[Floats, str]:
    """The non-negative value of `unknown`, NaN if there is none, and the status."""
    failed = np.full(unknown.shape, np.nan)
    try:
        with warnings.catch_warnings(), np.errstate(divide="ignore", invalid="ignore"):
            # The status carries the same news, and the certificate decides.
            warnings.filterwarnings("ignore", message="Solution may be inaccurate")
            problem.solve(solver=solver.upper(), **_settings(solver, tolerance))
    except cp.SolverError:
        return failed, "solver_error"
    return failed if unknown.value is None else np.maximum(unknown.value, 0.0), problem.status


def _settings(solver: str, tolerance: float) -> dict[str, Any]:
    """Limits count iterations, not seconds, so that the same input gives the same answer."""
    if solver == "clarabel":
        # Its gap is on the objective, which is flat at the optimum; ours is on the gradient, and needs more digits.
        inner = max(tolerance**2, 1e-13)
        # With full steps it stalls when a class is absent.
        return {"tol_gap_abs": inner, "tol_gap_rel": inner, "tol_feas": inner, "max_step_fraction": 0.8}
    if solver == "scs":
        inner = max(tolerance / 1_000, 1e-12)
        return {"eps_abs": inner, "eps_rel": inner, "max_iters": 10_000}
    # Tighter tolerances make ECOS fail more often.
    return {"max_iters": 200}
