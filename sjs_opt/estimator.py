"""The entry points: `estimate()`, and `ShiftEstimator` for many targets."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from sjs_opt.analysis.run import analyse
from sjs_opt.analysis.within_bins import follow_within_bins
from sjs_opt.errors import InputError
from sjs_opt.inference.assessment import Judge
from sjs_opt.monitor.alerts import parse_alerts
from sjs_opt.monitor.history import History
from sjs_opt.monitor.monitoring import Monitoring
from sjs_opt.monitor.periods import Cut
from sjs_opt.monitor.run import estimate_periods, period_notes, without_column
from sjs_opt.options import Options, parse_options
from sjs_opt.posteriors.encoder import Encoder, learn_encoder
from sjs_opt.result import Inputs, Result
from sjs_opt.solvers import check_solver
from sjs_opt.tables import Layout, Partitions, Records, Table, extract, load, open_partitions, plan
from sjs_opt.target import in_memory, partitioned, sample_size


def estimate(source: Any, target: Any, label: Any = None, **options: Any) -> Result:
    """Estimate the class priors, the model's metrics and the shift of an unlabelled table from a labelled one.

    `source` and `target` are DataFrames, Arrow tables, arrays or paths; `label` is a column of `source`.
    The main options follow, and docs/reference.md lists all of them.

    - `proba`: the monitored model's probabilities, as {class: column}, or one column for the class `positive`.
    - `prediction`: the column of its predicted class; by default the most probable one.
    - `features`, `ignore`: the columns to use, or to leave out; by default all that both tables have.
    - `shifted`: "auto", a list of columns ([] is label shift), or {name: function of the table}.
    - `method`: "auto", "sees-c", "sees-d", "confusion" or "covariate".
    - `solver`: "auto", "newton", "clarabel", "ecos" or "scs".
    - `weight`: a column of row counts.
    - `use_target_labels`: read the labels that a random sample of the target's rows has.
    - `level`: of the intervals; 0.95 by default.
    """
    return awaiting_target(source, label, **options).estimate(target)


def awaiting_target(source: Any, label: Any = None, **options: Any) -> "ShiftEstimator":
    """An estimator that fits its source once it has seen a target's columns, so that it need not fit twice."""
    estimator = ShiftEstimator(label, **options)
    estimator._take_source(source)
    return estimator


@dataclass(frozen=True)
class _Fitted:
    layout: Layout
    records: Records
    encoder: Encoder
    judge: Judge


class ShiftEstimator:
    """Does the work on a source once, for any number of targets. It takes the options of `estimate()`."""

    def __init__(self, label: Any = None, **options: Any) -> None:
        self.options: Options = parse_options(label, options)
        check_solver(self.options.solver)
        self._source: Table | None = None
        self._source_paths: tuple[Any, ...] = ()
        self._fitted: _Fitted | None = None

    def fit(self, source: Any) -> "ShiftEstimator":
        """Learn the features' levels and the posteriors from the labelled table."""
        table = self._take_source(source)
        self._fit_for(table, plan(table, None, self.options))
        return self

    def estimate(self, target: Any) -> Result:
        """The estimate for one target: a table, or a folder, glob or Dask DataFrame that may be larger than memory."""
        source, options = self._given_source(), self.options
        partitions = open_partitions(target, options)
        if partitions is None and options.scheduler:
            raise InputError(
                "`scheduler` needs a partitioned target: a folder or glob of Parquet files, or a Dask DataFrame."
            )
        table = partitions.head() if partitions else load(target, "target", options, source.columns)
        layout = plan(source, table, options)
        fitted = self._fit_for(source, layout)
        encoder, most = fitted.encoder, sample_size(fitted.judge.source)
        kept: Any | Partitions
        if partitions:
            kept, reduced = partitions, partitioned(partitions, layout, encoder, most, options.seed)
        else:
            records = extract(table, layout, labelled=False)
            rows = encoder.rows(records)
            kept, reduced = (records, rows), in_memory(records, rows, encoder, most, options.seed)
        inputs = Inputs(options, layout, encoder, source, fitted.records, kept, (*self._source_paths, *_paths(target)))
        analysis = analyse(fitted.judge, encoder, reduced, layout, options)
        return Result(follow_within_bins(analysis, encoder, fitted.records, partitions or records, layout), inputs)

    def monitor(
        self,
        target: Any,
        *,
        by: Any = None,
        time: Any = None,
        every: str | None = None,
        alerts: str | Iterable[str] | None = None,
        realised: bool = False,
        day_first: bool | None = None,
        timezone: str | None = None,
    ) -> Monitoring:
        """An estimate for each period of the target. docs/monitor.md has the details.

        - `by`: a column whose values are the periods. Or `time`, a column of dates, with `every`: "week", "month", ...
        - `alerts`: such as "accuracy<0.8" or "prior:yes>30%". One fires when the whole interval is past its threshold.
        - `realised`: show what the target's labels give. This does not change the estimates.
        - `day_first`: how to read 01/02/2024, if the column's other dates do not settle it.
        - `timezone`: where to move times that have an offset. By default each is taken as it is written.
        """
        source, cut = self._given_source(), Cut.of(by, time, every, day_first, timezone)
        options = without_column(self.options, source, cut)
        table = load(target, "target", options, source.columns)
        slices = cut.slices(table)
        layout = plan(source, table, options)
        parsed = parse_alerts(alerts, layout)
        fitted = self._fit_for(source, layout)
        periods = estimate_periods(
            table, slices, fitted.records, fitted.judge, fitted.encoder, layout, options, realised
        )
        history = History(cut.column, periods, parsed, bool(realised), (*period_notes(periods), *layout.notes))
        return Monitoring(history, (*self._source_paths, *_paths(target)))

    def _given_source(self) -> Table:
        if self._source is None:
            raise InputError("This estimator has no source yet. Call `fit(source)` first.")
        return self._source

    def _take_source(self, source: Any) -> Table:
        table = load(source, "source", self.options)
        # Its own copy, so that later changes to the caller's frame cannot reach a fitted estimator or a result.
        self._source = replace(table, frame=table.frame.copy())
        self._source_paths, self._fitted = _paths(source), None
        return self._source

    def _fit_for(self, source: Table, layout: Layout) -> _Fitted:
        """The source is fitted again only if a target changes how its columns are read, or lacks one of them."""
        if self._fitted is None or self._fitted.layout != layout:
            records = extract(source, layout, labelled=True)
            encoder, rows = learn_encoder(records, len(layout.classes), self.options)
            self._fitted = _Fitted(layout, records, encoder, Judge.of(rows, layout.positive))
        return self._fitted


def _paths(data: Any) -> tuple[Any, ...]:
    return (os.path.abspath(os.path.expanduser(data)),) if isinstance(data, str | os.PathLike) else ()
