"""The target as the engine sees it: a sample to search on, and sums over all of its rows, wherever they lie."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sjs_opt.arrays import Floats
from sjs_opt.cells.rows import Rows, merge_equal, scramble, stack
from sjs_opt.errors import InputError
from sjs_opt.posteriors.encoder import Encoder
from sjs_opt.tables import Layout, Partitions, Records, Table, extract

Sums = list[Floats]
BLOCK = 100_000


@dataclass(frozen=True)
class Target:
    size: float
    sample: Rows  # its counts add up to the number of rows that it is worth
    sampled: bool  # False if the sample stands for all rows exactly
    labelled: Rows | None  # the rows whose labels the user lets us read
    new_values: tuple[frozenset[str], ...]  # per feature, some values that the source never had
    rows: Rows | None  # None if they are not in memory
    _sum_pieces: Callable[[Callable[[Rows], Sums]], list[Sums]] | None = None

    def total(self, function: Callable[[Rows], Sums]) -> Sums:
        """Add up `function` of each piece of the target, array by array."""
        if not self.sampled:
            return function(self.sample)
        if self.rows is not None:
            pieces = (
                function(self.rows.take(slice(start, start + BLOCK))) for start in range(0, len(self.rows), BLOCK)
            )
        else:
            assert self._sum_pieces is not None
            pieces = (piece for piece in self._sum_pieces(function))
        sums = next(pieces)
        for piece in pieces:
            sums = [so_far + more for so_far, more in zip(sums, piece, strict=True)]
        return sums


@dataclass(frozen=True)
class _Piece:
    sample: Rows
    size: float
    sampling_variance: float  # of the sample's total, were it a sum of independent draws
    labelled: Rows | None
    new_values: list[set[str]]


def sample_size(source: Rows) -> int:
    """Enough that the source, not the sample, limits what a search can find."""
    return int(min(np.clip(10 * source.total, 100_000, 400_000), 100_000_000 / max(1, source.codes.shape[1])))


def in_memory(records: Records, rows: Rows, encoder: Encoder, most: int, seed: int) -> Target:
    counted = rows if rows.counts.all() else rows.take(rows.counts > 0)
    return _join([_reduce(records, rows, encoder, most, seed)], counted, None)


def partitioned(partitions: Partitions, layout: Layout, encoder: Encoder, most: int, seed: int) -> Target:
    share = most / partitions.rows
    # One seed for all pieces draws the sample that the whole table in memory would give. But it keeps or drops a row
    # that recurs in many pieces in all of them, and the sample may then have few distinct rows.
    for own_seeds in (False, True):
        pieces = partitions.map(partial(_reduce_table, layout, encoder, share, seed, own_seeds), "Sampling the target")
        target = _join(pieces, None, partial(_sum_partitions, partitions, layout, encoder))
        if not target.sampled or len(target.sample) > 0.8 * sum(len(piece.sample) for piece in pieces):
            break
    return target


def _reduce_table(
    layout: Layout, encoder: Encoder, share: float, seed: int, own_seeds: bool, table: Table, number: int
) -> _Piece:
    records = extract(table, layout, labelled=False)
    return _reduce(records, encoder.rows(records), encoder, share * len(table), seed + own_seeds * (number + 1))


def _sum_partitions(
    partitions: Partitions, layout: Layout, encoder: Encoder, function: Callable[[Rows], Sums]
) -> list[Sums]:
    return partitions.map(partial(_sum_table, layout, encoder, function), "Summing over the target")


def _sum_table(layout: Layout, encoder: Encoder, function: Callable[[Rows], Sums], table: Table, _: int) -> Sums:
    return function(encoder.rows(extract(table, layout, labelled=False)))


def _reduce(records: Records, rows: Rows, encoder: Encoder, most: float, seed: int) -> _Piece:
    new_values = [
        own.new_values(records.features[own.name], rows.codes[:, feature])
        if rows.codes[:, feature].max() == own.size
        else set()
        for feature, own in enumerate(encoder.levels)
    ]
    if not rows.counts.all():
        rows = rows.take(rows.counts > 0)
    labelled = None if rows.labels is None else rows.take(rows.labels >= 0)
    sample, variance = _thin(replace(rows, labels=None), most, seed)
    return _Piece(sample, rows.total, variance, labelled, new_values)


def _thin(rows: Rows, most: float, seed: int) -> tuple[Rows, float]:
    """About `most` distinct rows, drawn by their content with chances in proportion to their counts."""
    if len(rows) <= most:
        return rows, 0.0
    first, counts, keys = merge_equal(rows)
    if len(first) <= most:
        return replace(rows.take(first), counts=counts), 0.0
    threshold = counts.sum() / most
    for _ in range(10):
        certain = counts >= threshold
        threshold = counts[~certain].sum() / (most - certain.sum())
    kept = scramble(keys + np.uint64(seed % 2**64)) / 2.0**64 < counts / threshold
    weights = np.maximum(counts[kept], threshold)
    return replace(rows.take(first[kept]), counts=weights), float(weights @ (weights - counts[kept]))


def _join(pieces: Sequence[_Piece], rows: Rows | None, sum_pieces: Callable | None) -> Target:
    size, variance = sum(piece.size for piece in pieces), sum(piece.sampling_variance for piece in pieces)
    if size == 0:
        raise InputError("Every row of the target has a count of zero. It needs at least one row that counts.")
    sample = pieces[0].sample
    if len(pieces) > 1:
        sample = stack([piece.sample for piece in pieces])
        first, counts, _ = merge_equal(sample)
        sample = replace(sample.take(first), counts=counts)
    if variance > 0:
        sample = replace(sample, counts=sample.shares / (1 / size + variance / size**2))
    known = [piece.labelled for piece in pieces if piece.labelled is not None and len(piece.labelled)]
    new_values = tuple(frozenset().union(*sets) for sets in zip(*(piece.new_values for piece in pieces), strict=True))
    return Target(size, sample, variance > 0, stack(known) if known else None, new_values, rows, sum_pieces)
