"""Parquet files and Arrow tables as frames, with every column that they hold."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from sjs_opt.errors import InputError
from sjs_opt.tables.files.folders import Files
from sjs_opt.tables.spelling import column_key
from sjs_opt.tables.table import Table, numbered


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"Cannot find {name}. Check the path.") from error
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {name}: {error}") from error


@contextmanager
def open_parquet(path: Path, name: str) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    # Buffered, so that a huge row group is streamed. Nanoseconds would wrap around in the year 2262.
    with (
        reading(name),
        ParquetFile(path, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us") as file,
    ):
        yield file


def read_parquet(files: Files, name: str) -> Table:
    frames = []
    columns = {}
    for path, folders in files.items():
        with open_parquet(path, name if len(files) == 1 else f"{str(path)!r} in {name}") as file:
            frames.append(parquet_frame(file, file.read(), folders))
            columns[path] = column_names(file, folders)
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    spelling = {column_key(title): title for title in frames[0]}
    for frame in frames[1:]:
        frame.columns = [title if title in frames[0] else spelling.get(column_key(title), title) for title in frame]
    unnamed = all(isinstance(frame.index, pd.RangeIndex) and frame.index.name is None for frame in frames)
    frame = frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=unnamed)
    return Table(name, frame, partial(numbered, "row #", 1), uneven=uneven_columns(columns))


def column_names(file: Any, folders: Mapping[str, object]) -> list[str]:
    """Of a file that has rows."""
    names = [*file.schema_arrow.names, *folders, *_counting_index(file)]
    return [name for name in names if not name.startswith("__")] if file.metadata.num_rows else []


def uneven_columns(columns: Mapping[Path, Sequence[str]]) -> dict[str, str]:
    """The columns that only some of the files have, each with a file that lacks it."""
    kinds = {tuple(names): path for path, names in reversed(list(columns.items())) if names}
    every = {column_key(name): name for names in kinds for name in names}
    return {
        every[key]: str(path) for names, path in kinds.items() for key in sorted(every.keys() - map(column_key, names))
    }


def parquet_frame(file: Any, rows: pa.Table, folders: Mapping[str, str | None], skipped: int = 0) -> pd.DataFrame:
    """Some of a file's rows, which follow `skipped` others."""
    instants = {column.path for column in file.schema if column.physical_type == "INT96"}
    for place, spec in enumerate(rows.schema):
        if spec.name in instants and spec.type.tz is None:  # Spark and Hive write them in UTC, and name no zone
            rows = rows.set_column(place, spec.name, rows[place].cast(pa.timestamp(spec.type.unit, "UTC")))
    frame = arrow_frame(rows)
    for name, index in _counting_index(file).items():
        frame.index = pd.RangeIndex(index["start"], index["stop"], index["step"], name=name)[skipped:][: len(frame)]
    for name, value in folders.items():
        if name not in frame:
            frame[name] = pd.Series(value, frame.index, "string")
    return with_index_columns(frame)


def arrow_frame(rows: pa.Table) -> pd.DataFrame:
    """Lists, and whatever pandas cannot hold, stay as Arrow has them: most such columns are never used."""
    kept = {kind: pd.ArrowDtype(kind) for kind in rows.schema.types if pa.types.is_nested(kind)}
    try:
        return rows.to_pandas(date_as_object=False, types_mapper=kept.get, split_blocks=True)
    except (pa.ArrowException, ValueError, TypeError, LookupError):
        return rows.to_pandas(
            types_mapper=lambda kind: None if _everyday(kind) else pd.ArrowDtype(kind), ignore_metadata=True
        )


def with_index_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with its index's named levels as columns too."""
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.copy(deep=False)
        for name in dict.fromkeys(levels):
            frame[name] = frame.index.get_level_values(frame.index.names.index(name))
    return frame


def _everyday(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_dictionary
    return any(test(kind) for test in tests) or kind in (pa.string(), pa.large_string(), pa.string_view())


def _counting_index(file: Any) -> dict[str, dict[str, int]]:
    """pandas saves a named index of evenly spaced numbers as a remark, not as a column."""
    saved = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    return {
        index["name"]: index
        for index in saved
        if isinstance(index, dict)
        and isinstance(index["name"], str)
        and len(range(index["start"], index["stop"], index["step"])) == file.metadata.num_rows
    }
