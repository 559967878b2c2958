"""The monitor's HTML page."""

import numpy as np
import pandas as pd

from sjs_opt.monitor import text
from sjs_opt.monitor.charts import chart, charted
from sjs_opt.monitor.history import History
from sjs_opt.monitor.rules import FIRED, UNDECIDED
from sjs_opt.monitor.subjects import Subject
from sjs_opt.report.findings import Findings
from sjs_opt.report.page import render
from sjs_opt.report.sentences import headline, shortened
from sjs_opt.report.story import Check
from sjs_opt.report.text import number

MOST_CROSSED_PERIODS = 6


def monitor_page(history: History, latest: Findings | None) -> str:
    checks = []
    for alert in history.alerts:
        states = set(history.states_of(alert)["state"])
        state = "bad" if FIRED in states else "caution" if UNDECIDED in states else "good"
        checks.append(Check(state, f"{alert.text}:", text.alert_sentence(history, alert)))
    leading, (of_segments, worst) = text.leading(history), text.worst_segments(history)
    sections = {subject: _section(history, subject) for subject in charted(history)}
    shown = [subject for subject in sections if subject in leading or subject.quantity == "comparison"]
    tables = {}
    if history.in_sequence:
        tables[f"Table: all figures of {history.latest.name}"] = _all_figures(history)
    if history.latest.segments:
        tables[f"Table: {text.title(history, of_segments)}, segment by segment"] = _crossed(history, of_segments)
    return render(
        "monitor.html.jinja",
        history=history,
        noun=text.noun(history),
        headline=text.headline(history),
        latest=headline(latest) if latest else "",
        count=text.counted(history, len(history.periods)),
        checks=checks,
        sections=[sections.pop(subject) for subject in shown]
        + [_section(history, of_segments, name) for name in worst],
        more_sections=list(sections.values()),
        overview=text.overview(history, leading),
        tables=tables,
    )


def _section(history: History, subject: Subject, segment: str | None = None) -> tuple:
    title, sentence = text.title(history, subject), text.range_sentence(history, subject, segment)
    remark = _record(history, subject)
    if segment is not None:
        title = f"{title}: {shortened(segment)}"
        remark = f"One of the worst segments by {' and '.join(history.segment_columns)} in {history.latest.name}."
    return title, sentence[0].upper() + sentence[1:], remark, chart(history, subject, segment)


def _record(history: History, subject: Subject) -> str:
    """How the first estimates fared where every label has arrived since."""
    series = history.series(subject)
    whole = np.array([bool(each.whole and np.isclose(each.whole.labelled_rows, each.rows)) for each in history.periods])
    blind = text.revised(series) | (not history.uses_labels)
    judged = series[whole & blind].dropna(subset=["realised", "first_lower"])
    sentences = []
    if len(judged):
        inside = judged["realised"].between(judged["first_lower"] - 1e-9, judged["first_upper"] + 1e-9).sum()
        miss = (judged["first_estimate"] - judged["realised"]).abs().mean()
        sentences.append(
            f"The {'first estimate' if history.uses_labels else 'estimate'} was off by "
            f"{f'{100 * miss:.1f} points' if subject.is_share else number(miss)} on average, and its interval held "
            f"the realised value in {inside:,} of {text.counted(history, len(judged))} with all labels."
        )
    if series["realised"][~whole].notna().any():
        sentences.append("Where only some rows have labels, the realised value is that of those rows.")
    return " ".join(sentences)


def _all_figures(history: History) -> pd.DataFrame:
    rows = history.table[history.table["period"] == history.latest.name]
    columns = {
        "figure": [text.title(history, subject) for subject in history.subjects],
        "source": list(rows["source"].map(number)),
        "estimate": text.interval_texts(rows),
    }
    labelled = history.realised and rows["realised"].notna().any()
    return pd.DataFrame(columns | ({"realised": list(rows["realised"].map(number))} if labelled else {}))


def _crossed(history: History, subject: Subject) -> pd.DataFrame:
    """The segments, worst first, by the last few periods, latest first."""
    rows = history.segments.query("quantity == @subject.quantity and name == @subject.name")
    names = [period.name for period in history.periods if period.segments][::-1][:MOST_CROSSED_PERIODS]
    rows = rows[rows["period"].isin(names)]
    rows = rows.assign(text=text.interval_texts(rows))
    order = dict.fromkeys([*history.latest.segments, *rows["segment"]])
    table = rows.pivot(index="segment", columns="period", values="text").reindex(index=order, columns=names).fillna("-")
    if history.in_sequence:
        table.insert(0, "source", rows.groupby("segment")["source"].last().map(number), allow_duplicates=True)
    return table.reset_index(allow_duplicates=True)
