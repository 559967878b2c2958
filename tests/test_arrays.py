"""The fast array helpers against NumPy's plain ways, and work on threads against work without them."""

import numpy as np
import pytest

import sjs_opt
from sjs_opt.arrays import CACHED_ROWS, bin_of, group_products, ratio, scaled, threads
from sjs_opt.rows.rows import _order


@pytest.mark.parametrize("edges", [0, 1, 127, 128, 255, 256, 5000])
def test_bins_are_those_of_a_sorted_search(edges):
    rng = np.random.default_rng(edges)
    cuts = np.sort(rng.normal(size=edges).round(2))
    values = np.concatenate([rng.normal(size=CACHED_ROWS), cuts, [np.nan, np.inf, -np.inf]])
    assert np.array_equal(bin_of(cuts, values), np.searchsorted(cuts, values, "right"))
    assert len(bin_of(cuts, values[:0])) == 0


@pytest.mark.parametrize("width", [2, 20])
def test_products_by_group(width):
    rng = np.random.default_rng(0)
    group, left, right = rng.choice([0, 2, 299], 15_000), rng.random((15_000, 2)), rng.random((15_000, width))
    expected = [left[group == index].T @ right[group == index] for index in range(301)]
    assert np.allclose(group_products(group, left, right, 301), expected)
    assert np.array_equal(scaled(right, left[:, 0]), right * left[:, :1])


def test_a_ratio_over_zero():
    assert ratio(np.array([[1, 2], [3, 4]]), np.array([0, 2]), 7.0).tolist() == [[7, 1], [7, 2]]


def test_keys_that_differ_only_in_their_last_bits_are_ordered():
    keys = np.random.default_rng(0).integers(0, 5000, 1000).astype(np.uint64) + np.uint64(2**63)
    assert np.array_equal(keys[_order(keys)], np.sort(keys))


def test_the_first_error_in_order_is_raised():
    with pytest.raises(ValueError, match="'first'"):
        threads.side_by_side(int, ["1", "first", "second"], threads.FEWEST_NUMBERS)


def test_threads_change_no_answer(monkeypatch):
    pair = sjs_opt.simulate.synthetic("label", source_rows=1000, target_rows=120_000)

    def answer():
        source, target = pair.source.assign(site="same"), pair.target.assign(site="same")
        return sjs_opt.estimate(source, target, **pair.options).to_dict()

    monkeypatch.setattr(threads, "FEWEST_NUMBERS", 0)
    shared = answer()
    monkeypatch.setattr(threads, "FEWEST_NUMBERS", np.inf)
    assert shared["warnings"]
    assert answer() == shared
