"""The convex program's speed, and the coverage and width of its bounds. docs/program.md gives the figures.

Run: python benchmarks/program.py speed | smooth [DRAWS] | coverage [DRAWS [WAY ...]]
"""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import sjs_opt
from sjs_opt import datasets, exact

HIDDEN = 1.5


def scored(rows: int, cells: int, priors: list[float], separation: float, rng: np.random.Generator) -> pd.DataFrame:
    """A cell, a class, and the true posteriors of a normal signal whose class means are `separation` apart."""
    labels = rng.choice(len(priors), rows, p=priors)
    reach = separation / np.sqrt(2)
    signal = rng.normal(reach * np.eye(len(priors))[labels])
    scores = pd.DataFrame(softmax(reach * signal + np.log(priors), axis=1)).add_prefix("p_")
    return scores.assign(cell=[f"c{cell:03}" for cell in rng.integers(cells, size=rows)], y=labels)


def tilted(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """A population with each row's chance in the source and in the target: a sparse joint shift in `cell`."""
    group = table.groupby(["cell", "y"], observed=True).ngroup()
    factors = np.exp(rng.normal(0, 0.5, group.max() + 1)[group] + rng.normal(0, 0.4, table["y"].max() + 1)[table["y"]])
    factors *= table.get("hidden", 1.0)
    source = table.get("source", 1.0) * np.ones(len(table))
    return table.assign(source=source / source.sum(), target=source * factors / (source @ factors))


def draw(population: pd.DataFrame, rows: int, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame, dict]:
    chances = population[["source", "target"]]
    table = population.drop(columns=["source", "target", "hidden"], errors="ignore")
    source, target = (table.iloc[rng.choice(len(table), rows, p=chances[side])] for side in chances)
    options = {"label": "y", "proba": {k: f"p_{k}" for k in range(table["y"].max() + 1)}, "shifted": ["cell"]}
    return source.reset_index(drop=True), target.reset_index(drop=True), options


def populations(rng: np.random.Generator) -> Iterator[tuple[str, pd.DataFrame, int]]:
    adult = datasets.adult()
    columns = {"p_<=50K": "p_0", "p_>50K": "p_1", "marital_status": "cell"}
    yield "Adult, 7 cells", adult[list(columns)].rename(columns=columns).assign(y=1 * (adult["income"] == ">50K")), 3000
    yield "3 classes, 4 cells", scored(100_000, 4, [0.5, 0.3, 0.2], 1.5, rng), 1000
    yield "rare class, 40 cells", scored(100_000, 40, [0.92, 0.08], 1.5, rng), 3000
    law = exact.Law(
        ("cell", "x"), np.array([[[0.05, 0.9, 0.95], [0.95, 0.1, 0.05]], [[0.2, 0.5, 0.9], [0.8, 0.5, 0.1]]])
    )
    yield "rank-deficient, 2 cells", law.table(posteriors=law).rename(columns={"count": "source"}), 3000
    table = scored(100_000, 4, [0.6, 0.4], 1.5, rng)
    yield "errors more likely", table.assign(hidden=np.where(is_right(table), 1, HIDDEN)), 3000


def is_right(table: pd.DataFrame) -> pd.Series:
    return table.filter(like="p_").to_numpy().argmax(axis=1) == table["y"]


def truths(table: pd.DataFrame, weights: Any = None) -> list[float]:
    return [np.average(table["y"] == 0, weights=weights), np.average(is_right(table), weights=weights)]


def of_result(result: sjs_opt.Result) -> list:
    return [table[["lower", "upper"]].iloc[0].tolist() for table in (result.priors, result.metrics)]


def of_program(program: sjs_opt.Program) -> list:
    return np.transpose(program.bounds(cp.hstack([program.priors[0], program.accuracy]))).tolist()


def under_cap(program: sjs_opt.Program, cap: float) -> list:
    return of_result(program.solve([program.priors[0] <= cap]))


# Each takes the tables with their options, and the true first prior. It gives that prior's and accuracy's ends.
WAYS: dict[str, Callable[[dict, float], list]] = {
    "sees-c": lambda given, _: of_program(sjs_opt.formulate(**given)),
    "sees-d": lambda given, _: of_program(sjs_opt.formulate(**given, method="sees-d")),
    "capped": lambda given, cap: under_cap(sjs_opt.formulate(**given), cap),
    "hidden": lambda given, _: of_program(sjs_opt.formulate(**given, method="sees-d", hidden=HIDDEN)),
}


def coverage(draws: int, ways: list[str]) -> None:
    """The truth is the target's own rows; "of law" is the population behind them."""
    for name, table, size in populations(np.random.default_rng(0)):
        rng = np.random.default_rng(1)
        rows = []
        refused: Counter[str] = Counter()
        for _ in range(draws):
            population = tilted(table, rng)
            source, target, options = draw(population, size, rng)
            wanted = truths(target), truths(population, population["target"])
            given = {"source": source, "target": target.drop(columns="y"), **options}
            for way in (way for way in ways if way != ("capped" if "hidden" in table else "hidden")):
                try:
                    found = WAYS[way](given, wanted[0][0])
                except sjs_opt.InputError:
                    refused[way] += 1
                    continue
                for quantity, (low, high), truth, of_law in zip(("prior", "accuracy"), found, *wanted, strict=True):
                    rows.append((way, quantity, low <= truth <= high, low <= of_law <= high, high - low))
        found = pd.DataFrame(rows, columns=["way", "quantity", "covers", "of law", "width"])
        means = 100 * found.groupby(["way", "quantity"], sort=False).mean().unstack()
        print(name, means.round(1).to_string(), f"refused: {dict(refused)}", sep="\n", flush=True)


def smooth(draws: int) -> None:
    """logit P(y | z) goes from 2z to 0.5. The score is the source's true posterior."""

    def table(slope: float, level: float, rng: np.random.Generator) -> pd.DataFrame:
        z = rng.normal(size=5000)
        labels = 1 * (rng.random(5000) < expit(slope * z + level))
        x = rng.normal(1.2 * labels)
        u = rng.normal(0.5 * labels)
        scores = expit(2 * z + 1.2 * x + 0.5 * u - 0.845)
        return pd.DataFrame({"z": z, "x": x, "u": u, "p_0": 1 - scores, "p_1": scores, "y": labels})

    rows = []
    for rng in map(np.random.default_rng, range(draws)):
        source = table(2, 0, rng)
        target = table(0, 0.5, rng)
        for way, options in {"bins": {"shifted": ["z"]}, "basis": {"basis": {"z": 6}}}.items():
            result = sjs_opt.estimate(
                source, target.drop(columns="y"), "y", proba={0: "p_0", 1: "p_1"}, method="sees-c", **options
            )
            found = {"prior": result.priors.iloc[0], "accuracy": result.metrics.iloc[0]}
            for (quantity, row), truth in zip(found.items(), truths(target), strict=True):
                error = row["estimate"] - truth
                rows.append(
                    (
                        way,
                        quantity,
                        error,
                        abs(error),
                        row["lower"] <= truth <= row["upper"],
                        row["upper"] - row["lower"],
                    )
                )
    found = pd.DataFrame(rows, columns=["way", "quantity", "bias", "error", "covers", "width"])
    print((100 * found.groupby(["way", "quantity"], sort=False).mean()).round(1).to_string())


def timed(name: str, work: Callable[[], Any]) -> Any:
    start = time.process_time()
    answer = work()
    print(f"{name:<56}{time.process_time() - start:6.2f} s", flush=True)
    return answer


def speed() -> None:
    rng = np.random.default_rng(0)
    source, target, options = draw(tilted(scored(200_000, 200, [0.2] * 5, 2.5, rng), rng), 20_000, rng)
    total = (target["y"] == 0).mean()
    target = target.drop(columns="y")
    for method in ("sees-c", "sees-d"):
        steps(
            timed(f"{method}: formulate", partial(sjs_opt.formulate, source, target, method=method, **options)), total
        )


def steps(program: sjs_opt.Program, total: float) -> None:
    assert program.rates.shape == (200, 5)
    constraints = [program.priors[0] == total, program.weights <= 4]
    timed("  solve without constraints", program.solve)
    result = timed("  solve with a total and a cap", lambda: program.solve(constraints))
    timed("  bounds of accuracy under them", lambda: program.bounds(program.accuracy, constraints))
    print(f"  solver {result.diagnostics.solver}, duality gap {result.diagnostics.optimality_gap:.0e}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["coverage"]:
        coverage(int(sys.argv[2]) if sys.argv[2:] else 100, sys.argv[3:] or list(WAYS))
    elif sys.argv[1:2] == ["smooth"]:
        smooth(int(sys.argv[2]) if sys.argv[2:] else 200)
    else:
        speed()
