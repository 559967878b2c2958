"""Rounds of labelling. A later one multiplies every row's first chance by one factor, up to a chance of one.

So a row's first chance and the rounds' factors give its chance in each round, and the sheets need no other record.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from sjs_opt.arrays import Bools, Floats, Ints
from sjs_opt.errors import InputError


@dataclass(frozen=True, order=True)
class Round:
    before: int  # the rows of the earlier rounds
    size: int
    factor: float
    run: str  # a hash of the first round's rows

    def reach(self, first_chances: Floats) -> Floats:
        """The chances of being chosen in this round or an earlier one."""
        return np.minimum(self.factor * first_chances, 1)


def last_round(choice: pd.DataFrame, later_sizes: Sequence[int], seed: int) -> tuple[Round, Ints, Bools]:
    """After `choose_rows` and any later rounds: the last one, its rows, and whether each row is in an earlier one."""
    first, new = choice["chance"].to_numpy(), np.flatnonzero(choice["chosen"])
    last = Round(0, len(new), 1.0, hashlib.blake2b(new.astype("<i8").tobytes(), digest_size=3).hexdigest())
    taken = np.zeros(len(first), bool)
    for size in later_sizes:
        taken[new] = True
        random = np.random.default_rng([seed, last.before])
        rows = random.permutation(np.flatnonzero(~taken & (first > 0) & (last.reach(first) < 1)))
        if not len(rows):
            raise InputError("The earlier sheets hold every row of the target, so there is none left to choose.")
        rows = rows[np.argsort(first[rows], kind="stable")]
        factor, chosen = _top_up(first[rows], last, size, random.random())
        new = rows[chosen]
        last = Round(last.before + last.size, len(new), factor, last.run)
    return last, new, taken


def _top_up(first: Floats, last: Round, size: int, start: float) -> tuple[float, Ints]:
    """The factor under which `size` of these open rows are due, and a systematic draw of them."""
    before, most = last.reach(first), 2 / first.min()
    if size >= len(first):
        return most, np.arange(len(first))

    def chances(factor: float) -> Floats:
        return (np.minimum(factor * first, 1) - before) / (1 - before)

    factor = brentq(lambda factor: chances(factor).sum() - size, last.factor, most)
    steps = np.searchsorted(np.cumsum(chances(factor)), start + np.arange(size))
    return factor, np.unique(np.minimum(steps, len(first) - 1))


def label_chances(first_chances: Floats, done: dict[Round, int]) -> Floats:
    """Each row's chance of a label, where so many rows of each round have one. The rounds share no row."""
    reached = np.array([each.reach(first_chances) for each in sorted(done)])
    shares = np.array([done[each] / each.size for each in sorted(done)])
    return (shares @ np.diff(reached, axis=0, prepend=0)).round(15).clip(max=1)
