"""Every option of an estimate, frozen and checked once."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from math import isfinite
from numbers import Integral, Real
from typing import Any

from sjs_opt.errors import InputError, suggestion
from sjs_opt.options.limits import MAX_CELLS

SOLVERS = ("auto", "newton", "clarabel", "ecos", "scs")
SELECTIONS = ("evidence", "own-tables", "common-table", "group-penalty", "all-but-one", "likelihood")
DISTANCES = ("squares", "absolute", "hellinger", "kl")
PARTS = ("recalibration", "shrinkage", "averaging", "diffuse", "residuals")


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `estimate()` and `ShiftEstimator`. docs/reference.md explains each."""

    label: str
    proba: str | Mapping[Hashable, str] | None = None
    positive: Hashable | None = None
    prediction: str | None = None
    features: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    weight: str | None = None
    sampling_weight: str | None = None
    cluster: str | None = None
    use_target_labels: bool = False
    label_chance: str | None = None

    threshold: float | None = None
    payoffs: Mapping[tuple[Hashable, Hashable], float] | None = None
    amount: str | None = None
    segments: Sequence[str] = ()
    challengers: Mapping[str, str | Mapping[Hashable, str]] | None = None

    shifted: str | Sequence[str] | Mapping[str, Callable[[Any], Any]] = "auto"
    selection: str = "evidence"
    max_shifted: int | None = None
    bins: int | Mapping[str, int | Sequence[float]] | None = None
    min_cell_rows: int | None = None

    method: str = "auto"
    solver: str = "auto"
    solver_options: Mapping[str, Any] | None = None
    distance: str = "squares"
    penalty: float | None = None
    subcells: Sequence[str] = ()
    without: Sequence[str] = ()
    classifier: Any = None
    level: float = 0.95
    seed: int = 0

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    scheduler: str | None = None

    @property
    def fixed_features(self) -> tuple[str, ...] | None:
        """The names in `shifted`, or None if the data are to choose."""
        return None if self.shifted == "auto" else tuple(self.shifted)


def parse_options(label: Any, given: Mapping[str, Any]) -> Options:
    """Check all that can be checked without the tables."""
    known = [option.name for option in fields(Options)]
    for name in given:
        if name not in known:
            raise InputError(f"There is no option {name!r}. {suggestion(name, known)}")
    if label is None:
        raise InputError("Name the source's label column with `label`.")
    values = {**vars(Options(label)), **given}
    for name in ("label", "prediction", "weight", "positive"):
        if not isinstance(values[name], Hashable):
            raise InputError(f"`{name}` must be one name, not a {type(values[name]).__name__}.")
    if isinstance(values["proba"], Mapping):
        values["proba"] = dict(values["proba"])
    elif not isinstance(values["proba"], Hashable) or isinstance(values["proba"], tuple):
        raise InputError("`proba` must be one column, or {class: column}, so that no column can go to the wrong class.")
    for name in ("ignore", "subcells", "without", "segments"):
        values[name] = _several(values[name], name)
    if values["features"] is not None:
        values["features"] = _several(values["features"], "features")
    values["shifted"] = _shifted(values["shifted"])
    values["bins"] = _bins(values["bins"])
    for name, least in (("max_shifted", 0), ("min_cell_rows", 0), ("seed", 0)):
        if values[name] is not None or name == "seed":
            values[name] = _whole(values[name], name, least)
    options = Options(**values)
    _check_choices(options)
    _check_contradictions(options)
    return options


def _several(value: Any, option: str) -> tuple:
    if value is None:
        return ()
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(item, Hashable) and not callable(item) for item in items):
        raise InputError(f"`{option}` must be a list of names.")
    return tuple(dict.fromkeys(sorted(items, key=str) if isinstance(value, set | frozenset) else items))


def _shifted(value: Any) -> Any:
    if isinstance(value, str) and value == "auto":
        return value
    if value is None or callable(value) or (isinstance(value, Mapping) and not all(map(callable, value.values()))):
        raise InputError(
            '`shifted` must be "auto", a list of columns ([] for label shift), or {name: function of the table}.'
        )
    return dict(value) if isinstance(value, Mapping) else _several(value, "shifted")


def _whole(value: Any, option: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"`{option}` must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def _bins(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            name: _edges(own, name) if isinstance(own, Iterable) else _bin_count(own) for name, own in value.items()
        }
    if isinstance(value, Iterable):
        raise InputError("`bins` must be a number, or {column: number or list of edges}.")
    return None if value is None else _bin_count(value)


def _bin_count(value: Any) -> int:
    if _whole(value, "bins", 2) > MAX_CELLS:
        raise InputError(f"`bins` asks for {value:,} bins; the limit is {MAX_CELLS:,}.")
    return int(value)


def _edges(value: Iterable, column: str) -> tuple[float, ...]:
    edges = list(value)
    if not all(isinstance(edge, Real) for edge in edges) or not all(low < high for low, high in pairwise(edges)):
        raise InputError(f"The edges in `bins` for {column!r} must be numbers in rising order, not {edges!r}.")
    # The outer bins are open anyway.
    if not (finite := tuple(float(edge) for edge in edges if isfinite(edge))):
        raise InputError(f"`bins` gives no finite edge for {column!r}. Give at least one.")
    return finite


def _check_choices(options: Options) -> None:
    choices = [
        ("selection", options.selection, SELECTIONS),
        ("distance", options.distance, DISTANCES),
        *(("part", part, PARTS) for part in options.without),
    ]
    for option, value, known in choices:
        if not isinstance(value, str) or value not in known:
            raise InputError(f"There is no {option} {value!r}. {suggestion(value, known)}")
    if not isinstance(options.level, Real) or not 0 < options.level < 1:
        raise InputError(f"`level` must lie between 0 and 1, such as 0.95, not {options.level!r}.")
    if options.use_target_labels not in (True, False):
        raise InputError(f"`use_target_labels` must be True or False, not {options.use_target_labels!r}.")
    classifier = options.classifier
    if classifier is not None and (
        isinstance(classifier, type) or not all(hasattr(classifier, name) for name in ("fit", "predict", "get_params"))
    ):
        raise InputError("`classifier` must be a scikit-learn classifier, such as LogisticRegression().")


def _check_contradictions(options: Options) -> None:
    named, fixed = options.method != "auto", options.fixed_features is not None
    conflicts = {
        "`proba` gives the scores, so no `classifier` is fitted": options.proba is not None
        and options.classifier is not None,
        "`shifted` fixes the features, so `selection` has nothing to choose": fixed and options.selection != "evidence",
        "`shifted` fixes the features, so `max_shifted` limits nothing": fixed and options.max_shifted is not None,
        'selection="all-but-one" sets the size itself, so `max_shifted` limits nothing': (
            options.selection == "all-but-one" and options.max_shifted is not None
        ),
        f'`subcells` belongs to method="sees-d", not to method="{options.method}"': (
            bool(options.subcells) and options.method != "sees-d"
        ),
        f'`use_target_labels` belongs to the default method, not to method="{options.method}"': (
            named and options.use_target_labels
        ),
        f'`without` names a part of the default method that method="{options.method}" does not have': (
            named and bool(set(options.without) - {"recalibration"})
        ),
    }
    for conflict, found in conflicts.items():
        if found:
            raise InputError(f"{conflict}. Leave out one of the two options.")
