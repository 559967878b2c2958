"""Kernel ridge regression of the labels' residuals, used as weights on the labelled rows.

The estimate is the regression's mean over the target plus its own weighted residuals. It is linear in the labels, so
one set of weights serves every quantity, and it stays unbiased to first order however poor the regression is.
"""

from dataclasses import dataclass

import numpy as np

from sjs_opt.arrays import Floats, Ints, ratio, row_sums
from sjs_opt.rows.rows import Rows, row_keys, visible_columns

MOST_LANDMARKS = 256
# The labels choose among these, by their leave-one-out error. The last is as good as no regression.
PENALTIES = (0.5, 3.0, 20.0, 1000.0)
LINEAR_SCALE = 0.6
# With fewer labels, a choice of penalty would follow their noise.
FEWEST_ROWS = 30


@dataclass(frozen=True)
class Smoother:
    basis: Floats  # (rows, functions) centred and orthogonal under `mass`
    mass: Floats  # (rows,) in the fit
    copies: Floats
    gains: Floats  # (functions,)

    def held_out(self, values: Floats) -> Floats:
        """What is left of `values` (rows, quantities) after a fit without the row itself."""
        total, weighted = max(self.mass.sum(), 2), values * self.mass[:, None]
        fitted = weighted.sum(axis=0) / total + self.basis @ (self.gains[:, None] * (self.basis.T @ weighted))
        leverage = self.mass / self.copies * (1 / total + self.basis**2 @ self.gains)
        return (values - fitted) / np.maximum(1 - leverage, 0.05)[:, None]


def fit_smoother(
    rows: Rows, places: Floats, residuals: Floats, stands_for: Floats, others: Floats, shares: Floats, worth: float
) -> tuple[Smoother, Floats]:
    """Also the adjusted weights. The target's rows lie at `others`, with `shares`, and are `worth` so many rows."""
    copies = rows.actual
    # A row that stands for many must fit best, or its errors would spill over into rows of another kind.
    mass = stands_for * ratio(copies.sum(), stands_for.sum())
    if copies.sum() < FEWEST_ROWS or not shares.any():
        return Smoother(np.zeros((len(rows), 0)), mass, copies, np.zeros(0)), stands_for
    landmarks = places[_landmarks(rows)]
    sizes, axes = np.linalg.eigh(_kernel(landmarks, landmarks))
    whitening = axes[:, sizes > 1e-6] / np.sqrt(sizes[sizes > 1e-6])
    basis = np.hstack([_kernel(places, landmarks) @ whitening, LINEAR_SCALE * places])
    blocks = (slice(start, start + 4096) for start in range(0, len(others), 4096))
    near = sum(shares[block] @ _kernel(others[block], landmarks) for block in blocks)
    wanted = np.append(near @ whitening, LINEAR_SCALE * shares @ others) / shares.sum()
    lacking = stands_for.sum() * wanted - stands_for @ basis

    basis -= mass @ basis / mass.sum()
    sizes, axes = np.linalg.eigh((basis.T * mass) @ basis)
    fits = [Smoother(basis @ axes, mass, copies, 1 / (sizes + penalty)) for penalty in PENALTIES]
    squares = ratio(stands_for**2, copies)
    best = min(fits, key=lambda fit: round(float(squares @ row_sums(fit.held_out(residuals) ** 2)), 14))
    # A sample of the target has its own noise, which matters once the labels are about as many.
    trust = 1 / (1 + copies.sum() / worth)
    return best, stands_for + trust * mass * (best.basis @ (best.gains * (lacking @ axes)))


def _landmarks(rows: Rows) -> Ints:
    """Drawn by their content, so that the order of the rows changes nothing."""
    keys = row_keys(visible_columns(rows.codes, rows.scores, rows.predictions), len(rows))
    return np.unique(keys, return_index=True)[1][:MOST_LANDMARKS]


def _kernel(places: Floats, landmarks: Floats) -> Floats:
    products = places @ landmarks.T
    products -= row_sums(places**2)[:, None] / 2
    products -= row_sums(landmarks**2) / 2
    return np.exp(products, out=products)
