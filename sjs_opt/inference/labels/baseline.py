"""The label-free posteriors Q₀, raked so that their sums are the label-free priors and accuracy."""

from dataclasses import dataclass, replace

import numpy as np

from sjs_opt.arrays import Floats, entries, normalised, row_sums
from sjs_opt.methods.fit import Corrector
from sjs_opt.rows.rows import Rows

RAKING_STEPS = 30
MOST_HIT_SHIFT = 1.0
# Keeps the raking finite where no tilt reaches the wanted figures.
RAKING_RIDGE = 1e-7


@dataclass(frozen=True)
class Baseline:
    """Posteriors for any rows of the target."""

    corrector: Corrector
    segment_offsets: Floats | None  # (segments, classes) on the logit scale
    class_shifts: Floats | float = 0.0
    hit_shift: float = 0.0

    def raked(self, rows: Rows, wanted: Floats) -> "Baseline":
        """`wanted` are the `main_figures`."""
        class_shifts, hit_shift = raking_shifts(rows, self(rows), wanted)
        return replace(self, class_shifts=class_shifts, hit_shift=hit_shift)

    def __call__(self, rows: Rows) -> Floats:
        shifts = self.class_shifts + self.hit_shift * hits(rows, rows.classes)
        if self.segment_offsets is not None and rows.segments is not None:
            shifts += self.segment_offsets[rows.segments]
        return normalised((self.corrector(rows) + 1e-12) * np.exp(shifts))


def hits(rows: Rows, classes: int) -> Floats:
    """(rows, classes): one at the class that the monitored model predicts."""
    if rows.predictions is None:
        return np.zeros((len(rows), classes))
    return np.eye(classes).take(rows.predictions, axis=0)


def main_figures(rows: Rows, posteriors: Floats) -> Floats:
    """The classes' shares and then the accuracy, which is NaN without a model."""
    accuracy = np.nan if rows.predictions is None else rows.shares @ entries(posteriors, rows.predictions)
    return np.append(rows.shares @ posteriors, accuracy)


def raking_shifts(rows: Rows, posteriors: Floats, wanted: Floats) -> tuple[Floats, float]:
    """Logit shifts, of each class and of the predicted one, under which the `main_figures` are the `wanted` ones.

    This is raking (Deming and Stephan, 1940). A figure that is NaN is left free. An accuracy may be out of reach at
    these shares, so the predicted class's shift is limited, and the shares come first.
    """
    shifts = _solved(rows, posteriors, wanted, 0.0)
    if abs(shifts[-1]) > MOST_HIT_SHIFT:
        shifts = _solved(rows, posteriors, np.append(wanted[:-1], np.nan), np.sign(shifts[-1]) * MOST_HIT_SHIFT)
    return shifts[:-1], float(shifts[-1])


def _solved(rows: Rows, posteriors: Floats, wanted: Floats, hit_shift: float) -> Floats:
    """By Newton's method."""
    classes = posteriors.shape[1]
    predicted = hits(rows, classes)
    bound = np.isfinite(wanted)
    shifts = np.append(np.zeros(classes), hit_shift)
    for _ in range(RAKING_STEPS):
        tilted = normalised(posteriors * np.exp(shifts[:-1] + shifts[-1] * predicted))
        means = np.column_stack([tilted, row_sums(tilted * predicted)])
        reached = rows.shares @ means
        curvature = np.diag(reached + RAKING_RIDGE) - means.T * rows.shares @ means
        both = rows.shares @ (tilted * predicted)
        curvature[-1, :-1] += both
        curvature[:-1, -1] += both
        slope = (wanted - reached - RAKING_RIDGE * shifts)[bound]
        if np.abs(slope).max(initial=0) < 1e-10:
            break
        step = np.linalg.solve(curvature[np.ix_(bound, bound)], slope)
        # A step of at most one in the log odds cannot overshoot far, however flat the curvature.
        shifts[bound] += step / max(1, np.abs(step).max())
    return shifts
