"""The columns that the options name, as text, and the check that the tables have them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sjs_opt.errors import InputError
from sjs_opt.options import Options
from sjs_opt.tables.table import Table, column_name

_MODELS = {"prediction", "proba", "challengers"}


@dataclass(frozen=True)
class Roles:
    label: str
    weight: str | None
    sampling_weight: str | None
    cluster: str | None
    label_chance: str | None
    amount: str | None
    prediction: str | None
    proba: tuple[str, ...]
    challengers: tuple[str, ...]  # their columns
    segments: tuple[str, ...]
    features: tuple[str, ...] | None
    ignore: tuple[str, ...]
    required: tuple[str, ...]  # always features
    functions: dict[str, Callable[[Any], Any]]

    @classmethod
    def of(cls, options: Options) -> "Roles":
        shifted = options.shifted
        functions = {column_name(name): made for name, made in shifted.items()} if isinstance(shifted, Mapping) else {}
        listed = () if isinstance(shifted, Mapping) or (isinstance(shifted, str) and shifted == "auto") else shifted
        return cls(
            label=column_name(options.label),
            weight=_name(options.weight),
            sampling_weight=_name(options.sampling_weight),
            cluster=_name(options.cluster),
            label_chance=_name(options.label_chance),
            amount=_name(options.amount),
            prediction=_name(options.prediction),
            proba=_names(options.proba),
            challengers=tuple(name for proba in (options.challengers or {}).values() for name in _names(proba)),
            segments=_names(options.segments),
            features=None if options.features is None else _names(options.features),
            ignore=_names(options.ignore),
            required=tuple(name for name in _names(listed) + _names(options.subcells) if name not in functions),
            functions=functions,
        )

    def special(self) -> list[tuple[str, str]]:
        """The columns that cannot be features, each with the option that names it."""
        return self._by_option(
            "label", "weight", "sampling_weight", "cluster", "label_chance", "prediction", "proba", "challengers"
        )

    def named(self) -> list[str]:
        others = self._by_option("amount", "segments", "features", "required", "ignore")
        return [name for name, _ in self.special() + others]

    def check(self, source: Table, target: Table | None) -> None:
        """Refuse a name that is not in the tables that need it, or that has two roles."""
        asked = [(name, "features") for name in self.features or () if name not in self.functions]
        asked += [(name, "shifted or subcells") for name in self.required]
        for name, option in self._by_option("label", "weight", "prediction", "proba", "challengers") + asked:
            if name not in source.columns:
                raise source.lacks(name, f"named in {option}")
            if target is not None and option != "label" and target.find(name) is None:
                raise target.lacks(name, f"named in {option}, so both tables need it")
        if target is not None:
            for name, option in self._by_option("label_chance", "amount", "segments"):
                if target.find(name) is None:
                    raise target.lacks(name, f"named in {option}")
            for name, option in self._by_option("ignore", "sampling_weight", "cluster"):
                if name not in source.columns and target.find(name) is None:
                    raise source.lacks(name, f"named in {option}, and not in the target either")
        self._check_clashes(asked)

    def _check_clashes(self, asked: list[tuple[str, str]]) -> None:
        taken: dict[str, str] = {}
        for name, option in self.special():
            # Models may share a column: a hard classifier's zeros and ones are its probability and its prediction.
            if name in taken and (not {taken[name], option} <= _MODELS or taken[name] == option == "proba"):
                raise InputError(
                    f"Column {name!r} is named both in {taken[name]} and in {option}. Give each its own column."
                )
            taken[name] = option
        for name, option in asked + [pair for pair in self._by_option("amount", "segments") if pair[0] == self.label]:
            if name in taken:
                raise InputError(
                    f"Column {name!r} is named in {taken[name]}, so it cannot be in {option} too. Remove one."
                )
        if clash := [name for name in self.required if name in self.ignore]:
            raise InputError(f"Column {clash[0]!r} is named in ignore and in shifted or subcells. Remove one.")

    def _by_option(self, *options: str) -> list[tuple[str, str]]:
        return [(name, option) for option in options for name in _names(getattr(self, option))]


def _name(name: object) -> str | None:
    return None if name is None else column_name(name)


def _names(names: Any) -> tuple[str, ...]:
    if names is None:
        return ()
    if isinstance(names, Mapping):
        names = names.values()
    many = isinstance(names, Iterable) and not isinstance(names, str)
    return tuple(map(column_name, names if many else [names]))
