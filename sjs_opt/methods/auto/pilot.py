"""Quick, lightly shrunk weights for a set of cells: where tests are taken and the final fit starts."""

from dataclasses import dataclass, replace

import numpy as np

from sjs_opt.arrays import Floats, Ints, group_sums, ratio, row_sums, times
from sjs_opt.methods.auto.hierarchy import Scales, open_grid, pilot_grid, weigh
from sjs_opt.methods.auto.moments import Comparison, Sizes, compare
from sjs_opt.rows.cells import Cells, FeatureSet
from sjs_opt.rows.rows import Rows
from sjs_opt.rows.sides import Sides

# Instruments need positive weights; the final problems may still reach zero.
LEAST_RELATIVE_WEIGHT = 0.02


@dataclass(frozen=True)
class Pilot:
    cells: Cells
    cell: Ints  # of the source's rows, then the target's
    weights: Floats  # (cells, classes)
    scales: Scales
    comparison: Comparison  # at `weights`


def pilot_of(sides: Sides, features: FeatureSet, keep: bool = True) -> Pilot:
    def fit() -> Pilot:
        common = pilot_of(sides, ()).weights[0] if features else np.ones(sides.source.classes)
        rounds = 25 if sides.changes.shape[1] > 1 else 0
        return fit_pilot(sides.source, sides.target, sides.cells(features), common, rounds)

    return sides.once(("pilot", features), fit) if keep else fit()


def fit_pilot(source: Rows, target: Rows, cells: Cells, common: Floats, rounds: int) -> Pilot:
    """Starts from the label shift `common`. With no rounds, only the cells' shares move."""
    sizes = Sizes(source.total, target.total)
    target_cell = cells.assign(target.codes)
    cell = np.concatenate([cells.source_cell, target_cell])
    unseen = np.flatnonzero(cell == cells.unseen)
    source_shares = cells.source_rows / sizes.source
    extra = 1 / min(sizes.source, sizes.target)
    observed = group_sums(target_cell, target.shares, cells.size)

    def scales_at(common: Floats) -> Scales:
        common = np.maximum(common, LEAST_RELATIVE_WEIGHT)
        common = common / (source_shares @ common).sum()
        mix = (observed + extra) / (source_shares @ common + extra)
        mix[cells.unseen] = 1
        return Scales(source_shares.sum(axis=0), common, mix)

    scales = scales_at(common)
    weights = np.outer(scales.mix, scales.common)
    comparison = compare(source, target, _by_row(weights, cell), sizes, unseen)
    changes = [np.inf] * 4
    for _ in range(rounds):
        score, information = comparison.by_cell(cell, cells.size)
        (fitted,) = weigh(
            score + times(information, weights - 1), information, scales, pilot_grid(bool(cells.features))
        )
        step = _kept_positive(fitted.weights, weights, scales) - weights
        # Everything after is linear in the weights, so they need only be near enough to give the right variances.
        changes.append(np.sum(step * times(information, step)))
        # Where the cells are far from explaining the target, the steps go round in a circle.
        if changes[-1] < 0.25 * cells.size or changes[-1] > 0.8 * max(changes[-3], changes[-5]):
            break
        weights = weights + step
        # The label shift is what is left once each cell's growth is taken out.
        grown = ratio(row_sums(source_shares * weights), row_sums(source_shares * scales.common))
        scales = scales_at(ratio((source_shares * weights).sum(axis=0), grown @ source_shares, 1.0))
        comparison = compare(source, target, _by_row(weights, cell), sizes, unseen)
    return Pilot(cells, cell, weights, scales, comparison)


def refitted(source: Rows, target: Rows, pilot: Pilot) -> Pilot:
    """Move to the weights that the evidence supports.

    A thin cell's pilot weights follow its noise. Equations taken there are biased, and all cells in one direction.
    """
    score, information = pilot.comparison.by_cell(pilot.cell, pilot.cells.size)
    hypotheses = weigh(score + times(information, pilot.weights - 1), information, pilot.scales, open_grid(True, True))
    mean = np.add.reduce([point.probability * point.weights for point in hypotheses])
    weights = _kept_positive(mean, pilot.weights, pilot.scales)
    unseen = np.flatnonzero(pilot.cell == pilot.cells.unseen)
    comparison = compare(source, target, _by_row(weights, pilot.cell), Sizes(source.total, target.total), unseen)
    return replace(pilot, weights=weights, comparison=comparison)


def _by_row(weights: Floats, cell: Ints) -> Floats:
    """weights[cell], stored class by class."""
    return weights.T.take(cell, axis=1).T


def _kept_positive(weights: Floats, before: Floats, scales: Scales) -> Floats:
    return np.maximum(weights, np.maximum(LEAST_RELATIVE_WEIGHT * scales.mix[:, None], before / 5))
