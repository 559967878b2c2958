"""Filled-in sheets, checked against the target and turned into labels with their chances."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sjs_opt.cli.sheets.checks import check_fair, check_together
from sjs_opt.cli.sheets.keys import KEY, Key, contents
from sjs_opt.cli.sheets.rounds import label_chances
from sjs_opt.cli.sheets.targets import rows_at, size_of
from sjs_opt.errors import InputError, Note
from sjs_opt.options import Options
from sjs_opt.tables import Partitions, Table, load
from sjs_opt.tables.columns.labels import read_classes


def read_sheets(
    paths: Sequence[Path], target: Table | Partitions, label: str, classes: Sequence[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The sheets' lines, with their `key`, `round` and `label`; and the target's rows that they point to."""
    # Not with the tables' options for reading: someone else has saved these files, in their own way.
    sheets = [load(path, "sheet", Options(label), [KEY]) for path in paths]
    parts = [_lines(sheet, label, classes) for sheet in sheets]
    lines = pd.concat(parts, ignore_index=True)
    rows = _checked_rows(lines, target, label)
    for sheet, part in zip(sheets, parts, strict=True):
        check_together(sheet, part["line"].to_numpy(), rows.loc[[key.row for key in part["key"]]], label)
    return lines, rows


def labels_of(
    lines: pd.DataFrame, rows: pd.DataFrame, label: str, classes: Sequence[str]
) -> tuple[pd.DataFrame, list[Note]]:
    """The `label` and `chance` of each labelled row, by its position in the target."""
    answers = lines[lines["label"] >= 0].drop_duplicates(["key", "label"])
    if (again := answers["key"].duplicated()).any():
        both = answers[answers["key"] == answers["key"][again].iloc[0]]
        raise InputError(f"One row has two different labels, at {_where(both)} and at {_where(both[1:])}. Keep one.")
    answered, done = set(answers["key"]), Counter(answers["round"])
    for round_, part in lines.drop_duplicates("key").groupby("round"):
        if round_ not in done:
            name = part["sheet"].iloc[0].name
            raise InputError(f"No label is filled in yet in {name}. Write them in its column {label!r}.")
        keys = part["key"].tolist()
        check_fair(keys, np.array([key in answered for key in keys]), rows.loc[[key.row for key in keys]], label)
    labelled = pd.DataFrame(
        {
            "label": pd.Categorical.from_codes(answers["label"], list(classes)),
            "chance": label_chances(np.array([key.chance for key in answers["key"]]), done),
        },
        index=[key.row for key in answers["key"]],
    )
    size = sum(round_.size for round_ in done)
    partly = f"{len(answers):,} of the {size:,} chosen rows have a label. They are taken as a random part of them."
    return labelled, [Note("sheet-partly-filled", partly)] if len(answers) < size else []


def _lines(sheet: Table, label: str, classes: Sequence[str]) -> pd.DataFrame:
    """Each line's key, its class's position or -1, and where it stands."""
    keys = sheet.column(KEY, "which `sjs-opt choose` writes")
    lines = []
    for row, code in enumerate(read_classes(sheet.column(label, "for the labels"), classes)):
        text = keys.names[keys.codes[row]] if keys.codes[row] >= 0 else None
        if key := Key.read(text or ""):
            lines.append((key, key.round, code, sheet, row))
        elif text or code >= 0:
            raise InputError(
                f"The {KEY} at {sheet.where(row)} is {'damaged' if text else 'missing'}. Only the chosen rows can be "
                "labelled: restore the key as it was written, or remove the row."
            )
    if not lines:
        raise InputError(f"The column {KEY!r} of {sheet.name} is empty. Restore it as it was written.")
    return pd.DataFrame(lines, columns=["key", "round", "label", "sheet", "line"])


def _where(lines: pd.DataFrame) -> str:
    return lines["sheet"].iloc[0].where(lines["line"].iloc[0])


def _checked_rows(lines: pd.DataFrame, target: Table | Partitions, label: str) -> pd.DataFrame:
    """The target's rows behind the keys, once it is sure that they are the ones that were chosen."""
    keys, rounds = list(lines["key"].unique()), sorted(set(lines["round"]))
    positions = {key.row for key in keys}
    if len({each.run for each in rounds}) > 1 or len({each.before for each in rounds}) < len(rounds):
        raise InputError(
            f"The sheets come from separate runs of `sjs-opt choose`, whose chances cannot be combined, or a {KEY} "
            "was changed. Give only one of them. For more labels, run `choose` with --labels and the earlier sheets."
        )
    if [each.before for each in rounds] != [0, *(each.before + each.size for each in rounds[:-1])]:
        raise InputError("A sheet of a later round is no fair sample alone. Give the earlier sheets in --labels too.")
    target_rows = size_of(target)
    wrong = keys
    if min(positions) >= 0 and max(positions) < target_rows:
        rows = rows_at(target, np.array(sorted(positions)))
        content = dict(zip(rows.index, contents(rows, label), strict=True))
        if not (wrong := [key for key in keys if key != key.sealed(content[key.row], target_rows)]):
            return rows
    raise InputError(
        f"The sheet does not belong to this target: {len(wrong):,} of its {len(keys):,} keys do not fit, first at "
        f"{_where(lines[lines['key'].isin(wrong)])}. Give the target that `sjs-opt choose` was given, with "
        f"the same rows, in the same order, and the same columns. Leave the {KEY} as it was written."
    )
