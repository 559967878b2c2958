"""What a choice of features hands on."""

from dataclasses import dataclass

import numpy as np

from sjs_opt.cells.partition import FeatureSet

# A rival below this share of the best set's probability is left out; above it, it fades in.
LEAST_ODDS = 0.05
MOST_CONTENDERS = 4


@dataclass(frozen=True)
class Choice:
    best: FeatureSet
    scores: dict[FeatureSet, float]  # higher is better
    log_odds: bool = False  # whether the scores are log posterior odds

    def ranking(self) -> list[FeatureSet]:
        return sorted(self.scores, key=lambda features: (features != self.best, -round(self.scores[features], 6)))

    def contenders(self) -> dict[FeatureSet, float]:
        """The best set and those that fit about as well, best first, with their probabilities."""
        if not self.log_odds:
            return {self.best: 1.0}
        ranked = self.ranking()[: MOST_CONTENDERS + 1]
        odds = np.exp(np.minimum([self.scores[features] - self.scores[self.best] for features in ranked], 0))
        floor = max(LEAST_ODDS, 0.9 * odds[MOST_CONTENDERS]) if len(odds) > MOST_CONTENDERS else LEAST_ODDS
        odds = np.maximum(odds - floor, 0)[:MOST_CONTENDERS]
        return {features: float(own / odds.sum()) for features, own in zip(ranked, odds, strict=False) if own > 0}
