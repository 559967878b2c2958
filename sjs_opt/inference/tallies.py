"""The three kinds of sums that metrics are made of: a confusion matrix, a mean loss, and masses by rank."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sjs_opt.arrays import Floats, Ints, group_sums, row_sums
from sjs_opt.rows.rows import Rows


@dataclass(frozen=True, eq=False)
class Confusion:
    """By label, then by prediction."""

    classes: int
    predictions: Callable[[Rows], Ints]

    @property
    def size(self) -> int:
        return self.classes**2

    def read(self, rows: Rows) -> Ints:
        return self.predictions(rows)

    def add(self, reading: Ints, mass: Floats) -> Floats:
        return group_sums(reading, mass, self.classes).T.ravel()

    def slopes(self, reading: Ints, gradient: Floats) -> Floats:
        return gradient.reshape(self.classes, self.classes).T.take(reading, axis=0)


@dataclass(frozen=True, eq=False)
class Mean:
    values: Callable[[Rows], Floats]  # (rows, classes), for each label that a row could have
    size: int = 1

    def read(self, rows: Rows) -> Floats:
        return self.values(rows)

    def add(self, reading: Floats, mass: Floats) -> Floats:
        return np.array([np.vdot(reading, mass)])

    def slopes(self, reading: Floats, gradient: Floats) -> Floats:
        return reading * gradient


@dataclass(frozen=True, eq=False)
class Ranking:
    """Per ranked class: its mass, then that of all classes, at and between the source's distinct scores."""

    classes: int
    scores: Callable[[Rows], Floats]
    cuts: dict[int, Floats]

    @staticmethod
    def of(source: Rows, scores: Callable[[Rows], Floats], positive: int | None) -> "Ranking":
        ranked = [positive] if source.classes == 2 and positive is not None else range(source.classes)
        return Ranking(source.classes, scores, {k: np.unique(_rank_keys(scores(source)[:, k])) for k in ranked})

    @property
    def size(self) -> int:
        return sum(4 * len(cuts) + 2 for cuts in self.cuts.values())

    def split(self, sums: Floats) -> list[Floats]:
        """(2, places) for each ranked class."""
        ends = np.cumsum([4 * len(cuts) + 2 for cuts in self.cuts.values()])
        return [part.reshape(2, -1) for part in np.split(sums, ends[:-1])]

    def read(self, rows: Rows) -> list[Ints]:
        scores, places = self.scores(rows), []
        for label, cuts in self.cuts.items():
            keys = _rank_keys(scores[:, label])
            below = np.searchsorted(cuts, keys)
            places.append(2 * below + (np.append(cuts, np.inf)[below] == keys))
        return places

    def add(self, reading: list[Ints], mass: Floats) -> Floats:
        totals = row_sums(mass)
        return np.concatenate(
            [
                np.bincount(places, part, 2 * len(cuts) + 1)
                for (label, cuts), places in zip(self.cuts.items(), reading, strict=True)
                for part in (mass[:, label], totals)
            ]
        )

    def slopes(self, reading: list[Ints], gradient: Floats) -> Floats:
        slopes, of_any_label = np.zeros((self.classes, len(reading[0]))), np.zeros(len(reading[0]))
        for label, places, (of_class, of_all) in zip(self.cuts, reading, self.split(gradient), strict=True):
            slopes[label] = of_class[places]
            of_any_label += of_all[places]
        return np.ascontiguousarray((slopes + of_any_label).T)


def _rank_keys(scores: Floats) -> Floats:
    """Scores to 12 significant digits, so that rounding in a row's sum breaks no tie."""
    fraction, exponent = np.frexp(scores)
    return np.ldexp(np.rint(fraction * 2.0**40), exponent)
