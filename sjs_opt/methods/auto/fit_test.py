"""Does a set of features explain the target? Compare it with the reweighted source on everything else."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special

from sjs_opt.arrays import group_products, group_sums, row_sums
from sjs_opt.methods.auto.moments import integrate
from sjs_opt.methods.auto.pilot import pilot_of
from sjs_opt.rows.cells import FeatureSet
from sjs_opt.rows.columns import batches, spread_by_cell
from sjs_opt.rows.sides import Sides

# Standard deviations of a level's relative change in weight, under a drift of all features.
DRIFT_SIZES = np.array([0.04, 0.08, 0.16, 0.32, 0.64])
DRIFT_FEATURES = 25  # in a wider table, the same drift is shared among more features
CELL_VARIANCE = 9.0  # of the set's own weights: so wide that they are as good as free
SCORE_BINS = 5
MOST_BINNED_SCORES = 4
# A direction with less information than this has too few rows for a chi-squared law, or is absorbed by the cells.
LEAST_INFORMATION = 0.3


@dataclass(frozen=True)
class FitTest:
    p_value: float
    log_bayes_factor: float  # for a drift of all the features, on top of the set's own shift


def check_fit(sides: Sides, features: FeatureSet) -> FitTest:
    pilot = pilot_of(sides, features)
    scores, roots = pilot.comparison.relative()
    score, root = row_sums(scores), row_sums(roots)
    scores, roots = scores @ sides.changes, roots @ sides.changes
    rank = scores.shape[1]
    size = pilot.cells.size
    sums = group_sums(pilot.cell, scores, size), group_products(pilot.cell, roots, roots, size)
    cells = integrate(*sums, CELL_VARIANCE * np.eye(rank))
    shared = roots * root[:, None]

    variances = DRIFT_SIZES[:, None] ** 2 * min(1, DRIFT_FEATURES / max(len(sides.features), 1))
    p_values, evidence = [], np.zeros(len(DRIFT_SIZES))
    for number, batch in enumerate(batches(sides.levels, [j for j in sides.features if j not in features])):
        design = sides.drift_columns(batch)
        if number == 0:
            design = design.beside(_score_bins(sides))
        residual, information = design.column_sums(score), design.gram(root**2)
        cross: sparse.csr_array = sum(
            spread_by_cell(shared[rows], pilot.cell[rows], size).T.tocsr() @ own for rows, own in design.blocks
        )
        for start in range(0, size, 500):
            block = slice(start, start + 500)
            own = cross[start * rank : (start + 500) * rank].toarray()
            residual -= own.T @ (CELL_VARIANCE * cells.score[block]).ravel()
            information -= own.T @ (CELL_VARIANCE * cells.damping[block] @ own.reshape(-1, rank, own.shape[1])).reshape(
                own.shape
            )
        values, vectors = np.linalg.eigh(information)
        values, squares = np.maximum(values, 0), (residual @ vectors) ** 2
        if (tested := values > LEAST_INFORMATION).any():
            p_values.append(special.chdtrc(tested.sum(), (squares[tested] / values[tested]).sum()))
        spread = 1 + variances * values
        evidence += row_sums(variances * squares / spread - np.log(spread)) / 2
    # Bonferroni over the batches of a wide table.
    p_value = min(1.0, len(p_values) * min(p_values)) if p_values else 1.0
    return FitTest(float(p_value), float(special.logsumexp(evidence) - np.log(len(DRIFT_SIZES))))


def _score_bins(sides: Sides) -> Callable[[slice], list[sparse.csr_array]]:
    """Columns for bins of the posteriors of the commonest classes."""
    source = sides.source
    priors = (source.shares @ source.posteriors).round(9)
    least = np.sort(priors)[-MOST_BINNED_SCORES - 1] if source.classes > MOST_BINNED_SCORES else -1
    bins: list[Any] = []
    for own in sides.posteriors[:, priors > least].round(9).T:
        wanted = np.arange(1, SCORE_BINS) / SCORE_BINS + 1e-9
        edges = np.quantile(own[: len(source)], wanted, weights=source.counts, method="inverted_cdf")
        bins.append(np.searchsorted(edges, own))
    return lambda rows: [spread_by_cell(np.ones((len(own[rows]), 1)), own[rows], SCORE_BINS) for own in bins]
