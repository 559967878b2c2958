"""The definitions of Tasche (2024), decided for finite laws.

Conditional probabilities are compared where both laws define them, to within `TOLERANCE`.
"""

import numpy as np

from sjs_opt.arrays import Floats, normalised, ratio
from sjs_opt.exact.laws import Law, Names, as_names, check_comparable, importance_weights

TOLERANCE = 1e-9


def is_supported(source: Law, target: Law) -> bool:
    """Assumption 3.7: the target has mass only where the source has."""
    return bool(np.isfinite(importance_weights(source, target)).all())


def is_sparse_joint_shift(source: Law, target: Law, shifted: Names) -> bool:
    """Definition 3.4: given the cell of `shifted` and the class, the features keep their law."""
    check_comparable(source, target)
    return _agree(source.mass, source.cell_mass(shifted), target.mass, target.cell_mass(shifted))


def is_label_shift(source: Law, target: Law) -> bool:
    """Given the class, the features keep their law."""
    return is_sparse_joint_shift(source, target, [])


def is_covariate_shift(source: Law, target: Law, features: Names | None = None) -> bool:
    """Definition 4.13: given `features` (all by default), the label keeps its law."""
    check_comparable(source, target)
    before, after = (law.cell_mass(law.features if features is None else features) for law in (source, target))
    return _agree(before, _unlabelled(before), after, _unlabelled(after))


def is_factorizable_joint_shift(source: Law, target: Law) -> bool:
    """Section 2, after He et al. (2021): the importance weight is a function of the features times one of the class."""
    if not is_supported(source, target):
        return False
    weights = importance_weights(source, target).reshape(-1, len(source.priors))
    # Such a weight is zero only for whole classes, or for whole values of the features.
    kept = (source.mass.reshape(weights.shape) > 0) & weights.any(axis=0) & weights.any(axis=1, keepdims=True)
    if not weights[kept].all():
        return False
    # The classes' log factors by least squares, with each value's own factor taken out.
    shares = normalised(1.0 * kept)
    logs = np.log(np.where(kept, weights, 1.0))
    centred = kept * (logs - (shares * logs).sum(axis=1, keepdims=True))
    factors = np.linalg.lstsq(np.diag(kept.sum(axis=0)) - kept.T @ shares, centred.sum(axis=0), rcond=1e-12)[0]
    return bool(np.abs(centred - kept * (factors - (shares @ factors)[:, None])).max() <= TOLERANCE)


def is_conditionally_invariant(source: Law, target: Law, features: Names) -> bool:
    """Definition 4.11: given `features`, and not the class, the other features keep their law."""
    check_comparable(source, target)
    masses = (source.mass, source.cell_mass(features), target.mass, target.cell_mass(features))
    return _agree(*map(_unlabelled, masses))


def is_sufficient(law: Law, features: Names) -> bool:
    """Definition 4.9: given `features`, the others say nothing more about the label."""
    cells = law.cell_mass(features)
    return _agree(law.mass, _unlabelled(law.mass), cells, _unlabelled(cells))


def has_full_rank(law: Law, features: Names) -> bool:
    """Condition (11), for the best choice of its variables and among the classes that each cell has.

    That is: in each cell of `features`, those classes' laws of the other features are linearly independent.
    """
    within = ratio(law.mass, cells := law.cell_mass(features))
    axes = sorted({law.features.index(name) for name in as_names(features)})
    classes = law.mass.shape[-1]
    matrices = np.moveaxis(within, axes, range(len(axes))).reshape(cells.size // classes, -1, classes)
    return bool((np.linalg.matrix_rank(matrices, tol=TOLERANCE) == matrices.any(axis=1).sum(axis=1)).all())


def _unlabelled(mass: Floats) -> Floats:
    return mass.sum(axis=-1, keepdims=True)


def _agree(joint: Floats, given: Floats, other_joint: Floats, other_given: Floats) -> bool:
    difference = np.abs(ratio(joint, given) - ratio(other_joint, other_given))
    return bool(((difference <= TOLERANCE) | (given == 0) | (other_given == 0)).all())
