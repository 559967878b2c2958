"""What the monitor returns."""

from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from sjs_opt.errors import InputError, Note, suggestion
from sjs_opt.monitor.history import History
from sjs_opt.monitor.text import as_text
from sjs_opt.report import REPORT_FORMATS
from sjs_opt.report.findings import Findings
from sjs_opt.tables import TABLE_FORMATS, check_output, write_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Monitoring:
    """An estimate for each period, and the alerts' states. Each table is handed out as a copy."""

    _history: History
    _paths: tuple[Any, ...]  # never to be written over

    @property
    def table(self) -> pd.DataFrame:
        """Per period and quantity: period, rows, quantity, name, source, estimate, lower, upper, identified."""
        return self._history.table.copy()

    @property
    def alerts(self) -> pd.DataFrame:
        """Per alert and period: period, alert, state ("fired", "undecided" or "clear"), estimate, lower, upper."""
        return self._history.states.copy()

    @property
    def fired(self) -> bool:
        """Whether any alert fired in any period."""
        return self._history.fired

    @property
    def warnings(self) -> tuple[Note, ...]:
        return self._history.warnings

    def findings(self, period: Any) -> Findings:
        """All that was found in the period of this name, as `Result.findings` has it."""
        periods = {own.name: own for own in self._history.periods}
        if (found := periods.get(str(period))) is None:
            raise InputError(f"There is no period {period!r}. {suggestion(period, periods)}")
        if found.findings is None:
            raise InputError(f"There is no estimate for {found.name}: {found.error}")
        return deepcopy(found.findings)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON types. docs/monitor.md describes the format."""
        return self._history.to_dict()

    def to_text(self, warnings: bool = True) -> str:
        return as_text(self._history, warnings)

    def write_table(self, path: str | Path) -> None:
        """Write `table` as CSV, TSV or Parquet."""
        check_output(path, self._paths, TABLE_FORMATS)
        write_table(self._history.table, path)

    def report(self, path: str | Path, period: Any = None) -> Path:
        """Write one HTML page with bands over all periods, or the full report of one `period`."""
        check_output(path, self._paths, REPORT_FORMATS)
        from sjs_opt.monitor.page import monitor_page
        from sjs_opt.report.page import report_page, write_page

        page = monitor_page(self._history) if period is None else report_page(self.findings(period), str(period))
        return write_page(page, path)

    def figures(self) -> dict[str, "Figure"]:
        """The page's figures as new matplotlib objects, under names such as "accuracy" and "prior:yes"."""
        from sjs_opt.monitor.page import figures

        return figures(self._history)

    def __repr__(self) -> str:
        return self.to_text()
