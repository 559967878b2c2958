"""A period's figures from its labelled past, with intervals as wide as that past's misses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats, normalised, ratio
from sjs_opt.inference.belief import Belief
from sjs_opt.inference.labels.update import posterior_means
from sjs_opt.inference.quantities import Scorecard
from sjs_opt.monitor.period import ESTIMATE, FEW_LABELS, IDENTIFIED, LOWER, UPPER, Part

LESSONS, MISSES = 6, 12  # how many labelled periods are looked back on
GAIN = 0.6  # the weight of the last period, if it has many labels
HALF_GAIN_LABELS = 100
# Before any miss is known, outcomes are taken to drift by this much a period, in deviations of one row's label.
DRIFT = 0.12
MOVE = 1.0
PRIOR_PERIODS = 2.0


@dataclass(frozen=True)
class Past:
    """The labelled periods before one, the latest last."""

    parts: Sequence[Part]
    weights: Floats  # of the last few
    delay: int  # periods since the latest
    values: Floats  # what their lessons give for this period's rows
    doubt: Floats  # how far those would move if all of the scores' move were credited


def lesson_weights(parts: Sequence[Part]) -> Floats:
    """Exponential smoothing, in which a period with few labels both counts less and makes less forgotten."""
    labels = np.array([part.labelled_rows for part in parts])
    gains = GAIN * labels / (labels + HALF_GAIN_LABELS)
    return normalised(gains * np.append(np.cumprod(1 - gains[:0:-1])[::-1], 1))


def forecast(part: Part, past: Past, scorecard: Scorecard, level: float) -> Part:
    z, trust = special.ndtri((1 + level) / 2), part.trust
    recent = past.parts[-len(past.weights) :]
    noise = past.weights**2 @ _stack(recent, "noise")
    blind_variance = ((part.blind[UPPER] - part.blind[LOWER]) / (2 * z)) ** 2
    weights = past.weights * [each.trust for each in recent]
    bias = weights @ np.nan_to_num([np.asarray(each.observed) - each.blind[ESTIMATE] for each in recent])
    sparse = part.blind[ESTIMATE] + bias
    values = np.where(
        np.isnan(past.values), part.blind[ESTIMATE], past.values + trust * np.nan_to_num(sparse - past.values)
    )
    foreseen = (
        trust * blind_variance
        + (1 - trust) * (np.asarray(part.label_variances) / part.rows + MOVE * past.doubt**2)
        + noise
    )
    hidden, periods = _hidden(past.parts, DRIFT**2 * np.asarray(part.label_variances))
    hidden *= 1 + (past.delay - 1) * GAIN**2
    half_width = np.sqrt(z**2 * foreseen + special.stdtrit(periods, (1 + level) / 2) ** 2 * hidden)
    ahead = part.blind.copy()
    ahead[ESTIMATE : UPPER + 1] = np.clip([values, values - half_width, values + half_width], *scorecard.limits)
    ahead[IDENTIFIED] = np.isfinite(half_width)
    figures = ahead if part.observed is None else _with_labels(part, ahead, (half_width / z) ** 2, scorecard)
    return replace(part, ahead=ahead, figures=figures, foreseen=foreseen)


def _hidden(parts: Sequence[Part], expected: Floats) -> tuple[Floats, Floats]:
    """The variance that earlier forecasts did not foresee, and the degrees of freedom behind it."""
    tried = [part for part in parts if part.foreseen is not None]
    if not tried:
        return expected, np.full(len(expected), PRIOR_PERIODS)
    misses = _stack(tried, "observed") - [part.ahead[ESTIMATE] for part in tried]
    noise = _stack(tried, "noise")
    weights = ratio(expected, expected + noise, 1.0) ** 2 * np.isfinite(misses)
    excess = (weights * np.nan_to_num(misses**2 - noise - _stack(tried, "foreseen"))).sum(axis=0).clip(0)
    return (expected + excess) / (1 + weights.sum(axis=0)), PRIOR_PERIODS + weights.sum(axis=0)


def _with_labels(part: Part, ahead: Floats, variances: Floats, scorecard: Scorecard) -> Floats:
    """As in one estimate, the labels set the interval and share the point estimate, by one number for all subjects."""
    classes, nothing = scorecard.classes, np.zeros((1, scorecard.classes))
    gaps, noise = np.asarray(part.observed) - ahead[ESTIMATE], np.asarray(part.noise)[:classes]
    if not noise.any():
        return part.alone
    belief = Belief(nothing + 1, nothing, variances[None, :classes], nothing, nothing)
    share = np.clip(
        ratio(posterior_means(belief, gaps[:classes], noise) @ gaps[:classes], gaps[:classes] @ gaps[:classes]), 0, 1
    )
    figures = part.alone.copy()
    figures[ESTIMATE] = np.where(np.isnan(gaps), part.alone[ESTIMATE], ahead[ESTIMATE] + share * gaps)
    if part.labelled_rows < FEW_LABELS:
        # So few labels leave a wider interval than the past does, unless they speak against it.
        agree = (figures[LOWER] <= ahead[ESTIMATE]) & (ahead[ESTIMATE] <= figures[UPPER])
        narrower = agree & (ahead[UPPER] - ahead[LOWER] < figures[UPPER] - figures[LOWER])
        figures[LOWER:] = np.where(narrower, ahead[LOWER:], figures[LOWER:])
    figures[LOWER], figures[UPPER] = np.minimum(*figures[[LOWER, ESTIMATE]]), np.maximum(*figures[[UPPER, ESTIMATE]])
    return figures


def _stack(parts: Sequence[Part], name: str) -> Floats:
    return np.array([getattr(part, name) for part in parts])
