"""Tasche (2024), Remark 5.2, to the letter: compare the minima of (24b), each on its candidate's own tables.

`selection="own-tables"` follows the authors' code instead, which fits on one table and only evaluates on the others.
"""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import nnls

from sjs_opt.arrays import Floats, Ints, group_sums, normalised, ratio
from sjs_opt.errors import InputError
from sjs_opt.estimator import estimate
from sjs_opt.result import Result
from sjs_opt.simulate import Pair


def minimised(source: pd.DataFrame, target: pd.DataFrame, *, max_shifted: int = 1, **options: Any) -> Result:
    """`estimate()` on the set of `max_shifted` features with the least minimum. Each value of a feature is a level."""
    roles = {name: options.get(name) for name in ("label", "proba", "weight")}
    least = minima(source, target, max_shifted, **roles)
    return estimate(source, target, shifted=min(least, key=least.__getitem__), **options)


def minima(
    source: pd.DataFrame, target: pd.DataFrame, size: int, label: Any, proba: Any, weight: str | None = None
) -> dict[tuple[str, ...], float]:
    """Each set's least sum of squares. Its tables cross it with the predicted class and each set, itself too."""
    if not proba:
        raise InputError("The tables are cut by the predicted class. Give the scenario proba or train_rows.")
    pair = Pair(source, source.drop(columns=label), source[label], label, proba, weight=weight)
    rows = pd.concat([source, target], ignore_index=True)
    is_source = np.arange(len(source) + len(target)) < len(source)
    counts = rows[weight].to_numpy(float) if weight else np.ones(len(rows))
    joint = (rows[label].to_numpy()[:, None] == np.array(pair.classes, object)) * (counts / counts[is_source].sum())[
        :, None
    ]
    observed = np.where(is_source, 0, counts / counts[~is_source].sum())
    codes = {name: pd.factorize(rows[name], use_na_sentinel=False)[0] for name in pair.features}
    predicted = pair.scores(rows).argmax(axis=1)
    sets = list(combinations(pair.features, size))
    least = {}
    for chosen in sets:
        cell = _entries([codes[name] for name in chosen])
        tables = [_entries([cell, predicted, *(codes[name] for name in others)]) for others in sets]
        least[chosen] = _minimum(joint, observed, cell, tables)
    return least


def _entries(columns: list[Ints]) -> Ints:
    return np.unique(np.ravel_multi_index(columns, [column.max() + 1 for column in columns]), return_inverse=True)[1]


def _minimum(joint: Floats, observed: Floats, cell: Ints, tables: list[Ints]) -> float:
    """Eq. (24b) with squares, over all laws Q(cell, y). `joint` is each row's P(x, y), and `observed` its Q(x)."""
    in_cell = group_sums(cell, joint, cell.max() + 1)
    given = ratio(joint, in_cell[cell])  # P(x | cell, y)
    blocks = []
    for entry in tables:
        fitted = np.zeros((entry.max() + 1, *in_cell.shape))
        np.add.at(fitted, (entry, cell), given)
        blocks.append(fitted[:, in_cell > 0] - np.bincount(entry, observed)[:, None])
    residuals = np.vstack(blocks)  # times a law, which sums to one
    # Up to its scale, the least-norm point of a simplex solves this non-negative least-squares problem.
    law, _ = nnls(np.vstack([residuals, np.ones(residuals.shape[1])]), np.append(np.zeros(len(residuals)), 1))
    return float(np.sum((residuals @ normalised(law)) ** 2))
