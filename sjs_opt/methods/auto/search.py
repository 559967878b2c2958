"""The default choice of features: the set with the highest posterior odds.

Two sets are always compared on their common refinement, with the same rows and posteriors, which is the common
footing that Tasche (2024), Remark 5.2, asks for.
"""

from collections.abc import Sequence
from itertools import combinations
from math import comb, log, prod

import numpy as np

from sjs_opt.arrays import Ints
from sjs_opt.methods.auto.refinements import MOST_DIRECTIONS, Refinements
from sjs_opt.methods.auto.tuning import TUNING
from sjs_opt.methods.selection.choice import Choice
from sjs_opt.rows.cells import FeatureSet, most_cells, renumber
from sjs_opt.rows.sides import Sides

DEFAULT_MOST_FEATURES = 3
# All sets of several features are screened while sets times directions squared stay below this.
EXHAUSTIVE_BUDGET = 1000
MOST_RIVALS = 3


def choose_by_evidence(sides: Sides, most: int | None) -> Choice:
    return _Search(sides, DEFAULT_MOST_FEATURES if most is None else most).run()


class _Search:
    def __init__(self, sides: Sides, most: int) -> None:
        self.sides, self.most = sides, most
        self.features = [feature for feature in sides.features if np.ptp(sides.codes[:, feature]) > 0]
        self.cost = log(max(len(self.features), 1)) + TUNING.feature_cost
        self.evidence: dict[FeatureSet, dict[FeatureSet, float]] = {}
        self._refinements: tuple[FeatureSet, Refinements] | None = None

    def run(self) -> Choice:
        screened = self._screen()
        best = self._climb(())
        for _ in range(3):
            scores = self._scores(best, screened)
            leader = max(scores, key=scores.__getitem__)
            if scores[leader] <= scores[best] + 1e-6 or (climbed := self._climb(leader)) == best:
                break
            best = climbed
        else:
            scores = self._scores(best, screened)
        return Choice(best, {features: min(score, scores[best]) for features, score in scores.items()}, self.cost)

    def _screen(self) -> dict[FeatureSet, float]:
        """All single features, and larger sets as far as that is cheap: they may shift with no trace in a margin."""
        singles = self._steps(())
        ranked = [features[0] for features in sorted(singles, key=singles.__getitem__, reverse=True)]
        budget = EXHAUSTIVE_BUDGET // min(self.sides.source.classes, MOST_DIRECTIONS) ** 2
        sets: list[FeatureSet] = []
        for size in range(2, self.most + 1):
            among = max(count for count in range(len(ranked) + 1) if comb(count, size) <= budget - len(sets))
            if among == len(ranked) or size == 2:
                sets.extend(tuple(sorted(features)) for features in combinations(ranked[:among], size))
        return {(): 0.0, **singles, **self._gains((), sets)}

    def _climb(self, current: FeatureSet) -> FeatureSet:
        visited = {current}
        while True:
            moves = self._neighbours(current)
            better = [features for features, gain in moves.items() if gain > 1e-6 and features not in visited]
            if not better:
                return current
            current = max(better, key=lambda features: round(moves[features], 6))
            visited.add(current)

    def _neighbours(self, current: FeatureSet) -> dict[FeatureSet, float]:
        """Log odds against `current` of adding, dropping or swapping one feature."""
        moves = self._steps(current)
        for smaller in combinations(current, len(current) - 1) if current else ():
            steps = self._steps(smaller)
            moves[smaller] = -steps[current]
            moves.update({features: gain - steps[current] for features, gain in steps.items()})
        return moves

    def _scores(self, best: FeatureSet, screened: dict[FeatureSet, float]) -> dict[FeatureSet, float]:
        """Every set tried. Those near the best are measured against it again, on the union of the two."""
        top = self._path_score(best)
        scores = {**screened, **{features: top + gain for features, gain in self._neighbours(best).items()}, best: top}
        near = [
            features
            for features in sorted(scores, key=scores.__getitem__, reverse=True)
            if scores[features] > 0.85 * top - 4 and not _nested(features, best)
        ]
        for rival in near[:MOST_RIVALS]:
            if self._fits(rival):
                union = tuple(sorted({*best, *rival}))
                scores[rival] = top + self._gains(best, [union])[union] - self._gains(rival, [union])[union]
        for features in near[MOST_RIVALS:]:
            scores[features] = min(scores[features], *(scores[rival] for rival in near[:MOST_RIVALS]))
        for features in [
            features for features in screened if len(features) > len(best) + 1 and _nested(features, best)
        ]:
            if scores[features] > top - 4:
                scores[features] = top + self._gains(best, [features])[features]
        return scores

    def _path_score(self, features: FeatureSet) -> float:
        """Against no feature, along the steps already taken."""
        if not features:
            return 0.0
        parents = [parent for parent in combinations(features, len(features) - 1) if parent in self.evidence]
        return max(self._path_score(parent) + self._gains(parent, [features])[features] for parent in parents or [()])

    def _steps(self, current: FeatureSet) -> dict[FeatureSet, float]:
        others = [feature for feature in self.features if feature not in current and len(current) < self.most]
        return self._gains(current, [tuple(sorted((*current, feature))) for feature in others])

    def _gains(self, parent: FeatureSet, supersets: Sequence[FeatureSet]) -> dict[FeatureSet, float]:
        """Log posterior odds of each superset against `parent`."""
        known = self.evidence.setdefault(parent, {})
        if missing := [features for features in supersets if features not in known]:
            if self._refinements is None or self._refinements[0] != parent:
                self._refinements = parent, Refinements(self.sides, parent)
            added = [tuple(feature for feature in features if feature not in parent) for features in missing]
            for features, factor in zip(missing, self._refinements[1].log_bayes_factors(added), strict=True):
                known[features] = float(factor) if factor < 0 or self._fits(features) else min(float(factor), 0.0)
        slack = TUNING.binning_slack * sum(
            max(self.evidence[()].get((feature,), 0), 0) for feature in parent if self.sides.levels[feature].binned
        )
        return {features: known[features] - self.cost * (len(features) - len(parent)) - slack for features in supersets}

    def _fits(self, features: FeatureSet) -> bool:
        """Whether the set's cells are within the limit, so that it could be fitted."""
        source, limit = self.sides.source, most_cells(self.sides.source.classes)
        if min(prod(self.sides.widths[feature] for feature in features), len(source)) <= limit:
            return True
        cell: Ints = np.zeros(len(source), dtype=np.intp)
        for feature in features:
            _, cell = renumber(cell * self.sides.widths[feature] + source.codes[:, feature])
        return bool((np.bincount(cell, source.counts) >= self.sides.min_rows).sum() < limit)


def _nested(one: FeatureSet, other: FeatureSet) -> bool:
    return set(one) <= set(other) or set(other) <= set(one)
