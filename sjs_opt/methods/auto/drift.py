"""A diffuse shift: a drift of all the features, told apart from a change of labels as far as the data allow.

The density ratio is modelled as log h(x) = sum_j a_j(x_j) + log sum_y b(c, y) p_y(x), and fitted by logistic regression
of target against source. A change of labels moves every predictive feature together, in the proportions that p gives;
the a_j are independent and heavy-tailed, so they explain such a pattern badly, and b takes it.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats, Ints, group_sums, normalised, ratio, row_sums
from sjs_opt.rows.cells import Cells
from sjs_opt.rows.columns import batches, one_hot, spread_by_cell
from sjs_opt.rows.ridge import Hierarchy, ascend, learn_variances, posterior
from sjs_opt.rows.sides import Sides

TAIL = 6.0
ROUNDS = 7
# The square of the drift joins after this many rounds: selection saturates, so large drifts are not additive.
ROUNDS_BEFORE_BEND = 3
LABEL_VARIANCE = 1.0
RATE_VARIANCE = 0.25


@dataclass(frozen=True)
class Drift:
    log_ratio: Floats  # (source rows,) log h(x), up to a constant
    size: float  # standard deviation of the features' part of log h
    # The log-likelihood of log b, with the drift integrated out: the common part first, then each cell's departure.
    score: Floats
    information: Floats


def fit_drift(sides: Sides, cells: Cells) -> Drift:
    """Class rates may move cell by cell, if `cells` has features."""
    source, target = sides.source, sides.target
    features = _most_moved(sides)
    levels, ordered = one_hot(sides.levels, features), sides.ordered(features)
    drift = sides.drift_columns(features)
    width, classes = drift.width, source.classes
    cell = np.concatenate([cells.source_cell, cells.assign(target.codes)])
    departures = cells.size * classes if cells.features else 0

    # A numeric feature's trend is of one family with the categories; what its bins add to the trend is of another.
    family = np.array([feature in ordered for feature in features] + [0] * len(ordered), dtype=np.intp)
    given = np.concatenate([[25.0, 0.1], np.full(classes, LABEL_VARIANCE), np.full(departures, RATE_VARIANCE)])
    group = np.concatenate([levels.owner, len(features) + np.arange(len(ordered)), np.full(len(given), -1)])
    hierarchy, variances = Hierarchy(group, family, TAIL), np.concatenate([np.full(width, 0.05), given])

    in_target = np.arange(len(cell)) >= len(source)
    counts = np.concatenate([source.counts, target.counts])
    offset, bend = np.log(target.total / source.total), np.zeros(len(cell))
    labels = slice(width + 2, None)

    def tilted(point: Floats) -> Floats:
        return sides.posteriors * np.exp(np.clip(log_factors(point[labels], cells.size, classes), -30, 30))[cell]

    def log_ratio(point: Floats) -> Floats:
        return drift.times(point[:width]) + point[width] + bend * point[width + 1] + np.log(row_sums(tilted(point)))

    def objective(point: Floats) -> float:
        logits = np.where(in_target, 1, -1) * (offset + log_ratio(point))
        return float(counts @ special.log_expit(logits) - point**2 @ (0.5 / variances))

    def centred_drift(point: Floats) -> Floats:
        values = drift.times(point[:width])
        return values - np.average(values, weights=counts)

    point = np.zeros(len(variances))
    for number in range(ROUNDS):
        if number == ROUNDS_BEFORE_BEND:
            bend = np.minimum(centred_drift(point) ** 2, 9)
        design = drift.beside(partial(_other_columns, bend, normalised(tilted(point)), cell, cells))
        fitted = special.expit(offset + log_ratio(point))
        score, information = (
            design.column_sums(counts * (in_target - fitted)),
            design.gram(counts * fitted * (1 - fitted)),
        )
        centre = score + information @ point
        if number:
            variances = learn_variances(centre, information, variances, hierarchy, rounds=4)
        point, _ = ascend(objective, point, posterior(information, variances) @ (score - point / variances))

    rest = slice(0, width + 2)
    carried = information[labels, rest] @ posterior(information[rest, rest], variances[rest])
    return Drift(
        log_ratio(point)[: len(source)],
        float(np.sqrt(np.average(centred_drift(point) ** 2, weights=counts))),
        centre[labels] - carried @ centre[rest],
        information[labels, labels] - carried @ information[rest, labels],
    )


def log_factors(parameters: Floats, cells: int, classes: int) -> Floats:
    """log b as a table (cells, classes), from the common part and the cells' departures, if any."""
    table = np.tile(parameters[:classes], (cells, 1))
    return table + parameters[classes:].reshape(cells, classes) if len(parameters) > classes else table


def _other_columns(bend: Floats, posteriors: Floats, cell: Ints, cells: Cells, rows: slice) -> list:
    """The derivatives of log h in the intercept, the bend and log b."""
    common = np.column_stack([np.ones(len(bend[rows])), bend[rows], posteriors[rows]])
    return [common, spread_by_cell(posteriors[rows], cell[rows], cells.size)] if cells.features else [common]


def _most_moved(sides: Sides) -> list[int]:
    """As many features as one model holds: those whose margins moved most."""
    source, target = sides.source, sides.target
    moved = {}
    for feature in sides.features:
        before, after = (
            group_sums(rows.codes[:, feature], rows.shares, sides.widths[feature]) for rows in (source, target)
        )
        noise = np.count_nonzero(before + after) * (1 / source.total + 1 / target.total)
        moved[feature] = 2 * ratio((after - before) ** 2, after + before).sum() - noise
    return batches(sides.levels, sorted(moved, key=moved.__getitem__, reverse=True))[0]
