"""A churn table, and a way to read two tables and compare what comes out."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from sjs_opt.options import Options
from sjs_opt.tables import Categories, extract, load, plan


def plain(column):
    if isinstance(column, Categories):
        return [column.names[code] if code >= 0 else None for code in column.codes]
    return [None if np.isnan(value) else value for value in column.tolist()]


def contents(records):
    listed = {name: plain(column) for name, column in records.features.items()}
    arrays = {name: getattr(records, name) for name in ("labels", "scores", "predictions", "counts")}
    return listed | {name: None if array is None else array.tolist() for name, array in arrays.items()}


@pytest.fixture
def churn():
    random, rows = np.random.default_rng(0), 200
    left = random.random(rows) < 0.35
    return pd.DataFrame(
        {
            "country": random.choice(["España", "France", "NA", "Österreich"], rows),
            "age": random.integers(18, 80, rows),
            "balance": random.normal(500, 2000, rows).round(2),
            "member": random.choice(["Yes", "No"], rows),
            "p": np.clip(0.3 + 0.3 * left + random.normal(0, 0.15, rows), 0.01, 0.99).round(3),
            "churned": np.where(left, "yes", "no"),
        }
    )


@pytest.fixture
def read():
    def read(source, target=None, label="churned", proba="p", **options):
        options = Options(label, proba=proba, **options)
        first = load(source, "source", options)
        second = load(source if target is None else target, "target", options, first.columns)
        layout = plan(first, second, options)
        records = extract(first, layout, True), extract(second, layout, False)
        return SimpleNamespace(
            layout=layout,
            records=records,
            source=contents(records[0]),
            target=contents(records[1]),
            notes={note.code: note.message for note in layout.notes},
            later=lambda data, **flags: contents(extract(load(data, "table", options), layout, False, **flags)),
        )

    return read
