"""A target's rows, read once and handed out period by period."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sjs_opt.arrays import Floats, Ints
from sjs_opt.errors import InputError
from sjs_opt.monitor.cut import Place
from sjs_opt.options import Options
from sjs_opt.tables import Layout, Records, Table, extract
from sjs_opt.tables.columns.labels import read_classes
from sjs_opt.tables.columns.sampling import read_counts, refuse_rows
from sjs_opt.tables.table import column_name


@dataclass(frozen=True)
class Batch:
    """Rows with their labels, whether or not those may inform the estimates. A chance that is not known is NaN."""

    records: Records
    segments: pd.DataFrame  # the columns of that option, as text

    def take(self, rows: Ints) -> "Batch":
        return Batch(self.records.take(rows), self.segments.iloc[rows])


@dataclass(frozen=True)
class Fault:
    """In place of a period's batch."""

    error: InputError
    rows: float


def read_batch(table: Table, layout: Layout, options: Options, with_labels: bool) -> Batch:
    records = extract(table, replace(layout, use_target_labels=False), labelled=False)
    labels, chances = read_labels(table, layout, with_labels)
    segments = pd.DataFrame(index=pd.RangeIndex(len(table)))
    for name in map(column_name, options.segments):
        values = table.column(name)
        column = values.categories(values.spellings(np.ones(len(table))))
        segments[name] = pd.Categorical.from_codes(column.codes, column.names)
    return Batch(replace(records, labels=labels, chances=chances), segments)


def read_labels(table: Table, layout: Layout, wanted: bool = True) -> tuple[Ints, Floats | None]:
    """Labels and their chances may both be still to come."""
    labels: Ints = np.full(len(table), -1)
    if wanted and table.find(layout.label):
        labels = read_classes(table.column(layout.label), layout.classes)
    if (name := layout.roles["label_chance"]) is None:
        return labels, None
    chances = table.column(name).numbers() if table.find(name) else np.full(len(table), np.nan)
    wrong = (chances < 0) | (chances > 1) | ((chances == 0) & (labels >= 0))
    remedy = "Give each row its chance of having been labelled."
    refuse_rows(table, wrong, f"The chance {name!r} is not between 0 and 1, or is 0 beside a label,", remedy)
    return labels, chances


def read_periods(
    table: Table, slices: dict[Place, Ints], layout: Layout, options: Options, with_labels: bool
) -> dict[Place, Batch | Fault]:
    """All sound periods are read together, so that a value means the same in each."""
    faults: dict[Place, Fault] = {}
    sound = np.ones(len(table), dtype=bool)
    try:
        batch = read_batch(table, layout, options, with_labels)
    except InputError as of_all:
        counts = read_counts(table, layout.roles["weight"])
        for place, rows in slices.items():
            try:
                read_batch(table.take(rows), layout, options, with_labels)
            except InputError as error:
                faults[place], sound[rows] = Fault(error, float(counts[rows].sum())), False
        if not sound.any():
            raise of_all from None
        batch = read_batch(table.take(np.flatnonzero(sound)), layout, options, with_labels)
    positions = np.cumsum(sound) - 1
    return {place: faults.get(place) or batch.take(positions[rows]) for place, rows in slices.items()}
