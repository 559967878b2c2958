"""An estimate as plain data, in the user's own names: what results print, store and draw."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from sjs_opt.errors import Note

FORMAT = 1
ROW = ["source", "estimate", "lower", "upper", "identified"]
SEGMENT_COLUMNS = ["segment", "rows", "quantity", "name", *ROW]
# The tables that have two levels of index.
INDEXED = {"confusion": ["class", "predicted"], "by_class": ["class", "metric"], "comparison": ["name", "metric"]}


@dataclass(frozen=True)
class Shift:
    kind: str  # "none", "label", "covariate", "joint" or "diffuse"
    features: list[str]  # that form the cells; under a diffuse shift, those that moved most
    fit_p_value: float  # that these features explain the rest of the target
    diffuse_probability: float
    near_ties: list[list[str]]  # other sets of features that fit about as well
    labels_p_value: float | None = None  # that the target's labels, where given, agree with the estimate without them


@dataclass(frozen=True)
class Diagnostics:
    ess_fraction: float | None
    unsupported_share: float
    rank_deficient_share: float
    smallest_singular_value: float | None
    optimality_gap: float  # NaN, and the solver "none", where no per-cell problem has a part in the answer
    solver: str
    source_rows: float
    target_rows: float
    target_labels: float
    doubt: str  # "sampling" or "assumptions": which makes up most of the priors' intervals
    sampling_weight: str | None = None  # the columns in use
    cluster: str | None = None
    # For a wide result: so many chosen labels would give the priors and the accuracy about this half-width.
    labels_needed: int | None = None
    labels_half_width: float | None = None


@dataclass(frozen=True)
class Findings:
    """Missing numbers are NaN. docs/reference.md describes the tables."""

    method: str
    level: float
    label: str
    positive: str | None
    shift: Shift
    priors: pd.DataFrame  # by class, as text: source, estimate, lower, upper, identified
    metrics: pd.DataFrame  # by metric: the same
    # cell, values, class, source_rows, target_rows, source_rate, target_rate, lower, upper, weight, identified, pooled
    cells: pd.DataFrame
    candidates: pd.DataFrame  # features, score, probability, chosen
    alternatives: pd.DataFrame  # assumption, quantity ("prior" or "metric"), name, estimate
    accuracy_change: pd.DataFrame  # cell, mix, rates
    distributions: pd.DataFrame  # feature, level, source, fitted, target
    confusion: pd.DataFrame  # by (class, predicted): as `priors`. Empty without a model, or with many classes
    by_class: pd.DataFrame  # by (class, metric): the same
    comparison: pd.DataFrame  # by (challenger, metric): the same
    segments: pd.DataFrame  # segment, rows, quantity, name, and the columns of `priors`
    diagnostics: Diagnostics
    warnings: tuple[Note, ...]
    threshold: float | None = None
    amount: str | None = None

    def to_dict(self) -> dict[str, Any]:
        tables = ("cells", "candidates", "alternatives", "accuracy_change", "distributions", "segments")
        return plain(
            {
                "format": FORMAT,
                "method": self.method,
                "level": self.level,
                "label": self.label,
                "positive": self.positive,
                "threshold": self.threshold,
                "amount": self.amount,
                "shift": asdict(self.shift),
                "priors": dict(zip(self.priors.index, _records(self.priors), strict=True)),
                "metrics": dict(zip(self.metrics.index, _records(self.metrics), strict=True)),
                **{name: _records(getattr(self, name)) for name in tables},
                **{name: _records(getattr(self, name), INDEXED[name]) for name in INDEXED},
                "diagnostics": asdict(self.diagnostics),
                "warnings": [asdict(note) for note in self.warnings],
            }
        )


def _records(table: pd.DataFrame, levels: Sequence[str] = ()) -> list[dict[str, Any]]:
    """`table.to_dict("records")` in a tenth of the time, led by the `levels` of its index."""
    keys, rows = [*levels, *table.columns.tolist()], table.to_numpy(object).tolist()
    labels = table.index.tolist() if levels else [()] * len(rows)
    return [dict(zip(keys, (*label, *row), strict=True)) for label, row in zip(labels, rows, strict=True)]


def plain(value: Any) -> Any:
    """JSON's own types: lists for tuples, and null for what is not a finite number."""
    if type(value) in (str, bool, int):
        return value
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
