"""Estimate one period from its own rows."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from sjs_opt.arrays import Floats, Ints
from sjs_opt.errors import InputError, Note, SJSError
from sjs_opt.inference.answer import Answer
from sjs_opt.inference.description.describe import describe, diagnostics_of, notes_of, shift_of
from sjs_opt.inference.findings.findings import Findings
from sjs_opt.inference.findings.subjects import Subject, subjects_named
from sjs_opt.inference.labels.planning import label_costs
from sjs_opt.inference.reference import Reference
from sjs_opt.inference.segments import Key, Segments
from sjs_opt.monitor.batch import Batch, Fault
from sjs_opt.monitor.cut import Cut, Place
from sjs_opt.monitor.period import Part, Period, with_parts
from sjs_opt.monitor.workers import run_all
from sjs_opt.rows.rows import Rows
from sjs_opt.tables import Records, Table
from sjs_opt.tables.spelling import match


@dataclass(frozen=True)
class Piece:
    """The rows of a period or of one of its segments, and the part of the source to compare them with."""

    records: Records
    segments: Segments
    key: Key

    @property
    def reference(self) -> Reference:
        return self.segments.reference_for(self.key)

    @cached_property
    def rows(self) -> Rows:
        """Counted by their share of the population."""
        records = self.records
        weights = 1.0 if records.sampling_weights is None else records.sampling_weights
        return replace(self.reference.encoder.rows(records), counts=records.counts * weights)

    @cached_property
    def labelled(self) -> Rows:
        """Counted by the share of the population that each stands for."""
        assert self.rows.labels is not None
        rows = self.rows.take((self.rows.labels >= 0) & (self.rows.counts > 0))
        if rows.chances is None:
            return rows
        if np.isnan(rows.chances).any():
            name = self.reference.layout.roles["label_chance"]
            raise InputError(f"Some labelled rows have no chance {name!r}. Give it with the rows or with the labels.")
        return replace(rows, counts=rows.counts / rows.chances)

    @cached_property
    def labelled_count(self) -> float:
        return float(self.records.counts @ (np.asarray(self.records.labels) >= 0))

    def answer(self) -> tuple[Answer, tuple[Note, ...]]:
        """Labels that are plainly no random sample, as early ones can be, do not cost a period its estimate."""
        records = self.records
        notes: tuple[Note, ...] = ()
        if (self.reference.options.use_target_labels or records.chances is not None) and self.labelled_count:
            if (chances := self.labelled.chances) is not None:
                # A file of labels need not list the rows that were passed over.
                records = replace(records, chances=np.nan_to_num(np.asarray(records.chances), nan=chances.min()))
            try:
                return self.segments.answer(self.key, records).answer, ()
            except InputError as error:
                notes = (Note("labels-unused", f"The labels so far are left out of the estimate. {error}"),)
        return self.segments.answer(self.key, replace(records, labels=None, chances=None)).answer, notes

    def realised(self) -> Floats | None:
        """The labelled rows are ranked among themselves, so that these are the metrics of their own table."""
        if not self.labelled_count or not len(self.labelled):
            return None
        fitted = self.reference
        return Reference.of(
            fitted.records, fitted.encoder, self.labelled, fitted.layout, fitted.options
        ).judge.on_source


class Estimator:
    """The source as the periods of one cut meet it."""

    def __init__(self, reference: Reference, source: Table, cut: Cut, with_costs: bool) -> None:
        """`with_costs`: whether an alert may ask how many labels would settle it."""
        self._with_costs = with_costs
        self.reference, self.cut, self._source = reference, cut, source
        self._cut_by: dict[tuple[str, ...], Segments] = {}
        self.subjects: tuple[Subject, ...] = subjects_named(reference.layout.classes, reference.judge.scorecard.names)

    def pieces(self, place: Place, batch: Batch) -> dict[str | None, Piece]:
        """By segment; None is the whole period."""
        shared = {self.cut.column: None if place.missing else place.name} if self._source_has(place) else {}
        pieces: dict[str | None, Piece] = {None: next(self._split(batch, shared))}
        if columns := dict(batch.segments.items()):
            name = self._segments(tuple(columns)).name
            pieces |= {name(piece.key[len(shared) :]): piece for piece in self._split(batch, shared | columns)}
        return pieces

    def segment_rows(self, columns: Table) -> dict[str, Ints]:
        """The rows of each segment of these columns, by its name."""
        segments = self._segments(columns.columns)
        return {segments.name(key): rows for key, rows in segments.split(columns).items()}

    def estimate_all(self, jobs: Sequence[tuple[Place, Batch | Fault]]) -> list[Period]:
        # A user's classifier may keep threads of its own, which do not survive a fork.
        return run_all(self.estimate, jobs, may_fork=self.reference.options.classifier is None)

    def estimate(self, job: tuple[Place, Batch | Fault]) -> Period:
        """A period that fails keeps its error."""
        place, batch = job
        if isinstance(batch, Fault):
            return Period(place, batch.rows, error=str(batch.error))
        period = Period(place, float(batch.records.counts.sum()))
        try:
            parts = {name: _part(piece, self._with_costs) for name, piece in self.pieces(place, batch).items()}
            return with_parts(period, parts, self.subjects)
        except SJSError as error:
            return replace(period, error=str(error))

    def findings(self, place: Place, batch: Batch) -> Findings:
        piece = self.pieces(place, batch)[None]
        return describe(piece.reference, *piece.answer())

    def _split(self, batch: Batch, columns: dict) -> Iterator[Piece]:
        segments, records = self._segments(tuple(columns)), batch.records
        if not columns:
            yield Piece(records, segments, ())
            return
        table = Table("the target", pd.DataFrame(columns, batch.segments.index))
        added = [spec for spec in segments.reference.layout.fields if spec not in self.reference.layout.fields]
        features = records.features | {spec.name: spec.read(table.column(spec.name)) for spec in added}
        for key, rows in segments.split(table).items():
            if records.counts[rows].any() or len(rows) == len(table):
                yield Piece(replace(records, features=features).take(rows), segments, key)

    def _segments(self, columns: tuple[str, ...]) -> Segments:
        if columns not in self._cut_by:
            self._cut_by[columns] = Segments(self.reference, self._source, columns)
        return self._cut_by[columns]

    def _source_has(self, place: Place) -> bool:
        """Whether the source has rows with this value of the column in `by`."""
        if self.cut.unit or not self._source.find(self.cut.column):
            return False
        return None in self._values if place.missing else match([place.name], [*filter(None, self._values)])[0] >= 0

    @cached_property
    def _values(self) -> list[str | None]:
        column = self._source.column(self.cut.column)
        counts = np.bincount(self.reference.records.positions, minlength=len(self._source)) * 1.0
        missing = (column.categories(()).codes[counts > 0] < 0).any()
        return [*column.spellings(counts), *([None] if missing else [])]


def _part(piece: Piece, with_costs: bool) -> Part:
    reference, (answer, notes) = piece.reference, piece.answer()
    fit, update = answer.fit, answer.update
    blind = answer.without_labels()
    identified = blind.identified[: reference.rows.classes].all()
    return Part(
        rows=float(piece.records.counts.sum()),
        basis=piece.segments.basis(piece.key) if piece.key else None,
        shift=asdict(shift_of(answer)),
        diagnostics=asdict(diagnostics_of(reference, answer)),
        warnings=(*notes_of(reference, answer), *notes),
        trust=float(identified * (1 - fit.diagnosis.diffuse_probability)),
        blind=blind,
        alone=answer.estimates,
        ahead=blind,
        figures=answer.estimates,
        labelled_rows=piece.labelled_count,
        realised=piece.realised(),
        observed=update.observed.values if update else None,
        noise=update.observed.noise if update else None,
        unreachable=update.observed.unreachable if update else None,
        label_variances=np.array([cost.finite * cost.rows for cost in label_costs(answer)]) if with_costs else None,
    )
