"""The two tables of the labelling loop, read once for the estimate and for the sheet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sjs_opt.cli.sheets.reading import read_sheets
from sjs_opt.cli.sheets.targets import CHANCE, with_labels
from sjs_opt.cli.sheets.writing import sheet_of, shown_columns, write_sheet
from sjs_opt.errors import InputError
from sjs_opt.estimator import ShiftEstimator, estimate
from sjs_opt.options import Options
from sjs_opt.result import Result
from sjs_opt.tables import Partitions, Table, load, open_partitions, plan


@dataclass(frozen=True)
class Loop:
    source: Table
    target: Table | Partitions
    keywords: dict[str, Any]  # of `estimate()`
    options: Options

    @staticmethod
    def open(source: str, target: str, keywords: dict[str, Any]) -> "Loop":
        options = ShiftEstimator(**keywords).options
        table = load(source, "source", options)
        rows = open_partitions(target, options) or load(target, "target", options, table.columns)
        return Loop(table, rows, keywords, options)

    def estimate(self) -> Result:
        return estimate(self.source, self.target, **self.keywords)

    def check_columns(self, columns: Sequence[str] | None) -> None:
        shown_columns(self._head, self.options, columns)

    def write(self, choice: pd.DataFrame, columns: Sequence[str] | None, path: Path) -> int:
        """Write the rows that `choose_rows` chose, and count them."""
        positions = np.flatnonzero(choice["chosen"])
        sheet = sheet_of(self.target, positions, choice["chance"].to_numpy()[positions], self.options, columns)
        write_sheet(sheet, self._classes, path)
        return len(sheet)

    def labelled(self, sheets: Sequence[Path]) -> "Loop":
        """With the sheets' labels and chances in the target."""
        label = str(self.options.label)
        if self.options.label_chance or (self.options.use_target_labels and self._head.find(label)):
            raise InputError(
                "--labels gives the labels and their chances, and any in the target are not read. "
                "Leave out --use-target-labels and --label-chance."
            )
        if self.options.method != "auto":
            raise InputError(f"--labels needs the default method. Leave out --method {self.options.method}.")
        labelled, notes = read_sheets(sheets, self.target, label, self._classes)
        return replace(
            self,
            source=replace(self.source, notes=(*self.source.notes, *notes)),  # so that the result carries them
            target=with_labels(self.target, label, labelled),
            keywords=self.keywords | {"use_target_labels": True, "label_chance": CHANCE},
        )

    @cached_property
    def _head(self) -> Table:
        return self.target.head() if isinstance(self.target, Partitions) else self.target

    @property
    def _classes(self) -> tuple[str, ...]:
        return plan(self.source, self._head, self.options).classes
