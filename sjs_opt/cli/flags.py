"""The options of an estimate, as flags."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from sjs_opt.errors import InputError
from sjs_opt.options import Options

COLUMNS = Group("Columns", sort_key=1)
SHIFT = Group("Shift", sort_key=2)
METHOD = Group("Method", sort_key=3)
READING = Group("Reading files", sort_key=4)
OUTPUT = Group("Output", sort_key=5)
MANY = Parameter(consume_multiple=True)
Output = Annotated[Path | None, Parameter(group=OUTPUT)]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Flags:
    label: Annotated[str, Parameter(group=COLUMNS)]
    """The source's label column."""
    proba: Annotated[list[str] | None, MANY, Parameter(group=COLUMNS)] = None
    """The model's probabilities: one column for two classes, or CLASS=COLUMN for each class."""
    positive: Annotated[str | None, Parameter(group=COLUMNS)] = None
    """The class that a single --proba column, precision, recall and F1 refer to."""
    prediction: Annotated[str | None, Parameter(group=COLUMNS)] = None
    """The model's predicted class. Default: the most probable one."""
    features: Annotated[list[str] | None, MANY, Parameter(group=COLUMNS)] = None
    """The features. Default: every column of both tables that has no other role."""
    ignore: Annotated[list[str] | None, MANY, Parameter(group=COLUMNS)] = None
    """Columns that are not features."""
    weight: Annotated[str | None, Parameter(group=COLUMNS)] = None
    """A column of row counts, in both tables."""
    use_target_labels: Annotated[bool, Parameter(group=COLUMNS)] = False
    """Use the labels that a random sample of the target's rows has."""

    shifted: Annotated[list[str] | None, MANY, Parameter(group=SHIFT)] = None
    """The features that shifted with the label. Default: chosen from the data."""
    label_shift: Annotated[bool, Parameter(group=SHIFT)] = False
    """Assume that no feature shifted with the label."""
    selection: Annotated[str | None, Parameter(group=SHIFT)] = None
    """How to choose them: evidence (default), own-tables, common-table, group-penalty or all-but-one."""
    max_shifted: Annotated[int | None, Parameter(group=SHIFT)] = None
    """The most features to choose. Default: 3."""
    bins: Annotated[list[str] | None, MANY, Parameter(group=SHIFT)] = None
    """Bins of numeric features: a number for all, COLUMN=NUMBER, or COLUMN=EDGE,EDGE (one edge: COLUMN=EDGE,)."""
    min_cell_rows: Annotated[int | None, Parameter(group=SHIFT)] = None
    """Cells with fewer source rows are pooled. Default: 20, less in a small source."""

    method: Annotated[str | None, Parameter(group=METHOD)] = None
    """auto (default), sees-c, sees-d, confusion or covariate."""
    solver: Annotated[str | None, Parameter(group=METHOD)] = None
    """auto (default), newton, clarabel, ecos or scs."""
    subcells: Annotated[list[str] | None, MANY, Parameter(group=METHOD)] = None
    """The features that cut SEES-d's sub-cells, with the predicted class."""
    without: Annotated[list[str] | None, MANY, Parameter(group=METHOD)] = None
    """Parts to switch off: recalibration, shrinkage, averaging, diffuse, residuals."""
    level: Annotated[float | None, Parameter(group=METHOD)] = None
    """The intervals' level. Default: 0.95."""
    seed: Annotated[int | None, Parameter(group=METHOD)] = None
    """For folds and samples. Default: 0."""

    delimiter: Annotated[str | None, Parameter(group=READING)] = None
    """Between the fields of a text file."""
    decimal: Annotated[str | None, Parameter(group=READING)] = None
    """The decimal mark: a point or a comma."""
    encoding: Annotated[str | None, Parameter(group=READING)] = None
    """Of a text file, if not UTF-8, UTF-16 or cp1252."""
    sheet: Annotated[str | None, Parameter(group=READING)] = None
    """The sheet of an xlsx file."""
    scheduler: Annotated[str | None, Parameter(group=READING)] = None
    """The address of a Dask cluster, for a target that is a folder or glob of Parquet files."""

    def options(self, source: str) -> dict[str, Any]:
        """The keywords of `estimate()`."""
        options = {name: value for name, value in vars(self).items() if value is not None and value is not False}
        if options.pop("label_shift", False):
            if self.shifted:
                raise InputError("--label-shift says that no feature shifted, but --shifted names some. Leave one out.")
            options["shifted"] = []
        elif self.shifted == ["auto"]:
            del options["shifted"]
        if self.proba is not None:
            options["proba"] = self._proba(self.proba, source)
        if self.bins is not None:
            options["bins"] = _bins(self.bins)
        return options

    def _proba(self, given: list[str], source: str) -> str | dict[str, str]:
        if len(given) == 1 and "=" not in given[0]:
            return given[0]
        columns: tuple[str, ...] = ()
        if len(given) == 1 or any(item.count("=") > 1 for item in given):
            # A class or a column may itself hold "=", as "<=50K" does. The source's columns settle where to cut.
            from sjs_opt.tables import load

            reading = Options(self.label, delimiter=self.delimiter, encoding=self.encoding, sheet=self.sheet)
            columns = load(source, "source", reading).columns
            if len(given) == 1 and given[0] in columns:
                return given[0]
        pairs = []
        for item in given:
            cuts = [(item[:place], item[place + 1 :]) for place, letter in enumerate(item) if letter == "="]
            if not cuts:
                raise InputError(f"With several --proba, write each as CLASS=COLUMN; {item!r} names no class.")
            pairs.append(next((cut for cut in cuts if cut[1] in columns), cuts[len(cuts) // 2]))
        if not pairs or len(dict(pairs)) < len(pairs):
            raise InputError("--proba needs one column, or CLASS=COLUMN once for each class.")
        return dict(pairs)


def _bins(given: list[str]) -> int | dict[str, Any]:
    try:
        if len(given) == 1 and "=" not in given[0]:
            return int(given[0])
        pairs = (item.rsplit("=", 1) for item in given)
        return {
            name: [float(edge) for edge in text.split(",") if edge] if "," in text else int(text)
            for name, text in pairs
        }
    except ValueError:
        raise InputError(
            f"Cannot read --bins {' '.join(given)}. Give one number for all columns, or COLUMN=NUMBER, "
            "or edges with commas, such as age=30,50."
        ) from None
