"""The finding in plain sentences."""

import numpy as np
import pandas as pd

from sjs_opt.report.findings import Findings

CANNOT_TELL = {
    "unsupported": "part of the target is unlike any source row",
    "rank-deficient": "the scores and features do not tell the classes apart",
    "outcome-feature": "a feature looks like an outcome that has not yet arrived",
    "scores-changed": "the target's scores do not follow its features",
    "rival-sets": "two sets of features fit equally well and disagree",
    "inseparable-classes": "the scores and features hardly tell some classes apart",
}
METRIC_NAMES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "log_loss": "Log loss",
    "brier": "Brier score",
}
LOSSES = ("log_loss", "brier")
MOST_NAME_LENGTH = 48


def headline(findings: Findings) -> str:
    return " ".join(headline_sentences(findings))


def headline_sentences(findings: Findings) -> list[str]:
    """What happened to the model and the classes, then what shifted."""
    sentences = [] if findings.metrics.empty else [_change("Accuracy", findings.metrics.loc["accuracy"])]
    name = shown_class(findings)
    sentences.append(_change(f"The share of {class_text(findings.label, name)}", findings.priors.loc[name]))
    return [*sentences, _cause(findings)]


def shown_class(findings: Findings) -> str:
    """The positive class, else the rarer of two, else the one whose share changed most."""
    priors = findings.priors
    if findings.positive is not None:
        return findings.positive
    if len(priors) == 2:
        return str(priors["source"].iloc[::-1].idxmin())
    return str((priors["estimate"] - priors["source"]).abs().fillna(0).idxmax())


def percents(*shares: float) -> list[str]:
    """With as many decimals as it takes to tell the shares apart, up to two. The last two are an interval."""
    for decimals in range(3):
        texts = [f"{100 * share:.{decimals}f}" for share in shares]
        if texts[-1] != texts[-2] and all(
            float(text) >= 10**-decimals * 3 or share < 5e-5 for text, share in zip(texts[:2], shares, strict=False)
        ):
            break
    return texts


def amounts(*values: float, share: bool = True) -> list[str]:
    """Values for people, the last two being an interval: shares in per cent, others to three decimals."""
    texts = [f"{text}%" for text in percents(*np.nan_to_num(values))] if share else [f"{own:.3f}" for own in values]
    return ["?" if np.isnan(value) else text for value, text in zip(values, texts, strict=True)]


def span(lower: str, upper: str) -> str:
    return f"{lower.rstrip('%')} to {upper.rstrip('%')}"


def shortened(text: str, most: int = MOST_NAME_LENGTH) -> str:
    """Both ends are kept, since long names often differ at the end alone."""
    return text if len(text) <= most else f"{text[: most // 2 - 2]}...{text[1 - most // 2 :]}"


def class_text(label: str, name: str, most: int = MOST_NAME_LENGTH) -> str:
    """As in "churned = yes", but "income >50K"."""
    return f"{shortened(label, most)} {'' if name.startswith(tuple('<>≤≥')) else '= '}{shortened(name, most)}"


def p_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def _change(subject: str, row: pd.Series) -> str:
    if not row["identified"] or row["upper"] - row["lower"] > 0.5:
        source, lower, upper = percents(row["source"], row["lower"], row["upper"])
        return f"{subject} is uncertain: it was {source}% and may now be anywhere between {lower}% and {upper}%."
    source, estimate, lower, upper = percents(*row[["source", "estimate", "lower", "upper"]])
    if row["lower"] <= row["source"] <= row["upper"]:
        return f"{subject} shows no clear change: it was {source}% and is now about {estimate}% ({lower} to {upper})."
    direction = "risen" if row["estimate"] > row["source"] else "fallen"
    return f"{subject} has probably {direction} from {source}% to {estimate}% ({lower} to {upper})."


def _cause(findings: Findings) -> str:
    shift, codes = findings.shift, [note.code for note in findings.warnings]
    features = joined([shortened(name) for name in shift.features])
    if not findings.priors["identified"].all() and (
        reasons := [CANNOT_TELL[code] for code in codes if code in CANNOT_TELL]
    ):
        return f"The data cannot tell more, because {joined(reasons)}."
    if "labels-disagree" in codes:
        return "The target's labels show a change that its features do not explain."
    if "poor-fit" in codes:
        return "But the target does not fit this method's assumption, so do not rely on these figures."
    if shift.kind == "diffuse":
        return "The shift is diffuse: no small set of features explains it." + (
            f" It is clearest in {features}." if features else ""
        )
    if shift.kind == "joint":
        return f"How {shortened(findings.label)} shifted depends on {features}.{_most_moved_cell(findings)}"
    if shift.kind == "covariate" and findings.method == "covariate":
        return f"The mix of {features} shifted. This method assumes that the class rates within it did not."
    if shift.kind == "covariate":
        return f"The mix of {features} shifted, with no clear change of the class rates within it."
    if shift.kind == "label":
        return "Only the classes' shares shifted."
    shown = pd.concat([findings.priors.loc[[shown_class(findings)]], findings.metrics[:1]])
    moved = ((shown["source"] < shown["lower"]) | (shown["source"] > shown["upper"])).any()
    return "But the evidence for any shift is weak." if moved else "No shift was found."


def _most_moved_cell(findings: Findings) -> str:
    """Among the cells whose rate clearly moved, the one that matters most."""
    cells = findings.cells
    if len(findings.priors) == 2:
        cells = cells[cells["class"] == shown_class(findings)]
    cells = cells[(cells["source_rate"] < cells["lower"]) | (cells["source_rate"] > cells["upper"])]
    if cells.empty:
        return ""
    row = cells.iloc[np.argmax((cells["target_rate"] - cells["source_rate"]).abs() * cells["target_rows"])]
    before, after = percents(row["source_rate"], row["target_rate"])
    direction = "rose" if row["target_rate"] > row["source_rate"] else "fell"
    cell, name = shortened(row["cell"], 2 * MOST_NAME_LENGTH), shortened(row["class"])
    return f" Where {cell}, the share of {name} {direction} from {before}% to {after}%."


def joined(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
