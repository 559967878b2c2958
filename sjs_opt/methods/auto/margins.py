"""Each feature's distribution in both tables, and how much of the change a label shift accounts for."""

from dataclasses import dataclass

import numpy as np

from sjs_opt.arrays import Floats, Ints, group_sums, ratio
from sjs_opt.methods.auto.tuning import TUNING
from sjs_opt.rows.sides import Sides


@dataclass(frozen=True)
class Margins:
    """All features' levels, end to end. Changes are scaled so that their squares add up to a chi-squared distance."""

    sides: Sides
    feature: Ints  # (levels,)
    scale: Floats  # (levels,)
    change: Floats  # (levels,) the target's shares less the source's
    by_labels: Floats  # (levels, classes) the change if all rows had that class

    def under(self, masses: Floats) -> Floats:
        """(levels, columns): the scaled shares if the source's rows had `masses` (rows, columns)."""
        return _shares(self.sides, slice(len(self.sides.source)), masses) * self.scale[:, None]

    def beyond_labels(self, changes: Floats, among: Floats | slice = slice(None)) -> Floats:
        """What least squares on the label shifts leaves of `changes` (levels, columns), on the levels `among`."""
        by_labels, changes = self.by_labels[among], changes[among]
        return changes - by_labels @ np.linalg.lstsq(by_labels, changes, rcond=1e-9)[0]

    def unexplained(self) -> float:
        """The share of the change that no label shift accounts for, per degree of freedom."""
        freedom = np.count_nonzero(self.scale) - len(self.sides.features)
        left = freedom - (self.sides.source.classes - 1)
        share = ratio((self.beyond_labels(self.change) ** 2).sum(), (self.change**2).sum())
        return min(float(share) * freedom / left, 1.0) if left > 0 else 1.0

    def most_moved(self) -> list[int]:
        """The features, by how far they moved beyond chance."""
        noise = (self.scale > 0) * (1 / self.sides.source.total + 1 / self.sides.target.total)
        moved = group_sums(self.feature, self.change**2 - noise, len(self.sides.levels)).round(12)
        return sorted(self.sides.features, key=lambda feature: -moved[feature])


def margins_of(sides: Sides) -> Margins:
    def measure() -> Margins:
        source, features = sides.source, np.array(sides.features, dtype=np.intp)
        by_class = _shares(sides, slice(len(source)), source.indicators * source.shares[:, None])
        before = by_class.sum(axis=1)
        after = _shares(sides, slice(len(source), None), sides.target.shares[:, None])[:, 0]
        scale = ratio(1.0, np.sqrt((before + after) / 2))
        by_labels = ratio(by_class, source.shares @ source.indicators) - before[:, None]
        feature = np.repeat(features, np.array(sides.widths, dtype=np.intp)[features])
        return Margins(sides, feature, scale, (after - before) * scale, by_labels * scale[:, None])

    return sides.once("margins", measure)


def guessed_from_features(sides: Sides, features: list[int], values: Floats) -> Floats:
    """For both tables' rows, the sum over `features` of the level's mean of `values` in the source, at variance one.

    A source row is left out of its own levels, or thin levels would learn the source by heart. All guesses are
    zero where they follow the values by no more than chance.
    """
    source = sides.source
    centred = values[: len(source)] - source.shares @ values[: len(source)]
    terms = [source.counts, *(column * source.counts for column in centred.T)]
    guesses, shares_of_itself = np.zeros(values.shape, order="F"), np.zeros(len(source))
    for feature in features:
        codes = sides.codes[:, feature].astype(np.intp)
        rows, *sums = (group_sums(codes[: len(source)], term, sides.widths[feature]) for term in terms)
        rows += TUNING.cell_rows
        for guess, of_levels in zip(guesses.T, sums, strict=True):
            guess += (of_levels / rows).take(codes)
        shares_of_itself += (1 / rows).take(codes[: len(source)])
    on_source = guesses[: len(source)]
    on_source -= centred * (shares_of_itself * source.counts / source.actual)[:, None]
    spread, of_values, shared = (
        (source.shares @ part).sum() for part in (on_source**2, centred**2, on_source * centred)
    )
    by_chance = sum(sides.widths) / source.total * spread * of_values
    return guesses / np.sqrt(spread) if shared > 2 * np.sqrt(by_chance) + 1e-12 else 0 * guesses


def _shares(sides: Sides, rows: slice, masses: Floats) -> Floats:
    tables = [group_sums(sides.codes[rows, feature], masses, sides.widths[feature]) for feature in sides.features]
    return np.concatenate([np.empty((0, masses.shape[1])), *tables])
