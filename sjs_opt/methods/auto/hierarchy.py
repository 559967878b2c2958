"""The prior on the weights: w(c, y) is a label shift common to all cells, plus the cell's own departure.

Each part is Gaussian, with a size from a grid that includes zero. The data weigh the grid's points, which both
sets the shrinkage and tells the kinds of shift apart.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats, blocks, ratio, row_sums, times
from sjs_opt.methods.auto.moments import Integrated, integrate
from sjs_opt.methods.auto.tuning import TUNING

ENTRIES_AT_ONCE = 20_000


@dataclass(frozen=True)
class Grid:
    label: dict[float, float]  # the common label shift
    cell: dict[tuple[float, float], float]  # a cell's change of share, and of its class rates
    rare_share: float = 0.0


def grid(has_cells: bool, shrink: bool) -> Grid:
    if not shrink:
        free = TUNING.free_size
        return Grid({free: 1.0}, {(free, free) if has_cells else (0.0, 0.0): 1.0})
    cell = {(mix, rate): one * other for (mix, one), (rate, other) in product(TUNING.mix_sizes, TUNING.rate_sizes)}
    return Grid(dict(TUNING.label_sizes), cell if has_cells else {(0.0, 0.0): 1.0}, TUNING.rare_share)


def open_grid(has_cells: bool, shrink: bool) -> Grid:
    """For intervals. They allow no chance that the labels stayed put, or they would miss a small change."""
    return Grid(
        dict(TUNING.interval_label_sizes) if shrink else {8.0: 1.0},
        grid(has_cells, shrink).cell,
        TUNING.interval_rare_share,
    )


def pilot_grid(has_cells: bool) -> Grid:
    """Loose enough to follow any real shift, tight enough to keep thin cells sane."""
    return Grid({1.5: 1.0}, {(2.0, 0.6) if has_cells else (0.0, 0.0): 1.0})


@dataclass(frozen=True)
class Scales:
    """What a departure of size one means for each cell and class."""

    source_priors: Floats  # (classes,)
    common: Floats  # (classes,) a pilot estimate of the label shift
    mix: Floats  # (cells,) a pilot estimate of each cell's growth beyond it

    def label_covariance(self, size: float, rare_share: float) -> Floats:
        keep_total = np.eye(len(self.common)) - self.source_priors
        rarity = np.maximum(rare_share / np.maximum(self.source_priors, 1e-4), 1)
        return size**2 * (keep_total * rarity) @ keep_total.T

    def cell_covariances(self, mix: Floats, rate: Floats, label_shift: bool, information: Floats) -> Floats:
        """(points, cells, classes, classes), for the sizes of some points of a grid."""
        common = self.common if label_shift else np.ones_like(self.common)
        mix, rate = mix[:, None, None, None], rate[:, None, None, None]
        of_rates = self.mix[:, None, None] * np.diag(np.maximum(common, 0.1) ** 2)
        if not mix.all():
            keep = share_keeping(common, information)
            of_rates = np.where(mix > 0, of_rates, keep @ of_rates @ keep.swapaxes(1, 2))
        return mix**2 * np.outer(common, common) + rate**2 * of_rates


def share_keeping(growth: Floats, information: Floats) -> Floats:
    """(cells, k, k): takes from a change of weights as much of `growth` (k,) as leaves the cell's share as it was.

    The class rates come from the information, since those of the labels would share a thin cell's noise.
    """
    rates = information @ growth
    rates = ratio(rates, (rates @ growth)[:, None])
    return np.eye(len(growth)) - (1 - TUNING.share_leak) * growth[:, None] * rates[:, None, :]


@dataclass(frozen=True)
class Hypothesis:
    """The posterior of the weights at one point of the grid."""

    probability: float
    sizes: tuple[float, float, float]  # label, mix, rate
    common: Floats  # (classes,) mean of the label shift
    common_covariance: Floats
    cells: Integrated
    cell_covariance: Floats  # (cells, classes, classes) the prior's
    growth: Floats  # (cells,) what the label shift is multiplied by
    centre: Floats  # (cells, classes) the prior's mean, without the label shift

    @cached_property
    def weights(self) -> Floats:
        carried = times(self.cells.damping.swapaxes(1, 2), self.common - 1) * self.growth[:, None]
        return self.centre + carried + times(self.cell_covariance, self.cells.score)

    @property
    def weight_variances(self) -> Floats:
        damping = self.cells.damping
        in_cell = np.einsum("cij,cji->ci", self.cell_covariance, damping)
        shared = (damping * (self.common_covariance @ damping)).sum(axis=1)
        return np.maximum(in_cell + self.growth[:, None] ** 2 * shared, 0)

    def variance(self, gradients: Floats, summed: bool) -> Floats:
        """Of linear functions of the weights, (cells, classes, functions): added over cells, or cell by cell."""
        damped = self.cells.damping @ gradients
        in_cell = (gradients * (self.cell_covariance @ damped)).sum(axis=1)
        damped = damped * self.growth[:, None, None]
        if summed:
            in_cell, damped = in_cell.sum(axis=0), damped.sum(axis=0)
        return in_cell + (damped * (self.common_covariance @ damped)).sum(axis=-2)


def weigh(score: Floats, information: Floats, scales: Scales, prior: Grid) -> list[Hypothesis]:
    """The grid's points that keep some probability. `score` (cells, classes) is taken at weights of one."""
    kept: list[tuple[float, Callable[[float], Hypothesis]]] = []
    points, best = list(prior.cell), -np.inf
    for label_shift, some in product((False, True), blocks(len(points), ENTRIES_AT_ONCE // information.size + 1)):
        if labels := [size for size in prior.label if (size > 0) == label_shift]:
            log_evidence, hypothesis = _weigh_points(score, information, scales, prior.rare_share, points[some], labels)
            logs = log_evidence + np.log(
                np.outer([*map(prior.cell.get, points[some])], [*map(prior.label.get, labels)])
            )
            best = max(best, logs.max())
            kept.extend((log, partial(hypothesis, *place)) for place, log in np.ndenumerate(logs))
            kept = [(log, make) for log, make in kept if log >= best - 8]
    probabilities = special.softmax([log for log, _ in kept])
    return [make(probability) for probability, (_, make) in zip(probabilities, kept, strict=True)]


def _weigh_points(
    score: Floats,
    information: Floats,
    scales: Scales,
    rare_share: float,
    points: list[tuple[float, float]],
    labels: list[float],
) -> tuple[Floats, Callable[[int, int, float], Hypothesis]]:
    """The log evidence (points, labels), and the hypothesis at any of them. The labels' sizes are all zero or none."""
    (mix, rate), label_shift = np.array(points).T, labels[0] > 0
    covariances = scales.cell_covariances(mix, rate, label_shift, information)
    # A cell's weights are its growth times the label shift, a product that is linearised at the pilot's values.
    growth = np.where(label_shift * mix[:, None] > 0, scales.mix, 1.0)
    offsets = (1 - growth)[:, :, None] * (scales.common - 1)
    pull = times(information, offsets)
    cells = integrate(score - pull, information, covariances)
    spreads = np.array([scales.label_covariance(size, rare_share) for size in labels])
    of_all = np.einsum("pc,pcij->pij", growth**2, cells.information)
    common = integrate(growth[:, None] @ cells.score, of_all[:, None], spreads)
    means, doubts = 1 + times(spreads, common.score), spreads @ common.damping

    def hypothesis(point: int, label: int, probability: float) -> Hypothesis:
        at, sizes = (point, label), (labels[label], *points[point])
        parts = means[at], doubts[at], cells[point], covariances[point], growth[point], 1 + offsets[point]
        return Hypothesis(probability, sizes, *parts)

    of_cells = row_sums(row_sums(offsets * (score - pull / 2)) + cells.log_evidence)
    return of_cells[:, None] + common.log_evidence, hypothesis


def sharpened(probabilities: Floats) -> Floats:
    """Weights for a point estimate: they lean to the likeliest account, as a median would, yet move smoothly."""
    return probabilities**2 / (probabilities**2).sum()


def faded(probability: float) -> float:
    """One of two explanations' share: none while it is too unlikely to be fitted, and all while the other is."""
    least = TUNING.least_probability
    return float(np.clip((probability - least) / (1 - 2 * least), 0, 1))
