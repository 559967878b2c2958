"""The two small convex fits behind smooth SEES-c."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, special

from sjs_opt.arrays import Floats, blocks, normalised, row_products

MOST_STEPS = 100
# The prior variance of a coefficient of the log balancing weights. It keeps them finite where balance is impossible.
BALANCE_VARIANCE = 25.0


def tilted(probabilities: Floats, logits: Floats) -> Floats:
    """Each row of `probabilities` times the exponentials of `logits`, scaled to sum to one."""
    return normalised(probabilities * np.exp(logits - logits.max(axis=1, keepdims=True)))


def multinomial(design: Floats, base: Floats, outcomes: Floats, counts: Floats, variances: Floats) -> Floats:
    """Ridge multinomial regression: the (columns, classes) with which `tilted(base, design @ them)` fits `outcomes`.

    `outcomes` (rows, classes) may be probabilities. `variances` (columns,) are those of the coefficients' prior.
    """
    classes = base.shape[1]

    def loss(point: Floats) -> float:
        return -(counts @ special.xlogy(outcomes, tilted(base, design @ point.reshape(-1, classes)))).sum()

    def derivatives(point: Floats) -> tuple[Floats, Floats]:
        fitted = tilted(base, design @ point.reshape(-1, classes))
        hessian = np.zeros((len(point), len(point)))
        for rows in blocks(len(design), 4096):
            crossed = row_products(design[rows], fitted[rows])
            hessian -= (crossed.T * counts[rows]) @ crossed
        for k in range(classes):
            hessian[k::classes, k::classes] += (design.T * (counts * fitted[:, k])) @ design
        return ((design.T * counts) @ (fitted - outcomes)).ravel(), hessian

    return _ridge_newton(loss, derivatives, np.repeat(variances, classes)).reshape(-1, classes)


def balancing_weights(basis: Floats, counts: Floats, wanted: Floats) -> Floats:
    """Entropy balancing (Hainmueller 2012): shares of the rows under which the basis has about the means `wanted`."""
    total = counts.sum()

    def shares(point: Floats) -> Floats:
        return special.softmax(basis @ point + np.log(counts))

    def loss(point: Floats) -> float:
        return total * (special.logsumexp(basis @ point, b=counts / total) - wanted @ point)

    def derivatives(point: Floats) -> tuple[Floats, Floats]:
        weighted = basis.T * shares(point)
        means = weighted.sum(axis=1)
        return total * (means - wanted), total * (weighted @ basis - np.outer(means, means))

    # Counted in rows, a prior would vanish on a large table, and with it the bound on what cannot be balanced.
    return shares(_ridge_newton(loss, derivatives, np.full(len(wanted), BALANCE_VARIANCE / max(total / 1e4, 1))))


def _ridge_newton(
    loss: Callable[[Floats], float], derivatives: Callable[[Floats], tuple[Floats, Floats]], variances: Floats
) -> Floats:
    """The minimum of a convex loss plus a normal prior's, by Newton steps that are halved until they gain."""

    def penalised(point: Floats) -> float:
        return loss(point) + point**2 @ (0.5 / variances)

    point = np.zeros(len(variances))
    value = penalised(point)
    for _ in range(MOST_STEPS):
        gradient, hessian = derivatives(point)
        gradient = gradient + point / variances
        step = linalg.lstsq(hessian + np.diag(1 / variances), -gradient, cond=1e-14, lapack_driver="gelsy")[0]
        if -gradient @ step < 1e-9 + 1e-13 * abs(value):
            return point + step
        # A step of more than a few units in the logits has left the region that the curvature describes.
        step /= max(np.abs(step).max() / 4, 1)
        while (trial := penalised(point + step)) > value and np.abs(step).max() > 1e-12:
            step /= 2
        point = point + step
        value = trial
    return point
