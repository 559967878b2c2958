"""Ridge logistic regression by Newton's method, with penalties that are learnt along the way."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats
from sjs_opt.rows.ridge import Design, Hierarchy, ascend, learn_variances, posterior


@dataclass(frozen=True)
class Round:
    """Where a fit stands. Near `point`, the log-likelihood is score·a - a·information·a / 2."""

    point: Floats
    variances: Floats  # the prior's
    score: Floats
    information: Floats
    covariance: Floats


@dataclass(frozen=True)
class Logistic:
    design: Design
    offset: Floats
    outcomes: Floats
    counts: Floats

    def logits(self, point: Floats) -> Floats:
        return self.offset + self.design.times(point)

    def fitted(self, point: Floats) -> Floats:
        return special.expit(self.logits(point))

    def improve(
        self, point: Floats, variances: Floats, steps: int = 1, hierarchy: Hierarchy | None = None, updates: int = 8
    ) -> Round:
        """Take the curvature once, update the variances of `hierarchy`, and climb `steps` times."""
        fitted = self.fitted(point)
        information, slope = self.design.gram(self.counts * fitted * (1 - fitted)), self._slope(fitted)
        score = slope + information @ point
        if hierarchy:
            variances = learn_variances(score, information, variances, hierarchy, updates)
        covariance = posterior(information, variances)

        def objective(trial: Floats) -> float:
            likelihood = self.counts @ special.log_expit((2 * self.outcomes - 1) * self.logits(trial))
            return float(likelihood - trial**2 @ (0.5 / variances))

        for step in range(steps):
            slope = self._slope(self.fitted(point)) if step else slope
            point, gain = ascend(objective, point, covariance @ (slope - point / variances))
            if gain < 1e-3:
                break
        return Round(point, variances, score, information, covariance)

    def held_out_logits(self, fit: Round) -> Floats:
        """One Newton step away from each row's own outcome."""
        reach, fitted = self.design.quadratic_forms(fit.covariance), self.fitted(fit.point)
        leverage = np.minimum(reach * fitted * (1 - fitted), 0.8)
        # One step overshoots for a row that alone decides a coefficient.
        return self.logits(fit.point) - np.clip(reach * (self.outcomes - fitted) / (1 - leverage), -3, 3)

    def _slope(self, fitted: Floats) -> Floats:
        return self.design.column_sums(self.counts * (self.outcomes - fitted))
