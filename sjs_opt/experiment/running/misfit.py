"""Tasche (2024), eq. (21), on exact laws: how well each set of features can explain the target."""

from collections.abc import Collection, Iterable
from itertools import combinations
from math import comb

import numpy as np

from sjs_opt.arrays import group_sums, normalised
from sjs_opt.errors import InputError
from sjs_opt.exact import Law
from sjs_opt.simulate import Pair
from sjs_opt.solvers import Likelihood, solve

TIE = 1e-4  # millinats; closer fits count as equally good
MAX_WORK = 2_000_000  # outcomes times sets of features


class Misfits:
    """The least Kullback–Leibler divergence, in millinats, of the target's feature law from any 𝓕-SJS of the source."""

    def __init__(self, source: Law, target: Law, size: int) -> None:
        self._source = source
        self._observed = target.feature_mass.ravel()
        self._known: dict[frozenset[str], float] = {}
        self.minimiser = min(combinations(source.features, size), key=self.of)

    @classmethod
    def behind(cls, pair: Pair) -> "Misfits | None":
        """For sets as large as the pair's shifted set; None where its laws are unknown, not finite or too large."""
        try:
            laws = pair.population.laws() if pair.population else None
        except InputError:
            return None
        if laws is None or len(laws) * comb(len(pair.features), len(pair.shifted)) > MAX_WORK:
            return None
        shape = [laws[name].nunique() for name in [*pair.features, pair.label]]
        source, target = (
            Law(tuple(pair.features), laws[side].to_numpy().reshape(shape)) for side in ("source", "target")
        )
        return cls(source, target, len(pair.shifted))

    def of(self, features: Iterable[str]) -> float:
        """The minimum of (21) for the cells of `features`."""
        key = frozenset(features)
        if key not in self._known:
            self._known[key] = self._solve(sorted(key))
        return self._known[key]

    def judge(self, features: Collection[str]) -> dict[str, float]:
        """Regret is the misfit beyond the minimiser's. A larger set fits better by its size, so it is not judged."""
        misfit = self.of(features)
        regret = misfit - self.of(self.minimiser)
        judged = {"regret": round(max(regret, 0.0), 6), "missed": int(regret > TIE)}
        return {"misfit": round(misfit, 6)} | (judged if len(features) <= len(self.minimiser) else {})

    def _solve(self, features: list[str]) -> float:
        mass = self._source.mass
        cells = self._source.cell_mass(features)
        numbers = np.arange(cells[..., 0].size).reshape(cells.shape[:-1])
        seen = self._observed > 0
        cell = np.broadcast_to(numbers, mass.shape[:-1]).ravel()[seen]
        observed = self._observed[seen]
        cells = cells.reshape(numbers.size, -1)
        given = mass.reshape(len(seen), -1)[seen] / cells[cell]  # P(x | cell, y)
        rates = solve(Likelihood(given, observed, cell, cells > 0, normalised(cells))).rates
        fitted = group_sums(cell, observed, len(cells))[cell] * (given * rates[cell]).sum(axis=1)
        return max(1000 * float(observed @ np.log(observed / fitted)), 0.0)
