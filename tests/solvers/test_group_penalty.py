from importlib.util import find_spec

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from sjs_opt import exact
from sjs_opt.errors import SolverError
from sjs_opt.solvers import conic, feature_contributions

SIZES = [2, 3, 4]


@pytest.fixture
def rows():
    """Codes, posteriors and counts of a source, then of a target that shifted in the second feature."""
    source = exact.random_law(SIZES, seed=3)
    tables = [law.table(posteriors=source) for law in (source, exact.random_shift(source, "x2", seed=3))]
    return [
        part
        for table in tables
        for part in (
            table[["x1", "x2", "x3"]].to_numpy().T,
            table[["p_0", "p_1"]].to_numpy(),
            table["count"].to_numpy(),
        )
    ]


@pytest.mark.parametrize(
    "solver", ["auto", "scs", pytest.param("ecos", marks=pytest.mark.skipif(not find_spec("ecos"), reason="no ECOS"))]
)
def test_contributions_equal_those_of_the_problem_in_plain_cvxpy(rows, solver):
    tables = [cp.Variable((size, 2), nonneg=True) for size in SIZES]

    def mean(function, codes, posteriors, counts):
        weights = sum(table[levels] for table, levels in zip(tables, codes, strict=True))
        return counts / counts.sum() @ function(cp.sum(cp.multiply(weights, posteriors), axis=1))

    gain = mean(cp.log, *rows[3:]) - 0.01 * sum(cp.norm(table, "fro") for table in tables)
    cp.Problem(cp.Maximize(gain), [mean(lambda density: density, *rows[:3]) == 1]).solve(solver="CLARABEL")
    contributions = feature_contributions(*rows, SIZES, solver)
    assert contributions.argmax() == 1
    assert_allclose(contributions, [np.linalg.norm(table.value) for table in tables], atol=5e-3)


def test_levels_without_source_rows_earn_nothing(rows):
    plain = feature_contributions(*rows, SIZES, "auto")
    assert_allclose(feature_contributions(*rows, [5, 5, 5], "auto"), plain, atol=1e-6)
    rows[3:] = np.c_[rows[3], [4, 4, 4]], np.r_[rows[4], [[0.5, 0.5]]], np.r_[rows[5], 1e5]
    assert_allclose(feature_contributions(*rows, [5, 5, 5], "auto"), plain, atol=1e-6)


def test_a_feasible_but_wrong_answer_is_an_error(rows, monkeypatch):
    monkeypatch.setattr(conic, "_value", lambda unknown: np.ones(unknown.shape))
    with pytest.raises(SolverError, match="clarabel gave no certified answer"):
        feature_contributions(*rows, SIZES, "clarabel")
