"""All periods of a monitor's run, as plain data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sjs_opt.arrays import Bools
from sjs_opt.errors import Note
from sjs_opt.inference.findings.alerts import Alert
from sjs_opt.inference.findings.focus import worst_first
from sjs_opt.inference.findings.table import EstimateTable


@dataclass(frozen=True)
class Circumstances:
    """What is known of a period besides its figures."""

    name: str
    rows: float
    number: int | None  # in a sequence, counting the periods without rows too
    dated: bool
    missing: bool  # whether these are the rows without a date or value
    model: str | None
    labelled_rows: float
    shift_kind: str | None  # None without an estimate
    shifted: tuple[str, ...]
    faults: tuple[Note, ...]

    @property
    def estimated(self) -> bool:
        return self.shift_kind is not None

    @property
    def faulty(self) -> bool:
        return bool(self.faults) or not self.estimated


@dataclass(frozen=True)
class Timeline:
    """At least one period has an estimate."""

    table: EstimateTable  # with a whole for each period, and its segments, the worst first
    first: EstimateTable  # the wholes as they were first seen
    periods: tuple[Circumstances, ...]
    in_sequence: bool  # whether `column` cuts the target into periods rather than segments
    column: str
    segment_columns: tuple[str, ...]
    method: str
    level: float
    source_rows: float
    realised: bool  # whether the target's labels were read
    uses_labels: bool
    warnings: tuple[Note, ...]
    alerts: tuple[Alert, ...]
    states: pd.DataFrame  # by alert and period, with `labels_needed`, and `new` where this run raises it
    changed: tuple[str, ...] | None  # the periods that no earlier run has shown as they are; None without a history

    @cached_property
    def order(self) -> list[int]:
        """As they are shown: periods in their order, segments with the worst first."""
        places = {period.name: place for place, period in enumerate(self.periods)}
        if self.in_sequence:
            return list(places.values())
        ranked = [places[block.period] for block in worst_first(self.table.wholes)]
        return sorted(ranked, key=lambda place: not self.periods[place].estimated)

    @cached_property
    def sizeable(self) -> Bools:
        """Summaries leave out periods without an estimate, and those under a tenth of the usual size."""
        rows = np.array([period.rows if period.estimated else np.nan for period in self.periods])
        return rows >= np.nanmedian(rows) / 10

    @cached_property
    def latest(self) -> Circumstances:
        """The last sizeable period, or the worst segment; the rows without a date only if there is no other."""
        estimated = [self.periods[place] for place in self.order if self.sizeable[place]]
        known = [period for period in estimated if not period.missing] or estimated
        return known[-1 if self.in_sequence else 0]

    @cached_property
    def current(self) -> list[Circumstances]:
        """The periods that say how things are now: the latest and any after it, or all segments."""
        if not self.in_sequence:
            return [self.periods[place] for place in self.order]
        later = self.periods[self.periods.index(self.latest) + 1 :]
        return [self.latest, *(period for period in later if not period.missing)]

    def states_of(self, alert: Alert) -> pd.DataFrame:
        return self.states[self.states["alert"] == alert.text].reset_index(drop=True)
