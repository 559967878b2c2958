"""The examples of docs/program.md run as written, and show what it says."""

import re
from pathlib import Path

import numpy as np
from outcomes import covers

PAGE = (Path(__file__).parents[2] / "docs" / "program.md").read_text("utf-8")


def test_the_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, flags=re.DOTALL)), names)
    pair = names["pair"]

    free, known = (names[name].metrics.loc["precision"] for name in ("free", "known"))
    assert abs(names["known"].priors.loc[">50K", "estimate"] - 0.304) < 1e-8
    assert covers(known, pair.metrics["precision"])
    assert known["upper"] - known["lower"] < free["upper"] - free["lower"]

    target = names["target"]
    truth = (target["income"] == ">50K").groupby(np.digitize(target["age"], range(27, 49, 2))).mean().to_numpy()
    loose, smooth = (names[name].cells.query("`class` == '>50K'")["target_rate"] for name in ("loose", "smooth"))
    assert np.diff(smooth).min() > -1e-7 > np.diff(loose).min()
    assert np.abs(smooth - truth).mean() < np.abs(loose - truth).mean()

    lower, upper = np.transpose(names["ranges"])
    assert lower[0] < pair.metrics["accuracy"] < upper[0]
    assert (np.diff(lower) < 0).all()
    assert (np.diff(upper) > 0).all()
    assert (tmp_path / "stress.png").exists()
    assert names["p_covariate"] < 0.001 < 0.05 < names["p_joint"]
