"""The kinds of value that options take, as pydantic checks them."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import pairwise
from math import isfinite
from numbers import Integral
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StrictFloat, StrictInt

from sjs_opt.options.limits import MAX_CELLS


def as_list(value: Any) -> Any:
    """One name stands for a list of one. A set is sorted, so that its order is the same in every run."""
    items = [] if value is None else value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    items = sorted(items, key=str) if isinstance(value, set | frozenset) else list(items)
    if not all(isinstance(item, Hashable) and not callable(item) for item in items):
        raise ValueError
    return tuple(dict.fromkeys(items))


def valid_shifted(value: Any) -> Any:
    if value is None:
        raise ValueError
    return value if isinstance(value, Mapping) or (isinstance(value, str) and value == "auto") else as_list(value)


def valid_edges(edges: tuple[float, ...]) -> tuple[float, ...]:
    """The outer bins are open anyway."""
    if not all(low < high for low, high in pairwise(edges)) or not (finite := tuple(filter(isfinite, edges))):
        raise ValueError
    return finite


def _single(column: Hashable) -> Hashable:
    """Several columns need their classes, so that none can go to the wrong one."""
    if isinstance(column, tuple):
        raise ValueError
    return column


def valid_classifier(model: Any) -> Any:
    if isinstance(model, type) or not all(hasattr(model, name) for name in ("fit", "predict", "get_params")):
        raise ValueError
    return model


# The last annotation of an option finishes the sentence "It must be ...".
Name = Annotated[Hashable, "one name"]
Names = Annotated[tuple[Any, ...], BeforeValidator(as_list), "a list of names"]
Whole = Annotated[StrictInt, BeforeValidator(lambda n: int(n) if isinstance(n, Integral) and n is not bool(n) else n)]
Count = Annotated[Whole, Field(ge=0)]
BinCount = Annotated[Whole, Field(ge=2, le=MAX_CELLS)]
Proba = dict[Any, Any] | Annotated[Hashable, AfterValidator(_single)]
Edges = Annotated[tuple[StrictFloat, ...], AfterValidator(valid_edges)]
Score = Annotated[StrictFloat, Field(ge=0, le=1)]
Level = Annotated[StrictFloat, Field(gt=0, lt=1)]
Positive = Annotated[StrictFloat, Field(gt=0, allow_inf_nan=False)]
Text = Annotated[str | None, "text"]
