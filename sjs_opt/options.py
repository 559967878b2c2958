"""Every option of an estimate, frozen and checked once."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

METHODS = ("auto", "sees-c", "sees-d", "confusion", "covariate")
SOLVERS = ("auto", "newton", "clarabel", "ecos", "scs")
SELECTIONS = ("evidence", "own-tables", "common-table", "group-penalty", "all-but-one")
PARTS = ("recalibration", "shrinkage", "averaging", "diffuse", "residuals")


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `estimate()` and `ShiftEstimator`. docs/reference.md explains each."""

    label: str
    proba: str | Mapping[Hashable, str] | None = None
    positive: Hashable | None = None
    prediction: str | None = None
    features: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    weight: str | None = None
    use_target_labels: bool = False

    shifted: str | Sequence[str] | Mapping[str, Callable[[Any], Any]] = "auto"
    selection: str = "evidence"
    max_shifted: int | None = None
    bins: int | Mapping[str, int | Sequence[float]] | None = None
    min_cell_rows: int | None = None

    method: str = "auto"
    solver: str = "auto"
    subcells: Sequence[str] = ()
    without: Sequence[str] = ()
    classifier: Any = None
    level: float = 0.95
    seed: int = 0

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    scheduler: str | None = None
