"""Run the code in docs/example-flights.md, and write its results and picture. Run: python benchmarks/flights.py"""

import re
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from sjs_opt.inference.estimates import COLUMNS, Estimates
from sjs_opt.inference.findings.rules import parse_alerts
from sjs_opt.inference.findings.subjects import Subject
from sjs_opt.inference.findings.table import Block, EstimateTable
from sjs_opt.report.drawing import BAND, INK, SOURCE, TARGET

PAGE = Path(__file__).parents[1] / "docs" / "example-flights.md"
END = "2013-12-30"


def run_example(end: str = END) -> dict[str, Any]:
    names: dict[str, Any] = {}
    exec(re.findall(r"(?s)```python\n(.*?)```", PAGE.read_text())[0].replace(END, end), names)
    return names


def compare(names: dict[str, Any], quantity: str) -> dict[str, pd.DataFrame]:
    """What was said of each week before its labels came, beside what they showed. The first week has no past."""
    tables = {"No labels": names["unlabelled"].table, "Labels a week late": names["job"].first_estimates}
    tables = {title: table[table["name"] == quantity].set_index("period") for title, table in tables.items()}
    realised = tables["No labels"]["realised"]
    return {
        title: table.assign(
            realised=realised, last=realised.shift(), held=realised.between(table["lower"], table["upper"])
        )[1:]
        for title, table in tables.items()
    }


def results(names: dict[str, Any]) -> str:
    summary, decided = [], []
    for quantity, name in (("accuracy", "Accuracy"), ("yes", "Share of late flights")):
        tables = compare(names, quantity)
        known = tables["No labels"]
        for title, column in (("The source's figure", "source"), ("Last week's figure", "last")):
            summary.append([name, title, f"{100 * (known[column] - known['realised']).abs().mean():.1f}", "", ""])
        for title, table in tables.items():
            error, width = (table["estimate"] - table["realised"]).abs(), table["upper"] - table["lower"]
            held = f"{table['held'].sum()} of {len(table)}"
            summary.append([name, title, f"{100 * error.mean():.1f}", f"{100 * width.mean():.1f}", held])
    subjects = [Subject("prior", ("yes",)), Subject("metric", ("accuracy",))]
    (alert,) = parse_alerts(names["weekly"]["alerts"], subjects, "yes", segmented=False)
    accuracy = compare(names, "accuracy")
    for title, table in accuracy.items():
        blocks = (Block(Estimates.from_array(row[:, None]), 0) for row in table[COLUMNS].to_numpy(float))
        states = list(alert.verdicts(EstimateTable((alert.subject,), tuple(blocks)), 0.95)["state"])
        decided.append([title, *(str(states.count(state)) for state in ("fired", "likely", "undecided", "clear"))])
    below = (accuracy["No labels"]["realised"] < alert.threshold).sum()
    return "\n\n".join(
        [
            "![Estimated and realised accuracy by week, without labels and with last week's](images/flights.png)",
            "Each week's first estimate, made before its own labels came, with 95% intervals:",
            markdown(
                ["Quantity", "Estimate", "Mean error, points", "Mean width, points", "Intervals that held"], summary
            ),
            f"The alert `{alert.text}` on those estimates. The labels later put {below} of the weeks past it.",
            markdown(["Estimate", "Fired", "Likely", "Undecided", "Clear"], decided),
        ]
    )


def markdown(columns: list[str], rows: list[Any]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *rows])


def picture(names: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(9, 3.4), dpi=130, layout="constrained")
    panels = zip(figure.subplots(1, 2, sharey=True), compare(names, "accuracy").items(), strict=True)
    for axes, (title, table) in panels:
        weeks = table.index.str[-2:].astype(int)
        axes.use_sticky_edges = False
        axes.bar(weeks, table["upper"] - table["lower"], 1, table["lower"], color=BAND, label="95% interval")
        axes.plot(weeks, table["estimate"], ".-", color=TARGET, label="estimated accuracy")
        axes.plot(weeks, table["realised"], "x", color=INK, markersize=5, label="realised")
        axes.axhline(table["source"].iloc[0], color=SOURCE, linestyle=":", label="source")
        axes.set_title(title, loc="left")
        axes.set_xlabel("week of 2013")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


if __name__ == "__main__":
    found = run_example()
    picture(found).savefig(PAGE.parent / "images" / "flights.png")
    between = r"(?s)(?<=<!-- results -->).*(?=<!-- end of results -->)"
    PAGE.write_text(re.sub(between, f"\n\n{results(found)}\n\n", PAGE.read_text()))
