"""The report's figures. Each shows the rows that matter most; the page's tables hold the rest."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from sjs_opt.report import drawing
from sjs_opt.report.drawing import BAND, DOT, DOUBT, HOLLOW, INK, SECOND, SOURCE, TARGET, Row, figure_of, row_chart
from sjs_opt.report.excerpts import accuracy_parts, compared, moved_cells, moved_priors, points, shown_levels
from sjs_opt.report.findings import Findings
from sjs_opt.report.sentences import LOSSES, METRIC_NAMES, amounts, joined, shortened, span
from sjs_opt.report.text import printable

MOST_CANDIDATES = 6


def figures(findings: Findings) -> dict[str, Figure]:
    """By name. A figure that would have nothing to show is left out."""
    metrics, level = findings.metrics, findings.level
    is_loss = metrics.index.isin(LOSSES)
    with drawing.plain_style():
        drawn = {
            "priors": _changes(moved_priors(findings), level),
            "metrics": _changes(metrics[~is_loss].rename(METRIC_NAMES), level),
            "losses": _changes(metrics[is_loss].rename(METRIC_NAMES), level, share=False),
            "cells": _changes(moved_cells(findings), level),
            "accuracy_change": _accuracy_change(findings),
            "candidates": _candidates(findings.candidates),
            **{
                f"distribution: {feature}": _distribution(shown_levels(table))
                for feature, table in findings.distributions.groupby("feature", sort=False)
            },
            "alternatives": _alternatives(findings),
        }
    return {name: figure for name, figure in drawn.items() if figure is not None}


def _changes(table: pd.DataFrame, level: float, share: bool = True) -> Figure | None:
    """Source against target, with intervals."""
    if table.empty:
        return None
    values = table[["source", "estimate", "lower", "upper"]].to_numpy(float)
    known = table["identified"].to_numpy(bool) | np.isnan(values[:, 2])
    rows = []
    for (name, row), own in zip(table.iterrows(), values, strict=True):
        source, estimate, lower, upper = amounts(*own, share=share)
        interval = "" if np.isnan(own[2]) else f" ({span(lower, upper)})"
        rows.append(Row(str(name), f"{source} → {estimate}{interval}", row.get("remark", "")))
    legend = {"source": HOLLOW, "target, estimated": DOT}
    legend |= {f"{100 * level:g}% interval": drawing.swatch(BAND)} if known.any() else {}
    legend |= {} if known.all() else {"not identified": drawing.swatch(DOUBT)}
    limits = _limits(values, share)
    axes, places = row_chart(rows, limits, legend, share)
    lower, upper = values[:, 2:].clip(*limits).T
    axes.hlines(places, lower, upper, colors=list(np.where(known, BAND, DOUBT)), linewidth=10, zorder=1)
    axes.hlines(places, values[:, 0], values[:, 1], color=SOURCE, linewidth=1, zorder=2)
    for column, mark in enumerate((HOLLOW, DOT)):
        axes.plot(values[:, column], places, linestyle="", clip_on=False, zorder=3, **mark)
    return figure_of(axes)


def _limits(values: np.ndarray, share: bool = True) -> tuple[float, float]:
    """From zero, so that a small change looks small."""
    top = max(1.1 * values[np.isfinite(values)].max(initial=0), 1e-3)
    return 0, 1 if share and top > 0.7 else top


def _accuracy_change(findings: Findings) -> Figure | None:
    parts = accuracy_parts(findings)
    if parts.empty:
        return None
    rows = [Row(str(name), points(mix + rates)) for name, mix, rates in parts.itertuples()]
    reach = max(110 * parts.abs().to_numpy().max(), 1)
    inside = "class rates and drift inside it" if findings.shift.kind == "diffuse" else "class rates inside it"
    legend = {"mix: the group's size": drawing.swatch(SECOND), inside: drawing.swatch(TARGET)}
    axes, places = row_chart(rows, (-reach, reach), legend, percent=False, track=16)
    for column, colour, offset in (("mix", SECOND, -3.5), ("rates", TARGET, 3.5)):
        axes.barh(places + offset, 100 * parts[column], height=6, color=colour)
    axes.vlines(np.zeros(len(places)), places - 8, places + 8, color=INK, linewidth=0.7)
    return figure_of(axes)


def _candidates(candidates: pd.DataFrame) -> Figure | None:
    if len(candidates) < 2:
        return None
    shown = candidates.head(MOST_CANDIDATES)
    by_probability = bool(shown["probability"].notna().all())
    values = shown["probability" if by_probability else "score"].to_numpy(float)
    texts = [_probability(own) if by_probability else f"{own:.4g}" for own in values]
    rows = [
        Row(joined(list(features)) or "no feature", f"best: {text}" if chosen else text)
        for features, chosen, text in zip(shown["features"], shown["chosen"], texts, strict=True)
    ]
    values = np.where(np.isfinite(values), values, 0)
    limits = (0, 1) if by_probability else (min(values.min(), 0), max(values.max(), 1e-9))
    axes, places = row_chart(rows, limits, {}, by_probability, track=8)
    axes.barh(places, values, height=7, color=np.where(shown["chosen"], TARGET, SOURCE))
    return figure_of(axes)


def _probability(value: float) -> str:
    return "under 1%" if value < 0.01 else "over 99%" if value > 0.99 else f"{value:.0%}"


def _distribution(table: pd.DataFrame) -> Figure:
    fitted = {"marker": "|", "markersize": 11, "markeredgewidth": 2, "color": TARGET}
    legend = {"source": HOLLOW, "target, observed": drawing.swatch(BAND), "target, fitted": fitted}
    axes, places = drawing.frame(17 * len(table), legend, left=132), np.arange(len(table))
    axes.set(xlim=_limits(table[["source", "fitted", "target"]].to_numpy(float)), ylim=(len(table) - 0.5, -0.5))
    axes.set_yticks([])
    axes.locator_params("x", nbins=4, steps=[1, 2, 5, 10])
    axes.xaxis.set_major_formatter(drawing.percent_tick)
    axes.barh(places, table["target"], height=0.66, color=BAND)
    for column, mark in (("source", {**HOLLOW, "markersize": 5.5}), ("fitted", fitted)):
        axes.plot(table[column], places, linestyle="", clip_on=False, **mark)
    for place, level in enumerate(table["level"]):
        name = shortened(printable(level), 22)
        axes.text(-0.04, place, name, transform=axes.get_yaxis_transform(), ha="right", va="center", size=9, color=INK)
    return figure_of(axes)


def _alternatives(findings: Findings) -> Figure:
    _, own, others = compared(findings)
    values = np.array([own["estimate"], *others])
    *texts, lower, upper = amounts(*values, own["lower"], own["upper"])
    rows = [Row("This report", f"{texts[0]} ({span(lower, upper)})")]
    rows += [Row(str(name), text) for name, text in zip(others.index, texts[1:], strict=True)]
    ends = np.array([*values, own["lower"], own["upper"]])
    limits = max(np.nanmin(ends) - 0.04, 0), min(np.nanmax(ends) + 0.04, 1)
    colour = BAND if own["identified"] else DOUBT
    axes, places = row_chart(rows, limits, {"this report's interval": drawing.swatch(colour)})
    axes.hlines(places, own["lower"], own["upper"], color=colour, linewidth=10, zorder=1)
    axes.plot(values[:1], places[:1], linestyle="", clip_on=False, **DOT)
    axes.plot(values[1:], places[1:], linestyle="", clip_on=False, marker="D", markersize=5.5, color=SECOND)
    return figure_of(axes)
