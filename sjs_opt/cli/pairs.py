"""Options that are dictionaries in Python, and words such as KEY=VALUE or KEY:INNER=VALUE on the command line."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sjs_opt.errors import InputError

if TYPE_CHECKING:
    from sjs_opt.tables import Table

FORMS = {
    "proba": "one column, or CLASS=COLUMN once for each class",
    "challengers": "COLUMN or NAME=COLUMN once for each model, or NAME:CLASS=COLUMN once for each of its classes",
    "payoffs": "CLASS:PREDICTED=NUMBER once for each pair that counts, such as yes:yes=90 no:yes=-10",
    "bins": "one number for all columns, or COLUMN=NUMBER, or edges with commas, such as age=30,50",
    "basis": "COLUMN=NUMBER once for each numeric column, such as age=6",
    "solver_options": "NAME=VALUE once for each setting, such as max_iter=500",
}


@dataclass(frozen=True)
class Pairs:
    """A class or column may itself hold "=" or ":", as "<=50K" does. Only then is the source read, to settle it."""

    source: str
    options: dict[str, Any]

    def read(self) -> dict[str, Any]:
        """Those of the options that are given in these forms, as Python takes them."""
        readers: dict[str, Callable[[list[str]], Any]] = {
            "proba": self._proba,
            "challengers": lambda words: _nested(map(self._named_column, words)),
            "payoffs": lambda words: _once(map(self._payoff, words)),
            "bins": _bins,
            "basis": _basis,
            "solver_options": lambda words: _nested(map(_setting, words)),
        }
        found = {}
        for name in (name for name in FORMS if name in self.options):
            try:
                found[name] = readers[name](self.options[name])
            except InputError:
                raise
            except ValueError:
                flag = f"--{name.replace('_', '-')}"
                raise InputError(f"Cannot read {flag} {' '.join(self.options[name])}. Give {FORMS[name]}.") from None
        return found

    def _proba(self, words: list[str]) -> str | dict[str, str]:
        if len(words) == 1 and self._is_column(words[0]):
            return words[0]
        return _once(map(self._column_after_key, words))

    def _named_column(self, word: str) -> tuple[str, str]:
        return (word, word) if self._is_column(word) else self._column_after_key(word)

    def _is_column(self, word: str) -> bool:
        return "=" not in word or self._in_source(word)

    def _in_source(self, column: str) -> bool:
        return self._table is not None and self._table.find(column) is not None

    def _column_after_key(self, word: str) -> tuple[str, str]:
        return _cut(word, "=", lambda _, column: self._in_source(column))

    def _payoff(self, word: str) -> tuple[tuple[str, str], float]:
        pair, number = word.rsplit("=", 1)
        return _cut(pair, ":", self._are_classes), float(number)

    def _are_classes(self, *names: str) -> bool:
        return self._table is not None and set(names) <= set(self._table.column(self.options["label"]).names)

    @cached_property
    def _table(self) -> "Table | None":
        """None for a pipe, which can be read only once."""
        from sjs_opt.options import Options
        from sjs_opt.tables import load

        reading: dict[str, Any] = {name: self.options.get(name) for name in ("label", "delimiter", "encoding", "sheet")}
        return None if Path(self.source).is_fifo() else load(self.source, "source", Options(**reading))


def words_of(table: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """A TOML table as it would be written on the command line."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from words_of(value, f"{prefix}{key}:")
        elif isinstance(value, list):
            yield f"{prefix}{key}=" + "".join(f"{item}," for item in value)
        else:
            yield f"{prefix}{key}={str(value).lower() if isinstance(value, bool) else value}"


def _cut(word: str, mark: str, fits: Callable[[str, str], bool]) -> tuple[str, str]:
    cuts = [(word[:place], word[place + 1 :]) for place, letter in enumerate(word) if letter == mark]
    if not cuts:
        raise ValueError(word)
    return next((cut for cut in cuts if len(cuts) == 1 or fits(*cut)), cuts[len(cuts) // 2])


def _once(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    pairs = list(pairs)
    if len(dict(pairs)) < len(pairs):
        raise ValueError(pairs)
    return dict(pairs)


def _nested(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """KEY:INNER becomes a dictionary under KEY."""
    plain = []
    inside = dict[str, dict[str, Any]]()
    for key, value in _once(pairs).items():
        outer, colon, inner = key.partition(":")
        if colon and key != value:
            inside.setdefault(outer, {})[inner] = value
        else:
            plain.append((key, value))
    return _once([*plain, *inside.items()])


def _basis(words: list[str]) -> dict[str, Any]:
    return _once((name, int(size)) for name, size in (word.rsplit("=", 1) for word in words))


def _bins(words: list[str]) -> int | dict[str, Any]:
    if len(words) == 1 and "=" not in words[0]:
        return int(words[0])
    return _once(
        (name, [float(edge) for edge in text.split(",") if edge] if "," in text else int(text))
        for name, text in (word.rsplit("=", 1) for word in words)
    )


def _setting(word: str) -> tuple[str, Any]:
    name, text = word.split("=", 1)
    if text.lower() in ("true", "false"):
        return name, text.lower() == "true"
    for number in (int, float):
        with suppress(ValueError):
            return name, number(text)
    return name, text
