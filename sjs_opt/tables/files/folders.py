"""Which files a folder or pattern stands for: all of its data, or an error."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from sjs_opt.errors import InputError
from sjs_opt.tables.spelling import natural

Files = dict[Path, dict[str, str | None]]  # each with the columns that its `name=value` folders give
_PARQUET = (".parquet", ".pq", ".parq")
_NO_DATA = re.compile(
    r"(?i)^(readme|licen[cs]e|thumbs|desktop)(\.(txt|rst|html|pdf|db|ini))?$|\.(crc|md|log|ya?ml|metadata)$"
    r"|manifest(\.json)?$|^[0-9a-f-]{36}-manifest\.csv$"  # as Redshift and Athena name theirs
)
# Only the log says which of such a table's files and rows are alive.
_LOGS = {
    "_delta_log": "a Delta table",
    "metadata/*.metadata.json*": "an Iceberg table",
    ".hoodie": "a Hudi table",
    "snapshot/snapshot-*": "a Paimon table",
    f"base_{'[0-9]' * 7}*/*_[0-9]*": "a transactional Hive table",
    "_spark_metadata": "the output of a Spark stream",
}


def is_parquet(path: Path) -> bool:
    """By its name or its first bytes. A pipe is left unopened, as it can be read only once."""
    if path.suffix.lower() in _PARQUET:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(5) == b"PAR1\x15"  # the last opens the first page's header, and is no letter


def parquet_files(path: Path) -> Files | None:
    """The files of a folder or glob, in natural order. None for one file."""
    if path.is_dir():
        root = path
        matched = [path]
    elif not path.exists() and glob.has_magic(str(path)):
        root = next(parent for parent in path.parents if not glob.has_magic(str(parent)))
        matched = [Path(name) for name in glob.glob(str(path), recursive=True)]
    else:
        return None
    try:
        found = {
            file for match in matched if not any(map(_hidden, match.relative_to(root).parts)) for file in _walk(match)
        }
        # A link such as `latest` would give the same rows again.
        real = {file.resolve(): file for file in sorted(found, key=lambda file: (-_links(file), file))}
        found = set(real.values())
        _refuse_logs({folder for file in (*real, *found) for folder in Path(os.path.abspath(file)).parents})
        _refuse_uncommitted(found)
        files = sorted(filter(is_parquet, found), key=lambda file: natural(str(file)))
        strays = [file for file in found.difference(files) if not _NO_DATA.search(file.name) and file.stat().st_size]
    except OSError as error:
        raise InputError(f"Cannot read all of {str(path)!r}: {error}") from error
    if not files:
        raise InputError(f"There are no Parquet files at {str(path)!r}. A folder or pattern must hold some.")
    if strays:
        raise InputError(
            f"{str(min(strays))!r} is not Parquet, so its rows would be missing from {str(path)!r}. Convert it, move "
            "it away, or give a pattern that leaves it out, such as 'folder/**/*.parquet'."
        )
    return {file: _folder_columns(file.relative_to(root)) for file in files}


def _hidden(name: str) -> bool:
    return name.startswith(("_", ".")) and "=" not in name


def _links(file: Path) -> int:
    return sum(part.is_symlink() for part in (file, *file.parents))


def _walk(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for inner in path.iterdir():
        if not _hidden(inner.name):
            yield from _walk(inner)


def _refuse_logs(folders: set[Path]) -> None:
    for folder in sorted(folders):
        for pattern, kind in _LOGS.items():
            if glob.glob(pattern, root_dir=folder):
                raise InputError(
                    f"{str(folder)!r} is {kind}, whose files may hold rows that were deleted or replaced. Export it "
                    "as plain Parquet, or read it with a library that honours its log and pass the DataFrame."
                )


def _refuse_uncommitted(files: set[Path]) -> None:
    """Databricks leaves the files of failed and overwritten jobs in place, and keeps count in files beside them."""
    for folder in {file.parent for file in files if "-tid-" in file.name}:
        commits = b"".join(commit.read_bytes() for commit in folder.glob("_committed_*"))
        removed = b"".join(re.findall(rb'"removed" *: *\[[^\]]*', commits))
        for file in sorted(folder.glob("*-tid-*")):
            name = os.fsencode(file.name)
            job = file.name.split("-tid-")[1].split("-")[0]
            if file in files and (name in removed or (name not in commits and (folder / f"_started_{job}").exists())):
                raise InputError(
                    f"{str(file)!r} is left over from a Databricks job that is unfinished or was overwritten. Run "
                    "VACUUM on the folder, or export the table to a new one."
                )


def _folder_columns(file: Path) -> dict[str, str | None]:
    pairs = [map(unquote, part.split("=", 1)) for part in file.parts[:-1] if "=" in part]
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}
