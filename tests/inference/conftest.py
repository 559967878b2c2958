import numpy as np
import pytest

from sjs_opt import datasets


@pytest.fixture(scope="session")
def census():
    """Random parts of the shipped sample, with the label `y` and the score `p`."""
    table = datasets.adult()
    table = table.assign(y=(table["income"] == ">50K").astype(int), p=table["p_>50K"])
    table = table[["age", "marital_status", "sex", "hours_per_week", "y", "p"]]

    def parts(seed, source_rows=2000, target_rows=2000):
        rows = table.iloc[np.random.default_rng(seed).permutation(len(table))]
        return rows[:source_rows].reset_index(drop=True), rows[-target_rows:].reset_index(drop=True)

    return parts
