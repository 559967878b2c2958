"""Coordinates in which target rows that are likely to share their outcomes lie close together."""

from dataclasses import dataclass

import numpy as np

from sjs_opt.arrays import Floats, group_sums, ratio, row_sums
from sjs_opt.methods.fit import Corrector
from sjs_opt.rows.levels import Levels
from sjs_opt.rows.regression.columns import OneHot, batches, one_hot
from sjs_opt.rows.rows import Rows
from sjs_opt.rows.sides import Sides

MOST_AXES = 24
# Every feature counts a little, since a change of outcomes may follow one that the model ignores.
LEAST_RELEVANCE = 0.02


@dataclass(frozen=True)
class Likeness:
    """Half of the variance is that of the scores and posteriors, and half that of the features."""

    corrector: Corrector
    score_axes: Floats
    levels: OneHot
    level_axes: Floats
    centre: Floats | float = 0.0

    @staticmethod
    def of(sides: Sides, sample: Rows, corrector: Corrector) -> "Likeness":
        relevance = {feature: _relevance(sample, feature, sides.widths[feature]) for feature in sides.features}
        features = batches(sides.levels, sorted(relevance, key=lambda feature: -round(relevance[feature], 9)))[0]
        levels = one_hot(sides.levels, features)
        # Each column of `placing` is a direction in which the levels of one feature differ.
        placing = np.zeros((levels.width, levels.width + len(features)))
        for place, (feature, columns) in enumerate(zip(features, levels.column_of, strict=True)):
            ordered, weight = _ordered(sides.levels[feature]), relevance[feature] ** 0.25
            placing[columns, columns] = weight * (0.5 if ordered else 1.0)
            if ordered:
                placing[columns, levels.width + place] = 0.8 * weight * np.asarray(sides.levels[feature].ranks)
        level_axes = placing @ _axes(levels.apply(sample.codes, placing), sample.shares)
        likeness = Likeness(corrector, _axes(_outputs(sample, corrector), sample.shares), levels, level_axes)
        return Likeness(corrector, likeness.score_axes, levels, level_axes, sample.shares @ likeness(sample))

    def __call__(self, rows: Rows) -> Floats:
        parts = [_outputs(rows, self.corrector) @ self.score_axes, self.levels.apply(rows.codes, self.level_axes)]
        return np.hstack(parts) - self.centre


def _ordered(levels: Levels) -> bool:
    return levels.ranks is not None and levels.size > 2


def _outputs(rows: Rows, corrector: Corrector) -> Floats:
    predicted = [] if rows.predictions is None else [0.5 * np.eye(rows.classes)[rows.predictions]]
    return np.hstack([corrector(rows), *([] if rows.scores is None else [rows.scores]), *predicted])


def _relevance(sample: Rows, feature: int, width: int) -> float:
    """The share of the posteriors' variance that the feature's levels explain."""
    centred, codes = sample.posteriors - sample.shares @ sample.posteriors, sample.codes[:, feature]
    between = row_sums(group_sums(codes, centred * sample.shares[:, None], width) ** 2)
    explained = ratio(between, group_sums(codes, sample.shares, width)).sum()
    return float(explained / (sample.shares @ row_sums(centred**2) + 1e-12)) + LEAST_RELEVANCE


def _axes(values: Floats, shares: Floats) -> Floats:
    """The principal axes, scaled to a total variance of one."""
    centred = (values - shares @ values) * np.sqrt(shares)[:, None]
    variances, axes = np.linalg.eigh(centred.T @ centred)
    # Axes of equal variance stay or go together, so that distances do not depend on the order of the columns.
    kept = variances > max(1e-10, *(1 + 1e-6) * variances[:-MOST_AXES][-1:], 0)
    signs = np.where(np.sqrt(np.arange(len(axes)) + 2) @ axes < 0, -1, 1)  # else rounding would choose them
    return (axes * signs)[:, kept] / np.sqrt(variances[kept].sum() + 1e-300)
