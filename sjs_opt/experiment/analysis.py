"""The pieces of a report: numbers, sentences, tables and figures, all computed from the runs table."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sjs_opt.errors import InputError, suggestion
from sjs_opt.experiment import markdown
from sjs_opt.experiment.measures import MEASURES, RUN_COLUMNS, describe

Names = str | Sequence[str]
Summary = tuple[float, float]  # a value and its standard error
CLEAR = 2.0  # standard errors; a smaller difference is not called a difference
NOTHING = "*No run has these values.*\n"


class Runs:
    """Some rows of a runs table. A `variant` is a method's name, with the solver where it ran on several."""

    def __init__(self, frame: pd.DataFrame, figures: list[bytes]) -> None:
        if "variant" not in frame:
            several = frame.groupby("method")["solver"].transform("nunique") > 1
            names = frame["method"].astype(object)
            frame = frame.assign(variant=names.mask(several, names + " (" + frame["solver"].astype(object) + ")"))
        self._frame, self._figures = frame, figures

    def __len__(self) -> int:
        return len(self._frame)

    def where(self, **wanted: Any) -> "Runs":
        """The runs whose columns have these values; a list allows any of its values."""
        return Runs(self._frame[self._matching(wanted)], self._figures)

    def without(self, **unwanted: Any) -> "Runs":
        """The runs that `where` would leave out."""
        return Runs(self._frame[~self._matching(unwanted)], self._figures)

    @property
    def draws(self) -> int:
        """How many different cases the runs were made on."""
        return len(self._frame[["scenario", "repeat"]].drop_duplicates())

    @property
    def measures(self) -> list[str]:
        """The numeric columns that differ between runs on one case, or are ours: all but names and tags."""
        numbers = self._frame.select_dtypes("number").dropna(axis=1, how="all")
        spread = numbers.groupby(self._frame["scenario"]).nunique().max()
        return [name for name in numbers if name not in RUN_COLUMNS and (name in MEASURES or spread[name] > 1)]

    def values(self, column: str) -> list[Any]:
        """A column's distinct values, in the table's order."""
        return self._column(column).dropna().drop_duplicates().tolist()

    def count(self, measure: str) -> int:
        """How many runs have a value."""
        return int(self._column(measure).count())

    def mean(self, measure: str) -> float:
        return np.float64(self._column(measure).mean())

    def median(self, measure: str) -> float:
        return np.float64(self._column(measure).dropna().median())

    def show(self, measure: str) -> str:
        """The mean as the tables print it."""
        return describe(measure).show(self.mean(measure))

    def ranking(self, measure: str, by: str = "variant", statistic: str = "mean") -> list[Any]:
        """Names from the lowest value up. One that answered under 90% as often as another is left out."""
        groups = self._column(measure).astype(float).groupby(self._column(by), sort=False)
        often = groups.count() >= max(0.9 * groups.count().max(), 1)
        return groups.agg(statistic)[often].sort_values(kind="stable").index.tolist()

    def difference(self, measure: str, first: Any, second: Any, by: str = "variant") -> Summary:
        """The mean of first minus second over the cases where both have a value, and its standard error."""
        return _mean(self._paired(measure, first, second, by).diff(-1, axis=1).iloc[:, 0])

    def sign(self, measure: str, first: Any, second: Any, by: str = "variant") -> int:
        """-1 if first is clearly lower than second, 1 if clearly higher, 0 if the runs cannot tell."""
        difference, error = self.difference(measure, first, second, by)
        return int(np.sign(difference)) if abs(difference) > CLEAR * error else 0

    def ratio(self, measure: str, first: Any, second: Any, by: str = "variant") -> float:
        """The median of first over second, case by case."""
        pairs = self._paired(measure, first, second, by)
        return np.float64((pairs["first"] / pairs["second"]).dropna().median())

    def wins(self, measure: str, first: Any, second: Any, by: str = "variant") -> float:
        """The share of cases in which first is lower than second."""
        pairs = self._paired(measure, first, second, by)
        return np.float64((pairs["first"] < pairs["second"]).mean())

    def compare(self, measure: str, first: Any, second: Any, by: str = "variant") -> str:
        """Such as "lower for A than for B (1.20 against 3.40; difference -2.20 ± 0.31 points)"."""
        pairs, shown = self._paired(measure, first, second, by), describe(measure)
        one, other = (f"*{markdown.text(name)}*" for name in (first, second))
        if pairs.empty:
            return f"not known for both {one} and {other}"
        relation = {
            -1: f"lower for {one} than for {other}",
            0: f"not clearly different for {one} and {other}",
            1: f"higher for {one} than for {other}",
        }[self.sign(measure, first, second, by)]
        means = " against ".join(shown.show(value) for value in pairs.mean())
        unit = "" if shown.unit in ("", "share") else f" {shown.unit}"
        return f"{relation} ({means}{unit}; difference {_cell(measure, self.difference(measure, first, second, by))})"

    def table(
        self, measure: Names, rows: Names = "variant", columns: str | None = None, statistic: str = "mean"
    ) -> str:
        """Means with standard errors, or medians: of several measures, or of one for each value of `columns`."""
        names, lines, marked = _listed(rows), [], False
        for key, line in self._frame.groupby(names, sort=False):
            cells = []
            for _, name, runs in self._panels(measure, columns):
                values = runs._column(name).reindex(runs._frame.index.intersection(line.index)).astype(float)
                cell = _cell(name, _summary(values, statistic), spread=describe(name).unit != "share")
                if len(values) and not values.count() and runs._column("answered")[values.index].eq(0).all():
                    cell = "not identified"
                partial = 0 < values.count() < len(values)
                cells.append(f"{cell} [{values.count()}/{len(values)}]" if partial else cell)
                marked |= partial
            if any(cells):
                lines.append([*map(markdown.text, key), *cells])
        header = [
            *("method" if name == "variant" else markdown.text(name) for name in names),
            *self._header(measure, columns),
        ]
        note = "\n[k/n]: only k of the n runs have a value.\n" if marked else ""
        return markdown.table(header, lines, len(names)) + note if lines else NOTHING

    def differences(self, measure: Names, baseline: Any, columns: str | None = None, by: str = "variant") -> str:
        """A table of each method minus `baseline`, paired by case; in bold beyond two standard errors."""
        lines = []
        for other in (name for name in self.values(by) if name != baseline):
            cells = []
            for _, name, runs in self._panels(measure, columns):
                cell = _cell(name, runs.difference(name, other, baseline, by))
                cells.append(f"**{cell}**" if runs.sign(name, other, baseline, by) else cell)
            if any(cells):
                lines.append([markdown.text(other), *cells])
        return (
            markdown.table([f"minus {markdown.text(baseline)}", *self._header(measure, columns)], lines)
            if lines
            else NOTHING
        )

    def records(self, column: str) -> str:
        """A table that a run stored in one cell, as a JSON list of rows with the header first."""
        if not (stored := self.values(column)):
            return NOTHING
        header, *rows = ([markdown.text(value) for value in row] for row in json.loads(stored[0]))
        return markdown.table(header, rows, names=0)

    def dots(self, measure: Names, panels: str | None = None, by: str = "variant", baseline: Any = None) -> str:
        """A figure with a row for each method: means, or paired differences from `baseline`, ± two standard errors."""
        from sjs_opt.experiment import figures

        drawn = []
        for title, name, runs in self._panels(measure, panels):
            if baseline is None:
                # A mean over the few cases that a method answered would not compare with the others.
                often = runs.ranking(name, by)
                points = {key: _mean(runs.where(**{by: key})._column(name)) for key in often}
                points = {key: points.get(key, (np.nan, np.nan)) for key in self.values(by)}
            else:
                points = {key: runs.difference(name, key, baseline, by) for key in self.values(by) if key != baseline}
            drawn.append(figures.Panel(title if panels else "", describe(name), "", {"": points}))
        return self._figure(figures.dots(drawn, baseline), measure)

    def lines(
        self,
        measure: Names,
        x: str | None = None,
        panels: str | None = None,
        by: str = "variant",
        statistic: str = "mean",
        log: bool = False,
    ) -> str:
        """A figure with a line for each method against the column `x`, a row of panels for each measure.

        Without `x`, each value of `panels` names the column that its panel is drawn against.
        """
        from sjs_opt.experiment import figures

        grid = []
        for name in _listed(measure):
            row = []
            for title, _, runs in self._panels(name, panels):
                axis, series = x or title, {}
                for key in self.values(by):
                    line = runs.where(**{by: key})
                    groups = line._column(name).astype(float).groupby(line._column(axis), sort=False)
                    series[key] = {place: _summary(values, statistic) for place, values in groups}
                row.append(figures.Panel(title if x and panels else "", describe(name), axis, series))
            grid.append(row)
        return self._figure(figures.lines(grid, log), measure)

    def _figure(self, image: bytes | None, measure: Names) -> str:
        if image is None:
            return NOTHING
        self._figures.append(image)
        about = markdown.text(", ".join(describe(name).title for name in _listed(measure)))
        return f"![{about}](figure-{len(self._figures)}.png)\n"

    def _column(self, name: str) -> pd.Series:
        if name in self._frame:
            return self._frame[name]
        # Failed runs, or a quick study, may leave a column out; the rest of the report is still worth having.
        if name in MEASURES or self._frame.attrs.get("incomplete"):
            return pd.Series(np.nan, self._frame.index, name=name)
        raise InputError(f"The runs table has no column {name!r}. {suggestion(name, self._frame)}")

    def _matching(self, wanted: dict[str, Any]) -> pd.Series:
        kept = pd.Series(True, self._frame.index)
        for name, value in wanted.items():
            kept &= self._column(name).isin(value if isinstance(value, list | tuple) else [value])
        return kept

    def _paired(self, measure: str, first: Any, second: Any, by: str) -> pd.DataFrame:
        def side(name: Any) -> pd.Series:
            runs = self.where(**{by: name})
            return runs._column(measure).astype(float).groupby([runs._frame["scenario"], runs._frame["repeat"]]).mean()

        return pd.DataFrame({"first": side(first), "second": side(second)}).dropna()

    def _panels(self, measure: Names, column: str | None) -> Iterator[tuple[str, str, "Runs"]]:
        """A title, a measure and its runs, for each column of a table or panel of a figure."""
        for name in _listed(measure):
            if column is None:
                yield describe(name).heading, name, self
            else:
                yield from (
                    (markdown.label(value), name, self.where(**{column: value})) for value in self.values(column)
                )

    def _header(self, measure: Names, column: str | None) -> list[str]:
        several = column is not None and len(_listed(measure)) > 1
        titles = (
            f"{describe(name).title}, {title}" if several else title for title, name, _ in self._panels(measure, column)
        )
        return [markdown.text(title) for title in titles]


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _mean(values: pd.Series) -> Summary:
    values = values.astype(float).dropna()
    return np.float64(values.mean()), values.sem() if np.isfinite(values).all() else np.nan


def _summary(values: pd.Series, statistic: str) -> Summary:
    return _mean(values) if statistic == "mean" else (values.dropna().agg(statistic), np.nan)


def _cell(measure: str, summary: Summary, spread: bool = True) -> str:
    (value, error), shown = summary, describe(measure)
    if np.isnan(value):
        return ""
    return shown.show(value) + (f" ± {shown.show(error)}" if spread and np.isfinite(error) else "")
