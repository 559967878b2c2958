import numpy as np
import pytest
from numpy.testing import assert_allclose

from sjs_opt import exact
from sjs_opt.errors import InputError


def test_tables_carry_the_laws_marginals_and_posteriors():
    law = exact.random_law([2, 3, 4], classes=3)
    table = law.table(1_000, posteriors=law)
    assert_allclose(table.groupby("y")["count"].sum(), 1_000 * law.priors)
    assert_allclose(table.groupby(["x3", "x1", "y"])["count"].sum(), 1_000 * law.marginal(["x3", "x1"]).mass.ravel())
    rates = table["count"] / table.groupby(["x1", "x2", "x3"])["count"].transform("sum")
    assert_allclose(rates[table["y"] == 2], table["p_2"][table["y"] == 2])


def test_an_unlabelled_target_table_takes_the_sources_posteriors():
    source, target = exact.example_4_14()
    table = target.table(100, labelled=False, posteriors=source)
    assert list(table) == ["x1", "x2", "count", "p_0", "p_1"]
    assert_allclose(table["count"], [32, 18, 32, 18])
    assert_allclose(table["p_1"], [4 / 7, 2 / 11, 3 / 4, 1 / 3])


def test_weights_show_where_support_is_missing():
    source, target = exact.Law(["x"], [[1, 3], [0, 0]]), exact.Law(["x"], [[2, 1], [1, 0]])
    assert_allclose(exact.importance_weights(source, target), [[2, 1 / 3], [np.inf, 0]])
    assert not exact.is_supported(source, target)
    assert exact.is_supported(target, source)
    assert len(source.table()) == 2


def test_rank_is_judged_in_every_cell_among_the_classes_it_has():
    varied, flat, pure = [[1, 2], [2, 1]], [[1, 2], [2, 4]], [[1, 0], [2, 0]]
    assert exact.has_full_rank(exact.Law(["a", "b"], [varied, pure]), "a")
    half_flat = exact.Law(["a", "b"], [varied, flat])
    assert not exact.has_full_rank(half_flat, "a")
    assert not exact.is_sufficient(half_flat, "a")
    assert exact.is_sufficient(exact.Law(["a", "b"], [flat, pure]), "a")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: exact.Law(["x"], [1, 2]), "one per feature"),
        (lambda: exact.Law(["x"], [[1, -1], [1, 1]]), "non-negative"),
        (lambda: exact.Law(["y"], [[1, 1]]), "different names"),
        (lambda: exact.Law(["count"], [[1, 1]]).table(), "other names"),
        (lambda: exact.random_law([2, 0]), "must be positive"),
        (lambda: exact.random_law([2]).marginal("X1"), "Did you mean 'x1'"),
        (lambda: exact.is_label_shift(exact.random_law([2]), exact.random_law([3])), "same features"),
    ],
)
def test_bad_laws_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
