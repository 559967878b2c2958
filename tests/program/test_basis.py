import pickle

import numpy as np
import pytest

from sjs_opt.rows.basis import splines


@pytest.mark.parametrize("degree", [0, 1, 2, 3])
@pytest.mark.parametrize("size", [1, 2, 6, 15])
@pytest.mark.parametrize("kind", ["normal", "tied", "binary", "constant", "missing"])
def test_the_functions_are_nonnegative_and_sum_to_one(kind, size, degree):
    z = np.random.default_rng(0).normal(size=500)
    values = {
        "normal": z,
        "tied": np.maximum(z, 1),
        "binary": np.sign(z),
        "constant": 0 * z,
        "missing": np.where(z > 1, np.nan, z),
    }[kind]
    basis = pickle.loads(pickle.dumps(splines(values, size, degree)))
    matrix = basis(np.r_[values, np.nan, -np.inf, 1e9])
    assert matrix.shape == (503, basis.size)
    assert matrix.min() >= 0
    np.testing.assert_allclose(matrix.sum(axis=1), 1)
    assert np.linalg.matrix_rank(matrix[:500]) == basis.size
    if kind in ("normal", "missing"):
        assert basis.size == size + (kind == "missing")


def test_cubic_functions_span_the_cubics_and_degree_0_gives_equal_bins():
    z = np.random.default_rng(0).normal(size=600)
    matrix = splines(z, 6)(z)
    np.testing.assert_allclose(matrix @ np.linalg.lstsq(matrix, z**3 - z)[0], z**3 - z, atol=1e-9)
    np.testing.assert_allclose(splines(z, 6, degree=0)(z).sum(axis=0), 100, atol=1)
