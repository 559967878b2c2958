"""The history on disk: one SQLite file. docs/history.md describes its format."""

import io
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pandas as pd

from sjs_opt.errors import InputError
from sjs_opt.monitor.cut import Place
from sjs_opt.monitor.period import Period

if TYPE_CHECKING:
    import sqlite3

FORMAT = 1
APPLICATION = int.from_bytes(b"SJSm")
WAIT_SECONDS = 3600  # for another run to end
PIECE_BYTES = 1 << 26
TABLES = (
    "settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "files (mark TEXT PRIMARY KEY)",
    "periods (name TEXT PRIMARY KEY, place TEXT NOT NULL, revision INTEGER NOT NULL, first TEXT, reported TEXT)",
    "estimates (period TEXT PRIMARY KEY, version TEXT NOT NULL, content TEXT NOT NULL)",
    "rows (period TEXT, piece INTEGER, content BLOB NOT NULL, PRIMARY KEY (period, piece))",
    "ids (id TEXT, period TEXT, PRIMARY KEY (id, period)) WITHOUT ROWID",
    "waiting (id TEXT, period TEXT, label INTEGER NOT NULL, chance REAL, PRIMARY KEY (id, period)) WITHOUT ROWID",
)
_HAS_ROW = "EXISTS (SELECT 1 FROM ids WHERE ids.id = {})"
LABEL_COLUMNS = ["id", "period", "label", "chance"]  # the period is "" where it was not given


@contextmanager
def opened(path: str | None, changing: bool = True) -> Iterator["Store"]:
    """One transaction: all that is done to the store is kept, or none of it. Without a path it is in memory."""
    import sqlite3

    try:
        with closing(sqlite3.connect(path or ":memory:", WAIT_SECONDS, isolation_level=None)) as connection:
            connection.execute("BEGIN IMMEDIATE" if changing else "BEGIN")
            yield Store(connection, path)
            connection.execute("COMMIT")
    except sqlite3.Error as error:
        remedies = {
            "SQLITE_NOTADB": "Give a new path, or that of a history",
            "SQLITE_CORRUPT": "Restore it from a copy, or start a new history at another path",
            "SQLITE_BUSY": "Run again once the other run has ended",
        }
        remedy = remedies.get(getattr(error, "sqlite_errorname", ""), "Check the disk and its permissions")
        raise InputError(f"Cannot use the history {path!r}: {error}. {remedy}.") from error


def history_path(given: Any) -> str:
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise InputError(f"`history` (--history) must be the path of a file, not {given!r}.")
    return os.path.abspath(os.path.expanduser(given))


class Store:
    def __init__(self, connection: "sqlite3.Connection", path: str | None) -> None:
        self._sql, self._many = connection.execute, connection.executemany
        self.name = f"the history {path!r}" if path else "the target"
        application, found = (self._sql(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version"))
        if not application and not self._sql("SELECT 1 FROM sqlite_master").fetchone():
            for table in TABLES:
                self._sql(f"CREATE TABLE {table}")
            self._sql(f"PRAGMA application_id = {APPLICATION}")
            self._sql(f"PRAGMA user_version = {FORMAT}")
        elif application != APPLICATION:
            raise InputError(f"{path!r} is another program's database. Give a new path, or that of a history.")
        elif found > FORMAT:
            raise InputError(f"{path!r} is a history of format {found}; this release reads {FORMAT}. Upgrade sjs-opt.")

    def settings(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in self._sql("SELECT name, value FROM settings")}

    def settle(self, settings: dict[str, Any]) -> None:
        self._many("REPLACE INTO settings VALUES (?, ?)", [(name, json.dumps(to)) for name, to in settings.items()])

    def is_new(self, file_mark: str) -> bool:
        """From now on it is not."""
        return bool(self._sql("INSERT OR IGNORE INTO files VALUES (?)", [file_mark]).rowcount)

    def places(self) -> dict[str, Place]:
        return {name: Place(**place) for name, place in self.of_periods("place").items()}

    def revisions(self) -> dict[str, str]:
        """A mark that changes with a period's rows, and that no other period has."""
        return dict(self._sql("SELECT name, name || ' ' || revision FROM periods"))

    def of_periods(self, column: str) -> dict[str, Any]:
        found = self._sql(f"SELECT name, {column} FROM periods WHERE {column} IS NOT NULL")
        return {name: json.loads(value) for name, value in found}

    def set_of_periods(self, column: str, values: dict[str, Any]) -> None:
        changes = [(json.dumps(value), name) for name, value in values.items()]
        self._many(f"UPDATE periods SET {column} = ? WHERE name = ?", changes)

    def rows(self, period: str) -> pd.DataFrame | None:
        pieces = self._sql("SELECT content FROM rows WHERE period = ? ORDER BY piece", [period]).fetchall()
        return pd.read_parquet(io.BytesIO(b"".join(piece for (piece,) in pieces))) if pieces else None

    def set_rows(self, place: Place, rows: pd.DataFrame) -> None:
        content = memoryview(rows.to_parquet(index=False))
        starts = range(0, len(content), PIECE_BYTES)
        self._sql("DELETE FROM rows WHERE period = ?", [place.name])
        self._many("INSERT INTO rows VALUES (?, ?, ?)", ((place.name, at, content[at:][:PIECE_BYTES]) for at in starts))
        self._sql(
            "INSERT INTO periods (name, place, revision) VALUES (?, ?, 1) "
            "ON CONFLICT (name) DO UPDATE SET revision = revision + 1",
            [place.name, json.dumps(asdict(place))],
        )

    def estimates(self, version: str) -> dict[str, Period]:
        """Those of another version are never read: the rows give them again."""
        found = self._sql("SELECT period, content FROM estimates WHERE version = ?", [version])
        return {name: Period.from_json(content) for name, content in found}

    def set_estimates(self, version: str, periods: Iterable[Period]) -> None:
        self._many(
            "REPLACE INTO estimates VALUES (?, ?, ?)", ((each.name, version, each.to_json()) for each in periods)
        )

    def add_ids(self, period: str, ids: Iterable[str]) -> list[str]:
        """Of rows that are new to the period. Returns those that another period has."""
        listed = json.dumps(sorted(ids), ensure_ascii=False)
        known = self._sql(f"SELECT value FROM json_each(?) WHERE {_HAS_ROW.format('value')}", [listed]).fetchall()
        self._sql("INSERT INTO ids SELECT value, ? FROM json_each(?)", [period, listed])
        return [id for (id,) in known]

    def add_waiting(self, labels: pd.DataFrame) -> None:
        self._many("REPLACE INTO waiting VALUES (?, ?, ?, ?)", labels[LABEL_COLUMNS].astype(object).to_numpy().tolist())

    def take_matched(self) -> pd.DataFrame:
        """The waiting labels whose rows are here, once for each period that has the id. They wait no longer."""
        # As a range, so that a dated label does not go through every period of its id. A blob sorts after all text.
        same = "ids.id = waiting.id AND ids.period BETWEEN waiting.period AND ifnull(nullif(waiting.period, ''), x'')"
        found = self._sql(
            f"SELECT ids.id, ids.period, label, chance, waiting.period = '' FROM waiting CROSS JOIN ids ON {same}"
        ).fetchall()
        self._sql(f"DELETE FROM waiting WHERE EXISTS (SELECT 1 FROM ids WHERE {same})")
        return pd.DataFrame(found, columns=[*LABEL_COLUMNS, "undated"]).astype({"chance": float, "undated": bool})

    def count_waiting(self) -> list[tuple[bool, int, str]]:
        """By whether some period has their id: their number, and one id."""
        known = _HAS_ROW.format("waiting.id")
        return self._sql(f"SELECT {known}, count(*), min(id) FROM waiting GROUP BY 1").fetchall()
