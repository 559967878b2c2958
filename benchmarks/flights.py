"""Run the code in docs/example-flights.md, and write its results and picture. Run: python benchmarks/flights.py"""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

import sjs_opt
from sjs_opt.report.drawing import BAND, INK, SOURCE, TARGET

PAGE = Path(__file__).parents[1] / "docs" / "example-flights.md"
RETRAINING, END = "2013-07-01", "2013-12-30"
THRESHOLD = 0.65
QUANTITIES = {"accuracy": "Accuracy", "yes": "Share of late flights"}
BLIND, ALL_LATE = "No labels", "All labels of earlier weeks"
CHOSEN_LATE, CHOSEN = "50 chosen in each earlier week", "50 chosen in this week too"


def run_example(retraining: str = RETRAINING, end: str = END) -> dict[str, Any]:
    """The example's variables, and in `runs` the monitoring after each week."""
    code = re.findall(r"(?s)```python\n(.*?)```", PAGE.read_text())[0].replace(RETRAINING, retraining).replace(END, end)
    names: dict[str, Any] = {"runs": []}
    exec(code.replace("labels = job.", "runs.append(job); labels = job."), names)
    return names


def run_job(names: dict[str, Any], with_labels: bool) -> list[sjs_opt.Monitoring]:
    """The example's job without labels, or with all of them a week late."""
    runs = []
    labels = None
    with TemporaryDirectory() as folder:
        for name, (source, weeks) in names["models"].items():
            estimator = sjs_opt.ShiftEstimator("late", proba="p_late", use_target_labels=with_labels).fit(source)
            for week in weeks:
                options = {"labels": labels, "model": name, "history": f"{folder}/flights.db", **names["weekly"]}
                runs.append(estimator.monitor(week.drop(columns="late"), **options))
                labels = week[["flight", "late"]] if with_labels else None
    return runs


def realised(names: dict[str, Any]) -> pd.DataFrame:
    """Each week's true figures, worked out without the package."""
    weeks = [week for _, served in names["models"].values() for week in served]
    is_late = [week["late"] == "yes" for week in weeks]
    accuracy = [((week["p_late"] > 0.5) == late).mean() for week, late in zip(weeks, is_late, strict=True)]
    return pd.DataFrame({"accuracy": accuracy, "yes": [late.mean() for late in is_late]})


def said(runs: list[sjs_opt.Monitoring], lag: int) -> pd.DataFrame:
    """What the run `lag` weeks later said of each week. The first week has no past, and the last no later run."""
    found = []
    for week in range(1, len(runs) - 1):
        run = runs[week + lag]
        alert = run.alerts.iloc[week]
        rows = run.table.query("period == @alert.period and name in @QUANTITIES")
        found.append(rows.assign(week=week, state=alert["state"]))
    return pd.concat(found)


def compare(names: dict[str, Any]) -> pd.DataFrame:
    """A row for each way to estimate, week and quantity."""
    ways = {
        BLIND: said(run_job(names, with_labels=False), 0),
        ALL_LATE: said(run_job(names, with_labels=True), 0),
        CHOSEN_LATE: said(names["runs"], 0),
        CHOSEN: said(names["runs"], 1),
    }
    table = pd.concat(ways, names=["way"]).reset_index("way").reset_index(drop=True)
    truth = realised(names)
    table["realised"] = [truth.at[row.week, row.name] for row in table.itertuples()]
    table["last"] = [truth.at[row.week - 1, row.name] for row in table.itertuples()]
    return table


def results(table: pd.DataFrame) -> str:
    summary = []
    for name, title in QUANTITIES.items():
        rows = table[table["name"] == name]
        known = rows[rows["way"] == BLIND]
        for way, column in (("The source's figure", "source"), ("Last week's figure, from all its labels", "last")):
            summary.append([title, way, points(known[column] - known["realised"]), "", ""])
        for way, part in rows.groupby("way", sort=False):
            held = part["realised"].between(part["lower"], part["upper"])
            error, width = points(part["estimate"] - part["realised"]), points(part["upper"] - part["lower"])
            summary.append([title, way, error, width, f"{held.sum()} of {len(part)}"])
    alerts = []
    for way, part in table[table["name"] == "accuracy"].groupby("way", sort=False):
        raised = part["state"].isin(["fired", "likely"])
        breached = part["realised"] < THRESHOLD
        alerts.append([way, *(f"{raised[weeks].sum()} of {weeks.sum()}" for weeks in (breached, ~breached))])
    return "\n\n".join(
        [
            "![Estimated and realised accuracy by week, without labels and with 50 chosen ones](images/flights.png)",
            "Each week's estimate, with 95% intervals:",
            markdown(["Quantity", "From", "Mean error, points", "Mean width, points", "Intervals that held"], summary),
            f"The weeks in which the alert `accuracy<{THRESHOLD}` was likely or fired:",
            markdown(["From", "With a breach", "Without one"], alerts),
        ]
    )


def points(differences: pd.Series) -> str:
    return f"{100 * differences.abs().mean():.1f}"


def markdown(columns: list[str], rows: list[Any]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *rows])


def picture(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 3.4), dpi=130, layout="constrained")
    for axes, way in zip(figure.subplots(1, 2, sharey=True), (BLIND, CHOSEN), strict=True):
        rows = table.query("name == 'accuracy' and way == @way")
        weeks = rows["period"].str[-2:].astype(int)
        axes.use_sticky_edges = False
        axes.bar(weeks, rows["upper"] - rows["lower"], 1, rows["lower"], color=BAND, label="95% interval")
        axes.plot(weeks, rows["estimate"], ".-", color=TARGET, label="estimated accuracy")
        axes.plot(weeks, rows["realised"], "x", color=INK, markersize=5, label="realised")
        axes.step(weeks, rows["source"], where="mid", color=SOURCE, linestyle=":", label="source")
        axes.axvline(pd.Timestamp(RETRAINING).week - 0.5, color=INK, linewidth=0.8, label="retraining")
        axes.set_title(way, loc="left")
        axes.set_xlabel("week of 2013")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    return figure


if __name__ == "__main__":
    found = compare(run_example())
    picture(found).savefig(PAGE.parent / "images" / "flights.png")
    between = r"(?s)(?<=<!-- results -->).*(?=<!-- end of results -->)"
    PAGE.write_text(re.sub(between, f"\n\n{results(found)}\n\n", PAGE.read_text()))
