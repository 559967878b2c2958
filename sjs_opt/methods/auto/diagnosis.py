"""What shifted: choose the features, test their fit, and name the kind of shift."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from sjs_opt.methods.auto.faults import broken_columns
from sjs_opt.methods.auto.fit_test import FitTest, check_fit
from sjs_opt.methods.auto.hierarchy import grid
from sjs_opt.methods.auto.refinements import Refinements
from sjs_opt.methods.auto.search import BINNING_SLACK, choose_by_evidence
from sjs_opt.methods.auto.sparse import Evidence, evidence_of
from sjs_opt.methods.fit import Diagnosis
from sjs_opt.methods.selection.baselines import choose_by_baseline
from sjs_opt.methods.selection.choice import Choice
from sjs_opt.options import Options
from sjs_opt.rows.cells import FeatureSet
from sjs_opt.rows.sides import Sides
from sjs_opt.rows.target import Target

# Log prior odds of a diffuse shift. Each chosen feature raises them, having taken the clearest drift out of the test.
DIFFUSE_LOG_ODDS = -2.5
DIFFUSE_LOG_ODDS_PER_FEATURE = 1.0
DECISIVE_EVIDENCE = 20.0
# The verdict names a kind of change once the data raise its odds by this factor.
CLEAR_EVIDENCE = 3.0


def diagnose(sides: Sides, target: Target, options: Options) -> Diagnosis:
    choice = _choose(sides, options)
    contenders = {choice.best: 1.0} if "averaging" in options.without else choice.contenders()
    fit_of = cache(partial(check_fit, sides))
    fit, diffuse = fit_of(choice.best), _diffuse_probability(sides, choice, choice.best, fit_of)
    if fit.log_bayes_factor < DECISIVE_EVIDENCE:
        # Averaged, so that nothing jumps when one set overtakes another. A larger set fits wherever the best does.
        open_sets = [features for features in contenders if diffuse > 0 or not set(features) > set(choice.best)]
        diffuse = sum(contenders[own] * _diffuse_probability(sides, choice, own, fit_of) for own in open_sets)
    kind = "diffuse"
    if diffuse <= 0.5:
        kind = _sparse_kind(sides, evidence_of(sides, target, choice.best, shrink=True), choice.log_odds)
    return Diagnosis(choice, kind, fit.p_value, diffuse, tuple(broken_columns(sides, sides.encoder.revealing)))


def _choose(sides: Sides, options: Options) -> Choice:
    if options.fixed_features is not None:
        features = sides.named(options.fixed_features)
        return Choice(features, {features: np.nan})
    if options.selection == "evidence":
        return choose_by_evidence(sides, options.max_shifted)
    return choose_by_baseline(sides, options)


def _diffuse_probability(
    sides: Sides, choice: Choice, features: FeatureSet, fit_of: Callable[[FeatureSet], FitTest]
) -> float:
    """A drift may show on top of the chosen features, or explain the target better than they do."""
    evidence = fit_of(features).log_bayes_factor
    if len(features) < 3 and any(sides.levels[feature].binned for feature in features) and evidence > 0:
        explained = choice.scores[features] if choice.log_odds else fit_of(()).log_bayes_factor
        evidence = max(evidence - BINNING_SLACK * max(explained, 0), 0)
    if choice.log_odds and len(features) > 1 and evidence < DECISIVE_EVIDENCE:
        # Both are score tests from label shift, which compare well only while the shift is small.
        explained = choice.scores[features]
        evidence = max(evidence, fit_of(()).log_bayes_factor - explained - (explained / 100) ** 2)
    prior = DIFFUSE_LOG_ODDS + DIFFUSE_LOG_ODDS_PER_FEATURE * min(len(features), 3) * choice.log_odds
    # Only evidence for a drift counts: a test without power must not leave the prior odds standing.
    odds = np.exp(prior) * np.expm1(np.clip(evidence, 0, 50))
    return float(odds / (1 + odds))


def _sparse_kind(sides: Sides, evidence: Evidence, chosen: bool) -> str:
    """`chosen`: the cells came from a search, which has already shown that they moved."""
    has_cells = bool(evidence.cells.features)
    if sides.changes.shape[1] == 1:
        grew = has_cells and (chosen or Refinements(sides, ()).log_bayes_factors([evidence.cells.features])[0] > 1)
        return "covariate" if grew else "none"
    prior = grid(has_cells, shrink=True)

    def moved(label: bool, mix: bool, rate: bool) -> bool:
        parts = np.array([label, mix, rate])
        still = sum(own.probability for own in evidence.hypotheses if not np.dot(own.sizes, parts))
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
