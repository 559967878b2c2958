"""One run of the monitor: a single transaction takes the files in and brings the estimates up to date."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

from sjs_opt.errors import InputError, Note
from sjs_opt.inference.reference import Reference
from sjs_opt.monitor.batch import Batch, Export, Fault, read_export
from sjs_opt.monitor.cut import Cut, Place
from sjs_opt.monitor.estimation import Estimator, Task
from sjs_opt.monitor.learning import up_to_date
from sjs_opt.monitor.period import Period, mark
from sjs_opt.monitor.storage import intake
from sjs_opt.monitor.storage.choosing import Chooser
from sjs_opt.monitor.storage.database import create
from sjs_opt.monitor.storage.frozen import frozen_periods
from sjs_opt.monitor.storage.late import LabelIntake
from sjs_opt.monitor.storage.migration import migrate, restore_ids
from sjs_opt.monitor.storage.rows import to_batch
from sjs_opt.monitor.storage.settings import agreed
from sjs_opt.monitor.storage.store import Shelf, Store, opened
from sjs_opt.tables import Layout, Table
from sjs_opt.tables.labelling.answers import LabelFiles


@dataclass(frozen=True)
class Job:
    path: str | None  # without one, the store lasts for this run
    source: Table
    reference: Reference
    cut: Cut
    target: Table
    id: str | None
    labels: LabelFiles
    model: str  # "" for one without a name
    with_labels: bool  # whether the target's own are read
    with_costs: bool  # whether an alert may ask how many labels would settle it


@dataclass(frozen=True)
class Outcome:
    estimator: Estimator
    periods: list[Period]
    notes: list[Note]
    batch_of: Callable[[Place], Batch]
    chooser: Chooser
    first: dict[str, Any]  # by period and subject: the figures when first seen
    reported: dict[str, Any] | None  # by period: what earlier runs have shown of it


def run_job(job: Job) -> Outcome:
    # Rows that nothing will be joined to need no ids, and a period of theirs that cannot be read spoils no other.
    is_joined = bool(job.path or job.labels.all)
    id = job.id if is_joined else None
    export = read_export(job.target, job.cut, job.reference.layout, job.with_labels, whole=is_joined)
    frame = intake.keyed_frame(export, job.cut, id)
    notes = [*export.notes, *job.labels.notes(job.reference.layout)]
    if job.path:
        create(job.path)
    with opened(job.path) as store:
        migrate(store)
        reference, cut = agreed(store, job.model, job.source, job.reference, job.cut.anchored(job.target), id)
        restore_ids(store, [job.target, *job.labels.all], id)
        if cut.origin != job.cut.anchored(job.target).origin:
            export = replace(export, slices=cut.slices(job.target))
        arrival = intake.add_rows(store, export, frame, cut, reference.layout, job.model)
        notes += arrival.notes
        notes += LabelIntake(store, arrival, cut, reference.layout, id).add(job.labels)
        estimator = Estimator(reference, job.source, cut, job.with_costs)
        periods = _up_to_date(store, estimator, job.model, export.faults)
        notes += _notes_on_own_labels(export, reference, periods)
        shelf = Shelf(job.path, store.in_memory)
        return Outcome(
            estimator=estimator,
            periods=periods,
            notes=notes,
            batch_of=partial(_batch, shelf, reference.layout),
            chooser=Chooser(shelf, periods, reference, arrival, job.id),
            first=_first_estimates(store, periods, estimator) if job.path else {},
            reported=store.of_periods("reported") if job.path else None,
        )


def record_reported(path: str, shown: dict[str, Any]) -> None:
    if shown:
        with opened(path) as store:
            store.set_of_periods("reported", shown)


def _up_to_date(store: Store, estimator: Estimator, model: str, faults: dict[Place, Fault]) -> list[Period]:
    """Only the periods whose rows or whose labelled past have changed are estimated again."""
    reference = estimator.reference
    batch_of = partial(_batch, store, reference.layout)
    kinds = [(spec.name, spec.kind) for spec in reference.layout.fields]
    uses = [reference.options.use_target_labels, reference.layout.roles["label_time"]]
    reading = mark(version("sjs-opt"), sorted(kinds), uses, estimator.subjects) if store.path else ""
    places = _in_order(store.places() | {place.name: place for place in faults}, estimator.cut)
    marks = store.revisions()
    settled = frozen_periods(store, model, estimator)
    settled |= {place.name: estimator.estimate(Task(place, fault)) for place, fault in faults.items()}
    stored = store.estimates(marks.keys() - settled.keys(), reading)
    periods = up_to_date(estimator, places, settled, stored, marks, batch_of)
    periods = [each if each.name in settled else replace(each, model=model or None) for each in periods]
    if not any(period.whole for period in periods):
        raise InputError(periods[0].error)
    before = {name: (period.made_from, period.learnt_from) for name, period in stored.items()}
    changed = [each for each in periods if before.get(each.name) != (each.made_from, each.learnt_from)]
    store.set_estimates(reading, [each for each in changed if not each.frozen])
    return periods


def _notes_on_own_labels(export: Export, reference: Reference, periods: list[Period]) -> list[Note]:
    sampled = any(each.whole and each.whole.diagnostics["target_labels"] for each in periods)
    if reference.options.use_target_labels or not sampled or np.asarray(export.batch.records.labels).max() < 0:
        return []
    message = (
        "In periods with chosen rows, the labels in the target's own column are left out, since they may be "
        "provisional. If they are final, switch on `use_target_labels` (--use-target-labels)."
    )
    return [Note("labels-outside-sample", message)]


def _in_order(places: dict[str, Place], cut: Cut) -> list[Place]:
    """Under the names that their rows are kept in. Two models' parts of one period follow each other."""
    names = intake.names_by_place(places)
    ordered = cut.in_order({place.name: place for place in places.values()}.values())
    return [replace(place, name=name) for place in ordered for name in names[place.name]]


def _first_estimates(store: Store, periods: list[Period], estimator: Estimator) -> dict[str, Any]:
    first = store.of_periods("first")
    texts = [subject.text for subject in estimator.subjects]
    new = {
        each.name: dict(zip(texts, each.whole.figures.columns.T.tolist(), strict=True))
        for each in periods
        if each.whole and each.name not in first
    }
    store.set_of_periods("first", new)
    return first | new


def _batch(holder: Store | Shelf, layout: Layout, place: Place) -> Batch:
    return to_batch(holder.rows(place.name), layout)
