"""Class-wise rescaling of posteriors."""

import numpy as np

from sjs_opt.arrays import Floats, Ints, group_products, group_sums, normalised, ratio, row_sums, scaled


def corrected(posteriors: Floats, factors: Floats) -> Floats:
    """Tasche (2024), eq. (9b). A row whose factors are all zero keeps its posteriors."""
    tilted = posteriors * factors
    totals = row_sums(tilted)
    if (empty := totals <= 0).any():
        tilted[empty] = posteriors[empty]
        totals[empty] = 1.0
    return scaled(tilted, totals, np.divide)


def matching_factors(posteriors: Floats, counts: Floats, cell: Ints, wanted: Floats) -> Floats:
    """Factors (cells, classes) under which each cell's mean posterior is in proportion to `wanted`."""
    wanted = normalised(wanted)
    cells, classes = wanted.shape
    shares = ratio(counts, group_sums(cell, counts, cells)[cell])
    factors = (wanted > 0).astype(float)
    for _ in range(100):
        tilted = corrected(posteriors, factors.take(cell, axis=0))
        means = group_sums(cell, mass := scaled(tilted, shares), cells)
        if np.abs(wanted - means).max() < 1e-12:
            break
        curvature = (means[:, :, None] + 1e-13) * np.eye(classes) - group_products(cell, mass, tilted, cells)
        step = np.linalg.solve(curvature + wanted[:, :, None] * wanted[:, None, :], (wanted - means)[..., None])[..., 0]
        # A step of at most one in the log odds cannot overshoot far, however flat the curvature.
        step *= wanted > 0
        step /= np.maximum(1, np.ptp(step, axis=1, keepdims=True) / 1.5)
        factors = normalised(factors * np.exp(step))
    return factors
