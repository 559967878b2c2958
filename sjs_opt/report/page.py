"""The report as one HTML page, with no script and nothing to fetch."""

from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from sjs_opt.report import story
from sjs_opt.report.drawing import svg
from sjs_opt.report.figures import figures
from sjs_opt.report.findings import ROW, Findings
from sjs_opt.report.sections import sections
from sjs_opt.report.sentences import headline_sentences, metric_name
from sjs_opt.report.text import method, number, printable, terms
from sjs_opt.tables import whole_file

MOST_TABLE_ROWS = 500


def report_page(findings: Findings, period: str | None = None) -> str:
    drawn = figures(findings)
    cells = findings.cells.sort_values("target_rows", ascending=False, kind="stable")
    tables = {
        "Classes": _quantities(findings.priors),
        "Metrics": _quantities(findings.metrics.rename(metric_name)),
        "Confusion matrix": _quantities(findings.confusion),
        "Segments": _quantities(findings.segments.set_index(["segment", "name"])[ROW]),
        "Challengers, less the monitored model": _quantities(findings.comparison.rename(metric_name, level="metric")),
        "Groups": _cells(cells if findings.shift.features else cells[:0]),
    }
    return render(
        "report.html.jinja",
        findings=findings,
        subject=findings.label if period is None else f"{findings.label}, {period}",
        sentences=headline_sentences(findings),
        tiles=story.tiles(findings),
        verdict=story.verdict(findings),
        checks=story.checks(findings),
        doubt=story.doubt(findings),
        unseen=story.UNSEEN,
        notes=story.other_notes(findings),
        terms=terms(findings),
        method=method(findings),
        sections=sections(findings, drawn),
        figures=drawn,
        tables={title: table for title, table in tables.items() if len(table)},
        most_rows=MOST_TABLE_ROWS,
    )


def render(template: str, **content: Any) -> str:
    """Every value is escaped, except what the filter `svg` draws."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"svg": lambda figure: Markup(svg(figure)), "rows": "{:,.0f}".format}
    return environment.get_template(template).render(content)


def write_page(page: str, path: str | Path) -> Path:
    with whole_file(path) as temporary:
        temporary.write_bytes(page.encode(errors="backslashreplace"))
    return Path(path).expanduser()


def _quantities(table: pd.DataFrame) -> pd.DataFrame:
    texts = table.drop(columns="identified").map(number)
    return texts.assign(identified=table["identified"].map({True: "yes", False: "no"})).reset_index()


def _cells(cells: pd.DataFrame) -> pd.DataFrame:
    rows = cells[["source_rows", "target_rows"]].map("{:,.0f}".format)
    rates = cells[["source_rate", "target_rate", "lower", "upper"]].map(number)
    table = pd.concat([cells[["cell", "class"]], rows, rates], axis=1)
    return table.rename(columns=lambda name: name.replace("_", " ").replace("cell", "group"))
