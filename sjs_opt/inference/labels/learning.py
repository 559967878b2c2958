"""From a label-free answer to one with labels: the target's own, and those of earlier periods."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats, Ints, group_sums, normalised, ratio
from sjs_opt.arrays.blas import one_blas_thread
from sjs_opt.inference.answer import Answer
from sjs_opt.inference.assessment import Assessment, Judge
from sjs_opt.inference.caveats import find_caveats
from sjs_opt.inference.labels import regression, tuning
from sjs_opt.inference.labels.baseline import Baseline, main_figures, raking_shifts
from sjs_opt.inference.labels.cells import updated_rates
from sjs_opt.inference.labels.delays import Waiting
from sjs_opt.inference.labels.difference import Difference
from sjs_opt.inference.labels.forecast import recorded
from sjs_opt.inference.labels.model import Evidence, LabelModel, Whole
from sjs_opt.inference.labels.past import Past
from sjs_opt.inference.labels.regression import Likelihood, Posterior, Prior
from sjs_opt.inference.labels.sample import COMPARED_ROWS, LabelSample, label_sample, spread_by_size, widened
from sjs_opt.inference.labels.terms import Terms
from sjs_opt.inference.labels.update import Update
from sjs_opt.inference.quantities import Scorecard
from sjs_opt.inference.quantities.tallies import Confusion
from sjs_opt.inference.segments.offsets import SegmentOffsets
from sjs_opt.inference.segments.splitting import MAX_SEGMENTS
from sjs_opt.inference.unknown import MOST_UNKNOWN_SHARE
from sjs_opt.methods.fit import Totals
from sjs_opt.rows.rows import Rows

# The regression is fitted to a number of rows between these, so that one Newton step takes about so many products.
FITTED_ROWS = (1000, 20_000)
FITTED_PRODUCTS = 2e9
# A label-free interval of any width says no more than this variance does, on the logit scale.
MOST_LEVEL_VARIANCE = 9.0
# A new class that no label of this period shows is forgotten below this share.
LEAST_NEW_SHARE = 1e-3

# A result's scorecard, for some rows and the names of the classes that the source lacks.
Scorecards = Callable[[Rows, tuple[str, ...]], Scorecard]


@dataclass(frozen=True)
class Stream:
    """What a period of a monitor has beyond its own rows."""

    past: Past = field(default_factory=Past)
    waiting: Waiting | None = None  # for the target's rows without a label, if labels arrive by outcome


def baseline_of(answer: Answer, offsets: SegmentOffsets | None) -> Baseline:
    baseline = Baseline(answer.fit.corrector, offsets.means if offsets else None)
    wanted = _main(answer.judge.scorecard, answer.assessment.values, answer.sides.source.classes)
    return baseline.raked(answer.target.thinned(COMPARED_ROWS)[0], wanted)


@one_blas_thread()
def with_labels(free: Answer, scorecards: Scorecards, offsets: SegmentOffsets | None, stream: Stream | None) -> Answer:
    """Without a `stream`, nothing is learnt for later periods."""
    target = free.target
    past, waiting = (stream.past, stream.waiting) if stream else (Past(), None)
    sample = label_sample(free.sides, target) if target.labelled is not None and not waiting else None
    rows = target.thinned(COMPARED_ROWS)[0]
    terms = _terms(free, rows, offsets, sample, past)
    sparse_probability = 1 - free.fit.diagnosis.diffuse_probability
    prior = past.prior(terms, _label_free_noise(free, terms, rows, past), sparse_probability)

    known = rows.classes
    references = [_main(free.judge.scorecard, free.assessment.values, known), main_figures(rows, rows.posteriors)]
    forecasts = None
    if past.record:
        posteriors = terms.posteriors(prior.mean, rows)
        expected = main_figures(rows, posteriors)
        forecasts = past.record.forecasts(np.append(expected[:known], expected[-1]), *references)
        combined = past.record.combined(forecasts, sparse_probability)
        expected[:known] = (
            normalised(combined[:known] + tuning.ROW_FLOOR * terms.source_shares) * expected[:known].sum()
        )
        expected[-1] = combined[-1]
        prior = replace(prior, mean=terms.shifted(prior.mean, *raking_shifts(rows, posteriors, expected)))

    model, lasting = _fitted(free, terms, prior, sample, waiting, past.misfits, learns=stream is not None)
    judge = free.judge
    if len(terms.classes) > known:
        source = widened(judge.source, len(terms.classes))
        judge = Judge.of(source, scorecards(source, terms.classes[known:]).quantities)
    whole = model.whole(judge, target, free.level)

    learnt = None
    if stream and lasting:
        figures = np.array([_main(judge.scorecard, whole.estimates.estimate, known), *references])
        learnt = Past(
            record=recorded(past.record, forecasts, figures),
            names=tuple(terms.names),
            mean=lasting.mean,
            covariance=lasting.covariance,
            probabilities=lasting.probabilities,
            misfits=_misfits(judge.scorecard, whole),
            new_shares=dict(zip(terms.classes[known:], whole.estimates.estimate[known:].tolist(), strict=False)),
        )
    return _finished(free, model, whole, learnt)


def _main(scorecard: Scorecard, values: Floats, classes: int) -> Floats:
    """The first `classes` priors and the accuracy."""
    names = scorecard.names
    accuracy = values[scorecard.classes + names.index("accuracy")] if "accuracy" in names else np.nan
    return np.append(values[:classes], accuracy)


def _terms(free: Answer, rows: Rows, offsets: SegmentOffsets | None, sample: LabelSample | None, past: Past) -> Terms:
    """A segment that only the past has keeps its coefficients, and so does a new class."""
    target = free.target
    new_shares = {name: share for name, share in past.new_shares.items() if share >= LEAST_NEW_SHARE}
    if target.new_classes and target.labelled is not None:
        weights = sample.weights if sample else target.labelled.counts / target.size
        shares = group_sums(np.asarray(target.labelled.labels), weights, rows.classes + len(target.new_classes))
        own = dict(zip(target.new_classes, shares[rows.classes :].tolist(), strict=True))
        new_shares = own | {name: share for name, share in new_shares.items() if name not in own}
    room = max(sum(new_shares.values()) / (1 - tuning.ROW_FLOOR), 1)
    new_shares = {name: max(share / room, 1e-9) for name, share in new_shares.items()}
    segments = list(dict.fromkeys([*offsets.names, *past.segments]))[:MAX_SEGMENTS] if offsets else []
    inclusion = sample.inclusion if sample else None
    return Terms.of(free.sides, rows, baseline_of(free, offsets), free.names.classes, new_shares, segments, inclusion)


def _label_free_noise(free: Answer, terms: Terms, rows: Rows, past: Past) -> Floats:
    """The label-free priors' own variance, as white noise of the levels.

    The scales stand for the failure of assumptions, so this is their sampling variance. It is that of their whole
    interval where they are not identified, and in the rows that no label can reach. After a labelled period, it is at
    most their squared move since then: an error that they had before has been learnt.
    """
    estimates = free.estimates.take(range(rows.classes))
    deviations = (estimates.upper - estimates.lower) / (2 * special.ndtri((1 + free.level) / 2))
    posteriors = terms.baseline(rows)
    slope = (rows.shares @ (posteriors * (1 - posteriors))).mean()
    variance = np.mean(deviations**2)
    of_level = free.sampling_variances[: rows.classes].mean() if estimates.identified.all() else variance
    if past.record:
        before = past.record.smoothed[1 if past.record.weight else 0]
        of_level = min(of_level, np.mean((free.assessment.values[: rows.classes] - before[:-1]) ** 2))
    variances = of_level * (terms.kinds == "level") + variance * (terms.kinds == "unreached")
    return np.minimum(variances / (slope**2 + 1e-12), MOST_LEVEL_VARIANCE) * terms.unit**2


def _fitted(
    free: Answer,
    terms: Terms,
    prior: Prior,
    sample: LabelSample | None,
    waiting: Waiting | None,
    misfits: dict[str, float],
    learns: bool,
) -> tuple[LabelModel, Posterior | None]:
    """Also the posterior of the coefficients' lasting part, if there was anything to fit."""
    rows = free.target.rows if waiting else free.target.labelled
    if rows is None:
        return LabelModel(terms, prior.as_posterior(), None, None, misfits), None
    seen = widened(rows, len(terms.classes)).indicators.copy()
    if waiting:
        # The labels of a new class are taken to be as late as the others' on average.
        seen[np.asarray(rows.labels) < 0] = waiting.survival.mean(axis=1, keepdims=True)
        seen[np.asarray(rows.labels) < 0, : rows.classes] = waiting.survival

    posterior, lasting, held_out = prior.as_posterior(), None, None
    fitted: Ints = np.zeros(0, dtype=np.intp)
    if learns or rows.total < free.target.size * (1 - 1e-9):
        most = int(np.clip(FITTED_PRODUCTS / len(terms.names) ** 2, *FITTED_ROWS))
        fitted = spread_by_size(rows, np.ones(len(rows)), most)[0]
        some = rows.take(fitted)
        # Survey weights count in proportion, and add up to Kish's effective size.
        weights = some.counts * some.total / ratio(some.counts**2, some.actual).sum()
        weights /= sample.drawn_together if sample else free.target.design.effect / free.target.design.by_weights
        likelihood = Likelihood(terms.design(some), seen[fitted], weights)
        posterior, lasting = regression.fit(prior, likelihood, terms.stages, terms.unit)
    if waiting:
        variances = np.zeros(len(terms.names))
        by_class = np.append(waiting.variances, np.zeros(len(terms.new_shares)))
        variances[terms.kinds == "level"] = by_class[terms.free] + np.delete(by_class, terms.free).sum()
        posterior = posterior.widened(variances)

    posteriors = terms.posteriors(posterior.mean, rows)
    residuals = normalised(posteriors * seen) - posteriors
    if sample:
        held_out = residuals.copy()
        if len(fitted):
            held_out[fitted] = regression.held_out_residuals(likelihood, posterior)
    return LabelModel(terms, posterior, Evidence(rows, seen, residuals, held_out), sample, misfits), lasting


def _misfits(scorecard: Scorecard, whole: Whole) -> dict[str, float]:
    """Of the metrics that no confusion matrix gives. The regression's own terms see to the others."""
    gaps = np.nan_to_num(whole.estimates.estimate - whole.modelled)[scorecard.classes :].tolist()
    pairs = zip(scorecard.quantities, gaps, strict=True)
    return {
        each.name: gap for each, gap in pairs if isinstance(each.name, str) and not isinstance(each.tally, Confusion)
    }


def _finished(free: Answer, model: LabelModel, whole: Whole, learnt: Past | None) -> Answer:
    """The answer's other parts, made to agree with the new figures."""
    known = free.sides.source.classes
    classes = len(model.terms.classes)
    places = [*range(known), *range(classes, len(whole.estimates))]
    estimates = whole.estimates.take(places)
    new_classes = {model.terms.classes[label]: whole.estimates.take([label]) for label in range(known, classes)}

    sample = model.sample
    count = 0.0
    if free.target.labelled is not None and (sample is None or sample.unreachable <= MOST_UNKNOWN_SHARE):
        count = free.target.labelled.actual.sum()
    in_cells = updated_rates(model, free.fit.cells, free.cell_rates, free.target.thinned(COMPARED_ROWS)[0])
    caveats = find_caveats(free.judge, free.sides, free.fit, free.assessment, in_cells, free.names, free.level, count)
    if model.evidence and not caveats.identified:
        estimates = replace(estimates, identified=estimates.identified & free.estimates.identified)
    p_value = _p_value(free.judge.scorecard, free.assessment, whole.difference, places) if whole.difference else None
    priors = normalised(estimates.estimate[:known] + 1e-12)
    totals = Totals(priors, in_cells.shares, in_cells.rates, in_cells.mean_posteriors)
    gap = whole.estimates.estimate - whole.modelled
    sampling_width = np.ptp(whole.difference.interval(free.level), axis=0)[:known].sum() if whole.difference else 0.0
    return replace(
        free,
        update=Update(model, whole.sample_weight, gap, float(sampling_width), p_value, new_classes, learnt),
        caveats=caveats,
        estimates=estimates,
        cell_rates=in_cells,
        adjustment=free.fit.adjust(free.fit.corrector, totals),
    )


def _p_value(scorecard: Scorecard, free: Assessment, difference: Difference, places: list[int]) -> float:
    """That the labels agree with the label-free priors and accuracy, with Bonferroni's correction."""
    tested = [*range(scorecard.classes == 2, scorecard.classes)]
    if "accuracy" in scorecard.names:
        tested.append(scorecard.classes + scorecard.names.index("accuracy"))
    mixture = free.mixture
    # Rows whose labels could be anything count as spread evenly over their reach.
    variances = mixture.variances + (mixture.down**2 - mixture.down * mixture.up + mixture.up**2) / 3
    deviations = np.sqrt(variances + difference.variances[places] + 1e-24)
    below = (mixture.probabilities * special.ndtr((difference.values[places] - mixture.means) / deviations)).sum(axis=0)
    return float(np.clip(2 * np.minimum(below, 1 - below)[tested].min() * len(tested), 0, 1))
