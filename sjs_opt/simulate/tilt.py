"""The importance weight w(x, y) that turns a source law into a target law."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import pandas as pd
from scipy.special import softmax

from sjs_opt.arrays import Floats
from sjs_opt.errors import InputError, suggestion

KINDS = ("none", "label", "covariate", "joint", "diffuse", "factorizable")
FEW_VALUES = 12  # a numeric column with more is tilted smoothly, along its ranks
SPREAD = 0.6  # the standard deviation of log w over the source, at strength 1
CLIP = 1.75  # in standard deviations; a bounded weight lets rejection draw the target exactly


class Effect:
    """A random function of one feature, with `width` outputs of mean 0 and mean square 1 over `reference`."""

    def __init__(self, reference: pd.Series, width: int, rng: np.random.Generator) -> None:
        self.name = reference.name
        self.smooth = pd.api.types.is_numeric_dtype(reference) and reference.nunique() > FEW_VALUES
        if self.smooth:
            self.values = np.sort(reference.dropna().to_numpy(float))
        else:
            self.values = np.unique(reference.astype(str).fillna("").to_numpy(str))
        self.table = rng.normal(size=(2 if self.smooth else len(self.values), width))
        if width > 1:
            # Taking out what all classes share leaves a true interaction with the label.
            self.table -= self.table.mean(axis=1, keepdims=True)
        self.table -= self._at(reference).mean(axis=0)
        size = np.sqrt(np.mean(self._at(reference) ** 2))
        self.table /= size if size > 1e-12 else np.inf

    def __call__(self, table: pd.DataFrame) -> Floats:
        return self._at(table[self.name])

    def _at(self, column: pd.Series) -> Floats:
        if not self.smooth:
            codes, names = pd.factorize(column, use_na_sentinel=False)
            return self.table[pd.Index(self.values).get_indexer(pd.Series(names).astype(str).fillna(""))[codes]]
        numbers = column.to_numpy(float, na_value=np.nan)
        rank = np.where(np.isnan(numbers), 0.5, np.searchsorted(self.values, numbers) / len(self.values))
        return np.column_stack([1 - rank, rank]) @ self.table


class Tilt:
    """A random weight of a given kind: a sparse part in the label and `shifted`, times a diffuse part.

    The diffuse part is a function of all features together and not of the label, so no small set explains it.
    """

    def __init__(
        self,
        reference: pd.DataFrame,
        label: str,
        features: Sequence[str],
        kind: str,
        shifted: int | Sequence[str],
        strength: float,
        diffuse: float,
        rng: np.random.Generator,
    ) -> None:
        if kind not in KINDS:
            raise InputError(f"Unknown kind of shift {kind!r}. {suggestion(kind, KINDS)}")
        if kind == "factorizable":
            raise InputError("A factorizable shift needs the source's true posteriors, so only `synthetic` makes one.")
        _check_sizes(strength, diffuse)
        if kind == "diffuse" and diffuse:
            raise InputError("Set the size of a diffuse shift with strength; diffuse adds one to another kind.")
        self.label = label
        self.classes: list[Hashable] = sorted(reference[label].unique(), key=str)
        self.strength = 0.0 if kind in ("none", "diffuse") else strength
        self.diffuse = strength if kind == "diffuse" else diffuse
        self.kind = "diffuse" if self.diffuse else kind if self.strength else "none"
        has_features = kind in ("covariate", "joint") and self.strength
        self.shifted = _choose(reference, features, shifted, rng) if has_features else ()

        width = len(self.classes)
        self._class_effect = rng.permutation(np.linspace(-1, 1, width)) * (kind != "covariate")
        self._mixes = [Effect(reference[name], 1, rng) for name in self.shifted]
        self._rates = [Effect(reference[name], width, rng) for name in self.shifted if kind == "joint"]
        self._drifts = [Effect(reference[name], 1, rng) for name in features if self.diffuse]
        parts = self._parts(reference)
        self._centres = parts.mean(axis=0)
        self._scales = parts.std(axis=0).clip(1e-12)
        self._log_bound = SPREAD * CLIP * (self.strength + self.diffuse)

    def __call__(self, table: pd.DataFrame) -> Floats:
        """The weight of each labelled row, up to a constant and at most 1: its chance to enter the target."""
        return np.exp(self._log_weight(table) - self._log_bound)

    def _log_weight(self, table: pd.DataFrame) -> Floats:
        standard = ((self._parts(table) - self._centres) / self._scales).clip(-CLIP, CLIP)
        return SPREAD * standard @ np.array([self.strength, self.diffuse])

    def _parts(self, table: pd.DataFrame) -> Floats:
        rows = np.arange(len(table))
        labels = pd.Index(self.classes).get_indexer(table[self.label])
        mixes = [effect(table)[:, 0] for effect in self._mixes]
        rates = [effect(table)[rows, labels] for effect in self._rates]
        main = rates or mixes
        sparse = 0.7 * self._class_effect[labels] + sum(main) + (0.5 * sum(mixes) if rates else 0)
        if len(main) > 1:
            sparse += 0.5 * np.prod(main, axis=0)
        drift = sum((effect(table)[:, 0] for effect in self._drifts), np.zeros(len(table)))
        return np.column_stack([sparse, drift])


class FactorizableTilt:
    """The weight b(y) / Σ_k b(k) P(k | x): a factorizable joint shift that keeps the law of the features.

    The priors move, and nothing in the target's features or scores shows it (Tasche 2024, section 5.2).
    """

    shifted: tuple[str, ...] = ()

    def __init__(
        self,
        log_joint: Callable[[pd.DataFrame], Floats],
        label: str,
        classes: int,
        strength: float,
        diffuse: float,
        rng: np.random.Generator,
    ) -> None:
        _check_sizes(strength, diffuse)
        if diffuse:
            raise InputError("A factorizable shift keeps the law of the features, so it takes no diffuse part.")
        self.kind = "factorizable" if strength else "none"
        self._log_joint = log_joint
        self._label = label
        self._factors = np.exp(SPREAD * strength * rng.permutation(np.linspace(-1, 1, classes)))

    def __call__(self, table: pd.DataFrame) -> Floats:
        """As for `Tilt`."""
        weights = self._factors[table[self._label]] / (softmax(self._log_joint(table), axis=1) @ self._factors)
        return weights * self._factors.min() / self._factors.max()


def _check_sizes(strength: float, diffuse: float) -> None:
    if not (0 <= strength <= 4 and 0 <= diffuse <= 4):
        raise InputError(f"strength and diffuse must lie between 0 and 4, not {strength} and {diffuse}.")


def _choose(
    reference: pd.DataFrame, features: Sequence[str], shifted: int | Sequence[str], rng: np.random.Generator
) -> tuple[str, ...]:
    """The named features, or that many at random among those with a few well-filled levels."""
    if not isinstance(shifted, int):
        names = (shifted,) if isinstance(shifted, str) else tuple(dict.fromkeys(shifted))
        for name in names:
            if name not in features:
                raise InputError(f"shifted names {name!r}, which is not a feature. {suggestion(name, features)}")
        if not names:
            raise InputError("This kind of shift needs at least one feature in shifted.")
        return names
    shares = {name: reference[name].value_counts(normalize=True, dropna=False) for name in features}
    suitable = [name for name, share in shares.items() if len(share) <= FEW_VALUES and share.max() <= 0.9]
    if not 1 <= shifted <= len(suitable):
        raise InputError(
            f"Cannot choose {shifted} shifted features: {len(suitable)} have 2 to {FEW_VALUES} well-filled levels. "
            "Name the columns in shifted instead."
        )
    return tuple(suitable[index] for index in sorted(rng.choice(len(suitable), shifted, replace=False)))
