"""Solving the program, against Newton's method and against plain cvxpy."""

import pickle
from importlib.util import find_spec

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from cvxpy.lin_ops.lin_utils import ID_COUNTER
from numpy.testing import assert_allclose
from outcomes import assert_valid, codes, numbers

import sjs_opt
from sjs_opt import InputError, exact, simulate
from sjs_opt.solvers import dispatch, joint

CONIC = ["clarabel", "scs", *(["ecos"] if find_spec("ecos") else [])]


@pytest.mark.parametrize("seed", [None, 0], ids=["exact", "sample"])
@pytest.mark.parametrize("method", ["sees-c", "sees-d", "confusion"])
def test_the_joint_problem_the_cells_and_newton_agree(on_laws, laws, method, seed):
    program = on_laws(*laws, rows=3000, seed=seed, method=method)
    assert program.solve().diagnostics.solver == "newton"
    newton = program.rates.value.copy()
    assert np.ptp(newton) > 0.2
    for solver in CONIC:
        program.problem().solve(solver=solver.upper())
        assert_allclose(program.rates.value, newton, atol=1e-3)
        for cell in range(3):
            program.problem(cell).solve(solver=solver.upper())
            assert_allclose(program.rates.value[cell], newton[cell], atol=1e-3)


def rewritten(source, target, distance):
    """The problem on the sub-cells of (x2, x3), with a total, an order and a cap."""
    within = (source.mass / source.cell_mass("x1")).reshape(3, 6, 3)
    shares = target.marginal("x1").feature_mass
    observed = target.feature_mass.reshape(3, 6) / shares[:, None]
    rates = cp.Variable((3, 3), nonneg=True)
    loss = {
        "squares": lambda fitted, seen: cp.sum_squares(fitted - seen),
        "kl": lambda fitted, seen: cp.sum(cp.rel_entr(seen, fitted)),
        "hellinger": lambda fitted, seen: 2 - 2 * np.sqrt(seen) @ cp.sqrt(fitted),
        "absolute": lambda fitted, seen: cp.norm1(fitted - seen),
    }[distance]
    constraints = known(shares @ rates, rates, cp.multiply(shares[:, None] / source.marginal("x1").mass, rates))
    objective = sum(shares[cell] * loss(within[cell] @ rates[cell], observed[cell]) for cell in range(3))
    problem = cp.Problem(cp.Minimize(objective), [cp.sum(rates, axis=1) == 1, *constraints])
    problem.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)
    return rates.value, constraints


def known(priors, rates, weights):
    return [priors[0] == 0.45, cp.diff(rates[:, 1]) >= 0.01, weights <= 1.45]


@pytest.mark.parametrize(
    ("method", "distance", "solver"),
    [
        *(("sees-c", "kl", solver) for solver in ("auto", *CONIC)),
        *(("sees-d", "squares", solver) for solver in ("osqp", *CONIC)),
        *(("sees-d", distance, "auto") for distance in ("kl", "hellinger", "absolute")),
    ],
)
def test_the_answer_and_the_duals_are_those_of_plain_cvxpy(on_laws, laws, method, distance, solver):
    program = on_laws(*laws, method=method, **({"distance": distance} if method == "sees-d" else {}))
    constraints = known(program.priors, program.rates, program.weights)
    result = program.solve(constraints, solver)
    rates, theirs = rewritten(*laws, distance)
    assert all(np.abs(each.dual_value).max() > 1e-4 for each in theirs)
    assert_allclose(program.rates.value, rates, atol=1e-4)
    for ours, other in zip(constraints, theirs, strict=True):
        assert_allclose(ours.dual_value, other.dual_value, atol=1e-4)
    assert result.diagnostics.optimality_gap <= 1e-5
    assert solver == "auto" or result.diagnostics.solver == solver
    assert_allclose(result.cells["target_rate"], rates.ravel(), atol=1e-4)
    assert_allclose(result.cells["weight"], program.weights.value.ravel(), atol=1e-8)
    assert_allclose(result.metrics.loc["accuracy", "estimate"], program.accuracy.value)
    assert "constraints-disagree" in codes(result)


@pytest.fixture(scope="module")
def pair():
    return simulate.synthetic("joint", shifted=["x2"], signal=1.5, source_rows=2000, target_rows=2000, seed=1)


@pytest.fixture(scope="module")
def program(pair):
    return sjs_opt.formulate(pair.source, pair.target, shifted=["x2"], **pair.options)


def test_without_constraints_it_is_the_estimate(pair, program):
    estimated = sjs_opt.estimate(pair.source, pair.target, shifted=["x2"], method="sees-c", **pair.options)
    assert_allclose(numbers(program.solve()), numbers(estimated))
    assert program.cells["x2"].tolist() == estimated.cells["x2"].unique().tolist()
    assert program.classes == list(estimated.priors.index)
    values = np.arange(2000.0) % 7
    assert program.mean(values).value == pytest.approx(estimated.expect(values)["estimate"])
    slack = numbers(program.solve([program.weights <= 100]))
    assert_allclose(slack[:, :2], numbers(estimated)[:, :2], atol=1e-6)
    assert_allclose(slack[:4], numbers(estimated)[:4], atol=0.01)


def test_intervals_keep_to_the_constraints(pair, program, tmp_path):
    free, truth = program.solve().priors.loc["1"], pair.priors["1"]
    pinned = program.solve([program.priors[1] == truth])
    assert_valid(pinned)
    assert pinned.report(tmp_path / "report.html").exists()
    assert free["upper"] - free["lower"] > 0.03
    assert_allclose(pinned.priors.loc["1", ["lower", "upper"]].to_numpy(float), truth, atol=0.003)
    assert "constraints-disagree" not in codes(pinned)
    cap = free["estimate"] - 0.005
    capped = program.solve([program.priors[1] <= cap]).priors.loc["1"]
    assert capped["lower"] < cap - 0.01
    assert capped["upper"] < cap + 0.003
    accuracy = program.solve([program.accuracy == pair.metrics["accuracy"]]).metrics.loc["accuracy"]
    assert accuracy["upper"] - accuracy["lower"] < 0.006


def test_a_constraint_can_make_up_for_the_rank_condition(on_laws):
    within = np.array([[0.05, 0.9, 0.95], [0.95, 0.1, 0.05]])
    program = on_laws(exact.Law(("x1",), within), exact.Law(("x1",), within * [0.7, 0.2, 0.1]), shifted=[])
    assert "rank-deficient" in codes(program.solve())
    settled = program.solve([program.priors[2] == 0.1])
    assert settled.priors["identified"].all()
    assert "rank-deficient" not in codes(settled)
    assert_allclose(settled.priors[["estimate", "lower", "upper"]].T, [[0.7, 0.2, 0.1]] * 3, atol=1e-3)
    narrowed = program.solve([program.priors[2] <= 0.1]).priors
    assert not narrowed["identified"].any()
    assert_allclose(narrowed[["lower", "upper"]], [[0.6941, 0.7], [0.2, 0.3059], [0, 0.1]], atol=1e-3)
    assert_allclose(narrowed["estimate"], [0.7, 0.2, 0.1], atol=1e-5)  # the nearest to the source's thirds


def test_cells_that_one_table_lacks(pair):
    target = pair.target[pair.target["x2"] != "v0"].astype({"x2": str})
    target.iloc[:100, target.columns.get_loc("x2")] = "new"
    program = sjs_opt.formulate(pair.source, target, shifted=["x2"], **pair.options)
    assert program.cells["x2"].tolist() == ["v0", "v1", "v2", "new"]
    lower, upper = program.bounds(program.rates[:, 1])
    assert_allclose([lower[[0, 3]], upper[[0, 3]]], [[0, 0], [1, 1]], atol=1e-6)
    assert np.diff(program.bounds(program.accuracy, level=None))[0] == pytest.approx(100 / len(target), abs=1e-6)
    result = program.solve([program.priors[1] == 0.4])
    assert result.priors.loc["1", "estimate"] == pytest.approx(0.4, abs=1e-6)
    assert program.rates.value[0, 1] == pytest.approx(pair.source.query("x2 == 'v0'")["y"].mean(), abs=1e-5)


def test_constraints_may_be_convex_and_hold_other_variables(program):
    level = cp.Variable()
    constraints = [cp.norm(program.rates[:, 1] - level) <= 0.01, cp.SOC(cp.Constant(9), program.weights[0])]
    program.solve(constraints)
    assert np.linalg.norm(program.rates.value[:, 1] - level.value) == pytest.approx(0.01, abs=1e-6)
    before = [program.rates.value, level.value, constraints[0].dual_value]
    lower, upper = program.bounds(level, [cp.norm(program.rates[:, 1] - level) <= 0.6, constraints[1]])
    assert lower < upper
    with pytest.raises(InputError, match="reject the constraints"):
        program.bounds(level, constraints)
    np.testing.assert_equal([program.rates.value, level.value, constraints[0].dual_value], before)


def test_a_result_keeps_the_value_that_a_parameter_had(pair, program):
    total = cp.Parameter(value=0.4)
    result = program.solve([program.priors[1] == total])
    total.value = 0.2
    assert_allclose(result.expect(pair.source["y"] == 1)[["lower", "upper"]].to_numpy(float), 0.4, atol=0.003)


def test_a_pickled_result_opens_where_cvxpy_has_counted_otherwise(pair, monkeypatch):
    program = sjs_opt.formulate(pair.source, pair.target, shifted=["x2"], **pair.options)
    result, values = program.solve([program.priors[1] <= 0.5]), np.arange(2000.0) % 7
    stored, wanted = pickle.dumps(result), result.expect(values)
    for before in range(12):
        monkeypatch.setattr(ID_COUNTER, "count", program.rates.id - before)
        assert pickle.loads(stored).expect(values).to_dict() == pytest.approx(wanted.to_dict())


def test_tables_that_void_the_estimate_give_no_bounds(pair):
    first, second = pair.options["proba"].values()
    swapped = pair.target.rename(columns={first: second, second: first})
    program = sjs_opt.formulate(pair.source, swapped, shifted=["x2"], **pair.options)
    with pytest.raises(InputError, match=r"bound nothing.*scores"):
        program.bounds(program.priors)


def test_a_failed_solver_is_replaced_and_reported(program):
    total = [program.priors[1] == 0.4]
    result = program.solve(total, "scs", max_iters=2)
    assert "solver-fallback" in codes(result)
    assert result.priors.loc["1", "estimate"] == pytest.approx(0.4)


def test_too_many_cones_are_refused_or_reduced(pair, program, monkeypatch):
    for module in (dispatch, joint):
        monkeypatch.setattr(module, "MOST_CONES", 50)
    for call in (program.problem, lambda: program.solve(solver="scs")):
        with pytest.raises(InputError, match="the limit is 50"):
            call()
    assert program.solve([program.priors[1] == 0.4], "clarabel").diagnostics.solver == "newton+clarabel"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.solve([p.priors[0] >= 0.6, p.priors[1] >= 0.6]), "infeasible"),
        (lambda p: p.solve([p.weights <= 0.5], "scs"), "infeasible"),
        (lambda p: p.bounds(p.accuracy, [p.priors[0] >= 1.1]), "infeasible"),
        (lambda p: p.solve([p.priors[0] <= 1, cp.square(p.priors[0]) >= 0.1]), "Constraint 2 is not convex"),
        (lambda p: p.solve([p.priors[0] == cp.Variable(boolean=True)]), "not convex"),
        (lambda p: p.solve([True]), "not a cvxpy constraint"),
        (lambda p: p.solve([p.priors[0] <= cp.Parameter()]), "without a value"),
        (lambda p: p.solve([p.priors[0] <= np.nan]), "missing number"),
        (lambda p: p.solve([cp.Variable(name="rates") <= 1]), "another program"),
        (lambda p: p.solve([p.priors[0] <= 1], "osqp"), "does not take this kind"),
        (lambda p: p.solve([p.priors[0] <= 1], "clarabel", turbo=True), "does not take the options"),
        (lambda p: p.bounds(p.accuracy / p.priors[0]), "affine"),
        (lambda p: p.bounds("accuracy"), "takes an expression"),
        (lambda p: p.bounds(p.accuracy, level=95), "between 0 and 1"),
        (lambda p: p.problem(3), "from 0 to 2"),
        (lambda p: p.mean(pd.Series([1.0])), "missing"),
    ],
)
def test_bad_requests_name_their_cause(program, call, message):
    with pytest.raises(InputError, match=message):
        call(program)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"method": "auto"}, "not one convex program"), ({"hidden": 0.5}, "at least 1"), ({"hidden": 2}, "sees-d")],
)
def test_bad_options_name_their_cause(on_laws, laws, options, message):
    with pytest.raises(InputError, match=message):
        on_laws(*laws, **options)
