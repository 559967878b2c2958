"""What a sample of labels shows on its own. Its intervals rest on the sample's design, whatever the shift."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats, ratio
from sjs_opt.inference.design import variance_of_sum
from sjs_opt.inference.labels.sample import LabelSample
from sjs_opt.inference.quantities import Scorecard

# Added to the sample, with labels as unforeseeable as can be: a few labels often show too little variance.
IMAGINED_ROWS = 1.0


@dataclass(frozen=True)
class Observed:
    """All arrays are (priors and quantities,)."""

    sums: Floats  # the scorecard's
    values: Floats
    noise: Floats  # the sampling variance; zero if every row is labelled
    skew: Floats  # how fast that variance grows with the true value
    unreachable: Floats  # the part of each that lies with rows that had no chance of a label

    def interval(self, level: float) -> tuple[Floats, Floats]:
        """The values that the sample does not reject, each under its own variance, as in Wilson (1927)."""
        square = special.ndtri((1 + level) / 2) ** 2
        lean = square * self.skew / 2
        half_width = np.sqrt(square * self.noise + lean**2)
        return self.values + lean - half_width, self.values + lean + half_width


def observe(scorecard: Scorecard, sample: LabelSample, expected: Floats, target_size: float) -> Observed:
    """`expected` are the scorecard's sums under the posteriors; the labelled rows' residuals correct them."""
    rows, readings, classes = sample.rows, scorecard.read(sample.rows), scorecard.classes
    sums = expected + scorecard.add(readings, (rows.indicators - sample.posteriors) * sample.weights[:, None])
    # Where a few labels leave a metric undefined, its influence is still that of the expected sums.
    at = sums if np.isfinite(scorecard.evaluate(sums, target_size)).all() else (sums + expected) / 2
    slopes = scorecard.influence(at, target_size, readings)
    size = sample.stands_for * np.sqrt(1 - sample.chances)
    residuals = scorecard.along(at, target_size, readings, rows.indicators - sample.posteriors)
    terms = size[:, None] * sample.held_out(residuals)
    noise = variance_of_sum(rows, terms)
    if rows.clusters is not None:
        # The rows may have been drawn one by one, and centred terms cancel within a few large clusters.
        noise = np.maximum(noise, variance_of_sum(replace(rows, clusters=None), terms))

    least, most = _ends(slopes, len(rows), classes)
    stakes = (size**2 / rows.actual)[:, None] * (most - least) ** 2
    room = (least + most - 2 * scorecard.along(at, target_size, readings, rows.indicators)) * (
        size * np.sqrt(1 - sample.chances) / rows.actual
    )[:, None]
    skew = ratio((stakes * room).sum(axis=0), stakes.sum(axis=0))

    # The whole target shows what a label could have weighed, also where the sample happens to have none.
    compared, chances = sample.compared, sample.compared_chances
    least, most = _ends(scorecard.influence(at, target_size, scorecard.read(compared)), len(compared), classes)
    stakes = compared.shares[:, None] * (most - least) ** 2 / 4
    of_one_label = ratio(
        (1 - chances) * sample.drawn_together * compared.counts / compared.actual / target_size, chances
    )
    worst = of_one_label @ stakes
    imagined = IMAGINED_ROWS * ratio(
        of_one_label**2 @ ratio(stakes**2, compared.shares[:, None]), (chances > 0) @ stakes
    )
    noise += ratio(worst * imagined, worst + imagined)
    unreachable = ratio((chances == 0) @ stakes, stakes.sum(axis=0))
    return Observed(sums, scorecard.evaluate(sums, target_size), noise, skew, unreachable)


def _ends(slopes: list[Floats], rows: int, classes: int) -> tuple[Floats, Floats]:
    """(rows, priors and quantities): the least and the most that a row's label could make of its influence."""
    least = np.column_stack([np.zeros((rows, classes)), *(slope.min(axis=1) for slope in slopes)])
    return least, np.column_stack([np.ones((rows, classes)), *(slope.max(axis=1) for slope in slopes)])
