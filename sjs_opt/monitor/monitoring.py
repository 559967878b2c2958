"""What the monitor returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from sjs_opt.errors import InputError, Note, suggestion
from sjs_opt.monitor.batch import Batch
from sjs_opt.monitor.cut import Place
from sjs_opt.monitor.estimation import Estimator
from sjs_opt.monitor.history import History
from sjs_opt.monitor.subjects import TABLES
from sjs_opt.monitor.text import as_text, noun
from sjs_opt.report import REPORT_FORMATS
from sjs_opt.report.findings import ROW, SEGMENT_COLUMNS, Findings
from sjs_opt.tables import TABLE_FORMATS, check_output, write_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Monitoring:
    """An estimate for each period, and the alerts' states. Each table is handed out as a copy."""

    _history: History
    _paths: tuple[Any, ...]  # never to be written over
    _estimator: Estimator
    _batch_of: Callable[[Place], Batch]

    @property
    def table(self) -> pd.DataFrame:
        """Per period and quantity: period, rows, quantity, name, source, estimate, lower, upper, identified."""
        return self._listed(self._history.table)

    @property
    def first_estimates(self) -> pd.DataFrame:
        """`table` with each period's figures as first seen; without a history, before its own labels."""
        return self._listed(self._history.first_table)

    @property
    def segments(self) -> pd.DataFrame:
        """`table` for each `segment` of each period, the worst first. Empty without the option `segments`."""
        return self._listed(self._history.segments)

    @property
    def alerts(self) -> pd.DataFrame:
        """Per alert and period: period, alert, state, estimate, lower, upper, labels_needed."""
        return self._history.states.copy()

    @property
    def fired(self) -> bool:
        """Whether any alert fired; with a history, in a new or changed period."""
        return bool(self._history.newly_fired)

    @property
    def changed(self) -> list[str]:
        """The periods that no earlier run has reported as they are now."""
        return list(self._history.unreported)

    @property
    def warnings(self) -> tuple[Note, ...]:
        return self._history.warnings

    def findings(self, period: Any) -> Findings:
        """All that was found in the period of this name, as `Result.findings` has it."""
        periods = {each.name: each for each in self._history.periods}
        if (found := periods.get(str(period))) is None:
            raise InputError(f"There is no {noun(self._history)} {period!r}. {suggestion(period, periods)}")
        if found.whole is None:
            raise InputError(f"There is no estimate for {found.name}: {found.error}")
        findings = self._estimator.findings(found.place, self._batch_of(found.place))
        table, segments = (rows[rows["period"] == found.name] for rows in (self._history.table, self._history.segments))
        tables = {
            name: table.loc[table["quantity"] == quantity, ROW].set_axis(getattr(findings, name).index)
            for quantity, name in TABLES.items()
        }
        segments = segments.loc[segments["quantity"].isin(["prior", "metric"]), SEGMENT_COLUMNS]
        return replace(findings, **tables, segments=segments.reset_index(drop=True))

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON types. docs/monitor.md describes the format."""
        return self._history.to_dict()

    def to_text(self, warnings: bool = True) -> str:
        return as_text(self._history, warnings)

    def write_table(self, path: str | Path) -> None:
        """Write `table` as CSV, TSV or Parquet. Any `segments` follow, marked by a column `segment`."""
        check_output(path, self._paths, TABLE_FORMATS)
        table, segments = self.table, self.segments
        write_table(pd.concat([table, segments])[segments.columns] if len(segments) else table, path)

    def report(self, path: str | Path, period: Any = None) -> Path:
        """Write one HTML page with bands over all periods, or the full report of one `period`."""
        check_output(path, self._paths, REPORT_FORMATS)
        from sjs_opt.monitor.page import monitor_page
        from sjs_opt.report.page import report_page, write_page

        history = self._history
        if period is not None:
            return write_page(report_page(self.findings(period), str(period)), path)
        return write_page(
            monitor_page(history, self.findings(history.latest.name) if history.in_sequence else None), path
        )

    def figures(self) -> dict[str, "Figure"]:
        """The page's figures as new matplotlib objects, under names such as "accuracy" and "prior:yes"."""
        from sjs_opt.monitor.charts import figures

        return figures(self._history)

    def _listed(self, table: pd.DataFrame) -> pd.DataFrame:
        """The many rows by class are left out unless an option or an alert shows that they are of interest."""
        options, by_class = self._estimator.reference.options, ("confusion", "by_class")
        wanted = options.threshold is not None or options.payoffs or options.challengers
        if wanted or any(alert.subject.quantity in by_class for alert in self._history.alerts):
            return table.copy()
        return table[~table["quantity"].isin(by_class)].reset_index(drop=True)

    def __repr__(self) -> str:
        return self.to_text()
