"""The periods of a run as one table of estimates, with what is new since the last run."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sjs_opt.errors import Note
from sjs_opt.inference.estimates import COLUMNS, Estimates
from sjs_opt.inference.findings.alerts import FIRED, LIKELY, UNDECIDED, Alert, faults_among, judge
from sjs_opt.inference.findings.subjects import Subject
from sjs_opt.inference.findings.table import Block, EstimateTable, plain
from sjs_opt.inference.findings.timeline import Circumstances, Timeline
from sjs_opt.monitor.cut import Place
from sjs_opt.monitor.notes import period_notes
from sjs_opt.monitor.period import Part, Period, mark

FORMAT = 1


@dataclass(frozen=True)
class History:
    """At least one period has an estimate."""

    column: str
    segment_columns: tuple[str, ...]
    about: dict[str, Any]  # method, level, label, positive
    source_rows: float
    subjects: tuple[Subject, ...]
    periods: tuple[Period, ...]
    alerts: tuple[Alert, ...]
    realised: bool
    uses_labels: bool
    notes: tuple[Note, ...]  # on the files of this run
    first: dict[str, Any]  # by period and subject: the figures when first seen, where a store has kept them
    reported: dict[str, Any] | None  # by period: what earlier runs have shown of it; None without a store

    @cached_property
    def timeline(self) -> Timeline:
        news = [
            row.alert in self.unreported.get(row.period, {}).get(row.state, ()) and not self._raised_before(row)
            for row in self._states.itertuples()
        ]
        return Timeline(
            table=self._table,
            first=self._table.of(map(self._first_seen, self._table.wholes.blocks)),
            periods=tuple(map(_circumstances, self.periods)),
            in_sequence=self._in_sequence,
            column=self.column,
            segment_columns=self.segment_columns,
            method=self.about["method"],
            level=self.about["level"],
            source_rows=self.source_rows,
            realised=self.realised,
            uses_labels=self.uses_labels,
            warnings=(*period_notes(self.periods, self.column, self.segment_columns, self.uses_labels), *self.notes),
            alerts=self.alerts,
            states=self._states.assign(new=np.array(news, dtype=bool)),
            changed=None if self.reported is None else tuple(self.unreported),
        )

    @cached_property
    def unreported(self) -> dict[str, Any]:
        """Of each new or changed period: marks of its rows and figures, and the alerts that fired or are likely."""
        raised: dict[str, dict[str, list[str]]] = {period.name: {FIRED: [], LIKELY: []} for period in self.periods}
        for row in self._states[self._states["state"].isin([FIRED, LIKELY])].itertuples():
            raised[row.period][row.state].append(row.alert)
        spans = {alert.text: alert.periods for alert in self.alerts}
        unreported = {}
        since_change = np.inf
        for period in self.periods:
            before = self._reported(period.name)
            now = raised[period.name]
            figures = _mark(period)
            since_change = since_change + 1 if figures == before.get("figures") else 0
            # An earlier period's late labels may complete a run of breaches that ends here.
            gained = [text for state, texts in now.items() for text in texts if text not in before.get(state, ())]
            if since_change == 0 or any(since_change < spans[text] for text in gained):
                unreported[period.name] = {"rows": period.made_from, "figures": figures, **now}
        return unreported

    def raised(self, state: str) -> bool:
        """Whether this run newly finds an alert in this state."""
        states = self.timeline.states
        return bool((states["new"] & (states["state"] == state)).any())

    @cached_property
    def faults(self) -> list[str]:
        """The periods with new or changed rows that have a fault in their data, or no estimate."""
        faulty = (period.name for period in self.timeline.periods if period.faulty)
        return [name for name in faulty if name in self.unreported and not self._same_rows(name)]

    def to_dict(self) -> dict[str, Any]:
        settings = ("comparison", "threshold", "of_segments", "from_source", "relative", "periods")
        alerts = [
            {"text": alert.text, "quantity": alert.subject.quantity, "name": alert.subject.name}
            | {name: getattr(alert, name) for name in settings}
            for alert in self.alerts
        ]
        states: dict[str, list[Any]] = {period.name: [] for period in self.periods}
        for row in self._states.itertuples():
            states[row.period].append(row)
        periods = zip(self.periods, self.timeline.first.blocks, strict=True)
        return {
            "format": FORMAT,
            **plain(self.about),
            "column": self.column,
            "fired": self.raised(FIRED),
            "likely": self.raised(LIKELY),
            "faults": list(self.faults),
            **({} if self.reported is None else {"changed": list(self.unreported)}),
            "alerts": plain(alerts),
            "periods": [self._period_dict(period, first, states[period.name]) for period, first in periods],
            "warnings": [plain(asdict(note)) for note in self.timeline.warnings],
        }

    @cached_property
    def _by_name(self) -> dict[str, Period]:
        return {period.name: period for period in self.periods}

    @cached_property
    def _blocks(self) -> dict[tuple[str, str | None], Block]:
        return {(block.period, block.segment): block for block in self._table.blocks}

    @cached_property
    def _in_sequence(self) -> bool:
        numbered = [period.whole for period in self.periods if period.place.number is not None]
        return sum(bool(part and part.basis) for part in numbered) < len(numbered) / 2

    @cached_property
    def _table(self) -> EstimateTable:
        # A period without an estimate still has the source's figures.
        lacking = Estimates.missing(len(self.subjects))
        if self._in_sequence:
            last = next(period.whole for period in reversed(self.periods) if period.whole)
            lacking = replace(lacking, source=last.figures.source)
        blocks = []
        new_classes: list[dict[str, Estimates]] = []
        realised: list[dict[str, float]] = []
        for period in self.periods:
            parts = period.parts.items()
            found = [Block(part.figures, part.rows, period.name, name, part.realised) for name, part in parts]
            blocks += found or [Block(lacking, period.rows, period.name)]
            new_classes += [part.new_classes for _, part in parts] or [{}]
            realised += [part.realised_new for _, part in parts] or [{}]
        table = EstimateTable(self.subjects, tuple(blocks), self.about["label"], self.about["positive"])
        return table.with_new_classes(new_classes, realised)

    def _first_seen(self, block: Block) -> Block:
        """Without a store, with the figures before the period's own labels."""
        subjects = self._table.subjects
        whole = self._by_name[block.period].whole
        if stored := self.first.get(block.period):
            lacking = [np.nan] * len(COLUMNS)  # a figure that was not there at the time
            rows = [stored.get(subject.text, lacking) for subject in subjects]
            return replace(block, figures=Estimates.from_array(np.transpose(rows)))
        if whole and whole.ahead:
            new_classes = Estimates.missing(len(subjects) - len(whole.ahead))
            return replace(block, figures=Estimates.concatenate([whole.ahead, new_classes]))
        return block

    @cached_property
    def _states(self) -> pd.DataFrame:
        steps = [_step(period.place) for period in self.periods]
        states = judge(self.alerts, self._table, self.about["level"], steps)
        alerts = {alert.text: alert for alert in self.alerts}
        needed = [self._labels_needed(alerts[row.alert], row) for row in states.itertuples()]
        return states.assign(labels_needed=np.array(needed, dtype=float))

    def _labels_needed(self, alert: Alert, row: Any) -> int | None:
        """A run of periods is not settled by the labels of one."""
        if row.state not in (UNDECIDED, LIKELY) or alert.periods > 1 or np.isnan(row.probability):
            return None
        part = self._by_name[row.period].parts[row.segment if alert.of_segments else None]
        return part.labels_to_settle(self.subjects.index(alert.subject), row.threshold, self.about["level"])

    def _reported(self, name: str) -> dict[str, Any]:
        return (self.reported or {}).get(name, {})

    def _same_rows(self, name: str) -> bool:
        return self._reported(name).get("rows") == self._by_name[name].made_from

    def _raised_before(self, row: Any) -> bool:
        """An alert is raised again only if it grew graver, or if the period's own rows or labels have changed."""
        if not self._same_rows(row.period):
            return False
        before = self._reported(row.period)
        # A history of format 1 did not record likely alerts, and its old periods do not raise them now.
        return row.alert in before[FIRED] or (row.state == LIKELY and row.alert in before.get(LIKELY, [row.alert]))

    def _period_dict(self, period: Period, first: Block, states: list[Any]) -> dict[str, Any]:
        segments = [
            {"segment": name, "rows": part.rows, **self._part_dict(part, self._blocks[period.name, name])}
            for name, part in period.segments.items()
        ]
        return {
            "period": period.name,
            "start": period.place.start,
            "model": period.model,
            "rows": period.rows,
            "error": period.error,
            **self._part_dict(period.whole, self._blocks[period.name, None]),
            "first_estimate": self._table.json_of(first),
            "segments": segments,
            "alerts": {row.alert: str(row.state) for row in states},
            "alert_probability": {row.alert: plain(row.probability) for row in states},
            "labels_needed": {row.alert: int(row.labels_needed) for row in states if not np.isnan(row.labels_needed)},
        }

    def _part_dict(self, part: Part | None, block: Block) -> dict[str, Any]:
        return {
            **({"labelled_rows": part.labelled_rows if part else 0} if self.realised else {}),
            "shift": part and plain(part.shift),
            **self._table.json_of(block, self.realised),
            "diagnostics": part and plain(part.diagnostics),
            "warnings": [plain(asdict(note)) for note in part.warnings] if part else [],
        }


def _step(place: Place) -> int | str | None:
    if place.missing:
        return None
    return place.name if place.number is None else place.number


def _circumstances(period: Period) -> Circumstances:
    whole = period.whole
    return Circumstances(
        name=period.name,
        rows=period.rows,
        number=period.place.number,
        dated=period.place.start is not None,
        missing=period.place.missing,
        model=period.model,
        labelled_rows=whole.labelled_rows if whole else 0,
        shift_kind=whole.shift["kind"] if whole else None,
        shifted=tuple(whole.shift["features"]) if whole else (),
        faults=tuple(faults_among(whole.warnings)) if whole else (),
    )


def _mark(period: Period) -> str:
    # One NaN for all: the store does not keep their signs.
    arrays = (part.figures.columns for part in period.parts.values())
    return mark(period.rows, *(np.where(np.isnan(array), np.nan, array) for array in arrays))
