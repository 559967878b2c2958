"""Findings as a few tables, for a terminal or a notebook."""

import re
import textwrap
from html import escape

import numpy as np
import pandas as pd

from sjs_opt.report.excerpts import MOST_SEGMENTS, shown_segments
from sjs_opt.report.findings import Findings
from sjs_opt.report.sentences import (
    class_text,
    deciding_metric,
    faulty,
    headline,
    p_text,
    shortened,
    shown_class,
)
from sjs_opt.report.story import doubt, verdict

WIDTH = 100
MOST_CELL_ROWS = 8


def as_text(findings: Findings, warnings: bool = True) -> str:
    parts = [
        wrapped(headline(findings)),
        *(text_table(table) for table in _tables(findings)),
        *map(wrapped, _footer(findings)),
    ]
    if warnings:
        parts.extend(wrapped(f"Note: {note.message}") for note in findings.warnings)
    return "\n\n".join(parts)


def as_html(findings: Findings) -> str:
    parts = [f"<p><strong>{escape(headline(findings))}</strong></p>"]
    parts.extend(table.to_html(index=False, border=0) for table in _tables(findings))
    parts.extend(
        f"<p>{escape(text)}</p>" for text in [*_footer(findings), *(note.message for note in findings.warnings)]
    )
    return "\n".join(parts)


def printable(text: str) -> str:
    """Users' text with its control characters spelt out, so that it cannot steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: repr(found[0])[1:-1], text)


def wrapped(text: str) -> str:
    return textwrap.fill(printable(text), WIDTH, break_long_words=False, break_on_hyphens=False)


def text_table(table: pd.DataFrame) -> str:
    """A table of texts: the first column to the left, the others to the right."""
    rows = [[printable(str(entry)) for entry in row] for row in [table.columns, *table.to_numpy()]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)


def number(value: float) -> str:
    return "-" if np.isnan(value) else f"{round(value, 3) + 0:,.3f}"


def _interval(row: pd.Series) -> str:
    return "-" if np.isnan(row["lower"]) else f"{number(row['lower'])} to {number(row['upper'])}"


def terms(findings: Findings) -> str:
    """The choices of the user's that the figures depend on."""
    diagnostics, found = findings.diagnostics, []
    if findings.threshold is not None:
        positive = class_text(findings.label, str(findings.positive))
        found.append(f"The model predicts {positive} from a score of {findings.threshold:g} up.")
    if diagnostics.sampling_weight:
        found.append(f"Rows are weighted by {shortened(diagnostics.sampling_weight)}.")
    if diagnostics.cluster:
        found.append(f"The intervals take rows with the same {shortened(diagnostics.cluster)} as dependent.")
    return " ".join(found)


def _tables(findings: Findings) -> list[pd.DataFrame]:
    """The errors are listed where the user has chosen a threshold or priced them."""
    interval = f"{100 * findings.level:g}% interval"
    tables = {"Class": findings.priors, "Metric": findings.metrics}
    if len(findings.priors) == 2 and (findings.threshold is not None or "value" in findings.metrics.index):
        names = [f"{shortened(label, 22)} -> {shortened(taken, 22)}" for label, taken in findings.confusion.index]
        tables["Class -> predicted"] = findings.confusion.set_axis(names)
    for title, (rows, _) in list(shown_segments(findings).items())[:1]:
        cut = f" (the first {MOST_SEGMENTS} of {len(rows)})" if len(rows) > MOST_SEGMENTS else ""
        tables[f"{title} by segment{cut}"] = rows.head(MOST_SEGMENTS)
    leads = findings.comparison.loc[findings.comparison.index.isin((deciding_metric(findings), "roc_auc"), "metric")]
    tables["Challenger less the model"] = leads.set_axis([f"{name}: {metric}" for name, metric in leads.index])
    texts = [_estimates(title, table, interval) for title, table in tables.items() if len(table)]
    return [*texts, _cell_table(findings, interval)] if findings.shift.features and not faulty(findings) else texts


def _estimates(title: str, table: pd.DataFrame, interval: str) -> pd.DataFrame:
    rows = [
        (
            shortened(str(name)),
            number(row["source"]),
            number(row["estimate"]),
            _interval(row),
            "yes" if row["identified"] else "no",
        )
        for name, row in table.iterrows()
    ]
    texts = pd.DataFrame(rows, columns=[title, "source", "target", interval, "identified"])
    return texts.iloc[:, :-1] if (table["identified"] | table["lower"].isna()).all() else texts


def _cell_table(findings: Findings, interval: str) -> pd.DataFrame:
    """One class's rates, in the cells where its share of all rows moved most."""
    name, diagnostics = shown_class(findings), findings.diagnostics
    cells = findings.cells[findings.cells["class"] == name]
    before, after = cells["source_rows"] / diagnostics.source_rows, cells["target_rows"] / diagnostics.target_rows
    moved = (after - before).abs() + (after * (cells["target_rate"] - cells["source_rate"]).abs()).fillna(0)
    rows = [
        (
            shortened(row["cell"]),
            f"{before[place]:.0%} -> {after[place]:.0%}",
            f"{number(row['source_rate'])} -> {number(row['target_rate'])}",
            _interval(row),
        )
        for place, row in cells.loc[moved.nlargest(MOST_CELL_ROWS).index].iterrows()
    ]
    title = "Cell" if len(cells) == len(rows) else f"Cell (the {len(rows)} of {len(cells):,} that moved most)"
    return pd.DataFrame(rows, columns=[title, "rows", f"rate of {class_text(findings.label, name, 16)}", interval])


def _footer(findings: Findings) -> list[str]:
    shift, diagnostics, trust = findings.shift, findings.diagnostics, verdict(findings)
    ties = "; ".join(", ".join(features) or "no feature" for features in shift.near_ties)
    labelled = f", {diagnostics.target_labels:,.0f} of them labelled" if diagnostics.target_labels else ""
    facts = [
        f"Shift: {shift.kind} (test of fit: {p_text(shift.fit_p_value)}).",
        ties and f"Fitting about as well: {ties}.",
        f"Rows: {diagnostics.source_rows:,.0f} source, {diagnostics.target_rows:,.0f} target{labelled}.",
        terms(findings),
        f"Method {method(findings)}.",
    ]
    return [f"{trust.title} {trust.detail} {doubt(findings)}", " ".join(filter(None, facts))]


def method(findings: Findings) -> str:
    solver, gap = findings.diagnostics.solver, findings.diagnostics.optimality_gap
    return findings.method if solver == "none" else f"{findings.method}, solver {solver}, optimality gap {gap:.1g}"
