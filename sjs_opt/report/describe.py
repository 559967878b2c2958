"""From an answer to findings in the user's own names."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sjs_opt.arrays.blas import one_blas_thread
from sjs_opt.errors import Note
from sjs_opt.inference.answer import Answer
from sjs_opt.inference.labels.planning import label_costs, places_of
from sjs_opt.inference.reference import Reference
from sjs_opt.inference.unknown import MOST_UNKNOWN_SHARE
from sjs_opt.report import frames
from sjs_opt.report.findings import INDEXED, SEGMENT_COLUMNS, Diagnostics, Findings, Shift
from sjs_opt.report.remarks import remarks_on

# An interval that reaches further than this to each side is wide. The advice is for one that reaches half as far.
WIDE = 0.05


@one_blas_thread()
def describe(
    reference: Reference, answer: Answer, notes: tuple[Note, ...] = (), segments: pd.DataFrame | None = None
) -> Findings:
    """`notes` are those on reading the tables."""
    layout, names, estimates = reference.layout, answer.names, answer.estimates
    metrics = frames.metric_table(estimates, answer.judge.scorecard.names)
    return Findings(
        method=reference.options.method,
        level=answer.level,
        label=layout.label,
        positive=layout.positive_name,
        shift=shift_of(answer),
        priors=frames.prior_table(estimates, names),
        metrics=metrics,
        cells=frames.cell_table(answer),
        candidates=frames.candidate_table(answer.fit.diagnosis.choice, names),
        alternatives=frames.alternative_table(answer),
        accuracy_change=frames.accuracy_table(answer, metrics["estimate"].get("accuracy", np.nan)),
        distributions=frames.distribution_table(answer),
        **{name: frames.indexed_table(estimates, answer.judge.scorecard.names, name) for name in INDEXED},
        segments=pd.DataFrame(columns=SEGMENT_COLUMNS) if segments is None else segments,
        diagnostics=replace(diagnostics_of(reference, answer), **_advice(answer)),
        warnings=(*notes_of(reference, answer), *notes),
        threshold=layout.threshold,
        amount=layout.roles["amount"],
    )


def notes_of(reference: Reference, answer: Answer) -> tuple[Note, ...]:
    return *answer.caveats.notes, *answer.fit.notes, *remarks_on(answer), *reference.encoder.notes


def shift_of(answer: Answer) -> Shift:
    diagnosis, update, names = answer.fit.diagnosis, answer.update, answer.names
    best = diagnosis.choice.best
    return Shift(
        kind="diffuse" if update and update.contradicts else diagnosis.kind,
        features=names.features(best),
        fit_p_value=diagnosis.fit_p_value,
        diffuse_probability=diagnosis.diffuse_probability,
        near_ties=[names.features(rival) for rival in diagnosis.choice.contenders() if not set(rival) >= set(best)],
        labels_p_value=update.p_value if update else None,
    )


def diagnostics_of(reference: Reference, answer: Answer) -> Diagnostics:
    """Only explanations that have a part in the answer are described."""
    source, fit, caveats, labelled = answer.sides.source, answer.fit, answer.caveats, answer.target.labelled
    solutions = [part.solution for part in fit.explanations if part.solution and part.probability > 0]
    solvers = dict.fromkeys(name for solution in solutions for name in solution.solver.split("+"))
    no_weights = fit.abstains and caveats.unsupported_share > MOST_UNKNOWN_SHARE
    best, occupied = fit.explanations[0], answer.cell_rates.shares[:-1] > 0
    singular = (
        np.empty(0) if best.singular_values is None or not best.probability else best.singular_values[:-1][occupied]
    )
    return Diagnostics(
        ess_fraction=None if no_weights else source.effective_size(answer.adjustment.weights) / source.total,
        unsupported_share=caveats.unsupported_share,
        rank_deficient_share=caveats.blind_share,
        smallest_singular_value=float(min(singular)) if len(singular) else None,
        optimality_gap=float(max(solution.gaps.max() for solution in solutions)) if solutions else np.nan,
        solver="+".join(solvers) or "none",
        source_rows=float(source.actual.sum()),
        target_rows=round(answer.target.size * answer.target.design.effect, 6),
        target_labels=0.0 if labelled is None else float(labelled.actual.sum()),
        doubt=answer.doubt,
        sampling_weight=reference.layout.roles["sampling_weight"],
        cluster=reference.layout.cluster,
    )


def _advice(answer: Answer) -> dict[str, Any]:
    places, estimates = places_of(None, answer), answer.estimates
    widest = np.nanmax((estimates.upper - estimates.lower)[places]) / 2
    if widest <= WIDE:
        return {}
    half_width = float(min(round(widest / 2, 2), WIDE))
    labels = max(cost.labels_for(half_width, answer.level) for cost in label_costs(answer, places))
    return {"labels_needed": labels, "labels_half_width": half_width}
