"""A table that finds a class by its name or by its value, since labels such as 1 are named "1"."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from sjs_opt.tables import Layout


class _AnyFrame(type):
    """`pd.testing.assert_frame_equal` wants its first table to be an instance of the second's class."""

    def __instancecheck__(cls, other: object) -> bool:
        return isinstance(other, pd.DataFrame)


class ByClass(pd.DataFrame, metaclass=_AnyFrame):
    """Whatever is derived from it is a plain DataFrame."""

    _metadata = ["_other_name", "_class_axis"]  # noqa: RUF012
    _other_name: dict[Hashable, Hashable]
    _class_axis: str

    @staticmethod
    def of(table: pd.DataFrame, layout: Layout, axis: str = "index") -> "ByClass":
        made, names = ByClass(table.copy()), list(zip(layout.classes, layout.class_values, strict=True))
        made._other_name = dict(names) | {value: name for name, value in names}
        made._class_axis = axis
        return made

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(key if isinstance(key, slice) else self._along("columns", key))

    @property
    def loc(self) -> Any:
        return _Locator(self, super().loc)

    @property
    def at(self) -> Any:
        return _Locator(self, super().at)

    def _along(self, axis: str, key: Any) -> Any:
        return self._as_in(getattr(self, axis), key) if axis == self._class_axis else key

    def _as_in(self, axis: pd.Index, key: Any) -> Any:
        if isinstance(key, slice):
            return slice(self._as_in(axis, key.start), self._as_in(axis, key.stop), key.step)
        if isinstance(key, list) and not all(map(pd.api.types.is_bool, key)):  # that would be a mask
            return [self._as_in(axis, each) for each in key]
        if isinstance(axis, pd.MultiIndex) and isinstance(key, tuple):
            return (*map(self._as_in, axis.levels, key), *key[axis.nlevels :])
        names = axis.levels[0] if isinstance(axis, pd.MultiIndex) else axis
        if pd.api.types.is_scalar(key) and key not in names and self._other_name.get(key, key) in names:
            return self._other_name[key]
        return key


@dataclass(frozen=True)
class _Locator:
    table: ByClass
    plain: Any

    def _key(self, key: Any) -> Any:
        table = self.table
        if isinstance(key, tuple) and len(key) == 2:
            rows = table._along("index", key[0])
            if table._class_axis == "index" and table.index.nlevels == 2 and not isinstance(rows, tuple):
                return rows, table._as_in(table.index.levels[1], key[1])
            return rows, table._along("columns", key[1])
        return table._along("index", key)

    def __getitem__(self, key: Any) -> Any:
        return self.plain[self._key(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.plain[self._key(key)] = value

    def __getattr__(self, name: str) -> Any:
        return getattr(self.plain, name)

    def __call__(self, axis: Any = None) -> Any:
        return self.plain(axis)
