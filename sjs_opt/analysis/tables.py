"""The result's tables."""

import numpy as np
import pandas as pd
from scipy import special

from sjs_opt.analysis.conclusion import Conclusion
from sjs_opt.analysis.naming import Names, cell_text
from sjs_opt.arrays import Floats, group_sums, normalised, ratio, row_sums
from sjs_opt.cells.partition import FeatureSet
from sjs_opt.cells.rows import Rows
from sjs_opt.inference.assessment import Judge, residual_mass
from sjs_opt.posteriors.tilt import corrected
from sjs_opt.selection.choice import Choice
from sjs_opt.shift.pair import Pair
from sjs_opt.solvers import Likelihood, solve

MOST_SHOWN_FEATURES = 6
MOST_SHOWN_LEVELS = 24


def cell_table(
    source: Rows, conclusion: Conclusion, names: Names, target_size: float, level: float, plain: bool
) -> pd.DataFrame:
    """A row per cell and class. A named method (`plain`) gives no rate where the data cannot tell it."""
    cells, classes = conclusion.corrector.cells, source.classes
    empty, blind = (conclusion.target_shares == 0)[:, None], conclusion.blind[:, None]
    half_width = special.ndtri((1 + level) / 2) * np.sqrt(conclusion.rate_variances)
    weighted = group_sums(
        cells.source_cell, source.indicators * (source.counts * conclusion.weights)[:, None], cells.size
    )
    weights = ratio(weighted, cells.source_rows)
    weights[cells.unseen] = np.nan
    values = names.all_values(cells)
    by_class = {
        "source_rate": ratio(cells.source_rows, row_sums(cells.source_rows)[:, None], np.nan),
        "target_rate": np.where(empty | (blind & plain), np.nan, conclusion.rates),
        "lower": np.where(empty, np.nan, np.where(blind, 0, (conclusion.rates - half_width).clip(0))),
        "upper": np.where(empty, np.nan, np.where(blind, 1, np.minimum(conclusion.rates + half_width, 1))),
        "weight": weights,
    }
    cell = np.repeat(np.arange(cells.size - int(empty[cells.unseen, 0])), classes)
    texts = np.array([cell_text(own) for own in values], dtype=object)
    return pd.DataFrame(
        {
            "cell": texts[cell],
            "values": [values[own] for own in cell],
            "class": np.array(names.classes, dtype=object)[np.arange(len(cell)) % classes],
            "source_rows": row_sums(cells.source_rows)[cell],
            "target_rows": (conclusion.target_shares * target_size).round(6)[cell],
            **{name: table.ravel()[: len(cell)] for name, table in by_class.items()},
            "identified": ~conclusion.blind[cell],
            "pooled": names.pooled(cells)[cell],
        }
    )


def candidate_table(choice: Choice, names: Names) -> pd.DataFrame:
    ranking = choice.ranking()
    scores = np.array([choice.scores[features] for features in ranking])
    return pd.DataFrame(
        {
            "features": [tuple(names.features(features)) for features in ranking],
            "score": scores,
            "probability": special.softmax(scores) if choice.log_odds else np.nan,
            "chosen": np.arange(len(ranking)) == 0,
        }
    )


def alternative_table(judge: Judge, pair: Pair, target_size: float, names: Names) -> pd.DataFrame:
    """What each simpler assumption would say: the source's own figures, the EM method, and calibrated averaging."""
    source, target, scorecard = judge.source, pair.target, judge.scorecard
    scored = scorecard.score(target)
    source_priors = source.shares @ source.posteriors
    whole = np.zeros(len(target), dtype=np.intp)
    allowed = np.ones((1, source.classes), dtype=bool)
    priors = solve(
        Likelihood(target.posteriors / source_priors, target.counts, whole, allowed, source_priors[None])
    ).rates

    def under(factors: Floats) -> Floats:
        tally = scorecard.tally(scored, corrected(target.posteriors, factors) * target.shares[:, None])
        residuals = residual_mass(source, np.broadcast_to(factors, source.posteriors.shape))
        return scorecard.evaluate(tally + scorecard.tally(judge.scored, residuals), target_size)

    rows = {
        "no shift": judge.weighted(1.0),
        "label shift": under(priors / source_priors),
        "covariate shift": under(np.ones(source.classes)),
    }
    quantities = [("prior", name) for name in names.classes] + [("metric", name) for name in scorecard.metrics]
    return pd.DataFrame(
        [
            (assumption, *quantity, value)
            for assumption, own in rows.items()
            for quantity, value in zip(quantities, own, strict=True)
        ],
        columns=["assumption", "quantity", "name", "estimate"],
    )


def accuracy_table(source: Rows, conclusion: Conclusion, names: Names, accuracy: float) -> pd.DataFrame:
    """The change in accuracy by cell: from the cell's share (`mix`), and from accuracy inside it (`rates`)."""
    if source.predictions is None or np.isnan(accuracy):
        return pd.DataFrame({"cell": [], "mix": [], "rates": []})
    cells, after = conclusion.corrector.cells, normalised(conclusion.target_shares)
    before = row_sums(cells.source_rows) / source.total
    right = group_sums(cells.source_cell, source.shares * (source.labels == source.predictions), cells.size)
    own = ratio(right, before, right.sum())
    # Target labels, if any, move the total alone; that part is spread over the cells by their size.
    right_after = conclusion.right_shares + after * (accuracy - conclusion.right_shares.sum())
    table = pd.DataFrame(
        {
            "cell": [cell_text(values) for values in names.all_values(cells)],
            "mix": (after - before) * (own - right.sum()),
            "rates": right_after - after * own,
        }
    )
    return table[before + after > 0]


def distribution_table(pair: Pair, weights: Floats, best: FeatureSet, names: Names) -> pd.DataFrame:
    """The target beside the source and the reweighted source: the chosen features, then those that fit worst."""
    source, target = pair.source, pair.target

    def shares(before: np.ndarray, after: np.ndarray, size: int) -> Floats:
        columns = ((before, source.shares), (before, source.shares * weights), (after, target.shares))
        return np.column_stack([group_sums(codes, mass, size) for codes, mass in columns])

    tables = {j: shares(source.codes[:, j], target.codes[:, j], pair.widths[j]) for j in pair.features}
    misfit = {j: round(float(np.abs(table[:, 1] - table[:, 2]).sum()), 9) for j, table in tables.items()}
    others = sorted((j for j in pair.features if j not in best), key=misfit.__getitem__, reverse=True)
    rows = []
    if source.scores is not None and target.scores is not None:
        shown = names.shown_class(np.abs((source.shares * (weights - 1)) @ source.indicators))
        before, after = (
            np.minimum(own[:, shown] * 10 + 1e-9, 9).astype(np.intp) for own in (source.scores, target.scores)
        )
        feature = f"(score of {names.classes[shown]})"
        rows += [(feature, f"{k / 10:g} to {(k + 1) / 10:g}", *own) for k, own in enumerate(shares(before, after, 10))]
    for j in [*best, *others][:MOST_SHOWN_FEATURES]:
        table, size = tables[j], tables[j].max(axis=1)
        own = size > (np.sort(size)[-MOST_SHOWN_LEVELS] if np.count_nonzero(size) > MOST_SHOWN_LEVELS else 0)
        rows += [(names.feature(j), names.level(j, code), *table[code]) for code in np.flatnonzero(own).tolist()]
        if size[~own].any():
            rows.append((names.feature(j), "(others)", *table[~own].sum(axis=0)))
    return pd.DataFrame(rows, columns=["feature", "level", "source", "fitted", "target"])
