"""The published estimators, without shrinkage, and their sandwich variance."""

from functools import partial

import numpy as np

from sjs_opt.arrays import Bools, Floats, group_products, group_sums, ratio, row_sums
from sjs_opt.cells.partition import Cells, FeatureSet
from sjs_opt.cells.rows import Rows
from sjs_opt.methods.explanation import Correction, Explanation, Spread, sampling_terms
from sjs_opt.methods.identification import blind_cells, posterior_singular_values, smallest_singular_values
from sjs_opt.methods.sees_c import Ratios, solve_sees_c
from sjs_opt.methods.subcells import cut_subcells, simplex_faces
from sjs_opt.posteriors.tilt import matching_factors
from sjs_opt.solvers import LeastSquares, solve
from sjs_opt.target import Target


def explain_named(
    method: str, source: Rows, target: Target, cells: Cells, further: FeatureSet, solver: str
) -> Explanation:
    """`further` are the features that cut SEES-d's sub-cells."""
    assert source.held_out is not None
    cell = cells.source_cell
    present, source_rates = simplex_faces(cells)
    # Only with this do the weights average one, and eqs. (22b) and (42a) give the same priors.
    calibration = matching_factors(source.posteriors, source.counts, cell, cells.source_rows)
    calibration[cells.unseen] = 1

    if method == "covariate":
        # q = s, posed like the others so that every method runs on every solver.
        equations = np.tile(np.eye(source.classes), (cells.size, 1))
        rows = np.repeat(np.arange(cells.size), source.classes)
        solution = solve(LeastSquares(equations, source_rates.ravel(), rows, present, source_rates), solver)
        instruments, singular_values = np.empty((len(source), 0)), None
    elif method == "sees-c":
        ratios = Ratios(cells, calibration)
        solution = solve_sees_c(ratios, target, solver)
        held_out = ratios.of(source.held_out, cell)
        instruments = ratio(held_out, row_sums(held_out * (0.98 * solution.rates + 0.02 * source_rates)[cell])[:, None])
        singular_values = posterior_singular_values(source, cells)
    else:
        subcells = cut_subcells(source, cells, further, by_prediction=method == "confusion" or bool(further))
        solution = solve(subcells.problems(*target.total(subcells.count)), solver)
        instruments = subcells.matrix[subcells.assign(source)]
        # The rates sum to one, so only differences between the classes' equations bind.
        instruments = (instruments - (row_sums(instruments) / present.sum(axis=1)[cell])[:, None]) * present[cell]
        singular_values = smallest_singular_values(subcells.matrix, subcells.cell, present)

    blind, inseparable = np.zeros(cells.size, dtype=bool), None
    if singular_values is not None:
        blind, inseparable = blind_cells(source, cells, singular_values)
    (target_rows,) = target.total(partial(count_cells, cells))
    change = ratio(solution.rates, source_rates)
    growth = ratio(target_rows / target.size, row_sums(cells.source_rows) / source.total)
    weights = (growth[:, None] * change)[cell]
    spread = partial(_sandwich, source, target.size, cells, source.at_label(weights), instruments, ~blind)
    correction = Correction(cells, calibration * change, blind)
    return Explanation(correction, weights, spread, solution, None, inseparable, singular_values)


def count_cells(cells: Cells, rows: Rows) -> list[Floats]:
    return [group_sums(cells.assign(rows.codes), rows.counts, cells.size)]


def _sandwich(
    source: Rows, target_size: float, cells: Cells, weights: Floats, instruments: Floats, known: Bools, values: Floats
) -> Spread:
    """The weights make source and target agree on the instruments, so only what those miss of a value is an error."""
    cell, size = cells.source_cell, cells.size
    terms = sampling_terms(source, weights, target_size)[:, None]
    mass = source.shares * weights
    target_shares = group_sums(cell, mass, size)[:, None]
    values = values - ratio(group_sums(cell, mass[:, None] * values, size), target_shares)[cell]
    by_cell = group_sums(cell, terms * values**2, size)
    if instruments.shape[1]:
        by_label = ratio(source.indicators * source.counts[:, None], cells.source_rows[cell])
        class_means = group_products(cell, by_label, values, size)
        instruments = np.column_stack([np.ones(len(source)), instruments])
        slopes = np.linalg.pinv(group_products(cell, by_label, instruments, size), rcond=1e-10) @ class_means
        for column, slope in zip(instruments.T, slopes.swapaxes(0, 1), strict=True):
            values = values - column[:, None] * slope[cell]
        # However weak the instruments, the rates stay on the simplex.
        most = by_cell + (target_shares * np.ptp(class_means, axis=1)) ** 2 / 4
        by_cell = np.minimum(group_sums(cell, terms * values**2, size), most)
    by_cell = by_cell * known[:, None]
    return Spread.normal(by_cell.sum(axis=0), by_cell)
