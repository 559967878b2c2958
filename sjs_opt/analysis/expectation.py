"""The target's mean of any quantity that is known on the source's rows."""

from dataclasses import dataclass

import numpy as np

from sjs_opt.analysis.conclusion import Conclusion
from sjs_opt.arrays import Floats, ratio
from sjs_opt.cells.rows import Rows
from sjs_opt.inference.assessment import UNSEEN_EVENTS
from sjs_opt.inference.belief import Belief


@dataclass(frozen=True)
class Expectation:
    source: Rows
    conclusion: Conclusion
    probabilities: list[float]  # of the conclusion's accounts
    level: float
    identified: bool
    undefined: bool
    plain: bool  # a named method, whose weights stay as published
    within_bins: Floats | None = None  # the weights, tilted inside the bins of the shifted features

    def of(self, values: Floats, bounds: tuple[float, float] | None) -> dict[str, float | bool]:
        """`bounds` are what a value could be on rows that the source says nothing about."""
        source, conclusion = self.source, self.conclusion
        least, most = bounds or (values.min(), values.max())
        if bounds is None and least >= 0 and most <= 1:
            least, most = 0, 1
        estimate = float((source.shares * conclusion.weights) @ values)
        beliefs = []
        for account, probability in zip(conclusion.accounts, self.probabilities, strict=True):
            explanation = account.explanation
            weights = source.at_label(explanation.weights)
            mass = source.shares * weights * ~explanation.correction.unknown(source.codes)
            mean = float(ratio(mass @ values, mass.sum(), estimate))
            floor = (UNSEEN_EVENTS * np.ptp(values) / max(source.effective_size(weights), 1)) ** 2
            slack = account.unknown_share * np.array([[mean - least], [most - mean]])
            spread = explanation.spread((values - mean)[:, None])
            beliefs.append(Belief.around(np.array([mean]), spread, probability, floor, slack))
        belief = Belief.mixture(beliefs)
        (lower,), (upper,) = belief.interval(self.level)
        if conclusion.update:
            # Target labels moved the weights, but hold no values; the interval spans both answers.
            moved = estimate - float(np.average(belief.means, weights=belief.probabilities))
            lower, upper = lower + min(moved, 0), upper + max(moved, 0)
        if self.within_bins is not None:
            missed = float((source.shares * self.within_bins) @ values) - estimate
            if self.plain:
                lower, upper = lower + min(missed, 0), upper + max(missed, 0)
            else:
                estimate, lower, upper = estimate + missed, lower + missed, upper + missed
        return {
            "source": float(source.shares @ values),
            "estimate": np.nan if self.undefined else estimate,
            "lower": float(np.clip(min(lower, estimate), least, most)),
            "upper": float(np.clip(max(upper, estimate), least, most)),
            "identified": self.identified,
        }
