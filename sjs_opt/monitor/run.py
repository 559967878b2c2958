"""From the monitor's arguments to its result."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sjs_opt.errors import InputError
from sjs_opt.inference.description.describe import alerts_for
from sjs_opt.inference.findings.rules import Rules
from sjs_opt.inference.source import Source, paths_of
from sjs_opt.monitor.cut import Cut
from sjs_opt.monitor.history import History
from sjs_opt.monitor.monitoring import Monitoring
from sjs_opt.monitor.storage.job import Job, record_reported, run_job
from sjs_opt.monitor.storage.store import history_path
from sjs_opt.options import Options
from sjs_opt.tables import Table, check_output, load
from sjs_opt.tables.labelling.answers import LabelFiles
from sjs_opt.tables.roles import Roles
from sjs_opt.tables.table import column_name


@dataclass(frozen=True)
class Request:
    """The arguments of `ShiftEstimator.monitor`."""

    cut: Cut
    alerts: Rules = None
    realised: bool = False
    history: str | os.PathLike[str] | None = None
    id: Any = None
    labels: Any = None
    model: Any = None


def run_monitor(
    source: Source, target: Any, request: Request, deliver: Callable[[Monitoring], None] | None = None
) -> Monitoring:
    """A period stays new until a run has come through `deliver`, so that no alert is stored but never reported."""
    cut = request.cut
    id = None if request.id is None else column_name(request.id)
    path = None if request.history is None else history_path(request.history)
    label_files = request.labels if isinstance(request.labels, list | tuple) else [request.labels]
    inputs = (*source.paths, *paths_of(target), *(path for file in label_files for path in paths_of(file)))
    if path:
        check_output(path, inputs, [Path(path).suffix])
    options = _set_aside(source.options, source.table, cut, id)
    labels = LabelFiles.open(request.labels, options, id)
    table = load(target, "target", options, source.table.columns, filter(None, [id, cut.column]))
    _check_columns(table, labels, options, request)
    reference = source.reference(_as_planned(table, options), options)
    layout = reference.layout
    alerts = alerts_for(request.alerts, reference)
    with_labels = request.realised or options.use_target_labels or bool(labels.all)
    job = Job(
        path=path,
        source=source.table,
        reference=reference,
        cut=cut,
        target=table,
        id=id,
        labels=labels,
        model=_model_name(request.model),
        with_labels=with_labels,
        with_costs=bool(path or alerts),
    )
    outcome = run_job(job)
    history = History(
        column=cut.column,
        segment_columns=tuple(map(column_name, options.segments)),
        about={
            "method": options.method,
            "level": options.level,
            "label": layout.label,
            "positive": layout.positive_name,
        },
        source_rows=float(reference.rows.actual.sum()),
        subjects=outcome.estimator.subjects,
        periods=tuple(outcome.periods),
        alerts=alerts,
        realised=with_labels or any(period.whole and period.whole.labelled_rows for period in outcome.periods),
        uses_labels=options.use_target_labels,
        notes=(*outcome.notes, *layout.notes),
        first=outcome.first,
        reported=outcome.reported,
    )
    monitoring = Monitoring(history, (*inputs, *paths_of(path)), outcome.estimator, outcome.batch_of, outcome.chooser)
    if deliver:
        deliver(monitoring)
    if path:
        record_reported(path, history.unreported)
    return monitoring


def _check_columns(table: Table, labels: LabelFiles, options: Options, request: Request) -> None:
    roles = Roles.of(options)
    request.cut.values(table)
    if request.id is not None:
        table.column(column_name(request.id), "named in id")
    if request.realised and request.history is None and not labels.all:
        table.column(roles.label, "for realised values")
    if (label_time := roles["label_time"]) is None:
        return
    if request.cut.unit is None:
        raise InputError(
            "`label_time` (--label-time) needs the rows' own times. Cut with `time` and `every`, not `by`."
        )
    labelled = [each for each in (table, *labels.tables) if each.find(roles.label) and len(each)]
    if labelled and not any(each.find(label_time) for each in (table, *labels.tables)):
        raise labelled[-1].lacks(label_time, "named in label_time")


def _model_name(given: Any) -> str:
    if given is None:
        return ""
    if not isinstance(given, str | int) or not (name := str(given).strip()):
        raise InputError(f"`model` (--model) must be a name, such as 'v2', not {given!r}.")
    return name


def _set_aside(options: Options, source: Table, cut: Cut, id: str | None) -> Options:
    """The column that cuts the target is no feature, as it would tell each period from the source; nor is the id."""
    roles = Roles.of(options)
    names = []
    taken = [*roles.special(), *((name, "shifted or subcells") for name in roles.required)]
    taken += [(name, "segments") for name in roles.columns["segments"]]
    for given, purpose in ((cut.column, "cut the target"), (id, "be the id")):
        if given is not None:
            names.append(name := source.find(given) or given)
            for option in (option for column, option in taken if column == name):
                # The rows of one customer may be a cluster, and have that id in each period.
                if (option, purpose) != ("cluster", "be the id"):
                    raise InputError(f"Column {name!r} is named in {option}, so it cannot {purpose} too. Use another.")
    if options.scheduler:
        raise InputError("The monitor reads the whole target on this machine. Leave out `scheduler`.")
    return replace(options, ignore=(*options.ignore, *names))


def _as_planned(table: Table, options: Options) -> Table:
    """As one piece of a longer stream: a column that is constant so far stays a feature, and chances may come later."""
    chance = Roles.of(options)["label_chance"]
    lacking = {chance: np.nan} if chance and not table.find(chance) else {}
    return replace(table, frame=table.frame.assign(**lacking), partial=True)
