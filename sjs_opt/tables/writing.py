"""Outputs: checked before the work starts, and written whole or not at all."""

import glob
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd

from sjs_opt.errors import InputError

TABLE_FORMATS = (".csv", ".tsv", ".parquet")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\n]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
PathLike = str | os.PathLike[str]


def check_output(path: PathLike, inputs: Iterable[object] = (), formats: Sequence[str] | None = TABLE_FORMATS) -> None:
    """Refuse a path that cannot be written or would harm an input.

    `formats` are the allowed endings; None asks for a new or empty folder. Inputs that are no paths are passed over.
    """
    real = _real(path)
    try:
        fault = _harm(real, inputs) or _obstacle(Path(path), real, formats)
    except OSError as error:
        fault = f"{error.strerror}. Choose another path"
    if fault:
        raise InputError(f"Cannot write {os.fspath(path)!r}: {fault}.")


@contextmanager
def whole_file(path: PathLike) -> Iterator[Path]:
    """Yield a path with the same ending, for a file or folder that takes the place of `path` if all goes well."""
    real = _real(path)
    temporary = real.with_name(f".{uuid.uuid4().hex}{Path(path).suffix}")
    try:
        yield temporary
        if real.exists():
            shutil.copymode(real, temporary)
        if real.is_dir():
            real.rmdir()
        os.replace(temporary, real)
    except OSError as error:
        raise InputError(f"Cannot write {os.fspath(path)!r}: {error.strerror or error}.") from error
    finally:
        if temporary.is_dir():
            _discard(temporary)
        elif temporary.exists():
            temporary.unlink()


def write_table(frame: pd.DataFrame, path: PathLike) -> None:
    """Write the columns, without the index, as CSV, TSV or Parquet."""
    check_output(path)
    ending = Path(path).suffix.lower()
    with whole_file(path) as temporary:
        if ending == ".parquet":
            frame.rename(columns=str).to_parquet(temporary, index=False)
            return
        inert = frame.rename(columns=_inert)
        for place, dtype in enumerate(frame.dtypes):
            if dtype.kind not in "biufmM":
                inert.isetitem(place, frame.iloc[:, place].astype(object).map(_inert).to_numpy())
        inert.to_csv(temporary, sep="\t" if ending == ".tsv" else ",", index=False)


def _discard(folder: Path) -> None:
    """Workers may still be writing there. Under another name, they can begin no new file."""
    with suppress(OSError):
        folder = folder.rename(folder.with_name(f"{folder.name}.discarded"))
    for _ in range(2):  # a file that was just being created may slip past the first pass
        shutil.rmtree(folder, ignore_errors=True)


def _inert(value: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return value
    text = re.sub(r"\r\n?", "\n", value)  # Python's writer leaves a lone carriage return unquoted
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _real(path: PathLike) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _obstacle(path: Path, real: Path, formats: Sequence[str] | None) -> str | None:
    if not real.parent.is_dir():
        return f"the folder {str(path.parent)!r} does not exist. Create it first"
    if formats is None:
        if real.exists() and (not real.is_dir() or any(real.iterdir())):
            return "it exists already. Give a new or empty folder"
    elif real.exists() and not real.is_file():
        return f"it is a {'folder' if real.is_dir() else 'device'}. Give a file's name"
    elif path.suffix.lower().lstrip(".") not in [ending.lstrip(".") for ending in formats]:
        return f"its format is unknown. End the name in {' or '.join(formats)}"
    if not os.access(real.parent, os.W_OK | os.X_OK) or (real.exists() and not os.access(real, os.W_OK)):
        return "there is no permission to write there. Choose another path"
    return None


def _harm(real: Path, inputs: Iterable[object]) -> str | None:
    for given in (os.path.expanduser(given) for given in inputs if isinstance(given, str | os.PathLike)):
        pattern = not os.path.exists(given) and glob.has_magic(given)
        found = list(map(_real, glob.glob(given, recursive=True) if pattern else [given]))
        folders = [path for path in found if path.is_dir()]
        if any(real.is_relative_to(folder) for folder in folders):
            return f"it is inside the input {given!r}. Choose a path outside it"
        if real.exists():
            found += [file for folder in folders for file in folder.rglob("*")]
        if real in found or (real.exists() and any(path.exists() and path.samefile(real) for path in found)):
            return f"that would overwrite the input {given!r}. Choose another path"
        if pattern and real.match(os.path.realpath(given)):
            return f"it would become part of the input {given!r}. Choose another path"
    return None
