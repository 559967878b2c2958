"""The evidence that further features shifted, given some that did: a score test turned into a Bayes factor."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats, Ints, group_sums, times
from sjs_opt.methods.auto.hierarchy import share_keeping
from sjs_opt.methods.auto.moments import integrate
from sjs_opt.methods.auto.pilot import pilot_of
from sjs_opt.methods.auto.tuning import TUNING
from sjs_opt.rows.cells import FeatureSet, renumber
from sjs_opt.rows.sides import Sides

# With more classes, only the directions in which the posteriors vary most are tested.
MOST_DIRECTIONS = 10
ENTRIES_AT_ONCE = 500_000


@dataclass(frozen=True)
class _Children:
    """The cells, with rows, of one refinement."""

    parent: Ints
    sums: Floats
    ranks: Floats | None  # of their levels, where one numeric feature was added


class Refinements:
    """Scores any refinement of one set's cells, on the same rows and from the same starting weights."""

    def __init__(self, sides: Sides, features: FeatureSet) -> None:
        pilot = pilot_of(sides, features)
        self.sides, self.cell, self.parents = sides, pilot.cell, pilot.cells.size
        scores, roots = pilot.comparison.relative()
        basis = _directions(roots, sides.changes)
        scores, roots = scores @ basis, roots @ basis
        self.rank = basis.shape[1]
        self.upper = np.triu_indices(self.rank)
        self.terms = np.hstack([scores, roots[:, self.upper[0]] * roots[:, self.upper[1]]])
        self.together = basis.sum(axis=0)
        together = np.outer(self.together, self.together)
        self.shapes = [together] if self.rank == 1 else [together, np.eye(self.rank)]
        self.parent_effect = TUNING.free_size**2 * self.shapes[-1]
        self.parent_sums = self._unpack(group_sums(self.cell, self.terms, self.parents))
        self.baseline = integrate(*self.parent_sums, self.parent_effect).log_evidence.sum()

    def log_bayes_factors(self, additions: Sequence[FeatureSet]) -> list[float]:
        """For each set of added features, against adding none."""
        factors: list[float] = []
        pending: list[_Children] = []
        entries = 0
        for number, added in enumerate(additions):
            pending.append(self._children(added))
            entries += (len(pending[-1].parent) + 4 * self.parents) * self.rank**2
            if entries > ENTRIES_AT_ONCE or number == len(additions) - 1:
                evidence = self._free_effects(pending)
                if ordered := [place for place, children in enumerate(pending) if children.ranks is not None]:
                    trends = self._trends([pending[place] for place in ordered])
                    evidence[ordered] = np.logaddexp(evidence[ordered], trends) - np.log(2)
                factors.extend(special.logsumexp(evidence, axis=1) - np.log(evidence.shape[1]) - self.baseline)
                pending, entries = [], 0
        return factors

    def _children(self, added: FeatureSet) -> _Children:
        child, parent = self.cell, np.arange(self.parents)
        for feature in added:
            width = self.sides.widths[feature]
            child = child * width + self.sides.codes[:, feature]
            if len(parent) * width <= len(child):
                distinct: Ints = np.arange(len(parent) * width)
            else:
                distinct, child = renumber(child)
            parent = parent[distinct // width]
        sums = group_sums(child, self.terms, len(parent))
        filled = sums[:, self.rank] > 0
        levels = self.sides.levels[added[0]]
        if len(added) > 1 or levels.ranks is None or levels.size < 3:
            return _Children(parent[filled], sums[filled], None)
        return _Children(parent[filled], sums[filled], levels.ranks[distinct[filled] % width])

    def _free_effects(self, candidates: list[_Children]) -> Floats:
        """Log evidence (candidates, effects), if each new cell departs from its parent on its own."""
        owner, size = self._owners(candidates), len(candidates) * self.parents
        score, information = self._unpack(np.concatenate([children.sums for children in candidates]))
        children = integrate(score, information, self._effects(information))
        score, information, evidence = (
            group_sums(owner, np.moveaxis(part, 0, 1), size)
            for part in (children.score, children.information, children.log_evidence)
        )
        evidence = evidence + integrate(score, information, self.parent_effect).log_evidence
        return evidence.reshape(len(candidates), self.parents, -1).sum(axis=1)

    def _trends(self, candidates: list[_Children]) -> Floats:
        """The same, if the departures follow the feature's rank: a smooth shift spends fewer parameters."""
        owner, size = self._owners(candidates), len(candidates) * self.parents
        ranks = np.concatenate([children.ranks for children in candidates])[:, None]
        sums = np.concatenate([children.sums for children in candidates])
        score, cross = self._unpack(group_sums(owner, sums * ranks, size))
        _, information = self._unpack(group_sums(owner, sums * ranks**2, size))
        parents = integrate(*self.parent_sums, self.parent_effect)
        carried = cross @ np.tile(self.parent_effect @ parents.damping, (len(candidates), 1, 1))
        score = score - times(carried, np.tile(self.parent_sums[0], (len(candidates), 1)))
        evidence = integrate(score, information - carried @ cross, self._effects(information)).log_evidence.T
        return self.baseline + evidence.reshape(len(candidates), self.parents, -1).sum(axis=1)

    def _effects(self, information: Floats) -> Floats:
        """(effects, cells, rank, rank): prior covariances of a change in a cell's share, its rates, or both."""
        shapes = [np.broadcast_to(shape, information.shape) for shape in self.shapes]
        if self.rank > 1:
            keep = share_keeping(self.together, information)
            shapes.append(keep @ keep.swapaxes(1, 2))
        return np.array([size**2 * shape for shape in shapes for size in TUNING.effect_sizes])

    def _owners(self, candidates: list[_Children]) -> Ints:
        return np.concatenate([number * self.parents + children.parent for number, children in enumerate(candidates)])

    def _unpack(self, sums: Floats) -> tuple[Floats, Floats]:
        information = np.empty((len(sums), self.rank, self.rank))
        information[:, self.upper[0], self.upper[1]] = sums[:, self.rank :]
        information[:, self.upper[1], self.upper[0]] = sums[:, self.rank :]
        return sums[:, : self.rank], information


def _directions(roots: Floats, changes: Floats) -> Floats:
    """An orthonormal basis for changes of a cell's weights. It always spans the change that all classes share."""
    classes = roots.shape[1]
    together = np.full((classes, 1), classes**-0.5)
    if changes.shape[1] == 1:
        return together
    apart = np.eye(classes) - 1 / classes
    _, vectors = np.linalg.eigh(apart @ (roots.T @ roots) @ apart - together @ together.T)
    return np.hstack([together, vectors[:, 1:][:, 1 - MOST_DIRECTIONS :]])
