"""Weigh the explanations into one answer: values, intervals, weights and posteriors."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sjs_opt.analysis.explain import Candidate
from sjs_opt.arrays import Bools, Floats, group_sums, normalised, ratio, row_sums
from sjs_opt.cells.partition import Cells
from sjs_opt.cells.rows import Rows
from sjs_opt.inference.assessment import UNSEEN_EVENTS, Account, Judge, assess
from sjs_opt.inference.belief import Belief
from sjs_opt.inference.labels import Update, update_cell_rates, update_with_labels
from sjs_opt.inference.metrics import Scorecard
from sjs_opt.methods.explanation import Correction
from sjs_opt.posteriors.tilt import corrected, matching_factors
from sjs_opt.target import Target

# A cell's posteriors move half-way to its estimated rates once both tables have this many rows there.
TILT_ROWS = 20


@dataclass(frozen=True)
class Corrector:
    """Target posteriors for any rows: the explanations' own, averaged, then tilted to the estimated class rates."""

    parts: tuple[tuple[float, Correction], ...]
    cells: Cells
    tilt: Floats | None = None

    def __call__(self, rows: Rows) -> Floats:
        posteriors = np.add.reduce([share * correction.posteriors(rows) for share, correction in self.parts])
        return posteriors if self.tilt is None else corrected(posteriors, self.tilt[self.cells.assign(rows.codes)])


@dataclass(frozen=True)
class Conclusion:
    accounts: list[Account]  # one per candidate
    values: Floats  # (quantities,)
    belief: Belief
    weights: Floats  # (source rows,) mean one
    corrector: Corrector
    target_shares: Floats  # (cells,)
    right_shares: Floats  # (cells,) the share of the target that is in the cell and predicted rightly
    rates: Floats  # (cells, classes)
    rate_variances: Floats
    blind: Bools  # (cells,) whose rates could be anything
    update: Update | None = None


def conclude(judge: Judge, target: Target, candidates: list[Candidate], cells: Cells, plain: bool) -> Conclusion:
    """`plain` keeps a named method's weights and posteriors exactly as published."""
    source, classes = judge.source, judge.source.classes
    accounts = assess(judge, target, [own.explanation for own in candidates], cells)
    shares = np.array([own.share for own in candidates])
    probabilities = np.array([own.probability for own in candidates])
    values = judge.scorecard.evaluate(shares @ np.array([own.tally for own in accounts]), target.size)
    belief = Belief.mixture(
        [
            replace(own.belief, probabilities=own.belief.probabilities * probability)
            for own, probability in zip(accounts, probabilities, strict=True)
        ]
    )
    by_cell = np.array([own.by_cell for own in accounts])
    mass = np.tensordot(shares, by_cell, 1)
    target_shares = np.maximum(row_sums(mass[:, :classes]), 0)
    target_shares[target_shares * target.size < 1e-6] = 0
    rates = normalised(mass[:, :classes].clip(0)) * (target_shares > 0)[:, None]

    weights = shares @ np.array([source.at_label(own.explanation.weights) for own in candidates])
    parts = tuple((own.share, own.explanation.correction) for own in candidates if own.share > 0)
    blind = candidates[0].explanation.correction.blind | (np.arange(cells.size) == cells.unseen)
    variances = _rate_variances(accounts, candidates, cells, rates, target_shares, probabilities)
    variances += ratio(0.5, target_shares * target.size)[:, None] ** 2
    conclusion = Conclusion(
        accounts, values, belief, _mean_one(source, weights), Corrector(parts, cells),
        target_shares, mass[:, classes], rates, variances, blind,
    )  # fmt: skip
    if plain:
        return conclusion
    mean_posteriors = normalised(np.tensordot(shares, [own.posteriors_by_cell for own in accounts], 1))
    if target.labelled is not None:
        row_variances = shares @ np.array([own.row_variances for own in accounts])
        diffuse = sum(own.probability for own in candidates if own.features is None)
        conclusion = _with_labels(conclusion, judge.scorecard, target, mean_posteriors, row_variances, diffuse)
    return _reconciled(conclusion, source, target, mean_posteriors)


def _mean_one(source: Rows, weights: Floats) -> Floats:
    return ratio(weights, source.shares @ weights, 1.0)


def _rate_variances(
    accounts: list[Account],
    candidates: list[Candidate],
    cells: Cells,
    rates: Floats,
    shares: Floats,
    probabilities: Floats,
) -> Floats:
    """The best set's own, plus the disagreement between explanations, plus what a drift leaves open."""
    classes = rates.shape[1]
    variances = ratio(accounts[0].spread.by_cell[:, :classes], shares[:, None] ** 2)
    variances += (UNSEEN_EVENTS / (row_sums(cells.source_rows) + 2))[:, None] ** 2
    for account, candidate, probability in zip(accounts, candidates, probabilities, strict=True):
        variances += probability * (normalised(account.by_cell[:, :classes].clip(0)) - rates) ** 2
        if candidate.features is None:
            spread, scale = account.spread, (rates + 0.01) * (1.01 - rates)
            overall = spread.probabilities @ (spread.variances + spread.offsets**2)[:, :classes]
            # Twice, since a cell may also depart from the others by as much.
            variances += 2 * probability * overall * (scale / (shares @ scale)) ** 2
    return variances


def _with_labels(
    before: Conclusion,
    scorecard: Scorecard,
    target: Target,
    mean_posteriors: Floats,
    row_variances: Floats,
    diffuse: float,
) -> Conclusion:
    labelled = target.labelled
    assert labelled is not None
    posteriors = before.corrector(labelled)
    # Posteriors tilted to the labels' own class shares leave the smallest residuals.
    seen = labelled.counts @ labelled.indicators + TILT_ROWS * (labelled.shares @ posteriors)
    tilt = matching_factors(posteriors, labelled.counts, np.zeros(len(labelled), dtype=np.intp), seen[None])
    tilted = replace(before.corrector, tilt=np.repeat(tilt, before.corrector.cells.size, axis=0))
    (tally,) = target.total(partial(_posterior_tally, scorecard, tilted, target.size))
    update = update_with_labels(
        scorecard, labelled, tilted(labelled), tally, target.size, before.values, before.belief, row_variances, diffuse
    )
    variances = before.rate_variances + update.doubt * 0.15**2 + before.blind[:, None] / 12
    rates, variances = update_cell_rates(
        before.corrector.cells,
        labelled,
        posteriors,
        before.target_shares * target.size,
        mean_posteriors,
        before.rates,
        variances,
    )
    blind = before.blind & (variances.max(axis=1) > 1 / 24)
    return replace(
        before,
        values=update.values,
        belief=update.belief,
        rates=rates,
        rate_variances=variances,
        blind=blind,
        update=update,
    )


def _posterior_tally(scorecard: Scorecard, corrector: Corrector, size: float, rows: Rows) -> list[Floats]:
    return [scorecard.tally(scorecard.score(rows), corrector(rows) * (rows.counts / size)[:, None])]


def _reconciled(conclusion: Conclusion, source: Rows, target: Target, mean_posteriors: Floats) -> Conclusion:
    """Make the cells' rates, the weights and the posteriors all give the estimated priors."""
    cells, shares, priors = conclusion.corrector.cells, conclusion.target_shares, conclusion.values[: source.classes]

    def towards_priors(table: Floats) -> Floats:
        table, whole = normalised(table + 1e-12), np.zeros(cells.size, dtype=np.intp)
        return corrected(table, matching_factors(table, shares, whole, priors[None] + 1e-12))

    rates = towards_priors(conclusion.rates)
    rows = np.minimum(row_sums(cells.source_rows), shares * target.size)[:, None]
    wanted = towards_priors((rows * rates + TILT_ROWS * mean_posteriors) / (rows + TILT_ROWS))
    sample = target.sample
    cell, posteriors = cells.assign(sample.codes), conclusion.corrector(sample)
    in_sample = normalised(group_sums(cell, posteriors * sample.counts[:, None], cells.size))
    tilt = matching_factors(posteriors, sample.counts, cell, in_sample * ratio(wanted, mean_posteriors))
    tilt[row_sums(in_sample) == 0] = 1

    by_class = ratio(priors, (source.shares * conclusion.weights) @ source.indicators, 1.0)
    weights = _mean_one(source, conclusion.weights * by_class[source.labels])
    return replace(conclusion, rates=rates, weights=weights, corrector=replace(conclusion.corrector, tilt=tilt))
