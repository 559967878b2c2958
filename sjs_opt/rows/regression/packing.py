"""Several features' levels in one code, so that one pass over the rows serves them all.

Sums by pairs of levels gain most: three features to a code leave a ninth of the pairs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sjs_opt.arrays import Floats, Ints

# A table of sums must stay in the processor's cache, and be quicker to read than the rows were.
MOST_ENTRIES = 2**15 - 1
ROWS_PER_ENTRY = 4


@dataclass(frozen=True)
class Pack:
    members: tuple[int, ...]  # positions among the columns, the first in the code's highest place
    size: int
    code: Ints  # (rows,)
    scale: Floats | None = None  # (rows,) ones if None

    def scaled(self, values: Floats) -> Floats:
        return values if self.scale is None else values * self.scale

    def take(self, rows: Ints | slice) -> "Pack":
        return Pack(self.members, self.size, self.code[rows], None if self.scale is None else self.scale[rows])


def pack(columns: Sequence[Ints], sizes: Sequence[int], rows: float, crossed: int) -> list[Pack]:
    """Packs small enough that any `crossed` of them make a table worth filling from `rows`."""
    most = min(rows / ROWS_PER_ENTRY, MOST_ENTRIES) ** (1 / crossed)
    packs: list[Pack] = []
    for member in sorted(range(len(columns)), key=lambda member: -sizes[member]):
        new = Pack((member,), sizes[member], columns[member])
        place = next((place for place, joined in enumerate(packs) if joined.size * new.size <= most), None)
        if place is None:
            packs.append(new)
        else:
            packs[place] = crossing(packs[place], new)
    return packs


def crossing(first: Pack, second: Pack) -> Pack:
    return Pack(first.members + second.members, first.size * second.size, pair_codes(first, second))


def add_by_code(sums: Floats, code: Ints, values: Floats) -> None:
    # Quicker than bincount, but only with NumPy's own dtype object: with an unpickled one it is 30 times slower.
    np.add.at(sums, code, values.astype(float, copy=False).view(float))


def pair_codes(first: Pack, second: Pack) -> Ints:
    """Narrow codes stay narrow where they fit, since a wide table has many."""
    needed = np.int16 if first.size * second.size <= MOST_ENTRIES else np.intp
    codes = np.multiply(first.code, second.size, dtype=np.result_type(first.code, second.code, needed))
    codes += second.code
    return codes
