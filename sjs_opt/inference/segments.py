"""Parts of a target, each judged against the same part of the source."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np
import pandas as pd

from sjs_opt.arrays import Ints
from sjs_opt.errors import InputError, Note, listing
from sjs_opt.inference.answer import Answer
from sjs_opt.inference.assessment import Judge
from sjs_opt.inference.reference import Reference
from sjs_opt.inference.source import Origin
from sjs_opt.rows.levels import MISSING
from sjs_opt.tables import Partitions, Records, Table, extract
from sjs_opt.tables.fields import Field
from sjs_opt.tables.sampling import read_counts
from sjs_opt.tables.spelling import match, natural
from sjs_opt.tables.table import column_name

T = TypeVar("T")
Key = tuple[str | None, ...]  # a value of each column, in the source's spelling; None is a missing one
Basis = Literal["same", "borrowed", "new"]

MAX_SEGMENTS = 200
# A segment stands on its own source rows if it has this many, and two classes with a few each.
FEWEST_ROWS = 100
FEWEST_OF_CLASS = 5
NOTES: dict[Basis, str] = {
    "same": "Compared with the source's rows of the same {columns}: {names}.",
    "borrowed": "The source has too few rows of {names}, or too few of a class there. Those estimates borrow from the "
    "whole source, with {columns} as a feature. Label more such rows to narrow them.",
    "new": "The source has no rows of {names}. The comparison is with the source as a whole, with the new value's "
    "column set aside.",
}


@dataclass(frozen=True)
class Segment:
    name: str
    basis: Basis
    reference: Reference
    answer: Answer


class Segments:
    """The source, cut by some columns. Its posteriors are fitted once for all segments, with the columns as features.

    `reference` is that whole source: read a target's records under its layout.
    """

    def __init__(self, reference: Reference, source: Table, columns: Sequence[Any]) -> None:
        self.columns = tuple(source.find(column_name(name)) or column_name(name) for name in columns)
        if reference.layout.label in self.columns:
            raise InputError(f"The label {reference.layout.label!r} cannot cut segments. `by_class` has each class.")
        table, counts = source.take(reference.records.positions), reference.records.counts
        self._known = {name: table.column(name).spellings(counts) for name in self.columns if name in source.columns}
        self._codes = {name: table.column(name).categories(known).codes for name, known in self._known.items()}
        told_apart = {levels.name for levels in reference.encoder.levels if not levels.binned}
        added = [Field(name, "category", known) for name, known in self._known.items() if name not in told_apart]
        self.reference = _refitted(reference, (), added, table) if added else reference
        self._source = table
        self._wholes: dict[tuple[str, ...], Reference] = {(): self.reference}
        self._references: dict[Key, tuple[Basis, Reference, Judge | None]] = {}

    def split(self, table: Table, most: int = MAX_SEGMENTS) -> dict[Key, Ints]:
        """The rows of each segment that the table has, in natural order."""
        return _split(self.columns, self._known, most, table)

    def name(self, key: Key) -> str:
        values = [MISSING if value is None else repr(value) if value == MISSING else value for value in key]
        return values[0] if len(key) == 1 else ", ".join(map("{} = {}".format, self.columns, values))

    def basis(self, key: Key) -> Basis:
        return self._reference(key)[0]

    def reference_for(self, key: Key) -> Reference:
        return self._reference(key)[1]

    def answer(self, key: Key, target: Records | Partitions) -> Segment:
        """`target` holds rows of this segment only: all of them, or those of one period."""
        basis, reference, of_segment = self._reference(key)
        answer = reference.answer(reference.target(target))
        if basis == "borrowed":
            before = of_segment.on_source if of_segment else np.full(len(answer.estimates.source), np.nan)
            answer = replace(answer, estimates=replace(answer.estimates, source=before))
        return Segment(self.name(key), basis, reference, answer)

    def notes(self, keys: Iterable[Key]) -> tuple[Note, ...]:
        """What each segment was compared with."""
        names: dict[Basis, list[str]] = {basis: [] for basis in NOTES}
        for key in keys:
            names[self.basis(key)].append(repr(self.name(key)))
        columns = " and ".join(map(repr, self.columns))
        return tuple(
            Note(f"segment-{basis}", NOTES[basis].format(names=listing(found), columns=columns))
            for basis, found in names.items()
            if found
        )

    def _reference(self, key: Key) -> tuple[Basis, Reference, Judge | None]:
        if key not in self._references:
            self._references[key] = self._choose(key)
        return self._references[key]

    def _choose(self, key: Key) -> tuple[Basis, Reference, Judge | None]:
        """The judge is of the segment's source rows, where it borrows and has any."""
        inside, new = np.ones(len(self._source), dtype=bool), []
        for name, value in zip(self.columns, key, strict=True):
            values = (None, *self._known.get(name, ()))
            alike = self._codes[name] == values.index(value) - 1 if name in self._codes and value in values else None
            if alike is not None and alike.any():
                inside &= alike
            else:
                new.append(name)
        whole, members = self._without(new), np.flatnonzero(inside)
        if inside.all():
            return "new" if new else "same", whole, None
        rows = whole.rows.take(members)
        if rows.total < FEWEST_ROWS or np.count_nonzero(rows.counts @ rows.indicators >= FEWEST_OF_CLASS) < 2:
            return "borrowed", whole, Judge.of(rows, whole.judge.scorecard.quantities) if len(rows) else None
        part = Reference.of(whole.records.take(members), whole.encoder, rows, whole.layout, whole.options)
        return "new" if new else "same", part, None

    def _without(self, columns: list[str]) -> Reference:
        features = tuple(name for name in columns if name in self.reference.layout.features)
        if features not in self._wholes:
            self._wholes[features] = _refitted(self.reference, features, [], self._source)
        return self._wholes[features]


def segment_answers(origin: Origin) -> tuple[Iterator[Segment], tuple[Note, ...]]:
    """The answers for the option `segments`, one at a time, and the notes on them."""
    columns, target, weight = origin.reference.options.segments, origin.target, origin.reference.layout.weight
    if not columns:
        return iter(()), ()
    segments = Segments(origin.reference, origin.source, columns)
    parts: Iterable[Records | Partitions]
    if isinstance(target, Partitions):
        split = partial(_split, segments.columns, segments._known, MAX_SEGMENTS)
        sizes: dict[Key, int] = {}
        for piece in target.map(partial(_sizes, split, weight), "Finding the segments"):
            sizes.update({key: sizes.get(key, 0) + size for key, size in piece.items()})
        _check_count(segments.columns, len(sizes), MAX_SEGMENTS)
        keys = sorted(sizes, key=_natural)
        parts = (_Within(target, split, key, sizes[key]) for key in keys)
    else:
        records = origin.target_data
        if segments.reference is not origin.reference or isinstance(records, Partitions):
            records = extract(target, segments.reference.layout, labelled=False)
        members = {key: rows for key, rows in segments.split(target).items() if records.counts[rows].any()}
        keys, parts = list(members), map(records.take, members.values())
    return map(segments.answer, keys, parts), segments.notes(keys)


def _refitted(reference: Reference, dropped: Sequence[str], added: Sequence[Field], source: Table) -> Reference:
    """The source with other features. An added one takes the place of any of its name."""
    layout, options, records = reference.layout, reference.options, reference.records
    gone = {*dropped, *(spec.name for spec in added)}
    features = {name: column for name, column in records.features.items() if name not in gone}
    features |= {spec.name: spec.read(source.column(spec.name)) for spec in added}
    layout = replace(layout, fields=(*(spec for spec in layout.fields if spec.name not in gone), *added))
    if isinstance(options.bins, Mapping):
        options = replace(
            options, bins={name: to for name, to in options.bins.items() if column_name(name) not in gone}
        )
    if options.fixed_features is not None:
        options = replace(options, shifted=[name for name in options.fixed_features if column_name(name) in features])
    options = replace(options, subcells=[name for name in options.subcells if column_name(name) in features])
    return Reference.fit(replace(records, features=features), layout, options)


def _split(columns: Sequence[str], known: Mapping[str, Sequence[str]], most: int, table: Table) -> dict[Key, Ints]:
    codes, names = [], []
    for column in columns:
        values = table.column(column, "to cut segments by")
        # Spellings can merge, so the exact count comes later; this spares the work on a column of ids.
        _check_count([column], len(values.texts), most, slack=10)
        found, in_source = values.spellings(np.ones(len(table))), known.get(column, ())
        spelled = [in_source[at] if at >= 0 else name for name, at in zip(found, match(found, in_source), strict=True)]
        distinct = [*dict.fromkeys(spelled), None]
        codes.append(np.array([*map(distinct.index, spelled), -1])[values.categories(found).codes])
        names.append(distinct)
    groups = pd.Series(codes[0]).groupby(codes)
    _check_count(columns, groups.ngroups, most)
    members = {
        tuple(of_column[code[rows[0]]] for of_column, code in zip(names, codes, strict=True)): rows
        for rows in groups.indices.values()
    }
    return {key: members[key] for key in sorted(members, key=_natural)}


def _natural(key: Key) -> list[tuple]:
    return [(2,) if value is None else natural(value) for value in key]


def _check_count(columns: Sequence[str], count: int, most: int, slack: int = 1) -> None:
    if count > most * slack:
        raise InputError(
            f"Cutting by {' and '.join(map(repr, columns))} gives {count:,} segments, and the limit is {most:,}. "
            "Use fewer or coarser columns; put numbers into a few bands first."
        )


def _sizes(split: Callable[[Table], dict[Key, Ints]], weight: str | None, table: Table, _: int) -> dict[Key, int]:
    counts = read_counts(table, weight)
    return {key: len(rows) for key, rows in split(table).items() if counts[rows].any()}


class _Within(Partitions):
    """One segment of a partitioned target."""

    def __init__(self, whole: Partitions, split: Callable[[Table], dict[Key, Ints]], key: Key, rows: int) -> None:
        vars(self).update(vars(whole), rows=rows)
        self._apply = partial(_on_segment, split, key)

    def map(self, function: Callable[[Table, int], T], description: str) -> list[T]:
        return [result for found in super().map(partial(self._apply, function), description) for result in found]


def _on_segment(
    split: Callable[[Table], dict[Key, Ints]], key: Key, function: Callable[[Table, int], T], table: Table, number: int
) -> list[T]:
    rows = split(table).get(key)
    return [] if rows is None else [function(table.take(rows), number)]
