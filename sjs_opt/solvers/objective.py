"""All cells' problems as one objective, in arrays. `conic.loss` writes it for cvxpy."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from sjs_opt.arrays import Bools, Floats, Ints, blocks, group_products, group_sums, ratio, row_products, row_sums
from sjs_opt.solvers.problems import AnyProblems, Distances, LeastSquares, SmoothLikelihood

# Rows are crossed with the basis in blocks of about this many numbers.
BLOCK_ENTRIES = 1_000_000


@dataclass(frozen=True)
class Objective:
    """A weighted sum over rows of a loss between `observed` and the fitted value, `matrix` times the row's rates.

    A cell has one row of rates, or with a `basis` one for each of its functions.
    """

    loss: str  # "likelihood", "squares", "absolute" or "hellinger"
    matrix: Floats  # (rows, classes)
    observed: Floats  # (rows,) for a likelihood, the row's share of its cell
    weights: Floats  # (rows,) that of the row's cell
    cell: Ints
    allowed: Bools  # (cells * functions, classes)
    reference: Floats
    basis: Floats | None = None  # (rows, functions)

    @staticmethod
    def of(problems: AnyProblems, weights: Floats) -> "Objective":
        """`weights` has one entry per cell; a cell of weight zero is left out. Equal likelihood rows are merged."""
        kept = np.isin(problems.cell, np.flatnonzero(weights))
        faces = problems.allowed, problems.reference
        if isinstance(problems, LeastSquares | Distances):
            loss = "squares" if isinstance(problems, LeastSquares) else problems.distance
            cell = problems.cell[kept]
            return Objective(loss, problems.matrix[kept], problems.observed[kept], weights[cell], cell, *faces)
        kept &= problems.counts > 0
        basis = None
        if isinstance(problems, SmoothLikelihood):
            cell = problems.cell[kept]
            matrix = problems.ratios[kept]
            counts = problems.counts[kept]
            basis = problems.basis[kept]
        else:
            ratios = problems.ratios * problems.allowed[problems.cell]
            kept &= row_sums(ratios) > 0
            distinct, position = np.unique(np.column_stack([problems.cell, ratios])[kept], axis=0, return_inverse=True)
            cell = distinct[:, 0].astype(np.intp)
            matrix = distinct[:, 1:]
            counts = group_sums(position.ravel(), problems.counts[kept], len(cell))
        shares = counts / group_sums(cell, counts, len(weights))[cell]
        return Objective("likelihood", matrix, shares, weights[cell], cell, *faces, basis)

    @property
    def functions(self) -> int:
        return 1 if self.basis is None else self.basis.shape[1]

    @property
    def cells(self) -> int:
        return len(self.allowed) // self.functions

    @property
    def width(self) -> int:
        """The number of rates in a cell."""
        return self.functions * self.allowed.shape[1]

    @property
    def curved(self) -> bool:
        """Whether a conic solver needs a cone for each row."""
        return self.loss in ("likelihood", "hellinger")

    @cached_property
    def design(self) -> sparse.csr_array:
        """Takes the rates, flattened cell by cell, to the fitted values."""
        return sparse.vstack([by_cell(wide, self.cell[rows], self.cells) for rows, wide in self.pieces()], format="csr")

    def pieces(self) -> Iterator[tuple[slice, Floats]]:
        """Blocks of rows, with their coefficients on their own cell's rates: (rows, width)."""
        for rows in blocks(len(self.cell), max(BLOCK_ENTRIES // self.width, 1)):
            yield rows, self.matrix[rows] if self.basis is None else row_products(self.basis[rows], self.matrix[rows])

    def fitted(self, rates: Floats) -> Floats:
        of_cells = rates.reshape(self.cells, self.width)
        return np.concatenate([row_sums(wide * of_cells[self.cell[rows]]) for rows, wide in self.pieces()])

    def derivatives(self, rates: Floats) -> tuple[Floats, Floats]:
        """The gradient, shaped like `rates`, and the Hessian (cells, width, width) of a smooth loss."""
        first, second = self._loss_derivatives(self.fitted(rates)) * self.weights
        gradient = np.zeros((self.cells, self.width))
        hessian = np.zeros((self.cells, self.width, self.width))
        for rows, wide in self.pieces():
            gradient += group_sums(self.cell[rows], wide * first[rows, None], self.cells)
            hessian += group_products(self.cell[rows], wide * second[rows, None], wide, self.cells)
        return gradient.reshape(rates.shape), hessian

    def _loss_derivatives(self, fitted: Floats) -> Floats:
        """(2, rows): the first and the second derivative in the fitted value."""
        if self.loss == "squares":
            return np.array([2 * (fitted - self.observed), np.full(len(fitted), 2.0)])
        if self.loss == "likelihood":
            return np.array([-ratio(self.observed, fitted), ratio(self.observed, fitted**2)])
        root = np.sqrt(ratio(self.observed, fitted))
        return np.array([1 - root, ratio(root, 2 * fitted)])


def by_cell(matrix: Floats, cell: Ints, cells: int) -> sparse.csr_array:
    """`matrix` (rows, width) with each row moved to its cell's columns: (rows, cells * width)."""
    rows, width = matrix.shape
    columns = cell[:, None] * width + np.arange(width)
    spread = sparse.csr_array((matrix.flatten(), columns.ravel(), np.arange(rows + 1) * width), (rows, cells * width))
    spread.eliminate_zeros()
    return spread
