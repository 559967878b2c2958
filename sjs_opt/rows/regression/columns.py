"""Features as the columns of a linear model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sjs_opt.arrays import Floats, Ints
from sjs_opt.rows.levels import Levels
from sjs_opt.rows.regression.matrix import Coded

# Joint models hold dense matrices of this order, so their cost must not grow with the table's width.
MOST_COLUMNS = 320
MOST_COLUMNS_PER_FEATURE = 48


@dataclass(frozen=True)
class OneHot:
    """A column per level of some features. The least common levels of a feature with very many share one."""

    features: tuple[int, ...]
    column_of: tuple[Ints, ...]  # per feature, the column of each code
    owner: Ints  # (columns,) position in `features`

    @property
    def width(self) -> int:
        return len(self.owner)

    def matrix(self, codes: Ints, further: Sequence[Ints] = ()) -> Coded:
        """`further` holds other codes, whose indicators follow."""
        columns = [
            (column_of - column_of.min()).astype(np.int16).take(codes[:, feature])
            for feature, column_of in zip(self.features, self.column_of, strict=True)
        ]
        widths = [*np.bincount(self.owner), *(column.max() + 1 for column in further)]
        return Coded.indicators([*columns, *further], widths, len(codes))

    def apply(self, codes: Ints, coefficients: Floats) -> Floats:
        """matrix(codes) @ coefficients, without the matrix."""
        total = np.zeros((len(codes), *coefficients.shape[1:]))
        for feature, column_of in zip(self.features, self.column_of, strict=True):
            total += coefficients[column_of].take(codes[:, feature], axis=0)
        return total


def one_hot(levels: Sequence[Levels], features: Sequence[int]) -> OneHot:
    column_of: list[Ints] = []
    owner: list[int] = []
    for place, feature in enumerate(features):
        columns = _columns_of(levels[feature])
        column_of.append(columns + len(owner))
        owner.extend([place] * (int(columns.max()) + 1))
    return OneHot(tuple(features), tuple(column_of), np.array(owner, dtype=np.intp))


def batches(levels: Sequence[Levels], features: Sequence[int]) -> list[list[int]]:
    """Split `features`, in order, into runs that each fit in a joint model."""
    runs: list[list[int]] = [[]]
    columns = 0
    for feature in features:
        width = min(levels[feature].size, MOST_COLUMNS_PER_FEATURE) + 1
        if columns + width > MOST_COLUMNS:
            runs.append([])
            columns = 0
        runs[-1].append(feature)
        columns += width
    return runs


def _columns_of(levels: Levels) -> Ints:
    if levels.size <= MOST_COLUMNS_PER_FEATURE:
        return np.arange(levels.size + 1)
    if levels.ranks is not None:
        return np.append(np.arange(levels.size) * MOST_COLUMNS_PER_FEATURE // levels.size, MOST_COLUMNS_PER_FEATURE)
    common = levels.counts > np.sort(levels.counts)[-MOST_COLUMNS_PER_FEATURE]
    return np.append(np.where(common, np.cumsum(common) - 1, common.sum()), common.sum() + 1)
