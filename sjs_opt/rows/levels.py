"""One feature's levels, learnt from the source: its categories or bins, with the rare ones pooled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sjs_opt.arrays import Floats, Ints, bin_of, group_sums, ratio
from sjs_opt.errors import InputError, listing
from sjs_opt.tables.records import Categories, Column

MISSING = "(missing)"
MOST_NUMERIC_CATEGORIES = 20
MOST_UNSEEN_SHARE = 0.003
FEWEST_COMPARABLE_ROWS = 5
MOST_NEAR_MISSES = 30
ROUNDING = 1e-14  # numbers this close, relative to their size, are one number worked out in two ways


@dataclass(frozen=True)
class Levels:
    """Maps a column to codes below `size`. The code `size` stands for whatever the source never had."""

    name: str
    known: tuple[str, ...] | Floats | None  # the source's categories or numbers; None for a binned feature
    edges: Floats  # a bin holds its lower edge
    reach: tuple[float, float]  # numbers outside it are unlike any in the source
    level_of: Ints  # the code of each category or bin, then of a missing value, then of a new one
    labels: tuple[str, ...]
    counts: Floats  # (size,) source rows
    ranks: Floats | None  # (size + 1,) standardised mean rank of each level of a numeric feature
    pooled: int  # how many rare categories or bins share the last level
    comparable_rows: float = FEWEST_COMPARABLE_ROWS  # a level with fewer may owe its place to chance

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def binned(self) -> bool:
        return self.known is None

    @property
    def comparable(self) -> Ints:
        """Each code for comparing the tables, in which the rarest levels join the new values.

        Apart, they would differ by construction: the source's rarest values are in the source, and new ones are not.
        """
        rare = np.append(self.counts < self.comparable_rows, True)
        rare[-2] |= self.pooled > 0
        return np.where(rare & (not self.binned), self.size, np.arange(self.size + 1))

    def encode(self, column: Column) -> Ints:
        slots, places = _slots(column, self.known, self.edges, self.reach)
        codes: Ints = self.level_of[slots].astype(np.int16 if self.size < 2**15 - 1 else np.int32)
        return codes.take(places)

    def new_values(self, column: Column, codes: Ints) -> set[str]:
        """A few of the values in `column` that the source never had."""
        new = codes == self.size
        if isinstance(column, Categories):
            names = sorted(column.names[code] if code >= 0 else MISSING for code in np.unique(column.codes[new]))
            return set(names[:10])
        values = np.unique(column[new])
        if self.binned:
            return {
                MISSING if np.isnan(value) else "outside the source's range" for value in (*values[:1], *values[-1:])
            }
        return {MISSING if np.isnan(value) else _number(value) for value in values[:10]}


def default_bins(rows: float) -> int:
    """Bins grow with the cube root of the source, so that binning bias falls along with the noise."""
    return int(np.clip(round(rows ** (1 / 3) / 3), 2, 32))


def default_min_rows(rows: float) -> float:
    """In a small source, a cell with a fair share of the rows is not thin."""
    return min(20.0, rows / 50)


def learn_levels(
    name: str, column: Column, counts: Floats, bins: int | Sequence[float], min_rows: float, always_bin: bool
) -> Levels:
    """Levels of a source column. Numbers with few values are categories, unless `always_bin`."""
    known: tuple[str, ...] | Floats | None
    edges = np.empty(0)
    reach = (-np.inf, np.inf)
    if isinstance(column, Categories):
        if always_bin:
            raise InputError(f"`bins` names the column {name!r}, which holds categories. Remove it from `bins`.")
        known = tuple(sorted(column.names))
        names = list(known)
    else:
        values, mass = _distinct(column, counts)
        few = 0 if always_bin else min(MOST_NUMERIC_CATEGORIES, counts.sum() / 10)
        # Many values seen once show that the target will bring others: an amount that is mostly zero, not a code.
        complete = mass[mass == 1].sum() <= MOST_UNSEEN_SHARE * counts.sum() or len(values) <= 1
        if isinstance(bins, int) and len(values) <= max(bins, few) and (complete or np.all(np.diff(values) == 1)):
            known = values
            names = [_number(value) for value in values]
        elif isinstance(bins, int):
            known = None
            edges = _equal_mass_edges(values, mass, bins)
            # Wide enough that a draw from the source's own law hardly ever falls outside.
            margin = (values[-1] - values[0]) * max(0.25, 250 / counts.sum())
            reach = (values[0] - margin, values[-1] + margin)
            names = _bin_names(edges, values)
        else:
            known = None
            edges = np.asarray(bins, dtype=float)
            names = _bin_names(edges, None)

    names.append(MISSING)
    slots, places = _slots(column, known, edges, reach)
    slot_rows = group_sums(slots.take(places), counts, len(names))
    rare = (slot_rows > 0) & (slot_rows < min_rows)
    rare &= rare.sum() > 1
    apart = (slot_rows > 0) & ~rare
    labels = [names[slot] for slot in np.flatnonzero(apart)]
    level_of = np.full(len(names) + 1, apart.sum() + rare.any(), dtype=np.int32)
    level_of[:-1][apart] = np.arange(apart.sum())
    if rare.any():
        level_of[:-1][rare] = apart.sum()
        labels.append(f"(pooled: {listing((names[slot] for slot in np.flatnonzero(rare)), most=3)})")
    level_rows = group_sums(level_of[:-1], slot_rows, len(labels) + 1)
    ranks = None if isinstance(column, Categories) else _level_ranks(slot_rows, level_of[:-1], level_rows)
    least = _comparable_rows(slot_rows, min_rows)
    return Levels(name, known, edges, reach, level_of, tuple(labels), level_rows[:-1], ranks, int(rare.sum()), least)


def _distinct(column: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """The numbers that occur, in order, and the count of each."""
    places, values = pd.factorize(column)
    order = np.argsort(values)
    return values[order], np.bincount(places + 1, counts)[1:][order]


def _comparable_rows(rows: Floats, min_rows: float) -> float:
    """Where many levels just miss a limit, those just over it were lucky, and would all seem to shrink in a target."""

    def crowded(limit: float) -> bool:
        return bool(
            np.count_nonzero((rows < limit) & (rows >= max(limit / 2, limit - 4 * np.sqrt(limit)))) > MOST_NEAR_MISSES
        )

    limit = max(min_rows, FEWEST_COMPARABLE_ROWS)
    if not crowded(limit):
        return FEWEST_COMPARABLE_ROWS
    while crowded(limit):
        limit *= 1.25
    return limit


def _slots(
    column: Column, known: tuple[str, ...] | Floats | None, edges: Floats, reach: tuple[float, float]
) -> tuple[Ints, Ints]:
    """A short table of slots, and each row's place in it.

    A slot is a category or bin; the next is for missing values and the one after for new ones.
    """
    missing = len(edges) + 1 if known is None else len(known)
    new = missing + 1
    if isinstance(column, Categories):
        assert isinstance(known, tuple)
        slot_of = {name: slot for slot, name in enumerate(known)}
        return np.array([*(slot_of.get(name, new) for name in column.names), missing]), column.codes
    # Stretches of the line, each with its lower end. NaN alone lies past infinity.
    if known is None:
        ends = [reach[0], *(edges - ROUNDING * np.abs(edges)), np.nextafter(reach[1], np.inf)]
        slots = [new, *range(missing), new]
    else:
        low, high = np.asarray(known) + ROUNDING * np.outer([-1, 1], np.abs(known))
        ends = [*np.maximum.accumulate(np.column_stack([low, np.nextafter(high, np.inf)]).ravel())]
        slots = [new, *(slot for place in range(missing) for slot in (place, new))]
    return np.array([*slots, missing]), bin_of(np.array([*ends, np.inf]), column)


def _equal_mass_edges(values: Floats, mass: Floats, bins: int) -> Floats:
    """Quantile edges. A value that fills a bin alone (the zeros of an amount) gets one, and the rest is cut anew."""
    heavy = mass >= mass.sum() / bins
    light = np.where(heavy, 0.0, mass)
    pieces = int(np.clip(np.ceil(2 * bins * light.sum() / mass.sum()), 1, max(1, bins - heavy.sum())))
    middles = (np.cumsum(light) - light / 2) / max(light.sum(), 1e-300)
    piece = np.where(heavy, -1 - np.arange(len(values)), np.floor(middles * pieces + 1e-9))
    return values[1:][piece[1:] != piece[:-1]]


def _bin_names(edges: Floats, values: Floats | None) -> list[str]:
    """A bin of whole numbers is named by its source values, any other by its edges."""
    if len(edges) == 0:
        return ["any"]
    texts = _distinct_texts(edges)
    names = [f"< {texts[0]}", *(f"{texts[k]} to < {texts[k + 1]}" for k in range(len(edges) - 1)), f"≥ {texts[-1]}"]
    if values is not None:
        starts = np.append(0, np.searchsorted(values, edges))
        whole = bool(np.all(values == np.round(values)))
        for slot in range(len(edges)):
            first = values[starts[slot]]
            last = values[starts[slot + 1] - 1]
            if first == last:
                names[slot] = _number(first)
            elif whole and slot > 0:
                names[slot] = f"{_number(first)} to {_number(edges[slot] - 1)}"
    return names


def _distinct_texts(edges: Floats) -> list[str]:
    for digits in range(4, 18):
        texts = [_number(edge if edge == round(edge) else float(f"{edge:.{digits}g}")) for edge in edges]
        if len(set(texts)) == len(texts):
            break
    return texts


def _number(value: float) -> str:
    return str(int(value)) if value == round(value) and abs(value) < 1e16 else repr(float(value))


def _level_ranks(slot_rows: Floats, level_of: Ints, level_rows: Floats) -> Floats:
    """Missing and new values sit at the mean rank, zero."""
    ordered = np.append(slot_rows[:-1], 0.0)
    centred = np.cumsum(ordered) - ordered / 2 - ordered.sum() / 2
    ranks = ratio(group_sums(level_of, centred * ordered, len(level_rows)), level_rows)
    spread = np.sqrt(level_rows @ ranks**2 / level_rows.sum())
    return ranks / spread if spread > 1e-9 else np.zeros_like(ranks)
