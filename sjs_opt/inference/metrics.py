"""The metrics by name. Each equals scikit-learn's of that name; to add one, add an entry to `METRICS`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from sjs_opt.arrays import Bools, Floats, Ints, normalised, ratio, row_sums
from sjs_opt.inference import curves
from sjs_opt.inference.quantities import Quantity, linear
from sjs_opt.inference.tallies import Confusion, Mean, Ranking
from sjs_opt.rows.rows import Rows

SMALLEST_SCORE = np.finfo(float).eps


@dataclass(frozen=True)
class Model:
    """The monitored model or a challenger, with the tallies that its metrics share."""

    source: Rows
    positive: int | None
    rival: int | None = None  # a challenger's position

    @cached_property
    def scores(self) -> Callable[[Rows], Floats]:
        return partial(_output, "scores", self.rival)

    @cached_property
    def confusion(self) -> Confusion:
        return Confusion(self.source.classes, partial(_output, "predictions", self.rival))

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking.of(self.source, self.scores, self.positive)

    def metrics(self) -> list[Quantity]:
        """Those that its columns allow."""
        return [make(name, self) for name, (needs, make) in METRICS.items() if getattr(self.source, needs) is not None]


def accuracy(name: str, confusion: Confusion) -> Quantity:
    return linear(name, confusion, np.eye(confusion.classes))


def hit_rate(name: object, confusion: Confusion, by_label: float, of: int | str | None) -> Quantity:
    """Right predictions over a mix of the class's rows (`by_label`) and its predicted rows: recall, precision or F1.

    It is `of` one class; or the mean over the classes that occur as "labels", or as either (None).
    """
    formula = partial(_hit_rate, confusion.classes, by_label, of)
    return Quantity(name, confusion, partial(_part, formula, 0), partial(_part, formula, 1))


def mean_loss(name: str, model: Model, loss: Callable[[Floats], Floats], most: float) -> Quantity:
    """`loss` takes the scores (rows, classes), and gives the loss under each label."""
    return linear(name, Mean(partial(_of_scores, loss, model.scores)), np.ones(1), most=most)


def _log_loss(scores: Floats) -> Floats:
    return -np.log(np.maximum(scores, SMALLEST_SCORE))


def _brier(scores: Floats) -> Floats:
    squares = (row_sums(scores**2) + 1)[:, None] - 2 * scores
    return squares / 2 if scores.shape[1] == 2 else squares


# What each needs of the rows, and how to make it.
METRICS: dict[str, tuple[str, Callable[[str, Model], Quantity]]] = {
    "accuracy": ("predictions", lambda name, model: accuracy(name, model.confusion)),
    "balanced_accuracy": ("predictions", lambda name, model: hit_rate(name, model.confusion, 1, "labels")),
    "precision": ("predictions", lambda name, model: hit_rate(name, model.confusion, 0, model.positive)),
    "recall": ("predictions", lambda name, model: hit_rate(name, model.confusion, 1, model.positive)),
    "f1": ("predictions", lambda name, model: hit_rate(name, model.confusion, 0.5, model.positive)),
    "roc_auc": ("scores", lambda name, model: curves.macro_average(name, model.ranking, curves.auc, curves.auc_slopes)),
    "average_precision": (
        "scores",
        lambda name, model: curves.macro_average(
            name, model.ranking, curves.average_precision, curves.average_precision_slopes
        ),
    ),
    "log_loss": ("scores", lambda name, model: mean_loss(name, model, _log_loss, -np.log(SMALLEST_SCORE))),
    "brier": ("scores", lambda name, model: mean_loss(name, model, _brier, 1 if model.source.classes == 2 else 2)),
}


def _output(kind: str, rival: int | None, rows: Rows) -> Floats | Ints:
    return getattr(rows, kind) if rival is None else getattr(rows, f"rival_{kind}")[:, rival]


def _of_scores(loss: Callable[[Floats], Floats], scores: Callable[[Rows], Floats], rows: Rows) -> Floats:
    return loss(scores(rows))


def _part(formula: Callable[[Floats, float], tuple[Floats, Floats]], which: int, sums: Floats, rows: float) -> Floats:
    return formula(sums, rows)[which]


def _hit_rate(classes: int, by_label: float, of: int | str | None, sums: Floats, rows: float) -> tuple[Floats, Floats]:
    """The value and the gradient. `sums` may have leading axes, such as one for thresholds."""
    confusion = sums.reshape(*sums.shape[:-1], classes, classes)
    hits, actual, predicted = np.diagonal(confusion, 0, -2, -1), confusion.sum(axis=-1), confusion.sum(axis=-2)
    exists, is_predicted = actual * rows >= 0.499, predicted > 1e-12
    among: Bools = exists | is_predicted if of is None else exists if of == "labels" else np.arange(classes) == of
    bottom, parts = by_label * actual * exists + (1 - by_label) * predicted * is_predicted, normalised(among * 1.0)
    rates, share = np.clip(ratio(hits, bottom), 0, 1), ratio(parts, bottom)
    lost = share * rates
    gradient = share[..., None] * np.eye(classes) - by_label * lost[..., None] - (1 - by_label) * lost[..., None, :]
    return np.where(share.any(axis=-1), row_sums(parts * rates), np.nan), gradient.reshape(sums.shape)
