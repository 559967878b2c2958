"""The demo: a known joint shift in the Adult census sample, and each assumption's estimate beside the truth."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from sjs_opt import datasets
from sjs_opt.result import Result
from sjs_opt.simulate import Pair

STORY = (
    "A model predicts who earns over 50K in the Adult census data (Becker and Kohavi, UCI, CC BY 4.0). The source is "
    "a random sample. In the target, high earners are more common among the unmarried and less so among the married. "
    "The target's labels are hidden from the estimate, and so is which feature shifted."
)
SOURCE_ROWS = 4000
# A row's chance of entering the target, by (married, high earner).
CHANCES = {(False, False): 0.2, (False, True): 1.0, (True, False): 1.0, (True, True): 0.6}


def demo_pair() -> Pair:
    rng = np.random.default_rng(0)
    table = datasets.adult()
    table = table.iloc[rng.permutation(len(table))].reset_index(drop=True)
    source, rest = table[:SOURCE_ROWS], table[SOURCE_ROWS:]
    groups = zip(rest["marital_status"] == "Married-civ-spouse", rest["income"] == ">50K", strict=True)
    target = rest[rng.random(len(rest)) < [CHANCES[group] for group in groups]]
    proba: dict[Hashable, str] = {name: f"p_{name}" for name in ("<=50K", ">50K")}
    return Pair(
        source, target.drop(columns="income"), target["income"], "income", proba, ">50K", "joint", ("marital_status",)
    )


def comparison(pair: Pair, result: Result) -> pd.DataFrame:
    """The share of high earners, accuracy and AUC: in truth, by this package, and under the simpler assumptions."""
    names = [">50K", "accuracy", "roc_auc"]
    alternatives = result.alternatives.pivot(index="assumption", columns="name", values="estimate")
    rows = {
        "truth (hidden labels)": pd.Series(pair.priors | pair.metrics),
        "sjs-opt": pd.concat([result.priors, result.metrics])["estimate"],
        **{f"assuming {name}": alternatives.loc[name] for name in ("label shift", "covariate shift", "no shift")},
    }
    return pd.DataFrame(rows).T[names].rename(columns={">50K": "share of >50K"})
