"""Parts of a target, each judged against the same part of the source."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from sjs_opt.arrays import Ints
from sjs_opt.errors import InputError, Note, listing
from sjs_opt.inference.answer import Answer
from sjs_opt.inference.design import as_independent, design_of
from sjs_opt.inference.reference import Reference
from sjs_opt.inference.source import Origin
from sjs_opt.inference.splitting import MAX_SEGMENTS, Key, split_partitions, split_table
from sjs_opt.methods.identification import inseparable_classes
from sjs_opt.rows.cells import cut
from sjs_opt.rows.levels import MISSING
from sjs_opt.tables import Partitions, Records, Table, extract
from sjs_opt.tables.columns.fields import Field
from sjs_opt.tables.table import column_name

Basis = Literal["same", "borrowed", "new"]

# A segment stands on its own source rows if it has this many, and a few of each class.
FEWEST_ROWS = 200
FEWEST_OF_CLASS = 10
# Otherwise the whole source's posteriors count for this many rows beside its labels.
BORROWED_ROWS = 100
MOST_SPLIT_ROWS = 4_000  # that a segment's rows become when they are split among the classes
NOTES: dict[Basis, str] = {
    "same": "Compared with the source's rows of the same {columns}: {names}.",
    "borrowed": "The source has few rows of {names}, or few of some class there. These borrow from the whole source, "
    "with {columns} among its features. Label more such rows to narrow their intervals.",
    "new": "The source has no rows of {names}. The comparison sets aside the column whose value is new, and takes "
    "the source's rows of any value.",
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
        self.known = {name: table.column(name).spellings(counts) for name in self.columns if name in source.columns}
        self._codes = {name: table.column(name).categories(known).codes for name, known in self.known.items()}
        told_apart = {levels.name for levels in reference.encoder.levels if not levels.binned}
        added = [Field(name, "category", known) for name, known in self.known.items() if name not in told_apart]
        self.reference = _refitted(reference, (), added, table) if added else reference
        self._source = table
        self._wholes: dict[tuple[str, ...], Reference] = {(): self.reference}
        self._references: dict[Key, tuple[Basis, Reference]] = {}

    def split(self, table: Table, most: int = MAX_SEGMENTS) -> dict[Key, Ints]:
        """The rows of each segment that the table has, in natural order."""
        return split_table(self.columns, self.known, most, table)

    def name(self, key: Key) -> str:
        values = [MISSING if value is None else repr(value) if value == MISSING else value for value in key]
        return values[0] if len(key) == 1 else ", ".join(map("{} = {}".format, self.columns, values))

    def basis(self, key: Key) -> Basis:
        return self._reference(key)[0]

    def reference_for(self, key: Key) -> Reference:
        return self._reference(key)[1]

    def answer(self, key: Key, target: Records | Partitions) -> Segment:
        """`target` holds rows of this segment only: all of them, or those of one period."""
        basis, reference = self._reference(key)
        return Segment(self.name(key), basis, reference, reference.answer(reference.target(target)))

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

    def _reference(self, key: Key) -> tuple[Basis, Reference]:
        if key not in self._references:
            self._references[key] = self._choose(key)
        return self._references[key]

    def _choose(self, key: Key) -> tuple[Basis, Reference]:
        inside, new = np.ones(len(self._source), dtype=bool), []
        for name, value in zip(self.columns, key, strict=True):
            values = (None, *self.known.get(name, ()))
            known = name in self._codes and value in values
            if known and (alike := inside & (self._codes[name] == values.index(value) - 1)).any():
                inside = alike
            else:
                new.append(name)
        whole = self._without(new)
        if inside.all():
            return "new" if new else "same", whole
        records, rows = whole.records.take(np.flatnonzero(inside)), whole.rows.take(inside)
        if records.copies is not None:  # weights and clusters cost each segment a different part of its rows
            records = replace(records, counts=records.copies, copies=None)
            records = as_independent(design_of(records), records)
            rows = replace(rows, counts=records.counts)
        part = Reference.of(records, whole.encoder, rows, whole.layout, whole.options)
        if rows.total >= FEWEST_ROWS and (rows.counts @ rows.indicators).min() >= FEWEST_OF_CLASS:
            return "new" if new else "same", part
        return "new" if new else "borrowed", _borrowing(part, self._tells_classes_apart)

    @cached_property
    def _tells_classes_apart(self) -> bool:
        rows = self.reference.rows
        some, every = inseparable_classes(rows, cut(rows, (), (), 0), np.ones(2, dtype=bool))
        return not (every or some.any())

    def _without(self, columns: list[str]) -> Reference:
        features = tuple(name for name in columns if name in self.reference.layout.features)
        if features not in self._wholes:
            self._wholes[features] = _refitted(self.reference, features, [], self._source)
        return self._wholes[features]


def segment_answers(origin: Origin) -> tuple[Iterator[Segment], tuple[Note, ...]]:
    """The answers for the option `segments`, one at a time, and the notes on them."""
    columns, target, weight = origin.reference.options.segments, origin.target, origin.reference.layout.roles["weight"]
    if not columns:
        return iter(()), ()
    segments = Segments(origin.reference, origin.source, columns)
    parts: Iterable[Records | Partitions]
    if isinstance(target, Partitions):
        pieces = split_partitions(segments.columns, segments.known, weight, target)
        keys, parts = list(pieces), pieces.values()
    else:
        records = origin.target_data
        if segments.reference is not origin.reference or isinstance(records, Partitions):
            records = extract(target, segments.reference.layout, labelled=False)
        members = {key: rows for key, rows in segments.split(target).items() if records.counts[rows].any()}
        keys, parts = list(members), map(records.take, members.values())
    return map(segments.answer, keys, parts), segments.notes(keys)


def _borrowing(part: Reference, vouched: bool) -> Reference:
    """A thin segment with each label shrunk towards the whole source's posterior for that row.

    The rows count for as many as before, so the intervals stay as wide as so few rows make them. Comparing the segment
    with all of the source's rows instead would mistake its other features for a shift of labels.
    """
    rows, classes = part.rows, part.rows.classes
    assert rows.held_out is not None
    split = np.arange(0, len(rows), -(-len(rows) * classes // MOST_SPLIT_ROWS))
    borrowed = np.zeros(len(rows))
    borrowed[split] = min(BORROWED_ROWS / (BORROWED_ROWS + rows.total) / rows.shares[split].sum(), 0.9)
    parts = (1 - borrowed)[:, None] * rows.indicators + borrowed[:, None] * rows.held_out
    places, labels = np.nonzero(parts)
    shares = parts[places, labels]
    changes: dict[str, Any] = {"labels": labels, "counts": rows.counts[places] * shares}
    changes["copies"] = None if rows.copies is None else rows.copies[places] * shares
    records, softened = replace(part.records.take(places), **changes), replace(rows.take(places), **changes)
    if vouched:
        softened = replace(softened, vouched=np.ones(len(places), dtype=bool))
    borrowing = Reference.of(records, part.encoder, softened, part.layout, part.options)
    return replace(borrowing, judge=replace(borrowing.judge, on_source=part.judge.on_source))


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

    def left(names: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(name for name in names if column_name(name) in features)

    shifted = options.shifted if options.fixed_features is None else left(options.fixed_features)
    options = replace(options, shifted=shifted, subcells=left(options.subcells))
    return Reference.fit(replace(records, features=features), layout, options)
