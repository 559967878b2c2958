"""The examples of docs/program.md run as written, and show what it says."""

import re
from pathlib import Path

import numpy as np
from outcomes import assert_valid, covers, run

from sjs_opt import experiment

PAGE = (Path(__file__).parents[2] / "docs" / "program.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, flags=re.DOTALL)


def test_the_examples():
    names = {}
    exec("\n".join(blocks("python")), names)
    pair = names["pair"]

    free, known = (names[name].metrics.loc["precision"] for name in ("free", "known"))
    assert abs(names["known"].priors.loc[">50K", "estimate"] - 0.304) < 1e-8
    assert covers(known, pair.metrics["precision"])
    assert known["upper"] - known["lower"] < free["upper"] - free["lower"]

    for name in ("shrunk", "stepped", "smooth"):
        assert_valid(names[name])
    assert names["shrunk"].weights.std() < names["free"].weights.std()
    steps = np.diff(names["stepped"].cells.query("`class` == '>50K'")["target_rate"])
    assert 0 < np.count_nonzero(np.abs(steps) < 1e-6) < len(steps)
    assert np.diff(names["by_age"].rates.value[names["married"][:3], names["high"]]).min() > -1e-7

    stressed, plain = (names[name].bounds(names[name].accuracy) for name in ("stressed", "program"))
    assert stressed[0] < plain[0] < pair.metrics["accuracy"] < plain[1] < stressed[1]
    assert names["stressed"].least_hidden() == 1

    joint, covariate = (run(pair, method=method, shifted=["marital_status"]) for method in ("sees-c", "covariate"))
    assert covariate.shift.fit_p_value < 0.001 < 0.05 < joint.shift.fit_p_value


def test_the_ridge_enters_a_study(tmp_path):
    (estimators,) = (code.split("shrunk =")[0] for code in blocks("python") if "def ridge" in code)
    (tmp_path / "mine.py").write_text(estimators)
    (tmp_path / "study.toml").write_text(f'repeats = 1\n[[scenarios]]\nname = "joint"\n{blocks("toml")[0]}')
    outcome = experiment.run(tmp_path / "study.toml", out=tmp_path / "out", quick=True)
    assert outcome.runs["prior_error"].nunique() == 2
