"""Priors and metrics as functions of a tally: sums over rows that add up across tables and partitions."""

from dataclasses import dataclass

import numpy as np

from sjs_opt.arrays import Bools, Floats, Ints, group_sums, normalised, ratio, row_sums
from sjs_opt.cells.rows import Rows

PREDICTION_METRICS = ("accuracy", "balanced_accuracy", "precision", "recall", "f1")
SCORE_METRICS = ("roc_auc", "average_precision", "log_loss", "brier")


@dataclass(frozen=True)
class Scored:
    """What the monitored model says of some rows."""

    predictions: Ints | None
    losses: list[Floats]  # log loss and Brier score (rows, classes), for each label that a row could have
    places: list[Ints]  # per ranked class, each row's place among the source's scores


@dataclass(frozen=True)
class Scorecard:
    """The quantities are the classes' priors, then the metrics. Each metric equals scikit-learn's of that name."""

    classes: int
    positive: int | None
    metrics: tuple[str, ...]
    thresholds: dict[int, Floats]  # per ranked class, the source's distinct scores

    @staticmethod
    def of(source: Rows, positive: int | None) -> "Scorecard":
        metrics = PREDICTION_METRICS * (source.predictions is not None) + SCORE_METRICS * (source.scores is not None)
        ranked = [positive] if source.classes == 2 and positive is not None else range(source.classes)
        thresholds = {} if source.scores is None else {k: np.unique(_rank_keys(source.scores[:, k])) for k in ranked}
        return Scorecard(source.classes, positive, metrics, thresholds)

    @property
    def ceilings(self) -> Floats:
        special = {"log_loss": np.inf, "brier": 1.0 if self.classes == 2 else 2.0}
        return np.array([1.0] * self.classes + [special.get(name, 1.0) for name in self.metrics])

    def score(self, rows: Rows) -> Scored:
        if rows.scores is None:
            return Scored(rows.predictions, [], [])
        brier = (row_sums(rows.scores**2) + 1)[:, None] - 2 * rows.scores
        losses = [-np.log(np.maximum(rows.scores, np.finfo(float).eps)), brier / 2 if self.classes == 2 else brier]
        places = []
        for label, thresholds in self.thresholds.items():
            own = _rank_keys(rows.scores[:, label])
            below = np.searchsorted(thresholds, own)
            places.append(2 * below + (np.append(thresholds, np.inf)[below] == own))
        return Scored(rows.predictions, losses, places)

    def tally(self, scored: Scored, mass: Floats) -> Floats:
        """`mass` (rows, classes) is each row's share of the table under each label, and may be negative."""
        predictions = np.zeros(len(mass), dtype=np.intp) if scored.predictions is None else scored.predictions
        parts = [group_sums(predictions, mass, self.classes).T.ravel()]
        parts.append(np.array([np.vdot(loss, mass) for loss in scored.losses]))
        totals = row_sums(mass)
        for (label, thresholds), places in zip(self.thresholds.items(), scored.places, strict=True):
            parts.extend(group_sums(places, own, 2 * len(thresholds) + 1) for own in (mass[:, label], totals))
        return np.concatenate(parts)

    def evaluate(self, tally: Floats, rows: float) -> Floats:
        """NaN for a metric that needs a class of which less than half a row is expected among `rows`."""
        confusion, losses, curves = self._split(tally)
        values = list(normalised(np.maximum(confusion.sum(axis=1), 0)))
        if self.metrics:
            values += [value for value, _ in self._from_confusion(confusion, rows)]
        if self.thresholds:
            ranked = [_Curve(*curve) for curve in curves.values() if _has_both(curve[0].sum(), rows)]
            values.append(np.mean([curve.auc for curve in ranked]) if ranked else np.nan)
            values.append(np.mean([curve.average_precision for curve in ranked]) if ranked else np.nan)
            values.extend(losses)
        return np.clip(values, 0, self.ceilings)

    def influence(self, tally: Floats, rows: float, scored: Scored) -> list[Floats]:
        """Per metric (rows, classes): its derivative in the mass of each row under each label."""
        confusion, _, curves = self._split(tally)
        if scored.predictions is None:
            return []
        slopes = [gradient.T[scored.predictions] for _, gradient in self._from_confusion(confusion, rows)]
        if self.thresholds:
            ranking = np.zeros((2, len(scored.predictions), self.classes))
            as_negative = np.zeros(ranking.shape[:2])
            counted = 0
            for (label, curve), places in zip(curves.items(), scored.places, strict=True):
                if _has_both(curve[0].sum(), rows):
                    positive, negative = _Curve(*curve).slopes()
                    as_negative += negative[:, places]
                    ranking[:, :, label] = (positive - negative)[:, places]
                    counted += 1
            slopes += [*((ranking + as_negative[:, :, None]) / max(counted, 1)), *scored.losses]
        return slopes

    def _split(self, tally: Floats) -> tuple[Floats, Floats, dict[int, Floats]]:
        widths = [2 * (2 * len(thresholds) + 1) for thresholds in self.thresholds.values()]
        confusion, losses, *curves, _ = np.split(tally, np.cumsum([self.classes**2, 2 * bool(widths), *widths]))
        by_label = {label: curve.reshape(2, -1) for label, curve in zip(self.thresholds, curves, strict=True)}
        return confusion.reshape(self.classes, self.classes), losses, by_label

    def _from_confusion(self, confusion: Floats, rows: float) -> list[tuple[float, Floats]]:
        """Each metric with its gradient in the confusion matrix (label, prediction)."""
        hits, actual, predicted = np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0)
        exists, is_predicted = actual * rows >= 0.499, predicted > 1e-12

        def average(by_label: float, by_prediction: float, among: Bools) -> tuple[float, Floats]:
            bottom = by_label * actual * exists + by_prediction * predicted * is_predicted
            share = ratio(normalised(among.astype(float)), bottom)
            own = np.clip(ratio(hits, bottom), 0, 1)
            gradient = np.diag(share) - by_label * (share * own)[:, None] - by_prediction * share * own
            return (own[among].mean() if share.any() else np.nan), gradient

        chosen = exists | is_predicted if self.positive is None else np.arange(self.classes) == self.positive
        return [
            (hits.sum(), np.eye(self.classes)),
            average(1, 0, exists),
            average(0, 1, chosen),
            average(1, 0, chosen),
            average(0.5, 0.5, chosen),
        ]


@dataclass(frozen=True)
class _Curve:
    """One class against the rest, by place from the lowest score to the highest."""

    positives: Floats
    totals: Floats

    @property
    def auc(self) -> float:
        return float(np.clip(normalised(self.positives) @ _below(self.totals - self.positives), 0, 1))

    @property
    def precisions(self) -> Floats:
        return np.clip(ratio(_from_top(self.positives), self._flagged, 1.0), 0, 1)

    @property
    def average_precision(self) -> float:
        return float(np.clip(normalised(self.positives) @ self.precisions, 0, 1))

    @property
    def _flagged(self) -> Floats:
        flagged = _from_top(self.totals)
        return flagged * (flagged > 1e-12)

    def slopes(self) -> tuple[Floats, Floats]:
        """Of (AUC, average precision), in the mass of a positive row at each place, and of a negative one."""
        share, auc, precisions = self.positives.sum(), self.auc, self.precisions
        reach = ratio(self.positives, self._flagged)
        positive = [
            _below(self.totals - self.positives) - auc,
            precisions - self.average_precision + np.cumsum(reach * (1 - precisions)),
        ]
        negative = [(1 - _below(self.positives) - auc) / (1 - share), -np.cumsum(reach * precisions) / share]
        return np.array(positive) / share, np.array(negative)


def _rank_keys(scores: Floats) -> Floats:
    """Scores to 12 significant digits, so that rounding in a row's sum breaks no tie."""
    fraction, exponent = np.frexp(scores)
    return np.ldexp(np.rint(fraction * 2.0**40), exponent)


def _has_both(share: float, rows: float) -> bool:
    return rows >= 2 and min(share, 1 - share) * rows >= 0.499


def _below(mass: Floats) -> Floats:
    """The share of `mass` at lower places, with ties counting half."""
    return (np.cumsum(mass) - mass / 2) / mass.sum()


def _from_top(mass: Floats) -> Floats:
    return np.cumsum(mass[::-1])[::-1]
