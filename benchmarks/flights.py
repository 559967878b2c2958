"""Run the code in docs/example-flights.md, and write its results and picture. Run: python benchmarks/flights.py"""

import re
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from sjs_opt.report.drawing import BAND, INK, SOURCE, TARGET

PAGE = Path(__file__).parents[1] / "docs" / "example-flights.md"
RUNS = {"unlabelled": "No labels", "few_labels": "300 labels a month"}


def run_example() -> dict[str, Any]:
    names: dict[str, Any] = {}
    exec(re.findall(r"(?s)```python\n(.*?)```", PAGE.read_text())[0], names)
    return names


def compare(names: dict[str, Any], quantity: str) -> dict[str, pd.DataFrame]:
    """Each run's estimates beside the value that all of the month's labels give."""
    tables = {title: names[run].table.query(f"name == {quantity!r}").set_index("period") for run, title in RUNS.items()}
    tables = {title: table.assign(realised=tables["No labels"]["realised"]) for title, table in tables.items()}
    return {
        title: own.assign(held=own["realised"].between(own["lower"], own["upper"])) for title, own in tables.items()
    }


def results(names: dict[str, Any]) -> str:
    accuracy = compare(names, "accuracy")
    realised = accuracy["No labels"]["realised"]
    kinds = [names["unlabelled"].findings(month).shift.kind for month in realised.index]
    months = {"Month": realised.index, "Shift": kinds, "Realised": realised.map("{:.3f}".format)}
    for run, title in RUNS.items():
        months[title] = [
            f"{row.estimate:.3f} ({row.lower:.3f} to {row.upper:.3f}){'' if row.held else ' **miss**'}"
            for row in accuracy[title].itertuples()
        ]
        months[f"Alert, {title.lower()}"] = names[run].alerts["state"]
    summary = []
    for quantity, name in (("accuracy", "Accuracy"), ("yes", "Share of late flights")):
        tables = compare(names, quantity)
        error = (tables["No labels"]["source"] - tables["No labels"]["realised"]).abs().mean()
        summary.append([name, "The source's figure", f"{100 * error:.1f}", "", ""])
        for title, own in tables.items():
            error, width = (own["estimate"] - own["realised"]).abs().mean(), (own["upper"] - own["lower"]).mean()
            summary.append(
                [name, title, f"{100 * error:.1f}", f"{100 * width:.1f}", f"{own['held'].sum()} of {len(own)}"]
            )
    columns = ["Quantity", "Estimate", "Mean error, points", "Mean interval width, points", "Intervals that held"]
    source = accuracy["No labels"]["source"].iloc[0]
    return "\n\n".join(
        [
            "![Estimated and realised accuracy by month, without labels and with 300 a month](images/flights.png)",
            f"Accuracy, with 95% intervals; it was {source:.3f} in the source. The alert is `accuracy<0.75`.",
            markdown(list(months), list(zip(*months.values(), strict=True))),
            markdown(columns, summary),
        ]
    )


def markdown(columns: list[str], rows: list[Any]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *rows])


def picture(names: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(9, 3.4), dpi=130, layout="constrained")
    for axes, (title, own) in zip(figure.subplots(1, 2, sharey=True), compare(names, "accuracy").items(), strict=True):
        months = pd.to_datetime(own.index).strftime("%b")
        axes.use_sticky_edges = False
        axes.bar(months, own["upper"] - own["lower"], 1, own["lower"], color=BAND, label="95% interval")
        axes.plot(months, own["estimate"], "o-", color=TARGET, label="estimated accuracy")
        axes.plot(months, own["realised"], "x", color=INK, markeredgewidth=2, label="realised")
        axes.axhline(own["source"].iloc[0], color=SOURCE, linestyle=":", label="source")
        axes.set_title(title, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


if __name__ == "__main__":
    found = run_example()
    picture(found).savefig(PAGE.parent / "images" / "flights.png")
    between = r"(?s)(?<=<!-- results -->).*(?=<!-- end of results -->)"
    PAGE.write_text(re.sub(between, f"\n\n{results(found)}\n\n", PAGE.read_text()))
