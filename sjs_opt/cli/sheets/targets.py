"""A target's rows by their positions, whether it is in memory or in partitions."""

from dataclasses import replace
from functools import partial

import pandas as pd

from sjs_opt.arrays import Ints
from sjs_opt.tables import Partitions, Table
from sjs_opt.tables.spelling import column_key

CHANCE = "(chance of a label)"


def size_of(target: Table | Partitions) -> int:
    return target.rows if isinstance(target, Partitions) else len(target)


def rows_at(target: Table | Partitions, positions: Ints) -> pd.DataFrame:
    """The rows, as given, indexed by the distinct `positions` and in their order."""
    take = partial(_take, positions)
    pieces = target.map(take, "Finding the chosen rows") if isinstance(target, Partitions) else [take(target, 0)]
    return pd.concat([piece for piece in pieces if len(piece)]).loc[positions]


def with_labels(target: Table | Partitions, label: str, labelled: pd.DataFrame) -> Table | Partitions:
    """`labelled` has a `label` and a `chance` by position. They take the place of any labels that the target had."""
    join = partial(_join, label, labelled)
    return target.changed(join) if isinstance(target, Partitions) else join(target, 0)


def _take(positions: Ints, table: Table, start: int) -> pd.DataFrame:
    inside = positions[(positions >= start) & (positions < start + len(table))]
    return table.frame.iloc[inside - start].set_axis(inside)


def _join(label: str, labelled: pd.DataFrame, table: Table, start: int) -> Table:
    aligned = labelled.reindex(pd.RangeIndex(start, start + len(table)))
    others = table.frame.loc[:, [column_key(name) != column_key(label) for name in table.frame.columns]]
    uneven = {name: file for name, file in table.uneven.items() if column_key(name) != column_key(label)}
    # The other rows' chances are not in the sheet, and stay blank: not drawn.
    added = {label: aligned["label"].array, CHANCE: aligned["chance"].to_numpy()}
    return replace(table, frame=others.assign(**added), uneven=uneven)
