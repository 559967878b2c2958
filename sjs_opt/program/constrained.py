"""Rates that were solved under constraints, as a `Fit` whose intervals keep to those constraints."""

from dataclasses import replace
from functools import partial

import cvxpy as cp
import numpy as np
from scipy import linalg, sparse, special

from sjs_opt.arrays import Floats
from sjs_opt.errors import Note
from sjs_opt.methods import published
from sjs_opt.methods.equations import class_means
from sjs_opt.methods.explanation import Spread
from sjs_opt.methods.fit import Diagnosis, Fit
from sjs_opt.methods.open_rates import OpenRates
from sjs_opt.program.sampled import Ball, binding, is_equality, simplex_moves
from sjs_opt.program.setting import Setting, frozen
from sjs_opt.rows.tilt import matching_factors
from sjs_opt.solvers import Solution
from sjs_opt.solvers.joint import Constraints, restoring, variables_of

# The variance that stands for a rate of which nothing is known. One that keeps a ten-thousandth of it is still open.
UNKNOWN = 1e4
DISAGREEMENT = 1e-3


def constrained_fit(
    setting: Setting, diagnosis: Diagnosis, solution: Solution, constraints: Constraints, level: float
) -> Fit:
    """The variables must hold the answer, and the constraints their duals."""
    sides, target, cells = setting.sides, setting.target, setting.cells
    best, rates = solution.rates, setting.with_every_cell(solution.rates)
    method = replace(setting.method, solution=replace(solution, rates=rates))
    explanation = published.explain(sides, target, cells, method, level)
    ball = Ball.of(setting, best, [frozen(each) for each in constraints], of_law=False)
    variances = _rate_variances(ball)
    blind = setting.blind & (variances.max(axis=1) > 1)
    leaves = [setting.rates, *variables_of(constraints)]
    with restoring(leaves):
        # As in a test of two proportions, the variances are taken between what the data and the constraints say.
        test = Ball.of(setting, (best + setting.unconstrained) / 2, ball.constraints, of_law=True)
        notes = _notes(setting, test.fit_under(test.constraints)[1] - test.fit_under([])[1], binding(constraints, 1e-7))

    # Where the rates are open, the estimates come from the target's posteriors, which must then give the same rates.
    rows, unknown = target.sample, blind | (np.arange(cells.size) == cells.unseen)
    matched = matching_factors(rows.posteriors, rows.counts, cells.assign(rows.codes), rates + 1e-12)
    factors = np.where(unknown[:, None], matched, explanation.correction.factors)
    correction = replace(explanation.correction, factors=factors, blind=blind)
    explanation = replace(
        explanation,
        correction=correction,
        spread=partial(_spread, ball, best, variances, blind.any(), leaves, level),
        # The ball spans all that the rank condition leaves open.
        inseparable=None,
        singular_values=None,
        open_rates=replace(OpenRates.of(sides, correction, level), which=np.zeros_like(blind)),
    )
    return replace(published.fit_of([explanation], sides, target, diagnosis), abstains=False, notes=notes)


def _spread(
    ball: Ball, best: Floats, variances: Floats, is_open: bool, leaves: list[cp.Variable], level: float, values: Floats
) -> Spread:
    """The normal law whose interval is each mean's bounds."""
    setting = ball.setting
    with restoring(leaves):
        ends = ball.mean_extremes(values, level) - best.ravel() @ setting.slopes(values)
    down, up = np.minimum(ends[0], 0), np.maximum(ends[1], 0)
    spanned = ((up - down) / 2) ** 2 / special.chdtri(1, 1 - level)
    slopes = setting.all_shares[:, None, None] * class_means(setting.sides.source, setting.cells, values)
    by_cell = np.einsum("cy,cyq->cq", np.minimum(variances, 1), slopes**2)
    return Spread(np.ones(1), (up + down)[None] / 2, spanned[None], by_cell, spanned[None] * is_open)


def _rate_variances(ball: Ball) -> Floats:
    """(cells, classes), given the equations and the equality constraints. Inequalities can only narrow them."""
    setting, matrix = ball.setting, ball.equations.matrix
    moves = simplex_moves(setting.method.problems.allowed)
    _, strengths, directions = np.linalg.svd(matrix)
    roots = moves @ directions.mT / np.sqrt(strengths**2 + 1 / UNKNOWN)[:, None, :]
    variances = (roots**2).sum(axis=2)
    gradients = [
        each.expr.grad[setting.rates]
        for each in ball.constraints
        if is_equality(each) and [leaf.id for leaf in each.variables()] == [setting.rates.id]
    ]
    if gradients:
        # cvxpy counts a table's entries column by column.
        order = np.arange(setting.rates.size).reshape(setting.rates.shape, order="F").ravel()
        root = sparse.block_diag(list(roots[: setting.size]), format="csr")
        fixed = root.T @ sparse.hstack([sparse.csr_array(part) for part in gradients], format="csr")[order]
        known = root @ linalg.orth(fixed.toarray(), rcond=1e-12)
        variances[: setting.size] -= (known**2).sum(axis=1).reshape(setting.rates.shape)
    return np.maximum(variances, 0)


def _notes(setting: Setting, excess_misfit: float, degrees: int) -> tuple[Note, ...]:
    notes, target = [], setting.target
    if (p_value := special.chdtrc(max(degrees, 1), max(excess_misfit, 0))) < DISAGREEMENT:
        message = (
            f"The data contradict the constraints (p = {max(p_value, 1e-15):.1g}). Either a constraint is wrong, or "
            "the shift is not the one assumed. The estimates meet the constraints all the same."
        )
        notes.append(Note("constraints-disagree", message))
    if target.sampled and target.rows is None and setting.method.subcells is None and setting.method.densities:
        message = (
            f"The likelihood was maximised on a sample worth {target.sample.total:,.0f} of the target's "
            f"{target.size:,.0f} rows. The intervals include the error of that."
        )
        notes.append(Note("sampled-objective", message))
    return tuple(notes)
