"""What labelled periods show of the classes' level and of the scores' calibration, and the figures that follow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sjs_opt.arrays import Floats, normalised
from sjs_opt.inference.quantities import Scorecard
from sjs_opt.rows.rows import Rows
from sjs_opt.rows.tilt import corrected, matching_factors

# The share of the move in the recalibrated scores that is credited to the classes' shares. The rest is drift.
CREDIT = 0.5
RIDGE = 0.01
SMALLEST_SHARE = 1e-4
SURPRISE = 0.02  # of the labels, so that a class or an error not seen lately may still come


@dataclass(frozen=True)
class Lesson:
    """A linear regression of the labels on the scores and the source's posteriors, as moments that can be averaged."""

    priors: Floats  # (classes,)
    centre: Floats  # (inputs,) of all rows
    squares: Floats  # (inputs, inputs) of the labelled rows, about their mean
    products: Floats  # (inputs, classes) with the labels less the posteriors
    noise: float  # one over the number of labels
    gaps: Floats  # (subjects,) what the labels showed, less what the regression gives

    @staticmethod
    def of(rows: Rows, labelled: Rows, count: float, observed: Floats, scorecard: Scorecard, size: float) -> "Lesson":
        inputs = _inputs(labelled)
        inputs -= labelled.shares @ inputs
        weighted = (inputs * labelled.shares[:, None]).T
        products = weighted @ (labelled.indicators - labelled.posteriors)
        priors, centre = observed[: rows.classes], rows.shares @ _inputs(rows)
        lesson = Lesson(priors, centre, weighted @ inputs, products, 1 / count, np.zeros(len(observed)))
        return replace(lesson, gaps=np.nan_to_num(observed - lesson.values(rows, scorecard, size)[0]))

    @staticmethod
    def mean(lessons: Sequence["Lesson"], weights: Floats) -> "Lesson":
        means = {name: np.tensordot(weights, [vars(each)[name] for each in lessons], 1) for name in vars(lessons[0])}
        return replace(Lesson(**means), noise=float(weights**2 @ [each.noise for each in lessons]))  # type: ignore[arg-type]

    def values(self, rows: Rows, scorecard: Scorecard, size: float) -> tuple[Floats, Floats]:
        """The subjects on these rows, and each one's variance over a single row and its label."""
        ridge = (RIDGE + self.noise) * np.eye(len(self.centre))
        slopes = np.linalg.solve(self.squares + ridge, self.products) + np.eye(len(self.centre), rows.classes)
        fitted = self.priors + (_inputs(rows) - self.centre) @ slopes
        priors = (self.priors + CREDIT * (rows.shares @ fitted - self.priors)).clip(SMALLEST_SHARE)
        posteriors, whole = normalised(fitted.clip(SMALLEST_SHARE)), np.zeros(len(rows), dtype=np.intp)
        posteriors = corrected(posteriors, matching_factors(posteriors, rows.counts, whole, priors[None]))
        readings, mass = scorecard.read(rows), posteriors * rows.shares[:, None]
        sums = scorecard.add(readings, mass)
        mass = (1 - SURPRISE) * mass + SURPRISE * rows.shares[:, None] / rows.classes
        shares, influences = mass.sum(axis=0), scorecard.influence(sums, size, readings)
        spreads = [*shares * (1 - shares), *(np.vdot(mass, each**2) - np.vdot(mass, each) ** 2 for each in influences)]
        return scorecard.evaluate(sums, size) + self.gaps, np.maximum(spreads, 0)


def _inputs(rows: Rows) -> Floats:
    return np.hstack([rows.posteriors, *([] if rows.scores is None else [rows.scores])])
