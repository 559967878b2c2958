"""B-splines of one numeric feature (de Boor 1978). They are nonnegative and sum to one, and bins are degree 0."""

from dataclasses import dataclass

import numpy as np
from scipy import interpolate, sparse

from sjs_opt.arrays import Floats

CUBIC = 3


@dataclass(frozen=True)
class Splines:
    """Beyond the outer breaks each function keeps its last value, so nothing is extrapolated."""

    breaks: Floats  # increasing, from the lowest value to the highest
    degree: int
    missing: bool = False  # whether a last function marks the missing values

    @property
    def size(self) -> int:
        return len(self.breaks) - 1 + self.degree + self.missing

    def sparse(self, values: Floats) -> sparse.csr_array:
        """(rows, size), with `degree + 1` entries a row.

        If the source had no missing value, one counts as the middle break, which is near the source's median.
        """
        absent = np.isnan(values)
        inside = np.clip(np.where(absent, np.median(self.breaks), values), self.breaks[0], self.breaks[-1])
        if not len(inside):
            return sparse.csr_array((0, self.size))
        knots = np.pad(self.breaks, self.degree, mode="edge")
        # The values are within the knots already, and SciPy's own check of that is a slow loop.
        matrix = interpolate.BSpline.design_matrix(inside, knots, self.degree, extrapolate=True)
        entries = matrix.data.reshape(len(inside), -1)
        columns = matrix.indices.reshape(entries.shape)
        if self.missing:
            entries[absent] = 0.0
            entries[absent, -1] = 1.0
            columns[absent, -1] = self.size - 1
        return sparse.csr_array((entries.ravel(), columns.ravel(), matrix.indptr), shape=(len(inside), self.size))

    def __call__(self, values: Floats) -> Floats:
        """(rows, size) each function's value in each row."""
        return self.sparse(values).toarray()


def splines(values: Floats, size: int, degree: int = CUBIC, weights: Floats | None = None) -> Splines:
    """`size` functions with breaks at the quantiles of the source's `values`, and one more if any is missing.

    The degree is lowered where `size` is too small for it. Few distinct values give fewer functions.
    """
    finite = np.isfinite(values)
    missing = bool(np.isnan(values).any())
    distinct, position = np.unique(values[finite], return_inverse=True)
    if len(distinct) < 2:
        return Splines(np.array([0.0, 1.0]), 0, missing)
    size = min(size, len(distinct))
    degree = min(degree, size - 1)
    cumulative = np.cumsum(np.bincount(position, None if weights is None else weights[finite]))
    shares = np.linspace(0, 1, size - degree + 1)[1:-1]
    below = np.minimum(np.searchsorted(cumulative, shares * cumulative[-1]), len(distinct) - 2)
    # A break lies between two values, so that tied rows stay together and no piece is empty.
    inner = distinct[below] / 2 + distinct[below + 1] / 2
    return Splines(np.unique(np.concatenate([distinct[:1], inner, distinct[-1:]])), degree, missing)
