"""Rounds of labelling. A later one multiplies every row's first chance by one factor, up to a chance of one.

So a row's first chance and the rounds' factors give its chance in each round, and the sheets need no other record.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from sjs_opt.arrays import Floats, Ints
from sjs_opt.errors import InputError
from sjs_opt.inference.labels.choice import systematic


@dataclass(frozen=True, order=True)
class Round:
    before: int  # the rows of the earlier rounds
    size: int
    factor: float
    run: str  # a hash of the first round's rows

    def reach(self, first_chances: Floats) -> Floats:
        """The chances of being chosen in this round or an earlier one."""
        return np.minimum(self.factor * first_chances, 1)


def first_round(rows: Ints) -> Round:
    return Round(0, len(rows), 1.0, hashlib.blake2b(rows.tobytes(), digest_size=3).hexdigest())


def next_round(last: Round, first_chances: Floats, taken: Sequence[int], size: int, seed: int) -> tuple[Round, Ints]:
    """A systematic draw from the rows that are not `taken`, with the factor under which `size` of them are due."""
    random, is_open = np.random.default_rng([seed, len(taken)]), (first_chances > 0) & (last.reach(first_chances) < 1)
    is_open[taken] = False
    if not is_open.any():
        raise InputError("The earlier sheets hold every row of the target, so there is none left to choose.")
    rows = random.permutation(np.flatnonzero(is_open))
    rows = rows[np.argsort(first_chances[rows], kind="stable")]
    first = first_chances[rows]
    before, factor = last.reach(first), 2 / first.min()

    def chances(factor: float) -> Floats:
        return (np.minimum(factor * first, 1) - before) / (1 - before)

    if size < len(rows):
        factor = brentq(lambda factor: chances(factor).sum() - size, last.factor, factor)
        rows = np.unique(rows[systematic(chances(factor), size, random)])
    return Round(len(taken), len(rows), factor, last.run), rows


def label_chances(first_chances: Floats, done: dict[Round, int]) -> Floats:
    """Each row's chance of a label, where so many rows of each round have one. The rounds share no row."""
    reached = np.array([each.reach(first_chances) for each in sorted(done)])
    shares = np.array([done[each] / each.size for each in sorted(done)])
    return (shares @ np.diff(reached, axis=0, prepend=0)).round(15).clip(max=1)
