"""Ridge regression whose penalties are learnt from the data, by maximising the evidence."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sjs_opt.arrays import Floats, Ints, ratio

SMALLEST_VARIANCE = 1e-8
BLOCK_ROWS = 5120
MOST_EXACT_BLOCKS = 16


@dataclass(frozen=True)
class Hierarchy:
    """Columns share a prior variance within groups; a family's groups scatter around its own, with heavy tails."""

    group: Ints  # (columns,) -1 where the variance is given, not learnt
    family: Ints  # (groups,)
    tail: float  # degrees of freedom of that scatter


@dataclass(frozen=True)
class Design:
    """A tall matrix in blocks of rows, each small enough for the processor's cache."""

    blocks: tuple[tuple[slice, Any], ...]  # dense or sparse

    @staticmethod
    def build(rows: int, parts: Callable[[slice], list[Any]]) -> "Design":
        """`parts(rows)` gives those rows' columns, as dense or sparse matrices side by side."""
        blocks = []
        for start in range(0, rows, BLOCK_ROWS):
            own = parts(block := slice(start, start + BLOCK_ROWS))
            if any(map(sparse.issparse, own)):
                blocks.append((block, sparse.hstack([_as_sparse(part) for part in own], format="csr")))
            else:
                blocks.append((block, np.hstack(own)))
        return Design(tuple(blocks))

    def beside(self, parts: Callable[[slice], list[Any]]) -> "Design":
        """With further columns."""
        rows = sum(block.shape[0] for _, block in self.blocks)
        return Design.build(rows, lambda own: [self.blocks[own.start // BLOCK_ROWS][1], *parts(own)])

    @property
    def width(self) -> int:
        return self.blocks[0][1].shape[1]

    def times(self, point: Floats) -> Floats:
        return np.concatenate([block @ point for _, block in self.blocks])

    def column_sums(self, weights: Floats) -> Floats:
        return sum((weights[rows] @ block for rows, block in self.blocks), np.zeros(self.width))

    def gram(self, weights: Floats) -> Floats:
        total = np.zeros((self.width, self.width))
        for rows, block in self._dense():
            block *= np.sqrt(weights[rows], dtype=block.dtype)[:, None]
            total += block.T @ block
        return total

    def quadratic_forms(self, matrix: Floats) -> Floats:
        """row · matrix · row, for each row."""
        forms = (np.einsum("ij,ij->i", block @ matrix.astype(block.dtype), block) for _, block in self._dense())
        return np.concatenate(list(forms), dtype=float)

    def _dense(self) -> Iterator[tuple[slice, Floats]]:
        """Each block in turn, in one scratch array. Dense products are many times faster than sparse ones here."""
        # These products only give curvatures, so a tall design can afford single precision, at twice the speed.
        scratch = np.empty(self.blocks[0][1].shape, np.float32 if len(self.blocks) > MOST_EXACT_BLOCKS else float)
        for rows, block in self.blocks:
            dense = scratch[: block.shape[0]]
            if sparse.issparse(block):
                entries = (block.data.astype(dense.dtype, copy=False), block.indices, block.indptr)
                sparse.csr_array(entries, block.shape).toarray(out=dense)
            else:
                dense[:] = block
            yield rows, dense


def _as_sparse(part: Any) -> sparse.csr_array:
    if sparse.issparse(part):
        return part
    rows, width = part.shape
    columns = np.tile(np.arange(width, dtype=np.int32), rows)
    return sparse.csr_array((part.ravel(), columns, np.arange(rows + 1, dtype=np.int32) * width), part.shape)


def posterior(information: Floats, variances: Floats) -> Floats:
    """The coefficients' covariance."""
    scales = np.outer(np.sqrt(variances), np.sqrt(variances))
    # NumPy's LAPACK, not SciPy's: the two bring a pool of threads each, and these fight over the cores.
    return np.linalg.inv(information * scales + np.eye(len(variances))) * scales


def learn_variances(score: Floats, information: Floats, variances: Floats, hierarchy: Hierarchy, rounds: int) -> Floats:
    """MacKay's fixed-point updates, for the log-likelihood score·a - a·information·a / 2."""
    learnt = hierarchy.group >= 0
    group, family, tail = hierarchy.group[learnt], hierarchy.family, hierarchy.tail
    variances = variances.copy()
    own = np.ones(len(family))
    own[group] = variances[learnt]
    common = ratio(np.bincount(family), np.bincount(family, 1 / own), 1.0)
    for _ in range(rounds if len(family) else 0):
        covariance = posterior(information, variances)
        size = np.bincount(group, (covariance @ score)[learnt] ** 2, len(family))
        freedom = np.bincount(group, np.maximum(1 - np.diag(covariance) / variances, 0)[learnt], len(family))
        growth = (np.bincount(family, size / own) + 1e-9) / (np.bincount(family, freedom) + 1e-9)
        common = np.clip(common * np.clip(growth, 0.1, 10), SMALLEST_VARIANCE, 10.0)
        own = np.minimum((size + tail * common[family]) / (freedom + tail), 100.0)
        variances[learnt] = own[group]
    return variances


def ascend(objective: Callable[[Floats], float], point: Floats, step: Floats) -> tuple[Floats, float]:
    """Halve `step` until it does not lower `objective`. Returns the new point and the gain."""
    start = objective(point)
    for _ in range(30):
        gain = objective(point + step) - start
        if gain >= -1e-11 * abs(start):
            return point + step, gain
        step = step / 2
    return point, 0.0
