"""SEES-c with basis functions, against bins, plain cvxpy, and a smooth shift whose truth is known."""

import pickle
from importlib.util import find_spec

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from outcomes import assert_valid, codes, covers
from scipy.interpolate import BSpline
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import sjs_opt
from sjs_opt import InputError
from sjs_opt.solvers import SmoothLikelihood, solve

CONIC = ["clarabel", "scs", *(["ecos"] if find_spec("ecos") else [])]
ROLES = {"label": "y", "proba": "p", "method": "sees-c"}


def drawn(rows, logit, rng, drift=0.0):
    """The score is the posterior of a source in which logit P(y | z) = 2z."""
    z = rng.normal(size=rows)
    y = 1 * (rng.random(rows) < expit(logit(z)))
    x, u = rng.normal(1.2 * y), rng.normal(0.5 * y + drift)
    group = rng.choice(["a", "b"], rows)
    return pd.DataFrame({"z": z, "x": x, "u": u, "g": group, "p": expit(2 * z + 1.2 * x + 0.5 * u - 0.845), "y": y})


def tables(rows=1500, seed=0, logit=lambda z: 0.5 + 0.5 * z, drift=0.0):
    rng = np.random.default_rng(seed)
    source, target = drawn(rows, lambda z: 2 * z, rng), drawn(rows, logit, rng, drift)
    truth = target["y"].mean(), ((target["p"] > 0.5) == target["y"]).mean()
    return source, target.drop(columns="y"), truth


def cubic(table):
    return BSpline.design_matrix(table["z"].clip(-2, 2), [-2] * 4 + [0] + [2] * 4, 3).toarray()


def test_a_smooth_shift_leaves_little_bias_and_the_intervals_hold():
    errors, covered = [], []
    for seed in range(16):
        source, target, truth = tables(5000, seed, logit=lambda z: 0.5 + 0 * z)
        result = sjs_opt.estimate(source, target, basis={"z": 6}, **ROLES)
        found = result.priors.loc["1"], result.metrics.loc["accuracy"]
        errors.append([row["estimate"] - value for row, value in zip(found, truth, strict=True)])
        covered.append([covers(row, value) for row, value in zip(found, truth, strict=True)])
        assert found[1]["upper"] - found[1]["lower"] < 0.25
    assert np.abs(np.mean(errors, axis=0)).max() < 0.015
    assert np.mean(covered) >= 0.9
    binned = sjs_opt.estimate(source, target, shifted=["z"], **ROLES)
    assert binned.metrics.loc["accuracy", "estimate"] - truth[1] > 0.03


def test_bins_are_the_simplest_basis():
    source, target, _ = tables()
    options = {"shifted": ["g", "z"], "bins": {"z": [-0.5, 0.5]}, **ROLES}
    binned = sjs_opt.formulate(source, target, **options)
    stepped = sjs_opt.formulate(
        source, target, basis={"z": lambda t: np.eye(3)[np.digitize(t["z"], [-0.5, 0.5])]}, **options
    )
    first, second = binned.solve(), stepped.solve()
    assert_allclose(stepped.rates.value, binned.rates.value, atol=2e-3)
    assert_allclose(stepped.weights.value, binned.weights.value, atol=1e-2)
    assert_allclose(second.weights, first.weights, atol=1e-2)
    assert_allclose(second.posteriors, first.posteriors, atol=3e-3)
    assert_allclose(stepped.bounds(stepped.accuracy), binned.bounds(binned.accuracy), atol=0.005)


@pytest.mark.parametrize("solver", ["auto", *CONIC])
def test_the_answer_and_the_duals_are_those_of_plain_cvxpy(solver):
    source, target, _ = tables(500)
    options = {"basis": cubic, "shifted": [], "without": ["recalibration"], **ROLES}
    program = sjs_opt.formulate(source, target, **options)
    # Two classes' coefficients of variance 25 each give their difference twice that.
    given_z = LogisticRegression(C=50, fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    basis = cubic(target)
    ratios = np.column_stack([1 - target["p"], target["p"]]) / given_z.fit(cubic(source), source["y"]).predict_proba(
        basis
    )
    rates = cp.Variable((5, 2), nonneg=True)
    loss = -cp.mean(cp.log(cp.sum(cp.multiply(basis @ rates, ratios), axis=1)))

    def known(priors, rates):
        return [priors[1] == 0.5, cp.diff(rates[:, 1]) >= 0.1]

    for constrained in (False, True):
        ours, theirs = known(program.priors, program.rates), known(basis.mean(axis=0) @ rates, rates)
        best = cp.Problem(cp.Minimize(loss), [cp.sum(rates, axis=1) == 1, *theirs * constrained])
        best.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, max_step_fraction=0.8)
        result = program.solve(ours * constrained, solver)
        assert np.ptp(rates.value[:, 1]) > 0.2
        assert_allclose(program.rates.value, rates.value, atol=1e-3)
        assert program.objective.value == pytest.approx(best.value, abs=1e-6)
        assert solver == "auto" or result.diagnostics.solver == solver
        assert_allclose(result.priors["estimate"], program.priors.value, atol=1e-9)
        assert result.metrics.loc["accuracy", "estimate"] == pytest.approx(program.accuracy.value)
    for one, other in zip(ours, theirs, strict=True):
        assert np.abs(other.dual_value).max() > 1e-4
        assert_allclose(one.dual_value, other.dual_value, atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_newton_needs_no_help_on_random_problems(seed):
    rng = np.random.default_rng(seed)
    functions, classes = rng.integers(1, 7), rng.integers(2, 5)
    allowed = rng.random((3 * functions, classes)) < 0.8
    allowed[:, 0] = True
    reference = allowed / allowed.sum(axis=1, keepdims=True)
    ratios, basis = rng.gamma(0.5, size=(200, classes)) + 1e-6, rng.dirichlet(np.full(functions, 0.3), 200)
    problems = SmoothLikelihood(ratios, rng.uniform(1, 3, 200), rng.integers(2, size=200), allowed, reference, basis)
    newton, conic = solve(problems), solve(problems, "clarabel")
    assert newton.solver == "newton"
    assert_allclose(newton.rates, conic.rates, atol=1e-3)
    assert_allclose(newton.rates[-functions:], reference[-functions:], atol=1e-4)


def test_a_program_in_cells_with_missing_and_new_values(tmp_path):
    source, target, (prior, accuracy) = tables()
    source.loc[:100, "z"] = target.loc[:100, "z"] = np.nan
    target.loc[200:209, "g"] = "new"
    program = sjs_opt.formulate(source, target, shifted=["g"], basis={"z": 4}, **ROLES)
    assert program.rates.shape == (15, 2)
    assert program.cells["g"].tolist() == ["a"] * 5 + ["b"] * 5 + ["new"] * 5
    assert program.cells["z"][4] == "(missing)"
    lower, upper = program.bounds(program.accuracy)
    assert lower < accuracy < upper < lower + 0.25
    free = program.solve()
    assert free.shift.features == ["g", "z"]
    assert free.cells.groupby("g")["target_rows"].sum().div(2).to_dict() == pytest.approx(
        {"a": (target["g"] == "a").sum(), "b": (target["g"] == "b").sum(), "(not in the source)": 10}
    )
    known = program.solve([program.priors[1] == prior, cp.diff(program.rates[:4, 1]) >= 0])
    assert_valid(known)
    assert known.priors.loc["1", "estimate"] == pytest.approx(prior, abs=1e-6)
    assert covers(known.metrics.loc["accuracy"], accuracy)
    assert known.report(tmp_path / "report.html").exists()
    assert_allclose(pickle.loads(pickle.dumps(free)).correct(target), free.posteriors)


def test_a_partitioned_target_gives_the_same_answer(tmp_path, monkeypatch):
    source, target, _ = tables()
    whole = sjs_opt.estimate(source, target, basis={"z": 5}, **ROLES)
    for number in range(3):
        target[number::3].to_parquet(tmp_path / f"{number}.parquet", index=False)
    monkeypatch.setattr("sjs_opt.inference.reference.sample_size", lambda source: 600)
    parts = sjs_opt.estimate(source, tmp_path, basis={"z": 5}, **ROLES)
    columns = ["estimate", "lower", "upper"]
    assert_allclose(parts.priors[columns], whole.priors[columns], atol=2e-3)


def test_a_shift_of_another_feature_is_seen():
    source, target, _ = tables(4000, drift=0.7)
    program = sjs_opt.formulate(source, target, basis={"z": 5}, **ROLES)
    assert "poor-fit" in codes(program.solve())
    with pytest.raises(InputError, match="reject the model"):
        program.bounds(program.accuracy)


def test_scores_that_know_only_z_identify_nothing():
    source, target = (table.assign(p=expit(2 * table["z"])).drop(columns=["x", "u"]) for table in tables()[:2])
    assert not sjs_opt.estimate(source, target, basis={"z": 5}, **ROLES).priors["identified"].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"basis": {"z": 4}, "method": "sees-d"}, "belongs to"),
        ({"basis": {"z": 0}}, "must be"),
        ({"basis": {"zz": 4}}, "zz"),
        ({"basis": {"g": 4}}, "holds categories"),
        ({"basis": {"z": 30, "x": 30}}, "the limit is 200"),
        ({"basis": lambda table: table[["z", "x"]]}, "sum to one"),
        ({"basis": lambda table: table["z"]}, "must return a matrix"),
        ({"basis": lambda table: table["age"]}, "failed"),
        ({"basis": lambda table: np.full((len(table), len(table) // 100), 100 / len(table))}, "different numbers"),
    ],
)
def test_a_bad_basis_names_its_cause(options, message):
    source, target, _ = tables(400)
    with pytest.raises(InputError, match=message):
        sjs_opt.estimate(source, target[:200], **ROLES | options)


def test_a_feature_with_a_basis_counts_as_shifted_even_where_nothing_moved():
    source, _, _ = tables()
    program = sjs_opt.formulate(source, source.drop(columns="y"), basis={"x": 5}, **ROLES)
    assert program.solve().shift.features == ["x"]


def test_a_skewed_feature_gives_the_same_answer():
    source, target, _ = tables()
    skewed = [table.assign(z=np.exp(table["z"])) for table in (source, target)]
    first, second = (sjs_opt.estimate(*pair, basis={"z": 6}, **ROLES) for pair in ((source, target), skewed))
    assert_allclose(second.priors["estimate"], first.priors["estimate"], atol=1e-3)
