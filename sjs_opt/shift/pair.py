"""A source and a target side by side, with the work that several steps share done once."""

from collections.abc import Sequence

import numpy as np

from sjs_opt.cells.design import one_hot
from sjs_opt.cells.levels import Levels
from sjs_opt.cells.partition import Cells, FeatureSet, cut
from sjs_opt.cells.rows import Rows
from sjs_opt.ridge import Design
from sjs_opt.shift.pilot import Pilot, fit_pilot


class Pair:
    """`target` may be a sample; its counts add up to the number of rows that it is worth."""

    def __init__(self, source: Rows, target: Rows, levels: Sequence[Levels], min_rows: float, mix_only: bool) -> None:
        self.source, self.target, self.levels, self.min_rows = source, target, levels, min_rows
        self.mix_only = mix_only  # the covariate method lets no class rate move
        self.codes = np.asfortranarray(np.concatenate([source.codes, target.codes]))
        for feature, own in enumerate(levels):
            self.codes[:, feature] = own.comparable[self.codes[:, feature]]
        self.posteriors = np.concatenate([source.posteriors, target.posteriors])
        self.widths = [own.size + 1 for own in levels]
        # In the order of their names, so that exact ties do not depend on the order of the columns.
        self.features = sorted(range(len(levels)), key=lambda feature: levels[feature].name)
        self._cells: dict[FeatureSet, Cells] = {}
        self._pilots: dict[FeatureSet, Pilot] = {}

    def ordered(self, features: Sequence[int]) -> list[int]:
        """The numeric ones with enough levels to show a trend."""
        return [feature for feature in features if self.levels[feature].ranks is not None and self.widths[feature] > 3]

    def drift_columns(self, features: Sequence[int]) -> Design:
        """For both tables' rows: an indicator of each level, then each ordered feature's standardised rank."""
        levels, ordered = one_hot(self.levels, features), self.ordered(features)

        def parts(rows: slice) -> list:
            codes = self.codes[rows]
            ranks = [np.asarray(self.levels[feature].ranks)[codes[:, feature]] for feature in ordered]
            return [levels.matrix(codes), np.array(ranks).reshape(len(ordered), len(codes)).T]

        return Design.build(len(self.codes), parts)

    def cells(self, features: FeatureSet) -> Cells:
        if features not in self._cells:
            self._cells[features] = cut(self.source, self.levels, features, self.min_rows)
        return self._cells[features]

    def pilot(self, features: FeatureSet) -> Pilot:
        if features not in self._pilots:
            common = self.pilot(()).weights[0] if features else np.ones(self.source.classes)
            rounds = 0 if self.mix_only else 25
            self._pilots[features] = fit_pilot(self.source, self.target, self.cells(features), common, rounds)
        return self._pilots[features]
