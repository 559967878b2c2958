"""The difference estimator: the model's sums plus the labels' residuals, weighted by the inverse of their chances.

It is also known as the model-assisted or prediction-powered estimator (Särndal, Swensson and Wretman, 1992;
Angelopoulos and others, 2023). Its interval rests on the sample's design, however poor the model is.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats, blocks, ratio
from sjs_opt.inference.design import variance_of_sum
from sjs_opt.inference.labels.linearisation import influence_rows, influences, sums_of
from sjs_opt.inference.labels.sample import LabelSample, spread_by_size, thinned, widened
from sjs_opt.inference.quantities import Scorecard

# Added to the sample, with labels as unforeseeable as can be: a few labels often show too little variance.
IMAGINED_ROWS = 1.0


@dataclass(frozen=True)
class Difference:
    sums: Floats  # the scorecard's
    # For each prior and quantity:
    values: Floats
    variances: Floats  # under the sample's design; zero if every row is labelled
    skew: Floats  # how fast that variance grows with the true value

    def interval(self, level: float) -> Floats:
        """The values that the sample does not reject, each under its own variance, as in Wilson (1927)."""
        square = special.ndtri((1 + level) / 2) ** 2
        lean = square * self.skew / 2
        half_width = np.sqrt(square * self.variances + lean**2)
        return self.values + lean + np.array([-half_width, half_width])


def difference_estimate(
    scorecard: Scorecard, sample: LabelSample, expected: Floats, residuals: Floats, held_out: Floats, size: float
) -> Difference:
    """`expected` are the sums under the model. The labels less its posteriors are the `residuals`, also `held_out`."""
    sums = expected + sums_of(scorecard, sample.rows, residuals * sample.weights[:, None])
    values = scorecard.evaluate(sums, size)
    if (sample.chances == 1).all():
        return Difference(sums, values, np.zeros(len(values)), np.zeros(len(values)))
    # Where a few labels leave a metric undefined, its influence is still that of the expected sums.
    at = sums if np.isfinite(values).all() else (sums + expected) / 2
    classes = residuals.shape[1]
    variances = _variances(scorecard, at, size, sample, held_out) + _imagined(scorecard, at, size, sample, classes)
    return Difference(sums, values, variances, _skew(scorecard, at, size, sample, classes))


def _variances(scorecard: Scorecard, sums: Floats, size: float, sample: LabelSample, held_out: Floats) -> Floats:
    """Those of Poisson sampling, from the held-out residuals."""
    drawn = np.flatnonzero(sample.chances < 1)
    if sample.rows.clusters is not None:
        drawn = drawn[np.argsort(sample.rows.clusters[drawn], kind="stable")]
    moves = held_out[:, : scorecard.classes] * (sample.weights * np.sqrt(1 - sample.chances))[:, None]
    variances = np.zeros((2, scorecard.classes + len(scorecard.quantities)))
    for block in blocks(len(drawn)):
        rows = widened(sample.rows.take(drawn[block]), scorecard.classes)
        terms = scorecard.along(sums, size, scorecard.read(rows), moves[drawn[block]])
        variances[0] += variance_of_sum(rows, terms)
        if rows.clusters is not None:
            # The rows may have been drawn one by one, and their terms may cancel within a few large clusters.
            variances[1] += variance_of_sum(replace(rows, clusters=None), terms)
    return variances.max(axis=0)


def _skew(scorecard: Scorecard, sums: Floats, size: float, sample: LabelSample, classes: int) -> Floats:
    """The mean room that a label has to raise the figure less that to lower it, weighted by its possible variance."""
    sizes = sample.weights * (sample.chances < 1)
    drawn, weights = spread_by_size(sample.rows, sizes, influence_rows(classes, len(scorecard.quantities)))
    rows = sample.rows.take(drawn)
    influence = influences(scorecard, sums, size, rows, classes)
    least = influence.min(axis=0)
    most = influence.max(axis=0)
    of_one_label = (sample.weights * (1 - sample.chances))[drawn] / rows.actual
    room = (least + most - 2 * influence[rows.labels, np.arange(len(rows))]) * of_one_label[:, None]
    stakes = (weights * of_one_label)[:, None] * (most - least) ** 2
    return ratio((stakes * room).sum(axis=0), stakes.sum(axis=0))


def _imagined(scorecard: Scorecard, sums: Floats, size: float, sample: LabelSample, classes: int) -> Floats:
    """The variance of the imagined row. The whole target shows what it could weigh, also where the sample has none."""
    rows = thinned(sample.compared, influence_rows(classes, len(scorecard.quantities)))
    chances = sample.inclusion.chances(rows)
    largest_variances = np.ptp(influences(scorecard, sums, size, rows, classes), axis=0) ** 2 / 4
    stakes = rows.shares[:, None] * largest_variances
    of_one_label = ratio((1 - chances) * sample.drawn_together * rows.counts / rows.actual / size, chances)
    worst = of_one_label @ stakes
    imagined = IMAGINED_ROWS * ratio(of_one_label**2 @ (stakes * largest_variances), (chances > 0) @ stakes)
    return ratio(worst * imagined, worst + imagined)
