"""Add a file's rows and a file of labels to a history."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sjs_opt.errors import InputError, Note, listing
from sjs_opt.monitor import sheets
from sjs_opt.monitor.batch import Batch, read_labels
from sjs_opt.monitor.cut import Cut, Place
from sjs_opt.monitor.period import mark
from sjs_opt.monitor.store import Store
from sjs_opt.tables import Layout, Table
from sjs_opt.tables.sampling import refuse_rows
from sjs_opt.tables.spelling import BLANKS, match


def rows_sheet(table: Table, batch: Batch, cut: Cut, id: str | None) -> pd.DataFrame:
    """All of a file's rows as they will be kept. Without ids, their times help to know them again."""
    sheet = sheets.to_sheet(batch)
    if id is None:
        return sheet.assign(**{sheets.TIME: cut.times(table).as_unit("s").asi8 if cut.unit else 0})
    ids = _ids(table, id)
    refuse_rows(table, pd.isna(ids), f"The id {id!r} is missing", "Give every row one.")
    for place, rows in cut.slices(table).items():
        if (again := pd.Index(ids[rows]).duplicated()).any():
            row = rows[again.argmax()]
            raise InputError(
                f"The id {ids[row]!r} stands twice in {place.name}, again at {table.where(row)}. "
                "Name a column in `id` (--id) that tells a period's rows apart, or remove the repeats."
            )
    return sheet.assign(**{sheets.ID: ids})


def labels_sheet(table: Table, layout: Layout, id: str) -> pd.DataFrame:
    """id, label, chance. A blank label says nothing."""
    table.column(layout.label, "the label")
    ids, (labels, chances) = _ids(table, id), read_labels(table, layout)
    refuse_rows(table, pd.isna(ids) & (labels >= 0), f"The id {id!r} is missing", "Give every label its row's id.")
    return pd.DataFrame({"id": ids, "label": labels, "chance": np.nan if chances is None else chances})


def add_rows(store: Store, cut: Cut, table: Table, sheet: pd.DataFrame) -> list[Note]:
    slices, spelt = cut.slices(table), _spelling(store, cut)
    if not store.is_new(_file_mark(sheet, [place.name for place in slices])):
        return [Note("seen-before", f"The rows of {table.name} are in the history already, and were passed over.")]
    repeats = corrections = 0
    for place, rows in slices.items():
        place, given = spelt(place), sheet.iloc[rows].reset_index(drop=True)
        stored = store.rows(place.name)
        now, corrected = (given, 0) if stored is None else sheets.merged(stored, given)
        if sheets.differ(stored, now):
            store.set_rows(place, now)
        if sheets.ID in given:
            store.add_ids(place.name, given[sheets.ID])
        repeats += len(given) + (0 if stored is None else len(stored)) - len(now)
        corrections += corrected
    message = f"{repeats:,} of the rows of {table.name} were in the history already, and count once."
    message += f" {corrections:,} of them differ, and replace the earlier ones." * bool(corrections)
    return [Note("seen-before", message)] * bool(repeats)


def add_labels(store: Store, cut: Cut, table: Table, sheet: pd.DataFrame) -> list[Note]:
    """They wait in the store for `join_labels`."""
    periods, spelt = np.full(len(sheet), "", dtype=object), _spelling(store, cut)
    if len(table) and table.find(cut.column):
        for place, rows in cut.slices(table).items():
            periods[rows] = "" if place.missing else spelt(place).name
    sheet = sheet.assign(period=periods).query("label >= 0").drop_duplicates()
    if (twice := sheet.duplicated(["id", "period"])).any():
        row = int(twice.idxmax())
        raise InputError(
            f"The id {sheet['id'][row]!r} has two different labels or chances, the second at {table.where(row)}. "
            f"Keep one, or add the column {cut.column!r} if they belong to different periods."
        )
    if len(sheet) and not store.is_new(_file_mark(sheet, "labels")):
        return [Note("seen-before", f"The history has had {table.name} before, so they were passed over.")]
    store.add_waiting(sheet)
    return []


def join_labels(store: Store, cut: Cut) -> str | None:
    """Labels that fit several rows are dropped. Returns what to say of them."""
    matched, places, ambiguity = store.take_matched(), store.places(), None
    ambiguous = matched["undated"] & matched.duplicated(["id", "undated"], keep=False)
    if ambiguous.any():
        id = matched["id"][ambiguous].iloc[0]
        periods = listing(matched["period"][ambiguous & (matched["id"] == id)])
        ambiguity = (
            f"The label of the id {id!r} may belong to its row in any of {periods}. "
            f"Add the column {cut.column!r} to the labels, with each row's value."
        )
    for name, labels in matched[~ambiguous].groupby("period"):
        stored = store.rows(name)
        assert stored is not None
        if sheets.differ(stored, now := sheets.labelled(stored, labels)):
            store.set_rows(places[name], now)
    return ambiguity


def waiting_notes(store: Store, kept: bool) -> list[Note]:
    count, example = store.count_waiting()
    fate = "They are kept until their rows arrive." if kept else "They were left out."
    return [Note("labels-unmatched", f"Labels whose id is in no row: {count:,}, such as {example!r}. {fate}")] * bool(
        count
    )


def _ids(table: Table, id: str) -> np.ndarray:
    """As text, so that 17, 17.0 and "17" are one id; None where it is missing."""
    values = table.column(id, "named in id")
    if (
        values.series.dtype.kind == "f"
        and (values.series.abs() >= 2.0 ** (np.finfo(values.series.to_numpy().dtype).nmant + 1)).any()
    ):
        raise InputError(f"The ids {id!r} of {table.name} have lost digits as decimal numbers. Keep them as text.")
    texts = pc.replace_substring_regex(values.texts, r"^(-?\d+)[.,]00?$", r"\1")
    texts = pc.if_else(pc.is_in(texts, pa.array(BLANKS, texts.type)), None, texts)
    return np.array([*texts.to_pylist(), None], dtype=object)[values.codes]


def _spelling(store: Store, cut: Cut) -> Callable[[Place], Place]:
    """A value of `by` keeps the spelling that the history first saw."""
    known = [] if cut.unit else list(store.places())

    def spelt(place: Place) -> Place:
        (found,) = match([place.name], known)
        return place if found < 0 else replace(place, name=known[found])

    return spelt


def _file_mark(sheet: pd.DataFrame, kind: object) -> str:
    return mark(kind, np.sort(pd.util.hash_pandas_object(sheet, index=False).to_numpy()))
