"""The periods' estimates as plain data."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sjs_opt.arrays import Bools
from sjs_opt.errors import Note
from sjs_opt.monitor.alerts import FIRED, Alert
from sjs_opt.report.findings import Findings, plain

FORMAT = 1


@dataclass(frozen=True)
class Period:
    name: str
    start: str | None
    follows: bool
    rows: float
    findings: Findings | None = None
    error: str | None = None  # why there are no findings
    labelled_rows: float = 0
    realised: tuple[float, ...] | None = None  # the priors, then the metrics, on the labelled rows


@dataclass(frozen=True)
class History:
    """At least one period has findings."""

    column: str
    periods: tuple[Period, ...]
    alerts: tuple[Alert, ...]
    realised: bool
    warnings: tuple[Note, ...]  # on the whole target

    @property
    def latest(self) -> Period:
        """The last sizeable period; that of the rows without a date only if there is no other."""
        estimated = [period for period, sizeable in zip(self.periods, self.sizeable, strict=True) if sizeable]
        return ([period for period in estimated if period.start] or estimated)[-1]

    @cached_property
    def sizeable(self) -> Bools:
        """Summaries leave out periods without findings, and those under a tenth of the usual size."""
        rows = np.array([period.rows if period.findings else np.nan for period in self.periods])
        return rows >= np.nanmedian(rows) / 10

    @property
    def example(self) -> Findings:
        """For what all periods share: the classes, the metrics and the source's values."""
        assert self.latest.findings
        return self.latest.findings

    @cached_property
    def table(self) -> pd.DataFrame:
        blank = _quantities(self.example).assign(estimate=np.nan, lower=np.nan, upper=np.nan, identified=False)
        tables = []
        for period in self.periods:
            own = _quantities(period.findings) if period.findings else blank.copy()
            own.insert(0, "period", period.name)
            own.insert(1, "rows", period.rows)
            if self.realised:
                own["realised"] = np.nan if period.realised is None else np.array(period.realised)
            tables.append(own)
        return pd.concat(tables, ignore_index=True)

    def series(self, quantity: str, name: str) -> pd.DataFrame:
        """One quantity, with a row for each period."""
        return self.table[(self.table["quantity"] == quantity) & (self.table["name"] == name)].reset_index(drop=True)

    @cached_property
    def states(self) -> pd.DataFrame:
        rows = [
            (row.period, alert.text, alert.state(row.lower, row.upper), row.estimate, row.lower, row.upper)
            for alert in self.alerts
            for row in self.series(alert.quantity, alert.name).itertuples()
        ]
        return pd.DataFrame(rows, columns=["period", "alert", "state", "estimate", "lower", "upper"])

    def states_of(self, alert: Alert) -> np.ndarray:
        return self.states["state"][self.states["alert"] == alert.text].to_numpy()

    def to_dict(self) -> dict[str, Any]:
        states = {alert.text: self.states_of(alert) for alert in self.alerts}
        tables = dict(list(self.table.groupby("period", sort=False)))
        periods = []
        for place, period in enumerate(self.periods):
            own, findings = tables[period.name].drop(columns=["period", "rows"]).set_index("name"), period.findings
            quantity = own.pop("quantity")
            periods.append(
                {
                    "period": period.name,
                    "start": period.start,
                    "rows": period.rows,
                    **({"labelled_rows": period.labelled_rows} if self.realised else {}),
                    "error": period.error,
                    "shift": findings and asdict(findings.shift),
                    "priors": own[quantity == "prior"].to_dict("index"),
                    "metrics": own[quantity == "metric"].to_dict("index"),
                    "alerts": {text: own_states[place] for text, own_states in states.items()},
                    "diagnostics": findings and asdict(findings.diagnostics),
                    "warnings": [asdict(note) for note in findings.warnings] if findings else [],
                }
            )
        return plain(
            {
                "format": FORMAT,
                **{name: getattr(self.example, name) for name in ("method", "level", "label", "positive")},
                "column": self.column,
                "fired": self.fired,
                "alerts": [asdict(alert) for alert in self.alerts],
                "periods": periods,
                "warnings": [asdict(note) for note in self.warnings],
            }
        )

    @property
    def fired(self) -> bool:
        return bool((self.states["state"] == FIRED).any())


def _quantities(findings: Findings) -> pd.DataFrame:
    tables = {"prior": findings.priors, "metric": findings.metrics}
    filled = {quantity: table for quantity, table in tables.items() if len(table)}
    return pd.concat(filled, names=["quantity", "name"]).reset_index()
