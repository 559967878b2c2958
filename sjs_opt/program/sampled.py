"""The confidence region of two samples: a ball around the best fit, measured in standard errors of both tables."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import cvxpy as cp
import numpy as np
from scipy import special

from sjs_opt.arrays import Floats, ratio
from sjs_opt.methods.equations import Equations, assumed_equations, equations_of, posterior_densities
from sjs_opt.methods.published import rows_at_hand
from sjs_opt.program.region import Errors, Region, least, region
from sjs_opt.program.setting import Mean, Setting
from sjs_opt.solvers.joint import Constraints, flat
from sjs_opt.solvers.objective import by_cell


@dataclass(frozen=True)
class BestFit:
    """Its misfits are in squared standard errors."""

    region: Region
    misfit: float
    # What inequalities add to the misfit. They cut noise off on one side only, which biases the fit.
    allowance: float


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
        source, target = setting.sides.source, rows_at_hand(setting.target)
        densities = setting.method.densities or partial(posterior_densities, setting.cells)
        if setting.method.singular_values is None:
            equations = assumed_equations(source, target, setting.cells, of_law)
        else:
            equations = equations_of(source, target, setting.cells, densities, setting.with_every_cell(rates), of_law)
        return Ball(
            setting, replace(equations.beyond_chance(setting.blind), shares=setting.all_shares), means, constraints
        )

    def extremes(self, vector: cp.Expression, directions: Floats, level: float) -> Floats:
        """(2, directions): the least and the most of `direction @ vector`, each at `level`."""
        ends = self._within(self.best_fit, level).extremes(vector, directions)
        equalities = [each for each in self.constraints if is_equality(each)]
        if len(equalities) == len(self.constraints):
            return ends
        loose = self.fit_under(equalities)
        if self.best_fit.allowance <= loose.allowance + 1e-6 or not np.isfinite(ends).all():
            return ends
        # The bounds without the inequalities hold too, so the allowance for those need never make them wider.
        low, high = self._within(loose, level).extremes(vector, directions)
        middle, half = ends.mean(axis=0), (high - low) / 2
        return np.clip(ends, np.minimum(low, middle - half), np.maximum(high, middle + half))

    def mean_extremes(self, values: Floats, level: float) -> Floats:
        """(2, means): the bounds on the target's means of any further values (source rows, means)."""
        slopes, offsets, errors = self._terms(values)
        shared = self._basis.T @ errors
        apart = np.linalg.norm(errors - self._basis @ shared, axis=0)
        point = cp.hstack([flat(self.setting.rates), self._noise])
        return offsets + self.extremes(point, np.vstack([slopes, shared, apart]).T, level)

    @cached_property
    def best_fit(self) -> BestFit:
        return self.fit_under(self.constraints)

    def fit_under(self, constraints: Constraints) -> BestFit:
        open_set = region(self.setting, self._errors, self.means, constraints)
        misfit = self._least(open_set.constraints)
        bound = binding([each for each in open_set.constraints if not is_equality(each)], 1e-4)
        added = misfit - self._least([each for each in open_set.constraints if is_equality(each)])
        # By chance each adds one on average. Much more is a misfit of its own cell, and no bias of the rest.
        return BestFit(open_set, misfit, float(np.clip(added, 0, 2 * bound)))

    def _within(self, fit: BestFit, level: float) -> Region:
        """One number at a time, so the radius has one degree of freedom, as a profile likelihood's has."""
        radius = np.sqrt(fit.misfit + fit.allowance + special.chdtri(1, 1 - level))
        return replace(fit.region, constraints=[*fit.region.constraints, cp.norm(self._misfits) <= radius])

    def _least(self, constraints: Constraints) -> float:
        return least(cp.Problem(cp.Minimize(cp.norm(self._misfits)), list(constraints))) ** 2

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
    def _errors(self) -> Errors:
        setting, errors = self.setting, {}
        for mean, (slopes, offsets, by_row) in zip(self.means, self._terms_of_means, strict=True):
            noise = self._noise[:-1] @ (self._basis.T @ by_row)
            errors[mean.error] = flat(setting.rates) @ (slopes - mean.slopes) + offsets + noise
        if self.equations.of_law:
            errors[setting.weight_error] = cp.multiply(weight_deviations(setting, self.equations), self._weight_noise)
        return errors

    @cached_property
    def _misfits(self) -> cp.Expression:
        matrix, used = self.equations.matrix, self.equations.matrix.any(axis=2)
        parts = [self._noise, *([flat(self._weight_noise)] if self.equations.of_law else [])]
        if used.any():
            rows = by_cell(matrix[used], np.nonzero(used)[0], self.setting.size)
            parts.append(rows @ flat(self.setting.rates) - self.equations.observed[used])
        return cp.hstack(parts)


def is_equality(constraint: cp.Constraint) -> bool:
    return isinstance(constraint, cp.constraints.Equality | cp.Zero)


def binding(constraints: Constraints, least_dual: float) -> int:
    """How many entries of these constraints had a price in the last problem that held them."""
    return sum(int(np.count_nonzero(np.abs(each.dual_variables[0].value) > least_dual)) for each in constraints)


def weight_deviations(setting: Setting, equations: Equations) -> Floats:
    """A weight is a rate times the ratio of two counted shares, whose noise this is."""
    source_rows, target_rows = setting.cells.source_rows, equations.shares * equations.target_size
    before, after = ratio(1 - source_rows / source_rows.sum(), source_rows), ratio(1 - equations.shares, target_rows)
    return setting.weight_per_rate * (equations.rates * np.sqrt(before + after[:, None]))[: setting.size]
