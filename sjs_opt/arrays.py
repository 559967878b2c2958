"""Array types, and sums by group."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[Any]  # float64; NumPy's stubs lose the precision in too many operations to insist on it
Ints = NDArray[np.integer]
Bools = NDArray[np.bool_]


def group_sums(group: Ints, values: Floats, size: int) -> Floats:
    """Sum `values` (rows, ...) within each of `size` groups: (size, ...)."""
    rows = len(group)
    if values.ndim == 1:
        return np.bincount(group, values, size).astype(np.float64)
    flat = values.reshape(rows, math.prod(values.shape[1:]))
    if 0 < flat.shape[1] <= 6 and flat.size <= 60_000:  # too small to repay building a sparse matrix
        sums = np.array([np.bincount(group, column, size) for column in flat.T], dtype=np.float64).T
    else:
        sums = sparse.csc_array((np.ones(rows), group, np.arange(rows + 1)), shape=(size, rows)) @ flat
    return sums.reshape(size, *values.shape[1:])


def group_products(group: Ints, left: Floats, right: Floats, size: int) -> Floats:
    """Sum the outer products of `left` (rows, a) and `right` (rows, b) within groups: (size, a, b)."""
    sums = np.zeros((size, left.shape[1], right.shape[1]))
    if left.shape[1] * right.shape[1] <= 32:
        for column in range(left.shape[1]):
            sums[:, column] = group_sums(group, left[:, column, None] * right, size)
        return sums
    order = np.argsort(group, kind="stable")
    ends = np.searchsorted(group[order], np.arange(size + 1))
    for index in np.flatnonzero(np.diff(ends)):
        rows = order[ends[index] : ends[index + 1]]
        sums[index] = left[rows].T @ right[rows]
    return sums


def row_sums(values: Floats) -> Floats:
    """Sum over the last axis. For a few columns, a product is many times faster than `sum`."""
    return values @ np.ones(values.shape[-1])


def ratio(top: Floats | float, bottom: Floats | float, otherwise: float = 0.0) -> Floats:
    """`top / bottom`, and `otherwise` where `bottom` is zero."""
    result = np.full(np.broadcast_shapes(np.shape(top), np.shape(bottom)), otherwise)
    return np.divide(top, bottom, out=result, where=np.not_equal(bottom, 0))


def normalised(values: Floats) -> Floats:
    """Scale the last axis to sum to one; rows of zeros stay zero."""
    totals = row_sums(values)
    return values / np.where(totals == 0, 1.0, totals)[..., None]


def times(matrices: Floats, vectors: Floats) -> Floats:
    """Each matrix times its vector; leading axes broadcast."""
    return np.einsum("...ij,...j->...i", matrices, vectors)
