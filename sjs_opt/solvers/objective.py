"""All cells' problems as one objective, in arrays. `conic.loss` writes it for cvxpy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from sjs_opt.arrays import Bools, Floats, Ints, group_products, group_sums, ratio, row_sums
from sjs_opt.solvers.problems import Distances, LeastSquares, Likelihood, Problems


@dataclass(frozen=True)
class Objective:
    """A weighted sum over rows of a loss between `matrix @ rates[cell]`, the fitted value, and `observed`."""

    loss: str  # "likelihood", "squares", "absolute" or "hellinger"
    matrix: Floats  # (rows, classes)
    observed: Floats  # (rows,) for a likelihood, the row's share of its cell
    weights: Floats  # (rows,) that of the row's cell
    cell: Ints
    allowed: Bools  # (cells, classes)
    reference: Floats

    @staticmethod
    def of(problems: Problems | Distances, weights: Floats) -> "Objective":
        """`weights` has one entry per cell; a cell of weight zero is left out. Equal likelihood rows are merged."""
        kept = np.isin(problems.cell, np.flatnonzero(weights))
        cell: Ints
        if isinstance(problems, Likelihood):
            ratios = problems.ratios * problems.allowed[problems.cell]
            kept &= (problems.counts > 0) & (row_sums(ratios) > 0)
            distinct, position = np.unique(np.column_stack([problems.cell, ratios])[kept], axis=0, return_inverse=True)
            loss, cell, matrix = "likelihood", distinct[:, 0].astype(np.intp), distinct[:, 1:]
            counts = group_sums(position.ravel(), problems.counts[kept], len(cell))
            observed = counts / group_sums(cell, counts, len(weights))[cell]
        else:
            loss = "squares" if isinstance(problems, LeastSquares) else problems.distance
            cell, matrix, observed = problems.cell[kept], problems.matrix[kept], problems.observed[kept]
        return Objective(loss, matrix, observed, weights[cell], cell, problems.allowed, problems.reference)

    @cached_property
    def design(self) -> sparse.csr_array:
        """Takes the rates, flattened cell by cell, to the fitted values."""
        return by_cell(self.matrix, self.cell, len(self.allowed))

    def fitted(self, rates: Floats) -> Floats:
        return row_sums(self.matrix * rates[self.cell])

    def derivatives(self, rates: Floats) -> tuple[Floats, Floats]:
        """The gradient (cells, classes) and the Hessian (cells, classes, classes) of a smooth loss."""
        fitted, cells = self.fitted(rates), len(rates)
        if self.loss == "squares":
            first, second = 2 * (fitted - self.observed), np.full(len(fitted), 2.0)
        elif self.loss == "likelihood":
            first, second = -ratio(self.observed, fitted), ratio(self.observed, fitted**2)
        else:
            root = np.sqrt(ratio(self.observed, fitted))
            first, second = 1 - root, ratio(root, 2 * fitted)
        gradient = group_sums(self.cell, self.matrix * (self.weights * first)[:, None], cells)
        return gradient, group_products(self.cell, self.matrix * (self.weights * second)[:, None], self.matrix, cells)


def by_cell(matrix: Floats, cell: Ints, cells: int) -> sparse.csr_array:
    """`matrix` (rows, classes) with each row moved to its cell's columns: (rows, cells * classes)."""
    rows, classes = matrix.shape
    columns = cell[:, None] * classes + np.arange(classes)
    spread = sparse.csr_array(
        (matrix.flatten(), columns.ravel(), np.arange(rows + 1) * classes), (rows, cells * classes)
    )
    spread.eliminate_zeros()
    return spread
