"""Assertions on results that several test files share."""

import json

import numpy as np

import sjs_opt


def run(pair, **options):
    return sjs_opt.estimate(pair.source, pair.target, **{**pair.options, **options})


def numbers(result):
    """Every prior and metric with its interval, as one array."""
    return np.vstack([table.drop(columns="identified").to_numpy(float) for table in (result.priors, result.metrics)])


def codes(result):
    return {note.code for note in result.warnings}


def prior_error(result, pair):
    return sum(abs(result.priors.loc[name, "estimate"] - share) for name, share in pair.priors.items()) / 2


def covers(row, truth):
    return row["lower"] <= truth <= row["upper"]


def assert_valid(result, counts=None):
    found = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    estimates = [entry["estimate"] for entry in found["priors"].values()]
    if None in estimates:
        assert found["method"] != "auto"
        assert not any(entry["identified"] for entry in found["priors"].values())
    else:
        assert min(estimates) >= 0
        assert abs(sum(estimates) - 1) < 1e-9
    for entry in [*found["priors"].values(), *found["metrics"].values()]:
        if entry["estimate"] is not None:
            assert 0 <= entry["lower"] <= entry["estimate"] <= entry["upper"]
    for cell in found["cells"]:
        if cell["target_rate"] is not None:
            assert -1e-9 <= cell["lower"] <= cell["target_rate"] + 1e-9 <= cell["upper"] + 2e-9 <= 1 + 3e-9
    assert result.weights.min() >= 0
    assert abs(np.average(result.weights, weights=counts) - 1) < 1e-9
    assert result.posteriors.min(axis=None) >= 0
    np.testing.assert_allclose(result.posteriors.sum(axis=1), 1)
    assert result.headline in " ".join(str(result).split()) or not result.headline.isprintable()
