"""A smooth shift goes on inside a numeric feature's bins. Tilt the weights there to where the target's rows lie."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sjs_opt.arrays import Floats, Ints, group_sums, ratio
from sjs_opt.rows.cells import Cells, renumber
from sjs_opt.rows.levels import Levels
from sjs_opt.rows.sides import Sides
from sjs_opt.rows.target import Target
from sjs_opt.tables import Records

# The prior variance of the change in log weight from one end of a bin to the other.
SLOPE_VARIANCE = 1.0
STEPS = 4
LARGEST_STEP = 1.5


@dataclass(frozen=True)
class _Ruler:
    """Measures a feature by its rank in the source: from the middle of the row's bin, in units of that bin."""

    levels: Levels
    values: Floats  # the source's distinct ones
    below: Floats  # the source rows under each, and then all
    rows: Floats  # of each level
    centres: Floats  # the mean rank of each level

    @staticmethod
    def of(levels: Levels, source: Records) -> "_Ruler":
        column = np.asarray(source.features[levels.name])
        present = ~np.isnan(column)
        values, inverse = np.unique(column[present], return_inverse=True)
        below = np.append(0, group_sums(inverse, source.counts[present], len(values)).cumsum())
        by_level = partial(group_sums, levels.encode(column), size=levels.size + 1)
        rows = by_level(source.counts)
        sums = by_level(source.counts * _ranks(values, below, column))
        return _Ruler(levels, values, below, rows, ratio(sums, rows))

    def read(self, records: Records) -> tuple[Ints, Floats]:
        """Each row's level and place."""
        column = np.asarray(records.features[self.levels.name])
        codes = self.levels.encode(column)
        offsets = _ranks(self.values, self.below, column) - self.centres[codes]
        # Only a level that pools several thin bins can reach past these bounds.
        return codes, ratio(offsets, self.rows[codes]).clip(-1, 1)


def follow_within_bins(sides: Sides, target: Target, cells: Cells, weights: Floats) -> Floats:
    """Each cell and class keeps its total weight."""
    source = sides.source
    records = sides.records
    rulers = [_Ruler.of(sides.levels[feature], records) for feature in cells.features if sides.levels[feature].binned]
    if not rulers:
        return weights
    stacked = target.total_of_records(partial(_sums, rulers))
    in_target = np.split(stacked, np.cumsum([ruler.levels.size + 1 for ruler in rulers])[:-1])
    _, group = renumber(cells.source_cell * source.classes + np.asarray(source.labels))
    for ruler, sums in zip(rulers, in_target, strict=True):
        weights = _tilted(weights, source.counts, group, *ruler.read(records), sums)
    return weights


def _tilted(start: Floats, counts: Floats, group: Ints, codes: Ints, places: Floats, in_target: Floats) -> Floats:
    """One slope for each level, by Newton's method, so that its mean place is the target's."""
    by_group = partial(group_sums, group, size=group.max() + 1)
    by_level = partial(group_sums, codes, size=len(in_target))
    seen = in_target[:, 0]
    wanted = ratio(in_target[:, 1], in_target[:, 0])
    worth = ratio(by_level(counts * start) ** 2, by_level(counts * start**2))
    # The rows that both tables are worth together, which say how far a difference of means can be trusted.
    evidence = ratio(seen * worth, seen + worth)
    weights = start
    slopes = np.zeros(len(in_target))
    for _ in range(STEPS):
        mass = counts * weights
        inside = places - ratio(by_group(mass * places), by_group(mass))[group]
        mean, variance = (ratio(by_level(mass * part), by_level(mass)) for part in (places, inside**2))
        pull = evidence * (wanted - mean) - slopes / SLOPE_VARIANCE
        slopes += np.clip(pull / (evidence * variance + 1 / SLOPE_VARIANCE), -LARGEST_STEP, LARGEST_STEP)
        weights = start * np.exp(slopes[codes] * inside)
        weights *= ratio(by_group(counts * start), by_group(counts * weights))[group]
    return weights


def _ranks(values: Floats, below: Floats, column: Floats) -> Floats:
    """Tied values share the middle rank."""
    return (below[np.searchsorted(values, column, "left")] + below[np.searchsorted(values, column, "right")]) / 2


def _sums(rulers: list[_Ruler], records: Records) -> Floats:
    """The rows and the sum of their places, for each level of each feature in turn."""
    tables = []
    for ruler in rulers:
        codes, places = ruler.read(records)
        tables.append(
            group_sums(codes, np.column_stack([records.counts, records.counts * places]), ruler.levels.size + 1)
        )
    return np.concatenate(tables)
