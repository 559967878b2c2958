"""The convex program's speed, and the coverage and width of its bounds. docs/program.md gives the figures.

Run: python benchmarks/program.py speed, or python benchmarks/program.py coverage [DRAWS]
"""

import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

import sjs_opt
from sjs_opt import datasets, exact


def scored(rows: int, cells: int, priors: list[float], separation: float, rng: np.random.Generator) -> pd.DataFrame:
    """A cell, a class, and the true posteriors of a normal signal whose class means are `separation` apart."""
    labels, reach = rng.choice(len(priors), rows, p=priors), separation / np.sqrt(2)
    signal = rng.normal(reach * np.eye(len(priors))[labels])
    scores = pd.DataFrame(softmax(reach * signal + np.log(priors), axis=1)).add_prefix("p_")
    return scores.assign(cell=[f"c{cell:03}" for cell in rng.integers(cells, size=rows)], y=labels)


def tilted(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """A population with each row's chance in the source and in the target: a sparse joint shift in `cell`."""
    group = table.groupby(["cell", "y"], observed=True).ngroup()
    factors = np.exp(rng.normal(0, 0.5, group.max() + 1)[group] + rng.normal(0, 0.4, table["y"].max() + 1)[table["y"]])
    source = table.get("source", 1.0) * np.ones(len(table))
    return table.assign(source=source / source.sum(), target=source * factors / (source @ factors))


def draw(population: pd.DataFrame, rows: int, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame, dict]:
    chances = population[["source", "target"]]
    table = population.drop(columns=chances.columns)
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


def truths(table: pd.DataFrame, weights: Any = None) -> list[float]:
    right = table.filter(like="p_").to_numpy().argmax(axis=1) == table["y"]
    return [np.average(table["y"] == 0, weights=weights), np.average(right, weights=weights)]


def intervals(source: pd.DataFrame, target: pd.DataFrame, options: dict) -> Iterator[tuple[str, list]]:
    """Of the first prior and of accuracy."""

    def ends(result: sjs_opt.Result) -> list:
        return [table[["lower", "upper"]].iloc[0].tolist() for table in (result.priors, result.metrics)]

    yield "default", ends(sjs_opt.estimate(source, target, **options))
    for method in ("sees-c", "sees-d"):
        program = sjs_opt.formulate(source, target, method=method, **options)
        yield f"bounds, {method}", [program.bounds(program.priors[0]), program.bounds(program.accuracy)]


def coverage(draws: int) -> None:
    """The truth is the target's own rows; "of law" is the population behind them."""
    rng, rows = np.random.default_rng(0), []
    for name, table, size in populations(rng):
        for _ in range(draws):
            population = tilted(table, rng)
            source, target, options = draw(population, size, rng)
            wanted = truths(target), truths(population, population["target"])
            for method, found in intervals(source, target.drop(columns="y"), options):
                for quantity, (low, high), truth, of_law in zip(("prior", "accuracy"), found, *wanted, strict=True):
                    rows.append((name, method, quantity, low <= truth <= high, low <= of_law <= high, high - low))
    table = pd.DataFrame(rows, columns=["case", "method", "quantity", "covers", "of law", "width"])
    print((100 * table.groupby(["case", "method", "quantity"], sort=False).mean().unstack()).round(1).to_string())


def timed(name: str, work: Callable[[], Any]) -> Any:
    start = time.process_time()
    answer = work()
    print(f"{name:<56}{time.process_time() - start:6.2f} s", flush=True)
    return answer


def speed() -> None:
    rng = np.random.default_rng(0)
    source, target, options = draw(tilted(scored(200_000, 200, [0.2] * 5, 2.5, rng), rng), 20_000, rng)
    total, target = (target["y"] == 0).mean(), target.drop(columns="y")
    for method in ("sees-c", "sees-d"):
        program = timed(f"{method}: formulate", lambda: sjs_opt.formulate(source, target, method=method, **options))  # noqa: B023
        assert program.rates.shape == (200, 5)
        constraints = [program.priors[0] == total, program.weights <= 4]
        timed("  solve without constraints", program.solve)
        timed("  problem(), solved by Clarabel", lambda: program.problem().solve(solver="CLARABEL"))  # noqa: B023
        result = timed("  solve with a total and a cap, with all intervals", lambda: program.solve(constraints))  # noqa: B023
        timed("  bounds of accuracy under them", lambda: program.bounds(program.accuracy, constraints))  # noqa: B023
        print(f"  solver {result.diagnostics.solver}, duality gap {result.diagnostics.optimality_gap:.0e}")


if __name__ == "__main__":
    speed() if sys.argv[1:2] != ["coverage"] else coverage(int(sys.argv[2]) if sys.argv[2:] else 200)
