"""The default method where no small set of features fits.

The target is a label shift b of the source, and then a drift. Its posteriors are

    Q(y | x)  in proportion to  b_y u_y ((1 - blur) p_y(x) + blur s_y),

where s are the source's priors. The further the drift takes the target from the source, the more p is blurred, and
the more of the move that p predicts for the priors is taken back by u. docs/method.md has the reasons.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats, normalised, ratio
from sjs_opt.methods.auto.drift import Drift, fit_drift
from sjs_opt.methods.auto.fit_test import check_fit
from sjs_opt.methods.auto.hierarchy import sharpened
from sjs_opt.methods.auto.margins import margins_of
from sjs_opt.methods.auto.moments import integrate
from sjs_opt.methods.auto.tuning import TUNING
from sjs_opt.methods.explanation import Correction, Explanation, Spread, sampling_terms
from sjs_opt.methods.identification import blind_cells, posterior_singular_values
from sjs_opt.rows.cells import FeatureSet
from sjs_opt.rows.rows import Rows
from sjs_opt.rows.sides import Sides
from sjs_opt.rows.tilt import corrected, matching_factors


@dataclass(frozen=True)
class LabelShift:
    """log b, and the truth about it as a mixture of two normal laws: the labels stayed, or they moved."""

    estimate: Floats  # (classes,)
    probabilities: Floats  # (2,)
    offsets: Floats  # (2, classes)
    covariances: Floats  # (2, classes, classes)


def explain_diffuse(sides: Sides, target_size: float, moved: FeatureSet) -> list[Explanation]:
    """The estimate, and an explanation to each side of it. A new value of a feature in `moved` is reported."""
    source, target = sides.source, sides.target
    drift = fit_drift(sides)
    shift = label_shift(drift, _mimicry(sides, drift))
    source_priors = source.shares @ source.indicators
    factors = np.exp(shift.estimate) / (source_priors @ np.exp(shift.estimate))
    shifted_priors = source_priors * factors

    # Whatever of the density ratio is not credited to the labels is the features' own drift.
    log_drift = drift.log_ratio - np.log(sides.posteriors @ factors)
    distance = _distance(source, target, log_drift)
    on_source = log_drift[: len(source)]
    weights = _tamed(source, np.exp(on_source - on_source.max())[:, None] * factors)
    effective = source.effective_size(source.at_label(weights))
    support = effective / (effective + TUNING.residual_rows)

    predicted = target.shares @ corrected(target.posteriors, factors)
    move = predicted - shifted_priors
    suspicion = np.abs(move).sum() / 2 * distance * margins_of(sides).unexplained()
    trust = 1 / (1 + (suspicion / TUNING.credible_move) ** 2)

    severity = distance**3 / (distance**2 + TUNING.onset**2)

    whole = sides.cells(())
    blind, inseparable = blind_cells(source, whole, posterior_singular_values(source, whole))
    new_codes = tuple((feature, sides.levels[feature].size) for feature in moved)
    masses = support * source.at_label(weights) + 1 - support
    spread = partial(_spread, source, target_size, masses, factors, shift)

    def explanation(priors: Floats, blur: float, probability: float, share: float = 0.0) -> Explanation:
        blurred = (1 - blur) * target.posteriors + blur * source_priors
        tilt = matching_factors(blurred, target.counts, np.zeros(len(target), dtype=np.intp), priors[None] + 1e-12)
        correction = Correction(whole, tilt[[0, 0]], blind[[0, 0]], new_codes, sides.reading, blur * source_priors)
        return Explanation(
            correction,
            weights,
            partial(spread, severity * share),
            residual_share=trust * support,
            inseparable=inseparable,
            probability=probability,
            share=share,
            source=source,
        )

    # The labels may have gone twice as far as the scores show, or the scores may have misled. These two are unseen
    # changes themselves, so only the estimate gets an allowance for such.
    further = target.shares @ corrected(target.posteriors, factors * ratio(predicted, shifted_priors, 1.0))
    aside = TUNING.side_probability
    return [
        explanation(further, 0.0, aside),
        explanation(shifted_priors, np.sqrt(severity), aside),
        explanation(shifted_priors + trust * move, TUNING.blur * distance**2, 1 - 2 * aside, share=1.0),
    ]


def _mimicry(sides: Sides, drift: Drift) -> float:
    """The variance of the log b that other changes could fake. It grows steeply once they are of some size."""
    test = check_fit(sides, ())
    misfit = test.scores_misfit * (1 / sides.source.total + 1 / sides.target.total)
    # Either the drift is small and the scores moved as under a label shift, or the drift's model passes its test.
    by_size = (drift.size / TUNING.mimicking_drift) ** 2 + misfit / TUNING.mimicking_misfit
    unmodelled = min(by_size, drift.interaction / TUNING.mimicking_interaction)
    # An input that the tables lack moves the scores far, for the little that the features move.
    return min(unmodelled + (test.scores_misfit / test.features_excess / TUNING.mimicking_lead) ** 2, 16) ** 4


def label_shift(drift: Drift, mimicry: float) -> LabelShift:
    """b is seen through noise of variance `mimicry`."""
    identity = np.eye(len(drift.score))
    seen = integrate(drift.score, drift.information, mimicry * identity)
    moved = integrate(seen.score, seen.information, identity)
    probability = special.expit(special.logit(TUNING.label_probability) + moved.log_evidence)
    # What a large drift hides is left to the allowance for unseen changes, which is measured on real tables.
    probabilities = np.array([1 - probability, probability]) + np.array([1, -1]) * probability * mimicry / (1 + mimicry)
    estimate = sharpened(np.array([1 - probability, probability]))[1] * moved.score
    means = np.array([0 * moved.score, moved.score])
    return LabelShift(
        estimate, probabilities, means - estimate, np.array([0 * identity, moved.damping / (1 + mimicry)])
    )


def _distance(source: Rows, target: Rows, log_ratio: Floats) -> float:
    """The total variation between two laws with this density ratio: 0 if they are one, 1 if they do not overlap."""
    return float(np.concatenate([source.shares, target.shares]) @ np.abs(np.tanh(log_ratio / 2)) / 2)


def _tamed(source: Rows, weights: Floats) -> Floats:
    """Mean one, and none far above the root of the source's size, so that no few rows decide (Ionides, 2008)."""
    for _ in range(2):
        weights = np.minimum(weights / (source.shares @ source.at_label(weights)), np.sqrt(source.total))
    return weights / (source.shares @ source.at_label(weights))


def _spread(
    source: Rows,
    target_size: float,
    weights: Floats,
    factors: Floats,
    shift: LabelShift,
    severity: float,
    residuals: Floats,
) -> Spread:
    """Sampling noise, the doubt about b, and changes of P(y | x) that leave no trace in x."""
    assert source.held_out is not None
    mass, priors = source.shares * weights, source.shares @ source.indicators * factors
    surprise = source.indicators - corrected(source.held_out, factors)
    scatter, gradients = (surprise.T * mass) @ surprise, (surprise.T * mass) @ residuals  # the latter in log b
    noise = sampling_terms(source, weights, target_size) @ residuals**2

    # The priors scatter as under a Dirichlet law, but rare ones further. Each quantity follows by its regression.
    slopes = np.linalg.lstsq(scatter, gradients, rcond=1e-9)[0]
    room = np.minimum(np.sqrt(priors), 4 * priors)
    by_priors = room @ (slopes - normalised(room) @ slopes) ** 2
    # A regression that explains little, as that of a ranking metric, does not hold over so long a way.
    variances = mass @ residuals**2
    explained = ratio((slopes * gradients).sum(axis=0), variances)
    unseen = TUNING.unseen_priors**2 * by_priors * explained + TUNING.unseen_other**2 * variances
    assumed = (gradients * (shift.covariances @ gradients)).sum(axis=1) + severity * unseen
    by_cell = np.array([noise, 0 * noise])
    return Spread(shift.probabilities, shift.offsets @ gradients, noise + assumed, by_cell, assumed)
