"""docs/architecture.md names what exists, and its examples work."""

import re
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import sjs_opt
from sjs_opt import arrays, methods, simulate, solvers
from sjs_opt.inference.quantities import metrics
from sjs_opt.methods import published, subcells

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "architecture.md").read_text("utf-8")
METRIC, METHOD = re.findall(r"(?s)```python\n(.*?)```", PAGE)


@pytest.fixture(scope="module")
def pair():
    return simulate.synthetic("joint", shifted=["x1"], source_rows=4000, target_rows=4000, seed=1)


def test_every_path_exists():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", PAGE)
    assert len(paths) > 20
    assert [path for path in paths if not (ROOT / "sjs_opt" / path).exists() and not (ROOT / path).exists()] == []


def test_the_layers_are_those_of_the_contract():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["importlinter"]["contracts"]
    rows = re.findall(r"(?m)^\| (`.*?) \|", PAGE.partition("The contracts")[0])
    assert [re.findall(r"\w+", row) for row in rows] == [re.findall(r"\w+", layer) for layer in contracts[0]["layers"]]


def test_a_metric_can_be_added(pair, monkeypatch):
    entry, _, function = METRIC.partition("\n")
    names = dict(vars(metrics))
    exec(f"{function}\nadded = {{{entry}}}", names)
    monkeypatch.setitem(metrics.METRICS, *names["added"].popitem())
    result = sjs_opt.estimate(pair.source, pair.target, **pair.options)
    row = result.metrics.loc["absolute_error"]
    assert row["lower"] < (pair.target["p_1"] - pair.labels).abs().mean() < row["upper"]
    assert "absolute_error" in repr(result)


def test_a_method_can_be_added(pair, monkeypatch):
    names = {**vars(arrays), **vars(solvers), **vars(subcells), **vars(published), "np": np, "partial": partial}
    exec(f"from __future__ import annotations\n{METHOD}", names)
    monkeypatch.setitem(methods.METHODS, "soft", methods.Method.of_rates(names["rates"]))
    prior = sjs_opt.estimate(pair.source, pair.target, **pair.options, method="soft", shifted=["x1"]).priors.loc["1"]
    assert abs(prior["source"] - np.mean(pair.labels)) > 0.05 > abs(prior["estimate"] - np.mean(pair.labels))
