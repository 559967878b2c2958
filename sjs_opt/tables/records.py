"""A table once it has been read, typed and checked: what the engine starts from."""

from dataclasses import dataclass

import pandas as pd

from sjs_opt.arrays import Floats, Ints


@dataclass(frozen=True)
class Categories:
    """A column of categories. Equal values have equal names in every table read under one layout."""

    codes: Ints  # (rows,) positions in `names`; -1 where the value is missing
    names: tuple[str, ...]


Column = Floats | Categories  # numbers are NaN where missing, and never infinite


@dataclass(frozen=True)
class Records:
    """The usable rows of one table. Classes are positions in the layout's `classes`."""

    features: dict[str, Column]
    counts: Floats  # (rows,) positive in the source; a target keeps its rows of count zero
    labels: Ints | None  # (rows,) None where not read; -1 for a target row without a label
    scores: Floats | None  # (rows, classes) the monitored model's probabilities; rows sum to one
    predictions: Ints | None  # (rows,) given, or the most probable class; None without a model
    positions: Ints  # (rows,) where each row stands in the input
    index: pd.Index  # of the whole input, the rows left out included
