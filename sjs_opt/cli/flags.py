"""The options of an estimate, as flags."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from sjs_opt.cli.pairs import Pairs
from sjs_opt.errors import InputError

COLUMNS = Group("Columns", sort_key=1)
SAMPLING = Group("How the rows were sampled", sort_key=2)
FIGURES = Group("More figures", sort_key=3)
SHIFT = Group("Shift", sort_key=4)
METHOD = Group("Method", sort_key=5)
READING = Group("Reading files", sort_key=6)
OUTPUT = Group("Output", sort_key=7)
MANY = Parameter(consume_multiple=1)  # a flag with nothing after it is a slip, such as an unset variable
ALERT_FIRED = 3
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

    weight: Annotated[str | None, Parameter(group=SAMPLING)] = None
    """A column of row counts, in both tables."""
    sampling_weight: Annotated[str | None, Parameter(group=SAMPLING)] = None
    """A column of survey or case-control weights, in either table or both."""
    cluster: Annotated[str | None, Parameter(group=SAMPLING)] = None
    """A column whose equal values mark dependent rows, such as one customer's."""
    use_target_labels: Annotated[bool, Parameter(group=SAMPLING)] = False
    """Use the labels that a sample of the target's rows has."""
    label_chance: Annotated[str | None, Parameter(group=SAMPLING)] = None
    """A column of the target: each row's chance of having been labelled. Default: the same for all."""

    threshold: Annotated[float | None, Parameter(group=FIGURES)] = None
    """With two classes, predict the positive one from this score up."""
    payoffs: Annotated[list[str] | None, MANY, Parameter(group=FIGURES)] = None
    """What a row is worth, as CLASS:PREDICTED=NUMBER, such as yes:yes=90 no:yes=-10. Other pairs are worth 0."""
    amount: Annotated[str | None, Parameter(group=FIGURES)] = None
    """A column of the target that multiplies each row's payoff."""
    segments: Annotated[list[str] | None, MANY, Parameter(group=FIGURES)] = None
    """Columns whose values each get their own priors and metrics."""
    challengers: Annotated[list[str] | None, MANY, Parameter(group=FIGURES)] = None
    """Other models' probabilities to compare: COLUMN, NAME=COLUMN, or NAME:CLASS=COLUMN for each class."""

    shifted: Annotated[list[str] | None, MANY, Parameter(group=SHIFT)] = None
    """The features that shifted with the label. Default: chosen from the data."""
    label_shift: Annotated[bool, Parameter(group=SHIFT)] = False
    """Assume that no feature shifted with the label."""
    selection: Annotated[str | None, Parameter(group=SHIFT)] = None
    """How to choose them: evidence (default), likelihood, own-tables, common-table, group-penalty or all-but-one."""
    penalty: Annotated[float | None, Parameter(group=SHIFT)] = None
    """The size of the penalty in --selection group-penalty."""
    max_shifted: Annotated[int | None, Parameter(group=SHIFT)] = None
    """The most features to choose. Default: 3."""
    bins: Annotated[list[str] | None, MANY, Parameter(group=SHIFT)] = None
    """Bins of numeric features: a number for all, COLUMN=NUMBER, or COLUMN=EDGE,EDGE (one edge: COLUMN=EDGE,)."""
    min_cell_rows: Annotated[int | None, Parameter(group=SHIFT)] = None
    """Cells with fewer source rows are pooled. Default: 20, less in a small source."""

    method: Annotated[str | None, Parameter(group=METHOD)] = None
    """auto (default), or a named one such as sees-c, sees-d, confusion or covariate."""
    solver: Annotated[str | None, Parameter(group=METHOD)] = None
    """auto (default), newton, or any installed cvxpy solver, such as clarabel, ecos or scs."""
    solver_options: Annotated[list[str] | None, MANY, Parameter(group=METHOD)] = None
    """The solver's own settings, as NAME=VALUE, such as max_iter=500."""
    distance: Annotated[str | None, Parameter(group=METHOD)] = None
    """What sees-d and confusion minimise: squares (default), absolute, hellinger or kl."""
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
    config: Annotated[Path | None, Parameter(group=READING)] = None
    """A TOML file with any of these options. Flags win over it."""

    def options(self, source: str) -> dict[str, Any]:
        """The keywords of `estimate()`."""
        options = {name: value for name, value in vars(self).items() if value is not None and value is not False}
        options.pop("config", None)
        if options.pop("label_shift", False):
            if self.shifted:
                raise InputError("--label-shift says that no feature shifted, but --shifted names some. Leave one out.")
            options["shifted"] = []
        elif self.shifted == ["auto"]:
            del options["shifted"]
        return options | Pairs(source, options).read()
