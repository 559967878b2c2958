import numpy as np
import pandas as pd
import pytest
from outcomes import covers, numbers

import sjs_opt
from sjs_opt import simulate


def half_width(row):
    return (row["upper"] - row["lower"]) / 2


def households(rng, count, likeness):
    """Rows of one household share a region, a survey weight and a part of their outcome."""
    home = np.repeat(np.arange(count), 6)
    risk, shared = rng.normal(size=len(home)), likeness * rng.normal(size=count)[home]
    return pd.DataFrame(
        {
            "home": home,
            "region": rng.choice(list("abc"), count)[home],
            "w": rng.lognormal(0, 0.6, count)[home],
            "p": 1 / (1 + np.exp(-2 * risk)),
            "y": (2 * risk + shared + rng.logistic(size=len(home)) > 0).astype(int),
        }
    )


@pytest.mark.parametrize("likeness", [0.0, 3.0])
def test_an_interval_is_as_wide_as_the_cluster_bootstrap_says(likeness):
    rng = np.random.default_rng(0)
    source, target = households(rng, 500, likeness), households(rng, 800, likeness)
    options = {"proba": "p", "sampling_weight": "w", "cluster": "home", "method": "covariate", "shifted": []}
    row = sjs_opt.estimate(source, target.drop(columns="y"), "y", **options).priors.loc["1"]

    def variance(table):
        sums = table.assign(y=table["y"] * table["w"]).groupby("home")[["y", "w"]].sum().to_numpy()
        drawn = sums[rng.integers(len(sums), size=(2000, len(sums)))].sum(axis=1)
        return np.var(drawn[:, 0] / drawn[:, 1])

    assert row["estimate"] == pytest.approx(np.average(source["y"], weights=source["w"]))
    assert half_width(row) == pytest.approx(1.96 * np.sqrt(variance(source) + variance(target)), rel=0.12)


def test_clusters_and_weights_alone_are_no_shift():
    held, quiet = [], []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        source, target = households(rng, 300, 1.5), households(rng, 300, 1.5)
        result = sjs_opt.estimate(source, target.drop(columns="y"), "y", proba="p", sampling_weight="w", cluster="home")
        held.append(covers(result.priors.loc["1"], np.average(target["y"], weights=target["w"])))
        quiet.append(result.shift.kind == "none")
    assert np.mean(held) >= 0.9
    assert np.mean(quiet) >= 0.9
    assert (result.diagnostics.source_rows, result.diagnostics.target_rows) == (1800, 1800)


def test_copies_of_a_row_in_one_cluster_add_nothing(census):
    source, target = (table.assign(customer=table.index) for table in census(1, 600, 600))
    options = {"label": "y", "proba": "p", "shifted": []}
    once = sjs_opt.estimate(source, target.drop(columns="y"), ignore=["customer"], **options)
    tenfold = sjs_opt.estimate(pd.concat([source] * 10), pd.concat([target] * 10), cluster="customer", **options)
    np.testing.assert_allclose(numbers(tenfold)[:3], numbers(once)[:3], atol=0.003)


def test_weights_undo_a_case_control_sample_whatever_their_scale():
    pair = simulate.synthetic("none", source_rows=12_000, target_rows=4000, seed=2)
    positive = pair.source[pair.label] == pair.source[pair.label].iloc[0]
    source = pair.source.assign(w=np.where(positive, 1.0, 8.0))[positive | (np.arange(12_000) % 8 == 0)]
    result, scaled = (
        sjs_opt.estimate(source.assign(w=source["w"] * scale), pair.target, **pair.options, sampling_weight="w")
        for scale in (1, 1e-5)
    )
    assert result.shift.kind == "none"
    assert covers(result.metrics.loc["accuracy"], pair.metrics["accuracy"])
    np.testing.assert_allclose(numbers(scaled), numbers(result), atol=1e-6)


def test_a_partitioned_target_has_the_design_of_the_whole(tmp_path):
    rng = np.random.default_rng(3)
    source, target = households(rng, 400, 1.0), households(rng, 900, 1.0).sample(frac=1, random_state=0)
    for part in range(3):
        target.drop(columns="y")[part::3].to_parquet(tmp_path / f"{part}.parquet", index=False)
    options = {"label": "y", "proba": "p", "sampling_weight": "w", "cluster": "home"}
    whole, in_parts = (sjs_opt.estimate(source, data, **options) for data in (target.drop(columns="y"), tmp_path))
    np.testing.assert_allclose(numbers(in_parts)[:3], numbers(whole)[:3], atol=0.003)
