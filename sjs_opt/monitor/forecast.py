"""A period's figures from its labelled past, with intervals as wide as that past's misses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats, normalised, ratio
from sjs_opt.inference.estimates import Estimates
from sjs_opt.inference.findings.alerts import FAULTS
from sjs_opt.inference.labels.update import labels_share, precisions_in
from sjs_opt.inference.mixture import Mixture
from sjs_opt.inference.quantities import Scorecard
from sjs_opt.monitor.period import ESTIMATE, FEW_LABELS, IDENTIFIED, LOWER, UPPER, Part

LESSONS, MISSES = 6, 12  # how many labelled periods are looked back on
GAIN = 0.6  # the weight of the last period, if it has many labels
HALF_GAIN_LABELS = 100
# Before any miss is known, outcomes drift by this much a period, in deviations of one row: in a stream that no sparse
# shift explains, and in one that it does. That guess is worth so many periods.
DRIFT, SPARSE_DRIFT, PRIOR_PERIODS = 0.08, 0.025, 6
FLOOR = 0.02  # a share at 0 or 1 can still drift
MEMORY = 0.8  # of a miss, from one labelled period to the next
FIRST_MISS = 0.5  # how much of the miss of an estimate that had no past to go by
MOVE = 0.3  # the variance that comes with a forecast move, over its square


@dataclass(frozen=True)
class Past:
    """The labelled periods before one, the latest last."""

    parts: Sequence[Part]
    weights: Floats  # of the last few
    delay: int  # periods since the latest
    values: Floats  # what their lessons give for this period's rows
    spreads: Floats  # each subject's variance over one such row


def lesson_weights(parts: Sequence[Part]) -> Floats:
    """Exponential smoothing, in which a period with few labels both counts less and makes less forgotten."""
    labels = np.array([part.labelled_rows for part in parts])
    gains = GAIN * labels / (labels + HALF_GAIN_LABELS)
    return normalised(gains * np.append(np.cumprod(1 - gains[:0:-1])[::-1], 1))


def forecast(part: Part, past: Past, scorecard: Scorecard, level: float) -> Part:
    """A sparse explanation of the period counts as far as the recent periods had one too, less its recent misses."""
    z, recent = special.ndtri((1 + level) / 2), past.parts[-len(past.weights) :]
    observed, earned = _stack(recent, "observed"), past.weights * [each.trust for each in recent]
    trust, values = (
        part.trust * earned.sum(),
        np.where(np.isnan(past.values), part.blind.columns[ESTIMATE], past.values),
    )
    values = values.clip(*scorecard.limits)
    bias = normalised(earned) @ np.nan_to_num(observed - np.array([each.blind.estimate for each in recent]))

    main = slice(scorecard.classes + 1)  # the priors and accuracy
    # A rate within a rare class varies much from row to row, but drifts no more than any other share.
    below, above = np.abs(values - scorecard.limits) + FLOOR
    scales = np.fmin(past.spreads, below * above)
    move = ratio(np.nansum((values - past.weights @ observed)[main] ** 2), scales[main].sum())
    of_sparse = np.nan_to_num((part.blind.columns[UPPER] - part.blind.columns[LOWER]) / (2 * z)) ** 2
    foreseen = trust * of_sparse + (1 - trust) * (past.spreads / part.rows + MOVE * move * scales)
    # Even with all its labels, a period is only a sample of the stream.
    noise = past.weights**2 @ (np.nan_to_num(_stack(recent, "noise")) + past.spreads / _stack(recent, "rows")[:, None])
    foreseen += noise + (1 - trust) * (past.weights @ _stack(recent, "unreachable")) * of_sparse
    hidden, periods = _hidden(past.parts, (DRIFT + trust * (SPARSE_DRIFT - DRIFT)) ** 2 * scales, main)
    hidden *= 1 + (past.delay - 1) * GAIN**2  # as for any exponential smoothing
    drift = special.stdtrit(periods, (1 + level) / 2) * np.sqrt(hidden)

    values = values + trust * np.nan_to_num(part.blind.columns[ESTIMATE] + bias - values)
    down, up = np.sqrt(z**2 * foreseen + _leaning(drift, values, scorecard) ** 2)
    estimates = _between(part.blind.columns[ESTIMATE], of_sparse, values, noise, scorecard)
    ahead = part.blind.columns
    ahead[ESTIMATE : UPPER + 1] = np.clip([estimates, values - down, values + up], *scorecard.limits)
    ahead[ESTIMATE, : scorecard.classes] = normalised(ahead[ESTIMATE, : scorecard.classes])
    if _faults(part) <= _faults(recent[-1]):
        ahead[IDENTIFIED] = np.isfinite(ahead[LOWER])
    else:  # the labelled past knows nothing of a new fault in the data
        ahead[LOWER], ahead[UPPER] = (
            np.fmin(ahead[LOWER], part.blind.columns[LOWER]),
            np.fmax(ahead[UPPER], part.blind.columns[UPPER]),
        )
    figures = ahead if part.observed is None else _with_labels(part, ahead, foreseen + (drift / z) ** 2, scorecard)
    return replace(part, ahead=_holding_estimates(ahead), figures=_holding_estimates(figures), foreseen=foreseen)


def _leaning(reach: Floats, values: Floats, scorecard: Scorecard) -> Floats:
    """How far down and up. As in Wilson (1927), each end has the variance of a figure that lies there."""
    below, above = reach / (np.abs(values - scorecard.limits) + FLOOR)
    lean, squeeze = (below - above) / 2, 1 + below * above
    return reach * (np.sqrt(lean**2 + squeeze) + np.array([-lean, lean])) / squeeze


def _hidden(parts: Sequence[Part], expected: Floats, main: slice) -> tuple[Floats, Floats]:
    """The variance that earlier forecasts did not foresee, and the degrees of freedom behind it.

    It is half each subject's own, and half in the proportion that the `main` ones show together.
    """
    misses, noise = (
        _stack(parts, "observed") - np.array([each.ahead.estimate for each in parts]),
        _stack(parts, "noise"),
    )
    squares = [
        FIRST_MISS * square if part.foreseen is None else square - part.foreseen
        for part, square in zip(parts, misses**2 - noise, strict=True)
    ]
    # A miss that a few labels measure says less, and makes less forgotten.
    clarity = ratio(expected, expected + noise, 1.0) * np.isfinite(misses)
    weights = clarity * MEMORY ** (np.cumsum(clarity[::-1], axis=0)[::-1] - clarity)
    weights *= ratio(clarity.sum(axis=0), weights.sum(axis=0))  # so that a long record outweighs the first guess
    excess = (weights * np.nan_to_num(squares)).sum(axis=0).clip(0)
    excess = (excess + expected * ratio(excess[main].sum(), expected[main].sum())) / 2
    periods = PRIOR_PERIODS + np.array([part.foreseen is not None for part in parts]) @ weights
    return (PRIOR_PERIODS * expected + excess) / periods, periods


def _faults(part: Part) -> set[str]:
    return {note.code for note in part.warnings if note.code in FAULTS and note.code != "broken-feature"}


def _between(expected: Floats, variances: Floats, seen: Floats, noise: Floats, scorecard: Scorecard) -> Floats:
    """From what was expected towards what labels show, by one share for all subjects, as in one estimate."""
    judged = np.arange(len(seen)) <= scorecard.classes  # the priors and the accuracy
    judged[precisions_in(scorecard)] = True
    judged &= np.isfinite(expected + variances + seen + noise)
    if not judged.any():
        return seen
    means = expected[None, judged]
    mixture = Mixture(np.ones_like(means), means, variances[None, judged], 0 * means, 0 * means)
    share = labels_share(mixture, means[0], seen[judged], noise[judged] + 1e-24)
    return seen + (1 - share) * np.nan_to_num(expected - seen)


def _with_labels(part: Part, ahead: Floats, variances: Floats, scorecard: Scorecard) -> Floats:
    """The period's own labels set the interval, and share the point estimate with the forecast."""
    assert part.observed is not None
    assert part.noise is not None
    if not part.noise[: scorecard.classes].any():
        return part.alone.columns
    figures, estimates = part.alone.columns, _between(ahead[ESTIMATE], variances, part.observed, part.noise, scorecard)
    figures[ESTIMATE] = np.where(np.isnan(estimates), part.alone.estimate, estimates.clip(*scorecard.limits))
    if part.labelled_rows < FEW_LABELS:
        # So few labels leave a wider interval than the past does, unless they speak against it.
        agree = (figures[LOWER] <= ahead[ESTIMATE]) & (ahead[ESTIMATE] <= figures[UPPER])
        narrower = agree & (ahead[UPPER] - ahead[LOWER] < figures[UPPER] - figures[LOWER])
        figures[LOWER:] = np.where(narrower, ahead[LOWER:], figures[LOWER:])
    return figures


def _holding_estimates(figures: Floats) -> Estimates:
    figures = figures.copy()
    figures[LOWER], figures[UPPER] = np.minimum(*figures[[LOWER, ESTIMATE]]), np.maximum(*figures[[UPPER, ESTIMATE]])
    return Estimates.from_array(figures)


def _stack(parts: Sequence[Part], name: str) -> Floats:
    return np.array([getattr(part, name) for part in parts])
