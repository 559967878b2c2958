"""Estimate each period from one reading of the target."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from sjs_opt.errors import InputError, Note, SJSError, listing
from sjs_opt.inference.assessment import Judge
from sjs_opt.inference.metrics import Model
from sjs_opt.inference.reference import Reference
from sjs_opt.inference.source import Source, paths_of
from sjs_opt.monitor.alerts import parse_alerts
from sjs_opt.monitor.history import History, Period
from sjs_opt.monitor.monitoring import Monitoring
from sjs_opt.monitor.periods import NO_DATE, Cut, Slice
from sjs_opt.options import Options
from sjs_opt.report.describe import describe
from sjs_opt.rows.rows import Rows
from sjs_opt.tables import Layout, Records, Table, extract, load
from sjs_opt.tables.labels import read_classes, read_counts
from sjs_opt.tables.roles import Roles


def run_monitor(
    source: Source, target: Any, cut: Cut, alerts: str | Iterable[str] | None, realised: bool
) -> Monitoring:
    options = without_column(source.options, source.table, cut)
    table = load(target, "target", options, source.table.columns)
    slices = cut.slices(table)
    reference = source.reference(table, options)
    parsed = parse_alerts(alerts, reference.layout)
    periods = estimate_periods(table, slices, reference, realised)
    history = History(cut.column, periods, parsed, realised, (*period_notes(periods), *reference.layout.notes))
    return Monitoring(history, (*source.paths, *paths_of(target)))


def without_column(options: Options, source: Table, cut: Cut) -> Options:
    """The column that cuts the target is no feature: it would tell each period from the source at a glance."""
    roles, name = Roles.of(options), source.find(cut.column) or cut.column
    for taken, option in [*roles.special(), *((own, "shifted or subcells") for own in roles.required)]:
        if taken == name:
            raise InputError(f"Column {name!r} is named in {option}, so it cannot cut the target too. Use another.")
    if options.scheduler:
        raise InputError("The monitor reads the whole target on this machine. Leave out `scheduler`.")
    return replace(options, ignore=(*options.ignore, name))


def estimate_periods(table: Table, slices: list[Slice], reference: Reference, realised: bool) -> tuple[Period, ...]:
    """A period that fails keeps its error. If all fail, the first error is raised."""
    layout = reference.layout
    counts = read_counts(table, layout.weight)
    labels = read_classes(table.column(layout.label, "for realised values"), layout.classes) if realised else None
    periods, errors = [], []
    read = zip(slices, _read(table, slices, layout), strict=True)
    shown = sys.stderr.isatty()
    for own, records in track(
        read, "Periods", len(slices), console=Console(stderr=True), transient=True, disable=not shown
    ):
        period = Period(own.name, own.start, own.follows, float(counts[own.rows].sum()))
        try:
            if isinstance(records, InputError):
                raise records
            period = replace(period, findings=describe(reference, reference.answer(reference.target(records))))
            if labels is not None:
                rows = replace(reference.encoder.rows(records), labels=labels[own.rows])
                period = _with_realised(period, rows, layout.positive)
        except SJSError as error:
            errors.append(error)
            period = replace(period, error=str(error))
        periods.append(period)
    if len(errors) == len(periods):
        raise errors[0]
    return tuple(periods)


def period_notes(periods: tuple[Period, ...]) -> list[Note]:
    notes = [Note("period-failed", f"No estimate for {own.name}: {own.error}") for own in periods if own.error]
    if periods[0].start and periods[-1].name == NO_DATE:
        notes.append(Note("no-date", f"Rows without a date ({periods[-1].rows:,.0f}) form the period {NO_DATE}."))
    if gaps := [own.name for own in periods[1:] if own.start and not own.follows]:
        notes.append(Note("empty-periods", f"There are periods without any row just before {listing(gaps)}."))
    # Each kind of warning once, since most periods would repeat it.
    by_code: dict[str, dict[str, str]] = {}
    for period in periods:
        for note in period.findings.warnings if period.findings else ():
            by_code.setdefault(note.code, {})[period.name] = note.message
    for code, messages in by_code.items():
        name, message = next(iter(messages.items()))
        example = f" (here {name})" if len(set(messages.values())) > 1 else ""
        where = "every period" if len(messages) == len(periods) > 1 else listing(messages)
        notes.append(Note(code, f"In {where}{example}: {message}"))
    return notes


def _read(table: Table, slices: list[Slice], layout: Layout) -> Iterator[Records | InputError]:
    """All sound periods are read together, so that a value means the same in each."""
    faults: dict[str, InputError] = {}
    sound = np.ones(len(table), dtype=bool)
    try:
        records = extract(table, layout, labelled=False)
    except InputError as whole:
        for own in slices:
            try:
                extract(table.take(own.rows), layout, labelled=False)
            except InputError as error:
                faults[own.name], sound[own.rows] = error, False
        if not sound.any():
            raise whole from None
        records = extract(table.take(np.flatnonzero(sound)), layout, labelled=False)
    places = np.cumsum(sound) - 1
    return (faults.get(own.name) or records.take(places[own.rows]) for own in slices)


def _with_realised(period: Period, rows: Rows, positive: int | None) -> Period:
    assert rows.labels is not None
    rows = rows.take((rows.labels >= 0) & (rows.counts > 0))
    if not len(rows):
        return period
    judge = Judge.of(rows, Model(rows, positive).metrics())
    values = judge.on_source
    return replace(period, labelled_rows=rows.total, realised=tuple(values))
