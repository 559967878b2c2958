import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sjs_opt import InputError
from sjs_opt.monitor.cut import Cut
from sjs_opt.tables import Table


def cut(values, every=None, day_first=None, timezone=None):
    """Each period's rows, in order."""
    by, time = (None, "when") if every else ("when", None)
    slices = Cut.of(by, time, every, day_first, timezone).slices(Table("the target", pd.DataFrame({"when": values})))
    return [(place.name, rows.tolist()) for place, rows in slices.items()]


@pytest.mark.parametrize(
    "value",
    [
        *("2024-01-31", "2024/1/31", "2024.01.31", "20240131", 20240131, "31/01/2024", "1/31/24", "31.01.2024"),
        *("31. 1. 2024", "31-01-2024 23:59", "1/31/2024 2:30 PM", "Wed 31/01/2024", "31 Jan 2024", "31-Jan-24"),
        *("January 31, 2024", "31st January 2024", "Wed, 31 Jan 2024 23:30:00 -0800", "2024-01-31T23:30:00.5-08:00"),
        *("2024-01-31 00:10:00 UTC", "2024-01-31T00:10+09", 1706700000, 1706700000000, 1706700000.5),
        *(datetime.date(2024, 1, 31), pd.Timestamp("2024-01-31 23:30", tz="US/Pacific"), pd.Period("2024-01-31")),
    ],
)
def test_dates_as_people_write_them(value):
    assert cut([value, None], "day") == [("2024-01-31", [0]), ("(no date)", [1])]


@pytest.mark.parametrize("value", ["2024-03", "03/2024", "Mar 2024", "March 2024", 202403])
def test_months(value):
    assert cut([value], "month") == [("2024-03", [0])]


@pytest.mark.parametrize("value", ["soon", "today", "May", "10:30", "5", 45000, "30/02/2024", "2024-13-01", "May 5"])
def test_what_is_no_date_is_an_error(value):
    with pytest.raises(InputError, match=r"Cannot read .* index 1 "):
        cut(["2024-01-01", value], "month")


def test_day_and_month_are_never_guessed():
    with pytest.raises(InputError, match="--day-first"):
        cut(["01/02/2024", "03/03/2024"], "month")
    assert cut(["01/02/2024"], "month", day_first=True) == [("2024-02", [0])]
    assert cut(["01/02/2024"], "month", day_first=False) == [("2024-01", [0])]
    assert cut(["01/02/2024", "13/02/2024"], "month") == [("2024-02", [0, 1])]
    with pytest.raises(InputError, match="one order"):
        cut(["13/02/2024", "02/13/2024"], "month")
    with pytest.raises(InputError, match="cannot have the month first"):
        cut(["13/02/2024"], "month", day_first=False)


def test_time_zones():
    texts = ["2024-01-31T23:30:00Z", "2024-02-01T00:30:00+09:00", "2024-01-31 23:30"]
    assert cut(texts, "month") == [("2024-01", [0, 2]), ("2024-02", [1])]
    assert cut(texts, "month", timezone="Europe/Paris") == [("2024-01", [1, 2]), ("2024-02", [0])]
    assert cut(pd.to_datetime(texts[:1]), "month", timezone="Europe/Paris") == [("2024-02", [0])]


@pytest.mark.parametrize(
    ("every", "names"),
    [
        ("hour", ["2024-12-29 23:00", "2024-12-30 00:00"]),
        ("weekly", ["2024-W52", "2025-W01"]),
        ("7d", ["2024-12-29 to 2025-01-04"]),
        ("Q", ["2024-Q4"]),
        ("year", ["2024"]),
    ],
)
def test_calendar_periods(every, names):
    assert [name for name, _ in cut(["2024-12-30 00:00", "2024-12-29 23:59"], every)] == names


@pytest.mark.parametrize(
    "names",
    [["-2", "9", "10.5"], ["week 2", "week 10"], ["Jan", "February", "Apr"], ["Dec 2023", "Apr 2024"], ["Mon", "Fri"]],
)
def test_values_come_in_natural_order(names):
    assert [name for name, _ in cut([None, *names[::-1]])] == [*names, "(missing)"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.arange(1001),), "limit is 1,000"),
        ((pd.date_range("2020", periods=1001), "day"), "longer `every`"),
        ((["2024-01-01"], "fortnight"), "must be one of"),
        ((["2024-01-01"], "day", None, "Mars"), "no time zone"),
        ((["", "NA"], "day"), "no dates"),
        ((["a"], None, True), "belong to `time`"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(InputError, match=message):
        cut(*arguments)


@settings(derandomize=True, max_examples=20, deadline=None)
@given(
    st.lists(st.dates(datetime.date(2000, 1, 1), datetime.date(2060, 1, 1)), min_size=1, max_size=20),
    st.sampled_from(["%d/%m/%Y", "%d.%m.%y 08:00", "%b %d, %Y", "%Y%m%d"]),
)
def test_every_row_is_in_its_iso_week(dates, form):
    periods = cut([date.strftime(form) for date in dates], "week", day_first=True)
    found = sorted((row, name) for name, rows in periods for row in rows)
    assert found == [(row, "{}-W{:02}".format(*date.isocalendar())) for row, date in enumerate(dates)]
