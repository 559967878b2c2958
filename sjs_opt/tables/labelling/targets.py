"""A target's rows by their positions, whether it is in memory or in partitions."""

from functools import partial

import pandas as pd

from sjs_opt.arrays import Ints
from sjs_opt.tables import Partitions, Table
from sjs_opt.tables.files.partitions import map_pieces


def size_of(target: Table | Partitions) -> int:
    return target.rows if isinstance(target, Partitions) else len(target)


def rows_at(target: Table | Partitions, positions: Ints) -> pd.DataFrame:
    """The rows, as given, indexed by the distinct `positions` and in their order."""
    pieces = map_pieces(target, partial(_take, positions), "Finding the chosen rows")
    return pd.concat([piece for piece in pieces if len(piece)]).loc[positions]


def _take(positions: Ints, table: Table, start: int) -> pd.DataFrame:
    inside = positions[(positions >= start) & (positions < start + len(table))]
    return table.frame.iloc[inside - start].set_axis(inside)
