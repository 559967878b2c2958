"""Estimate each period from one reading of the target."""

import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from rich.console import Console
from rich.progress import track

from sjs_opt.analysis.run import analyse
from sjs_opt.analysis.within_bins import follow_within_bins
from sjs_opt.arrays import Ints
from sjs_opt.cells.rows import Rows
from sjs_opt.errors import InputError, Note, SJSError, listing
from sjs_opt.inference.assessment import Judge
from sjs_opt.inference.metrics import Scorecard
from sjs_opt.monitor.history import Period
from sjs_opt.monitor.periods import NO_DATE, Cut, Slice
from sjs_opt.options import Options
from sjs_opt.posteriors.encoder import Encoder
from sjs_opt.tables import Categories, Layout, Records, Table, extract
from sjs_opt.tables.labels import read_classes, read_counts
from sjs_opt.tables.roles import Roles
from sjs_opt.target import in_memory, sample_size


def without_column(options: Options, source: Table, cut: Cut) -> Options:
    """The column that cuts the target is no feature: it would tell each period from the source at a glance."""
    roles, name = Roles.of(options), source.find(cut.column) or cut.column
    for taken, option in [*roles.special(), *((own, "shifted or subcells") for own in roles.required)]:
        if taken == name:
            raise InputError(f"Column {name!r} is named in {option}, so it cannot cut the target too. Use another.")
    if options.scheduler:
        raise InputError("The monitor reads the whole target on this machine. Leave out `scheduler`.")
    return replace(options, ignore=(*options.ignore, name))


def estimate_periods(
    table: Table,
    slices: list[Slice],
    source: Records,
    judge: Judge,
    encoder: Encoder,
    layout: Layout,
    options: Options,
    realised: bool,
) -> tuple[Period, ...]:
    """A period that fails keeps its error. If all fail, the first error is raised."""
    counts = read_counts(table, layout.weight)
    labels = read_classes(table.column(layout.label, "for realised values"), layout.classes) if realised else None
    quiet, most = replace(layout, notes=()), sample_size(judge.source)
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
            rows = encoder.rows(records)
            target = in_memory(records, rows, encoder, most, options.seed)
            analysis = analyse(judge, encoder, target, quiet, options)
            period = replace(period, findings=follow_within_bins(analysis, encoder, source, records, layout).findings)
            if labels is not None:
                period = _with_realised(period, replace(rows, labels=labels[own.rows]), layout.positive)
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
    return (faults.get(own.name) or _take(records, places[own.rows]) for own in slices)


def _take(records: Records, rows: Ints) -> Records:
    features = {
        name: Categories(column.codes[rows], column.names) if isinstance(column, Categories) else column[rows]
        for name, column in records.features.items()
    }
    arrays = {name: own[rows] for name, own in vars(records).items() if isinstance(own, np.ndarray)}
    return replace(records, features=features, **arrays)


def _with_realised(period: Period, rows: Rows, positive: int | None) -> Period:
    assert rows.labels is not None
    rows = rows.take((rows.labels >= 0) & (rows.counts > 0))
    if not len(rows):
        return period
    scorecard = Scorecard.of(rows, positive)
    values = scorecard.evaluate(
        scorecard.tally(scorecard.score(rows), rows.indicators * rows.shares[:, None]), rows.total
    )
    return replace(period, labelled_rows=rows.total, realised=tuple(values))
