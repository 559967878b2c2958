"""A convex set of all that the data allow, and the extremes of affine expressions over it."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from sjs_opt.arrays import Floats
from sjs_opt.errors import SolverError
from sjs_opt.program.setting import Mean, Setting, with_errors
from sjs_opt.solvers.joint import Constraints, careful, check_feasible, flat, on_simplex, optimum

Errors = dict[cp.Parameter, cp.Expression]


@dataclass(frozen=True)
class Region:
    constraints: list[cp.Constraint]
    errors: Errors  # what stands for each expression's error in it

    def extremes(self, vector: cp.Expression, directions: Floats) -> Floats:
        """(2, directions): the least and the most of `direction @ vector`."""
        direction, point = cp.Parameter(vector.size), cp.Variable(vector.size)
        # cvxpy rewrites the problem once for all directions. It is quick at that only if they multiply a variable.
        link = point == with_errors(vector, self.errors)
        problem = cp.Problem(cp.Minimize(direction @ point), [link, *self.constraints])
        ends = np.zeros((2, len(directions)))
        for place, wanted in enumerate(directions):
            for side, sign in enumerate((1, -1) if (scale := np.abs(wanted).max()) else ()):
                direction.value = sign * wanted / scale
                ends[side, place] = sign * scale * least(problem)
        # An end at zero or one comes back a little beyond it.
        return np.sort(
            np.where(np.abs(ends - ends.round().clip(0, 1)) < 1e-8, ends.round().clip(0, 1) + 0.0, ends), axis=0
        )


def least(problem: cp.Problem) -> float:
    """The minimum of a problem that is needed only for its value."""
    for solver in ("clarabel", "scs"):
        run = careful(problem, solver, tolerance=3e-5)
        if run.answered or run.status == cp.UNBOUNDED:
            return optimum(problem)
    check_feasible(problem.constraints)
    raise SolverError("No solver found the bounds. The constraints may be badly scaled: keep their numbers near one.")


def region(setting: Setting, errors: Errors, means: list[Mean], constraints: Constraints) -> Region:
    """The simplex and the user's constraints. A mean keeps to its limits, and on unsupported rows to no more."""
    errors, kept = dict(errors), on_simplex(setting.rates, setting.allowed)
    share, classes = setting.all_shares[-1], setting.allowed.shape[1]
    for mean in means:
        if share and mean.limits is not None:
            free = cp.Variable(mean.error.shape)
            kept += [free >= mean.limits[0], free <= mean.limits[1]]
            assumed = setting.rates[-1] @ mean.slopes[-classes:]
            errors[mean.error] = errors.get(mean.error, 0) + share * free - assumed
        if mean.error in errors:
            value = flat(setting.rates) @ mean.slopes + errors[mean.error]
            least_value, most_value = (0, 1) if mean.limits is None else mean.limits
            kept += [value >= least_value, value <= most_value]
    if setting.weight_error in errors:
        kept.append(cp.multiply(setting.weight_per_rate, setting.rates) + errors[setting.weight_error] >= 0)
    return Region([*kept, *(with_errors(constraint, errors) for constraint in constraints)], errors)
