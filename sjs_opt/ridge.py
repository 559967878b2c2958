"""Ridge regression whose penalties are learnt from the data, by maximising the evidence."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from sjs_opt.arrays import Floats, Ints, ratio

SMALLEST_VARIANCE = 1e-8


@dataclass(frozen=True)
class Hierarchy:
    """Columns share a prior variance within groups; a family's groups scatter around its own, with heavy tails."""

    group: Ints  # (columns,) -1 where the variance is given, not learnt
    family: Ints  # (groups,)
    tail: float  # degrees of freedom of that scatter


def dense_blocks(design: sparse.csr_array) -> Iterator[tuple[slice, Floats]]:
    """Dense products are many times faster than sparse ones here; blocks keep the memory flat."""
    step = 8192
    for start in range(0, design.shape[0], step):
        yield slice(start, start + step), (design[start : start + step] if design.shape[0] > step else design).toarray()


def gram(design: sparse.csr_array, weights: Floats) -> Floats:
    total = np.zeros((design.shape[1],) * 2)
    for rows, block in dense_blocks(design):
        block *= np.sqrt(weights[rows])[:, None]
        total += block.T @ block
    return total


def posterior(information: Floats, variances: Floats) -> tuple[Floats, float]:
    """The coefficients' covariance, and the log determinant of identity + information · prior covariance."""
    scales = np.sqrt(variances)
    outer = np.outer(scales, scales)
    factor, _ = lapack.dpotrf(information * outer + np.eye(len(scales)), lower=True, clean=True)
    root, _ = lapack.dtrtri(factor, lower=True)
    return (root.T @ root) * outer, 2 * float(np.log(np.diag(factor)).sum())


def learn_variances(score: Floats, information: Floats, variances: Floats, hierarchy: Hierarchy, rounds: int) -> Floats:
    """MacKay's fixed-point updates, for the log-likelihood score·a - a·information·a / 2."""
    learnt = hierarchy.group >= 0
    group, family, tail = hierarchy.group[learnt], hierarchy.family, hierarchy.tail
    variances = variances.copy()
    own = np.ones(len(family))
    own[group] = variances[learnt]
    common = ratio(np.bincount(family), np.bincount(family, 1 / own), 1.0)
    for _ in range(rounds if len(family) else 0):
        covariance, _ = posterior(information, variances)
        size = np.bincount(group, (covariance @ score)[learnt] ** 2, len(family))
        freedom = np.bincount(group, np.maximum(1 - np.diag(covariance) / variances, 0)[learnt], len(family))
        growth = (np.bincount(family, size / own) + 1e-9) / (np.bincount(family, freedom) + 1e-9)
        common = np.clip(common * np.clip(growth, 0.1, 10), SMALLEST_VARIANCE, 10.0)
        own = np.minimum((size + tail * common[family]) / (freedom + tail), 100.0)
        variances[learnt] = own[group]
    return variances


def ascend(objective: Callable[[Floats], float], point: Floats, step: Floats) -> tuple[Floats, float]:
    """Halve `step` until it does not lower `objective`. Returns the new point and the gain."""
    start = objective(point)
    for _ in range(30):
        gain = objective(point + step) - start
        if gain >= -1e-11 * abs(start):
            return point + step, gain
        step = step / 2
    return point, 0.0
