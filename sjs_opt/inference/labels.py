"""A random sample of target labels updates what the unlabelled rows suggested, and tests it."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats, group_sums, normalised, ratio
from sjs_opt.inference.assessment import label_residuals
from sjs_opt.inference.belief import Belief
from sjs_opt.inference.quantities import Scorecard
from sjs_opt.rows.cells import Cells
from sjs_opt.rows.rows import Rows

# The prior chance that the estimate without labels is wrong beyond its interval: where SJS fits, and where it does not.
DOUBT = (0.05, 0.85)
# The chance that any one quantity is then off, and if not; and by how much, in standard deviations of one row's label.
SPOILT = np.array([0.9, 0.01])
DOUBT_SIZES = np.array([0.12, 0.5])


@dataclass(frozen=True)
class Update:
    values: Floats
    belief: Belief
    p_value: float  # that the labels agree with the estimate made without them
    doubt: float  # the posterior chance that they do not

    @property
    def contradicts(self) -> bool:
        return self.doubt > 0.5 and self.p_value < 0.05


def update_with_labels(
    scorecard: Scorecard,
    labelled: Rows,
    posteriors: Floats,
    posterior_tally: Floats,
    target_size: float,
    values: Floats,
    belief: Belief,
    row_variances: Floats,
    diffuse_probability: float,
) -> Update:
    """`posteriors` are the labelled rows' corrected ones, and `posterior_tally` is of those over the whole target.

    The labels' own estimate needs no assumption: the posteriors' mean plus the labelled rows' residuals. Its
    likelihood is taken as normal.
    """
    readings = scorecard.read(labelled)
    tally = posterior_tally + scorecard.add(readings, (labelled.indicators - posteriors) * labelled.shares[:, None])
    observed = scorecard.evaluate(tally, target_size)
    residuals = label_residuals(labelled, scorecard.influence(tally, target_size, readings), posteriors)
    # A few labels often show no row of a rare class, and so too little variance.
    own = np.maximum(labelled.shares @ (residuals - labelled.shares @ residuals) ** 2, row_variances)
    # The variance is itself estimated, and from the same labels that set the tilt.
    noise = (own * (1 + 10 / (labelled.total + 10)) + 1 / labelled.total) * max(
        1 / labelled.total - 1 / target_size, 0
    ) + 1e-24
    noise = np.where(np.isnan(observed), np.inf if labelled.total < target_size else np.nan, noise)
    observed = np.where(np.isnan(observed), values, observed)
    noise = np.minimum(noise, 1e6)

    trusted = len(belief.means)
    variances = belief.variances + (belief.down**2 - belief.down * belief.up + belief.up**2) / 3
    wider = (belief.probabilities * variances).sum(axis=0) + DOUBT_SIZES[:, None] ** 2 * (own + 0.01)
    means = np.vstack([belief.means, np.broadcast_to(values, wider.shape)])
    means, variances = np.where(np.isnan(means), observed, means), np.vstack([variances, wider])
    distance = (observed - means) / np.sqrt(variances + noise)

    # The priors, of which two are one number, and the accuracy.
    tested = slice(int(scorecard.classes == 2), scorecard.classes + bool(scorecard.quantities))
    below = (belief.probabilities * special.ndtr(distance[:trusted])).sum(axis=0)[tested]
    p_value = min(1.0, 2 * np.minimum(below, 1 - below).min() * len(below))
    log_likelihoods = -(distance**2 + np.log(variances + noise)) / 2
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=0))
    likelihoods *= np.vstack([belief.probabilities, np.full(wider.shape, 1 / len(wider))])
    if_right, if_wrong = likelihoods[:trusted].sum(axis=0), likelihoods[trusted:].sum(axis=0)
    prior = np.interp(diffuse_probability, (0, 1), DOUBT)
    evidence = np.log(np.outer(SPOILT, if_wrong) + np.outer(1 - SPOILT, if_right) + 1e-300)[:, tested].sum(axis=1)
    doubt = special.softmax(evidence + np.log([prior, 1 - prior]))
    spoilt = doubt @ SPOILT
    likelihoods *= np.where(np.arange(len(means)) < trusted, 1 - spoilt, spoilt)[:, None]
    probabilities = ratio(likelihoods, likelihoods.sum(axis=0))
    trust = variances / (variances + noise)
    means = means + trust * (observed - means)
    updated = np.clip((probabilities * means).sum(axis=0), *scorecard.limits)
    updated[: scorecard.classes] = normalised(updated[: scorecard.classes])
    none = np.zeros_like(means)
    after = Belief(probabilities, means, trust * noise, none, none)
    return Update(updated, after, max(float(p_value), 0.0), float(doubt[0]))


def update_cell_rates(
    cells: Cells,
    labelled: Rows,
    posteriors: Floats,
    target_rows: Floats,
    mean_posteriors: Floats,
    rates: Floats,
    variances: Floats,
) -> tuple[Floats, Floats]:
    """The same, cell by cell, with a normal prior. Returns the rates (cells, classes) and their variances."""
    cell = cells.assign(labelled.codes)
    seen = group_sums(cell, labelled.counts, cells.size)[:, None]
    surprise = (labelled.indicators - posteriors) * labelled.counts[:, None]
    observed = mean_posteriors + ratio(group_sums(cell, surprise, cells.size), seen)
    squares = group_sums(cell, surprise * (labelled.indicators - posteriors), cells.size)
    noise = (squares + 1) / (seen + 4) * np.maximum(ratio(1.0, seen) - ratio(1.0, target_rows[:, None]), 0)
    trust = np.where(seen > 0, ratio(variances, variances + noise, 1.0), 0)
    return normalised((rates + trust * (observed - rates)).clip(0)), variances * (1 - trust)
