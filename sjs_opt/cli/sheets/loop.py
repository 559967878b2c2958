"""The two tables of a command, read once for the estimate and for the sheets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sjs_opt.cli.sheets.keys import Key
from sjs_opt.cli.sheets.reading import labels_of, read_sheets
from sjs_opt.cli.sheets.rounds import first_round, next_round
from sjs_opt.cli.sheets.targets import CHANCE, with_labels
from sjs_opt.cli.sheets.writing import sheet_of, write_sheet
from sjs_opt.errors import InputError
from sjs_opt.estimator import ShiftEstimator
from sjs_opt.inference.source import Source
from sjs_opt.monitor.rules import alerts_for
from sjs_opt.options import Options
from sjs_opt.result import Result
from sjs_opt.tables import Partitions, Table, load, open_partitions, plan

SAME_CHANCE = 1e-3  # the relative difference that another machine or file format may leave


@dataclass(frozen=True)
class Loop:
    source: Table
    target: Table | Partitions
    options: Options

    @staticmethod
    def open(source: str, target: str, keywords: dict[str, Any]) -> "Loop":
        options = ShiftEstimator(**keywords).options
        table = load(source, "source", options)
        return Loop(table, open_partitions(target, options) or load(target, "target", options, table.columns), options)

    @cached_property
    def head(self) -> Table:
        return self.target.head() if isinstance(self.target, Partitions) else self.target

    @cached_property
    def _classes(self) -> tuple[str, ...]:
        return plan(self.source, self.head, self.options).classes

    def estimate(self, alerts: list[str] | None = None) -> Result:
        """The `alerts` are only checked: as soon as the figures' names are known, and before the search."""
        origin = Source(self.source, self.options).meet(self.target)
        alerts_for(alerts, origin.reference)
        return Result.of(origin, origin.answer())

    def keys_in(self, sheets: Sequence[Path]) -> list[Key]:
        """Of all the rows that earlier rounds chose."""
        keys = list(self._read(sheets)[0]["key"].unique())
        if lacking := sum(each.size for each in {key.round for key in keys}) - len(keys):
            raise InputError(
                f"The earlier sheets lack {lacking:,} of their rows, which must not be chosen again. Put them back, "
                "with or without labels, or give every part of each sheet."
            )
        return keys

    def write(
        self, result: Result, budget: int, goal: str | None, earlier: list[Key], columns: list[str] | None, path: Path
    ) -> int:
        """Write the rows of the round that follows the `earlier` ones, and count them."""
        rounds, taken, seed = sorted({key.round for key in earlier}), [key.row for key in earlier], self.options.seed
        # The sheets lack the other rows' first chances, so those are worked out again.
        choice = result.choose_rows(rounds[0].size if earlier else budget, goal, seed)
        chances, first = choice["chance"].to_numpy(), np.flatnonzero(choice["chosen"])
        if not np.allclose(chances[taken], [key.chance for key in earlier], rtol=SAME_CHANCE, atol=0):
            raise InputError(
                "The earlier sheets were chosen with other chances. A further round needs the same source, options, "
                "--goal and --seed, and the same version of sjs-opt."
            )
        round_, rows = next_round(rounds[-1], chances, taken, budget, seed) if earlier else (first_round(first), first)
        sheet = sheet_of(self.target, round_, rows, chances, self.options, columns)
        write_sheet(sheet, self._classes, path)
        return len(sheet)

    def labelled(self, sheets: Sequence[Path]) -> "Loop":
        """With the sheets' labels and chances in the target."""
        label = str(self.options.label)
        if self.options.label_chance or (self.options.use_target_labels and self.head.find(label)):
            raise InputError(
                "--labels gives the labels and their chances, and any in the target are not read. "
                "Leave out --use-target-labels and --label-chance."
            )
        if self.options.method != "auto":
            raise InputError(f"--labels needs the default method. Leave out --method {self.options.method}.")
        labelled, notes = labels_of(*self._read(sheets), label, self._classes)
        return Loop(
            replace(self.source, notes=(*self.source.notes, *notes)),  # so that the result carries them
            with_labels(self.target, label, labelled),
            replace(self.options, use_target_labels=True, label_chance=CHANCE),
        )

    def _read(self, sheets: Sequence[Path]) -> tuple[pd.DataFrame, pd.DataFrame]:
        return read_sheets(sheets, self.target, str(self.options.label), self._classes)
