"""A target's rows by their positions, whether it is in memory or in partitions."""

from functools import partial

import pandas as pd

from sjs_opt.arrays import Ints
from sjs_opt.tables import Partitions, Table


def size_of(target: Table | Partitions) -> int:
    return target.rows if isinstance(target, Partitions) else len(target)


def rows_at(target: Table | Partitions, positions: Ints) -> pd.DataFrame:
    """The rows, as given, indexed by the distinct `positions` and in their order."""
    take = partial(_take, positions)
    pieces = target.map(take, "Finding the chosen rows") if isinstance(target, Partitions) else [take(target, 0)]
    return pd.concat([piece for piece in pieces if len(piece)]).loc[positions]


def _take(positions: Ints, table: Table, start: int) -> pd.DataFrame:
    inside = positions[(positions >= start) & (positions < start + len(table))]
    return table.frame.iloc[inside - start].set_axis(inside)
