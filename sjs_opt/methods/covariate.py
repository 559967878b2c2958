"""Covariate shift: the class rates stay as they are, and only the cells' shares move."""

import numpy as np

from sjs_opt.arrays import Floats
from sjs_opt.methods.published import Rates
from sjs_opt.methods.subcells import simplex_faces
from sjs_opt.options import Options
from sjs_opt.rows.cells import Cells
from sjs_opt.rows.sides import Sides
from sjs_opt.rows.target import Target
from sjs_opt.solvers import LeastSquares, solve


def changes(classes: int) -> Floats:
    """All of a cell's weights move together."""
    return np.ones((classes, 1))


def rates(sides: Sides, target: Target, cells: Cells, options: Options) -> Rates:
    """q = s, posed like the other problems so that every method runs on every solver."""
    classes = sides.source.classes
    present, source_rates = simplex_faces(cells)
    equations = np.tile(np.eye(classes), (cells.size, 1))
    cell = np.repeat(np.arange(cells.size), classes)
    problems = LeastSquares(equations, source_rates.ravel(), cell, present, source_rates)
    solution = solve(problems, options.solver, options.solver_options)
    return Rates(problems, solution, np.empty((len(sides.source), 0)))
