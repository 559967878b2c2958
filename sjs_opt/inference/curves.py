"""ROC AUC and average precision of one class against the rest, with their gradients."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sjs_opt.arrays import Floats, normalised, ratio
from sjs_opt.inference.quantities import Quantity
from sjs_opt.inference.tallies import Ranking

# Of the positive mass and the whole mass at each place, from the lowest score to the highest.
OfCurve = Callable[[Floats, Floats], Floats]


def auc(positives: Floats, totals: Floats) -> Floats:
    return np.clip(normalised(positives) @ _below(totals - positives), 0, 1)


def auc_slopes(positives: Floats, totals: Floats) -> Floats:
    """In the mass of a positive row at each place, and of a negative one."""
    share, value = positives.sum(), auc(positives, totals)
    return np.array([(_below(totals - positives) - value) / share, (1 - _below(positives) - value) / (1 - share)])


def average_precision(positives: Floats, totals: Floats) -> Floats:
    return np.clip(normalised(positives) @ _precisions(positives, totals), 0, 1)


def average_precision_slopes(positives: Floats, totals: Floats) -> Floats:
    precisions, reach = _precisions(positives, totals), ratio(positives, _flagged(totals))
    positive = precisions - average_precision(positives, totals) + np.cumsum(reach * (1 - precisions))
    return np.array([positive, -np.cumsum(reach * precisions)]) / positives.sum()


def macro_average(name: str, ranking: Ranking, value: OfCurve, slopes: OfCurve) -> Quantity:
    """Over the ranked classes that have half a row in them, and half a row outside."""
    return Quantity(name, ranking, partial(_value, ranking, value), partial(_gradient, ranking, slopes))


def _value(ranking: Ranking, value: OfCurve, sums: Floats, rows: float) -> float:
    values = [value(*curve) for curve in ranking.split(sums) if _has_both(curve, rows)]
    return float(np.mean(values)) if values else np.nan


def _gradient(ranking: Ranking, slopes: OfCurve, sums: Floats, rows: float) -> Floats:
    gradient, counted = np.zeros_like(sums), 0
    for curve, part in zip(ranking.split(sums), ranking.split(gradient), strict=True):
        if _has_both(curve, rows):
            positive, negative = slopes(*curve)
            part[:], counted = (positive - negative, negative), counted + 1
    return gradient / max(counted, 1)


def _has_both(curve: Floats, rows: float) -> bool:
    share = curve[0].sum()
    return rows >= 2 and min(share, 1 - share) * rows >= 0.499


def _precisions(positives: Floats, totals: Floats) -> Floats:
    return np.clip(ratio(np.cumsum(positives[::-1])[::-1], _flagged(totals), 1.0), 0, 1)


def _flagged(totals: Floats) -> Floats:
    flagged = np.cumsum(totals[::-1])[::-1]
    return flagged * (flagged > 1e-12)


def _below(mass: Floats) -> Floats:
    """The share of `mass` at lower places, with ties counting half."""
    return (np.cumsum(mass) - mass / 2) / mass.sum()
