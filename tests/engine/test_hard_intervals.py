"""Shifts on which a plainer default is biased, or too sure of itself."""

import numpy as np
import pandas as pd
import pytest
from outcomes import run

import sjs_opt
from sjs_opt import simulate


def table(rng, cell, rate, separation=2.0):
    """Two classes with one Gaussian feature; the score knows that feature alone."""
    y = (rng.random(len(cell)) < rate).astype(int)
    x = rng.normal(separation * y)
    return pd.DataFrame({"cell": pd.Categorical(cell), "x": x, "y": y, "p": 1 / (1 + np.exp(separation * (1 - x)))})


def test_intervals_allow_for_cells_that_grow_very_unequally():
    covered = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        before, after = rng.choice(4, 3000), rng.choice(4, 3000, p=[0.7, 0.1, 0.1, 0.1])
        source, target = (table(rng, cell, np.array([0.4, 0.2, 0.3, 0.5])[cell], 0.7) for cell in (before, after))
        prior = sjs_opt.estimate(source, target, "y", proba="p", shifted=["cell"]).priors.loc["1"]
        covered.append(prior["lower"] <= target.y.mean() <= prior["upper"])
    assert np.mean(covered) >= 0.9


def test_intervals_reach_a_large_shift_that_a_weak_score_shows_dimly():
    covered, cell = [], np.zeros(3000, dtype=int)
    for seed in range(80):
        rng = np.random.default_rng(seed)
        source, target = (table(rng, cell, rate, 0.25).drop(columns="cell") for rate in (0.3, 0.8))
        prior = sjs_opt.estimate(source, target, "y", proba="p", shifted=[]).priors.loc["1"]
        covered.append(prior["lower"] <= target.y.mean() <= prior["upper"])
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize(("even", "odd"), [(0.3, 0.3), (0.5, 0.5), (0.15, 0.45)])
def test_thousands_of_thin_cells(even, odd):
    rng = np.random.default_rng(0)
    before, after = rng.integers(2000, size=(2, 80_000))
    source, target = table(rng, before, 0.3), table(rng, after, np.where(after % 2, odd, even))
    result = sjs_opt.estimate(source, target, "y", proba="p", shifted=["cell"])
    prior, accuracy = result.priors.loc["1"], result.metrics.loc["accuracy"]
    assert accuracy["lower"] <= ((target.p > 0.5) == target.y).mean() <= accuracy["upper"]
    assert prior["lower"] <= target.y.mean() <= prior["upper"]
    assert abs(prior["estimate"] - target.y.mean()) < (0.005 if even == odd else 0.01)


def test_rates_that_move_while_the_mix_stays_are_found():
    found = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        before, after = rng.integers(6, size=(2, 3000))
        source, target = table(rng, before, 0.4, 0.6), table(rng, after, np.where(after % 2, 0.6, 0.2), 0.6)
        found.append(sjs_opt.estimate(source, target, "y", proba="p").shift.features == ["cell"])
    assert np.mean(found) >= 0.6


@pytest.mark.parametrize("method", ["auto", "sees-c"])
@pytest.mark.parametrize("kind", ["covariate", "joint"])
def test_expectations_of_a_smoothly_shifted_feature(kind, method):
    covered = []
    for seed in range(6):
        pair = simulate.synthetic(kind, shifted=["z1"], seed=seed)
        result = run(pair, method=method)
        for values in (lambda rows: rows.z1, lambda rows: rows.z1 > 1.5):
            mean = result.expect(values)
            covered.append(mean["lower"] <= values(pair.target).mean() <= mean["upper"])
    assert np.mean(covered) > 0.9


def test_weights_follow_the_target_inside_bins_and_keep_their_totals(tmp_path):
    pair = simulate.synthetic("covariate", shifted=["z1"], source_rows=20_000, target_rows=20_000, seed=1)
    options = {"shifted": ["z1"], "bins": 3}
    result, flat = run(pair, **options), run(pair, method="covariate", **options).weights
    weights, source, truth = result.weights, pair.source, pair.target.z1.mean()
    assert abs((weights * source.z1).mean() - truth) < abs((flat * source.z1).mean() - truth) / 4
    assert flat.round(9).nunique() == 3
    assert result.expect("z1")["estimate"] == pytest.approx((weights * source.z1).mean())
    assert (weights * source.y).mean() == pytest.approx(result.priors.loc["1", "estimate"])
    assert result.diagnostics.ess_fraction == pytest.approx(1 / (weights**2).mean())

    fitted = sjs_opt.ShiftEstimator(**pair.options, **options).fit(source)
    (period,) = fitted.monitor(pair.target.assign(week=1), by="week").to_dict()["periods"]
    assert period["diagnostics"]["ess_fraction"] == pytest.approx(result.diagnostics.ess_fraction)

    for start in (0, 12_000):
        pair.target[start : start + 12_000].to_parquet(tmp_path / f"{start}.parquet")
    assert np.allclose(sjs_opt.estimate(source, tmp_path, **pair.options, **options).weights, weights)
