"""The finding in plain sentences."""

import re

import numpy as np
import pandas as pd

from sjs_opt.errors import listing
from sjs_opt.report.findings import ROW, Findings
from sjs_opt.report.segments import RARE, ranked_rows

# Faults of the data that leave the answer open.
FAULTS = {
    "scores-changed": "The scores changed on their own, as those of a retrained model would.",
    "outcome-feature": "A feature looks like an outcome that has not yet arrived.",
}
CANNOT_TELL = {
    "unsupported": "part of the target is unlike any source row",
    "rank-deficient": "the scores and features do not tell the classes apart",
    "rival-sets": "two sets of features fit equally well and disagree",
    "inseparable-classes": "the scores and features hardly tell some classes apart",
}
MONEY = "Payoff per row"
# Any other metric goes by its own name, as a plain number of which neither more nor less is called better.
SHARES = ("accuracy", "balanced_accuracy", "precision", "recall", "specificity", "f1", "roc_auc", "average_precision")
LOSSES = ("log_loss", "brier")
METRIC_NAMES = {name: name.replace("_", " ").capitalize() for name in (*SHARES, *LOSSES)}
METRIC_NAMES |= {"f1": "F1", "roc_auc": "ROC AUC", "brier": "Brier score", "value": MONEY}
# A metric that would not lead the headline joins it if it clearly fell by this much.
NOTABLE_FALL = 0.05
MOST_NAME_LENGTH = 48
NUMBERS = ROW[:-1]


def headline(findings: Findings) -> str:
    return " ".join(headline_sentences(findings))


def headline_sentences(findings: Findings) -> list[str]:
    """A fault of the data; what happened to the model and the classes; what shifted; the owner's other questions."""
    codes = {note.code for note in findings.warnings}
    sentences = [
        _broken(findings),
        *(text for code, text in FAULTS.items() if code in codes),
        *(_change(subject, row, subject != MONEY) for subject, row in leading(findings).items()),
        _cause(findings),
        _worst_segment(findings),
        _best_challenger(findings),
    ]
    return list(filter(None, sentences))


def leading(findings: Findings) -> dict[str, pd.Series]:
    """The figures that matter most, by title: money, then those that clearly changed, then the rest."""
    metrics, name = findings.metrics, shown_class(findings)
    share = findings.priors.loc[[name]].set_axis([f"The share of {class_text(findings.label, name)}"])
    table = share if metrics.empty else pd.concat([_leading_metrics(findings), share])
    table = table.iloc[np.argsort(clear_change(table).to_numpy() == 0, kind="stable")]
    money = {MONEY: metrics.loc["value"]} if "value" in metrics.index else {}
    return money | {str(title): row for title, row in table.iterrows()}


def _leading_metrics(findings: Findings) -> pd.DataFrame:
    """Accuracy; but precision and recall where a class is rare, or the one that fell much further than accuracy."""
    metrics, about = findings.metrics, findings.positive
    accuracy = metrics.loc[["accuracy"]].rename(metric_name)
    if len(findings.priors) == 2 and len(findings.by_class):
        about = shown_class(findings)
        metrics = findings.by_class.loc[about]
    rates = metrics.loc[["precision", "recall"]].dropna(subset="upper")
    rates = rates.iloc[np.argsort(clear_change(rates).to_numpy(), kind="stable")]
    if about is None:
        rates = rates.rename("Mean {} of the classes".format)
    else:
        rates = rates.rename(lambda rate: f"{metric_name(rate)} for {class_text(findings.label, about)}")
    if len(rates) and dominant_class(findings) is not None:
        return pd.concat([rates, accuracy[clear_change(accuracy) < -NOTABLE_FALL]])
    fell = clear_change(rates) < min(clear_change(accuracy).iloc[0], 0) - NOTABLE_FALL
    return pd.concat([accuracy, rates[fell][:1]])


def clear_change(table: pd.DataFrame) -> pd.Series:
    """Each row's change from the source, or zero where the interval allows none."""
    clear = (table["source"] < table["lower"]) | (table["source"] > table["upper"])
    return (table["estimate"] - table["source"]).where(clear, 0.0).fillna(0.0)


def dominant_class(findings: Findings) -> str | None:
    """The class that makes all others rare: in the source, or clearly in the target."""
    shares = findings.priors[["source", "lower"]].max(axis=1)
    return str(shares.idxmax()) if shares.max() > 1 - RARE else None


def shown_class(findings: Findings) -> str:
    """Of the classes that do not dominate: the positive one, else the rarer of two, else the one that changed most."""
    priors = findings.priors[findings.priors.index != dominant_class(findings)]
    if findings.positive is not None and findings.positive in priors.index:
        return findings.positive
    if len(findings.priors) == 2:
        return str(priors["source"].iloc[::-1].idxmin())
    return str((priors["estimate"] - priors["source"]).abs().fillna(0).idxmax())


def deciding_metric(findings: Findings) -> str:
    """That by which a challenger is better or worse."""
    if "value" in findings.comparison.index.unique("metric"):
        return "value"
    return "accuracy" if dominant_class(findings) is None else "f1"


def faulty(findings: Findings) -> bool:
    """Whether a fault of the data, rather than a shift, is the finding."""
    return not findings.priors["identified"].all() and any(note.code in FAULTS for note in findings.warnings)


def metric_name(name: str) -> str:
    return METRIC_NAMES.get(name, name.replace("_", " ").capitalize())


def in_sentence(title: str) -> str:
    return title if title.startswith(("F1", "ROC", "Brier")) else title[:1].lower() + title[1:]


def percents(*shares: float) -> list[str]:
    """With up to two decimals: enough for a small share, and for the gap between the last two, an interval."""
    least = min([1, *(share / 5 for share in shares[:2] if share >= 5e-5), abs(shares[-1] - shares[-2]) / 1.5])
    decimals = 0 if least >= 0.01 else 1 if least >= 0.001 else 2
    return [f"{100 * share:.{decimals}f}" for share in shares]


def amounts(*values: float, share: bool = True) -> list[str]:
    """Values for people, the last two being an interval: shares in per cent, others to three digits or more."""
    finite = np.nan_to_num(values, posinf=0, neginf=0)
    if share:
        texts = [f"{text}%" for text in percents(*finite)]
    else:
        scale = min(np.abs(finite).max(), 100 * abs(finite[-1] - finite[-2]) or np.inf) or 1
        decimals = int(np.clip(2 - np.floor(np.log10(scale)), None, 9))
        texts = [f"{round(value, decimals) + 0:,.{max(decimals, 0)}f}" for value in finite]
    return [text if np.isfinite(value) else "?" for value, text in zip(values, texts, strict=True)]


def differences(*changes: float) -> list[str]:
    """Differences of shares, in points."""
    return [
        "?" if np.isnan(change) else f"{round(100 * change, 1) + 0:+.1f}".replace("+0.0", "0.0") for change in changes
    ]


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


def _broken(findings: Findings) -> str:
    """Each note quotes its feature first."""
    messages = [note.message for note in findings.warnings if note.code == "broken-feature"]
    names = [shortened(found[0]) for message in messages if (found := re.search(r"(['\"]).*?\1", message))]
    if len(names) == 1:
        return f"The feature {names[0]} looks broken in the target."
    return f"The features {listing(names)} look broken in the target." if names else ""


def _change(subject: str, row: pd.Series, share: bool) -> str:
    source, estimate, lower, upper = amounts(*row[NUMBERS], share=share)
    was = "" if np.isnan(row["source"]) else f"was {source} and "
    if "?" in (lower, upper):
        return f"{subject} is unknown: the data set no bound on it."
    clear = row["source"] < row["lower"] or row["source"] > row["upper"]
    moved = f"{subject} has probably {'risen' if row['lower'] > row['source'] else 'fallen'} from {source} to"
    if not row["identified"] or (share and row["upper"] - row["lower"] > 0.5):
        between = f"anywhere between {lower} and {upper}."
        return f"{moved} {between}" if clear else f"{subject} is uncertain: it {was}may now be {between}"
    now = f"{estimate} ({span(lower, upper)})"
    if not was:
        return f"{subject} is now about {now}."
    return f"{moved} {now}." if clear else f"{subject} shows no clear change: it {was}is now about {now}."


def _cause(findings: Findings) -> str:
    shift, codes = findings.shift, [note.code for note in findings.warnings]
    features = joined([shortened(name) for name in shift.features])
    if faulty(findings):
        return "The ranges span the explanations that the data allow."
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
    if {*FAULTS, "broken-feature"} & set(codes):
        return "No other shift was found."
    moved = clear_change(pd.DataFrame(list(leading(findings).values()))).any()
    return "But the evidence for any shift is weak." if moved else "No shift was found."


def _worst_segment(findings: Findings) -> str:
    if findings.segments.empty:
        return ""
    metric, rows = ranked_rows(findings.segments)
    if metric is None or not clear_change(rows).iloc[0] < 0:
        return ""
    subject = f"In the segment '{shortened(rows.index[0])}', {in_sentence(metric_name(metric))}"
    return _change(subject, rows.iloc[0], metric in SHARES)


def _best_challenger(findings: Findings) -> str:
    if findings.comparison.empty:
        return ""
    metric = deciding_metric(findings)
    rows, title = findings.comparison.xs(metric, level="metric"), in_sentence(metric_name(metric))
    if not (rows["lower"] > 0).any():
        return f"No challenger has a clearly higher {title}."
    name = rows["estimate"].where(rows["lower"] > 0).fillna(0).idxmax()
    values = rows.loc[name, NUMBERS[1:]]
    texts, unit = (differences(*values), " points") if metric in SHARES else (amounts(*values, share=False), "")
    gain, lower, upper = (text.lstrip("+") for text in texts)
    return f"The challenger '{shortened(str(name))}' would raise {title} by {gain}{unit} ({lower} to {upper})."


def _most_moved_cell(findings: Findings) -> str:
    """Among the cells whose rate clearly moved, the one that matters most."""
    cells = findings.cells
    if len(findings.priors) == 2:
        cells = cells[cells["class"] == shown_class(findings)]
    cells = cells[(cells["source_rate"] < cells["lower"]) | (cells["source_rate"] > cells["upper"])]
    if cells.empty or len(findings.segments):  # the user's own segments say it better
        return ""
    row = cells.iloc[np.argmax((cells["target_rate"] - cells["source_rate"]).abs() * cells["target_rows"])]
    before, after = percents(row["source_rate"], row["target_rate"])
    direction = "rose" if row["target_rate"] > row["source_rate"] else "fell"
    cell, name = shortened(row["cell"], 2 * MOST_NAME_LENGTH), class_text(findings.label, row["class"])
    return f" Where {cell}, the share of {name} {direction} from {before}% to {after}%."


def joined(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
