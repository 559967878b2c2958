"""What a choice of features hands on."""

from dataclasses import dataclass
from math import exp, log

from sjs_opt.rows.cells import FeatureSet

# A rival below this share of the best set's probability is left out; above it, it fades in.
LEAST_ODDS = 0.05
MOST_CONTENDERS = 4


@dataclass(frozen=True)
class Choice:
    best: FeatureSet
    scores: dict[FeatureSet, float]  # higher is better
    feature_cost: float | None = None  # where the scores are log posterior odds: the prior's share, per feature

    @property
    def log_odds(self) -> bool:
        return self.feature_cost is not None

    def ranking(self) -> list[FeatureSet]:
        return sorted(self.scores, key=lambda features: (features != self.best, -round(self.scores[features], 6)))

    def contenders(self) -> dict[FeatureSet, float]:
        """The best set and those that fit about as well, best first, with their probabilities."""
        if self.feature_cost is None:
            return {self.best: 1.0}
        top = self.scores[self.best]
        near = {features: score for features, score in self.scores.items() if score > top + log(LEAST_ODDS)}
        odds = {features: exp(min(score - top, 700)) for features, score in near.items()}
        for features in odds:
            # A larger set always fits too (Corollary 4.3), so only the evidence for it counts, not its prior odds.
            if set(features) > set(self.best):
                odds[features] -= exp(-self.feature_cost * (len(features) - len(self.best)))
        ranked = sorted(Choice(self.best, near).ranking(), key=lambda features: -round(odds[features], 6))
        floor = max([LEAST_ODDS, *(0.9 * odds[features] for features in ranked[MOST_CONTENDERS:][:1])])
        kept = {features: odds[features] - floor for features in ranked[:MOST_CONTENDERS] if odds[features] > floor}
        return {features: float(excess / sum(kept.values())) for features, excess in kept.items()}
