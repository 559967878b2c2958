"""The target's mean of any quantity that is known on the source's rows."""

import numpy as np

from sjs_opt.arrays import Floats, ratio
from sjs_opt.inference.answer import Answer
from sjs_opt.inference.assessment import UNSEEN_EVENTS
from sjs_opt.inference.belief import Belief
from sjs_opt.inference.design import spread_of

# The share of the target on which a value could be anything, for each share of blur in its posteriors. With this,
# the intervals of features, losses and class shares held on about 95% of real shifts.
BEYOND_PER_BLUR = 2.0


def expectation(answer: Answer, values: Floats, bounds: tuple[float, float] | None) -> dict[str, float | bool]:
    """`bounds` are what a value could be on rows that the source says nothing about."""
    source, adjustment, caveats = answer.sides.source, answer.adjustment, answer.caveats
    least, most = bounds or (values.min(), values.max())
    if bounds is None and least >= 0 and most <= 1:
        least, most = 0, 1
    estimate, smooth = source.shares * np.array([adjustment.weights, adjustment.smooth_weights]) @ values
    # Weights cannot reach the part of a drifted target that the source does not overlap.
    beyond = min(BEYOND_PER_BLUR * answer.fit.blur, 1.0)
    beliefs, means = [], []
    for account in answer.assessment.accounts:
        explanation = account.explanation
        weights = source.at_label(explanation.weights)
        mass = source.shares * weights * ~explanation.correction.unknown(source.codes)
        means.append(mean := float(ratio(mass @ values, mass.sum(), estimate)))
        floor = (UNSEEN_EVENTS * np.ptp(values) / max(source.effective_size(weights), 1)) ** 2
        slack = max(account.unknown_share, beyond) * np.array([[mean - least], [most - mean]])
        if explanation.open_rates:
            slack -= explanation.open_rates.saved(values, least, most)
        spread = spread_of(explanation, source, answer.target.size, answer.target.design, (values - mean)[:, None])
        beliefs.append(Belief.around(np.array([mean]), spread, explanation.probability, floor, slack))
    (lower,), (upper,) = Belief.mixture(beliefs).interval(answer.level)
    # The interval follows the final weights. Target labels move those but hold no values, so it then spans both.
    moves = [estimate, smooth, *([answer.fit.shares @ means] if answer.update else [])] - answer.fit.shares @ means
    # Target labels may show that the outcomes changed in a way that no weights describe.
    refuted = answer.update is not None and answer.update.contradicts
    lower, upper = (least, most) if caveats.void or refuted else (lower + moves.min(), upper + moves.max())
    return {
        "source": float(source.shares @ values),
        "estimate": np.nan if answer.fit.abstains and caveats.undefined else float(estimate),
        "lower": float(np.clip(min(lower, estimate), least, most)),
        "upper": float(np.clip(max(upper, estimate), least, most)),
        "identified": caveats.identified and not refuted,
    }
