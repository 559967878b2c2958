"""Target rows whose labels the data cannot tell: how far they could move each quantity."""

import numpy as np

from sjs_opt.arrays import Bools, Floats, group_sums, ratio
from sjs_opt.inference.quantities import Scorecard
from sjs_opt.methods.explanation import Correction, Explanation
from sjs_opt.methods.open_rates import OpenRates
from sjs_opt.rows.target import Target

# Past this share of such rows, an estimate is not identified.
MOST_UNKNOWN_SHARE = 0.01
MANY_ROWS = 1e12


def reach(
    scorecard: Scorecard,
    target: Target,
    explanation: Explanation,
    tally: Floats,
    values: Floats,
    source_mass: Floats | float = 0.0,
) -> Floats:
    """How far down and up each quantity goes: (2, quantities). `source_mass` is the source rows' part in `tally`.

    Rows unlike any in the source may take any label. Cells that fail the rank condition keep to their identified set.
    """
    correction, codes = explanation.correction, target.sample.codes
    unknown, unsupported = correction.unknown(codes), correction.unsupported(codes)
    widest = _with_any_labels(scorecard, target, correction, unknown, tally, values)
    open_rates = getattr(explanation, "open_rates", None)
    if open_rates is None or target.sample.shares @ (unknown & ~unsupported) <= MOST_UNKNOWN_SHARE:
        return widest
    slack = _with_any_labels(scorecard, target, correction, unsupported, tally, values)
    if open_rates.which.any():
        slack += _with_open_rates(scorecard, target, correction, open_rates, tally, values, source_mass)
    return np.minimum(slack, widest)


def _with_any_labels(
    scorecard: Scorecard, target: Target, correction: Correction, which: Bools, tally: Floats, values: Floats
) -> Floats:
    if not which.any():
        return np.zeros((2, len(values)))
    rows, shares = target.sample.take(which), target.sample.shares[which]
    readings, mass = scorecard.read(rows), correction.posteriors(rows) * shares[:, None]
    slopes = scorecard.influence(tally, target.size, readings)
    down = [*mass.sum(axis=0), *(np.vdot(slope, mass) - shares @ slope.min(axis=1) for slope in slopes)]
    up = [*(shares.sum() - mass.sum(axis=0)), *(shares @ slope.max(axis=1) - np.vdot(slope, mass) for slope in slopes)]
    slack = np.array([down, up])
    if shares.sum() <= MOST_UNKNOWN_SHARE:
        return slack

    # Most metrics are not linear, so with many such rows the labels are tried out.
    rest = tally - scorecard.add(readings, mass)
    for side, sign in enumerate((-1, 1)):
        for metric, slope in enumerate(slopes):
            quantity, reached = scorecard.classes + metric, []
            for _ in range(2):
                # Tied labels share a row, so that the classes' order does not matter.
                best = sign * slope >= (sign * slope).max(axis=1, keepdims=True) - 1e-12
                trial = rest + scorecard.add(readings, best * (shares / best.sum(axis=1))[:, None])
                reached.append(sign * (scorecard.evaluate(trial, target.size)[quantity] - values[quantity]))
                slope = scorecard.influence(trial, target.size, readings)[metric]
            slack[side, quantity] = np.fmax.reduce([slack[side, quantity], *reached])
    return slack


def _with_open_rates(
    scorecard: Scorecard,
    target: Target,
    correction: Correction,
    open_rates: OpenRates,
    tally: Floats,
    values: Floats,
    source_mass: Floats | float,
) -> Floats:
    """The open cells' rows are replaced by the source's, weighted to the rates at each quantity's two ends."""
    source, cells, sample, classes = open_rates.source, open_rates.cells, target.sample, scorecard.classes
    cell = cells.assign(sample.codes)
    shares = sample.shares * (open_rates.which[cell] & ~correction.unsupported(sample.codes))
    readings, inside = scorecard.read(source), open_rates.which[cells.source_cell, None]
    rest = tally - scorecard.add(scorecard.read(sample), correction.posteriors(sample) * shares[:, None])
    rest -= scorecard.add(readings, np.broadcast_to(source_mass * inside, source.indicators.shape))
    per_row = ratio(group_sums(cell, shares, cells.size)[:, None], cells.source_rows)[cells.source_cell]
    per_rate = source.indicators * source.counts[:, None] * per_row

    first = [source.at_label(slope) for slope in scorecard.influence(tally, target.size, readings)]
    slack = np.zeros((2, len(values)))
    for side, sign in enumerate((-1, 1)):
        slopes = np.column_stack([source.indicators, *first])
        # A metric that is not linear is followed from its slopes at the estimate, and then from those at the end found.
        for last in (False, True):
            rates, margins = open_rates.highest(sign * slopes)
            for quantity, margin in enumerate(margins):
                # Just inside the end, where no class has vanished and every metric exists.
                near_end = rates[:, :, quantity] + 1e-9
                trial = rest + scorecard.add(readings, per_rate * near_end[cells.source_cell])
                moved = sign * (scorecard.evaluate(trial, MANY_ROWS)[quantity] - values[quantity])
                slack[side, quantity] = np.fmax(slack[side, quantity], moved + margin)
                if quantity >= classes and not last:
                    slopes[:, quantity] = source.at_label(
                        scorecard.influence(trial, MANY_ROWS, readings)[quantity - classes]
                    )
    return slack
