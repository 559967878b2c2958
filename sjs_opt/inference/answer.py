"""All that is inferred about one target."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from sjs_opt.arrays import Bools, Floats
from sjs_opt.arrays.blas import one_blas_thread
from sjs_opt.inference.assessment import Assessment, Judge, assess
from sjs_opt.inference.caveats import Caveats, find_caveats
from sjs_opt.inference.cell_rates import CellRates, cell_rates
from sjs_opt.inference.estimates import Estimates
from sjs_opt.inference.labels.observed import Observed, observe
from sjs_opt.inference.labels.sample import label_sample
from sjs_opt.inference.labels.update import Update, update_cell_rates, update_with
from sjs_opt.inference.quantities import Quantity
from sjs_opt.inference.unknown import MOST_UNKNOWN_SHARE
from sjs_opt.methods.fit import Adjustment, Fit, Totals
from sjs_opt.rows.naming import Names
from sjs_opt.rows.sides import Sides
from sjs_opt.rows.target import Target

# Each quantity takes a number for every source row, so many are measured in batches of this many numbers.
BATCH_ENTRIES = 2_000_000


@dataclass(frozen=True)
class Answer:
    judge: Judge
    sides: Sides
    target: Target
    names: Names
    level: float
    fit: Fit
    assessment: Assessment
    update: Update | None
    caveats: Caveats
    estimates: Estimates  # the classes' priors, and then the scorecard's quantities
    cell_rates: CellRates
    adjustment: Adjustment

    def measure(self, quantities: Sequence[Quantity]) -> Estimates:
        """Any further quantities, at the cost of a pass over the target for each batch of them."""
        size = max(BATCH_ENTRIES // len(self.sides.source), 2 * self.sides.source.classes)
        batches = (quantities[start : start + size] for start in range(0, len(quantities), size))
        return Estimates.concatenate(list(map(self._measure, batches)))

    def _measure(self, quantities: Sequence[Quantity]) -> Estimates:
        judge = Judge.of(self.sides.source, quantities).beside(self.target.sample)
        assessment = assess(judge, self.target, self.fit)
        observed = (
            None
            if self.update is None
            else observe(judge.scorecard, self.update.sample, assessment.expected, self.target.size)
        )
        found = _estimates(judge, self.target, self.fit, assessment, self.update, observed, self.caveats, self.level)
        return found.take(range(judge.source.classes, len(found)))

    def without_labels(self) -> Estimates:
        """What the same rows give if their labels are not read."""
        if self.update is None:
            return self.estimates
        in_cells = cell_rates(self.fit, self.assessment.accounts, self.target.size)
        caveats = find_caveats(self.judge, self.sides, self.fit, self.assessment, in_cells, self.names, self.level, 0)
        return _estimates(self.judge, self.target, self.fit, self.assessment, None, None, caveats, self.level)

    @property
    def doubt(self) -> str:
        """What makes up most of the priors' intervals."""
        classes = self.judge.source.classes
        accounts = self.assessment.accounts
        variances = self.fit.shares @ np.array([account.sampling_variances for account in accounts])[:, :classes]
        sampled = 2 * special.ndtri((1 + self.level) / 2) * np.sqrt(np.maximum(variances, 0)).sum()
        whole = (self.estimates.upper - self.estimates.lower)[:classes].sum()
        if self.update:
            sampled = np.ptp(self.update.observed.interval(self.level), axis=0)[:classes].sum()
        return "sampling" if sampled >= whole / 2 else "assumptions"


@one_blas_thread()
def answer(judge: Judge, sides: Sides, target: Target, fit: Fit, names: Names, level: float) -> Answer:
    judge = judge.beside(target.sample)
    assessment = assess(judge, target, fit)
    in_cells = cell_rates(fit, assessment.accounts, target.size)
    update = None
    labels = 0.0
    if target.labelled is not None:
        update = update_with(label_sample(sides, target, fit.corrector), judge.scorecard, assessment, target.size)
        in_cells = update_cell_rates(update, fit.cells, in_cells)
        labels = update.sample.rows.actual.sum() * (update.sample.unreachable <= MOST_UNKNOWN_SHARE)
    caveats = find_caveats(judge, sides, fit, assessment, in_cells, names, level, labels)
    estimates = _estimates(judge, target, fit, assessment, update, update.observed if update else None, caveats, level)
    priors = np.where(np.isnan(estimates.estimate), assessment.values, estimates.estimate)[: judge.source.classes]
    adjustment = fit.adjust(fit.corrector, Totals(priors, in_cells.shares, in_cells.rates, in_cells.mean_posteriors))
    return Answer(judge, sides, target, names, level, fit, assessment, update, caveats, estimates, in_cells, adjustment)


def _estimates(
    judge: Judge,
    target: Target,
    fit: Fit,
    assessment: Assessment,
    update: Update | None,
    observed: Observed | None,
    caveats: Caveats,
    level: float,
) -> Estimates:
    """Where every figure of an answer is finished: the model's mixture, widened by the caveats, then any labels."""

    @cache
    def figures(at: float) -> tuple[Floats, Floats, Floats, Bools]:
        values = assessment.values
        lower, upper, identified = caveats.widen(judge, assessment.accounts, *assessment.mixture.interval(at), at)
        if update and observed:
            values, lower, upper = update.figures(
                judge.scorecard, assessment, (lower, upper), observed, target.size, at
            )
        return values, lower, upper, identified

    values, _, _, identified = figures(level)
    limits = judge.scorecard.limits
    found = Estimates.finish(judge.on_source, values, lambda at: figures(at)[1:3], level, identified, limits)
    return found.without_estimate() if fit.abstains and caveats.undefined else found
