"""Chosen rows as a sheet to fill in."""

import io
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd

from sjs_opt.arrays import Floats, Ints
from sjs_opt.cli.sheets.keys import KEY, Key, contents
from sjs_opt.cli.sheets.rounds import Round
from sjs_opt.cli.sheets.targets import rows_at, size_of
from sjs_opt.errors import InputError
from sjs_opt.options import Options
from sjs_opt.tables import Partitions, Table, whole_file, write_table
from sjs_opt.tables.roles import MODELS, Roles
from sjs_opt.tables.spelling import column_key, text_of

SHEET_FORMATS = (".xlsx", ".csv", ".tsv")
CHANCE = "label_chance"
XLSX_ROWS, XLSX_COLUMNS = 1_048_575, 16_384


def shown_columns(target: Table, options: Options, wanted: Iterable[str] | None) -> list[int]:
    """Their places. By default no model's output is among them, since people tend to agree with what they are shown."""
    roles = Roles.of(options)
    hidden = [roles.label, KEY, CHANCE]
    if wanted is None:
        hidden += [name for name, _ in roles.by_option(MODELS)]
        places = list(range(len(target.columns)))
    else:
        places = [target.columns.index(target.column(name, "named in --columns").name) for name in wanted]
    return [place for place in places if column_key(target.columns[place]) not in set(map(column_key, hidden))]


def sheet_of(
    target: Table | Partitions,
    round_: Round,
    positions: Ints,
    first_chances: Floats,
    options: Options,
    wanted: Iterable[str] | None,
) -> pd.DataFrame:
    """In random order, so that the rows that are done are a fair sample wherever the work stops."""
    positions = np.random.default_rng(options.seed).permutation(positions)
    rows, chances, target_rows = rows_at(target, positions), first_chances[positions], size_of(target)
    keys = [
        Key(round_, place + 1, int(positions[place]), float(chances[place])).sealed(content, target_rows)
        for place, content in enumerate(contents(rows, str(options.label)))
    ]
    shown = rows.iloc[:, shown_columns(Table("the target", rows), options, wanted)].reset_index(drop=True)
    last = pd.DataFrame({CHANCE: round_.reach(chances), KEY: list(map(str, keys))})
    return pd.concat([pd.DataFrame({options.label: [""] * len(rows)}), shown, last], axis=1)


def write_sheet(sheet: pd.DataFrame, classes: Sequence[str], path: Path) -> None:
    if path.suffix.lower() != ".xlsx":
        if pd.to_numeric(pd.Series(classes), errors="coerce").dropna().duplicated().any():
            raise InputError(
                "Some classes are one number spelt two ways, like 1.1 and 1.10, which a spreadsheet would merge on "
                "opening a CSV file. End the sheet's name in .xlsx."
            )
        write_table(sheet, path)
        return
    if len(sheet) > XLSX_ROWS or sheet.shape[1] > XLSX_COLUMNS:
        raise InputError(f"An xlsx file holds at most {XLSX_ROWS:,} rows and {XLSX_COLUMNS:,} columns. Write a CSV.")
    with whole_file(path) as temporary:
        temporary.write_bytes(_workbook(sheet, classes))


def _workbook(sheet: pd.DataFrame, classes: Sequence[str]) -> bytes:
    from xlsxwriter import Workbook

    file = io.BytesIO()
    with Workbook(file, {"in_memory": True}) as book:
        book.set_properties({"created": datetime(2000, 1, 1)})  # the same rows give the same bytes
        rows, choices = book.add_worksheet("Rows"), book.add_worksheet("Classes")
        bold = book.add_format({"bold": True})
        for column, (name, values) in enumerate(sheet.items()):
            rows.write_string(0, column, text_of(name), bold)
            for row, (value, missing) in enumerate(zip(values, values.isna(), strict=True), 1):
                if missing or not (text := text_of(value)):
                    continue
                # A spreadsheet keeps 15 digits, which would spoil a long id.
                if values.dtype.kind in "iuf" and abs(value) < 1e15:
                    rows.write_number(row, column, value)
                else:
                    rows.write_string(row, column, text)
        for row, name in enumerate(classes):
            choices.write_string(row, 0, name)
        rows.data_validation(1, 0, len(sheet), 0, {"validate": "list", "source": f"=Classes!$A$1:$A${len(classes)}"})
        rows.freeze_panes(1, 1)
        rows.autofit(400)
        # As text, so that a class such as 1-2 does not turn into a date.
        rows.set_column(0, 0, 3 + max(map(len, [*classes, sheet.columns[0]])), book.add_format({"num_format": "@"}))
    return file.getvalue()
