"""How much of a diffuse shift is credited to the labels: as much as nothing else could have faked."""

from dataclasses import dataclass
from math import prod

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats
from sjs_opt.methods.auto.averaging import faded
from sjs_opt.methods.auto.checks.fit_test import check_fit
from sjs_opt.methods.auto.diffuse.drift import Drift, Labels, drift_of
from sjs_opt.methods.auto.sparse.moments import integrate
from sjs_opt.methods.auto.sparse.pilot import open_changes, pilot_of
from sjs_opt.methods.auto.tuning import TUNING
from sjs_opt.rows.cells import FeatureSet
from sjs_opt.rows.sides import Sides

# For a joint shift under the drift: the cells times the classes.
MOST_RATES = 60
MOST_CONFOUNDING = 1e6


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
    drifts = [(1.0, plain)]
    features, evidence = _joint_features(sides, plain, () if "joint-under-drift" in sides.off else moved)
    likely = special.expit(evidence + TUNING.joint_log_odds)
    if faded(likely):
        joint = drift_of(sides, features)
        share = faded(likely / (1 + _confounding(sides, joint)[0]))
        drifts = [(share, joint), (1 - share, plain)]
    return [
        (share, drift, label_shift(drift.score, drift.information, *_confounding(sides, drift)))
        for share, drift in drifts
        if share > 0
    ]


def _joint_features(sides: Sides, drift: Drift, moved: FeatureSet) -> tuple[FeatureSet, float]:
    """Those between whose cells b differs, added one by one, and the log Bayes factor for that."""
    best: FeatureSet = ()
    evidence = {best: 0.0}
    scale = TUNING.joint_precision / max(drift.precision, TUNING.joint_precision)
    for _ in moved:
        for features in (tuple(sorted((*best, feature))) for feature in moved if feature not in best):
            if prod(sides.levels[feature].size for feature in features) * sides.source.classes <= MOST_RATES:
                cost = -TUNING.joint_log_odds * len(best)
                evidence[features] = scale * drift.evidence_for(Labels.of(sides, features)) - cost
        best, before = max(evidence, key=evidence.__getitem__), best
        if best == before:
            break
    return best, evidence[best]


def _confounding(sides: Sides, drift: Drift) -> tuple[float, float]:
    """The variance of the log b that the drift could fake, and the overdispersion of its sampling variance."""
    if "labels-under-drift" in sides.off or open_changes(sides).shape[1] == 1:
        return MOST_CONFOUNDING, 1.0
    # b is identified if the drift is small, or if the drift's model passes its test of interactions.
    by_size = (drift.size / TUNING.confounding_drift) ** 2
    if "hidden-input" not in sides.off:
        # An input that the tables lack moves the scores nearly as a label shift would, but leaves a misfit in step.
        features = drift.labels.cells.features
        tested = sides.thinned()
        misfit = check_fit(tested, features).scores_misfit / (pilot_of(tested, features).rates_statistic + 1)
        by_size += misfit / TUNING.confounding_misfit
    variance = min(by_size, drift.interaction / TUNING.confounding_interaction) ** TUNING.confounding_power
    # Where only that test vouches for b, the misfit that it leaves open may lie in b's own direction.
    return min(variance, MOST_CONFOUNDING), 1 + 2 * drift.excess * min(by_size, 1) ** 2


def label_shift(score: Floats, information: Floats, confounding: float, dispersion: float = 1.0) -> LabelShift:
    """The posterior under a spike-and-slab prior, where b is seen through noise of variance `confounding`."""
    identity = np.eye(len(score))
    seen = integrate(score / dispersion, information / dispersion, confounding * identity)
    moved = integrate(seen.score, seen.information, identity)
    log_odds = special.logit(TUNING.label_probability) + moved.log_evidence
    # Doubled odds lean the estimate to the likelier account, as a median would, yet move it smoothly.
    estimate = special.expit(2 * log_odds) * moved.score
    # What a large drift hides is left to the allowance for unseen changes, which is measured on real tables.
    probability = special.expit(log_odds) / (1 + confounding)
    means = np.array([0 * moved.score, moved.score])
    covariances = np.array([0 * identity, moved.damping / (1 + confounding)])
    return LabelShift(estimate, np.array([1 - probability, probability]), means - estimate, covariances)
