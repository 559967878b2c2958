"""What the data cannot tell, and the other things that a reader of the result must know."""

from dataclasses import dataclass, field

import numpy as np

from sjs_opt.analysis.conclusion import Conclusion
from sjs_opt.analysis.explain import Verdict
from sjs_opt.analysis.naming import Names, percent
from sjs_opt.arrays import Bools, Floats, group_sums, ratio
from sjs_opt.cells.partition import FeatureSet
from sjs_opt.cells.rows import row_keys, visible_columns
from sjs_opt.errors import InputError, Note, listing
from sjs_opt.inference.assessment import MOST_UNKNOWN_SHARE, Judge
from sjs_opt.methods.identification import blind_cells, posterior_singular_values
from sjs_opt.shift.pair import Pair

LOW_EFFECTIVE_SHARE = 0.1
# With this many target labels, the answer no longer rests on the assumption alone.
ENOUGH_LABELS = 30
LARGEST_LOSS = -np.log(np.finfo(float).eps)


@dataclass
class Caveats:
    lower: Floats
    upper: Floats
    identified: Bools  # (quantities,)
    unsupported_share: float
    blind_share: float
    undefined: bool = False  # whether a named method has no estimate
    notes: list[Note] = field(default_factory=list)

    def cannot_tell(self, code: str, message: str) -> None:
        self.identified[:], self.undefined = False, True
        self.notes.append(Note(code, message))


def find_caveats(
    judge: Judge,
    pair: Pair,
    verdict: Verdict,
    conclusion: Conclusion,
    names: Names,
    level: float,
    labels: float,
    broken: list[Note],
) -> Caveats:
    shares = [own.share for own in verdict.candidates]
    lead = conclusion.accounts[int(np.argmax(shares)) if verdict.kind == "diffuse" else 0]
    lower, upper = conclusion.belief.interval(level)
    blind_share = max(lead.unknown_share - lead.unsupported_share, 0.0)
    caveats = Caveats(lower, upper, np.ones(len(lower), dtype=bool), lead.unsupported_share, blind_share)
    if lead.unknown_share > MOST_UNKNOWN_SHARE:
        _unknown_rows(caveats, verdict.choice.best, conclusion, names, labels >= ENOUGH_LABELS)
    if labels < ENOUGH_LABELS:
        _rival_sets(caveats, pair, verdict, conclusion, names, level)
        if verdict.choice.log_odds and verdict.kind == "label":
            _untestable(caveats, pair, conclusion, judge, names)
        if lead.explanation.inseparable is not None and lead.explanation.inseparable.any():
            _inseparable(caveats, lead.explanation.inseparable, names)
    for note in broken:
        if labels < ENOUGH_LABELS:
            caveats.cannot_tell(note.code, note.message)
            caveats.lower, caveats.upper = np.zeros(len(lower)), np.minimum(judge.scorecard.ceilings, LARGEST_LOSS)
        else:
            caveats.notes.append(note)
    caveats.notes.extend(_remarks(pair, verdict, conclusion, names))
    return caveats


def _unknown_rows(caveats: Caveats, features: FeatureSet, conclusion: Conclusion, names: Names, labelled: bool) -> None:
    cells, found = conclusion.corrector.cells, []
    effect = (
        "Only the target's labels speak for those rows." if labelled else "The intervals allow for any labels there."
    )
    if caveats.unsupported_share > 0:
        new = [f"{names.feature(own)} = {names.new_value(own)}" for own in features if names.new_values[own]]
        where = listing(new) or f"new combinations of {names.features_text(features)}"
        message = f"{percent(caveats.unsupported_share)} of the target is unlike any source row ({where}). {effect}"
        found.append(
            Note(
                "unsupported", f"{message} Add such rows to the source, or `ignore` a column that only marks the table."
            )
        )
    if caveats.blind_share > 1e-9:
        blind = np.flatnonzero(conclusion.blind[:-1] & (conclusion.target_shares[:-1] > 0)).tolist()
        where = f" ({listing((names.cell(cells, cell) for cell in blind), most=3)})" if features and len(blind) else ""
        message = (
            f"For {percent(caveats.blind_share)} of the target{where}, the scores and features do not tell the "
            f"classes apart beyond chance, so the rank condition fails. {effect} More source rows, better scores or a "
            "few target labels would help."
        )
        found.append(Note("rank-deficient", message))
    for note in found:
        if labelled:
            caveats.notes.append(note)
        else:
            caveats.cannot_tell(note.code, note.message)


def _rival_sets(
    caveats: Caveats, pair: Pair, verdict: Verdict, conclusion: Conclusion, names: Names, level: float
) -> None:
    """Theorem 4.7 of Tasche (2024) tells two sets apart only if their union meets the rank condition."""
    best, classes = verdict.choice.best, pair.source.classes
    lead, remedy = conclusion.accounts[0], "If you know which one shifted, name it in `shifted`."
    for candidate, account in zip(verdict.candidates[1:], conclusion.accounts[1:], strict=True):
        if candidate.features is None or verdict.kind == "diffuse":
            continue
        sets = f"{{{names.features_text(best)}}} and {{{names.features_text(candidate.features)}}}"
        tie = f"Two sets of features fit about equally well, {sets}, and"
        if account.unknown_share > lead.unknown_share + 0.5 and candidate.probability > 0.2:
            caveats.cannot_tell("rival-sets", f"{tie} the second fails the rank condition. {remedy}")
            continue
        (low, high), (rival_low, rival_high) = lead.belief.interval(level), account.belief.interval(level)
        if not ((high < rival_low) | (rival_high < low)).any():
            continue
        caveats.lower = np.fmin(caveats.lower, np.fmin(low, rival_low))
        caveats.upper = np.fmax(caveats.upper, np.fmax(high, rival_high))
        shown = names.shown_class(np.abs(lead.values - account.values)[:classes])
        ends = sorted(own.values[shown] for own in (lead, account))
        between = f"the prior of {names.classes[shown]} is not identified between {ends[0]:.2f} and {ends[1]:.2f}"
        if _union_is_blind(pair, tuple(sorted({*best, *candidate.features}))):
            caveats.cannot_tell("rival-sets", f"{tie} they disagree: {between}. {remedy}")
        else:
            message = f"{tie} they disagree. The intervals span both; more rows would settle it."
            caveats.notes.append(Note("near-tie", message))


def _untestable(caveats: Caveats, pair: Pair, conclusion: Conclusion, judge: Judge, names: Names) -> None:
    """With no more patterns of features than classes, label shift fits whatever happened. So does covariate shift."""
    source, target = pair.source, pair.target
    varying = tuple(feature for feature in pair.features if pair.levels[feature].size > 1)
    if not varying or max(pair.levels[feature].size for feature in varying) > source.classes:
        return
    patterns = row_keys(visible_columns(source.codes, source.scores, source.predictions), len(source))
    if len(np.unique(patterns)) > source.classes:
        return
    cells = pair.cells(varying)
    shares = group_sums(cells.assign(target.codes), target.shares, cells.size)
    rival = judge.weighted(ratio(shares, cells.source_rows.sum(axis=1) / source.total)[cells.source_cell] + 1e-12)
    if not ((rival < caveats.lower) | (rival > caveats.upper))[: source.classes].any():
        return
    half_width = (caveats.upper - caveats.lower) / 2
    caveats.lower, caveats.upper = (
        np.fmin(caveats.lower, rival - half_width),
        np.fmax(caveats.upper, rival + half_width),
    )
    caveats.identified[:] = False
    shown = names.shown_class(np.abs(rival - conclusion.values)[: source.classes])
    message = (
        f"Label shift and a changed mix of {names.features_text(varying)} fit equally well, and they disagree: the "
        f"prior of {names.classes[shown]} is {conclusion.values[shown]:.2f} by the first and {rival[shown]:.2f} by the "
        'second. If you know which it was, pass `shifted=[]` or `method="covariate"`.'
    )
    caveats.notes.append(Note("rival-sets", message))


def _union_is_blind(pair: Pair, union: FeatureSet) -> bool:
    try:
        cells = pair.cells(union)
    except InputError:  # too many cells to tell anything
        return True
    blind, _ = blind_cells(pair.source, cells, posterior_singular_values(pair.source, cells))
    return bool(pair.target.shares @ blind[cells.assign(pair.target.codes)] > MOST_UNKNOWN_SHARE)


def _inseparable(caveats: Caveats, which: Bools, names: Names) -> None:
    classes = np.flatnonzero(which)
    rest = 1 - caveats.lower[: len(which)][~which].clip(0).sum()
    caveats.upper[classes] = np.maximum(caveats.upper[classes], min(rest, caveats.upper[classes].sum()))
    caveats.lower[classes] = 0
    caveats.identified[classes] = False
    message = (
        f"The scores and features hardly tell {listing(names.classes[own] for own in classes)} from other classes, so "
        "those priors are not identified. More source rows, better scores or a few target labels would help."
    )
    caveats.notes.append(Note("inseparable-classes", message))


def _remarks(pair: Pair, verdict: Verdict, conclusion: Conclusion, names: Names) -> list[Note]:
    source, cells, update = pair.source, conclusion.corrector.cells, conclusion.update
    remarks = {}
    if verdict.kind == "diffuse" and verdict.candidates[-1].features is None:
        remarks["diffuse"] = (
            "No small set of features explains the shift. A change of labels and a wide drift of the features can "
            "then look alike, so the intervals are wider."
        ) + ("" if update else " A hundred random target labels would narrow them.")
    elif verdict.kind == "diffuse":
        remarks["poor-fit"] = (
            "The target differs from the source beyond what this method assumes, so its estimates and intervals may "
            "be far off. The default method allows for that."
        )
    if update and update.contradicts:
        remarks["labels-disagree"] = (
            f"The target's labels contradict what its features suggest (p = {max(update.p_value, 1e-15):.1g}), so the "
            "estimates rest mainly on the labels. They must be a random sample of the rows."
        )
    if (pooled := names.pooled(cells)).any():
        remarks["pooled"] = (
            f"Cells of {names.features_text(cells.features)} with fewer than {np.ceil(pair.min_rows):g} source rows "
            f"are pooled: {percent(cells.source_rows[pooled].sum() / source.total)} of the source. "
            "`min_cell_rows` sets the limit."
        )
    if (effective := source.effective_size(conclusion.weights)) < LOW_EFFECTIVE_SHARE * source.total:
        remarks["few-effective-rows"] = (
            f"The weights are uneven: the source counts as about {effective:,.0f} rows of its {source.total:,.0f}."
        )
    for candidate in reversed(verdict.candidates):
        if (solution := candidate.explanation.solution) and solution.fallback:
            remarks["solver-fallback"] = solution.fallback
    return [Note(code, message) for code, message in remarks.items()]
