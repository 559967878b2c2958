"""Finite joint laws, free of sampling noise, and the kinds of shift between them."""

from sjs_opt.exact.examples import example_4_14, example_4_15, example_4_17
from sjs_opt.exact.laws import Law, factorizable_shift, importance_weights, random_law, random_shift
from sjs_opt.exact.relations import (
    has_full_rank,
    is_conditionally_invariant,
    is_covariate_shift,
    is_factorizable_joint_shift,
    is_label_shift,
    is_sparse_joint_shift,
    is_sufficient,
    is_supported,
)

__all__ = [
    "Law",
    "example_4_14",
    "example_4_15",
    "example_4_17",
    "factorizable_shift",
    "has_full_rank",
    "importance_weights",
    "is_conditionally_invariant",
    "is_covariate_shift",
    "is_factorizable_joint_shift",
    "is_label_shift",
    "is_sparse_joint_shift",
    "is_sufficient",
    "is_supported",
    "random_law",
    "random_shift",
]
