"""The two tables of a command, read once for the estimate and for the sheets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sjs_opt.arrays import Floats, Ints
from sjs_opt.errors import InputError
from sjs_opt.estimator import ShiftEstimator
from sjs_opt.inference.description.describe import alerts_for
from sjs_opt.inference.labels.choosing.choice import draw_round
from sjs_opt.inference.source import Source
from sjs_opt.options import Options
from sjs_opt.result import Result
from sjs_opt.tables import Layout, Partitions, Table, load, open_partitions, plan
from sjs_opt.tables.labelling.answers import LabelFiles
from sjs_opt.tables.labelling.joining import JOINED_CHANCE, labels_by_position, with_labels
from sjs_opt.tables.labelling.keys import Key
from sjs_opt.tables.labelling.rounds import Round
from sjs_opt.tables.labelling.sheets import check_rounds, read_lines, rows_behind
from sjs_opt.tables.labelling.targets import rows_at
from sjs_opt.tables.labelling.writing import keys_for, sheet_of, write_sheet
from sjs_opt.tables.roles import Roles

SAME_CHANCE = 1e-3  # the relative difference that another machine or file format may leave


@dataclass(frozen=True)
class Loop:
    source: Table
    target: Table | Partitions
    path: str  # of the target
    options: Options
    files: LabelFiles
    id: str | None

    @staticmethod
    def open(
        source: str, target: str, keywords: dict[str, Any], labels: Sequence[Path] | None, id: str | None = None
    ) -> "Loop":
        # Labels in files are used without the flag that reads the target's own.
        implied = {"use_target_labels": True} if labels and "label_chance" in keywords else {}
        options = ShiftEstimator(**keywords | implied).options
        options = replace(options, use_target_labels="use_target_labels" in keywords)
        table = load(source, "source", options)
        files = LabelFiles.open(labels, options, id)
        if id is not None:
            options = replace(options, ignore=(*options.ignore, table.find(id) or id))
        ids = [id] if files.tables else []
        rows = open_partitions(target, options) or load(target, "target", options, table.columns, ids)
        loop = Loop(table, rows, target, options, files, id)
        if id is not None:
            loop.head.column(id, "named in --id")
        return loop

    @cached_property
    def head(self) -> Table:
        return self.target.head() if isinstance(self.target, Partitions) else self.target

    @cached_property
    def _layout(self) -> Layout:
        """The chances may come with the labels, so the target need not have them."""
        layout = plan(self.source, self.head, replace(self.options, label_chance=None))
        return replace(layout, roles=Roles.of(self.options))

    def estimate(self, alerts: list[str] | None = None) -> Result:
        """The `alerts` are only checked: as soon as the figures' names are known, and before the search."""
        origin = Source(self.source, self.options).meet(self.target)
        alerts_for(alerts, origin.reference)
        return Result.of(origin, origin.answer())

    def earlier_keys(self) -> list[Key]:
        """Of all the rows that earlier rounds chose."""
        lines = read_lines(self.files.sheets, self._layout)
        check_rounds(lines)
        rows_behind(lines, self.target, self._layout.label)
        keys = list(lines["key"].unique())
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
        seed = self.options.seed
        # The sheets lack the other rows' first chances, so those are worked out again.
        choice = result.choose_rows(min(key.round for key in earlier).size if earlier else budget, goal, seed)
        chances = choice["chance"].to_numpy()
        if earlier:
            round_, rows = _next_round(earlier, chances, budget, seed)
        else:
            rows = np.flatnonzero(choice["chosen"])
            round_ = Round.first(rows)
        rows = np.random.default_rng(seed).permutation(rows)
        keys = keys_for(self.target, round_, rows, chances, self._layout.label)
        sheet = sheet_of(rows_at(self._as_written(), rows), keys, self.options, columns)
        write_sheet(sheet, self._layout.classes, path)
        return len(sheet)

    def labelled(self) -> "Loop":
        """With the files' labels and chances in the target."""
        options = self.options
        if self.files.sheets and (
            options.label_chance or (options.use_target_labels and self.head.find(self._layout.label))
        ):
            raise InputError(
                "A sheet gives the labels and their chances, and any in the target are not read. "
                "Leave out --use-target-labels and --label-chance."
            )
        if options.method != "auto":
            raise InputError(f"--labels needs the default method. Leave out --method {options.method}.")
        labelled, notes = labels_by_position(self.files, self.target, self._layout, self.id)
        has_chances = options.label_chance or labelled["chance"].notna().any()
        return replace(
            self,
            source=replace(self.source, notes=(*self.source.notes, *notes)),  # so that the result carries them
            target=with_labels(self.target, labelled, self._layout),
            options=replace(options, use_target_labels=True, label_chance=JOINED_CHANCE if has_chances else None),
        )

    def _as_written(self) -> Table | Partitions:
        """Any column may be the id by which a labeller looks a case up, so 1000.10 must not turn into 1000.1."""
        if isinstance(self.target, Table) and self.target.delimiter and Path(self.path).expanduser().is_file():
            return load(self.path, "target", self.options, self.source.columns, self.target.columns)
        return self.target


def _next_round(earlier: list[Key], first_chances: Floats, budget: int, seed: int) -> tuple[Round, Ints]:
    """With the first round's chances as the needs, so that a key's factor tells all that a later estimate must know."""
    rows = [key.row for key in earlier]
    if not np.allclose(first_chances[rows], [key.chance for key in earlier], rtol=SAME_CHANCE, atol=0):
        raise InputError(
            "The earlier sheets were chosen with other chances. A further round needs the same source, options, "
            "--goal and --seed, and the same version of sjs-opt."
        )
    last = max(key.round for key in earlier)
    taken = np.isin(np.arange(len(first_chances)), rows)
    random = np.random.default_rng([seed, len(rows)])
    draw = draw_round(first_chances, first_chances, last.reach(first_chances), taken, budget, random)
    if not len(draw.chosen):
        raise InputError("The earlier sheets hold every row of the target, so there is none left to choose.")
    return Round(len(rows), len(draw.chosen), draw.factor, last.run), draw.chosen
