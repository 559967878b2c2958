"""Positions and codes back into the user's own words."""

from dataclasses import dataclass

import numpy as np

from sjs_opt.arrays import Bools, Floats
from sjs_opt.errors import listing
from sjs_opt.rows.cells import Cells, FeatureSet
from sjs_opt.rows.levels import Levels

POOLED = "(pooled)"
UNSEEN = "(not in the source)"


@dataclass(frozen=True)
class Names:
    classes: tuple[str, ...]
    positive: int | None
    levels: tuple[Levels, ...]
    new_values: tuple[frozenset[str], ...]

    def feature(self, feature: int) -> str:
        return self.levels[feature].name

    def features(self, features: FeatureSet) -> list[str]:
        return [self.feature(feature) for feature in features]

    def features_text(self, features: FeatureSet) -> str:
        return ", ".join(self.features(features)) or "no feature"

    def new_value(self, feature: int) -> str:
        return listing(sorted(self.new_values[feature]), most=3) or UNSEEN

    def level(self, feature: int, code: int) -> str:
        labels = self.levels[feature].labels
        return labels[code] if code < len(labels) else self.new_value(feature)

    def shown_class(self, change: Floats) -> int:
        """The class to speak of: the positive one of two, else the one that changed most."""
        if len(self.classes) == 2:
            return 1 if self.positive is None else self.positive
        return int(np.argmax(change))

    def pooled(self, cells: Cells) -> Bools:
        """(cells,) those that join several thin cells, or a feature's rare levels."""
        rare = [self.levels[j].size - 1 if self.levels[j].pooled else -1 for j in cells.features]
        members = np.bincount(cells.cell_of[:-1], minlength=cells.size)
        return (members > 1) | (
            np.bincount(cells.cell_of[:-1], (cells.combinations == rare).any(axis=1), cells.size) > 0
        )

    def all_values(self, cells: Cells) -> list[dict[str, str]]:
        """Per cell, each feature's value."""
        values: list[dict[str, str]] = [{} for _ in range(cells.size)]
        for cell, codes in zip(cells.cell_of, cells.combinations, strict=False):
            named = {self.feature(j): self.level(j, code) for j, code in zip(cells.features, codes, strict=True)}
            values[cell] = dict.fromkeys(named, POOLED) if values[cell] else named
        single = len(cells.features) == 1
        values[-1] = {self.feature(j): self.new_value(j) if single else UNSEEN for j in cells.features}
        return values

    def cell(self, cells: Cells, cell: int) -> str:
        members = np.flatnonzero(cells.cell_of[:-1] == cell)
        codes = cells.combinations[members[0]]
        named = {self.feature(j): self.level(j, code) for j, code in zip(cells.features, codes, strict=True)}
        return cell_text(named) if len(members) == 1 else POOLED


def cell_text(values: dict[str, str]) -> str:
    if len(values) > 1 and set(values.values()) in ({POOLED}, {UNSEEN}):
        return next(iter(values.values()))
    parts = (f"{name} {value}" if value[:2] in ("< ", "≥ ") else f"{name} = {value}" for name, value in values.items())
    return ", ".join(parts) or "all rows"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}" if share >= 0.001 else "under 0.1%"
