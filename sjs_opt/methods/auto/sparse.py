"""The default method for one set of cells: the efficient moment equations, shrunk by the evidence."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sjs_opt.arrays import (
    CACHED_ROWS,
    Bools,
    Floats,
    blocks,
    group_products,
    group_sums,
    normalised,
    row_sums,
    scaled,
    times,
)
from sjs_opt.arrays.threads import side_by_side
from sjs_opt.methods.auto.hierarchy import Hypothesis, Scales, grid, open_grid, sharpened, weigh
from sjs_opt.methods.auto.moments import Sizes, compare
from sjs_opt.methods.auto.pilot import pilot_of, refitted
from sjs_opt.methods.explanation import Correction, Explanation, Spread, sampling_terms
from sjs_opt.methods.identification import blind_cells, posterior_singular_values
from sjs_opt.methods.open_rates import OpenRates
from sjs_opt.options import Options
from sjs_opt.rows.cells import Cells, FeatureSet
from sjs_opt.rows.reading import Reading
from sjs_opt.rows.rows import Rows
from sjs_opt.rows.sides import Sides
from sjs_opt.rows.target import Target
from sjs_opt.solvers import Solution, solve
from sjs_opt.solvers.quadratic import as_least_squares

# About the mean of a half-normal law: what is left of a weight whose estimate is zero.
LEAST_DEVIATIONS = 0.7
REFITS = 2


@dataclass(frozen=True)
class Evidence:
    """All that the target says about one set's weights."""

    cells: Cells
    scales: Scales
    pilot_weights: Floats  # (cells, classes)
    score: Floats  # (cells, classes) at weights of one
    information: Floats  # (cells, classes, classes)
    hypotheses: list[Hypothesis]
    shrink: bool


def evidence_of(sides: Sides, target: Target, features: FeatureSet, shrink: bool) -> Evidence:
    return sides.once(("evidence", features, shrink), lambda: _gather_evidence(sides, target, features, shrink))


def _gather_evidence(sides: Sides, target: Target, features: FeatureSet, shrink: bool) -> Evidence:
    pilot = pilot_of(sides, features)
    for _ in range(REFITS if shrink and features else 0):
        pilot = refitted(sides.source, sides.target, pilot)
    cells, weights, comparison = pilot.cells, pilot.weights, pilot.comparison
    sizes = Sizes(sides.source.total, target.size)
    if target.sampled:
        unseen = np.flatnonzero(pilot.cell == cells.unseen)
        comparison = compare(sides.source, sides.target, comparison.weights, sizes, unseen)
    score, information = comparison.by_cell(pilot.cell, cells.size)
    if target.sampled:
        (all_rows,) = target.total(partial(_target_side, sides.reading, cells, weights, sizes))
        score = all_rows + group_sums(cells.source_cell, comparison.scores[: len(sides.source)], cells.size)
        score[cells.unseen] = 0
    score = score + times(information, weights - 1)
    hypotheses = weigh(score, information, pilot.scales, grid(bool(features), shrink))
    return Evidence(cells, pilot.scales, weights, score, information, hypotheses, shrink)


def explain_sparse(sides: Sides, target: Target, features: FeatureSet, options: Options) -> Explanation:
    source, evidence = sides.source, evidence_of(sides, target, features, "shrinkage" not in options.without)
    cells = evidence.cells
    table, solution = _solve_cells(source, evidence, options)
    singular_values = posterior_singular_values(source, cells)
    blind, inseparable = blind_cells(source, cells, singular_values)
    prior = open_grid(bool(features), evidence.shrink)
    unshrunk = replace(evidence, hypotheses=weigh(evidence.score, evidence.information, evidence.scales, prior))
    correction = Correction(cells, table, blind, reading=sides.reading)
    return Explanation(
        correction,
        table[cells.source_cell],
        partial(_spread, source, target.size, unshrunk, table, ~blind),
        solution,
        residual_share=1.0,
        inseparable=inseparable,
        singular_values=singular_values,
        features=features,
        source=source,
        open_rates=OpenRates.of(sides, correction, options.level),
    )


def _target_side(reading: Reading | None, cells: Cells, weights: Floats, sizes: Sizes, rows: Rows) -> list[Floats]:
    cell = cells.assign(rows.codes)
    instruments = sizes.instruments(reading(rows) if reading else rows.posteriors, weights[cell])
    return [group_sums(cell, instruments * rows.counts[:, None], cells.size) / sizes.target]


def _solve_cells(source: Rows, evidence: Evidence, options: Options) -> tuple[Floats, Solution]:
    """Each cell's posterior is a quadratic in its class rates, to be minimised on the simplex."""
    cells, hypotheses = evidence.cells, evidence.hypotheses
    probabilities = sharpened(np.array([hypothesis.probability for hypothesis in hypotheses]))
    mean = np.tensordot(probabilities, [hypothesis.weights for hypothesis in hypotheses], 1)
    common = probabilities @ np.array([hypothesis.common for hypothesis in hypotheses])
    curvature = evidence.information + np.eye(source.classes) / evidence.scales.mix[:, None, None] ** 2
    slope = times(curvature, mean)

    # The weights are a cell's growth times q / s. The growth is set first, which leaves q on the simplex.
    rates = normalised(normalised(cells.source_rows) + 1e-4)
    unit = np.maximum(row_sums(rates * mean), 1e-6)[:, None] / rates
    everywhere = np.ones(rates.shape, dtype=bool)
    problems = as_least_squares(curvature * unit[:, :, None] * unit[:, None, :], slope * unit, everywhere, rates)
    solution = solve(problems, options.solver, options.solver_options)
    table = solution.rates * unit
    table[cells.unseen] = np.maximum(common, 0)
    # A weight of zero would claim certainty that a class is gone, and make its posteriors zero.
    deviations = np.sqrt(np.tensordot(probabilities, [hypothesis.weight_variances for hypothesis in hypotheses], 1))
    least = np.clip(LEAST_DEVIATIONS * deviations, 1e-12, 0.1 * evidence.scales.mix[:, None])
    return np.maximum(table, least), solution


def _spread(
    source: Rows, target_size: float, evidence: Evidence, table: Floats, known: Bools, residuals: Floats
) -> Spread:
    """The posterior of the weights carried to each quantity, plus the noise of both tables' labels."""
    cells, cell = evidence.cells, evidence.cells.source_cell
    probabilities = np.array([hypothesis.probability for hypothesis in evidence.hypotheses])
    # The noise grows with the weights, and shrinkage must not hide it.
    unshrunk = np.tensordot(probabilities, [hypothesis.weights for hypothesis in evidence.hypotheses], 1)
    largest = np.clip(unshrunk, table, 2 * np.maximum(table, evidence.pilot_weights))
    terms = sampling_terms(source, source.at_label(largest.take(cell, axis=0)), target_size)
    # The same rows set the weights and the residuals, so the two errors are correlated.
    weights = evidence.pilot_weights.take(cell, axis=0)
    instruments = Sizes(source.total, target_size).instruments(source.posteriors, weights)
    by_row = np.hstack([scaled(source.indicators, source.shares), scaled(instruments, -terms)])

    def sums(rows: slice) -> Floats:
        squares = group_products(cell[rows], terms[rows, None], residuals[rows] ** 2, cells.size)
        return np.hstack([group_products(cell[rows], by_row[rows], residuals[rows], cells.size), squares])

    # In blocks that stay in the cache, unless the cells' sums would outweigh them.
    parts = blocks(len(cell), max(CACHED_ROWS // 2, 64 * cells.size * source.classes))
    summed = np.add.reduce(side_by_side(sums, parts, len(cell))) * known[:, None, None]
    (gradients, shared), noise = np.hsplit(summed[:, :-1], 2), summed[:, -1]

    def variance(hypothesis: Hypothesis, summed: bool) -> Floats:
        of_labels = noise.sum(axis=0) if summed else noise
        left = np.maximum(of_labels - hypothesis.variance(shared, summed), 0)
        return hypothesis.variance(gradients + shared, summed) + left

    offsets, variances, by_cell = [], [], np.zeros_like(noise)
    for hypothesis in evidence.hypotheses:
        moved = np.einsum("cy,cyq->cq", hypothesis.weights - table, gradients)
        offsets.append(moved.sum(axis=0))
        variances.append(variance(hypothesis, summed=True))
        by_cell += hypothesis.probability * (moved**2 + variance(hypothesis, summed=False))
    return Spread(probabilities, np.array(offsets), np.array(variances), by_cell)
