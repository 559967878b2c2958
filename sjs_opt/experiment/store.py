"""A study's folder: which files it holds, and the stored format of the runs table."""

import tomllib
from pathlib import Path
from typing import Any

import pandas as pd

from sjs_opt.errors import InputError
from sjs_opt.experiment.measures import ALWAYS, FORMAT, MEASURES, RUN_COLUMNS
from sjs_opt.tables import whole_file, write_table

RUNS = "runs.csv"
CONFIG = "config.toml"
ENVIRONMENT = "environment.json"
REPORT = "report.md"
UNFINISHED = ".unfinished"  # there while a study runs; it holds the command that resumes it
DIGITS = 4


def claim(folder: Path, config: Path, quick: bool) -> None:
    """Make the folder, and refuse one in which this study would overwrite something that it should not."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write results to {folder}: {error.strerror}. Choose another folder.") from None
    if (folder / RUNS).exists():
        if not _parsed(folder / RUNS)["quick"].all() and quick:
            raise InputError(f"{folder} holds a full study, which a quick run may not replace. Choose another folder.")
        return
    for file in (folder / name for name in (CONFIG, ENVIRONMENT, REPORT)):
        if file.exists() and not file.samefile(config):
            raise InputError(f"{file} is not part of a study's results and would be replaced. Choose another folder.")


def holds_finished(folder: Path, config: str) -> bool:
    """Whether the folder has the finished study of this very config."""
    stored = folder / CONFIG
    finished = (folder / RUNS).exists() and not (folder / UNFINISHED).exists()
    return finished and stored.exists() and stored.read_text("utf-8-sig") == config


def write(path: Path, content: str | bytes) -> None:
    with whole_file(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def write_runs(folder: Path, rows: list[dict[str, Any]], tags: list[str], quick: bool) -> None:
    """Numbers keep four digits: the table stays small, and the last bits of a sum do not show."""

    def stored(name: str, value: Any) -> str:
        if pd.isna(value):
            return ""
        return f"{value:z.{DIGITS}g}" if isinstance(value, float) and name not in tags else str(value)

    rows = [
        {"format": FORMAT, "quick": int(quick)} | {name: stored(name, value) for name, value in row.items()}
        for row in rows
    ]
    found = dict.fromkeys(name for row in rows for name in row)
    measures = [name for name in MEASURES if name in found]
    others = [name for name in found if name not in RUN_COLUMNS]
    budget = ["target_labels"] if any(row["target_labels"] for row in rows) else []
    digest = ["digest"] if "digest" in found else []
    columns = list(dict.fromkeys([*ALWAYS[:-1], *budget, *tags, *measures, *others, *digest, "error"]))
    write_table(pd.DataFrame(rows, columns=columns, dtype=object), folder / RUNS)


def read_config(folder: Path) -> dict[str, Any]:
    try:
        return tomllib.loads((folder / CONFIG).read_text("utf-8-sig")) if (folder / CONFIG).exists() else {}
    except ValueError as error:
        raise InputError(f"Cannot read {folder / CONFIG} as a TOML config: {error}") from None


def read_runs(folder: Path) -> pd.DataFrame:
    """The runs table of a finished study."""
    if (marker := folder / UNFINISHED).exists():
        older = f" Its {RUNS} is of an earlier run; to use that, delete {marker}." if (folder / RUNS).exists() else ""
        raise InputError(
            f"The study in {folder} was interrupted or is still running.{older} Resume it with:\n"
            f"{marker.read_text('utf-8')}"
        )
    return _parsed(folder / RUNS)


def _parsed(path: Path) -> pd.DataFrame:
    """Text such as "NA" is kept as text."""
    text = dict.fromkeys(("scenario", "method", "solver", "error"), str)
    try:
        runs = pd.read_csv(path, keep_default_na=False, na_values=[""], dtype=text, low_memory=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Give a folder that `sjs-opt experiment run` wrote; "
            "if that was interrupted, run it again."
        ) from None
    if runs.empty or not set(ALWAYS) <= set(runs):
        raise InputError(f"{path} is not the runs table of a study. Choose another folder.")
    if (runs["format"] != FORMAT).any():
        raise InputError(
            f"{path} has format {runs['format'].iloc[0]}, but this version reads {FORMAT}. Upgrade sjs-opt."
        )
    return runs
