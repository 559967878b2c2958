"""The default method where no small set of features fits.

The target is a label shift b of the source, or a joint shift b(cell, y), and then a drift. Its posteriors are

    Q(y | x)  in proportion to  b_y u_y ((1 - blur) p_y(x) + blur s_y),

where s are the source's priors. The further the drift takes the target from the source, the more p is blurred, and
the more of the move that p predicts for the priors is taken back by u. docs/method.md has the reasons.
"""

from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats, group_sums, normalised, ratio, row_sums
from sjs_opt.methods.auto.drift import Drift, Labels, drift_of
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

# For a joint shift under the drift: the cells times the classes.
MOST_RATES = 60


@dataclass(frozen=True)
class LabelShift:
    """The coefficients of log b, and the truth as a mixture of two normal laws: the labels stayed, or they moved."""

    estimate: Floats  # (coefficients,)
    probabilities: Floats  # (2,)
    offsets: Floats  # (2, coefficients)
    covariances: Floats  # (2, coefficients, coefficients)


def explain_diffuse(sides: Sides, target_size: float, moved: FeatureSet) -> list[Explanation]:
    """With one label shift; and with a joint shift of features in `moved`, as far as that can be believed."""
    drift, least = drift_of(sides, ()), TUNING.least_probability
    drifts, (features, evidence) = [(drift, 1.0)], _joint_features(sides, drift, moved)
    if (likely := special.expit(evidence + TUNING.joint_log_odds)) > least:
        joint = drift_of(sides, features)
        share = float(np.clip((likely / (1 + _mimicry(sides, joint)) - least) / (1 - 2 * least), 0, 1))
        drifts = [(joint, share), (drift, 1 - share)]
    return [
        part.weighed(share) for one, share in drifts if share > 0 for part in _explain(sides, target_size, moved, one)
    ]


def _joint_features(sides: Sides, drift: Drift, moved: FeatureSet) -> tuple[FeatureSet, float]:
    """Those between whose cells b differs, added one by one, and the log Bayes factor for that."""
    best: FeatureSet = ()
    evidence = {best: 0.0}
    for _ in moved:
        for features in (tuple(sorted((*best, feature))) for feature in moved if feature not in best):
            if prod(sides.levels[feature].size for feature in features) * sides.source.classes <= MOST_RATES:
                cost = -TUNING.joint_log_odds * len(best)
                evidence[features] = drift.evidence_for(Labels.of(sides, features)) - cost
        best, before = max(evidence, key=evidence.__getitem__), best
        if best == before:
            break
    return best, evidence[best]


def _explain(sides: Sides, target_size: float, moved: FeatureSet, drift: Drift) -> list[Explanation]:
    """The estimate, and an explanation to each side of it. A new value of a feature in `moved` is reported."""
    source, target, cells = sides.source, sides.target, drift.labels.cells
    shift, cell = label_shift(drift.score, drift.information, _mimicry(sides, drift)), drift.labels.cell
    source_priors, table = source.shares @ source.indicators, np.exp(drift.labels.table(shift.estimate))
    # The cells' shares belong to the sparse part, as they do without a drift.
    table *= ratio(
        group_sums(cell[len(source) :], target.shares, cells.size) + 1 / target.total,
        row_sums(cells.source_rows * table) / source.total + 1 / target.total,
    )[:, None]
    table /= np.vdot(cells.source_rows, table) / source.total
    shifted_priors, factors = (cells.source_rows * table).sum(axis=0) / source.total, table.take(cell, axis=0)
    of_source, of_target = np.split(factors, [len(source)])

    # Whatever of the density ratio is not credited to the labels is the features' own drift.
    log_drift = drift.log_ratio - np.log(row_sums(sides.posteriors * factors))
    distance = _distance(source, target, log_drift)
    on_source = log_drift[: len(source)]
    weights = _tamed(source, np.exp(on_source - on_source.max())[:, None] * of_source)
    effective = source.effective_size(source.at_label(weights))
    support = effective / (effective + TUNING.residual_rows)

    predicted = target.shares @ corrected(target.posteriors, of_target)
    move = predicted - shifted_priors
    suspicion = np.abs(move).sum() / 2 * distance * margins_of(sides).unexplained()
    trust = 1 / (1 + (suspicion / TUNING.credible_move) ** 2)

    severity = distance**3 / (distance**2 + TUNING.onset**2)

    whole = sides.cells(())
    blind, inseparable = blind_cells(source, whole, posterior_singular_values(source, whole))
    blind = np.full(cells.size, blind[0])
    new_codes = tuple((feature, sides.levels[feature].size) for feature in moved)
    masses = support * source.at_label(weights) + 1 - support
    spread = partial(_spread, source, target_size, masses, of_source, shifted_priors, drift.labels, shift)

    def explanation(priors: Floats, blur: float, probability: float, share: float = 0.0) -> Explanation:
        blurred = corrected((1 - blur) * target.posteriors + blur * source_priors, of_target)
        tilt = matching_factors(blurred, target.counts, np.zeros(len(target), dtype=np.intp), priors[None] + 1e-12)
        return Explanation(
            Correction(cells, table * tilt, blind, new_codes, sides.reading, blur * source_priors),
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
    further = target.shares @ corrected(target.posteriors, of_target * ratio(predicted, shifted_priors, 1.0))
    aside = TUNING.side_probability
    return [
        explanation(further, 0.0, aside),
        explanation(shifted_priors, np.sqrt(severity), aside),
        explanation(shifted_priors + trust * move, TUNING.blur * distance**2, 1 - 2 * aside, share=1.0),
    ]


def _mimicry(sides: Sides, drift: Drift) -> float:
    """The variance of the log b that other changes could fake. It grows steeply once they are of some size."""
    test = check_fit(sides, drift.labels.cells.features)
    misfit = test.scores_misfit * (1 / sides.source.total + 1 / sides.target.total)
    # Either the drift is small and the scores moved as under a label shift, or the drift's model passes its test.
    by_size = (drift.size / TUNING.mimicking_drift) ** 2 + misfit / TUNING.mimicking_misfit
    unmodelled = min(by_size, drift.interaction / TUNING.mimicking_interaction)
    # An input that the tables lack moves the scores far, for the little that the features move.
    return min(unmodelled + (test.scores_misfit / test.features_excess / TUNING.mimicking_lead) ** 2, 16) ** 4


def label_shift(score: Floats, information: Floats, mimicry: float) -> LabelShift:
    """b is seen through noise of variance `mimicry`."""
    identity = np.eye(len(score))
    seen = integrate(score, information, mimicry * identity)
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
    priors: Floats,
    labels: Labels,
    shift: LabelShift,
    severity: float,
    residuals: Floats,
) -> Spread:
    """Sampling noise, the doubt about b, and changes of P(y | x) that leave no trace in x."""
    assert source.held_out is not None
    mass, surprise = source.shares * weights, source.indicators - corrected(source.held_out, factors)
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
    of_b = labels.columns(surprise * mass[:, None]) @ residuals
    assumed = (of_b * (shift.covariances @ of_b)).sum(axis=1) + severity * unseen
    return Spread(shift.probabilities, shift.offsets @ of_b, noise + assumed, noise[None], assumed)
