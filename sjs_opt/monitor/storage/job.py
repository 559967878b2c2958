"""A run that keeps a history: one transaction takes the files in and brings the estimates up to date."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from typing import Any

from sjs_opt.errors import InputError, Note
from sjs_opt.inference.reference import Reference
from sjs_opt.monitor.batch import Batch, read_batch
from sjs_opt.monitor.cut import Cut, Place
from sjs_opt.monitor.estimation import Estimator
from sjs_opt.monitor.learning import informed
from sjs_opt.monitor.period import Period, mark
from sjs_opt.monitor.storage import intake
from sjs_opt.monitor.storage.settings import check_same, read_alike, settings_of
from sjs_opt.monitor.storage.sheets import to_batch
from sjs_opt.monitor.storage.store import Store, opened
from sjs_opt.tables import Layout, Table

ROWS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Outcome:
    estimator: Estimator
    periods: list[Period]
    notes: list[Note]
    batch_of: Callable[[Place], Batch]
    first: dict[str, Any] = field(default_factory=dict)  # by period and subject: the figures when first seen
    reported: dict[str, Any] | None = None  # by period: what earlier runs have shown of it


def run_job(
    path: str | None,
    source: Table,
    reference: Reference,
    cut: Cut,
    target: Table,
    id: str | None,
    labels: Table | None,
    with_labels: bool,
) -> Outcome:
    # All that can be refused is read before the history is touched.
    cut.slices(target)
    cut = cut.anchored(target)
    settings = settings_of(source, reference, cut, id)
    rows = intake.rows_sheet(target, read_batch(target, reference.layout, reference.options, with_labels), cut, id)
    late = intake.labels_sheet(labels, reference.layout, id) if labels is not None and id else None
    with opened(path) as store:
        if stored := store.settings():
            check_same(stored, settings, store.name)
            reference, cut = read_alike(stored, source, reference), replace(cut, origin=stored["origin"])
            kinds = {spec.name: spec.kind for spec in reference.layout.fields}
            settings = stored | {"features": kinds}
        store.settle(settings)
        notes = intake.add_rows(store, cut, target, rows)
        if ambiguity := intake.join_labels(store, cut):  # of labels that have waited: no file can put them right
            notes.append(Note("labels-ambiguous", f"Some early labels were left out. {ambiguity}"))
        if labels is not None and late is not None:
            notes += intake.add_labels(store, cut, labels, late)
            if ambiguity := intake.join_labels(store, cut):
                raise InputError(ambiguity)
        notes += intake.waiting_notes(store, cut, kept=path is not None)
        estimator = Estimator(reference, source, cut, with_costs=True)
        periods = _up_to_date(store, estimator, mark(version("sjs-opt"), sorted(settings["features"].items())))
        if path is None:
            batches = {each.place: _batch(store, reference.layout, each.place) for each in periods}
            return Outcome(estimator, periods, notes, batches.__getitem__)
        first, texts = store.of_periods("first"), [subject.text for subject in estimator.subjects]
        new = {
            each.name: dict(zip(texts, each.whole.figures.columns.T.tolist(), strict=True))
            for each in periods
            if each.whole and each.name not in first
        }
        store.set_of_periods("first", new)
        batch_of = partial(_stored_batch, path, reference.layout)
        return Outcome(estimator, periods, notes, batch_of, first | new, store.of_periods("reported"))


def _stored_batch(path: str, layout: Layout, place: Place) -> Batch:
    with opened(path, changing=False) as store:
        return _batch(store, layout, place)


def record_reported(path: str, shown: dict[str, Any]) -> None:
    if shown:
        with opened(path) as store:
            store.set_of_periods("reported", shown)


def check_any(periods: list[Period]) -> None:
    if not any(period.whole for period in periods):
        raise InputError(periods[0].error)


def _up_to_date(store: Store, estimator: Estimator, reading: str) -> list[Period]:
    """Only the periods whose rows have changed are estimated again, and only those that they inform are revised."""
    batch_of = partial(_batch, store, estimator.reference.layout)
    reading = mark(reading, estimator.subjects)
    places, stored = estimator.cut.in_order(store.places().values()), store.estimates(reading)
    marks = store.revisions()
    current = {name: period for name, period in stored.items() if period.made_from == marks[name]}
    stale = [place for place in places if place.name not in current]
    while stale:
        jobs, size = [], 0
        while stale and size < ROWS_AT_ONCE:
            jobs.append((stale[-1], batch_of(stale.pop())))
            size += len(jobs[-1][1].segments)
        for period in estimator.estimate_all(jobs):
            current[period.name] = replace(period, made_from=marks[period.name])
    periods = informed([replace(current[place.name], place=place) for place in places], estimator, batch_of)
    check_any(periods)
    before = {name: (period.made_from, period.learnt_from) for name, period in stored.items()}
    store.set_estimates(
        reading, [each for each in periods if before.get(each.name) != (each.made_from, each.learnt_from)]
    )
    return periods


def _batch(store: Store, layout: Layout, place: Place) -> Batch:
    if (sheet := store.rows(place.name)) is None:
        raise InputError(f"The rows of {place.name} are no longer in {store.name}. Run the monitor again.")
    return to_batch(sheet, layout)
