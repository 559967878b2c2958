"""From rows to findings."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sjs_opt.analysis import tables
from sjs_opt.analysis.caveats import Caveats, find_caveats
from sjs_opt.analysis.conclusion import Conclusion, Corrector, conclude
from sjs_opt.analysis.expectation import Expectation
from sjs_opt.analysis.explain import Verdict, explain
from sjs_opt.analysis.naming import Names
from sjs_opt.analysis.sanity import broken_columns
from sjs_opt.arrays import Floats
from sjs_opt.findings import Diagnostics, Findings, Shift
from sjs_opt.inference.assessment import MOST_UNKNOWN_SHARE, Judge
from sjs_opt.options import Options
from sjs_opt.posteriors.encoder import Encoder
from sjs_opt.shift.pair import Pair
from sjs_opt.tables import Layout
from sjs_opt.target import Target


@dataclass(frozen=True)
class Analysis:
    findings: Findings
    weights: Floats  # of the source's usable rows
    corrector: Corrector
    expectation: Expectation


def analyse(judge: Judge, encoder: Encoder, target: Target, layout: Layout, options: Options) -> Analysis:
    source, plain = judge.source, options.method != "auto"
    pair = Pair(source, target.sample, encoder.levels, encoder.min_rows, mix_only=options.method == "covariate")
    names = Names(layout.classes, layout.positive, encoder.levels, target.new_values)
    labels = 0.0 if target.labelled is None else target.labelled.total

    verdict = explain(pair, target, options)
    conclusion = conclude(judge, target, verdict.candidates, pair.cells(verdict.choice.best), plain)
    broken = broken_columns(pair, encoder.revealing)
    caveats = find_caveats(judge, pair, verdict, conclusion, names, options.level, labels, broken)
    undefined = plain and caveats.undefined
    quantities = _quantities(judge, conclusion.values, caveats, undefined)
    priors, metrics = quantities[: source.classes], quantities[source.classes :]
    accuracy = metrics["estimate"].iloc[0] if len(metrics) else np.nan
    findings = Findings(
        method=options.method,
        level=options.level,
        label=layout.label,
        positive=None if layout.positive is None else layout.classes[layout.positive],
        shift=_shift(verdict, conclusion, names),
        priors=priors.set_axis(pd.Index(layout.classes, name="class")),
        metrics=metrics.set_axis(pd.Index(judge.scorecard.metrics, name="metric")),
        cells=tables.cell_table(source, conclusion, names, target.size, options.level, plain),
        candidates=tables.candidate_table(verdict.choice, names),
        alternatives=tables.alternative_table(judge, pair, target.size, names),
        accuracy_change=tables.accuracy_table(source, conclusion, names, accuracy),
        distributions=tables.distribution_table(pair, conclusion.weights, verdict.choice.best, names),
        diagnostics=_diagnostics(judge, verdict, conclusion, caveats, plain, target.size, labels),
        warnings=(*caveats.notes, *encoder.notes, *layout.notes),
    )
    probabilities = [own.probability for own in verdict.candidates]
    expectation = Expectation(
        source, conclusion, probabilities, options.level, bool(caveats.identified.any()), undefined, plain
    )
    return Analysis(findings, conclusion.weights, conclusion.corrector, expectation)


def _quantities(judge: Judge, values: Floats, caveats: Caveats, undefined: bool) -> pd.DataFrame:
    ceilings, exists = judge.scorecard.ceilings, ~np.isnan(values)
    return pd.DataFrame(
        {
            "source": judge.weighted(1.0),
            "estimate": np.full(len(values), np.nan) if undefined else values,
            "lower": np.where(exists, np.clip(np.fmin(caveats.lower, values), 0, ceilings), np.nan),
            "upper": np.where(exists, np.clip(np.fmax(caveats.upper, values), 0, ceilings), np.nan),
            "identified": caveats.identified & exists,
        }
    )


def _shift(verdict: Verdict, conclusion: Conclusion, names: Names) -> Shift:
    update, choice = conclusion.update, verdict.choice
    return Shift(
        kind="diffuse" if update and update.contradicts else verdict.kind,
        features=names.features(choice.best),
        fit_p_value=verdict.fit.p_value,
        diffuse_probability=verdict.diffuse_probability,
        near_ties=[
            names.features(features) for features in choice.contenders() if not set(features) >= set(choice.best)
        ],
        labels_p_value=update.p_value if update else None,
    )


def _diagnostics(
    judge: Judge,
    verdict: Verdict,
    conclusion: Conclusion,
    caveats: Caveats,
    plain: bool,
    target_size: float,
    labels: float,
) -> Diagnostics:
    source, best = judge.source, verdict.candidates[0].explanation
    solutions = [own.explanation.solution for own in verdict.candidates if own.explanation.solution]
    solvers = dict.fromkeys(name for solution in solutions for name in solution.solver.split("+"))
    no_weights = plain and caveats.unsupported_share > MOST_UNKNOWN_SHARE
    occupied = conclusion.target_shares[:-1] > 0
    singular = np.empty(0) if best.singular_values is None else best.singular_values[:-1][occupied]
    return Diagnostics(
        ess_fraction=None if no_weights else source.effective_size(conclusion.weights) / source.total,
        unsupported_share=caveats.unsupported_share,
        rank_deficient_share=caveats.blind_share,
        smallest_singular_value=float(singular.min()) if len(singular) else None,
        optimality_gap=float(max(solution.gaps.max() for solution in solutions)),
        solver="+".join(solvers),
        source_rows=source.total,
        target_rows=target_size,
        target_labels=labels,
    )
