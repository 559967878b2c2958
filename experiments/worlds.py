"""Scenarios that the simulator does not make."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from sjs_opt.simulate import Pair, synthetic

SIGNALS = {"x": 1.2, "u": 0.5}  # how far the class moves each of the other features


def fading(feature: str = "number", strength: float = 1.0, rows: int = 5000, seed: int = 0) -> Pair:
    """A joint shift in which a feature that mattered much for the label stops mattering, so some weights are large.

    The score is the source's true posterior. `feature` is "number" for a normal z, or "category" for five levels.
    `strength` scales how far the class moves the other features.
    """
    rng = np.random.default_rng(seed)
    slope = rng.uniform(1.5, 2.5)
    level = rng.uniform(-0.8, 0.8)
    signals = {name: strength * signal for name, signal in SIGNALS.items()}

    def table(logit_slope: float, logit_level: float) -> pd.DataFrame:
        z = rng.normal(size=rows) if feature == "number" else rng.choice(np.linspace(-1.4, 1.4, 5), rows)
        labels = (rng.random(rows) < expit(logit_slope * z + logit_level)).astype(int)
        others = {name: rng.normal(signal * labels) for name, signal in signals.items()}
        scores = expit(slope * z + sum(signal * others[name] - signal**2 / 2 for name, signal in signals.items()))
        shown = z if feature == "number" else [f"level {value:.1f}" for value in z]
        return pd.DataFrame({"z": shown, **others, "p_0": 1 - scores, "p_1": scores, "y": labels})

    source = table(slope, 0.0)
    target = table(0.0, level)
    labels = target.pop("y")
    return Pair(source, target, labels, "y", {0: "p_0", 1: "p_1"}, positive=1, kind="joint", shifted=("z",))


def spoilt(fault: str, rows: int = 5000, seed: int = 0) -> Pair:
    """A synthetic shift, with a fault in the tables that a user would not have been told of."""
    drift = {"kind": "covariate", "strength": 2.0, "diffuse": 0.7, "levels": [3, 4, 5]}
    shift = drift if fault == "hidden input" else {"kind": "label"}
    pair = synthetic(**shift, shifted=["z1"], source_rows=rows, target_rows=rows, seed=seed)
    source, target = pair.source, pair.target
    if fault == "stuck feature":  # after the model had scored the rows
        target = target.assign(z1=source["z1"].median())
    elif fault == "changed scores":
        scores = expit(logit(target["p_1"]) + 1.5)
        target = target.assign(p_0=1 - scores, p_1=scores)
    elif fault == "hidden input":
        source, target = (table.drop(columns="z1") for table in (source, target))
    else:
        raise ValueError(f"There is no fault {fault!r}.")
    return Pair(source, target, pair.labels, pair.label, pair.proba, pair.positive)
