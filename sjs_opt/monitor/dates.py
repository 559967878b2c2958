"""A column of dates and times, as people write them."""

import zoneinfo

import numpy as np
import pandas as pd

from sjs_opt.errors import InputError
from sjs_opt.tables import numerals
from sjs_opt.tables.table import Values

# Day and month in either order, perhaps after a weekday, then the year and whatever follows.
_YEAR_LAST = r"^(?:[A-Za-z]+,? +)?(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d{2})\b,?(.*)$"
_OFFSET = r"(:\d\d(?:[.,]\d+)?(?: ?[AaPp][Mm])?) ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
# The general parser would make up what a text leaves out, so it gets only those that give a year and a month.
_WHOLE = r"(?i)^\d{4}[./-](?:\d|q[1-4])|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b.*\b\d{4}\b"
# pandas' formats, each with the texts to try it on. The last is general, and much slower than the others.
_FORMS = {"ISO8601": r"^\d{4}", "%Y-%m-%d %I:%M:%S %p": "M$", "%Y-%m-%d %I:%M %p": "M$", "mixed": _WHOLE}
_SHORT_YEAR = r"^(\d{1,2})[ -]([A-Za-z]{3,9})[ -](\d\d)\b"
_EPOCH_DIGITS = {"s": r"\d{9,10}(?:\.\d+)?", "ms": r"\d{12,13}", "us": r"\d{15,16}", "ns": r"\d{18,19}"}


def check_timezone(timezone: str | None) -> None:
    if timezone is not None and timezone not in zoneinfo.available_timezones():
        raise InputError(f"There is no time zone {timezone!r}. Give a name such as 'UTC' or 'Europe/Paris'.")


def read_times(values: Values, day_first: bool | None, timezone: str | None) -> pd.DatetimeIndex:
    """Each row's time on the clock, NaT where it has none. A time with an offset is moved to `timezone`, if given."""
    if values.series.dtype.kind == "M":
        return _on_the_clock(pd.DatetimeIndex(values.series), timezone)
    texts = pd.Series(values.texts.to_pylist(), dtype="string")
    given = ~numerals.gaps(values.texts) & (texts != "NaT").to_numpy(bool)
    texts = _year_first(texts, values, day_first)
    times = np.full(len(texts) + 1, np.datetime64("NaT", "s"))  # the last is for missing values

    def fill(which: np.ndarray, found: pd.Series) -> None:
        times[:-1][which] = _on_the_clock(pd.DatetimeIndex(found), timezone).to_numpy("datetime64[s]")

    for unit, digits in _EPOCH_DIGITS.items():
        which = texts.str.fullmatch(digits).to_numpy(bool)
        fill(which, pd.to_datetime(texts[which].astype(float), unit=unit, utc=True, errors="coerce"))
    bare = texts.str.replace(_OFFSET, r"\1", regex=True)
    moved = (bare != texts).to_numpy(bool) & (timezone is not None)
    for form, fits in _FORMS.items():
        which = np.isnat(times[:-1]) & texts.str.contains(fits).to_numpy(bool)
        # Offsets are gone from `bare`, so reading it as UTC keeps the clock as it was written.
        written = pd.to_datetime(bare[which & ~moved], format=form, errors="coerce", utc=True)
        fill(which & ~moved, written.dt.tz_localize(None))
        fill(which & moved, pd.to_datetime(texts[which & moved], format=form, errors="coerce", utc=True))
    if len(unread := np.flatnonzero(np.isnat(times[:-1]) & given)):
        raise InputError(
            f"Cannot read {_example(values, unread[0])} as a date. Write it as 2024-01-31, or leave it blank. "
            "To cut by a column's values as they are, use `by` (--by)."
        )
    return pd.DatetimeIndex(times[values.codes])


def _on_the_clock(times: pd.DatetimeIndex, timezone: str | None) -> pd.DatetimeIndex:
    return (times.tz_convert(timezone) if timezone and times.tz else times).tz_localize(None)


def _year_first(texts: pd.Series, values: Values, day_first: bool | None) -> pd.Series:
    """One order of day and month holds for the whole column."""
    texts = texts.str.replace(_SHORT_YEAR, r"\1 \2 20\3", regex=True)
    texts = texts.str.replace(r"^(\d\d?)[./-](\d{4})$", r"\2-\1", regex=True)
    texts = texts.str.replace(r"^((?:19|20)\d\d)(\d\d)$", r"\1-\2", regex=True)
    parts = texts[texts.str.match(r"(?:[A-Za-z]+,? +)?\d\d?[./-]")].str.extract(_YEAR_LAST).dropna()
    if parts.empty:
        return texts
    first, second = parts[0].astype(int), parts[1].astype(int)
    days, months = parts.index[first > 12], parts.index[second > 12]
    if day_first is None and len(days) and len(months):
        raise InputError(
            f"The day comes first in {_example(values, days[0])}, but second in {_example(values, months[0])}. "
            "Write all dates in one order."
        )
    if day_first is None and not len(days) and not len(months) and (first != second).any():
        raise InputError(
            f"{_example(values, parts.index[first != second][0])} may have the day or the month first. Say which, "
            "with day_first=True or False (--day-first or --month-first)."
        )
    day_first = bool(len(days)) if day_first is None else day_first
    if len(against := months if day_first else days):
        raise InputError(
            f"{_example(values, against[0])} cannot have the {'day' if day_first else 'month'} first. "
            "Check `day_first` (--day-first, --month-first)."
        )
    day, month = (parts[0], parts[1]) if day_first else (parts[1], parts[0])
    year = parts[2].where(parts[2].str.len() == 4, "20" + parts[2])
    texts[parts.index] = year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + parts[3]
    return texts


def _example(values: Values, place: int) -> str:
    return f"{values.texts[place].as_py()[:60]!r} (column {values.name!r}, {values.where(place)})"
