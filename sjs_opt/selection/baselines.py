"""Published ways of choosing the features, for comparison. Each is told how many to name."""

from itertools import combinations
from math import comb

import numpy as np

from sjs_opt.arrays import Floats, group_sums, ratio
from sjs_opt.cells.partition import FeatureSet
from sjs_opt.cells.rows import row_keys
from sjs_opt.errors import InputError
from sjs_opt.methods.subcells import cut_subcells
from sjs_opt.selection.choice import Choice
from sjs_opt.shift.pair import Pair
from sjs_opt.solvers import feature_contributions, solve

MOST_TABLES = 50_000


def choose_by_baseline(pair: Pair, selection: str, size: int | None, solver: str) -> Choice:
    features = sorted(pair.features)
    size = max(len(features) - 1, 0) if selection == "all-but-one" else min(1 if size is None else size, len(features))
    tables = comb(len(features), size) ** (2 if selection == "own-tables" else 1)
    if tables > MOST_TABLES:
        raise InputError(
            f"selection={selection!r} would compare {tables:,} tables; the limit is {MOST_TABLES:,}. "
            "Lower `max_shifted`, name fewer `features`, or use the default selection."
        )
    sets = [tuple(sorted(chosen)) for chosen in combinations(pair.features, size)]
    if selection == "group-penalty":
        source, target = pair.source, pair.target
        contributions = feature_contributions(
            source.codes.T, source.posteriors, source.counts, target.codes.T, target.posteriors, target.counts,
            pair.widths, solver,
        )  # fmt: skip
        scores = {chosen: float(contributions[list(chosen)].sum()) for chosen in sets}
    elif selection == "own-tables":
        scores = {chosen: -_own_tables_misfit(pair, chosen, sets, solver) for chosen in sets}
    else:
        everything = tuple(features)
        scores = {chosen: -_misfit(pair, _weights(pair, chosen, everything, solver), everything) for chosen in sets}
    return Choice(max(scores, key=scores.__getitem__), scores)


def _own_tables_misfit(pair: Pair, chosen: FeatureSet, sets: list[FeatureSet], solver: str) -> float:
    """Chen, Zaharia and Zou (2022): the tables depend on the candidate, which Tasche (2024), Remark 5.2, warns of."""
    weights = _weights(pair, chosen, (), solver)
    return sum(_misfit(pair, weights, (*chosen, *others)) for others in sets)


def _weights(pair: Pair, chosen: FeatureSet, further: FeatureSet, solver: str) -> Floats:
    """The source rows' weights by SEES-d, on sub-cells of `further` and the predicted class."""
    source, target, cells = pair.source, pair.target, pair.cells(chosen)
    subcells = cut_subcells(source, cells, further, by_prediction=True)
    rates = solve(subcells.problems(*subcells.count(target)), solver).rates
    shares = group_sums(cells.assign(target.codes), target.shares, cells.size)
    return source.at_label(ratio(rates * shares[:, None], cells.source_rows / source.total)[cells.source_cell])


def _misfit(pair: Pair, weights: Floats, features: FeatureSet) -> float:
    """Squared residuals on the table of `features` and the predicted class."""
    source, target = pair.source, pair.target
    if source.predictions is None or target.predictions is None:
        predictions = pair.posteriors.argmax(axis=1)
    else:
        predictions = np.concatenate([source.predictions, target.predictions])
    keys = row_keys([predictions, *(pair.codes[:, feature] for feature in features)], len(predictions))
    _, entry = np.unique(keys, return_inverse=True)
    return float((np.bincount(entry, np.concatenate([-source.shares * weights, target.shares])) ** 2).sum())
