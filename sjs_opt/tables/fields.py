"""A column's type, settled for both tables at once, and the reading of any table by it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from sjs_opt.arrays import Floats
from sjs_opt.errors import InputError, Note, listing
from sjs_opt.tables import numerals
from sjs_opt.tables.records import Categories, Column
from sjs_opt.tables.spelling import TRUTH
from sjs_opt.tables.table import Table, Values

FEW_VALUES = 30  # up to here, numbers that stand among words or are stored as text are codes


@dataclass(frozen=True)
class Field:
    name: str
    kind: Literal["number", "category", "time"]
    known: tuple[str, ...] = ()  # the source's categories
    excused: tuple[str, ...] = field(default=(), compare=False)  # words among numbers that count as missing
    function: Callable[[Any], Any] | None = None

    def read(self, values: Values) -> Column:
        if self.kind == "category":
            return values.categories(self.known)
        if self.kind == "time":
            return _seconds(values)
        if _truths(values):
            truths = [TRUTH.get(str(name).casefold(), np.nan) for name in values.names]
            return np.array([*truths, np.nan], float)[values.codes]
        numbers = values.numbers(self.excused)
        return np.where(np.isinf(numbers), np.nan, numbers) if np.isinf(numbers).any() else numbers


def settle(name: str, source: Values, target: Values | None, counts: Floats, notes: list[Note]) -> Field:
    """The one type that the column has in both tables."""
    both = [source] if target is None else [source, target]
    if (
        not source.is_numeric
        and len(source.texts) > FEW_VALUES
        and numerals.matches(source.texts, r"^\d{4}-\d\d-\d\d|^$").all()
    ):
        return Field(name, "time")
    words = [values for values in both if not values.is_numeric and not (values is target and _truths(values))]
    if _declared(source) or any(numerals.matches(values.texts, r"^0\d+$").any() for values in words):
        return Field(name, "category", source.spellings(counts))
    if not any(values.strays.any() for values in words) and (source.is_numeric or not np.isnan(source.parsed).all()):
        notes.extend(_infinite(values) for values in both if np.isinf(values.floats).any())
        return Field(name, "number")
    numbers = source.series.nunique() if source.is_numeric else int((~np.isnan(source.parsed)).sum())
    if numbers > FEW_VALUES:
        strays = sorted({text for values in words for text in values.texts.filter(values.strays).to_pylist()})
        if len(strays) <= 3:
            first = next(values for values in words if values.strays.any())
            where = first.where(np.argmax(first.strays))
            shown = listing(repr(text[:60]) for text in strays)
            notes.append(
                Note("not-a-number", f"Among the numbers of {name!r}, {shown} counts as missing (first at {where}).")
            )
            return Field(name, "number", excused=tuple(strays))
    if target in words and numbers and (source.is_numeric or not source.strays.any()):
        # Numbers in the source: a few codes may gain a new one, but a measurement cannot turn into words.
        assert target is not None
        if numbers > FEW_VALUES or (np.isnan(target.parsed).all() and target.strays.sum() > 1):
            place = int(np.argmax(target.strays))
            raise InputError(
                f"Column {name!r} holds numbers in {source.table.name}, but {target.texts[place].as_py()[:60]!r} at "
                f"{target.where(place)}. Write it the same way in both, or leave it out with ignore= (--ignore)."
            )
    if not len(source.spellings(counts)) and (target is None or target.is_numeric or not target.strays.any()):
        return Field(name, "number")  # the source has no value to go by
    return Field(name, "category", source.spellings(counts))


def derive(table: Table, name: str, function: Callable[[Any], Any], inputs: Sequence[Field]) -> Values:
    """The column that a user's function makes of the typed table."""

    def work() -> Values:
        frame = _typed_frame(table, inputs)
        try:
            made = function(frame)
        except Exception as error:
            raise InputError(
                f"The function for {name!r} in `shifted` failed on {table.name}: {error!r}. It gets a DataFrame "
                f"with the columns {listing(map(repr, frame.columns), 30)}."
            ) from error
        if np.ndim(made) != 1 or len(made) != len(table):
            raise InputError(f"The function for {name!r} in `shifted` must return one value for each row.")
        if isinstance(made, pd.Series) and made.index.sort_values().equals(frame.index):
            made = made.sort_index()
        return Values(table, name, pd.Series(made))

    return table.once(("derived", name, function, tuple(inputs)), work)


def _typed_frame(table: Table, inputs: Sequence[Field]) -> pd.DataFrame:
    columns = {}
    for spec in inputs:
        if table.find(spec.name) is None:
            continue
        values = table.column(spec.name)
        own = table.frame.columns[table.columns.index(values.name)]
        title = spec.name if isinstance(own, str) else own
        if values.series.dtype.kind in "Mb":
            columns[title] = values.series.array
        elif isinstance(column := spec.read(values), Categories):
            flags = (
                all(name.casefold() in ("true", "false") for name in column.names) and column.codes.min(initial=0) >= 0
            )
            names = [TRUTH[name.casefold()] for name in column.names] if flags else [*column.names, None]
            columns[title] = np.array(names, bool if flags else object)[column.codes]
        else:
            columns[title] = pd.to_datetime(column, unit="s") if spec.kind == "time" else column
    return pd.DataFrame(columns, index=pd.RangeIndex(len(table)))


def _declared(values: Values) -> bool:
    """Whether the column's own type says that it holds categories, whatever they look like."""
    dtype = values.series.dtype
    if isinstance(dtype, pd.CategoricalDtype) or dtype.kind == "b":
        return True
    if values.is_numeric or not values.table.typed or not 0 < len(values.texts) <= FEW_VALUES:
        return False
    return pd.api.types.infer_dtype(values.series) == "string" and bool(numerals.matches(values.texts, r"^\d*$").all())


def _truths(values: Values) -> bool:
    """Whether the column says true and false, where the other table may say 1 and 0."""
    if values.is_numeric or not 0 < len(values.texts) < 10:
        return False
    return all(name is None or name.casefold() in TRUTH for name in values.names)


def _seconds(values: Values) -> Floats:
    names = pd.Series(values.names, dtype=object)
    times = pd.to_datetime(names, format="ISO8601", utc=True, errors="coerce")
    if len(wrong := np.flatnonzero(times.isna() & names.notna())):
        raise InputError(
            f"Column {values.name!r} must hold dates such as 2024-01-31, but has {names[wrong[0]]!r} at "
            f"{values.where(wrong[0])}. Correct the value."
        )
    return np.append((times - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), np.nan)[values.codes]


def _infinite(values: Values) -> Note:
    rows = np.flatnonzero(np.isinf(values.floats))
    first = values.table.where(rows[0])
    return Note(
        "infinite-values", f"Infinite values of {values.name!r} count as missing: {len(rows):,}, the first at {first}."
    )
