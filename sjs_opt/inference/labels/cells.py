"""The class rates in the reported cells, with labels."""

from dataclasses import replace

import numpy as np

from sjs_opt.arrays import Floats, Ints, group_sums, normalised, ratio
from sjs_opt.inference.cell_rates import CellRates
from sjs_opt.inference.labels import tuning
from sjs_opt.inference.labels.model import LabelModel
from sjs_opt.rows.cells import Cells
from sjs_opt.rows.rows import Rows

# The variance of a rate that could be anything. A cell with less than half of it is no longer blind.
UNIFORM_VARIANCE = 1 / 12


def updated_rates(model: LabelModel, cells: Cells, before: CellRates, rows: Rows) -> CellRates:
    """The model's mean posteriors in each cell, moved towards the cell's own labels (Fay and Herriot, 1979).

    `rows` are a sample of the target. A cell may depart from the model as a segment does. The rates are those among
    the source's classes.
    """
    cell = cells.assign(rows.codes)
    posteriors = model.posteriors(rows)[:, : rows.classes]
    rates = _means(cell, posteriors, rows.shares, cells.size)
    of_one_row = _means(cell, posteriors * (1 - posteriors), rows.shares, cells.size)
    variances = before.variances + UNIFORM_VARIANCE * before.blind[:, None]
    variances += (tuning.SHAPE["segment level"] * of_one_row) ** 2
    is_seen = rates.any(axis=1, keepdims=True)
    if (sample := model.sample) and model.evidence:
        cell = cells.assign(sample.rows.codes)
        stood_for = group_sums(cell, sample.weights, cells.size)[:, None]
        squares = group_sums(cell, sample.weights**2 * (1 - sample.chances) / sample.rows.actual, cells.size)[:, None]
        noise = (of_one_row + tuning.FIGURE_FLOOR) * ratio(squares, stood_for**2) + sample.unreachable * variances
        gain = (stood_for > 0) * ratio(variances, variances + noise, 1.0)
        rates += gain * _means(cell, model.evidence.residuals[:, : rows.classes], sample.weights, cells.size)
        variances *= 1 - gain
    blind = before.blind & (variances.max(axis=1) > UNIFORM_VARIANCE / 2)
    rates = np.where(is_seen, normalised(rates.clip(0)), before.rates)
    return replace(before, rates=rates, variances=variances, blind=blind)


def _means(cell: Ints, values: Floats, weights: Floats, size: int) -> Floats:
    return ratio(group_sums(cell, values * weights[:, None], size), group_sums(cell, weights, size)[:, None])
