"""Whatever the user gave, as a Table."""

import glob
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from sjs_opt.errors import InputError
from sjs_opt.options import Options
from sjs_opt.tables.roles import Roles
from sjs_opt.tables.spelling import column_key, natural
from sjs_opt.tables.table import Table, numbered

PARQUET = (".parquet", ".pq", ".parq")
SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")


def load(data: Any, role: str, options: Options, expected: Iterable[object] = ()) -> Table:
    """Read a path, frame, Arrow stream or NumPy array. `expected` names more columns that mark a file's header."""
    if options.decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark must be '.' or ',', not {options.decimal!r}.")
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        names = {column_key(name) for name in (*Roles.of(options).named(), *expected)}
        table = _read(Path(data).expanduser(), f"the {role} {os.fspath(data)!r}", options, names)
        if not table.typed:
            # People retype headers, so a file's may differ from an option's name in case and spacing.
            spelling = {table.find(name): name for name in Roles.of(options).named()}
            columns = [spelling.get(name, name) for name in table.columns]
            table = replace(table, frame=table.frame.set_axis(columns, axis=1))
    else:
        table = Table(f"the {role}", _frame(data, role))
    if role != "table" and not len(table):
        raise InputError(f"There are no rows in {table.name}. It needs at least one.")
    return replace(table, decimal=options.decimal, label=Roles.of(options).label)


def is_dask(data: Any) -> bool:
    return hasattr(data, "to_delayed") and hasattr(data, "columns")


def parquet_files(path: Path) -> dict[Path, dict[str, str | None]] | None:
    """The files of a folder or glob, each with the columns that its `name=value` folders give. None for one file."""
    if path.is_dir():
        root, found = path, [Path(name) for name in glob.glob(f"{glob.escape(str(path))}/**", recursive=True)]
    elif not path.exists() and glob.has_magic(str(path)):
        root = next(parent for parent in path.parents if not glob.has_magic(str(parent)))
        found = [Path(name) for name in glob.glob(str(path), recursive=True)]
        found += [inner for folder in found if folder.is_dir() for inner in folder.rglob("*")]
    else:
        return None
    files = {}
    for file in sorted(set(found), key=lambda file: natural(str(file))):
        parts = file.relative_to(root).parts
        hidden = any(part.startswith(("_", ".")) and "=" not in part for part in parts)
        if file.suffix.lower() in PARQUET and file.is_file() and not hidden:
            pairs = [map(unquote, part.split("=", 1)) for part in parts[:-1] if "=" in part]
            files[file] = {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}
    if not files:
        raise InputError(
            f"There are no Parquet files at {str(path)!r}. A folder or pattern must hold files ending in .parquet."
        )
    return files


def parquet_frame(rows: pa.Table, folders: dict[str, str | None]) -> pd.DataFrame:
    frame = rows.to_pandas()
    for name, value in folders.items():
        if name not in frame:
            frame[name] = pd.Series(value, frame.index, "string")
    return frame


def _read(path: Path, name: str, options: Options, expected: set[str]) -> Table:
    try:
        files = parquet_files(path)
        if files is not None or path.suffix.lower() in PARQUET:
            return _read_parquet(files or {path: {}}, name)
        from sjs_opt.tables.files import read_sheet, read_text

        return (read_sheet if path.suffix.lower() in SHEETS else read_text)(path, name, options, expected)
    except FileNotFoundError as error:
        raise InputError(f"Cannot find {name}. Check the path.") from error
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {name}: {error}") from error


def _read_parquet(files: dict[Path, dict[str, str | None]], name: str) -> Table:
    from pyarrow.parquet import ParquetFile

    frames = []
    for path, folders in files.items():
        with ParquetFile(path) as file:
            frames.append(parquet_frame(file.read(), folders))
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    if odd := [frame for frame in frames if set(frame) != set(frames[0])]:
        column = min(map(str, set(odd[0]) ^ set(frames[0])))
        raise InputError(f"Only some files of {name} have the column {column!r}. Give files with the same columns.")
    unnamed = all(isinstance(frame.index, pd.RangeIndex) for frame in frames)
    frame = frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=unnamed)
    return Table(name, frame, partial(numbered, "row #", 1))


def _frame(data: Any, role: str) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data.copy(deep=False)
    if is_dask(data):
        return data.compute()
    if isinstance(data, np.ndarray) and data.ndim == (1 if data.dtype.names else 2):
        return pd.DataFrame(data).rename(columns=str)
    if hasattr(data, "__arrow_c_stream__") and not isinstance(data, pd.Series):
        try:
            return pa.RecordBatchReader.from_stream(data).read_all().to_pandas()
        except pa.ArrowException as error:
            raise InputError(f"Cannot read the {role} as a table: {error}") from error
    raise InputError(
        f"The {role} must be a path, a pandas or Polars DataFrame, an Arrow table, or a NumPy array with two "
        f"dimensions or named fields, not this {type(data).__name__}."
    )
