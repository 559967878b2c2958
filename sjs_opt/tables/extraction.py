"""A table's rows as arrays, under a layout."""

import numpy as np

from sjs_opt.arrays import Floats, Ints
from sjs_opt.errors import InputError
from sjs_opt.tables.fields import Field, derive, settle
from sjs_opt.tables.labels import labelled_rows, read_classes, read_counts
from sjs_opt.tables.layout import Layout
from sjs_opt.tables.records import Categories, Column, Records
from sjs_opt.tables.scores import check_not_swapped, most_probable, read_scores
from sjs_opt.tables.table import Table


def extract(table: Table, layout: Layout, labelled: bool, counted: bool = True) -> Records:
    """Read the source (`labelled`) or any other table. Rows that are not `counted` need no weight and no label."""
    index = table.frame.index
    labels: Ints | None = None
    if labelled:
        rows = labelled_rows(table, layout.label, layout.weight, layout.classes)
        table, positions, labels, counts = rows.table, rows.positions, rows.labels, rows.counts
    else:
        positions, counts = np.arange(len(table)), read_counts(table, layout.weight if counted else None)
        if counted and layout.use_target_labels:
            labels = read_classes(table.column(layout.label, "needed for use_target_labels"), layout.classes)
    scores = read_scores(table, layout.scores) if layout.scores else None
    if labelled and layout.scores and scores is not None:
        check_not_swapped(scores, rows.labels, counts, layout.scores, layout.classes)
    features = {spec.name: _feature(table, spec, layout) for spec in layout.fields}
    return Records(features, counts, labels, scores, _predictions(table, layout, scores, counted), positions, index)


def column_numbers(table: Table, name: str) -> Floats:
    """Any one column as numbers, for every row of the table."""
    values = table.column(name)
    if values.series.dtype.kind == "b":
        return values.series.to_numpy(float, na_value=np.nan)
    column = settle(name, values, None, np.ones(len(table)), []).read(values)
    if isinstance(column, Categories):
        raise InputError(f"The column {name!r} of {table.name} holds categories. Name a column of numbers.")
    return column


def _feature(table: Table, spec: Field, layout: Layout) -> Column:
    if spec.function:
        return spec.read(derive(table, spec.name, spec.function, layout.inputs))
    return spec.read(table.column(spec.name, "a feature"))


def _predictions(table: Table, layout: Layout, scores: Floats | None, counted: bool) -> Ints | None:
    if layout.prediction is None or (not counted and scores is not None and table.find(layout.prediction) is None):
        return None if scores is None else most_probable(scores, layout.preference)
    values = table.column(layout.prediction, "the prediction")
    absent = [name for name, _ in layout.scores.absent] if layout.scores else []
    predictions = read_classes(values, layout.classes, absent)
    if absent and scores is not None:
        codes = values.categories(absent).codes
        predictions = np.where(
            (codes >= 0) & (codes < len(absent)), most_probable(scores, layout.preference), predictions
        )
    if len(missing := np.flatnonzero(predictions < 0)):
        raise InputError(
            f"The prediction {layout.prediction!r} is missing in {len(missing):,} of the rows, first at "
            f"{table.where(missing[0])}. Predict those rows or remove them."
        )
    return predictions
