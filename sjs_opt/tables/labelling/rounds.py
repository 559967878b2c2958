"""Rounds of labelling. No row is drawn twice, and each round raises the chances of having been drawn so far."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sjs_opt.arrays import Floats, Ints


@dataclass(frozen=True, order=True)
class Round:
    """As a key records it. Without a history, each round scales the first one's chances, so no more is needed."""

    before: int  # the rows of the earlier rounds
    size: int
    factor: float
    run: str  # a hash of the first round's rows

    @staticmethod
    def first(rows: Ints) -> "Round":
        return Round(0, len(rows), 1.0, hashlib.blake2b(rows.tobytes(), digest_size=3).hexdigest())

    def reach(self, first_chances: Floats) -> Floats:
        """The chances of being chosen in this round or an earlier one."""
        return np.minimum(self.factor * first_chances, 1)


def label_chances(reaches: Sequence[Floats], shares_done: Sequence[float]) -> Floats:
    """Each row's chance of a label, from its chances up to each round and the share of each round that has one."""
    return (np.array(shares_done) @ np.diff(reaches, axis=0, prepend=0)).round(15).clip(max=1)
