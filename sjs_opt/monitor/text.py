"""A history in sentences and one table."""

import pandas as pd

from sjs_opt.errors import listing
from sjs_opt.monitor.alerts import FIRED, UNDECIDED, Alert
from sjs_opt.monitor.history import History, Period
from sjs_opt.report.sentences import LOSSES, METRIC_NAMES, amounts, class_text, shortened, shown_class
from sjs_opt.report.text import number, text_table, wrapped

Quantity = tuple[str, str]


def leading(history: History) -> list[Quantity]:
    """What the alerts watch, then accuracy and the class of most interest."""
    watched = [(alert.quantity, alert.name) for alert in history.alerts]
    accuracy = [] if history.example.metrics.empty else [("metric", "accuracy")]
    return list(dict.fromkeys([*watched, *accuracy, ("prior", shown_class(history.example))]))


def title(history: History, quantity: Quantity) -> str:
    kind, name = quantity
    return METRIC_NAMES[name] if kind == "metric" else f"Share of {class_text(history.example.label, name)}"


def is_share(quantity: Quantity) -> bool:
    return quantity[0] == "prior" or quantity[1] not in LOSSES


def headline(history: History) -> str:
    states, count = history.states, len(history.periods)
    if not history.alerts:
        quantity = leading(history)[0]
        return f"{title(history, quantity)}: {range_sentence(history, quantity)}"
    fired, undecided = (states["period"][states["state"] == state].nunique() for state in (FIRED, UNDECIDED))
    if fired:
        return f"An alert fired in {fired:,} of {periods_text(count)}."
    return (
        f"No alert fired, but {undecided:,} of {periods_text(count)} {'is' if undecided == 1 else 'are'} undecided."
        if undecided
        else "All clear."
    )


def range_sentence(history: History, quantity: Quantity) -> str:
    series = history.series(*quantity)
    known = series[series["identified"] & history.sizeable]
    if known.empty:
        return "the data do not settle it in any period."
    low, high = (known.loc[place] for place in (known["estimate"].idxmin(), known["estimate"].idxmax()))
    source, least, most = amounts(low["source"], low["estimate"], high["estimate"], share=is_share(quantity))
    if len(known) == 1:
        return f"about {least} in {shortened(low['period'])}, against {source} in the source."
    lowest, highest = shortened(low["period"]), shortened(high["period"])
    return f"between {least} in {lowest} and {most} in {highest}, against {source} in the source."


def alert_sentence(history: History, alert: Alert) -> str:
    states, names = history.states_of(alert), pd.Series([shortened(period.name) for period in history.periods])
    parts = [f"{state} in {listing(names[states == state])}" for state in (FIRED, UNDECIDED) if (states == state).any()]
    return f"{'; '.join(parts) or 'clear in every period'}."


def periods_text(count: int) -> str:
    return f"{count:,} period{'s' * (count != 1)}"


def overview(history: History, quantities: list[Quantity]) -> pd.DataFrame:
    """A row of texts for each period."""
    periods = history.periods
    columns = [
        (history.column, [shortened(own.name) for own in periods]),
        ("rows", [f"{own.rows:,.0f}" for own in periods]),
    ]
    columns += [(shortened(alert.text), list(history.states_of(alert))) for alert in history.alerts]
    for kind, name in quantities:
        series = history.series(kind, name)
        texts = [
            "-"
            if pd.isna(row.lower)
            else f"{number(row.estimate)} ({number(row.lower)} to {number(row.upper)})" + "?" * (not row.identified)
            for row in series.itertuples()
        ]
        columns.append((name if kind == "metric" else f"prior:{shortened(name, 20)}", texts))
        if history.realised:
            columns.append(("realised", list(series["realised"].map(number))))
    columns.append(("shift", [_shift(period) for period in periods]))
    return pd.DataFrame([texts for _, texts in columns], index=[name for name, _ in columns]).T


def as_text(history: History, warnings: bool = True) -> str:
    quantities = leading(history)[: 1 if history.realised or history.alerts else 2]
    quantities = list(dict.fromkeys([*quantities, *((alert.quantity, alert.name) for alert in history.alerts)]))
    lines = [headline(history), *(f"{alert.text}: {alert_sentence(history, alert)}" for alert in history.alerts)]
    series = [history.series(*quantity) for quantity in quantities]
    sources = "; ".join(
        f"{title(history, own)} {number(table['source'][0])}" for own, table in zip(quantities, series, strict=True)
    )
    footer = f"In the source: {sources}. In brackets: {100 * history.example.level:g}% intervals."
    if any((~table["identified"] & table["lower"].notna()).any() for table in series):
        footer += " ? marks what the data do not identify."
    parts = ["\n".join(map(wrapped, lines)), text_table(overview(history, quantities)), wrapped(footer)]
    return "\n\n".join(parts + [wrapped(f"Note: {note.message}") for note in history.warnings if warnings])


def _shift(period: Period) -> str:
    if period.findings is None:
        return "no estimate"
    shift = period.findings.shift
    named = shift.features and shift.kind != "diffuse"
    return shortened(f"{shift.kind}: {', '.join(shift.features)}" if named else shift.kind, 32)
