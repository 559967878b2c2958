"""Filled-in sheets, checked against the target and turned into labels with their chances."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sjs_opt.cli.sheets.checks import check_fair, check_together
from sjs_opt.cli.sheets.keys import KEY, Key, contents
from sjs_opt.cli.sheets.targets import rows_at, size_of
from sjs_opt.errors import InputError, Note
from sjs_opt.options import Options
from sjs_opt.tables import Partitions, Table, load
from sjs_opt.tables.labels import read_classes


def read_sheets(
    paths: Sequence[Path], target: Table | Partitions, label: str, classes: Sequence[str]
) -> tuple[pd.DataFrame, list[Note]]:
    """The `label` and `chance` of each row of the sheet, by its position in the target. The sheets are parts of one."""
    # Not with the tables' options for reading: someone else has saved these files, in their own way.
    sheets = [load(path, "sheet", Options(label), [KEY]) for path in paths]
    parts = [_lines(sheet, label, classes) for sheet in sheets]
    lines = pd.concat(parts, ignore_index=True)
    keys = sorted(set(lines["key"]), key=str)
    rows = _checked_rows(keys, lines, target, label)
    for sheet, part in zip(sheets, parts, strict=True):
        check_together(sheet, part["line"].to_numpy(), rows.loc[[key.row for key in part["key"]]], label)
    answers = lines[lines["label"] >= 0].drop_duplicates(["key", "label"])
    if answers.empty:
        raise InputError(f"No label is filled in yet in {str(paths[0])!r}. Write them in its column {label!r}.")
    if (again := answers["key"].duplicated()).any():
        both = answers[answers["key"] == answers["key"][again].iloc[0]]
        raise InputError(f"One row has two different labels, at {_where(both)} and at {_where(both[1:])}. Keep one.")
    done = dict(zip(answers["key"], answers["label"], strict=True))
    codes = np.array([done.get(key, -1) for key in keys])
    check_fair(keys, codes >= 0, rows, label)

    size = keys[0].size
    labelled = pd.DataFrame(
        {
            "label": pd.Categorical.from_codes(codes, list(classes)),
            # The estimate allows for rows without a label, but cannot know of those that were removed.
            "chance": [key.chance * len(keys) / size for key in keys],
        },
        index=[key.row for key in keys],
    )
    partly = f"{len(done):,} of the sheet's {size:,} rows have a label. They are taken as a random part of it."
    return labelled, [Note("sheet-partly-filled", partly)] if len(done) < size else []


def _lines(sheet: Table, label: str, classes: Sequence[str]) -> pd.DataFrame:
    """Each line's key, its class's position or -1, and where it stands."""
    keys = sheet.column(KEY, "which `sjs-opt choose` writes")
    lines = []
    for row, code in enumerate(read_classes(sheet.column(label, "for the labels"), classes)):
        text = keys.names[keys.codes[row]] if keys.codes[row] >= 0 else None
        if key := Key.read(text or ""):
            lines.append((key, code, sheet, row))
        elif text or code >= 0:
            raise InputError(
                f"The {KEY} at {sheet.where(row)} is {'damaged' if text else 'missing'}. Only the chosen rows can be "
                "labelled: restore the key as it was written, or remove the row."
            )
    if not lines:
        raise InputError(f"The column {KEY!r} of {sheet.name} is empty. Restore it as it was written.")
    return pd.DataFrame(lines, columns=["key", "label", "sheet", "line"])


def _where(lines: pd.DataFrame) -> str:
    return lines["sheet"].iloc[0].where(lines["line"].iloc[0])


def _checked_rows(keys: list[Key], lines: pd.DataFrame, target: Table | Partitions, label: str) -> pd.DataFrame:
    """The target's rows behind the keys, once it is sure that they are the ones that were chosen."""
    places, positions = {key.place for key in keys}, {key.row for key in keys}
    if len({key.size for key in keys}) > 1 or min(len(places), len(positions)) < len(keys):
        raise InputError(
            "The labels come from different runs of `sjs-opt choose`, whose chances cannot be combined, or a "
            f"{KEY} was changed. Give the parts of one sheet, with its keys as they were written."
        )
    target_rows = size_of(target)
    wrong = keys
    if min(positions) >= 0 and max(positions) < target_rows:
        rows = rows_at(target, np.array([key.row for key in keys]))
        seen = zip(keys, contents(rows, label), strict=True)
        if not (wrong := [key for key, content in seen if key != key.sealed(content, target_rows)]):
            return rows
    raise InputError(
        f"The sheet does not belong to this target: {len(wrong):,} of its {len(keys):,} keys do not fit, first at "
        f"{_where(lines[lines['key'].isin(wrong)])}. Give the target that `sjs-opt choose` was given, with "
        f"the same rows, in the same order, and the same columns. Leave the {KEY} as it was written."
    )
