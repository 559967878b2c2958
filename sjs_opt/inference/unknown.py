"""Target rows whose labels the data cannot tell: how far they could move each quantity."""

import numpy as np

from sjs_opt.arrays import Floats
from sjs_opt.inference.quantities import Scorecard
from sjs_opt.methods.explanation import Explanation
from sjs_opt.rows.target import Target

# Past this share of such rows, an estimate is not identified.
MOST_UNKNOWN_SHARE = 0.01


def reach(scorecard: Scorecard, target: Target, explanation: Explanation, tally: Floats, values: Floats) -> Floats:
    """How far down and up each quantity goes if the unknown rows take their worst and best labels."""
    correction = explanation.correction
    unknown = correction.unknown(target.sample.codes)
    rows, shares = target.sample.take(unknown), target.sample.shares[unknown]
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
