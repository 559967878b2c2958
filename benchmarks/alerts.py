"""How often the monitor's alerts are raised where sparse joint shift holds. Run: python benchmarks/alerts.py

Each law gives a source, two periods without a shift and two with one, all of 5,000 rows. Each period's thresholds are
set from its hidden labels: at its true value, the hardest place for a calm period, and 5 points short of it.
"""

import pandas as pd

from sjs_opt import ShiftEstimator
from sjs_opt.simulate import Population

LAWS = 25
ROWS = 5000
DISTANCES = {"at the threshold": 0.0, "5 points past it": 0.05}


def trials(kind: str, seed: int, told: bool) -> pd.DataFrame:
    population = Population(kind, seed=seed)
    first, second, third = (population.draw(ROWS, ROWS, 3 * seed + number) for number in range(3))
    periods = [second.source, third.source, *(pair.target.assign(y=pair.labels) for pair in (first, second))]
    cases = []
    for number, table in enumerate(periods):
        accuracy, prior = ((table["p_1"] > 0.5) == table["y"]).mean(), table["y"].mean()
        for position, distance in DISTANCES.items():
            alerts = {"accuracy": f"accuracy<{accuracy + distance:.6f}", "prior": f"prior:1>{prior - distance:.6f}"}
            cases += [(str(number), kind if number > 1 else "none", position, *rule) for rule in alerts.items()]
    wanted = pd.DataFrame(cases, columns=["period", "shift", "position", "quantity", "alert"])
    target = pd.concat([table.drop(columns="y").assign(period=number) for number, table in enumerate(periods)])
    estimator = ShiftEstimator(**first.options, shifted=list(first.shifted) if told else "auto").fit(first.source)
    monitoring = estimator.monitor(target, by="period", alerts=wanted["alert"])
    return wanted.merge(monitoring.alerts, on=["period", "alert"])


def measure(laws: int, told: bool) -> pd.DataFrame:
    """By the true value's position: the shares of alerts that fired, and that fired or were likely.

    `told` names the shifted features, so that the intervals hold sampling error alone.
    """
    kinds = ("label", "joint")
    found = pd.concat([trials(kinds[seed % 2], seed, told) for seed in range(2 * laws)], ignore_index=True)
    states = {"fired": found["state"] == "fired", "raised": found["state"].isin(["fired", "likely"])}
    return pd.DataFrame(states).groupby(found["position"]).mean()


if __name__ == "__main__":
    print(pd.concat({"default": measure(LAWS, told=False), "told": measure(LAWS, told=True)}))
