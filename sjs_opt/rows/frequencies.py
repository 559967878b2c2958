"""Posteriors read straight off a contingency table, where every pattern of features has rows enough."""

from dataclasses import dataclass

import numpy as np

from sjs_opt.arrays import Floats, Ints, group_sums, normalised
from sjs_opt.rows.calibration import SMALLEST_POSTERIOR
from sjs_opt.rows.cells import lookup
from sjs_opt.rows.rows import Keys


@dataclass(frozen=True)
class Frequencies:
    keys: Keys  # (patterns,) sorted
    rows: Floats  # (patterns, classes)

    def override(self, posteriors: Floats, keys: Keys, without: Floats | None = None) -> Floats:
        """Put the frequencies in place of `posteriors` for the known patterns, less the one-hot rows `without`."""
        pattern: Ints = lookup(self.keys, keys)
        known = pattern < len(self.keys)
        rows = self.rows[pattern[known]] - (0 if without is None else without[known])
        result = posteriors.copy()
        result[known] = normalised(np.maximum(normalised(np.maximum(rows, 0)), SMALLEST_POSTERIOR))
        return result


def tabulate(keys: Keys, indicators: Floats, counts: Floats) -> Frequencies | None:
    """None where the patterns are too many for their rows: a regression is then the better estimate."""
    patterns, inverse = np.unique(keys, return_inverse=True)
    classes = indicators.shape[1]
    if counts.sum() < len(patterns) * classes * (10 if len(patterns) <= 16 else 50):
        return None
    rows = group_sums(inverse, indicators * counts[:, None], len(patterns))
    filled = rows.sum(axis=1) >= 2 * classes
    return Frequencies(patterns[filled], rows[filled])
