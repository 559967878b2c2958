"""Write a study's report from its runs table, by filling in a template."""

import re
import tomllib
from collections.abc import Iterator
from importlib.resources import files
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from jinja2 import StrictUndefined, TemplateError, TemplateSyntaxError, meta, nodes
from jinja2.sandbox import SandboxedEnvironment

from sjs_opt.errors import InputError, suggestion
from sjs_opt.experiment import markdown, store
from sjs_opt.experiment.analysis import Runs
from sjs_opt.experiment.measures import describe, plain

QUICK = "> This is a quick run. Its tables are smaller than the text says, and its numbers mean little.\n"
FOOTER = (
    "Every number comes from [runs.csv](runs.csv), which has {runs:,} runs on {draws:,} cases. "
    "A figure after ± is a standard error over cases, and a bar spans two on each side. "
    "Differences are paired by case, and are called clear beyond two standard errors.\n"
)


def report(folder: str | PathLike[str]) -> Path:
    """Write report.md and its figures from the runs.csv in `folder`, without running anything.

    The layout is the `report` of the config.toml there. Without one, the report is the general one.
    """
    folder = Path(folder)
    frame = store.read_runs(folder)
    quick, failed = frame["quick"].any(), frame[frame["error"].notna()]
    frame.attrs["incomplete"] = bool(quick or len(failed))
    try:
        config = (
            tomllib.loads((folder / store.CONFIG).read_text("utf-8-sig")) if (folder / store.CONFIG).exists() else {}
        )
    except ValueError as error:
        raise InputError(f"Cannot read {folder / store.CONFIG} as a TOML config: {error}") from None
    figures: list[bytes] = []
    runs = Runs(frame, figures)
    template = config.get("report") or files("sjs_opt.experiment").joinpath("general.md.jinja").read_text("utf-8")
    try:
        # A quick study leaves gaps, and what is computed from a gap is printed as n/a.
        with np.errstate(divide="ignore", invalid="ignore"):
            body = _templates().from_string(template).render(runs=runs)
    except (TemplateError, ArithmeticError, TypeError, ValueError) as error:
        raise InputError(
            f"The report's template failed: {error} The runs are saved: mend `report` in {folder / store.CONFIG}, "
            f"then run `sjs-opt experiment report {folder}`."
        ) from error

    parts = [f"# {markdown.text(config.get('title', 'Study'))}\n", QUICK if quick else "", body.strip() + "\n"]
    parts += [_failures(failed), "---\n", FOOTER.format(runs=len(runs), draws=runs.draws)]
    images = {folder / f"figure-{number}.png": image for number, image in enumerate(figures, 1)}
    for path, image in images.items():
        store.write(path, image)
    store.write(folder / store.REPORT, re.sub(r"\n{3,}", "\n\n", "\n".join(parts)))
    for stale in set(folder.glob("figure-*.png")) - set(images):
        if stale.stem.removeprefix("figure-").isdigit():
            stale.unlink()
    return folder / store.REPORT


def template_faults(template: str) -> Iterator[str]:
    """What can be seen to be wrong in a template before there are runs to fill it with."""
    try:
        tree = _templates().parse(template)
        unknown = meta.find_undeclared_variables(tree) - {"runs"}
    except TemplateSyntaxError as error:
        yield f"line {error.lineno}: {error.message}"
        return
    unknown -= {node.name for node in tree.find_all(nodes.Name) if node.ctx == "store"}  # set under a condition
    yield from (f"unknown name {name!r}. The table is called runs." for name in sorted(unknown))
    known = [name for name in dir(Runs) if not name.startswith("_")]
    for node in tree.find_all(nodes.Getattr):
        if isinstance(node.node, nodes.Name) and node.node.name == "runs" and node.attr not in known:
            yield f"line {node.lineno}: runs has no {node.attr!r}. {suggestion(node.attr, known)}"


def _templates() -> SandboxedEnvironment:
    templates = SandboxedEnvironment(
        undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.do"]
    )
    templates.filters |= {
        "text": markdown.text,
        "number": plain,
        "show": lambda value, measure: describe(measure).show(value),
        "percent": describe("answered").show,
        "heading": lambda measure: markdown.text(describe(measure).heading),
        "named": lambda measure: markdown.text(describe(measure).title),
    }
    return templates


def _failures(failed: pd.DataFrame) -> str:
    if failed.empty:
        return ""
    groups = failed.fillna({"method": ""}).groupby(["method", "error"], sort=False)["scenario"]
    rows = [[markdown.text(cell) for cell in (*key, names.iloc[0], len(names))] for key, names in groups]
    lead = f"## Failed runs\n\n{len(failed):,} runs failed, and have no part in the numbers above.\n\n"
    return lead + markdown.table(["method", "error", "first in", "runs"], rows[:30], names=3)
