"""The labelled table, read once and fitted again only where a target changes how its columns are read."""

import os
from dataclasses import dataclass, replace
from typing import Any

from sjs_opt.errors import InputError
from sjs_opt.inference.answer import Answer
from sjs_opt.inference.reference import Reference
from sjs_opt.options import Options
from sjs_opt.tables import Partitions, Records, Table, extract, label_notes, load, open_partitions, plan


@dataclass(frozen=True)
class Origin:
    """The tables behind a result."""

    reference: Reference
    source: Table
    target: Table | Partitions
    target_data: Records | Partitions  # as `reference.target` takes it
    paths: tuple[Any, ...]  # never to be written over

    def answer(self) -> Answer:
        return self.reference.answer(self.reference.target(self.target_data))


class Source:
    def __init__(self, data: Any, options: Options) -> None:
        table = load(data, "source", options)
        # Its own copy, so that later changes to the caller's frame cannot reach a fitted estimator or a result.
        self.table = replace(table, frame=table.frame.copy())
        self.options, self.paths = options, paths_of(data)
        self._fitted: Reference | None = None

    def reference(self, target: Table | None, options: Options | None = None) -> Reference:
        """The source, read as `target` needs. `options` may differ from its own in the columns that they set aside."""
        options = options or self.options
        layout = plan(self.table, target, options)
        if self._fitted is None or self._fitted.layout != layout:
            self._fitted = Reference.fit(extract(self.table, layout, labelled=True), layout, options)
        return replace(self._fitted, layout=layout, options=options)

    def meet(self, target: Any) -> Origin:
        """Read a target: a table, or a folder, glob or Dask DataFrame that may be larger than memory."""
        if self.options.label_time is not None:
            raise InputError("`label_time` belongs to the monitor, with `time` and `every`. Leave it out.")
        partitions = open_partitions(target, self.options)
        if partitions is None and self.options.scheduler:
            raise InputError(
                "`scheduler` needs a partitioned target: a folder or glob of Parquet files, or a Dask DataFrame."
            )
        table = partitions.head() if partitions else load(target, "target", self.options, self.table.columns)
        reference = self.reference(table)
        data = partitions or extract(table, reference.layout, labelled=False)
        if self.options.use_target_labels:
            notes = (*reference.layout.notes, *label_notes(partitions or table, reference.layout))
            reference = replace(reference, layout=replace(reference.layout, notes=notes))
        kept = partitions or replace(table, frame=table.frame.copy(deep=False))
        return Origin(reference, self.table, kept, data, (*self.paths, *paths_of(target)))


def paths_of(data: Any) -> tuple[Any, ...]:
    return (os.path.abspath(os.path.expanduser(data)),) if isinstance(data, str | os.PathLike) else ()
