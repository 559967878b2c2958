"""Cut a target's rows by the values of some columns."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from sjs_opt.arrays import Ints
from sjs_opt.errors import InputError
from sjs_opt.tables import Partitions, Table
from sjs_opt.tables.columns.sampling import read_counts
from sjs_opt.tables.spelling import match, natural

Key = tuple[str | None, ...]  # a value of each column, in the source's spelling; None is a missing one
Known = Mapping[str, Sequence[str]]  # the source's values, by column

MAX_SEGMENTS = 200


def split_table(columns: Sequence[str], known: Known, table: Table) -> dict[Key, Ints]:
    """The rows of each segment that the table has, in natural order."""
    codes = []
    names = []
    for column in columns:
        values = table.column(column, "to cut segments by")
        # Spellings can merge, so the exact count comes later; this spares the work on a column of ids.
        _check_count([column], len(values.texts), slack=10)
        found = values.spellings(np.ones(len(table)))
        in_source = known.get(column, ())
        spelled = [in_source[at] if at >= 0 else name for name, at in zip(found, match(found, in_source), strict=True)]
        distinct = [*dict.fromkeys(spelled), None]
        codes.append(np.array([*map(distinct.index, spelled), -1])[values.categories(found).codes])
        names.append(distinct)
    groups = pd.Series(codes[0]).groupby(codes)
    _check_count(columns, groups.ngroups)
    members = {
        tuple(of_column[code[rows[0]]] for of_column, code in zip(names, codes, strict=True)): rows
        for rows in groups.indices.values()
    }
    return {key: members[key] for key in sorted(members, key=_natural)}


def keys_of_partitions(columns: Sequence[str], known: Known, weight: str | None, target: Partitions) -> list[Key]:
    """The segments that have a row that counts, in natural order."""
    keys = set().union(*target.map(partial(_keys, columns, known, weight), "Finding the segments"))
    _check_count(columns, len(keys))
    return sorted(keys, key=_natural)


def _natural(key: Key) -> list[tuple]:
    return [(2,) if value is None else natural(value) for value in key]


def _check_count(columns: Sequence[str], count: int, slack: int = 1) -> None:
    if count > MAX_SEGMENTS * slack:
        raise InputError(
            f"Cutting by {' and '.join(map(repr, columns))} gives {count:,} segments, and the limit is "
            f"{MAX_SEGMENTS}. Use fewer or coarser columns; put numbers into a few bands first."
        )


def _keys(columns: Sequence[str], known: Known, weight: str | None, table: Table, _: int) -> set[Key]:
    counts = read_counts(table, weight)
    return {key for key, rows in split_table(columns, known, table).items() if counts[rows].any()}
