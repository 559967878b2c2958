"""All periods of a run, as tables and as JSON."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sjs_opt.arrays import Bools, Floats
from sjs_opt.errors import Note
from sjs_opt.monitor.notes import period_notes
from sjs_opt.monitor.period import ESTIMATE, SOURCE, UPPER, Part, Period, mark
from sjs_opt.monitor.rules import FIRED, STATE_COLUMNS, UNDECIDED, Alert
from sjs_opt.monitor.subjects import Subject, by_name
from sjs_opt.monitor.tabulation import COLUMNS, columns_of, tabulate, worst_first
from sjs_opt.report.findings import ROW, plain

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
    def in_sequence(self) -> bool:
        """Whether `column` cuts the target into periods rather than segments."""
        numbered = [period.whole for period in self.periods if period.place.number is not None]
        return sum(bool(part and part.basis) for part in numbered) < len(numbered) / 2

    @cached_property
    def order(self) -> list[int]:
        """As they are shown: periods in their order, segments with the worst first."""
        names = [period.name for period in self.periods]
        if self.in_sequence:
            return list(range(len(names)))
        worst = worst_first({period.name: period.whole for period in self.periods if period.whole}, self.subjects)
        return [*map(names.index, worst), *(at for at, period in enumerate(self.periods) if not period.whole)]

    @cached_property
    def latest(self) -> Period:
        """The last sizeable period, or the worst segment; the rows without a date only if there is no other."""
        estimated = [self.periods[at] for at in self.order if self.sizeable[at]]
        known = [period for period in estimated if not period.place.missing] or estimated
        return known[-1 if self.in_sequence else 0]

    @cached_property
    def sizeable(self) -> Bools:
        """Summaries leave out periods without an estimate, and those under a tenth of the usual size."""
        rows = np.array([period.rows if period.whole else np.nan for period in self.periods])
        return rows >= np.nanmedian(rows) / 10

    @cached_property
    def warnings(self) -> tuple[Note, ...]:
        return (*period_notes(self.periods, self.column, self.segment_columns, self.uses_labels), *self.notes)

    @cached_property
    def table(self) -> pd.DataFrame:
        names = [(period.name, period.rows) for period in self.periods]
        return self._table(pd.DataFrame(names, columns=["period", "rows"]), [each.whole for each in self.periods])

    @cached_property
    def first_table(self) -> pd.DataFrame:
        figures = np.hstack([self.first_figures(period) for period in self.periods])
        return self.table.assign(**dict(zip(ROW, figures, strict=True))).astype({"identified": bool})

    @cached_property
    def segments(self) -> pd.DataFrame:
        """Within a period, the worst segment comes first."""
        found = [(period, name, part) for period in self.periods for name, part in period.segments.items()]
        names = [(period.name, name, part.rows) for period, name, part in found]
        return self._table(pd.DataFrame(names, columns=["period", "segment", "rows"]), [part for *_, part in found])

    def series(self, subject: Subject, segment: str | None = None) -> pd.DataFrame:
        """One subject, with a row for each period. Without a `segment`, `first_...` are the first estimate's."""
        at, parts = self.subjects.index(subject), [period.parts.get(segment) for period in self.periods]
        figures = np.array([self._figures(part)[:, at] for part in parts])
        series = pd.DataFrame(figures, columns=COLUMNS).astype({"identified": bool})
        for name in ROW[1:4]:
            first = self.first_table[name].to_numpy()[at :: len(self.subjects)]
            series[f"first_{name}"] = first if segment is None else np.nan
        return series.assign(period=[period.name for period in self.periods])

    def first_figures(self, period: Period) -> Floats:
        """Without a store, those before the period's own labels."""
        if stored := self.first.get(period.name):
            lacking = columns_of(None, 1)[:-1, 0]  # a figure that an earlier release did not have
            return np.array([stored.get(text, lacking) for text in self._texts]).T
        return period.whole.ahead.columns if period.whole else self._figures(None)[:-1]

    @cached_property
    def states(self) -> pd.DataFrame:
        rows = [
            (period.name, alert.text, *self._judged(alert, period)) for alert in self.alerts for period in self.periods
        ]
        table = pd.DataFrame(rows, columns=["period", *STATE_COLUMNS, "labels_needed", "segment"])
        table = table.astype({"labels_needed": float})
        return table if any(alert.of_segments for alert in self.alerts) else table.drop(columns="segment")

    def states_of(self, alert: Alert) -> pd.DataFrame:
        return self.states[self.states["alert"] == alert.text].reset_index(drop=True)

    @cached_property
    def unreported(self) -> dict[str, Any]:
        """Of each new or changed period: marks of its rows and figures, and the fired alerts."""
        unreported = {}
        for period in self.periods:
            figures = _mark(period, "figures")
            if figures != (self.reported or {}).get(period.name, {}).get("figures"):
                fired = [alert.text for alert in self.alerts if self._judged(alert, period)[0] == FIRED]
                marks = {"rows": period.made_from, "alone": _mark(period, "alone"), "figures": figures}
                unreported[period.name] = marks | {"fired": fired}
        return unreported

    @cached_property
    def newly_fired(self) -> dict[str, list[str]]:
        """By period. An alert fires again only if the period's own rows or labels have moved its figures."""
        found = {}
        for name, now in self.unreported.items():
            before = (self.reported or {}).get(name, {})
            known = before["fired"] if any(before.get(kind) == now[kind] for kind in ("rows", "alone")) else []
            if alerts := [text for text in now["fired"] if text not in known]:
                found[name] = alerts
        return found

    def watched(self, alert: Alert, period: Period) -> list[Any]:
        """The names of the period's parts that the alert watches, gravest first. That of the whole is None."""
        parts = {name: part for name, part in period.parts.items() if (name is None) != alert.of_segments}
        names, at = list(parts), self.subjects.index(alert.subject)
        figures = np.array([part.figures.columns[ESTIMATE : UPPER + 1, at] for part in parts.values()])
        return [names[place] for place in alert.gravest_first(figures)]

    def to_dict(self) -> dict[str, Any]:
        alerts = [
            {"text": alert.text, "quantity": alert.subject.quantity, "name": alert.subject.name}
            | {name: getattr(alert, name) for name in ("comparison", "threshold", "of_segments")}
            for alert in self.alerts
        ]
        return {
            "format": FORMAT,
            **plain(self.about),
            "column": self.column,
            "fired": bool(self.newly_fired),
            **({} if self.reported is None else {"changed": list(self.unreported)}),
            "alerts": plain(alerts),
            "periods": list(map(self._period_dict, self.periods)),
            "warnings": [plain(asdict(note)) for note in self.warnings],
        }

    @cached_property
    def _texts(self) -> list[str]:
        return [subject.text for subject in self.subjects]

    def _period_dict(self, period: Period) -> dict[str, Any]:
        judged = {alert.text: self._judged(alert, period) for alert in self.alerts}
        segments = [
            {"segment": name, "rows": part.rows, **self._part_dict(part)} for name, part in period.segments.items()
        ]
        return {
            "period": period.name,
            "start": period.place.start,
            "rows": period.rows,
            "error": period.error,
            **self._part_dict(period.whole),
            "first_estimate": by_name(self.subjects, self.first_figures(period)),
            "segments": segments,
            "alerts": {text: state for text, (state, *_) in judged.items()},
            "labels_needed": {text: int(needed) for text, (*_, needed, _) in judged.items() if needed is not None},
        }

    def _part_dict(self, part: Part | None) -> dict[str, Any]:
        *figures, realised = self._figures(part)
        return {
            **({"labelled_rows": part.labelled_rows if part else 0} if self.realised else {}),
            "shift": part and plain(part.shift),
            **by_name(self.subjects, np.array(figures), **({"realised": realised} if self.realised else {})),
            "diagnostics": part and plain(part.diagnostics),
            "warnings": [plain(asdict(note)) for note in part.warnings] if part else [],
        }

    def _figures(self, part: Part | None) -> Floats:
        """With a last row for the realised values. A period without an estimate still has the source's figures."""
        columns = columns_of(part, len(self.subjects))
        if part is None and self.in_sequence and self.latest.whole:
            columns[SOURCE] = self.latest.whole.figures.source
        return columns

    def _table(self, names: pd.DataFrame, parts: list[Part | None]) -> pd.DataFrame:
        table = tabulate(names, list(map(self._figures, parts)), self.subjects)
        return table if self.realised else table.drop(columns="realised")

    def _judged(self, alert: Alert, period: Period) -> tuple:
        if not (names := self.watched(alert, period)):
            return UNDECIDED, np.nan, np.nan, np.nan, None, None
        part, at = period.parts[names[0]], self.subjects.index(alert.subject)
        figures = part.figures.columns[ESTIMATE : UPPER + 1, at]
        state = alert.state(*figures[1:])
        needed = part.labels_to_settle(at, alert.threshold, self.about["level"]) if state == UNDECIDED else None
        return state, *figures, needed, names[0]


def _mark(period: Period, kind: str) -> str:
    # One NaN for all: the store does not keep their signs.
    arrays = (getattr(part, kind).columns for part in period.parts.values())
    return mark(period.rows, *(np.where(np.isnan(array), np.nan, array) for array in arrays))
