"""How much of a diffuse shift is credited to the labels: as much as nothing else could have faked."""

from dataclasses import dataclass
from math import prod

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats
from sjs_opt.methods.auto.drift import Drift, Labels, drift_of
from sjs_opt.methods.auto.fit_test import check_fit
from sjs_opt.methods.auto.hierarchy import faded, sharpened
from sjs_opt.methods.auto.moments import integrate
from sjs_opt.methods.auto.tuning import TUNING
from sjs_opt.rows.cells import FeatureSet
from sjs_opt.rows.sides import Sides

# For a joint shift under the drift: the cells times the classes.
MOST_RATES = 60
# Evidence for it counts as in tables of 5,000 rows at most, since more rows would prove every accident of a real drift.
MOST_PRECISION = 2500


@dataclass(frozen=True)
class LabelShift:
    """The coefficients of log b, and the truth as a mixture of two normal laws: the labels stayed, or they moved."""

    estimate: Floats  # (coefficients,)
    probabilities: Floats  # (2,)
    offsets: Floats  # (2, coefficients)
    covariances: Floats  # (2, coefficients, coefficients)


def credited(sides: Sides, moved: FeatureSet) -> list[tuple[float, Drift, LabelShift]]:
    """Each with its probability: a joint shift of features in `moved`, as far as it is believed, and a label shift."""
    plain = drift_of(sides, ())
    drifts, (features, evidence) = [(1.0, plain)], _joint_features(sides, plain, moved)
    # The larger model is costly, and not worth fitting where far too much of the misfit would be left.
    explained = 3 * evidence * max(plain.precision / MOST_PRECISION, 1) / (plain.misfit[0] + 1)
    left = plain.interaction * max(1 - explained, 1e-9) / TUNING.mimicking_interaction
    if faded(likely := special.expit(evidence + TUNING.joint_log_odds)) and left < 3:
        joint = drift_of(sides, features)
        share = faded(likely / (1 + _mimicry(sides, joint)[0]))
        drifts = [(share, joint), (1 - share, plain)]
    return [
        (share, drift, label_shift(drift.score, drift.information, *_mimicry(sides, drift)))
        for share, drift in drifts
        if share > 0
    ]


def _joint_features(sides: Sides, drift: Drift, moved: FeatureSet) -> tuple[FeatureSet, float]:
    """Those between whose cells b differs, added one by one, and the log Bayes factor for that."""
    best: FeatureSet = ()
    evidence, scale = {best: 0.0}, MOST_PRECISION / max(drift.precision, MOST_PRECISION)
    for _ in moved:
        for features in (tuple(sorted((*best, feature))) for feature in moved if feature not in best):
            if prod(sides.levels[feature].size for feature in features) * sides.source.classes <= MOST_RATES:
                cost = -TUNING.joint_log_odds * len(best)
                evidence[features] = scale * drift.evidence_for(Labels.of(sides, features)) - cost
        best, before = max(evidence, key=evidence.__getitem__), best
        if best == before:
            break
    return best, evidence[best]


def _mimicry(sides: Sides, drift: Drift) -> tuple[float, float]:
    """The variance of the log b that other changes could fake, and the factor on its sampling variance."""
    test = check_fit(sides, drift.labels.cells.features)
    misfit = test.scores_misfit * (1 / sides.source.total + 1 / sides.target.total)
    # Either the drift is small and the scores moved as under a label shift, or the drift's model passes its test.
    by_size = (drift.size / TUNING.mimicking_drift) ** 2 + misfit / TUNING.mimicking_misfit
    unmodelled = min(by_size, drift.interaction / TUNING.mimicking_interaction)
    # An input that the tables lack moves the scores far, for the little that the features move.
    by_lead = (test.scores_misfit / test.features_excess / TUNING.mimicking_lead) ** 2
    # Where the test must vouch for b, b's own direction may hold as much as it allows in any: twice, to be safe.
    return min(unmodelled + by_lead, 16) ** 4, 1 + 2 * drift.excess * min(by_size, 1) ** 2


def label_shift(score: Floats, information: Floats, mimicry: float, dispersion: float = 1.0) -> LabelShift:
    """b is seen through noise of variance `mimicry`."""
    identity = np.eye(len(score))
    seen = integrate(score / dispersion, information / dispersion, mimicry * identity)
    moved = integrate(seen.score, seen.information, identity)
    probability = special.expit(special.logit(TUNING.label_probability) + moved.log_evidence)
    # What a large drift hides is left to the allowance for unseen changes, which is measured on real tables.
    probabilities = np.array([1 - probability, probability]) + np.array([1, -1]) * probability * mimicry / (1 + mimicry)
    estimate = sharpened(np.array([1 - probability, probability]))[1] * moved.score
    means = np.array([0 * moved.score, moved.score])
    return LabelShift(
        estimate, probabilities, means - estimate, np.array([0 * identity, moved.damping / (1 + mimicry)])
    )
