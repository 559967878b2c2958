"""Features that give the source's label away, as a cancellation reason or a refund does."""

from collections.abc import Sequence

import numpy as np

from sjs_opt.arrays import Floats, Ints, group_sums
from sjs_opt.rows.levels import Levels

# Guessing the label from such a feature alone leaves at most this share of a blind guess's errors.
MOST_ERRORS_LEFT = 0.1
# It is taken for an outcome if the monitored model makes this many times its errors.
MODEL_ERROR_FACTOR = 3


def revealing_features(
    codes: Ints, levels: Sequence[Levels], labels: Ints, counts: Floats, predictions: Ints | None, classes: int
) -> list[int]:
    """Those that nearly settle the label and, where there is a model, do so far better than it."""
    most = MOST_ERRORS_LEFT * (counts.sum() - np.bincount(labels, counts).max())
    if predictions is not None:
        most = min(most, counts[predictions != labels].sum() / MODEL_ERROR_FACTOR)
    found = []
    for feature, of_feature in enumerate(levels):
        table = group_sums(codes[:, feature] * np.intp(classes) + labels, counts, of_feature.size * classes)
        # Each level is charged one error, since a level of one row fits any label.
        if counts.sum() - table.reshape(of_feature.size, classes).max(axis=1).sum() + of_feature.size <= most:
            found.append(feature)
    return found
