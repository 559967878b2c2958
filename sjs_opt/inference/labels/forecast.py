"""A period's priors and accuracy before its own labels: a combination of forecasts (Bates and Granger, 1969).

The regression spreads a change well over rows and segments, but alone it forecasts the level worse than simple rules.
All figures here are the source's classes' shares and then the accuracy. One that is not known is NaN.
"""

from dataclasses import dataclass

import numpy as np

from sjs_opt.arrays import Floats, ratio
from sjs_opt.inference.labels import tuning

REGRESSION, LAST, SMOOTHED, LABEL_FREE, CALIBRATED = range(5)


@dataclass(frozen=True)
class Record:
    """What the labelled periods so far showed, and how well it was forecast."""

    last: Floats
    # (3, figures) the exponentially weighted means of the figures with labels, without, and of the calibrated scores
    smoothed: Floats
    weight: float  # of those means; zero if the figures are those of another model
    squared_errors: Floats  # (forecasts, figures) discounted sums

    @staticmethod
    def of_shares(shares: Floats) -> "Record":
        """For a new model, of which nothing is known but the classes' last shares."""
        last = np.append(shares, np.nan)
        return Record(last, np.array([last, last + np.nan, last + np.nan]), 0.0, np.zeros((5, len(last))))

    def forecasts(self, regression: Floats, label_free: Floats, calibrated: Floats) -> Floats:
        """(forecasts, figures). The last two are this period's figures plus their smoothed errors."""
        corrected = np.array([label_free, calibrated]) + self.smoothed[0] - self.smoothed[1:]
        return np.array([regression, self.last, self.smoothed[0], *corrected]).clip(0, 1)

    def combined(self, forecasts: Floats, sparse_probability: float) -> Floats:
        """With weights inverse to the squared errors. The classes share their weights."""
        errors = self.squared_errors.copy()
        if self.weight:
            # As far as a sparse shift explains the period, a forecast that does not follow it is off by the difference.
            unmoved = [LAST, SMOOTHED, CALIBRATED]
            errors[unmoved] += sparse_probability * (forecasts[unmoved] - forecasts[LABEL_FREE]) ** 2
        else:
            errors[REGRESSION] += (forecasts[REGRESSION] - self.last) ** 2
        errors[:, :-1] = errors[:, :-1].mean(axis=1, keepdims=True)
        weights = np.nan_to_num(np.isfinite(forecasts) / (errors + tuning.LEAST_ERROR**2))
        return ratio((weights * np.nan_to_num(forecasts)).sum(axis=0), weights.sum(axis=0), np.nan)


def recorded(record: Record | None, forecasts: Floats | None, figures: Floats) -> Record:
    """After one more labelled period. `figures` has a row for each of `Record.smoothed`."""
    if record is None or forecasts is None or not record.weight:
        return Record(figures[0], figures, 1.0, np.zeros((5, figures.shape[1])))
    weight = tuning.FIGURE_MEMORY * record.weight + 1
    smoothed = record.smoothed + (figures - record.smoothed) / weight
    errors = tuning.ERROR_MEMORY * record.squared_errors + (forecasts - figures[0]) ** 2
    return Record(figures[0], smoothed, weight, errors)
