"""Per-cell quadratic objectives as least-squares problems."""

import numpy as np

from sjs_opt.arrays import Bools, Floats, times
from sjs_opt.solvers.problems import LeastSquares


def as_least_squares(curvature: Floats, slope: Floats, allowed: Bools, reference: Floats) -> LeastSquares:
    """Minimise q·curvature·q / 2 - slope·q in each cell; curvature (cells, classes, classes) is semi-definite."""
    cells, classes = slope.shape
    values, vectors = np.linalg.eigh(curvature)
    kept = values > 1e-15 * values[:, -1:]
    roots = np.sqrt(np.where(kept, values, 1.0))
    rows = vectors.swapaxes(1, 2) * kept[:, :, None]
    matrix = rows * roots[:, :, None]
    observed = times(rows, slope) / roots
    return LeastSquares(
        matrix.reshape(-1, classes), observed.ravel(), np.repeat(np.arange(cells), classes), allowed, reference
    )
