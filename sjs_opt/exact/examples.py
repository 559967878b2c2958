"""The examples of Tasche (2024), each as (source, target). The features are x1 and x2, and 𝓕 is that of x1."""

import numpy as np

from sjs_opt.exact.laws import Law


def example_4_14(*, corrected: bool = False) -> tuple[Law, Law]:
    """A sparse joint shift in x1 that is no label shift.

    As printed it is no covariate shift either, against the paper's claim: P(y=1 | x1=0) is 0.4 and Q(y=1 | x1=0) is
    0.6. The corrected target is both: it keeps P(y | x1) and P(x2 | y), and has Q(x1=1) = 0.8.
    """
    source = _independent_given_label(prior=0.5, first=(0.4, 0.6), second=(0.6, 0.2))
    if corrected:
        return source, source.reweighted(np.array([0.2, 0.8])[:, None, None])
    return source, _independent_given_label(prior=0.6, first=(0.5, 0.5), second=(0.6, 0.2))


def example_4_15() -> tuple[Law, Law]:
    """A covariate shift that is no sparse joint shift in x1.

    The paper shows that one exists. This one takes the source of Example 4.14 and moves P(x2=1) from 0.4 to 0.8.
    """
    source, _ = example_4_14()
    return source, source.reweighted(np.array([0.2 / 0.6, 0.8 / 0.4])[:, None])


def example_4_17() -> tuple[Law, Law]:
    """Conditional distribution invariance given x1, with neither covariate shift nor sparse joint shift in x1.

    The paper squares P(y=1 | x) under any density in x1. This one has the features of the corrected Example 4.14.
    """
    source, moved = example_4_14(corrected=True)
    squared = source.posteriors[..., 1] ** 2
    return source, Law(source.features, moved.feature_mass[..., None] * np.stack([1 - squared, squared], axis=-1))


def _independent_given_label(prior: float, first: tuple[float, float], second: tuple[float, float]) -> Law:
    """From P(y=1), and each feature's probability of 1 given y=0 and given y=1."""
    x1, x2, y = (np.stack([1 - np.array(ones), np.array(ones)]) for ones in (first, second, prior))
    return Law(("x1", "x2"), x1[:, None, :] * x2[None, :, :] * y)
