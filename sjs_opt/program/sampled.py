"""The confidence region of two samples: a ball around the best fit, measured in standard errors of both tables."""

from dataclasses import dataclass, replace
from functools import cached_property

import cvxpy as cp
import numpy as np
from scipy import special

from sjs_opt.arrays import Floats, ratio
from sjs_opt.methods.equations import Equations, assumed_equations, equations_of
from sjs_opt.methods.published import rows_at_hand
from sjs_opt.program.region import Errors, Region, least, region
from sjs_opt.program.setting import Mean, Setting
from sjs_opt.solvers.joint import Constraints, flat, on_simplex
from sjs_opt.solvers.objective import by_cell


@dataclass(frozen=True, eq=False)
class Ball:
    """`means` are those whose errors matter: the constraints hold for the true means, not for the estimated ones."""

    setting: Setting
    equations: Equations
    means: list[Mean]
    constraints: Constraints

    @staticmethod
    def of(setting: Setting, rates: Floats, means: list[Mean], constraints: Constraints, of_law: bool) -> "Ball":
        """The variances are taken at `rates`."""
        source, target, densities = setting.sides.source, rows_at_hand(setting.target), setting.method.densities
        if densities is None:
            equations = assumed_equations(source, target, setting.cells, of_law)
        else:
            equations = equations_of(source, target, setting.cells, densities, setting.with_every_cell(rates), of_law)
        return Ball(setting, replace(equations, shares=setting.all_shares), means, constraints)

    def within(self, level: float) -> Region:
        """One quantity at a time, so its radius has one degree of freedom, as a profile likelihood's has."""
        radius = np.sqrt(self.best_misfit + self.allowance + special.chdtri(1, 1 - level))
        return replace(self._open, constraints=[*self._open.constraints, cp.norm(self._misfits) <= radius])

    @cached_property
    def best_misfit(self) -> float:
        """In squared standard errors."""
        return self._least(self._open.constraints)

    @cached_property
    def unconstrained_misfit(self) -> float:
        return self._least(on_simplex(self.setting.rates, self.setting.allowed))

    @cached_property
    def allowance(self) -> float:
        """What the inequalities add to the best misfit. They cut noise off on one side only, which biases the fit.

        By chance each that binds adds one on average. Much more is a misfit of its own cell, and no bias of the rest.
        """
        constraints, best = self._open.constraints, self.best_misfit
        equalities = [each for each in constraints if isinstance(each, cp.constraints.Equality)]
        inequalities = [each for each in constraints if not isinstance(each, cp.constraints.Equality)]
        return float(np.clip(best - self._least(equalities), 0, 2 * binding(inequalities, 1e-4)))

    def mean_bounds(self, values: Floats, level: float) -> Floats:
        """(2, means): the bounds on the target's means of any further values (source rows, means)."""
        slopes, offsets, errors = self._terms(values)
        shared = self._basis.T @ errors
        apart = np.linalg.norm(errors - self._basis @ shared, axis=0)
        point = cp.hstack([flat(self.setting.rates), self._noise])
        return offsets + self.within(level).extremes(point, np.vstack([slopes, shared, apart]).T)

    def _terms(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        terms = self.equations.terms(values)
        slopes = terms.slopes[: self.setting.size].reshape(-1, values.shape[1])
        return slopes, terms.offsets.sum(axis=0), np.vstack([terms.errors, self.equations.share_errors(values)])

    @cached_property
    def _terms_of_means(self) -> list[tuple[Floats, Floats, Floats]]:
        return [self._terms(mean.values) for mean in self.means]

    @cached_property
    def _basis(self) -> Floats:
        """Orthonormal columns that span the errors of `means`. Each is one standard normal variable of `_noise`."""
        nothing = np.empty((len(self.setting.sides.source) + self.setting.cells.size, 0))
        return np.linalg.qr(np.hstack([nothing, *(errors for *_, errors in self._terms_of_means)]))[0]

    @cached_property
    def _noise(self) -> cp.Variable:
        """Its last entry is kept for what a further mean's error does not share with those."""
        return cp.Variable(self._basis.shape[1] + 1)

    @cached_property
    def _weight_noise(self) -> cp.Variable:
        return cp.Variable(self.setting.allowed.shape)

    @cached_property
    def _open(self) -> Region:
        setting = self.setting
        errors: Errors = {
            mean.error: flat(setting.rates) @ (slopes - mean.slopes)
            + offsets
            + self._noise[:-1] @ (self._basis.T @ by_row)
            for mean, (slopes, offsets, by_row) in zip(self.means, self._terms_of_means, strict=True)
        }
        if self.equations.of_law:
            errors[setting.weight_error] = cp.multiply(weight_deviations(setting, self.equations), self._weight_noise)
        return region(setting, errors, self.means, self.constraints)

    @cached_property
    def _misfits(self) -> cp.Expression:
        matrix, used = self.equations.matrix, self.equations.matrix.any(axis=2)
        parts = [self._noise, *([flat(self._weight_noise)] if self.equations.of_law else [])]
        if used.any():
            rows = by_cell(matrix[used], np.nonzero(used)[0], self.setting.size)
            parts.append(rows @ flat(self.setting.rates) - self.equations.observed[used])
        return cp.hstack(parts)

    def _least(self, constraints: Constraints) -> float:
        return least(cp.Problem(cp.Minimize(cp.norm(self._misfits)), list(constraints))) ** 2


def binding(constraints: Constraints, least_dual: float) -> int:
    """How many entries of these constraints had a price in the last problem that held them."""
    return sum(int(np.count_nonzero(np.abs(each.dual_variables[0].value) > least_dual)) for each in constraints)


def weight_deviations(setting: Setting, equations: Equations) -> Floats:
    """A weight is a rate times the ratio of two counted shares, whose noise this is."""
    source_rows, target_rows = setting.cells.source_rows, equations.shares * equations.target_size
    before, after = ratio(1 - source_rows / source_rows.sum(), source_rows), ratio(1 - equations.shares, target_rows)
    return setting.weight_per_rate * (equations.rates * np.sqrt(before + after[:, None]))[: setting.size]
