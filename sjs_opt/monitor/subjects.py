"""What the monitor follows from period to period: priors, metrics, figures by class and challengers' leads."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sjs_opt.arrays import Floats
from sjs_opt.report.findings import INDEXED, ROW, Findings
from sjs_opt.report.sentences import SHARES

# The table of `Findings` that holds each kind.
TABLES = {"prior": "priors", "metric": "metrics", **{name: name for name in INDEXED}}


class Subject(NamedTuple):
    quantity: str  # a key of TABLES
    place: tuple[str, ...]  # in that table's index

    @property
    def name(self) -> str:
        """As in "yes", "accuracy", "recall:yes", "yes:no" (a class, then its prediction) or "rival:accuracy"."""
        return ":".join(self.place[::-1] if self.quantity == "by_class" else self.place)

    @property
    def text(self) -> str:
        """As an alert writes it."""
        prefixes = {"prior": "prior:", "confusion": "confusion:", "comparison": "lead:"}
        return prefixes.get(self.quantity, "") + self.name

    @property
    def is_share(self) -> bool:
        return self.quantity not in ("metric", "comparison") or self.place[-1] in SHARES


def subjects_named(classes: Sequence[str], names: Iterable[Hashable]) -> tuple[Subject, ...]:
    """In the order of a scorecard with these names."""
    others = (
        Subject(name[0], name[1:]) if isinstance(name, tuple) else Subject("metric", (str(name),)) for name in names
    )
    return (*(Subject("prior", (name,)) for name in classes), *others)


def rows_of(findings: Findings) -> dict[Subject, pd.Series]:
    return {
        Subject(quantity, place if isinstance(place, tuple) else (place,)): row
        for quantity, table in TABLES.items()
        for place, row in getattr(findings, table).iterrows()
    }


def by_name(subjects: Sequence[Subject], figures: Floats, **more: Floats) -> dict[str, Any]:
    """Figures (ROW, subjects), and any more columns, in the shape that an estimate's JSON has."""
    tables: dict[str, Any] = {table: [] if table in INDEXED else {} for table in TABLES.values()}
    numbers = np.vstack([figures, *more.values()]).T
    for subject, values in zip(subjects, np.where(np.isfinite(numbers), numbers, None).tolist(), strict=True):  # type: ignore[call-overload]
        row: dict[str, Any] = dict(zip([*ROW, *more], values, strict=True))
        row["identified"] = bool(row["identified"])
        if subject.quantity in INDEXED:
            tables[subject.quantity].append(dict(zip(INDEXED[subject.quantity], subject.place, strict=True)) | row)
        else:
            tables[TABLES[subject.quantity]][subject.name] = row
    return tables
