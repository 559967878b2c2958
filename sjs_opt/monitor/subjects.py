"""What the monitor follows from period to period: priors, metrics, figures by class and challengers' leads."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from sjs_opt.report.findings import INDEXED, Findings

# The table of `Findings` that holds each kind.
TABLES = {"prior": "priors", "metric": "metrics", **{name: name for name in INDEXED}}
NO_SHARES = ("log_loss", "brier", "value")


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
        return self.quantity not in ("metric", "comparison") or self.place[-1] not in NO_SHARES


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
