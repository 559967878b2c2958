"""Does a set of features explain the target? Compare it with the reweighted source on everything else."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats, Ints, bin_of, group_products, group_sums, row_sums
from sjs_opt.methods.auto.margins import guessed_from_features
from sjs_opt.methods.auto.moments import integrate
from sjs_opt.methods.auto.pilot import pilot_of
from sjs_opt.methods.auto.tuning import TUNING
from sjs_opt.rows.cells import FeatureSet
from sjs_opt.rows.columns import batches
from sjs_opt.rows.matrix import Design
from sjs_opt.rows.sides import Sides

DRIFT_FEATURES = 25  # in a wider table, the same drift is shared among more features
SCORE_BINS = 5
MOST_SCORED_CLASSES = 4
# A direction with less information than this has too few rows for a chi-squared law, or is absorbed by the cells.
LEAST_INFORMATION = 0.3
CELLS_AT_ONCE = 500


@dataclass(frozen=True)
class FitTest:
    # Each is a chi-squared statistic and its degrees of freedom.
    batches: Floats  # (batches, 2) of the features' levels; the first has the scores' bins too
    scores: Floats  # (2,) of what the features leave open of the scores
    beside_scores: Floats  # (2,) of all the features, given that
    log_bayes_factor: float  # for a drift of all the features, on top of the set's own shift

    @property
    def p_value(self) -> float:
        """Bonferroni over the batches of a wide table, with a hundredth of the level for the scores alone."""
        tested = self.batches[self.batches[:, 1] > 0]
        return min(1.0, 100 * self.scores_p_value, *(len(tested) * p_value_of(batch) for batch in tested))

    @property
    def scores_p_value(self) -> float:
        return p_value_of(self.scores)

    @property
    def features_excess(self) -> float:
        """How far the features moved beyond chance."""
        return max(self.beside_scores[0] - self.beside_scores[1], 1.0)

    @property
    def scores_lead(self) -> float:
        """How many times as far as the features the scores moved on their own, both beyond chance."""
        return (self.scores[0] - self.scores[1]) / self.features_excess

    @property
    def scores_misfit(self) -> float:
        """What is left of the scores' statistic after two standard deviations of chance."""
        return max(self.scores[0] - self.scores[1] - 2 * np.sqrt(2 * self.scores[1]), 0.0)

    def less(self, evidence: float) -> "FitTest":
        """Without this much of the log-likelihood, which is half as much as of a chi-squared statistic."""
        slack = np.array([2 * evidence, 0])
        return replace(
            self,
            batches=self.batches - slack,
            scores=self.scores - slack,
            log_bayes_factor=self.log_bayes_factor - evidence,
        )


def check_fit(sides: Sides, features: FeatureSet) -> FitTest:
    return sides.once(("fit", features), partial(_check_fit, sides, features))


def _check_fit(sides: Sides, features: FeatureSet) -> FitTest:
    pilot = pilot_of(sides, features)
    scores, roots = pilot.comparison.relative()
    score, root = row_sums(scores), row_sums(roots)
    scores, roots = scores @ sides.changes, roots @ sides.changes
    rank, size, free = scores.shape[1], pilot.cells.size, TUNING.free_size**2
    sums = group_sums(pilot.cell, scores, size), group_products(pilot.cell, roots, roots, size)
    cells = integrate(*sums, free * np.eye(rank))
    shared = roots * root[:, None]

    variances = np.square(TUNING.drift_sizes)[:, None] * min(1, DRIFT_FEATURES / max(len(sides.features), 1))
    statistics: list[Floats] = []
    evidence = np.zeros(len(variances))
    others = [feature for feature in sides.features if feature not in features]
    bins, smooth = _score_columns(sides, others)
    for batch in batches(sides.levels, others):
        columns, width = sides.drift_columns(batch, () if statistics else bins)
        design = Design(columns, smooth[:0] if statistics else smooth)
        residual, scatter = design.column_sums(score), design.gram(root**2)
        # The cells' own weights are integrated out.
        information = scatter.copy()
        for start in range(0, size, CELLS_AT_ONCE):
            some = slice(start, start + CELLS_AT_ONCE)
            part = design.sums_by(pilot.cell, shared, range(size)[some]).reshape(-1, len(residual))
            residual -= part.T @ (free * cells.score[some]).ravel()
            damped = free * cells.damping[some] @ part.reshape(-1, rank, part.shape[1])
            information -= part.T @ damped.reshape(part.shape)
        if not statistics:
            # Each score column, less its regression on the features.
            slopes = np.linalg.solve(
                scatter[:width, :width] + np.eye(width) * (1 + 1e-10 * scatter.max()), scatter[:width, width:]
            )
            beyond = np.vstack([-slopes, np.eye(slopes.shape[1])])
            of_scores = chi_squared(*directions(residual @ beyond, beyond.T @ information @ beyond))
            binned = slice(columns.width)
            beside_scores = chi_squared(*directions(residual, information)) - of_scores
            residual, information = residual[binned], information[binned, binned]
        values, squares = directions(residual, information)
        statistics.append(chi_squared(values, squares))
        spread = 1 + variances * values
        evidence += row_sums(variances * squares / spread - np.log(spread)) / 2
    beside_scores += sum(statistics[1:])
    return FitTest(
        np.array(statistics), of_scores, beside_scores, float(special.logsumexp(evidence) - np.log(len(evidence)))
    )


def directions(residual: Floats, information: Floats) -> tuple[Floats, Floats]:
    """The residual's variance and square along each of its independent directions that can be tested."""
    values, vectors = np.linalg.eigh(information)
    tested = values > LEAST_INFORMATION
    return values[tested], (residual @ vectors[:, tested]) ** 2


def chi_squared(values: Floats, squares: Floats) -> Floats:
    return np.array([(squares / values).sum(), len(values)])


def p_value_of(statistic: Floats) -> float:
    return float(special.chdtrc(statistic[1], max(statistic[0], 0))) if statistic[1] else 1.0


def common_scores(sides: Sides) -> tuple[Floats, Floats]:
    """The commonest classes' posteriors in both tables, and their log odds, about as wide as an indicator."""
    source = sides.source
    priors = (source.shares @ source.posteriors).round(9)
    least = np.sort(priors)[-MOST_SCORED_CLASSES - 1] if source.classes > MOST_SCORED_CLASSES else -1
    posteriors = sides.posteriors.T[priors > least].round(9).T
    inside = posteriors.clip(0.01, 0.99)
    return posteriors, np.log(inside / (1 - inside)) / 5


def _score_columns(sides: Sides, others: list[int]) -> tuple[list[Ints], Floats]:
    """Bins of the posteriors, and smooth columns (columns, rows)."""
    source, (posteriors, log_odds) = sides.source, common_scores(sides)
    bins: list[Ints] = []
    for column in posteriors.T:
        wanted = np.arange(1, SCORE_BINS) / SCORE_BINS + 1e-9
        edges = np.quantile(column[: len(source)], wanted, weights=source.counts, method="inverted_cdf")
        bins.append(bin_of(np.nextafter(edges, 2), column))
    # Scores that belong to other rows or classes keep their distribution, but no longer go with the features.
    guesses = guessed_from_features(sides, others, posteriors)
    together = row_sums((posteriors - source.shares @ posteriors[: len(source)]) * guesses)
    return bins, np.array([*posteriors.T, *log_odds.T, together])
