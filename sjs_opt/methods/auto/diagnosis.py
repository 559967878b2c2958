"""What shifted: set aside what broke, choose the features, test their fit, and name the kind of shift."""

import numpy as np

from sjs_opt.arrays import group_sums
from sjs_opt.arrays.blas import one_blas_thread
from sjs_opt.errors import Note
from sjs_opt.methods.auto.broken import broken_features
from sjs_opt.methods.auto.drift import drift_of
from sjs_opt.methods.auto.fit_test import FitTest, check_fit, p_value_of
from sjs_opt.methods.auto.hierarchy import grid
from sjs_opt.methods.auto.pilot import pilot_of
from sjs_opt.methods.auto.refinements import Refinements
from sjs_opt.methods.auto.search import DEFAULT_MOST_FEATURES, choose_by_evidence
from sjs_opt.methods.auto.sparse import Evidence, evidence_of
from sjs_opt.methods.auto.tuning import TUNING
from sjs_opt.methods.fit import Diagnosis
from sjs_opt.methods.selection.baselines import choose_by_baseline
from sjs_opt.methods.selection.choice import Choice
from sjs_opt.options import Options
from sjs_opt.rows.cells import FeatureSet
from sjs_opt.rows.sides import Sides
from sjs_opt.rows.target import Target

# The verdict names a kind of change once the data raise its odds by this factor.
CLEAR_EVIDENCE = 3.0
SCORES_CHANGED = Note(
    "scores-changed",
    "The target's scores moved in a way that its features do not bear out. The model may have been retrained or "
    "recalibrated, may use an input that the tables lack, or may have scored its own training rows as the source. "
    "The data cannot tell which. Score both tables with one model, on rows it was not trained on, and include its "
    "inputs.",
)


@one_blas_thread()
def diagnose(sides: Sides, target: Target, options: Options) -> Diagnosis:
    faults = broken_features(sides, target, sides.named([*(options.fixed_features or ()), *options.subcells]))
    broken = tuple(feature for feature, fault in faults.items() if fault.certain)
    notes = tuple(faults[feature].note for feature in broken)
    suspicions = tuple(fault.note for fault in faults.values() if not fault.certain)
    trusted = sides.without(broken, False)
    choice = _choose(trusted, options)
    if scores_changed := _scores_changed(trusted, choice):
        trusted, notes = sides.without(broken, True), (*notes, SCORES_CHANGED)
        choice = _choose(trusted, options)

    diffuse = _diffuse_probability(trusted, choice, choice.best)
    if diffuse < 1 - 1e-6:
        # Averaged, so that nothing jumps when one set overtakes another. A larger set fits wherever the best does.
        diffuse = sum(
            probability * _diffuse_probability(trusted, choice, features)
            for features, probability in contenders(choice, options).items()
            if diffuse > TUNING.least_probability / 4 or not set(features) > set(choice.best)
        )
    kind = "diffuse"
    if diffuse <= 0.5:
        kind = _sparse_kind(trusted, evidence_of(trusted, target, choice.best, shrink=True), choice.log_odds)
    p_value = _fit(trusted, choice, choice.best).p_value
    return Diagnosis(choice, kind, p_value, diffuse, notes, broken, scores_changed, suspicions)


def contenders(choice: Choice, options: Options) -> dict[FeatureSet, float]:
    return {choice.best: 1.0} if "averaging" in options.without else choice.contenders()


def _choose(sides: Sides, options: Options) -> Choice:
    if options.fixed_features is not None:
        features = sides.named(options.fixed_features)
        return Choice(features, {features: np.nan})
    if options.selection == "evidence":
        return choose_by_evidence(sides, options.max_shifted)
    return choose_by_baseline(sides, options)


def _fit(sides: Sides, choice: Choice, features: FeatureSet) -> FitTest:
    """The test of fit, less what bins miss of a smooth shift."""
    test = check_fit(sides, features)
    if len(features) >= DEFAULT_MOST_FEATURES or not any(sides.levels[feature].binned for feature in features):
        return test
    explained = choice.scores[features] if choice.log_odds else check_fit(sides, ()).log_bayes_factor
    return test.less(TUNING.binning_slack * max(explained, 0))


def _scores_changed(sides: Sides, choice: Choice) -> bool:
    """A shift moves rows and not the model, so it takes the features along with the scores."""
    if sides.source.predictions is None or _fit(sides, choice, choice.best).scores_p_value > TUNING.rejection**2:
        return False
    return check_fit(sides, ()).scores_lead > TUNING.score_lead


def _diffuse_probability(sides: Sides, choice: Choice, features: FeatureSet) -> float:
    """A set fails if a drift shows on top of it or explains the target better, or if it cannot be tested."""
    test = _fit(sides, choice, features)
    evidence, against = test.log_bayes_factor, (TUNING.rejection / max(test.p_value, 1e-12)) ** 3
    if choice.log_odds and features and against < 1e6 and (len(features) > 1 or against > 1e-3):
        # Both are score tests from label shift, which compare well only while the shift is small.
        explained = choice.scores[features]
        lead = explained + (explained / 100) ** 2 - check_fit(sides, ()).log_bayes_factor
        evidence = max(evidence, -lead) if len(features) > 1 else evidence
        against *= np.exp(np.clip(TUNING.safe_lead - lead, 0, TUNING.safe_lead / 2))
    # Only evidence for a drift counts: a test without power must not leave the prior odds standing.
    odds = np.exp(TUNING.drift_log_odds + len(features) * choice.log_odds) * np.expm1(np.clip(evidence, 0, 50))
    odds = max(odds, against)
    if choice.log_odds and len(features) >= max(2, len(sides.features) - 1):
        # One feature left cannot show that it did not drift too. The set then stands only if no drift fits.
        misfit = drift_of(sides, ()).misfit
        odds = max(odds, (p_value_of(misfit) / TUNING.rejection) ** 3 * bool(misfit[1]))
    untested = _untested_share(sides, features) if choice.log_odds else 0.0
    return float(max(odds / (1 + odds), np.clip(4 * (untested - TUNING.untested_share), 0, 1)))


def _untested_share(sides: Sides, features: FeatureSet) -> float:
    """The share of the target in cells that the source lacks or pools, or that a handful of its rows must carry."""
    if not features:
        return 0.0
    pilot, source = pilot_of(sides, features), sides.source
    cells = pilot.cells
    apart = np.bincount(cells.cell_of, minlength=cells.size) == 1
    apart[cells.unseen] = False
    carried = (cells.source_rows * np.minimum(pilot.weights, cells.source_rows)).sum(axis=1) / source.total
    in_target = group_sums(pilot.cell[len(source) :], sides.target.shares, cells.size)
    return 1 - float(np.minimum(carried, in_target) @ apart)


def _sparse_kind(sides: Sides, evidence: Evidence, chosen: bool) -> str:
    """`chosen`: the cells came from a search, which has already shown that they moved."""
    has_cells = bool(evidence.cells.features)
    if sides.changes.shape[1] == 1:
        grew = has_cells and (chosen or Refinements(sides, ()).log_bayes_factors([evidence.cells.features])[0] > 1)
        return "covariate" if grew else "none"
    prior = grid(has_cells, shrink=True)

    def moved(label: bool, mix: bool, rate: bool) -> bool:
        parts = np.array([label, mix, rate])
        still = sum(point.probability for point in evidence.hypotheses if not np.dot(point.sizes, parts))
        before = sum(
            first * second
            for size, first in prior.label.items()
            for sizes, second in prior.cell.items()
            if not np.dot((size, *sizes), parts)
        )
        return (1 - still) * before > CLEAR_EVIDENCE * still * (1 - before)

    rates_moved = moved(True, False, True)
    if has_cells and (chosen or moved(False, True, True)):
        return "joint" if rates_moved else "covariate"
    return "label" if rates_moved else "none"
