"""One estimate's problems, and the expressions of the rates that have been handed out."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import cvxpy as cp
import numpy as np
from cvxpy.lin_ops.lin_utils import ID_COUNTER

from sjs_opt.arrays import Bools, Floats, ratio
from sjs_opt.methods.equations import class_means
from sjs_opt.methods.published import Rates
from sjs_opt.methods.subcells import simplex_faces
from sjs_opt.rows.cells import Cells
from sjs_opt.rows.sides import Sides
from sjs_opt.rows.target import Target
from sjs_opt.solvers.joint import flat
from sjs_opt.solvers.objective import Objective

Tree = TypeVar("Tree", cp.Expression, cp.Constraint)
ERROR = "error (zero)"


@dataclass(frozen=True, eq=False)
class Mean:
    """The target's means of some values, as `rates @ slopes + error`.

    The error is a parameter that stays zero. Bounds put in its place whatever else could move the means: the tables'
    sampling noise, rows unlike any in the source, and a failure of sparse joint shift.
    """

    values: Floats  # (source rows, means)
    slopes: Floats  # (cells * classes, means)
    error: cp.Parameter  # (means,)
    # The least and most that a value could be on rows unlike the source's; None if the label sets it.
    limits: tuple[float, float] | None


@dataclass(frozen=True, eq=False)
class Setting:
    """Its arrays by cell leave out the cell of rows unlike the source's, unless the target has such rows."""

    sides: Sides
    target: Target
    cells: Cells
    method: Rates  # the problems, and their answer without constraints
    all_shares: Floats  # of the target, for each of `cells`
    means: list[Mean] = field(default_factory=list)

    def __getstate__(self) -> tuple[dict[str, Any], int]:
        return vars(self), ID_COUNTER.count

    def __setstate__(self, state: tuple[dict[str, Any], int]) -> None:
        """cvxpy tells variables apart by a counter, which in another process must not give out these numbers again."""
        vars(self).update(state[0])
        ID_COUNTER.count = max(ID_COUNTER.count, state[1])

    @property
    def size(self) -> int:
        return self.cells.size - int(self.all_shares[-1] == 0)

    @property
    def shares(self) -> Floats:
        return self.all_shares[: self.size]

    @property
    def allowed(self) -> Bools:
        return simplex_faces(self.cells)[0][: self.size]

    @property
    def unconstrained(self) -> Floats:
        return self.method.solution.rates[: self.size]

    @cached_property
    def blind(self) -> Bools:
        """For each of `cells`, whether it fails the rank condition."""
        return self.method.blind_cells(self.sides.source, self.cells)[0]

    @cached_property
    def rates(self) -> cp.Variable:
        return cp.Variable(self.allowed.shape, name="rates")

    @cached_property
    def joint(self) -> Objective:
        return self.objective(self.shares)

    def objective(self, weights: Floats) -> Objective:
        problems = self.method.problems
        listed = replace(problems, allowed=self.allowed, reference=problems.reference[: self.size])
        return Objective.of(listed, weights)

    def with_every_cell(self, rates: Floats) -> Floats:
        return np.vstack([rates, self.method.solution.rates[self.size :]])

    def slopes(self, values: Floats) -> Floats:
        """Tasche (2024), eq. (42a), for any values (source rows, means): (cells * classes, means)."""
        means = class_means(self.sides.source, self.cells, values)[: self.size]
        return (self.shares[:, None, None] * means).reshape(-1, values.shape[1])

    def mean(self, values: Floats, limits: tuple[float, float] | None) -> cp.Expression:
        mean = Mean(values, self.slopes(values), _zeros(values.shape[1:]), limits)
        self.means.append(mean)
        return flat(self.rates) @ mean.slopes + mean.error

    @cached_property
    def weight_per_rate(self) -> Floats:
        """Scaled so that the weights average one on the source."""
        source_shares = self.cells.source_rows[: self.size] / self.sides.source.total
        return ratio(ratio(self.shares, 1 - self.all_shares[-1])[:, None], source_shares)

    @cached_property
    def weight_error(self) -> cp.Parameter:
        return _zeros(self.allowed.shape)

    def means_in(self, trees: list[cp.Expression | cp.Constraint]) -> list[Mean]:
        used = {id(parameter) for tree in trees for parameter in tree.parameters()}
        return [mean for mean in self.means if id(mean.error) in used]


def substituted(tree: Tree, leaves: dict[Any, cp.Expression]) -> Tree:
    """A copy of an expression or constraint, with these expressions in place of those variables or parameters."""
    return tree.tree_copy({id(leaf): value for leaf, value in leaves.items()})


def frozen(constraint: cp.Constraint) -> cp.Constraint:
    """A copy with the present values of the user's parameters, which may change while a result lives on."""
    theirs = (leaf for leaf in constraint.parameters() if leaf.name() != ERROR)
    return substituted(constraint, {leaf: cp.Constant(np.copy(leaf.value)) for leaf in theirs})


def _zeros(shape: tuple[int, ...]) -> cp.Parameter:
    return cp.Parameter(shape, name=ERROR, value=np.zeros(shape))
