"""The monitor's figures and HTML page."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sjs_opt.monitor import text
from sjs_opt.monitor.alerts import FIRED, UNDECIDED
from sjs_opt.monitor.history import History
from sjs_opt.monitor.text import Quantity
from sjs_opt.report import drawing
from sjs_opt.report.drawing import ALARM, BAND, DOT, DOUBT, GRID, INK, SECOND, SOURCE, TARGET, Row, Style, swatch
from sjs_opt.report.excerpts import MOST_CLASSES
from sjs_opt.report.page import render
from sjs_opt.report.sentences import amounts, headline, shortened, span
from sjs_opt.report.story import Check
from sjs_opt.report.text import printable

MOST_NAMED_GROUPS = 30
CROSS: Style = {"marker": "x", "markersize": 6, "markeredgewidth": 1.5, "color": INK}
MARKS = {
    "estimate": DOT,
    UNDECIDED: {**DOT, "marker": "D", "color": SECOND, "markerfacecolor": "white", "markeredgewidth": 1.4},
    FIRED: {**DOT, "marker": "s", "color": ALARM},
}
SOURCE_LINE: Style = {"color": SOURCE, "linestyle": ":", "linewidth": 1.3}
THRESHOLD_LINE: Style = {"color": ALARM, "linestyle": "--", "linewidth": 1}


def figures(history: History) -> dict[str, Figure]:
    return {(name if kind == "metric" else f"prior:{name}"): own for (kind, name), own in _figures(history).items()}


def monitor_page(history: History) -> str:
    drawn, leading = _figures(history), text.leading(history)
    checks = []
    for alert in history.alerts:
        states = history.states_of(alert)
        state = "bad" if FIRED in states else "caution" if UNDECIDED in states else "good"
        checks.append(Check(state, f"{alert.text}:", text.alert_sentence(history, alert)))
    charts = []
    for quantity, figure in drawn.items():
        sentence = text.range_sentence(history, quantity)
        charts.append(
            (text.title(history, quantity), sentence[0].upper() + sentence[1:], _record(history, quantity), figure)
        )
    return render(
        "monitor.html.jinja",
        history=history,
        headline=text.headline(history),
        latest=headline(history.example) if history.latest.start or history.latest.follows else "",
        periods=text.periods_text(len(history.periods)),
        checks=checks,
        charts=charts[: len(leading)],
        more_charts=charts[len(leading) :],
        overview=text.overview(history, leading),
    )


def _record(history: History, quantity: Quantity) -> str:
    """How the intervals fared where every label has arrived."""
    if not history.realised:
        return ""
    series = history.series(*quantity)
    whole = np.array([np.isclose(own.labelled_rows, own.rows) for own in history.periods])
    judged = series[whole].dropna(subset=["realised", "lower"])
    inside = int(judged["realised"].between(judged["lower"] - 1e-9, judged["upper"] + 1e-9).sum())
    record = f"The interval held the realised value in {inside:,} of {text.periods_text(len(judged))} with all labels. "
    partial = "Where only some rows have labels, the realised value is that of those rows."
    return record * bool(len(judged)) + partial * bool(series["realised"][~whole].notna().any())


def _figures(history: History) -> dict[Quantity, Figure]:
    example = history.example
    priors = history.table[history.table["quantity"] == "prior"]
    moved = (priors["estimate"] - priors["source"]).abs().fillna(0).groupby(priors["name"], sort=False).max()
    classes = moved.nlargest(MOST_CLASSES).index if len(moved) > 2 else []
    others = [("metric", name) for name in example.metrics.index] + [("prior", name) for name in classes]
    with drawing.plain_style():
        return {own: _chart(history, own) for own in dict.fromkeys([*text.leading(history), *others])}


def _chart(history: History, quantity: Quantity) -> Figure:
    """Periods run from left to right. A few groups that form no sequence stand one under another."""
    series, share = history.series(*quantity), text.is_share(quantity)
    alerts = [alert for alert in history.alerts if (alert.quantity, alert.name) == quantity]
    marks = np.full(len(series), "estimate", dtype=object)
    for state in (UNDECIDED, FIRED):
        for alert in alerts:
            marks[history.states_of(alert) == state] = state
    points = [(series["estimate"].where(marks == name), name, mark) for name, mark in MARKS.items()]
    points += [(series["realised"], "realised", CROSS)] if history.realised else []
    rules = [
        (series["source"][0], "source", SOURCE_LINE),
        *((own.threshold, "threshold", THRESHOLD_LINE) for own in alerts),
    ]
    known = series["identified"] | series["lower"].isna()
    legend = {name: mark for values, name, mark in points if values.notna().any()}
    legend |= {f"{100 * history.example.level:g}% interval": swatch(BAND)}
    legend |= ({} if known.all() else {"not identified": swatch(DOUBT)}) | {name: line for _, name, line in rules}
    limits = _limits(series[history.sizeable | (marks == FIRED)], [value for value, _, _ in rules], share)
    lower, upper = (series[end].clip(*limits) for end in ("lower", "upper"))
    colours = list(np.where(known, BAND, DOUBT))

    if len(series) <= MOST_NAMED_GROUPS and not any(own.follows or own.start for own in history.periods):
        axes, places = drawing.row_chart([_row(row, share) for _, row in series.iterrows()], limits, legend, share)
        axes.hlines(places, lower, upper, colors=colours, linewidth=10, zorder=1)
        for value, _, line in rules:
            axes.vlines(np.full(len(places), value), places - 7, places + 7, **line)
        for values, _, mark in points:
            axes.plot(values, places, linestyle="", **mark)
        return drawing.figure_of(axes)

    axes, places = _time_axes(history, limits, legend, share)
    axes.bar(places, upper - lower, 1, lower, color=colours, linewidth=0)
    joined = np.full(places[-1] + 1, np.nan)
    joined[places] = series["estimate"]
    axes.plot(joined, color=TARGET, linewidth=1)
    for value, _, line in rules:
        axes.axhline(value, **line)
    for values, _, mark in points:
        size = np.clip(280 / len(joined), 2, 6)
        axes.plot(places, values, linestyle="", **{**mark, "markersize": size, "markeredgewidth": size / 4.5})
    return drawing.figure_of(axes)


def _limits(series: pd.DataFrame, rules: list[float], share: bool) -> tuple[float, float]:
    """A tiny period or a very wide interval may run off the chart, so that it does not flatten the others."""
    widths = series["upper"] - series["lower"]
    usual = series[widths <= 4 * widths.median()]
    values = np.concatenate(
        [rules, series.filter(["estimate", "realised"]).to_numpy().ravel(), usual["lower"], usual["upper"]]
    )
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if len(values) else (0, 1)
    margin = max(0.08 * (high - low), 0.1 * min(high, 0.2), 1e-3)
    return max(low - margin, -margin / 4), min(high + margin, 1 + margin / 4 if share else np.inf)


def _row(row: pd.Series, share: bool) -> Row:
    estimate, lower, upper = amounts(row["estimate"], row["lower"], row["upper"], share=share)
    return Row(row["period"], "no estimate" if np.isnan(row["lower"]) else f"{estimate} ({span(lower, upper)})")


def _time_axes(
    history: History, limits: tuple[float, float], legend: dict[str, Style], share: bool
) -> tuple[Axes, np.ndarray]:
    places = np.cumsum([0, *(1 if own.follows else 2 for own in history.periods[1:])])
    names = [shortened(printable(own.name.split(" to ")[0] if own.start else own.name), 16) for own in history.periods]
    axes = drawing.frame(150, legend, left=46)
    axes.set(xlim=(-0.5, places[-1] + 0.5), ylim=limits, axisbelow=True)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(drawing.percent_tick if share else drawing.plain_tick)
    axes.grid(axis="y", color=GRID)
    room, shown = (max(map(len, names)) + 2) / 48 * (places[-1] + 1), [0]
    for number, place in enumerate(places):
        if place - places[shown[-1]] >= room and places[-1] + 0.5 - place >= room / 4:
            shown.append(number)
    axes.set_xticks(places[shown], [names[number] for number in shown], parse_math=False)
    axes.tick_params("x", length=3, color=SOURCE)
    return axes, places
