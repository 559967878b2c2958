"""A drift of all the features, told apart from a change of labels as far as the data allow.

The density ratio is log h(x) = sum_j a_j(x_j) + log sum_y b_y p_y(x), fitted by logistic regression of target against
source. A change of labels moves every predictive feature together, in the proportions that p gives. The a_j are
independent and heavy-tailed, so they explain such a pattern badly, and b takes it. So it would any part of the drift
that is not additive, which is why that part is measured.
"""

from dataclasses import dataclass

import numpy as np

from sjs_opt.arrays import Floats, blocks, row_sums
from sjs_opt.methods.auto.fit_test import chi_squared, common_scores, directions
from sjs_opt.methods.auto.margins import margins_of
from sjs_opt.rows.columns import batches, one_hot
from sjs_opt.rows.logistic import Logistic, Round
from sjs_opt.rows.matrix import Design
from sjs_opt.rows.ridge import Hierarchy, posterior
from sjs_opt.rows.sides import Sides

ROUNDS = 4
MOST_CROSSED_FEATURES = 6


@dataclass(frozen=True)
class Drift:
    log_ratio: Floats  # log h(x), for the source's rows and then the target's
    size: float  # the standard deviation of the features' part of it
    interaction: float  # at most this variance of log h lies in each direction that the model leaves out
    # The log-likelihood of log b, with the features' part integrated out.
    score: Floats  # (classes,)
    information: Floats


def fit_drift(sides: Sides) -> Drift:
    source, target = sides.source, sides.target
    features = batches(sides.levels, margins_of(sides).most_moved())[0]
    levels, ordered = one_hot(sides.levels, features), sides.ordered(features)
    columns, width = sides.drift_columns(features)
    rest, labels = slice(width + 1), slice(width + 1, None)  # the intercept comes between

    # A numeric feature's trend is of one family with the categories; what its bins add to the trend is of another.
    family = np.array([feature in ordered for feature in features] + [0] * len(ordered), dtype=np.intp)
    group = np.concatenate([levels.owner, len(features) + np.arange(len(ordered)), np.full(1 + source.classes, -1)])
    hierarchy = Hierarchy(group, family, tail=6.0)
    variances = np.concatenate([np.full(width, 0.05), [25.0], np.ones(source.classes)])

    in_target = (np.arange(len(sides.codes)) >= len(source)).astype(float)
    counts, sizes = np.concatenate([source.counts, target.counts]), np.log(target.total / source.total)
    point = np.zeros(len(variances))
    for number in range(ROUNDS):
        # Gauss-Newton: the labels' term is replaced by its tangent, whose slopes are the corrected posteriors.
        tilted = sides.posteriors * np.exp(point[labels].clip(-30, 30))
        by_labels = row_sums(tilted)
        tilted /= by_labels[:, None]
        offset = sizes + np.log(by_labels) - tilted @ point[labels]
        model = Logistic(Design(columns, np.vstack([np.ones(len(tilted)), tilted.T])), offset, in_target, counts)
        fit = model.improve(model.at(point), variances, 2, hierarchy if number else None, updates=4)
        point, variances = fit.position.point, fit.variances

    drift, shares = columns.times(point[:width]), counts / counts.sum()
    carried = fit.information[labels, rest] @ posterior(fit.information[rest, rest], variances[rest])
    owner = np.append(levels.owner, np.array([features.index(feature) for feature in ordered], dtype=np.intp))
    strengths = np.bincount(owner, point[:width] ** 2 * fit.information.diagonal()[:width], len(features))
    strongest = np.argsort(-strengths.round(6), kind="stable")[:MOST_CROSSED_FEATURES]
    effects = [columns.times(point[:width] * (owner == place)) for place in strongest]
    return Drift(
        log_ratio=fit.position.logits - sizes,
        size=float(np.sqrt(shares @ (drift - shares @ drift) ** 2)),
        interaction=_interaction(model, fit, effects, common_scores(sides)[1].T[source.classes == 2 :]),
        score=fit.score[labels] - carried @ fit.score[rest],
        information=fit.information[labels, labels] - carried @ fit.information[rest, labels],
    )


def _interaction(model: Logistic, fit: Round, effects: list[Floats], log_odds: Floats) -> float:
    """The upper bound from a score test, of all products of the features' effects and the scores' `log_odds`."""
    parts, shares = np.vstack([*effects, log_odds]), model.counts / model.counts.sum()
    parts -= (parts @ shares)[:, None]
    parts /= np.sqrt(parts**2 @ shares + 1e-12)[:, None]
    parts = np.vstack([parts.clip(-3, 3), np.ones(len(shares))])
    first, second = np.triu_indices(len(parts))
    # An effect alone or squared is in the model already.
    new = (first < len(parts) - 1) & ((first >= len(effects)) | ((first < second) & (second < len(parts) - 1)))
    first, second, fitted = first[new], second[new], fit.position.fitted

    weights, residuals = model.counts * fitted * (1 - fitted), model.counts * (model.outcomes - fitted)
    shared = np.array(
        [model.design.column_sums(weights * parts[i] * parts[j]) for i, j in zip(first, second, strict=True)]
    )
    slope = model.design.column_sums(residuals) - fit.position.point / fit.variances
    score, information = -shared @ fit.covariance @ slope, -shared @ fit.covariance @ shared.T
    for rows in blocks(len(weights)):
        products = parts[first, rows] * parts[second, rows]
        score += products @ residuals[rows]
        information += products * weights[rows] @ products.T
    statistic, freedom = chi_squared(*directions(score, information))
    return float((max(statistic / freedom - 1, 0) + 2 * np.sqrt(2 / freedom)) / weights.sum()) if freedom else np.inf
