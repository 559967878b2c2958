import numpy as np
import pytest

import sjs_opt
from sjs_opt import exact


def _tables(source, target, rows, seed):
    tables = source.table(rows, posteriors=source), target.table(rows, labelled=False, posteriors=source)
    if seed is None:
        return tables
    rng = np.random.default_rng(seed)
    drawn = (table.assign(count=rng.multinomial(rows, table["count"] / table["count"].sum())) for table in tables)
    return tuple(table[table["count"] > 0] for table in drawn)


@pytest.fixture
def on_laws():
    """Calls `formulate`, or another entry point, on two laws' tables: exact ones, or with a seed, samples."""

    def call(source, target, rows=1e8, seed=None, entry=sjs_opt.formulate, **options):
        proba = {k: f"p_{k}" for k in range(len(source.priors))}
        options = {"label": "y", "weight": "count", "proba": proba, "shifted": ["x1"], **options}
        return entry(*_tables(source, target, rows, seed), **options)

    return call


@pytest.fixture
def laws():
    """Three cells of x1 and three classes, which x2 follows."""
    source = exact.random_law([3, 3, 2], 3, concentration=8.0, seed=3)
    source = source.reweighted((1 + 6 * np.eye(3))[None, :, None, :])
    return source, exact.random_shift(source, "x1", strength=0.6, seed=1)
