"""What is believed of several quantities, and the intervals that follow."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats
from sjs_opt.methods.explanation import Spread


@dataclass(frozen=True)
class Belief:
    """A mixture of normal laws per quantity; all arrays are (components, quantities)."""

    probabilities: Floats
    means: Floats
    variances: Floats
    # Rows whose labels could be anything may move a mean this far down and up.
    down: Floats
    up: Floats

    @staticmethod
    def around(values: Floats, spread: Spread, probability: float, floor: Floats | float, slack: Floats) -> "Belief":
        """`floor` is a variance added to all; `slack` (2, quantities) is how far down and up."""
        means = values + spread.offsets
        shares = np.broadcast_to(probability * spread.probabilities[:, None], means.shape)
        return Belief(shares, means, spread.variances + floor, *(np.broadcast_to(side, means.shape) for side in slack))

    @staticmethod
    def mixture(beliefs: Sequence["Belief"]) -> "Belief":
        return Belief(*(np.concatenate([getattr(belief, part.name) for belief in beliefs]) for part in fields(Belief)))

    def weighed(self, probability: float) -> "Belief":
        return replace(self, probabilities=self.probabilities * probability)

    def interval(self, level: float) -> tuple[Floats, Floats]:
        # The upper end is the lower end of the mirror image.
        lower, upper = self._quantile(np.array([self.means - self.down, -self.means - self.up]), (1 - level) / 2)
        return lower, -upper

    def _quantile(self, means: Floats, probability: float) -> Floats:
        """By bisection. `means` has a leading axis."""
        deviations = np.sqrt(np.maximum(self.variances, 1e-30))
        ends = means + special.ndtri(probability) * deviations
        low, step = ends.min(axis=1, keepdims=True), np.ptp(ends, axis=1, keepdims=True)
        wanted = probability * self.probabilities.sum(axis=0)
        for _ in range(45 if step.any() else 0):
            step /= 2
            below = (self.probabilities * special.ndtr((low + step - means) / deviations)).sum(axis=1, keepdims=True)
            low += step * (below < wanted)
        return low[:, 0]
