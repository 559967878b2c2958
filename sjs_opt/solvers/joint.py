"""All cells in one cvxpy problem, with any further constraints. This module is imported only when needed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import cvxpy as cp
import numpy as np

from sjs_opt.arrays import Bools, Floats, normalised
from sjs_opt.errors import InputError, SolverError
from sjs_opt.solvers.conic import Run, loss, run
from sjs_opt.solvers.objective import Objective, by_cell
from sjs_opt.solvers.problems import MOST_CONES, Solution
from sjs_opt.solvers.ties import FLAT, fixed_directions

Constraints = Sequence[cp.Constraint]

ACCEPTED_GAP = 1e-5
# Of a constraint, as a share of its larger side where that is above one.
ACCEPTED_VIOLATION = 1e-6
MOST_STEPS = 60
# As a first-order method, SCS needs minutes for a few times this many.
MOST_SCS_CONES = 5_000


def on_simplex(rates: cp.Expression, allowed: Bools) -> list[cp.Constraint]:
    constraints = [rates[allowed] >= 0, cp.sum(rates, axis=1) == 1]
    return constraints if allowed.all() else [*constraints, rates[~allowed] == 0]


def misfit(objective: Objective, rates: cp.Variable) -> cp.Expression:
    if not len(objective.cell):
        return cp.Constant(0.0)
    return loss(objective.loss, objective.design @ flat(rates), objective.observed, objective.weights)


def flat(table: cp.Expression) -> cp.Expression:
    return cp.vec(table, order="C")


def minimise(
    objective: Objective,
    rates: cp.Variable,
    constraints: Constraints,
    solver: str,
    options: Mapping[str, Any] | None,
    start: Floats,
) -> Solution:
    """A certified answer, which is also left in `rates`; the constraints get their duals. `start` is a guess."""
    constraints = [*on_simplex(rates, objective.allowed), *constraints]
    ours = solver in ("auto", "newton")
    curved = objective.loss in ("likelihood", "hellinger")
    cones = len(objective.cell) if curved else 0
    # Each way is a cvxpy solver, its options, and whether it is given Newton's quadratic models or the problem itself.
    ways: list[tuple[str, Any, bool]] = [("clarabel", None, curved), ("scs", None, cones > MOST_SCS_CONES)]
    if not ours:
        ways.insert(0, (solver, options, cones > (MOST_SCS_CONES if solver == "scs" else MOST_CONES)))
    for place, (name, settings, by_steps) in enumerate(ways):
        if by_steps:
            answered = _newton_steps(objective, rates, constraints, name, settings, start)
        else:
            answered = careful(cp.Problem(cp.Minimize(misfit(objective, rates)), constraints), name, settings).answered
        if answered and (gap := _certify(objective, rates, constraints)) <= ACCEPTED_GAP:
            used = f"newton+{name}" if by_steps else name
            fallback = f"The solver {ways[0][0]} gave no answer that passes our check, so {used} solved it instead."
            return Solution(np.asarray(rates.value), np.full(len(start), gap), used, fallback if place else None)
        check_feasible(constraints)
    raise SolverError(
        "No solver gave a certified answer. The constraints may be badly scaled, or leave some target rows no class "
        "that could explain them. Rescale or loosen them, or use least squares."
    )


def careful(
    problem: cp.Problem, solver: str = "clarabel", options: Mapping[str, Any] | None = None, tolerance: float = 1e-6
) -> Run:
    """Ask for many digits, and for fewer if the solver then gives up."""
    first = run(problem, solver, tolerance, options)
    return run(problem, solver, 1e-4, options) if first.status == "solver_error" else first


def optimum(problem: cp.Problem) -> float:
    return float(np.asarray(problem.value))


def is_feasible(constraints: Constraints) -> bool:
    return careful(cp.Problem(cp.Minimize(0), list(constraints)), tolerance=1e-4).answered


def check_feasible(constraints: Constraints) -> None:
    if not is_feasible(constraints):
        raise InputError(
            "The constraints are infeasible: no class rates meet them all. In each cell the rates are at least zero "
            "and sum to one, and a class that the source lacks there stays at zero. A cell's weights average its "
            "share of the target over that of the source, so no cap can be lower. Loosen or drop a constraint."
        )


def fits_as_well(objective: Objective, rates: cp.Variable, best: Floats, flat_below: float) -> cp.Constraint:
    """The rates that give every row the fitted value that `best` gives it."""
    directions, fixed = fixed_directions(objective, flat_below)
    rows = by_cell(directions[fixed], np.nonzero(fixed)[0], len(best))
    return cp.abs(rows @ flat(rates) - rows @ best.ravel()) <= 1e-9


@contextmanager
def restoring(leaves: Sequence[cp.Variable]) -> Iterator[None]:
    """Every solve writes into its variables and duals, which belong to the user."""
    values = [leaf.value for leaf in leaves]
    try:
        yield
    finally:
        for leaf, value in zip(leaves, values, strict=True):
            leaf.save_value(value)


def variables_of(constraints: Constraints) -> list[cp.Variable]:
    return [variable for constraint in constraints for variable in constraint.variables()]


def duals_of(constraints: Constraints) -> list[cp.Variable]:
    return [dual for constraint in constraints for dual in constraint.dual_variables]


def _newton_steps(
    objective: Objective,
    rates: cp.Variable,
    constraints: Constraints,
    solver: str,
    options: Mapping[str, Any] | None,
    start: Floats,
) -> bool:
    """Minimise quadratic models under the constraints. Their size does not grow with the rows, and the last one has
    the problem's own duals."""
    current, (cells, classes) = 0.99 * start + 0.01 * objective.reference, start.shape
    for step in range(MOST_STEPS):
        gradient, hessian = objective.derivatives(current)
        values, vectors = np.linalg.eigh(hessian)
        roots = (vectors * np.sqrt(values.clip(0))[:, None, :]).mT.reshape(-1, classes)
        root, move = by_cell(roots, np.repeat(np.arange(cells), classes), cells), flat(rates - current)
        model = cp.Minimize(gradient.ravel() @ move + cp.sum_squares(root @ move) / 2)
        if not careful(cp.Problem(model, list(constraints)), solver, options).answered:
            return False
        direction = _cleaned(objective, rates) - current
        if np.sum((root @ direction.ravel()) ** 2) < 1e-10:
            return True
        # No row's fitted value may fall more than tenfold. Short steps are sure to gain, should long ones not settle.
        seen = objective.observed > 0
        fall = -(objective.fitted(direction)[seen] / objective.fitted(current)[seen]).min(initial=0)
        current = current + direction / max(1, fall / (0.9 if step < MOST_STEPS / 2 else 0.6))
    return False


def _certify(objective: Objective, rates: cp.Variable, constraints: Constraints) -> float:
    """Put the answer on the simplex, apply the tie rule, and give its duality gap; infinite if it is not feasible."""
    rates.value = _cleaned(objective, rates)
    if not _feasible(constraints):
        return np.inf
    with restoring(duals_of(constraints)):
        _break_ties(objective, rates, constraints)
        best = rates.value
        if (
            objective.loss in ("likelihood", "hellinger")
            and (objective.fitted(best) <= 0)[objective.observed > 0].any()
        ):
            return np.inf
        with restoring(variables_of(constraints)):
            slope, excess = _minorant(objective, rates, constraints, best)
            lowest = cp.Problem(cp.Minimize(slope.ravel() @ flat(rates - best)), list(constraints))
            return max(excess - optimum(lowest), 0.0) if careful(lowest).answered else np.inf


def _minorant(objective: Objective, rates: cp.Variable, constraints: Constraints, best: Floats) -> tuple[Floats, float]:
    """A plane that lies below the objective: its slope, and how far below it is at `best`."""
    if objective.loss != "absolute":
        return objective.derivatives(best)[0], 0.0
    # Any multipliers within the weights give such a plane, and those of the optimum give the highest.
    residuals = cp.Variable(len(objective.cell))
    link = objective.design @ flat(rates) - objective.observed == residuals
    careful(cp.Problem(cp.Minimize(objective.weights @ cp.abs(residuals)), [link, *constraints]))
    signs = np.clip(0.0 if link.dual_value is None else link.dual_value, -objective.weights, objective.weights)
    at_best = objective.fitted(best) - objective.observed
    return (objective.design.T @ signs).reshape(best.shape), objective.weights @ np.abs(at_best) - signs @ at_best


def _break_ties(objective: Objective, rates: cp.Variable, constraints: Constraints) -> None:
    if fixed_directions(objective, FLAT)[1].all():
        return
    variables = variables_of(constraints)
    before = [variable.value for variable in variables]
    nearest = cp.Minimize(cp.sum_squares(rates - objective.reference))
    as_well = fits_as_well(objective, rates, np.asarray(rates.value), FLAT)
    if careful(cp.Problem(nearest, [*constraints, as_well])).answered:
        rates.value = _cleaned(objective, rates)
        if _feasible(constraints):
            return
    for variable, value in zip(variables, before, strict=True):
        variable.save_value(value)


def _cleaned(objective: Objective, rates: cp.Variable) -> Floats:
    return normalised(np.asarray(rates.value).clip(0) * objective.allowed)


def _feasible(constraints: Constraints) -> bool:
    return all(
        np.max(each.violation()) <= ACCEPTED_VIOLATION * max(1, *(np.abs(side.value).max() for side in each.args))
        for each in constraints
    )


def solve_distances(objective: Objective, solver: str, options: Mapping[str, Any] | None) -> Solution:
    return minimise(objective, cp.Variable(objective.allowed.shape), (), solver, options, objective.reference)
