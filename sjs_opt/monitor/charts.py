"""The monitor's figures."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sjs_opt.monitor import text
from sjs_opt.monitor.history import History
from sjs_opt.monitor.rules import FIRED, UNDECIDED, Alert
from sjs_opt.monitor.subjects import Subject
from sjs_opt.report import drawing
from sjs_opt.report.drawing import ALARM, BAND, DOT, DOUBT, GRID, INK, SECOND, SOURCE, TARGET, Row, Style, swatch
from sjs_opt.report.excerpts import MOST_CLASSES
from sjs_opt.report.segments import ranking_metric
from sjs_opt.report.sentences import shortened
from sjs_opt.report.text import printable

MOST_NAMED_SEGMENTS = 30
CROSS: Style = {"marker": "x", "markersize": 6, "markeredgewidth": 1.5, "color": INK}
FIRST: Style = {**DOT, "color": SOURCE, "markerfacecolor": "white", "markeredgewidth": 1.4}
MARKS = {
    "estimate": DOT,
    UNDECIDED: {**DOT, "marker": "D", "color": SECOND, "markerfacecolor": "white", "markeredgewidth": 1.4},
    FIRED: {**DOT, "marker": "s", "color": ALARM},
}
SOURCE_LINE: Style = {"color": SOURCE, "linestyle": ":", "linewidth": 1.3}
THRESHOLD_LINE: Style = {"color": ALARM, "linestyle": "--", "linewidth": 1}


def figures(history: History) -> dict[str, Figure]:
    drawn = {subject.text: chart(history, subject) for subject in charted(history)}
    subject, names = text.worst_segments(history)
    return drawn | {f"segment:{name}": chart(history, subject, name) for name in names}


def charted(history: History) -> list[Subject]:
    """The leading subjects, then all metrics, the classes that moved most, and the challengers' main lead."""
    moved, main = text.class_moves(history), ranking_metric(history.table)
    classes = [Subject("prior", (name,)) for name in moved.nlargest(MOST_CLASSES).index if len(moved) > 2]
    metrics = [subject for subject in history.subjects if subject.quantity == "metric"]
    leads = [each for each in history.subjects if each.quantity == "comparison" and each.place[1] == main]
    return list(dict.fromkeys([*text.leading(history), *metrics, *classes, *leads]))


def chart(history: History, subject: Subject, segment: str | None = None) -> Figure:
    """Periods run from left to right. Segments stand one under another, the worst first."""
    series = history.series(subject, segment)
    alerts = [each for each in history.alerts if each.subject == subject and each.of_segments == (segment is not None)]
    series["mark"] = [_mark(alerts, row.lower, row.upper) for row in series.itertuples()]
    series.loc[~text.revised(series), ["first_estimate", "first_lower", "first_upper"]] = np.nan
    series["sizeable"] = history.sizeable
    if not history.in_sequence:
        series = series.iloc[history.order[:MOST_NAMED_SEGMENTS]]
    points = [(series["first_estimate"], "at first", FIRST)]
    # Where all labels are in, the estimate is the realised value, and one mark will do.
    exact = history.uses_labels & ((series["estimate"] - series["realised"]).abs() < 1e-4)
    series.loc[exact & (series["mark"] == "estimate"), "mark"] = None
    points += [(series["estimate"].where(series["mark"] == name), name, mark) for name, mark in MARKS.items()]
    points += [(series["realised"], "realised", CROSS)]
    thresholds = [alert.threshold for alert in alerts]
    known = series["identified"] | series["lower"].isna()
    legend = {name: mark for values, name, mark in points if values.notna().any()}
    legend |= {f"{100 * history.about['level']:g}% interval": swatch(BAND)}
    legend |= {} if known.all() else {"not identified": swatch(DOUBT)}
    legend |= {"source": SOURCE_LINE} if series["source"].notna().any() else {}
    legend |= {"threshold": THRESHOLD_LINE} if alerts else {}
    limits = _limits(series[series["sizeable"] | (series["mark"] == FIRED)], thresholds, subject)
    lower, upper, *first = (series[end].clip(*limits) for end in ("lower", "upper", "first_lower", "first_upper"))
    colours = list(np.where(known, BAND, DOUBT))

    with drawing.plain_style():
        if not history.in_sequence:
            rows = [Row(row["period"], text.with_interval(subject, row)) for _, row in series.iterrows()]
            axes, places = drawing.row_chart(rows, limits, legend, subject.is_share)
            axes.hlines(places, lower, upper, colors=colours, linewidth=10, zorder=1)
            axes.vlines(series["source"], places - 7, places + 7, **SOURCE_LINE)
            for value in thresholds:
                axes.vlines(np.full(len(places), value), places - 7, places + 7, **THRESHOLD_LINE)
            for values, _, mark in points:
                axes.plot(values, places, linestyle="", **mark)
            return drawing.figure_of(axes)

        axes, places = _time_axes(history, limits, legend, subject.is_share)
        axes.bar(places, upper - lower, 1, lower, color=colours, linewidth=0)
        joined = np.full(places[-1] + 1, np.nan)
        joined[places] = series["estimate"]
        size = np.clip(280 / len(joined), 2, 6)
        axes.vlines(places, *first, color=SOURCE, linewidth=size / 6)
        axes.plot(joined, color=TARGET, linewidth=1)
        for value in series.dropna(subset="estimate")["source"].dropna()[-1:]:
            axes.axhline(value, **SOURCE_LINE)
        for value in thresholds:
            axes.axhline(value, **THRESHOLD_LINE)
        for values, _, mark in points:
            axes.plot(places, values, linestyle="", **{**mark, "markersize": size, "markeredgewidth": size / 4.5})
        return drawing.figure_of(axes)


def _mark(alerts: list[Alert], lower: float, upper: float) -> str:
    states = [alert.state(lower, upper) for alert in alerts]
    return FIRED if FIRED in states else UNDECIDED if UNDECIDED in states else "estimate"


def _limits(series: pd.DataFrame, thresholds: list[float], subject: Subject) -> tuple[float, float]:
    """A tiny period or a very wide interval may run off the chart, so that it does not flatten the others."""
    series = series.dropna(subset="estimate")
    ends = pd.DataFrame({end: series[f"first_{end}"].fillna(series[end]) for end in ("lower", "upper")})
    widths = ends["upper"] - ends["lower"]
    usual = ends[(widths <= 4 * widths[widths > 1e-3].median()) & (series["identified"] | (widths < 0.5))]
    points = series[["source", "estimate", "first_estimate", "realised"]]
    values = np.concatenate([thresholds, points.to_numpy().ravel(), usual.to_numpy().ravel()])
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if len(values) else (0, 1)
    margin = max(0.08 * (high - low), 0.1 * min(abs(high), abs(1 - low), 0.2), 1e-4)
    if not subject.is_share or subject.quantity == "comparison":
        return low - margin, high + margin
    return max(low - margin, -margin / 4), min(high + margin, 1 + margin / 4)


def _time_axes(
    history: History, limits: tuple[float, float], legend: dict[str, Style], share: bool
) -> tuple[Axes, np.ndarray]:
    numbers = np.array([period.place.number for period in history.periods], dtype=float)
    places = np.cumsum([0, *np.where(np.diff(numbers) == 1, 1, 2)])
    names = [period.name.split(" to ")[0] if period.place.start else period.name for period in history.periods]
    names = [shortened(printable(name), 16) for name in names]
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
