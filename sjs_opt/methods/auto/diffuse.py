"""The default method where no small set of features fits."""

from functools import partial

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats, group_products, group_sums, normalised, row_sums, times
from sjs_opt.methods.auto.drift import LABEL_VARIANCE, RATE_VARIANCE, fit_drift, log_factors
from sjs_opt.methods.auto.hierarchy import sharpened
from sjs_opt.methods.auto.moments import integrate
from sjs_opt.methods.explanation import Correction, Explanation, Spread, sampling_terms
from sjs_opt.methods.identification import blind_cells, posterior_singular_values
from sjs_opt.rows.cells import Cells, FeatureSet
from sjs_opt.rows.rows import Rows
from sjs_opt.rows.sides import Sides

# The model is first-order in the drift. What it misses is of second order, and may mimic a change of labels: by
# this much in log b, per squared size of the drift.
MIMICRY = 0.45
# Prior probabilities that the labels did not move beyond the drift, moved alike in all cells, or cell by cell.
LABEL_PRIOR = (0.57, 0.42, 0.01)
# The point estimate favours no change by this further factor, since a false change is the costlier error.
CAUTION = 3.0
MOST_RATE_PARAMETERS = 120
# A drift can also change P(y | x) in ways that leave no trace in x: by up to this much in log odds.
UNSEEN_CHANGE = 0.18
# The weighted source's residuals count by half at this effective sample size.
RESIDUAL_ROWS = 500


def explain_diffuse(
    sides: Sides, target_size: float, leading: FeatureSet, moved: FeatureSet, residuals: bool
) -> Explanation:
    """Class rates may move by the cells of `leading`. A new category in one of `moved` has no support."""
    source, classes = sides.source, sides.source.classes
    cells = sides.cells(leading)
    if cells.size * classes > MOST_RATE_PARAMETERS:
        cells = sides.cells(())
    drift = fit_drift(sides, cells)

    departure = np.arange(len(drift.score)) >= classes
    scale = np.where(departure, RATE_VARIANCE, LABEL_VARIANCE)
    seen = integrate(drift.score, drift.information, (MIMICRY * drift.size**2) ** 2 * np.eye(len(scale)))
    priors = np.array([np.diag(scale * free) for free in (0, ~departure, 1)])
    fits = integrate(seen.score, seen.information, priors)
    means, covariances = times(priors, fits.score), priors @ fits.damping
    probabilities = sharpened(special.softmax(np.log(LABEL_PRIOR) + fits.log_evidence))
    mean = normalised(probabilities * [CAUTION, 1, 1]) @ means

    factors = np.exp(np.clip(log_factors(mean, cells.size, classes), -30, 30))
    # Whatever of the fitted density ratio is not credited to the labels is the features' own drift.
    weights = factors[cells.source_cell]
    weights = (
        weights * (np.exp(drift.log_ratio - drift.log_ratio.max()) / row_sums(weights * source.posteriors))[:, None]
    )
    weights = _tamed(source, _tamed(source, weights))
    effective = source.effective_size(source.at_label(weights))

    whole = sides.cells(())
    blind, inseparable = blind_cells(source, whole, posterior_singular_values(source, whole))
    new_codes = tuple((feature, sides.levels[feature].size) for feature in moved)
    correction = Correction(cells, factors, np.full(cells.size, blind[0]), new_codes)
    share = residuals * effective / (effective + RESIDUAL_ROWS)
    unseen = (UNSEEN_CHANGE * np.tanh(drift.size**2)) ** 2
    spread = partial(
        _spread,
        source,
        target_size,
        cells,
        weights,
        unseen,
        probabilities,
        means - mean,
        covariances,
    )
    return Explanation(correction, weights, spread, None, share, inseparable)


def _tamed(source: Rows, weights: Floats) -> Floats:
    """Mean one, and none above the root of the source's size, so that no few rows decide (Ionides, 2008)."""
    weights = weights / (source.shares @ source.at_label(weights))
    weights = np.minimum(weights, np.sqrt(source.total))
    return weights / (source.shares @ source.at_label(weights))


def _spread(
    source: Rows,
    target_size: float,
    cells: Cells,
    weights: Floats,
    unseen: float,
    probabilities: Floats,
    offsets: Floats,
    covariances: Floats,
    residuals: Floats,
) -> Spread:
    own, cell = source.at_label(weights), cells.source_cell
    by_cell = group_products(cell, source.indicators * (source.shares * own)[:, None], residuals, cells.size)
    common = by_cell.sum(axis=0)
    gradients = np.concatenate([common, by_cell.reshape(-1, residuals.shape[1])]) if cells.features else common
    terms = sampling_terms(source, own, target_size)
    noise = group_sums(cell, terms[:, None] * residuals**2, cells.size)
    # The unseen change may move the classes' odds, and also each quantity in its own direction.
    hidden = unseen * ((common**2).sum(axis=0) / 2 + ((source.shares * own) @ np.abs(residuals)) ** 2 / 4)
    variances = (gradients * (covariances @ gradients)).sum(axis=1) + noise.sum(axis=0) + hidden
    return Spread(probabilities, offsets @ gradients, variances, noise, variances - noise.sum(axis=0))
