"""Ridge regression whose penalties are learnt from the data, by maximising the evidence."""

from dataclasses import dataclass

import numpy as np

from sjs_opt.arrays import Floats, Ints, ratio

SMALLEST_VARIANCE = 1e-8
MOST_INVERTED_AT_ONCE = 40


@dataclass(frozen=True)
class Hierarchy:
    """Columns share a prior variance within groups; a family's groups scatter around its own, with heavy tails."""

    group: Ints  # (columns,) -1 where the variance is given, not learnt
    family: Ints  # (groups,)
    tail: float  # degrees of freedom of that scatter


def posterior(information: Floats, variances: Floats) -> Floats:
    """The coefficients' covariance."""
    root = _posterior_root(information, variances)
    return root.T @ root


def learn_variances(score: Floats, information: Floats, variances: Floats, hierarchy: Hierarchy, rounds: int) -> Floats:
    """MacKay's fixed-point updates, for the log-likelihood score·a - a·information·a / 2."""
    learnt = hierarchy.group >= 0
    group = hierarchy.group[learnt]
    family = hierarchy.family
    tail = hierarchy.tail
    variances = variances.copy()
    of_group = np.ones(len(family))
    of_group[group] = variances[learnt]
    common = ratio(np.bincount(family), np.bincount(family, 1 / of_group), 1.0)
    for _ in range(rounds if len(family) else 0):
        root = _posterior_root(information, variances)
        mean = root @ score @ root
        spread = np.einsum("ij,ij->j", root, root)
        size = np.bincount(group, mean[learnt] ** 2, len(family))
        freedom = np.bincount(group, np.maximum(1 - spread / variances, 0)[learnt], len(family))
        growth = (np.bincount(family, size / of_group) + 1e-9) / (np.bincount(family, freedom) + 1e-9)
        common = np.clip(common * np.clip(growth, 0.1, 10), SMALLEST_VARIANCE, 10.0)
        of_group = np.minimum((size + tail * common[family]) / (freedom + tail), 100.0)
        variances[learnt] = of_group[group]
    return variances


def _posterior_root(information: Floats, variances: Floats) -> Floats:
    """R such that the covariance is R.T @ R."""
    # Indicators are collinear, so with huge counts rounding alone could outweigh the prior.
    precision = information + np.diag(np.maximum(1 / variances, 1e-12 * np.diag(information)))
    return _lower_inverse(np.linalg.cholesky(precision))


def _lower_inverse(lower: Floats) -> Floats:
    """By halves. NumPy has no triangular inverse, and SciPy's LAPACK brings threads that fight with NumPy's."""
    if len(lower) <= MOST_INVERTED_AT_ONCE:
        return np.linalg.inv(lower)
    first = slice(len(lower) // 2)
    second = slice(len(lower) // 2, None)
    inverse = np.zeros_like(lower)
    for half in (first, second):
        inverse[half, half] = _lower_inverse(lower[half, half])
    inverse[second, first] = -inverse[second, second] @ lower[second, first] @ inverse[first, first]
    return inverse
