import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel

from sjs_opt.errors import InputError
from sjs_opt.experiment.analysis import Runs
from sjs_opt.experiment.scoring import score
from sjs_opt.simulate import synthetic

FIRST = np.array([1.0, 5.0, 9.0, 13.0])
SECOND = FIRST + np.array([1.0, 1.2, 0.8, 1.12])


def runs_of(**errors):
    rows = [
        {"scenario": "s", "method": method, "solver": None, "repeat": repeat, "prior_error": error}
        for method, values in errors.items()
        for repeat, error in enumerate(values)
    ]
    return Runs(pd.DataFrame(rows), [])


def test_differences_are_paired():
    difference, error = runs_of(a=FIRST, b=SECOND).difference("prior_error", "a", "b")
    assert difference / error == pytest.approx(ttest_rel(FIRST, SECOND).statistic)


def test_a_sentence_follows_the_numbers():
    runs = runs_of(a=FIRST, b=SECOND, c=FIRST[::-1])
    assert runs.compare("prior_error", "a", "b").startswith("lower for *a* than for *b* (7.00 against 8.03 points")
    assert runs.compare("prior_error", "b", "a").startswith("higher for *b* than for *a*")
    assert runs.compare("prior_error", "b", "c").startswith("not clearly different")
    assert runs.compare("prior_error", "a", "d").startswith("not known")


def test_a_method_cannot_win_by_answering_only_easy_cases():
    runs = runs_of(a=FIRST, picky=[2.0, np.nan, np.nan, np.nan])
    assert runs.ranking("prior_error") == ["a"]
    assert "| picky | 2.00 [1/4] |" in runs.table("prior_error")


def test_a_mistyped_column_is_an_error():
    with pytest.raises(InputError, match="Did you mean 'prior_error'"):
        runs_of(a=FIRST).mean("prior_eror")


def test_the_scorer():
    pair = synthetic(source_rows=10, target_rows=200, classes=3)
    moves = dict(zip(pair.priors, (0.03, -0.01, -0.02), strict=True))
    estimates = {name: pair.priors[name] + move for name, move in moves.items()}
    priors = {name: {"estimate": at, "lower": at - 0.025, "upper": at + 0.025} for name, at in estimates.items()}
    answer = {
        "priors": priors,
        "metrics": {"accuracy": pair.metrics["accuracy"] - 0.04},
        "shift": {"features": pair.shifted},
        "posteriors": pd.get_dummies(pair.labels, dtype=float).iloc[:, ::-1],
    }
    expected = {
        "prior_error": 3,
        "prior_covered": 2 / 3,
        "prior_half_width": 2.5,
        "accuracy_error": 4,
        "right_features": 1,
        "log_loss_gain": pair.metrics["log_loss"],
        "accuracy_gain": 100 * (1 - pair.metrics["accuracy"]),
    }
    row = score(answer, pair, None)
    assert {name: row[name] for name in expected} == pytest.approx(expected)
    assert score({"priors": dict.fromkeys(priors)}, pair, None)["answered"] == 0
