"""Cut a target's rows by the values of some columns."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd

from sjs_opt.arrays import Ints
from sjs_opt.errors import InputError
from sjs_opt.tables import Partitions, Table
from sjs_opt.tables.columns.sampling import read_counts
from sjs_opt.tables.spelling import match, natural

T = TypeVar("T")
Key = tuple[str | None, ...]  # a value of each column, in the source's spelling; None is a missing one
Known = Mapping[str, Sequence[str]]  # the source's values, by column

MAX_SEGMENTS = 200


def split_table(columns: Sequence[str], known: Known, most: int, table: Table) -> dict[Key, Ints]:
    """The rows of each segment that the table has, in natural order."""
    codes, names = [], []
    for column in columns:
        values = table.column(column, "to cut segments by")
        # Spellings can merge, so the exact count comes later; this spares the work on a column of ids.
        _check_count([column], len(values.texts), most, slack=10)
        found, in_source = values.spellings(np.ones(len(table))), known.get(column, ())
        spelled = [in_source[at] if at >= 0 else name for name, at in zip(found, match(found, in_source), strict=True)]
        distinct = [*dict.fromkeys(spelled), None]
        codes.append(np.array([*map(distinct.index, spelled), -1])[values.categories(found).codes])
        names.append(distinct)
    groups = pd.Series(codes[0]).groupby(codes)
    _check_count(columns, groups.ngroups, most)
    members = {
        tuple(of_column[code[rows[0]]] for of_column, code in zip(names, codes, strict=True)): rows
        for rows in groups.indices.values()
    }
    return {key: members[key] for key in sorted(members, key=_natural)}


def split_partitions(
    columns: Sequence[str], known: Known, weight: str | None, target: Partitions
) -> dict[Key, Partitions]:
    """Each segment that has a row that counts. It is read from the whole target again whenever it is used."""
    split = partial(split_table, columns, known, MAX_SEGMENTS)
    sizes: Counter[Key] = Counter()
    for piece in target.map(partial(_sizes, split, weight), "Finding the segments"):
        sizes.update(piece)
    _check_count(columns, len(sizes), MAX_SEGMENTS)
    return {key: _Within(target, split, key, sizes[key]) for key in sorted(sizes, key=_natural)}


def _natural(key: Key) -> list[tuple]:
    return [(2,) if value is None else natural(value) for value in key]


def _check_count(columns: Sequence[str], count: int, most: int, slack: int = 1) -> None:
    if count > most * slack:
        raise InputError(
            f"Cutting by {' and '.join(map(repr, columns))} gives {count:,} segments, and the limit is {most:,}. "
            "Use fewer or coarser columns; put numbers into a few bands first."
        )


def _sizes(split: Callable[[Table], dict[Key, Ints]], weight: str | None, table: Table, _: int) -> dict[Key, int]:
    counts = read_counts(table, weight)
    return {key: len(rows) for key, rows in split(table).items() if counts[rows].any()}


class _Within(Partitions):
    """One segment of a partitioned target."""

    def __init__(self, whole: Partitions, split: Callable[[Table], dict[Key, Ints]], key: Key, rows: int) -> None:
        vars(self).update(vars(whole), rows=rows)
        self._apply = partial(_on_segment, split, key)

    def map(self, function: Callable[[Table, int], T], description: str) -> list[T]:
        return [result for found in super().map(partial(self._apply, function), description) for result in found]


def _on_segment(
    split: Callable[[Table], dict[Key, Ints]], key: Key, function: Callable[[Table, int], T], table: Table, number: int
) -> list[T]:
    rows = split(table).get(key)
    return [] if rows is None else [function(table.take(rows), number)]
