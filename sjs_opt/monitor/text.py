"""A history in sentences and one table."""

import numpy as np
import pandas as pd

from sjs_opt.errors import listing
from sjs_opt.monitor.history import History
from sjs_opt.monitor.period import Period
from sjs_opt.monitor.rules import FIRED, UNDECIDED, Alert
from sjs_opt.monitor.subjects import Subject
from sjs_opt.report.findings import ROW
from sjs_opt.report.segments import RARE
from sjs_opt.report.sentences import amounts, class_text, differences, metric_name, shortened, span
from sjs_opt.report.text import number, text_table, wrapped

MOST_NAMED_SEGMENTS = 3


def noun(history: History) -> str:
    return "period" if history.in_sequence else "segment"


def counted(history: History, count: int) -> str:
    return f"{count:,} {noun(history)}{'s' * (count != 1)}"


def class_moves(history: History) -> pd.Series:
    """The furthest that each class's share has been from the source's."""
    priors = history.table[history.table["quantity"] == "prior"]
    return (priors["estimate"] - priors["source"]).abs().fillna(0).groupby(priors["name"], sort=False).max()


def main_subjects(history: History) -> list[Subject]:
    """Money if given; accuracy, or precision and recall where a class is rare; and the class of most interest."""
    priors = history.table[history.table["quantity"] == "prior"]
    shares = (priors["source"] * priors["rows"]).groupby(priors["name"], sort=False).sum()
    shown = history.about["positive"] or (shares[::-1].idxmin() if len(shares) == 2 else class_moves(history).idxmax())
    metrics = ["value", *(["precision", "recall"] if shares.max() > (1 - RARE) * shares.sum() else ["accuracy"])]
    wanted = [*(Subject("metric", (name,)) for name in metrics), Subject("prior", (shown,))]
    return [subject for subject in wanted if subject in history.subjects]


def leading(history: History) -> list[Subject]:
    """What the alerts watch comes first."""
    watched = [alert.subject for alert in history.alerts if not alert.of_segments]
    return list(dict.fromkeys([*watched, *main_subjects(history)]))


def worst_segments(history: History) -> tuple[Subject, list[str]]:
    """The few of the latest period that are worst under the first alert on segments, or else in the main subject."""
    if alert := next((alert for alert in history.alerts if alert.of_segments), None):
        return alert.subject, history.watched(alert, history.latest)[:MOST_NAMED_SEGMENTS]
    return main_subjects(history)[0], list(history.latest.segments)[:MOST_NAMED_SEGMENTS]


def title(history: History, subject: Subject) -> str:
    label, (first, *_), last = history.about["label"], subject.place, subject.place[-1]
    metric = metric_name(last)
    return {
        "prior": f"Share of {class_text(label, first)}",
        "metric": metric,
        "by_class": f"{metric} for {class_text(label, first)}",
        "confusion": f"Share with {class_text(label, first)}, predicted {shortened(last)}",
        "comparison": f"{metric}: lead of {shortened(first)}",
    }[subject.quantity]


def headline(history: History) -> str:
    states = history.states
    if not history.alerts:
        subject = leading(history)[0]
        return f"{title(history, subject)}: {range_sentence(history, subject)}"
    fired, undecided = (states["period"][states["state"] == state].nunique() for state in (FIRED, UNDECIDED))

    def some(count: int) -> str:
        total = len(history.periods)
        return shortened(history.latest.name) if total == 1 else f"{count:,} of {counted(history, total)}"

    if fired and history.reported is not None:
        if history.newly_fired:
            return f"An alert fired in {listing(map(shortened, reversed(history.newly_fired)), 3)}."
        return f"No new alert. One fired earlier, in {some(fired)}."
    if fired:
        return f"An alert fired in {some(fired)}."
    if undecided:
        return f"No alert fired, but {some(undecided)} {'is' if undecided == 1 else 'are'} undecided."
    return "All clear."


def range_sentence(history: History, subject: Subject, segment: str | None = None) -> str:
    series = history.series(subject, segment)
    known = series[series["identified"] & history.sizeable]
    if known.empty:
        return f"the data do not settle it in any {noun(history)}."
    low, high = (known.loc[place] for place in (known["estimate"].idxmin(), known["estimate"].idxmax()))
    before, after, least, most = written(subject, low["source"], high["source"], low["estimate"], high["estimate"])
    lowest, highest = (f"{value} in {shortened(row['period'])}" for value, row in ((least, low), (most, high)))
    against = "" if np.isnan(low["source"]) else f", against {before} in the source"
    sentence = f"about {lowest}{against}." if len(known) == 1 else f"between {lowest} and {highest}{against}."
    if known["source"].nunique(dropna=False) > 1:
        sentence = f"between {lowest} ({before} in the source) and {highest} ({after})."
    unknown = series["period"][~series["identified"] & series["lower"].notna() & history.sizeable]
    return sentence + f" The data do not settle it in {listing(map(shortened, unknown[::-1]), 3)}." * bool(len(unknown))


def written(subject: Subject, *values: float) -> list[str]:
    """The last two values are told apart."""
    if subject.quantity == "comparison" and subject.is_share:
        return [f"{text} points" for text in differences(*values)]
    return amounts(*values, share=subject.is_share)


def with_interval(subject: Subject, row: pd.Series) -> str:
    estimate, lower, upper = written(subject, row["estimate"], row["lower"], row["upper"])
    return "no estimate" if np.isnan(row["lower"]) else f"{estimate} ({span(lower, upper).replace(' points', '')})"


def alert_sentence(history: History, alert: Alert) -> str:
    """The latest periods and the worst segments are named first."""
    states = history.states_of(alert).iloc[history.order]
    names = states["period"].map(shortened)
    if alert.of_segments:
        names += [f" ({shortened(name)})" if isinstance(name, str) else "" for name in states["segment"]]
    states = states.assign(name=names)[:: -1 if history.in_sequence else 1]
    found = {state: states[states["state"] == state] for state in (FIRED, UNDECIDED)}
    parts = [f"{state} in {listing(rows['name'])}" for state, rows in found.items() if len(rows)]
    sentence = f"{'; '.join(parts) or f'clear in every {noun(history)}'}."
    for row in states.dropna(subset="labels_needed")[:1].itertuples():
        sentence += f" About {row.labels_needed:,.0f} more random labels would settle {row.name}."
    return sentence


def segments_sentence(history: History) -> str:
    latest, (subject, names), worst = history.latest, worst_segments(history), []
    for name in names:
        row = pd.Series(latest.segments[name].figures.columns[:, history.subjects.index(subject)], ROW)
        source, *_ = written(subject, row["source"], row["lower"], row["upper"])
        worst.append(f"{shortened(name)} {with_interval(subject, row)}, from {source}")
    return f"{title(history, subject)} in the worst segments of {shortened(latest.name)}: {'; '.join(worst)}."


def overview(history: History, subjects: list[Subject], detailed: int | None = None) -> pd.DataFrame:
    """A row of texts for each period. The `detailed` first subjects come with what the labels then showed."""
    periods = history.periods
    columns = [
        (history.column, [shortened(period.name) for period in periods]),
        ("rows", [f"{period.rows:,.0f}" for period in periods]),
    ]
    columns += [(shortened(alert.text), list(history.states_of(alert)["state"])) for alert in history.alerts]
    for subject in subjects:
        series = history.series(subject)
        if not history.in_sequence:
            columns.append(("source", list(series["source"].map(number))))
        columns.append((shortened(subject.text, 26), interval_texts(series)))
        if subject not in subjects[:detailed]:
            continue
        if revised(series).any():
            columns.append(("first", list(series["first_estimate"].map(number))))
        if history.realised:
            columns.append(("realised", list(series["realised"].map(number))))
    columns.append(("shift", [_shift(period) for period in periods]))
    return pd.DataFrame([texts for _, texts in columns], index=[name for name, _ in columns]).T.iloc[history.order]


def revised(series: pd.DataFrame) -> pd.Series:
    return (series["first_estimate"] - series["estimate"]).abs() > 1e-9


def interval_texts(table: pd.DataFrame) -> list[str]:
    texts = []
    for row in table.itertuples():
        estimate, lower, upper = map(number, (row.estimate, row.lower, row.upper))
        known = estimate if lower == upper else f"{estimate} ({lower} to {upper})"
        texts.append("-" if np.isnan(row.lower) else known + "?" * (not row.identified))
    return texts


def as_text(history: History, warnings: bool = True) -> str:
    subjects = leading(history)[: 1 if history.realised or history.alerts else 2]
    subjects = list(dict.fromkeys([*subjects, *(alert.subject for alert in history.alerts if not alert.of_segments)]))
    lines = [headline(history), *(f"{alert.text}: {alert_sentence(history, alert)}" for alert in history.alerts)]
    lines += [segments_sentence(history)] if history.latest.segments else []
    series = {subject: history.series(subject) for subject in subjects}
    sources = (f"{title(history, subject)} {number(rows['source'][0])}" for subject, rows in series.items())
    footer = f"In the source: {'; '.join(sources)}. " if history.in_sequence else "The worst come first. "
    footer += f"In brackets: {100 * history.about['level']:g}% intervals."
    if revised(series[subjects[0]]).any():
        meaning = f"without the {noun(history)}'s own labels" if history.reported is None else "of the first run"
        footer += f" The first estimate is that {meaning}."
    if any((~rows["identified"] & rows["lower"].notna()).any() for rows in series.values()):
        footer += " ? marks what the data do not identify."
    parts = ["\n".join(map(wrapped, lines)), text_table(overview(history, subjects, detailed=1)), wrapped(footer)]
    return "\n\n".join(parts + [wrapped(f"Note: {note.message}") for note in history.warnings if warnings])


def _shift(period: Period) -> str:
    if period.whole is None:
        return "no estimate"
    kind, features = period.whole.shift["kind"], period.whole.shift["features"]
    return shortened(f"{kind}: {', '.join(features)}" if features and kind != "diffuse" else kind, 32)
