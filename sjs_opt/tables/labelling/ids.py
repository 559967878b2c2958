"""Ids as text, and what a spreadsheet does to them."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sjs_opt.errors import InputError
from sjs_opt.tables import numerals
from sjs_opt.tables.spelling import BLANKS
from sjs_opt.tables.table import Table

SHEET_DIGITS = 15
SUSPECT_IDS = 5  # fewer ids may look damaged by chance
_EXPONENT = r"^\d([.,]\d+[eE]\+?|[eE]\+)\d+$"
_REMEDY = "Keep the ids as text: in a spreadsheet, format their column as text before they are typed or imported."
_IF_RIGHT = "If they are right, add the latter with a blank label."

# The rows' ids that match a pattern with *, ? and [...].
Search = Callable[[str], Sequence[str]]


def read_ids(table: Table, id: str) -> np.ndarray:
    """As text, so that 17, 17.0 and "17" are one id; None where it is missing."""
    return table.once(("ids", id), lambda: _read_ids(table, id))


def _read_ids(table: Table, id: str) -> np.ndarray:
    values = table.column(id, "named in id")
    if values.series.dtype.kind == "f":
        exact_below = 2.0 ** (np.finfo(values.series.to_numpy().dtype).nmant + 1)
        if (values.series.abs() >= exact_below).any():
            raise InputError(f"The ids {id!r} of {table.name} have lost digits as decimal numbers. {_REMEDY}")
    texts = pc.replace_substring_regex(values.texts, r"^(-?\d+)[.,]00?$", r"\1")
    texts = pc.if_else(pc.is_in(texts, pa.array(BLANKS, texts.type)), None, texts)
    return np.append(texts.to_numpy(zero_copy_only=False), [None])[values.codes]


def refuse_damaged(table: Table, id: str, search: Search) -> None:
    """Refuse a table of labels whose ids a spreadsheet has turned into those of other rows."""
    texts = pa.array(read_ids(table, id), pa.large_string()).drop_null()
    long = texts.filter(numerals.matches(texts, rf"^[1-9]\d{{{SHEET_DIGITS},}}$"))
    rounded = numerals.matches(long, rf"^\d{{{SHEET_DIGITS}}}0+$")
    if len(long) and rounded.all() and (whole := _whole_ids(long.to_pylist(), search)):
        raise InputError(
            f"The ids {id!r} of {table.name} have only zeros after their first {SHEET_DIGITS} digits, as in "
            f"{long[0].as_py()!r}, and the rows' ids do not, as in {whole[0]!r}. A spreadsheet keeps no more digits "
            f"than that. {_REMEDY} {_IF_RIGHT}"
        )
    if not len(texts) or not numerals.matches(texts, r"^(0|[1-9]\d*)(\.\d*[1-9])?$").all():
        return
    padded = [*search("0?*"), *(search("*.*0") if numerals.matches(texts, r"\.").any() else ())]
    shortened = {as_number(each): each for each in padded if each != as_number(each)}
    suspects = sorted(shortened.keys() & set(texts.to_pylist())) if shortened else []
    # A shortened id does harm only where it is another row's. Otherwise it matches nothing, and a note says why.
    if any(len(search(each)) for each in suspects[:1000]):
        raise InputError(
            f"The id {suspects[0]!r} in {table.name} may be {shortened[suspects[0]]!r} without its zeros, as "
            f"none of its ids has such digits. {_REMEDY} {_IF_RIGHT}"
        )


def _whole_ids(rounded: list[str], search: Search) -> list[str]:
    """Rows' ids that show these to be damaged. A few may end in zeros by chance, and need a row that rounds to them."""
    if len(rounded) >= SUSPECT_IDS:
        return list(search("?" * SHEET_DIGITS + "*[1-9]"))
    starts = [int(each[:SHEET_DIGITS]) - below for each in rounded if len(search(each)) for below in (0, 1)]
    return [found for start in starts for found in search(f"{start}*[1-9]")]


def likely_cause(unmatched: str, search: Search | None = None) -> str:
    """A sentence on why this id matches no row or several, if its form suggests a reason."""
    if numerals.matches(pa.array([unmatched]), _EXPONENT)[0]:
        return f" An id in exponent form has lost digits in a spreadsheet. {_REMEDY}"
    if unmatched.isdecimal() and len(unmatched) > SHEET_DIGITS and not unmatched[SHEET_DIGITS:].strip("0"):
        return f" A spreadsheet keeps only {SHEET_DIGITS} digits of a number. {_REMEDY}"
    if re.fullmatch(r"\d{1,3}([,. '\s]\d{3})+", unmatched):
        return f" It seems to be written as a number, with marks between the thousands. {_REMEDY}"
    if search and unmatched.replace(".", "", 1).isdecimal():
        alike = [*search(f"0*{unmatched}"), *(search(f"{unmatched}0*") if "." in unmatched else ())]
        if twins := [each for each in alike if as_number(each) == unmatched]:
            return f" A row has the id {twins[0]!r}, so its leading or closing zeros seem to be lost. {_REMEDY}"
    return ""


def search_in(ids: np.ndarray) -> Search:
    known = pd.Series(ids, dtype="string").dropna()

    def search(pattern: str) -> list[str]:
        expression = pattern.replace(".", r"\.").replace("*", ".*").replace("?", ".")
        return known[known.str.fullmatch(expression)].tolist()

    return search


def as_number(id: str) -> str:
    whole, _, fraction = id.partition(".")
    return f"{whole.lstrip('0') or 0}.{fraction.rstrip('0')}".rstrip(".")
