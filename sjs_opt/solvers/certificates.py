"""Bounds on the distance from the optimal objective. They need the problem and the answer, and no word of a solver."""

import numpy as np

from sjs_opt.arrays import Floats, row_sums
from sjs_opt.solvers.batch import Batch, arrange
from sjs_opt.solvers.problems import Problems


def certificate(problems: Problems, rates: Floats) -> Floats:
    """Each cell's gap at `rates` (cells, classes); infinite where they are not on the allowed simplex.

    For a likelihood it is log max_y mean(ratios[:, y] / (ratios @ q)), by Jensen's inequality. For least squares it is
    the Frank–Wolfe gap of half the squared residual, in units of the cell's squared scale.
    """
    batch, present = arrange(problems)
    gaps = np.zeros(len(present))
    gaps[present] = batch_gaps(batch, rates[present])
    feasible = ((rates == 0) | (problems.allowed & (rates > 0))).all(axis=1) & (np.abs(row_sums(rates) - 1) <= 1e-12)
    return np.where(feasible, gaps, np.inf)


def batch_gaps(batch: Batch, rates: Floats) -> Floats:
    """The gaps of feasible rates; infinite for a cell whose rates are NaN."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        mixture = batch.mixture(rates)
        if batch.weights is not None:
            return likelihood_gaps(batch.sums(batch.columns / mixture * batch.weights))
        gradient = batch.sums(batch.columns * mixture)
        return _bounds(row_sums(gradient * rates) - np.where(batch.allowed, gradient, np.inf).min(axis=1))


def likelihood_gaps(gradient: Floats) -> Floats:
    return _bounds(np.log(gradient.max(axis=1)))


def _bounds(gaps: Floats) -> Floats:
    return np.where(np.isnan(gaps), np.inf, np.maximum(gaps, 0.0))
