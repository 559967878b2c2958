"""Cutting a target into periods: by a column's values, or by the calendar."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sjs_opt.arrays import Ints
from sjs_opt.errors import InputError
from sjs_opt.monitor.dates import check_timezone, read_times
from sjs_opt.tables import Table
from sjs_opt.tables.table import Values, column_name

MAX_PERIODS = 1_000
NO_DATE, NO_VALUE = "(no date)", "(missing)"
# pandas' frequency, and how a period is named.
UNITS = {
    "hour": ("h", "{0:%Y-%m-%d %H}:00"),
    "day": ("D", "{0:%Y-%m-%d}"),
    "week": ("W", "{0:%G-W%V}"),
    "month": ("M", "{0:%Y-%m}"),
    "quarter": ("Q", "{0:%Y}-Q{0.quarter}"),
    "year": ("Y", "{0:%Y}"),
}
_CALENDAR_NAMES = ("jan feb mar apr may jun jul aug sep oct nov dec", "mon tue wed thu fri sat sun")


@dataclass(frozen=True)
class Slice:
    name: str
    rows: Ints
    start: str | None = None  # of a calendar period, in ISO 8601
    follows: bool = False  # whether it comes straight after the one before, in a sequence


@dataclass(frozen=True)
class Cut:
    column: str
    unit: str | None = None  # None cuts by the column's values
    length: int = 1
    day_first: bool | None = None
    timezone: str | None = None

    @staticmethod
    def of(by: Any, time: Any, every: str | None, day_first: bool | None, timezone: str | None) -> "Cut":
        if (by is None) == (time is None):
            raise InputError("Cut the target either with `by` (--by), or with `time` and `every` (--time, --every).")
        if by is not None:
            if (every, day_first, timezone) != (None, None, None):
                raise InputError("`every`, `day_first` and `timezone` belong to `time` (--time), not to `by` (--by).")
            return Cut(column_name(by))
        if day_first not in (None, True, False):
            raise InputError(f"`day_first` must be True or False, not {day_first!r}.")
        check_timezone(timezone)
        length, word = re.findall(r"(?s)^([1-9]\d{0,3})? *(.*)$", str(every).strip().lower())[0]
        for unit in UNITS:
            if word in (unit, f"{unit}s", unit[0], "daily" if unit == "day" else f"{unit}ly"):
                return Cut(column_name(time), unit, int(length or 1), day_first, timezone)
        given = "" if every is None else f", not {every!r}"
        raise InputError(f"`every` (--every) must be one of {', '.join(UNITS)}, or several as in '2 weeks'{given}.")

    def slices(self, table: Table) -> list[Slice]:
        """In order, with the rows that have no value last. Every row is in one slice."""
        values = table.column(self.column, "to cut the target by")
        return self._by_value(values) if self.unit is None else self._by_calendar(values, self.unit)

    def _by_value(self, values: Values) -> list[Slice]:
        # Spellings can merge, so the exact count comes later; this spares the work on a column of ids.
        self._check_count(len(values.texts), 10 * MAX_PERIODS)
        column = values.categories(values.spellings(np.ones(len(values.series))))
        self._check_count(len(column.names))
        members = pd.Series(column.codes).groupby(column.codes).indices
        order, in_sequence = _order(column.names)
        slices = [Slice(column.names[k], members[k], None, in_sequence and at > 0) for at, k in enumerate(order)]
        name = NO_VALUE if NO_VALUE not in column.names else "(missing value)"
        return slices + ([Slice(name, members[-1])] if -1 in members else [])

    def _by_calendar(self, values: Values, unit: str) -> list[Slice]:
        times, (frequency, pattern) = read_times(values, self.day_first, self.timezone), UNITS[unit]
        dated = np.flatnonzero(times.notna())
        if not len(dated):
            raise InputError(f"Column {values.name!r} of {values.table.name} has no dates. Name another in `time`.")
        periods = times[dated].to_period(frequency)
        first = periods.min()
        numbers = (periods.asi8 - first.ordinal) // self.length
        self._check_count(len(np.unique(numbers)))
        members, slices = pd.Series(numbers).groupby(numbers).indices, []
        for number in sorted(members):
            ends = [(first + (int(number) * self.length + step)).start_time for step in (0, self.length - 1)]
            name = " to ".join(dict.fromkeys(map(pattern.format, ends)))
            slices.append(Slice(name, dated[members[number]], ends[0].isoformat(), number - 1 in members))
        return slices + ([Slice(NO_DATE, np.flatnonzero(times.isna()))] if times.hasnans else [])

    def _check_count(self, count: int, most: int = MAX_PERIODS) -> None:
        if count > most:
            remedy = "Choose a longer `every`" if self.unit else "Choose a coarser column, or `time` and `every`"
            raise InputError(f"{self.column!r} gives {count:,} periods, and the limit is {MAX_PERIODS:,}. {remedy}.")


def _order(names: tuple[str, ...]) -> tuple[Ints, bool]:
    """Numbers, months, weekdays and dates by their value; other names stay in natural order."""
    with suppress(ValueError):
        return np.argsort([float(name) for name in names], kind="stable"), True
    for known in map(str.split, _CALENDAR_NAMES):
        if all(name.isalpha() and name[:3].lower() in known for name in names):
            return np.argsort([known.index(name[:3].lower()) for name in names], kind="stable"), True
    with suppress(InputError):
        dates = Table("the names", pd.DataFrame({"name": names})).column("name")
        return np.argsort(read_times(dates, None, None), kind="stable"), True
    return np.arange(len(names)), all(re.search(r"\d", name) for name in names)
