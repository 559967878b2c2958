"""SEES-d, Tasche (2024), eqs. (41) and (43): least squares on each cell's sub-cells."""

from sjs_opt.arrays import row_sums
from sjs_opt.methods.identification import smallest_singular_values
from sjs_opt.methods.published import Rates
from sjs_opt.methods.subcells import SubCells, cut_subcells, simplex_faces
from sjs_opt.options import Options
from sjs_opt.rows.cells import Cells
from sjs_opt.rows.rows import Rows
from sjs_opt.rows.sides import Sides
from sjs_opt.rows.target import Target
from sjs_opt.solvers import solve


def rates(sides: Sides, target: Target, cells: Cells, options: Options) -> Rates:
    further = sides.named(options.subcells)
    subcells = cut_subcells(sides.source, cells, further, by_prediction=bool(further))
    return rates_on(subcells, sides.source, target, options)


def rates_on(subcells: SubCells, source: Rows, target: Target, options: Options) -> Rates:
    (present, _), cell = simplex_faces(subcells.cells), subcells.cells.source_cell
    solution = solve(subcells.problems(*target.total(subcells.count)), options.solver, options.solver_options)
    instruments = subcells.matrix[subcells.assign(source)]
    # The rates sum to one, so only differences between the classes' equations bind.
    instruments = (instruments - (row_sums(instruments) / present.sum(axis=1)[cell])[:, None]) * present[cell]
    return Rates(solution, instruments, smallest_singular_values(subcells.matrix, subcells.cell, present))
