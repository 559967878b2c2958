"""Joint laws of a few discrete features and a label, held as one array."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sjs_opt.arrays import Floats, normalised, ratio
from sjs_opt.errors import InputError, suggestion

Names = str | Sequence[str]
MOST_FITTING_STEPS = 10_000


@dataclass(frozen=True, eq=False)
class Law:
    """`mass[x1, ..., xd, y]` is proportional to the probability of those levels and that class, all counted from 0."""

    features: tuple[str, ...]
    mass: Floats
    label: str = "y"

    def __post_init__(self) -> None:
        features = as_names(self.features)
        mass = np.asarray(self.mass, dtype=np.float64)
        if len({*features, self.label}) != len(features) + 1:
            raise InputError(f"The features {features} and the label {self.label!r} need different names.")
        if mass.ndim != len(features) + 1:
            raise InputError(f"The mass has {mass.ndim} axes. It needs one per feature and a last one for the label.")
        if not ((mass >= 0).all() and 0 < mass.sum() < np.inf):
            raise InputError("The mass must be finite, non-negative and not all zero.")
        mass = mass / mass.sum()
        mass.flags.writeable = False
        object.__setattr__(self, "features", features)
        object.__setattr__(self, "mass", mass)

    @property
    def priors(self) -> Floats:
        """P(y): (classes,)."""
        return self.marginal([]).mass

    @property
    def feature_mass(self) -> Floats:
        """P(x): the law without its label."""
        return self.mass.sum(axis=-1)

    @property
    def posteriors(self) -> Floats:
        """P(y | x), shaped like `mass`; zero where x has no mass."""
        return normalised(self.mass)

    def marginal(self, features: Names) -> "Law":
        """The law of these features, in this order, and the label."""
        features = as_names(features)
        kept = [self.features.index(name) for name in features if name in self.features]
        mass = np.moveaxis(self.cell_mass(features), kept, range(len(kept)))
        return Law(features, mass.reshape(*mass.shape[: len(kept)], -1), self.label)

    def cell_mass(self, features: Names) -> Floats:
        """P(cell, y) for the cells of `features`, with axes of length one for the others so that it broadcasts."""
        features = as_names(features)
        for name in features:
            if name not in self.features:
                raise InputError(f"The law has no feature {name!r}. {suggestion(name, self.features)}")
        others = tuple(axis for axis, name in enumerate(self.features) if name not in features)
        return self.mass.sum(axis=others, keepdims=True)

    def reweighted(self, weights: Floats) -> "Law":
        """The law whose mass is proportional to this one's times `weights`."""
        return Law(self.features, self.mass * weights, self.label)

    def table(self, rows: float = 1_000_000, *, labelled: bool = True, posteriors: "Law | None" = None) -> pd.DataFrame:
        """A row per outcome of positive mass, with its expected number among `rows` in the column `count`.

        With `posteriors`, usually the source law, the columns `p_0`, `p_1`, ... hold that law's P(y | x).
        """
        if not (labelled or self.features):
            raise InputError("A law without features has no unlabelled table.")
        mass = self.mass if labelled else self.feature_mass
        outcomes = np.nonzero(mass)
        columns = [*zip((*self.features, self.label), outcomes, strict=False), ("count", rows * mass[outcomes])]
        if posteriors is not None:
            check_comparable(self, posteriors)
            columns += [
                (f"p_{y}", p[outcomes[: p.ndim]]) for y, p in enumerate(np.moveaxis(posteriors.posteriors, -1, 0))
            ]
        if len(dict(columns)) < len(columns):
            raise InputError(
                "A table has the columns count, p_0, p_1, ... Give the features and the label other names."
            )
        return pd.DataFrame(dict(columns))


def as_names(features: Names) -> tuple[str, ...]:
    return (features,) if isinstance(features, str) else tuple(features)


def check_comparable(first: Law, second: Law) -> None:
    if (first.features, first.mass.shape) != (second.features, second.mass.shape):
        raise InputError(
            f"The laws need the same features, levels and classes, but have {first.features} of shape "
            f"{first.mass.shape} and {second.features} of shape {second.mass.shape}."
        )


def importance_weights(source: Law, target: Law) -> Floats:
    """Q(x, y) / P(x, y), shaped like `mass`: zero where neither has mass, infinite where only the target has."""
    check_comparable(source, target)
    return np.where((source.mass == 0) & (target.mass > 0), np.inf, ratio(target.mass, source.mass))


def random_law(
    levels: Sequence[int], classes: int = 2, *, concentration: float = 1.0, seed: int | np.random.Generator = 0
) -> Law:
    """A Dirichlet draw over features x1, x2, ... with these numbers of levels. A low concentration makes it uneven."""
    if concentration <= 0 or min([*levels, classes]) < 1:
        raise InputError("The concentration and the numbers of levels and classes must be positive.")
    mass = np.random.default_rng(seed).gamma(concentration, size=(*levels, classes))
    return Law(tuple(f"x{number + 1}" for number in range(len(levels))), mass)


def random_shift(source: Law, shifted: Names, *, strength: float = 1.0, seed: int | np.random.Generator = 0) -> Law:
    """A sparse joint shift: each cell of `shifted` and class gets a log-normal weight of log scale `strength`."""
    shape = source.cell_mass(shifted).shape
    return source.reweighted(np.exp(strength * np.random.default_rng(seed).standard_normal(shape)))


def factorizable_shift(source: Law, features_of: Law, priors: Sequence[float] | Floats) -> Law:
    """The factorizable joint shift of `source` that has the features of another law, and any `priors`.

    Iterative proportional fitting finds it (Deming and Stephan 1940).
    """
    check_comparable(source, features_of)
    priors = np.asarray(priors, dtype=float)
    if priors.shape != source.priors.shape or not ((priors >= 0).all() and abs(priors.sum() - 1) < 1e-9):
        raise InputError(f"Give {len(source.priors)} priors that are at least zero and sum to one.")
    factors = np.ones(len(priors))
    for _ in range(MOST_FITTING_STEPS):
        mass = normalised(source.mass * factors) * features_of.feature_mass[..., None]
        reached = mass.reshape(-1, len(priors)).sum(axis=0)
        if np.abs(reached - priors).max() < 1e-13:
            return Law(source.features, mass, source.label)
        factors = normalised(factors * ratio(priors, reached))
    raise InputError(
        "No law with those features and priors lies within the source's support, which rules some classes out for "
        "some features. Choose priors nearer to the source's."
    )
