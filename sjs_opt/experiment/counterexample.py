"""Search small exact laws for a case of Tasche (2024), Remark 5.2: scores on different tables mislead."""

import json
from itertools import product
from typing import Any

import numpy as np

from sjs_opt.errors import SJSError
from sjs_opt.estimator import estimate
from sjs_opt.exact import Law
from sjs_opt.experiment.misfit import Misfits

FEATURES = ("x1", "x2", "x3")
MARGIN = 1.5  # the wrong feature must fit this many times worse, so that no near-tie passes for a counter-example


def search(tries: int = 500, seed: int = 0) -> dict[str, Any]:
    """The first random pair of laws, in small counts, on which scoring on own tables clearly misses the minimiser.

    Scoring on the common table must find it, so that the cause is the tables and not the squared distance.
    """
    rng = np.random.default_rng(seed)
    for tried in range(1, tries + 1):
        counts, observed = rng.integers(1, 10, (2, 2, 2, 2)), rng.integers(1, 10, (2, 2, 2))
        if (counts[..., 0] == counts[..., 1]).any():
            continue  # a tie would leave the predicted class to a convention
        source = Law(FEATURES, counts.astype(float))
        target = Law(FEATURES, observed[..., None] * source.posteriors)
        misfits = Misfits(source, target, 1)
        best = misfits.minimiser[0]
        if min(misfits.of([name]) for name in FEATURES if name != best) < MARGIN * misfits.of([best]):
            continue
        own = _scores(source, target, "own-tables")
        if (wrong := max(own, key=own.__getitem__)) == best:
            continue
        common = _scores(source, target, "common-table")
        if max(common, key=common.__getitem__) != best:
            continue
        laws = [[*x, *counts[x].tolist(), int(observed[x])] for x in product((0, 1), repeat=3)]
        scores = [[name, own[name], common[name], misfits.of([name])] for name in FEATURES]
        return {
            "tries": tried,
            "own_choice": wrong,
            "minimiser": best,
            "misfit_ratio": misfits.of([wrong]) / misfits.of([best]),
            "laws": json.dumps([[*FEATURES, "source, class 0", "source, class 1", "target"], *laws]),
            "scores": json.dumps(
                [
                    ["candidate", "score on its own tables", "score on the common table", "misfit (millinats)"],
                    *([name, *(float(f"{value:.3g}") for value in values)] for name, *values in scores),
                ]
            ),
        }
    raise SJSError(f"None of {tries} random laws is a counter-example. Raise tries.")


def _scores(source: Law, target: Law, selection: str) -> dict[str, float]:
    result = estimate(
        source.table(posteriors=source),
        target.table(labelled=False, posteriors=source),
        label=source.label,
        proba={0: "p_0", 1: "p_1"},
        weight="count",
        method="sees-d",
        selection=selection,
    )
    tried = zip(result.candidates["features"], result.candidates["score"], strict=True)
    return {features[0]: float(score) for features, score in tried if len(features) == 1}
