"""The key of a row in a labelling sheet: all that is needed to take its label back, in one cell of text.

A spreadsheet rounds numbers and respells dates, and people sort rows and delete columns. A word survives all that.
"""

import hashlib
import re
from dataclasses import dataclass, replace

import pandas as pd

from sjs_opt.tables import Table
from sjs_opt.tables.values import Values

KEY = "label_key"  # its column
_KEY = re.compile(r"n(\d{1,9})of(\d{1,9})-row(\d{1,15})-p(\d(?:\.\d+)?(?:e-\d+)?)-([0-9a-f]{8})")


@dataclass(frozen=True)
class Key:
    place: int  # in the sheet's own order, which is random; from 1
    size: int  # of the sheet
    row: int  # the position in the target, from 0
    chance: float
    check: str = ""

    def __str__(self) -> str:
        place = str(self.place).zfill(len(str(self.size)))
        return f"n{place}of{self.size}-row{self.row + 1}-p{self.chance:.6g}-{self.check}"

    @staticmethod
    def read(text: str) -> "Key | None":
        found = _KEY.fullmatch(text.strip().lower())
        return Key(int(found[1]), int(found[2]), int(found[3]) - 1, float(found[4]), found[5]) if found else None

    def sealed(self, content: str, target_rows: int) -> "Key":
        """With a check that ties it to its row's content and to the target's length."""
        text = f"{replace(self, check='')} {target_rows} {content}"
        return replace(self, check=hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=4).hexdigest())


def contents(rows: pd.DataFrame, label: str) -> list[str]:
    """Each row as text, whatever the file's format and the order of its columns, or the columns of other files."""
    columns = texts_of(rows, label).values()
    return [repr([column[row] for column in columns if column[row] is not None]) for row in range(len(rows))]


def texts_of(rows: pd.DataFrame, label: str) -> dict[str, list[str | None]]:
    """The columns by sorted name, but for the label, which may arrive later."""
    table = Table("the chosen rows", rows)
    columns = {}
    for name in sorted(set(table.columns) - {table.find(label)}):
        values = Values(table, name, rows.iloc[:, table.columns.index(name)])
        columns[name] = [values.names[code] if code >= 0 else None for code in values.codes]
    return columns
