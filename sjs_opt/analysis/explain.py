"""Choose the features, test their fit, and gather the explanations of the target that deserve some belief."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from sjs_opt.cells.partition import FeatureSet
from sjs_opt.methods.diffuse import explain_diffuse
from sjs_opt.methods.explanation import Explanation
from sjs_opt.methods.named import explain_named
from sjs_opt.methods.shrunk import Evidence, explain_shrunk, gather_evidence
from sjs_opt.options import Options
from sjs_opt.selection.baselines import choose_by_baseline
from sjs_opt.selection.choice import Choice
from sjs_opt.selection.evidence import Refinements
from sjs_opt.selection.search import BINNING_SLACK, choose_by_evidence
from sjs_opt.shift.fit_test import FitTest, check_fit
from sjs_opt.shift.hierarchy import grid
from sjs_opt.shift.pair import Pair
from sjs_opt.tables.table import column_name
from sjs_opt.target import Target

# Log prior odds of a diffuse shift. Each chosen feature raises them, having taken the clearest drift out of the test.
DIFFUSE_LOG_ODDS = -2.5
DIFFUSE_LOG_ODDS_PER_FEATURE = 1.0
DECISIVE_EVIDENCE = 20.0
# An explanation less likely than this is not fitted; above it, it fades in.
LEAST_PROBABILITY = 0.04
# The verdict names a kind of change once the data raise its odds by this factor.
CLEAR_EVIDENCE = 3.0


@dataclass(frozen=True)
class Candidate:
    features: FeatureSet | None  # None for the diffuse shift
    explanation: Explanation
    probability: float
    share: float  # of the point estimate


@dataclass(frozen=True)
class Verdict:
    choice: Choice
    kind: str
    fit: FitTest
    diffuse_probability: float
    candidates: list[Candidate]  # the best set first


def explain(pair: Pair, target: Target, options: Options) -> Verdict:
    position = {levels.name: feature for feature, levels in enumerate(pair.levels)}
    choice = _choose(pair, options, position)
    contenders = {choice.best: 1.0} if "averaging" in options.without else choice.contenders()
    fit_of = cache(partial(check_fit, pair))
    fit, diffuse = fit_of(choice.best), _diffuse_probability(pair, choice, choice.best, fit_of)
    if fit.log_bayes_factor < DECISIVE_EVIDENCE:
        # Averaged, so that nothing jumps when one set overtakes another. A larger set fits wherever the best does.
        open_sets = [features for features in contenders if diffuse > 0 or not set(features) > set(choice.best)]
        diffuse = sum(contenders[own] * _diffuse_probability(pair, choice, own, fit_of) for own in open_sets)
    evidence = gather_evidence(pair, target, choice.best, shrink=True)
    kind = "diffuse" if diffuse > 0.5 else _sparse_kind(pair, evidence, choice.log_odds)

    if options.method != "auto":
        further = tuple(position[column_name(name)] for name in options.subcells)
        candidates = [
            Candidate(
                features,
                explain_named(options.method, pair.source, target, pair.cells(features), further, options.solver),
                probability,
                float(features == choice.best),
            )
            for features, probability in contenders.items()
        ]
        return Verdict(choice, kind, fit, diffuse, candidates)

    share = float(np.clip((diffuse - LEAST_PROBABILITY) / (1 - 2 * LEAST_PROBABILITY), 0, 1))
    share = 0.0 if "diffuse" in options.without else float(round(share)) if "averaging" in options.without else share
    shrink, residuals = "shrinkage" not in options.without, "residuals" not in options.without
    candidates = []
    for features, probability in (contenders if share < 1 else {choice.best: 1.0}).items():
        own = evidence if shrink and features == choice.best else gather_evidence(pair, target, features, shrink)
        explanation = explain_shrunk(pair.source, target.size, own, options.solver, residuals)
        candidates.append(Candidate(features, explanation, probability * (1 - share), probability * (1 - share)))
    if share > 0:
        leading = choice.best
        if choice.log_odds and leading:
            leading = max(((feature,) for feature in leading), key=choice.scores.__getitem__)
        candidates.append(
            Candidate(None, explain_diffuse(pair, target.size, leading, choice.best, residuals), share, share)
        )
    return Verdict(choice, kind, fit, diffuse, candidates)


def _choose(pair: Pair, options: Options, position: dict[str, int]) -> Choice:
    if options.fixed_features is not None:
        features = tuple(dict.fromkeys(position[column_name(name)] for name in options.fixed_features))
        return Choice(features, {features: np.nan})
    if options.selection == "evidence":
        return choose_by_evidence(pair, options.max_shifted)
    return choose_by_baseline(pair, options.selection, options.max_shifted, options.solver)


def _diffuse_probability(
    pair: Pair, choice: Choice, features: FeatureSet, fit_of: Callable[[FeatureSet], FitTest]
) -> float:
    """A drift may show on top of the chosen features, or explain the target better than they do."""
    evidence = fit_of(features).log_bayes_factor
    if len(features) < 3 and any(pair.levels[feature].binned for feature in features) and evidence > 0:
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


def _sparse_kind(pair: Pair, evidence: Evidence, chosen: bool) -> str:
    """`chosen`: the cells came from a search, which has already shown that they moved."""
    has_cells = bool(evidence.cells.features)
    if pair.mix_only:
        grew = has_cells and (chosen or Refinements(pair, ()).log_bayes_factors([evidence.cells.features])[0] > 1)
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
