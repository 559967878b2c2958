"""One column, spelt two ways, holds the same values in both tables."""

import numpy as np
import pandas as pd
import pytest

FRACTIONS, SHARES, WHOLE = [0.1, 1 / 3, 0.7, 2 / 3], [0.1, 0.25, 0.123, 0], [850, 1234, 12_500, 3000]
SPELLINGS = {
    "single precision": (FRACTIONS, np.float32(FRACTIONS)),
    "six digits": (FRACTIONS, [f"{x:g}" for x in FRACTIONS]),
    "fifteen digits": (FRACTIONS, [f"{x:.15g}" for x in FRACTIONS]),
    "half precision": ([0.1, 0.2, 0.35, 0.7], np.float16([0.1, 0.2, 0.35, 0.7])),
    "single precision among words": (["0.1", "0.2", "low", "high"], ["0.10000000149011612", "0.2", "low", "high"]),
    "percentages among words": (["10%", "7%", "low", "high"], ["0.1", "0.07", "low", "high"]),
    "t, f and unknown": (["true", "false", "unknown", "true"], ["t", "f", "unknown", "t"]),
    "R's logical": ([True, False, None, True], ["TRUE", "FALSE", "NA", "TRUE"]),
    "padding": (["a", "b"] * 2, pd.Series(["a\0\0 ", "b"] * 2, dtype=object)),
    "t and f": ([True, False] * 2, list("tftf")),
    "T and F for numbers": ([1, 0] * 2, list("TFTF")),
    "percentages and shares": (SHARES, ["10%", "25 %", "12.3%", "0%"]),
    "percentages and percentages": ([10, 25, 12.3, 0], ["10%", "25%", "12.3%", "0%"]),
    "percentages among shares": (SHARES, ["10%", "0.25", "12.3%", "0"]),
    "points for thousands": (WHOLE, ["850", "1.234", "12.500", "3.000"]),
    "points for thousands and commas": (["850", "1,234", "12,500", "3,000"], ["850", "1.234", "12.500", "3.000"]),
    "points for fractions": ([850, 1.234, 12.5, 3], ["850", "1.234", "12.500", "3.000"]),
}


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("kind", SPELLINGS)
def test_two_spellings(kind, swapped, churn, read):
    tables = [churn.assign(x=np.tile(values, 50), p=churn.p.astype(str)) for values in SPELLINGS[kind]]
    got = read(*(tables[::-1] if swapped else tables))
    assert got.source["x"] == got.target["x"]
    assert len(set(got.source["x"])) == len(set(SPELLINGS[kind][0]))


def test_values_that_really_differ_stay_apart(churn, read):
    source = churn.assign(x=np.tile([1e6 + 0.1, 1e6 + 0.2], 100))
    assert read(source, churn[:2].assign(x=[1e6 + 0.1, 1e6 + 0.3])).target["x"] == [1e6 + 0.1, 1e6 + 0.3]
    assert read(churn.assign(x=churn.age * 100), churn[:2].assign(x=["1.234", "0.5"])).target["x"] == [1.234, 0.5]


def test_a_single_precision_score_at_the_threshold(churn, read):
    target = churn[:2].assign(p=pd.Series([0.7, 0.69], dtype="float32"))
    assert read(churn, target, threshold=0.7).target["predictions"] == [1, 0]
