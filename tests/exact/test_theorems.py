"""The statements of Tasche (2024), section 4, on its examples and on random laws."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space

from sjs_opt import exact

SUBSETS = [set(names) for size in range(4) for names in combinations(["x1", "x2", "x3"], size)]
seeded = pytest.mark.parametrize("seed", range(25))


def draw(seed):
    """A generator, a source law of positive mass, and a proper subset of its features."""
    rng = np.random.default_rng(seed)
    return rng, exact.random_law(rng.integers(2, 5, 3), rng.integers(2, 4), seed=rng), SUBSETS[rng.integers(7)]


def triangle(source, target, features):
    return (
        exact.is_sparse_joint_shift(source, target, features),
        exact.is_conditionally_invariant(source, target, features),
        exact.is_covariate_shift(source, target),
    )


def fitted_shift(source, target, features):
    """The sparse joint shift in `features` that best fits the target's features, by plain least squares."""
    basis = weight_basis(source, features)
    weights = np.linalg.lstsq(feature_masses(source, basis), target.feature_mass.ravel())[0]
    return source.reweighted(np.tensordot(weights, basis, 1))


def weight_basis(source, features):
    shape = source.cell_mass(features).shape
    return np.eye(np.prod(shape)).reshape(-1, *shape) * np.ones(source.mass.shape)


def feature_masses(source, basis):
    return (basis * source.mass).sum(axis=-1).reshape(len(basis), -1).T


@seeded
def test_corollary_4_3_the_sets_that_fit_are_the_supersets(seed):
    rng, source, shifted = draw(seed)
    target = exact.random_shift(source, shifted, seed=rng)
    for features in SUBSETS:
        assert exact.is_sparse_joint_shift(source, target, features) == (features >= shifted)


@seeded
def test_theorem_4_7_full_rank_on_the_union_leaves_one_target(seed):
    rng, source, shifted = draw(seed)
    target = exact.random_shift(source, shifted, seed=rng)
    for rival in SUBSETS:
        # A second target with the same features differs from the first by weights that the features cannot see.
        basis = np.concatenate([weight_basis(source, shifted), weight_basis(source, rival)])
        unseen = np.tensordot(null_space(feature_masses(source, basis)).T, basis, 1)
        unique = np.abs(unseen).max(initial=0) < 1e-8
        if exact.has_full_rank(source, shifted | rival):
            assert unique
            assert_allclose(fitted_shift(source, target, shifted | rival).mass, target.mass, atol=1e-9)
        elif rival >= shifted:
            assert not unique


@seeded
def test_theorem_4_16_no_two_properties_hold_without_the_third(seed):
    rng, source, shifted = draw(seed)
    mix = source.reweighted(rng.uniform(0.2, 5, source.cell_mass(shifted).shape[:-1])[..., None])
    relabelled = mix.feature_mass[..., None] * exact.random_shift(source, source.features, seed=rng).posteriors
    drifted = source.reweighted(rng.uniform(0.2, 5, source.feature_mass.shape)[..., None])
    joint = exact.random_shift(source, shifted, seed=rng)
    assert triangle(source, mix, shifted) == (True, True, True)
    assert triangle(source, joint, shifted) == (True, False, False)
    assert triangle(source, exact.Law(source.features, relabelled), shifted) == (False, True, False)
    assert triangle(source, drifted, shifted) == (False, False, True)
    if exact.has_full_rank(source, shifted):
        # Part (i): the only joint shift with invariant features is the covariate shift.
        assert exact.is_covariate_shift(source, fitted_shift(source, mix, shifted))


@seeded
def test_theorem_4_16_needs_the_rank_which_a_sufficient_set_lacks(seed):
    rng, law, shifted = draw(seed)
    source = exact.Law(law.features, law.feature_mass[..., None] * law.cell_mass(shifted))
    target = exact.random_shift(source, shifted, seed=rng)
    assert exact.is_sufficient(source, shifted)
    assert exact.is_sufficient(target, shifted)  # Proposition 4.12
    assert not exact.has_full_rank(source, shifted)
    assert triangle(source, target, shifted) == (True, True, False)


def test_theorem_4_16_needs_positive_posteriors():
    source = exact.Law(["x"], [[1, 0], [0, 1]])
    assert triangle(source, source.reweighted(np.array([1, 3])), []) == (True, False, True)


def test_example_4_14_as_printed_is_no_covariate_shift():
    source, target = exact.example_4_14()
    assert triangle(source, target, "x1") == (True, False, False)
    assert not exact.is_label_shift(source, target)
    assert not exact.is_covariate_shift(source, target, "x1")
    assert_allclose([law.marginal("x1").posteriors[0, 1] for law in (source, target)], [0.4, 0.6])


def test_example_4_14_has_a_rival_that_the_features_cannot_exclude():
    source, target = exact.example_4_14()
    rival = fitted_shift(source, target, "x2")
    assert_allclose(rival.feature_mass, target.feature_mass)
    assert_allclose([target.priors[1], rival.priors[1]], [0.6, 0.5])
    assert [exact.has_full_rank(source, features) for features in ("x1", "x2", ["x1", "x2"])] == [True, True, False]


def test_example_4_14_corrected_is_both():
    source, target = exact.example_4_14(corrected=True)
    assert triangle(source, target, "x1") == (True, True, True)
    assert not exact.is_label_shift(source, target)
    assert target.priors[1] == pytest.approx(0.56)


def test_example_4_15_covariate_shift_is_not_joint_shift():
    source, target = exact.example_4_15()
    assert triangle(source, target, "x1") == (False, False, True)
    assert not exact.is_covariate_shift(source, target, "x1")
    assert target.feature_mass[:, 1].sum() == pytest.approx(0.8)


def test_example_4_17_invariance_implies_neither():
    source, target = exact.example_4_17()
    assert triangle(source, target, "x1") == (False, True, False)
    assert_allclose(target.posteriors[..., 1], source.posteriors[..., 1] ** 2)


@pytest.mark.parametrize("seed", range(5))
def test_a_factorizable_shift_fits_any_features_with_any_priors(seed):
    """Section 5.2: so an exact fit proves nothing."""
    rng = np.random.default_rng(seed)
    source = exact.random_law([2, 3], 3, seed=rng)
    joint = exact.random_shift(source, "x1", seed=rng)
    priors = rng.dirichlet(np.ones(3))
    rival = exact.factorizable_shift(source, joint, priors)
    assert_allclose(rival.feature_mass, joint.feature_mass)
    assert_allclose(rival.priors, priors)
    assert np.linalg.matrix_rank(exact.importance_weights(source, rival).reshape(6, 3), tol=1e-9) == 1
    assert exact.is_factorizable_joint_shift(source, rival)
    assert not exact.is_factorizable_joint_shift(source, joint)


@pytest.mark.parametrize("seed", range(5))
def test_factorizable_shifts_are_decided_where_the_laws_have_gaps(seed):
    rng = np.random.default_rng(seed)
    mass = rng.random((4, 3, 4)) * (rng.random((4, 3, 4)) < 0.6)
    mass[0, :2] = 1
    source = exact.Law(("x1", "x2"), mass)
    weights = rng.random((4, 3, 1)) * np.array([1, 1, 1, 0])[:, None, None] * [0.5, 1, 2, 0]
    assert exact.is_factorizable_joint_shift(source, source.reweighted(weights))
    for change in (0.0, 1.01):
        changed = weights.copy()
        changed[0, 0, 0] *= change
        assert not exact.is_factorizable_joint_shift(source, source.reweighted(changed))
