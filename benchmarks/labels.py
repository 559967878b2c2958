"""Coverage with target labels when outcomes change unseen, and what choosing rows and pooling segments gain.

Prints the figures of docs/labels.md and draws docs/images/labels.png. It takes a few minutes.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import sjs_opt
from sjs_opt import datasets

DRAWS = int(sys.argv[1]) if len(sys.argv) > 1 else 100
BUDGETS = {30: "o-", 100: "s--", 300: "^:"}
CHANGES = (0.0, 0.02, 0.05, 0.1, 0.3)


def sampled(labels: pd.Series, before: sjs_opt.Result, budget: int, how: str, goal: str | None, seed: int) -> dict:
    if how == "random":
        return {labels.name: labels.sample(budget, random_state=seed), "chance": budget / len(labels)}
    plan = before.choose_rows(budget, goal, seed)
    return {labels.name: labels.where(plan["chosen"]), "chance": plan["chance"]}


def adult() -> pd.DataFrame:
    table = datasets.adult().sample(frac=1, random_state=0, ignore_index=True)
    return table.assign(y=table.pop("income") == ">50K", p=table.pop("p_>50K")).drop(columns="p_<=50K")


def coverage() -> pd.Series:
    """The model turns wrong on a random part of the rows that it had right."""
    table = adult()
    source, target, options = table[:3000], table[-3000:], {"label": "y", "proba": "p", "shifted": []}
    before = sjs_opt.estimate(source, target, **options)
    after = sjs_opt.ShiftEstimator(**options, use_target_labels=True, label_chance="chance").fit(source)
    right, rows = target.index[(target["p"] > 0.5) == target["y"]], []
    for seed, (how, budget, change, _) in enumerate(product(("random", "chosen"), BUDGETS, CHANGES, range(DRAWS))):
        turned = np.random.default_rng(seed).choice(right, int(change * len(target)), replace=False)
        labels = target["y"] ^ target.index.isin(turned)
        result = after.estimate(target.assign(**sampled(labels, before, budget, how, None, seed)))
        truths = [
            (result.metrics.loc["accuracy"], ((target["p"] > 0.5) == labels).mean()),
            (result.priors.loc["True"], labels.mean()),
        ]
        rows += [(how, budget, change, row["lower"] <= truth <= row["upper"]) for row, truth in truths]
    return (
        pd.DataFrame(rows, columns=["how", "labels", "change", "held"])
        .groupby(["how", "labels", "change"])["held"]
        .mean()
    )


def rare_precision() -> pd.Series:
    """A class of 2%, whose outcomes change in a fifth of the flagged rows."""
    rng, errors = np.random.default_rng(0), []

    def table(rows: int) -> pd.DataFrame:
        y = rng.random(rows) < 0.02
        x = rng.normal(size=(rows, 3)) + 1.5 * y[:, None]
        odds = np.exp(1.5 * x.sum(axis=1) - 3.375) * 0.02 / 0.98
        return pd.DataFrame(x, columns=list("abc")).assign(y=y, p=odds / (1 + odds))

    for seed in range(DRAWS):
        if seed % 10 == 0:
            source, target = table(10_000), table(20_000)
            flagged = target["p"] > 0.5
            labels = target["y"] & ~(flagged & (rng.random(len(target)) < 0.2))
            before = sjs_opt.estimate(source, target, "y", proba="p")
            after = sjs_opt.ShiftEstimator("y", proba="p", use_target_labels=True, label_chance="chance").fit(source)
        for how in ("random", "chosen"):
            result = after.estimate(target.assign(**sampled(labels.rename("y"), before, 200, how, "precision", seed)))
            errors.append((how, 100 * abs(result.metrics.loc["precision", "estimate"] - labels[flagged].mean())))
    return pd.DataFrame(errors, columns=["how", "error"]).groupby("how")["error"].mean()


def segments() -> pd.DataFrame:
    """Twelve random shops share 240 labels. The model turns wrong on a share of all shops' rows, or of the first's."""
    table = adult().assign(shop=lambda rows: np.arange(len(rows)) % 12)
    source = table[:6000]
    target = table[-6000:]
    predicted = target["p"] > 0.5
    estimator = sjs_opt.ShiftEstimator("y", proba="p", segments="shop", use_target_labels=True).fit(source)
    found = []
    for seed, (case, shares) in product(range(DRAWS), {"all": 0.15, "one": 0.5 * (target["shop"] == 0)}.items()):
        labels = target["y"].mask(np.random.default_rng(seed).random(len(target)) < shares, ~predicted)
        some = labels.sample(240, random_state=seed)
        rows = estimator.estimate(target.assign(y=some)).segments.query("name == 'accuracy'")
        rows = rows.set_index(rows["segment"].astype(int)).sort_index()
        right = predicted == labels
        truth = right.groupby(target["shop"]).mean()
        judged = {
            "error": (rows["estimate"] - truth).abs(),
            "error of its own labels": (right[some.index].groupby(target["shop"]).mean() - truth).abs(),
            "held": truth.between(rows["lower"], rows["upper"]),
        }
        kinds = ["all fell"] * 12 if case == "all" else ["collapsed", *["the others"] * 11]
        found.append(pd.DataFrame(judged).set_axis(kinds))
    return 100 * pd.concat(found).groupby(level=0).mean()


def draw(held: pd.Series) -> Figure:
    figure = Figure(figsize=(7.5, 3), layout="constrained")
    for axes, how in zip(figure.subplots(1, 2, sharey=True), ("random", "chosen"), strict=True):
        for budget, style in BUDGETS.items():
            axes.plot(
                [f"{100 * change:g}" for change in CHANGES], 100 * held[how, budget], style, label=f"{budget} labels"
            )
        axes.axhline(95, color="grey", linewidth=0.8)
        axes.set(title=f"{how.capitalize()} rows", xlabel="Unseen fall in accuracy (points)", ylim=(80, 100.5))
    figure.axes[0].set_ylabel("95% intervals that held (%)")
    figure.axes[0].legend(loc="lower left", frameon=False)
    return figure


if __name__ == "__main__":
    print(f"Error in precision with 200 labels, in points:\n{rare_precision().round(1)}")
    print(f"The segments' accuracy, in points:\n{segments().round(1)}")
    print((held := coverage()).unstack().round(3))
    draw(held).savefig(Path(__file__).parents[1] / "docs/images/labels.png", dpi=110)
