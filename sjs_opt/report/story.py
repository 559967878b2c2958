"""What the report says around its figures."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sjs_opt.report.excerpts import MOST_CELLS, MOST_CLASSES, compared, points
from sjs_opt.report.findings import Findings
from sjs_opt.report.sentences import (
    LOSSES,
    METRIC_NAMES,
    amounts,
    class_text,
    joined,
    p_text,
    shortened,
    shown_class,
    span,
)

FEW_TARGET_ROWS = 100
KINDS = {
    "none": ("Nothing found", "The target looks like the source."),
    "label": ("The classes' shares", "Each class looks as it did."),
    "covariate": ("The mix of groups", "By {features}."),
    "joint": ("Class rates, by group", "Groups of {features}."),
    "diffuse": ("Many things at once", "No small set of features explains it."),
}


@dataclass(frozen=True)
class Tile:
    title: str
    value: str
    detail: str


@dataclass(frozen=True)
class Check:
    state: str  # "good", "caution" or "bad"
    title: str
    detail: str


def tiles(findings: Findings) -> list[Tile]:
    name = shown_class(findings)
    rows = {} if findings.metrics.empty else {"Accuracy": findings.metrics.loc["accuracy"]}
    rows[f"Share of {class_text(findings.label, name, 30)}"] = findings.priors.loc[name]
    shown = []
    for title, row in rows.items():
        source, estimate, lower, upper = amounts(*row[["source", "estimate", "lower", "upper"]])
        if row["identified"]:
            shown.append(Tile(title, estimate, f"Was {source}. Likely {span(lower, upper)}%."))
        else:
            shown.append(Tile(title, f"{lower[:-1]}–{upper}", f"Was {source}. The data cannot narrow this."))
    value, detail = KINDS[findings.shift.kind]
    return [*shown, Tile("What shifted", value, detail.format(features=_features(findings)))]


def verdict(findings: Findings) -> Check:
    """How far to trust the whole, in one line."""
    codes = {note.code for note in findings.warnings}
    if "poor-fit" in codes:
        return Check("bad", "Do not rely on these figures.", "The target does not fit this method's assumption.")
    if not findings.priors["identified"].all():
        return Check("bad", "Not identified.", "Go by the ranges: the data do not settle a single figure.")
    if findings.shift.kind == "diffuse":
        return Check("caution", "Use with care.", "No simple explanation fits, so go by the intervals.")
    if any(check.state != "good" for check in checks(findings)):
        return Check("caution", "Use with care.", "A check at the end of this page gives cause for doubt.")
    return Check("good", "The checks pass.", "The figures still rest on an assumption that only labels can confirm.")


def checks(findings: Findings) -> list[Check]:
    shift, diagnostics, codes = findings.shift, findings.diagnostics, {note.code for note in findings.warnings}
    fit = f"Test of fit: {p_text(shift.fit_p_value)}."
    if shift.kind == "diffuse" or shift.fit_p_value < 0.01:
        state = "bad" if "poor-fit" in codes else "caution"
        found = [Check(state, "Part of the change is unexplained", f"The features moved in other ways too. {fit}")]
    else:
        found = [Check("good", "The explanation fits", f"It matches the rows that the source covers. {fit}")]
    if (share := diagnostics.unsupported_share) > 0.01:
        found.append(Check("bad", "Part of the target is new", f"{share:.0%} of its rows are unlike any source row."))
    else:
        found.append(
            Check(
                "good", "The source covers the target", "At least 99% of the target is in groups that the source has."
            )
        )
    if diagnostics.rank_deficient_share > 0.01 or "inseparable-classes" in codes:
        found.append(Check("bad", "Some classes look alike", "The scores and features do not always tell them apart."))
    else:
        found.append(Check("good", "The classes can be told apart", "The scores and features differ enough by class."))
    if diagnostics.ess_fraction is not None:
        few, rows = "few-effective-rows" in codes, diagnostics.ess_fraction * diagnostics.source_rows
        detail = f"Reweighted to resemble the target, its {diagnostics.source_rows:,.0f} rows count as {rows:,.0f}."
        found.append(
            Check("caution" if few else "good", f"{'Little' if few else 'Enough'} of the source applies", detail)
        )
    if findings.method == "covariate":
        found.append(Check("caution", "Class rates are taken as unchanged", "This method does not look for a change."))
    if diagnostics.target_rows < FEW_TARGET_ROWS:
        found.append(Check("caution", "The target is small", "With so few rows, a shift or a poor fit can go unseen."))
    if codes & {"outcome-feature", "scores-changed"}:
        found.append(Check("bad", "A column has changed its meaning", "The notes say which. Check the target's data."))
    if codes & {"rival-sets", "near-tie"}:
        state = "bad" if "rival-sets" in codes else "caution"
        found.append(
            Check(state, "Another explanation fits as well", "It gives other figures; the intervals span both.")
        )
    if shift.labels_p_value is not None:
        state, verb = ("caution", "disagree") if "labels-disagree" in codes else ("good", "agree")
        detail = f"{diagnostics.target_labels:,.0f} labels, against the rest: {p_text(shift.labels_p_value)}."
        found.append(Check(state, f"The target's labels {verb}", detail))
    return found


def captions(findings: Findings) -> dict[str, list[str]]:
    """Per figure: what it shows in this case, then how to read it."""
    return {
        "priors": _priors(findings),
        "metrics": _metrics(findings),
        "cells": _cells(findings),
        "accuracy_change": _accuracy_change(findings),
        "candidates": _candidates(findings),
        "distributions": _distributions(findings),
        "alternatives": _alternatives(findings),
    }


def _features(findings: Findings) -> str:
    return joined([shortened(name) for name in findings.shift.features])


def _clear(table: pd.DataFrame) -> tuple[list[str], list[str]]:
    """The rows whose whole interval is above the source's value, and below it, largest change first."""
    table = table.loc[(table["estimate"] - table["source"]).abs().sort_values(ascending=False, kind="stable").index]
    return list(table.index[table["lower"] > table["source"]]), list(table.index[table["upper"] < table["source"]])


def _some(names: list[str]) -> str:
    names = [shortened(name, 32) for name in names]
    return joined(names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"])


def _priors(findings: Findings) -> list[str]:
    risen, fallen = _clear(findings.priors)
    found = [f"{word} common now: {_some(names)}." for word, names in (("More", risen), ("Less", fallen)) if names]
    unclear = "No class's share has clearly changed."
    if not findings.priors["identified"].all():
        unclear = "The data leave a wide range of shares open."
    classes = len(findings.priors)
    cut = f" These are the {MOST_CLASSES} of {classes} classes that moved most." if classes > MOST_CLASSES else ""
    return [" ".join(found) or unclear, f"Each class's share of all rows, from the source to the target.{cut}"]


def _metrics(findings: Findings) -> list[str]:
    metrics = findings.metrics
    risen, fallen = _clear(metrics)
    worse = [name for name in metrics.index if name in (risen if name in LOSSES else fallen)]
    better = [name for name in metrics.index if name in risen + fallen and name not in worse]
    found = [
        f"Clearly {word}: {_some([_lower(METRIC_NAMES[name]) for name in names])}."
        for word, names in (("worse", worse), ("better", better))
        if names
    ]
    unclear = "No metric has clearly changed." if metrics["identified"].any() else "The data leave a wide range open."
    about = (
        "are averages over the classes"
        if findings.positive is None
        else f"refer to {class_text(findings.label, findings.positive)}"
    )
    losses = " For log loss and the Brier score, lower is better." if "log_loss" in metrics.index else ""
    return [" ".join(found) or unclear, f"Precision, recall and F1 {about}.{losses}"]


def _lower(name: str) -> str:
    return name if name.startswith(("F1", "ROC", "Brier")) else name.lower()


def _cells(findings: Findings) -> list[str]:
    cells, count = findings.cells, findings.cells["cell"].nunique()
    moved = cells["cell"][(cells["source_rate"] < cells["lower"]) | (cells["source_rate"] > cells["upper"])].nunique()
    found = f"Class rates moved beyond their intervals in {moved:,} of {count:,} groups."
    if findings.shift.kind == "covariate" or not moved:
        found = (
            "The groups' sizes changed, but no class rate clearly did."
            if not moved
            else "Mainly the groups' sizes changed."
        )
    if findings.method == "covariate":
        found = "The groups' sizes changed. This method takes their class rates as unchanged."
    elif not moved and not cells["identified"].all():
        found = "In some groups the data cannot tell the class rates."
    rate = "the class that moved most there"
    if len(findings.priors) == 2:
        rate = class_text(findings.label, shown_class(findings))
    cut = f" These are the {MOST_CELLS} that moved most." if count > MOST_CELLS else ""
    return [found, f"The rows are grouped by {_features(findings)}. Each line is a group's share of {rate}.{cut}"]


def _accuracy_change(findings: Findings) -> list[str]:
    mix, rates = (findings.accuracy_change[part].sum() for part in ("mix", "rates"))
    mix, rates = round(mix, 3), round(mix + rates, 3) - round(mix, 3)  # so that the printed figures add up
    inside = "the class rates inside the groups"
    if findings.shift.kind == "diffuse":
        inside = "changes inside the groups, of class rates and of other features"
    lead = "Accuracy" if findings.metrics["identified"].any() else "At a guess, accuracy"
    return [
        f"{lead} changes by {points(mix + rates)}: {points(mix)} from the mix of groups, "
        f"and {points(rates)} from {inside}.",
        "Mix lowers accuracy when a group where the model is weak grows, or one where it is strong shrinks. "
        "The bars are best guesses, in percentage points, and add up to the total.",
    ]


def _candidates(findings: Findings) -> list[str]:
    shift, candidates = findings.shift, findings.candidates
    found = f"The best explanation is {_features(findings)}." if shift.features else "No feature is needed."
    if shift.kind == "diffuse":
        found = "No set explains the whole shift." + (
            f" The closest is {_features(findings)}." if shift.features else ""
        )
    elif shift.near_ties:
        found += f" About as good: {'; '.join(_some(features) or 'no feature' for features in shift.near_ties)}."
    bars = (
        "each set's probability among them" if candidates["probability"].notna().all() else "scores: higher is better"
    )
    return [
        found,
        f"{len(candidates):,} sets of features were tried. The bars are {bars}. "
        "This shows where the data changed, not why.",
    ]


def _distributions(findings: Findings) -> list[str]:
    table = findings.distributions
    gaps = (table["fitted"] - table["target"]).abs().to_numpy()
    if not len(gaps):
        return []
    worst = table.iloc[int(np.argmax(gaps))]
    return [
        f"The largest gap here is {100 * gaps.max():.1f} points, "
        f"in {shortened(worst['feature'])} ({shortened(worst['level'])}).",
        "If the explanation is right, the source reweighted by it looks like the target: each blue mark sits at the "
        "end of its bar, up to chance.",
    ]


def _alternatives(findings: Findings) -> list[str]:
    subject, own, others = compared(findings)
    outside = int(((others < own["lower"]) | (others > own["upper"])).sum())
    found = (
        "All three fall inside",
        "One of three falls outside",
        "Two of three fall outside",
        "All three fall outside",
    )
    return [
        f"{found[outside]} this report's interval.",
        f"What {shortened(subject, 80)} would be under each simpler assumption. Where they differ, the choice of "
        "assumption matters.",
    ]
