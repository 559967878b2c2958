"""ROC AUC and average precision of one class against the rest, with their gradients."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sjs_opt.arrays import Floats
from sjs_opt.inference.quantities import Quantity
from sjs_opt.inference.quantities.tallies import Ranking

# Of the positive mass and the whole mass at each place, from the lowest score to the highest.
OfCurve = Callable[[Floats, Floats], Floats]
Slopes = Callable[[Floats, Floats], tuple[Floats, Floats]]


def auc(positives: Floats, totals: Floats) -> Floats:
    return _mean(_below(totals - positives), positives)


def auc_slopes(positives: Floats, totals: Floats) -> tuple[Floats, Floats]:
    """In the mass of a positive row at each place, and of a negative one."""
    share = positives.sum()
    beaten = _below(totals - positives)
    value = _mean(beaten, positives)
    return (beaten - value) / share, (1 - value - _below(positives)) / (1 - share)


def average_precision(positives: Floats, totals: Floats) -> Floats:
    return _mean(_precisions(positives, totals)[0], positives)


def average_precision_slopes(positives: Floats, totals: Floats) -> tuple[Floats, Floats]:
    share = positives.sum()
    (precisions, flagged) = _precisions(positives, totals)
    reach = positives / flagged
    lost = np.cumsum(reach * precisions)
    return (precisions - _mean(precisions, positives) + np.cumsum(reach) - lost) / share, lost / -share


def macro_average(name: str, ranking: Ranking, value: OfCurve, slopes: Slopes) -> Quantity:
    """Over the ranked classes that have half a row in them, and half a row outside."""
    return Quantity(name, ranking, partial(_value, ranking, value), partial(_gradient, ranking, slopes))


def _value(ranking: Ranking, value: OfCurve, sums: Floats, rows: float) -> float:
    values = [value(*curve) for curve in ranking.split(sums) if _has_both(curve, rows)]
    return float(np.mean(values)) if values else np.nan


def _gradient(ranking: Ranking, slopes: Slopes, sums: Floats, rows: float) -> Floats:
    gradient = np.zeros(len(sums))
    counted = 0
    for curve, part in zip(ranking.split(sums), ranking.split(gradient), strict=True):
        if _has_both(curve, rows):
            positive, negative = slopes(*curve)
            part[0] = positive - negative
            part[1] = negative
            counted = counted + 1
    gradient /= max(counted, 1)
    return gradient


def _has_both(curve: Floats, rows: float) -> bool:
    return rows >= 2 and min(curve[0].sum(), (curve[1] - curve[0]).sum()) * rows >= 0.499


def _mean(values: Floats, mass: Floats) -> Floats:
    """Held within 0 and 1, since a mass may be negative."""
    return np.minimum(max(mass @ values / mass.sum(), 0), 1)


def _precisions(positives: Floats, totals: Floats) -> tuple[Floats, Floats]:
    """At each place, with the mass that it flags. Where that is none, they are one and infinity."""
    hits = np.cumsum(positives[::-1])
    flagged = np.cumsum(totals[::-1])
    none = flagged <= 1e-12
    flagged[none] = np.inf
    hits /= flagged
    hits[none] = 1
    return hits[::-1].clip(0, 1), flagged[::-1]


def _below(mass: Floats) -> Floats:
    """The share of `mass` at lower places, with ties counting half."""
    below = np.cumsum(mass)
    total = below[-1]
    below -= 0.5 * mass
    below *= 1 / total
    return below
