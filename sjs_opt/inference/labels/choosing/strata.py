"""Strata of like rows, each worth about one label, so that a sample spreads evenly over scores and features."""

from dataclasses import dataclass

import numpy as np

from sjs_opt.arrays import Floats, Ints, group_sums, ratio, row_sums

MOST_LEVELS = 10


@dataclass(frozen=True)
class Strata:
    """A binary tree. At each level, every node has a direction and a cut along it."""

    levels: tuple[tuple[Floats, Floats], ...]

    def assign(self, places: Floats) -> Ints:
        node = np.zeros(len(places), dtype=np.int16)
        for directions, cuts in self.levels:
            node = 2 * node + (np.einsum("ij,ij->i", places, directions.take(node, axis=0)) > cuts[node])
        return node


def cut_strata(places: Floats, chances: Floats) -> Strata:
    """Each node is cut across its widest direction, into halves of equal chance."""
    levels = []
    node = np.zeros(len(places), dtype=np.intp)
    for depth in range(int(np.clip(np.ceil(np.log2(chances.sum())), 0, MOST_LEVELS))):
        nodes = 2**depth
        mass = group_sums(node, chances, 2**depth)
        centred = places - ratio(group_sums(node, places * chances[:, None], nodes), mass[:, None])[node]
        directions = np.ones((nodes, places.shape[1]))
        for _ in range(6):  # the power method
            along = np.einsum("ij,ij->i", centred, directions.take(node, axis=0))
            directions = group_sums(node, centred * (along * chances)[:, None], nodes)
            directions = ratio(directions, np.sqrt(row_sums(directions**2))[:, None])
        along = np.einsum("ij,ij->i", places, directions.take(node, axis=0))
        order = np.lexsort([along, node])
        middles = np.searchsorted(np.cumsum(chances[order]), np.cumsum(mass) - mass / 2).clip(max=len(order) - 1)
        levels.append((directions, cuts := along[order[middles]] + 1e-9))  # rounding must not move the middle row
        node = 2 * node + (along > cuts[node])
    return Strata(tuple(levels))
