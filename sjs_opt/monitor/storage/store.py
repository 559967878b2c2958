"""What a history keeps, table by table. docs/history.md describes the format."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from sqlite3 import Connection
from typing import Any

import pandas as pd
import pyarrow as pa

from sjs_opt.errors import InputError
from sjs_opt.monitor.cut import Place
from sjs_opt.monitor.period import Period
from sjs_opt.monitor.storage.database import damaged, transaction

PIECE_BYTES = 1 << 26
WAITING = ["id", "period", "label", "chance", "time"]  # the period is "" where it was not given
_HAS_ROW = "EXISTS (SELECT 1 FROM ids WHERE ids.id = waiting.id)"
_KEPT_IN = "ifnull(kept_in, ids.period)"


@contextmanager
def opened(path: str | None, changing: bool = True) -> Iterator["Store"]:
    with transaction(path, changing) as connection:
        yield Store(connection, path)


def history_path(given: Any) -> str:
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise InputError(f"`history` (--history) must be the path of a file, not {given!r}.")
    return os.path.abspath(os.path.expanduser(given))


class Store:
    """Without a path, it lasts for one run, and holds the rows as they are.

    A period's rows are kept under its name. Where a second model took over within it, that model's rows are kept under
    another name with the same place.
    """

    def __init__(self, connection: Connection, path: str | None) -> None:
        self.connection = connection
        self.path = path
        self.in_memory: dict[str, pd.DataFrame] = {}
        self._sql = connection.execute
        self._many = connection.executemany

    @property
    def name(self) -> str:
        return f"the history {self.path!r}" if self.path else "the target"

    def settings(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in self._sql("SELECT name, value FROM settings")}

    def set_settings(self, settings: dict[str, Any]) -> None:
        self._many("REPLACE INTO settings VALUES (?, ?)", [(name, json.dumps(to)) for name, to in settings.items()])

    def models(self) -> dict[str, dict[str, Any]]:
        """Each model's settings. A model without a name is ""."""
        return {name: json.loads(settings) for name, settings in self._sql("SELECT name, settings FROM models")}

    def set_model(self, name: str, settings: dict[str, Any]) -> None:
        self._sql("REPLACE INTO models VALUES (?, ?)", [name, json.dumps(settings)])

    def is_new(self, file_mark: str) -> bool:
        """From now on it is not."""
        return bool(self._sql("INSERT OR IGNORE INTO files VALUES (?)", [file_mark]).rowcount)

    def places(self) -> dict[str, Place]:
        return {name: Place(**place) for name, place in self.of_periods("place").items()}

    def revisions(self) -> dict[str, str]:
        """A mark that changes with a period's rows, and that no other period has."""
        return dict(self._sql("SELECT name, name || ' ' || revision FROM periods"))

    def of_periods(self, column: str) -> dict[str, Any]:
        """In the order of their arrival."""
        found = self._sql(f"SELECT name, {column} FROM periods WHERE {column} IS NOT NULL ORDER BY rowid")
        return {name: json.loads(value) for name, value in found}

    def set_of_periods(self, column: str, values: dict[str, Any]) -> None:
        changes = [(json.dumps(value), name) for name, value in values.items()]
        self._many(f"UPDATE periods SET {column} = ? WHERE name = ?", changes)

    def add_period(self, name: str, place: Place, model: str) -> None:
        values = [name, json.dumps(asdict(place)), json.dumps(model)]
        self._sql("INSERT INTO periods (name, place, revision, model) VALUES (?, ?, 0, ?)", values)

    def rows(self, period: str) -> pd.DataFrame:
        if self.path is None:
            return self.in_memory[period]
        pieces = self._sql("SELECT content FROM rows WHERE period = ? ORDER BY piece", [period]).fetchall()
        try:
            content = pa.BufferReader(b"".join(piece for (piece,) in pieces))
            return pd.read_parquet(content, page_checksum_verification=True)
        except (OSError, ValueError, TypeError, pa.ArrowException) as error:
            raise damaged(self.path, f"the rows of {period} cannot be read") from error

    def set_rows(self, period: str, rows: pd.DataFrame, revised: bool = True) -> None:
        """A change that is not `revised` leaves the period's estimate standing."""
        self._sql("UPDATE periods SET revision = revision + ? WHERE name = ?", [int(revised), period])
        if self.path is None:
            self.in_memory[period] = rows
            return
        content = memoryview(rows.to_parquet(index=False, write_page_checksum=True))
        starts = range(0, len(content), PIECE_BYTES)
        self._sql("DELETE FROM rows WHERE period = ?", [period])
        self._many("INSERT INTO rows VALUES (?, ?, ?)", ((period, at, content[at:][:PIECE_BYTES]) for at in starts))

    def estimates(self, names: Iterable[str], version: str | None = None) -> dict[str, Period]:
        """Those of the given version alone, or of any."""
        query = "SELECT period, content FROM json_each(?) CROSS JOIN estimates ON period = value"
        found = self._sql(f"{query} WHERE version = ifnull(?, version)", [_listed(names), version])
        try:
            return {name: Period.from_json(content) for name, content in found}
        except (ValueError, KeyError) as error:
            raise damaged(self.path, "its estimates cannot be read") from error

    def set_estimates(self, version: str, periods: Iterable[Period]) -> None:
        if self.path:
            contents = ((each.name, version, each.to_json()) for each in periods)
            self._many("REPLACE INTO estimates VALUES (?, ?, ?)", contents)

    def add_ids(self, place: Place, kept_in: str, ids: Iterable[str]) -> list[str]:
        """Of rows that are new to the period. Returns those that another period has."""
        listed = _listed(sorted(ids))
        known = self._sql(
            "SELECT value FROM json_each(?) WHERE EXISTS (SELECT 1 FROM ids WHERE ids.id = value)", [listed]
        )
        recurring = [id for (id,) in known]
        elsewhere = None if kept_in == place.name else kept_in
        self._sql("INSERT INTO ids SELECT value, ?, ? FROM json_each(?)", [place.name, elsewhere, listed])
        return recurring

    def find_ids(self, ids: Iterable[str], period: str) -> list[tuple[int, str]]:
        """For each row that has one of the ids, in this period or for "" in any: which id, and where it is kept."""
        query = f"SELECT key, {_KEPT_IN} FROM json_each(?) CROSS JOIN ids ON ids.id = value"
        if period:
            return self._sql(f"{query} AND ids.period = ?", [_listed(ids), period]).fetchall()
        return self._sql(query, [_listed(ids)]).fetchall()

    def search_ids(self, pattern: str) -> list[str]:
        return [id for (id,) in self._sql("SELECT DISTINCT id FROM ids WHERE id GLOB ?", [pattern])]

    def add_waiting(self, labels: pd.DataFrame) -> None:
        self._many("REPLACE INTO waiting VALUES (?, ?, ?, ?, ?)", labels[WAITING].astype(object).to_numpy().tolist())

    def take_waiting(self) -> pd.DataFrame:
        """The waiting labels whose rows have come, the oldest first. They wait no longer."""
        in_period = "EXISTS (SELECT 1 FROM ids WHERE ids.id = waiting.id AND ids.period = waiting.period)"
        come = f"CASE waiting.period WHEN '' THEN {_HAS_ROW} ELSE {in_period} END"
        found = self._sql(f"SELECT {', '.join(WAITING)} FROM waiting WHERE {come} ORDER BY rowid").fetchall()
        if found:
            self._sql(f"DELETE FROM waiting WHERE {come}")
        return pd.DataFrame(found, columns=WAITING, dtype=object).astype({"chance": float, "time": float})

    def count_waiting(self) -> list[tuple[bool, int, str]]:
        """By whether some period has their id: their number, and one id."""
        return self._sql(f"SELECT {_HAS_ROW}, count(*), min(id) FROM waiting GROUP BY 1").fetchall()

    def add_tentative(self, period: str, ids: Iterable[str]) -> None:
        self._sql("REPLACE INTO tentative SELECT value, ? FROM json_each(?)", [period, _listed(ids)])

    def take_tentative(self, ids: Sequence[str]) -> pd.DataFrame:
        """Which of these ids may have a tentative label, and in which period. They are forgotten here."""
        among = "FROM tentative WHERE id IN (SELECT value FROM json_each(?))"
        found = self._sql(f"SELECT id, period {among}", [_listed(ids)]).fetchall()
        self._sql(f"DELETE {among}", [_listed(id for id, _ in found)])
        return pd.DataFrame(found, columns=["id", "period"])

    def add_chosen(self, period: str, keys: Iterable[str]) -> None:
        self._sql("REPLACE INTO chosen SELECT value, ? FROM json_each(?)", [period, _listed(keys)])

    def find_chosen(self, keys: Iterable[str]) -> dict[str, str]:
        """The period of each key that this history gave out."""
        query = "SELECT chosen.key, period FROM json_each(?) CROSS JOIN chosen ON chosen.key = value"
        return dict(self._sql(query, [_listed(keys)]))


@dataclass(frozen=True)
class Shelf:
    """The periods' rows after a run has ended."""

    path: str | None
    in_memory: dict[str, pd.DataFrame]

    def rows(self, period: str) -> pd.DataFrame:
        with self.opened(changing=False) as store:
            return store.rows(period)

    @contextmanager
    def opened(self, changing: bool) -> Iterator[Store]:
        with opened(self.path, changing) as store:
            store.in_memory = self.in_memory
            yield store


def _listed(texts: Iterable[str]) -> str:
    return json.dumps(list(texts), ensure_ascii=False)
