"""Draw method.png: one target for each of the default's three accounts. Run: python docs/images/method.py"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit, logit

import sjs_opt
from sjs_opt import datasets

ROWS, POSITIVE = 5000, ">50K"
SCORE = f"p_{POSITIVE}"

adult = datasets.adult().drop(columns="p_<=50K").sample(frac=1, random_state=0)
source, rest = adult[:ROWS], adult[ROWS:]
rng = np.random.default_rng(0)


def thinned(chances: np.ndarray) -> pd.DataFrame:
    return rest[rng.random(len(rest)) < chances][:ROWS]


def drifted(strength: float) -> pd.DataFrame:
    """Older, busier and more often married, whatever the income."""
    lean = rest["age"].rank(pct=True) + rest["hours_per_week"].rank(pct=True) + rest["education"].isin(["Bachelors"])
    lean += 0.5 * rest["marital_status"].str.startswith("Married") + 0.5 * (rest["sex"] == "Male")
    return thinned(expit(strength * (lean - lean.mean()) / lean.std() - strength / 2))


# Each panel: its title, what the axis shows, the steps, and the target at a step.
PANELS = [
    (
        "The labels move:\nthe features bear it out",
        "low earners left out",
        np.linspace(0, 0.7, 6),
        lambda step: thinned(np.where(rest["income"] == POSITIVE, 1, 1 - step)),
    ),
    ("Many features drift:\nthe doubt grows with the distance", "strength of the drift", np.linspace(0, 2, 6), drifted),
    (
        "The scores move alone:\nthe interval spans both readings",
        "added to the scores' log odds",
        np.linspace(0, 1.5, 6),
        lambda step: rest[:ROWS].assign(**{SCORE: expit(logit(rest[:ROWS][SCORE]) + step)}),
    ),
]

estimator = sjs_opt.ShiftEstimator("income", proba=SCORE, positive=POSITIVE).fit(source)
figure, axes = plt.subplots(1, 3, figsize=(10.5, 3.6), sharey=True, layout="constrained")
for axis, (title, label, steps, target_at) in zip(axes, PANELS, strict=True):
    targets = [target_at(step) for step in steps]
    found = [estimator.estimate(target.drop(columns="income")).priors.loc[POSITIVE] for target in targets]
    estimate, lower, upper = (np.array([row[name] for row in found]) for name in ("estimate", "lower", "upper"))
    axis.fill_between(steps, lower, upper, color="#2a6fb0", alpha=0.18, linewidth=0, label="95% interval")
    axis.plot(steps, estimate, color="#2a6fb0", label="estimate")
    axis.plot(steps, [target[SCORE].mean() for target in targets], "--", color="#c4622d", label="mean score")
    axis.plot(steps, [(target["income"] == POSITIVE).mean() for target in targets], "o", color="black", label="truth")
    axis.set_title(title, fontsize=10)
    axis.set_xlabel(label)
    axis.spines[["top", "right"]].set_visible(False)
axes[0].set_ylabel("share of high earners")
axes[0].legend(frameon=False)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=130)
