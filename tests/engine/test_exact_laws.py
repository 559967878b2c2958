"""Tables whose frequencies are an exact law give that law back."""

from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from outcomes import codes

import sjs_opt
from sjs_opt import exact

SOLVERS = ["auto", "newton", "clarabel", "scs", *(["ecos"] if find_spec("ecos") else [])]


def informative_law(classes, seed):
    """x2 follows the class, so that even the predicted class has full rank in each cell of x1."""
    law = exact.random_law([3, classes, 3], classes, concentration=8.0, seed=seed)
    return law.reweighted((1 + 6 * np.eye(classes))[None, :, None, :])


def estimate_law(source, target, scores=True, rows=1e8, **options):
    tables = (
        source.table(rows, posteriors=source if scores else None),
        target.table(rows, labelled=False, posteriors=source if scores else None),
    )
    proba = {k: f"p_{k}" for k in range(len(source.priors))} if scores else None
    return sjs_opt.estimate(*tables, label="y", weight="count", proba=proba, **options), *tables


def assert_recovers(source, target, tolerance, **options):
    result, source_table, target_table = estimate_law(source, target, **options)
    features = list(source.features)
    weights = exact.importance_weights(source, target)[tuple(source_table[[*features, "y"]].to_numpy().T)]
    assert np.abs(target.priors - source.priors).max() > 2 * tolerance
    np.testing.assert_allclose(result.priors["estimate"], target.priors, atol=tolerance)
    np.testing.assert_allclose(result.weights, weights, atol=10 * tolerance)
    np.testing.assert_allclose(
        result.posteriors, target.posteriors[tuple(target_table[features].to_numpy().T)], atol=10 * tolerance
    )
    assert result.priors["identified"].all()
    return result


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("method", ["auto", "sees-c", "sees-d", "confusion"])
@pytest.mark.parametrize("classes", [2, 3])
def test_every_method_on_every_solver(classes, method, solver):
    source = informative_law(classes, seed=classes)
    target = exact.random_shift(source, "x1", strength=0.6, seed=1)
    result = assert_recovers(source, target, 1e-5, shifted=["x1"], method=method, solver=solver)
    assert result.diagnostics.solver == ("newton" if solver == "auto" else solver)
    assert result.diagnostics.optimality_gap <= 1e-5
    assert result.shift.kind == "joint"


@pytest.mark.parametrize("rows", [1e15, 1e18])
@pytest.mark.parametrize("partitioned", [False, True])
def test_counts_so_large_that_rounding_outweighs_sampling(rows, partitioned, tmp_path):
    source = informative_law(3, seed=3)
    target = exact.random_shift(source, "x1", strength=0.6, seed=1)
    table = target.table(rows, labelled=False)
    table.to_parquet(tmp_path / "part.parquet")
    result = sjs_opt.estimate(source.table(rows), tmp_path if partitioned else table, label="y", weight="count")
    assert (result.shift.kind, result.shift.features) == ("joint", ["x1"])
    np.testing.assert_allclose(result.priors["estimate"], target.priors, atol=1e-6)
    np.testing.assert_allclose([result.diagnostics.source_rows, result.diagnostics.target_rows], rows)


@pytest.mark.parametrize("solver", SOLVERS)
def test_covariate_weighting_on_every_solver(solver):
    source = informative_law(3, seed=0)
    target = source.reweighted(np.array([0.2, 1, 3])[None, :, None, None])
    result = assert_recovers(source, target, 1e-6, shifted=["x2"], method="covariate", solver=solver)
    assert result.shift.kind == "covariate"


@pytest.mark.parametrize("method", ["auto", "sees-c", "sees-d", "confusion"])
@pytest.mark.parametrize("scores", [True, False])
@pytest.mark.parametrize("shifted", [[], ["x1"], ["x1", "x3"]])
def test_the_data_choose_the_true_features(shifted, scores, method):
    source = informative_law(2, seed=5)
    target = exact.random_shift(source, shifted, strength=0.6, seed=2)
    result = assert_recovers(source, target, 1e-5, scores=scores, method=method)
    assert result.shift.features == shifted
    assert result.candidates["features"][0] == tuple(shifted)
    assert result.candidates["score"].is_monotonic_decreasing


@pytest.mark.parametrize("selection", ["own-tables", "common-table", "group-penalty", "all-but-one", "likelihood"])
def test_published_selections_find_an_exact_shift(selection):
    source = informative_law(2, seed=5)
    target = exact.random_shift(source, "x1", strength=1.0, seed=2)
    result = assert_recovers(source, target, 1e-5, method="sees-c", selection=selection)
    assert "x1" in result.shift.features
    assert len(result.shift.features) == (2 if selection == "all-but-one" else 1)


def test_a_shift_with_no_trace_in_any_margin_is_found():
    source = exact.Law(("x1", "x2", "x3"), np.ones((2, 2, 2, 2)) + 3 * np.eye(2))
    target = source.reweighted((1 + np.eye(2))[:, :, None, None])
    assert estimate_law(source, target)[0].shift.features == ["x1", "x2"]


def test_a_function_of_the_features_can_form_the_cells():
    source = informative_law(2, seed=7)
    parity = (np.arange(3)[:, None] + np.arange(3)) % 2
    target = source.reweighted(np.array([[1.0, 3.0], [2.0, 0.7]])[parity][:, None])
    shifted = {"parity": lambda table: (table["x1"] + table["x3"]) % 2}
    result = assert_recovers(source, target, 1e-6, shifted=shifted, method="sees-c")
    assert set(result.cells["parity"]) == {"0", "1"}


def test_sees_d_takes_further_features_as_sub_cells():
    source = informative_law(3, seed=3)
    target = exact.random_shift(source, "x1", seed=1)
    assert_recovers(source, target, 1e-6, shifted=["x1"], method="sees-d", subcells=["x2", "x3"])


@pytest.mark.parametrize("method", ["auto", "sees-c", "sees-d"])
@pytest.mark.parametrize("scores", [True, False])
def test_example_4_14_is_not_identified(scores, method):
    result, *_ = estimate_law(*exact.example_4_14(), scores=scores, rows=1e6, method=method)
    prior = result.priors.loc["1"]
    assert not prior["identified"]
    assert 0.48 < prior["lower"] <= 0.5
    assert 0.6 <= prior["upper"] < 0.62
    assert sorted([result.shift.features, *result.shift.near_ties]) == [["x1"], ["x2"]]
    assert any("not identified between 0.50 and 0.60" in note.message for note in result.warnings)


@pytest.mark.parametrize(("feature", "prior"), [("x1", 0.6), ("x2", 0.5)])
def test_example_4_14_is_identified_once_the_feature_is_named(feature, prior):
    result, *_ = estimate_law(*exact.example_4_14(), shifted=[feature], method="sees-c")
    assert result.priors.loc["1", "estimate"] == pytest.approx(prior, abs=1e-7)


def test_a_sufficient_set_fails_the_rank_condition():
    result, *_ = estimate_law(*exact.example_4_14(), shifted=["x1", "x2"], method="sees-c")
    assert result.priors["estimate"].isna().all()
    assert result.priors.loc["1", ["lower", "upper"]].tolist() == pytest.approx([0, 1], abs=1e-6)
    assert "rank-deficient" in codes(result)


def two_groups(source_share, target_share):
    """The model errs on a tenth of group 0 and on nine tenths of group 1."""
    source = pd.DataFrame({"group": [0, 0, 1, 1], "y": [0, 1, 0, 1], "predicted": 0})
    source["count"] = 1000 * np.array([0.9, 0.1, 0.1, 0.9]) * np.repeat([1 - source_share, source_share], 2)
    target = pd.DataFrame({"group": [0, 1], "predicted": 0, "count": [1000 * (1 - target_share), 1000 * target_share]})
    options = {"prediction": "predicted", "weight": "count", "shifted": ["group"], "method": "covariate"}
    result = sjs_opt.estimate(source, target, label="y", **options)
    return result, result.expect(source["y"] != source["predicted"])


@pytest.mark.parametrize(
    ("shares", "risk", "weights", "ess"),
    [((0.5, 0.8), 0.74, [0.4, 1.6], 1 / 1.36), ((0.8, 0.2), 0.26, [4, 0.25], 4 / 13)],
)
def test_two_group_covariate_shift(shares, risk, weights, ess):
    result, expected = two_groups(*shares)
    assert expected["estimate"] == pytest.approx(risk)
    assert expected["lower"] < risk < expected["upper"]
    assert result.metrics.loc["accuracy", "estimate"] == pytest.approx(1 - risk)
    assert result.weights.tolist() == pytest.approx(np.repeat(weights, 2))
    assert result.diagnostics.ess_fraction == pytest.approx(ess)


def test_without_source_support_the_risk_is_not_identified():
    result, expected = two_groups(0.0, 0.2)
    assert not expected["identified"]
    assert np.isnan(expected["estimate"])
    assert expected["lower"] < 0.08 < 0.28 < expected["upper"] < 0.32
    assert result.to_dict()["diagnostics"]["ess_fraction"] is None
    assert result.diagnostics.unsupported_share == pytest.approx(0.2)


def test_a_group_that_neither_table_has_does_no_harm():
    result, expected = two_groups(0.0, 0.0)
    assert expected["identified"]
    assert expected["estimate"] == pytest.approx(0.1)
    assert result.weights.tolist() == pytest.approx([1, 1, 0, 0])


def test_one_binary_feature_cannot_tell_label_shift_from_covariate_shift():
    source = exact.Law(("g",), np.array([[0.9, 0.1], [0.1, 0.9]]))
    target = source.reweighted(np.array([[0.2], [0.8]]))
    prior = estimate_law(source, target, rows=1e5)[0].priors.loc["1"]
    assert not prior["identified"]
    assert 0.72 < prior["lower"] < 0.74 < 0.875 < prior["upper"] < 0.9
    assert estimate_law(source, target, rows=1e5, method="covariate", shifted=["g"])[0].shift.kind == "covariate"


def test_example_4_14_is_not_identified_by_the_confusion_matrix_either():
    result, *_ = estimate_law(*exact.example_4_14(), method="confusion")
    assert not result.priors["identified"].any()
    assert result.priors.loc["1", "lower"] <= 0.5 < 0.6 <= result.priors.loc["1", "upper"]
