"""The columns that the options name, as text."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sjs_opt.options import Options
from sjs_opt.tables.table import column_name


@dataclass(frozen=True)
class Roles:
    label: str
    weight: str | None
    prediction: str | None
    proba: tuple[str, ...]
    features: tuple[str, ...] | None
    ignore: tuple[str, ...]
    required: tuple[str, ...]  # always features
    functions: dict[str, Callable[[Any], Any]]

    @classmethod
    def of(cls, options: Options) -> "Roles":
        shifted, proba = options.shifted, options.proba
        functions = {column_name(name): made for name, made in shifted.items()} if isinstance(shifted, Mapping) else {}
        listed = () if isinstance(shifted, Mapping) or (isinstance(shifted, str) and shifted == "auto") else shifted
        return cls(
            label=column_name(options.label),
            weight=None if options.weight is None else column_name(options.weight),
            prediction=None if options.prediction is None else column_name(options.prediction),
            proba=_names(proba.values() if isinstance(proba, Mapping) else proba),
            features=None if options.features is None else _names(options.features),
            ignore=_names(options.ignore),
            required=tuple(name for name in _names(listed) + _names(options.subcells) if name not in functions),
            functions=functions,
        )

    def special(self) -> list[tuple[str, str]]:
        """The columns that cannot be features, each with the option that names it."""
        single = [(self.label, "label"), (self.weight, "weight"), (self.prediction, "prediction")]
        return [(name, option) for name, option in single if name is not None] + [
            (name, "proba") for name in self.proba
        ]

    def named(self) -> list[str]:
        return [*(name for name, _ in self.special()), *(self.features or ()), *self.required, *self.ignore]


def _names(names: Any) -> tuple[str, ...]:
    if names is None:
        return ()
    many = isinstance(names, Iterable) and not isinstance(names, str)
    return tuple(map(column_name, names if many else [names]))
