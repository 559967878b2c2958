"""All that is inferred about one target."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from sjs_opt.arrays import Bools, Floats
from sjs_opt.inference.assessment import Assessment, Judge, assess
from sjs_opt.inference.caveats import Caveats, find_caveats
from sjs_opt.inference.cell_rates import CellRates, cell_rates
from sjs_opt.inference.labels import Update, update_cell_rates, update_with_labels
from sjs_opt.inference.quantities import Quantity, Scorecard
from sjs_opt.methods.fit import Adjustment, Corrector, Fit, Totals
from sjs_opt.rows.naming import Names
from sjs_opt.rows.rows import Rows
from sjs_opt.rows.sides import Sides
from sjs_opt.rows.target import Target
from sjs_opt.rows.tilt import matching_factors


@dataclass(frozen=True)
class Estimates:
    """The classes' priors, and then some quantities. A number that does not exist is NaN."""

    names: list[Hashable]  # of the quantities
    source: Floats
    estimate: Floats
    lower: Floats
    upper: Floats
    identified: Bools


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
    estimates: Estimates
    cell_rates: CellRates
    adjustment: Adjustment

    def measure(self, quantities: Sequence[Quantity]) -> Estimates:
        """Any further quantities, at the cost of a pass over the target."""
        judge = Judge.of(self.judge.source, quantities)
        assessment = assess(judge, self.target, self.fit)
        update = _update(judge, self.target, self.fit, assessment)
        return _estimates(judge, self.fit, assessment, update, self.caveats, self.level)

    @property
    def doubt(self) -> str:
        """What makes up most of the priors' intervals."""
        classes, accounts = self.judge.source.classes, self.assessment.accounts
        variances = self.fit.shares @ np.array([account.sampling_variances for account in accounts])[:, :classes]
        sampled = 2 * special.ndtri((1 + self.level) / 2) * np.sqrt(np.maximum(variances, 0)).sum()
        whole = (self.estimates.upper - self.estimates.lower)[:classes].sum()
        return "sampling" if self.update or sampled >= whole / 2 else "assumptions"


def answer(judge: Judge, sides: Sides, target: Target, fit: Fit, names: Names, level: float) -> Answer:
    assessment = assess(judge, target, fit)
    update = _update(judge, target, fit, assessment)
    in_cells = cell_rates(fit, assessment.accounts, target.size)
    if update and (labelled := target.labelled):
        variances = in_cells.variances + update.doubt * 0.15**2 + in_cells.blind[:, None] / 12
        rates, variances = update_cell_rates(
            fit.cells,
            labelled,
            fit.corrector(labelled),
            in_cells.shares * target.size,
            in_cells.mean_posteriors,
            in_cells.rates,
            variances,
        )
        in_cells = replace(
            in_cells, rates=rates, variances=variances, blind=in_cells.blind & (variances.max(axis=1) > 1 / 24)
        )
    labels = 0.0 if target.labelled is None else target.labelled.total
    caveats = find_caveats(judge, sides, fit, assessment, in_cells, names, level, labels)
    estimates = _estimates(judge, fit, assessment, update, caveats, level)
    priors = (update or assessment).values[: judge.source.classes]
    adjustment = fit.adjust(fit.corrector, Totals(priors, in_cells.shares, in_cells.rates, in_cells.mean_posteriors))
    return Answer(judge, sides, target, names, level, fit, assessment, update, caveats, estimates, in_cells, adjustment)


def _estimates(
    judge: Judge, fit: Fit, assessment: Assessment, update: Update | None, caveats: Caveats, level: float
) -> Estimates:
    values, belief = (update or assessment).values, (update or assessment).belief
    lower, upper, identified = caveats.widen(judge, assessment.accounts, *belief.interval(level), level)
    exists, limits = ~np.isnan(values), judge.scorecard.limits
    return Estimates(
        names=judge.scorecard.names,
        source=judge.on_source,
        estimate=np.full(len(values), np.nan) if fit.abstains and caveats.undefined else values,
        lower=np.where(exists, np.clip(np.fmin(lower, values), *limits), np.nan),
        upper=np.where(exists, np.clip(np.fmax(upper, values), *limits), np.nan),
        identified=identified & exists,
    )


def _update(judge: Judge, target: Target, fit: Fit, assessment: Assessment) -> Update | None:
    if (labelled := target.labelled) is None:
        return None
    posteriors = fit.corrector(labelled)
    seen = labelled.counts @ labelled.indicators + 20 * (labelled.shares @ posteriors)
    tilt = matching_factors(posteriors, labelled.counts, np.zeros(len(labelled), dtype=np.intp), seen[None])
    tilted = replace(fit.corrector, tilt=np.repeat(tilt, fit.cells.size, axis=0))
    (tally,) = target.total(partial(_posterior_tally, judge.scorecard, tilted, target.size))
    row_variances = fit.shares @ np.array([account.row_variances for account in assessment.accounts])
    diffuse = sum(part.probability for part in fit.explanations if part.features is None)
    return update_with_labels(
        judge.scorecard,
        labelled,
        tilted(labelled),
        tally,
        target.size,
        assessment.values,
        assessment.belief,
        row_variances,
        diffuse,
    )


def _posterior_tally(scorecard: Scorecard, corrector: Corrector, size: float, rows: Rows) -> list[Floats]:
    return [scorecard.add(scorecard.read(rows), corrector(rows) * (rows.counts / size)[:, None])]
