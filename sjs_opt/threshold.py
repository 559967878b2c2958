"""The best cut of the monitored model's score, for the target."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import isfinite
from numbers import Real

import numpy as np

from sjs_opt.arrays import Floats, group_sums, ratio
from sjs_opt.cells.rows import Rows
from sjs_opt.errors import InputError
from sjs_opt.report.text import wrapped
from sjs_opt.tables import Layout

STEPS = 1_000
COSTS = ("false_positive", "false_negative")
# Of the shares of true positives, false positives, false negatives and true negatives.
Formula = Callable[[Floats, Floats, Floats, Floats], Floats]
METRICS: dict[str, Formula] = {
    "accuracy": lambda tp, fp, fn, tn: tp + tn,
    "balanced_accuracy": lambda tp, fp, fn, tn: (ratio(tp, tp + fn) + ratio(tn, tn + fp)) / 2,
    "f1": lambda tp, fp, fn, tn: ratio(2 * tp, 2 * tp + fp + fn),
}


@dataclass(frozen=True, repr=False)
class Threshold:
    """Predict `positive` where the model's own score of it is at least `threshold`."""

    threshold: float  # infinite if it is best never to predict it
    positive: str
    metric: str  # or "cost", the mean per row
    value: float  # expected on the target
    current: float  # the same for the model's present predictions
    identified: bool

    def __repr__(self) -> str:
        rule = f"Predict {self.positive} where its score is at least {self.threshold:.6g}."
        if not isfinite(self.threshold):
            rule = f"Never predict {self.positive}."
        doubt = "" if self.identified else " The target's class rates are not identified, so this is only a guess."
        return wrapped(
            f"{rule} Expected {self.metric} on the target: {self.value:.4g} (now {self.current:.4g}).{doubt}"
        )


@dataclass(frozen=True)
class Goal:
    name: str
    formula: Formula
    positive: int

    @staticmethod
    def of(metric: str | None, costs: Mapping[str, float] | None, layout: Layout) -> "Goal":
        if len(layout.classes) != 2:
            raise InputError(
                f"A threshold needs two classes, and there are {len(layout.classes)}. Decide by `posteriors` instead."
            )
        if layout.scores is None:
            raise InputError("A threshold cuts the model's score. Name it in `proba`, or decide by `posteriors`.")
        if metric is not None and costs is not None:
            raise InputError("Give either `metric` or `costs`, not both.")
        name = "cost" if costs is not None else "accuracy" if metric is None else metric
        if costs is None and (not isinstance(name, str) or name not in METRICS):
            raise InputError(
                f"`metric` must be one of {', '.join(METRICS)}, not {metric!r}. To trade precision against recall, "
                "give `costs`."
            )
        if layout.positive is None and name in ("cost", "f1"):
            raise InputError(f"The {name} depends on which class is positive. Name it in the estimate's `positive`.")
        formula = METRICS[name] if costs is None else _cost(costs)
        return Goal(name, formula, 1 if layout.positive is None else layout.positive)


def _cost(costs: Mapping[str, float]) -> Formula:
    sound = isinstance(costs, Mapping) and set(costs) == set(COSTS)
    if not sound or not all(isinstance(own, Real) and 0 < float(own) < np.inf for own in costs.values()):
        raise InputError('`costs` must be two positive numbers, as in {"false_positive": 1, "false_negative": 5}.')
    return lambda tp, fp, fn, tn: costs["false_positive"] * fp + costs["false_negative"] * fn


def candidates(source: Rows, positive: int) -> Floats:
    """An even grid, and cuts between the source's quantiles for scores that crowd near zero or one."""
    assert source.scores is not None
    quantiles = np.unique(np.quantile(source.scores[:, positive], np.linspace(0, 1, STEPS)))
    between = [float(f"{own:.6g}") for own in (quantiles[1:] + quantiles[:-1]) / 2]
    return np.unique([*np.arange(STEPS + 1) / STEPS, *between, np.inf])


def expected_counts(cuts: Floats, positive: int, posteriors: Callable[[Rows], Floats], rows: Rows) -> Floats:
    """(cuts + 2, classes) expected rows between neighbouring cuts, then by present prediction. Adds up over pieces."""
    assert rows.scores is not None
    assert rows.predictions is not None
    mass = posteriors(rows) * rows.counts[:, None]
    # A score that equals a cut may have lost its last bit when its row was rescaled.
    places = np.searchsorted(cuts, rows.scores[:, positive] * (1 + 1e-12), side="right") - 1
    return np.vstack([group_sums(places, mass, len(cuts)), group_sums(rows.predictions, mass, 2)])


def best_threshold(goal: Goal, cuts: Floats, counts: Floats, layout: Layout, identified: bool) -> Threshold:
    shares = counts[:, [goal.positive, 1 - goal.positive]] / counts[-2:].sum()
    flagged = np.vstack([np.cumsum(shares[-3::-1], axis=0)[::-1], shares[-2 + goal.positive]])
    *values, current = goal.formula(*flagged.T, *(flagged[0] - flagged).T)
    gains = np.array(values) * (-1 if goal.name == "cost" else 1)
    # Cuts with no score between them tie. The middle one is the safest for new rows.
    tied = np.flatnonzero(gains == gains.max())
    run = tied[tied - np.arange(len(tied)) == tied[0]]
    best = run[-1] if run[-1] == len(cuts) - 1 else run[0] if run[0] == 0 else run[len(run) // 2]
    return Threshold(
        float(cuts[best]), layout.classes[goal.positive], goal.name, float(values[best]), float(current), identified
    )
