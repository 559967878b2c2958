"""Add a file's rows and a file of labels to a history."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sjs_opt.arrays import Ints
from sjs_opt.errors import InputError, Note, listing
from sjs_opt.monitor.batch import Batch, read_labels
from sjs_opt.monitor.cut import Cut, Place
from sjs_opt.monitor.period import mark
from sjs_opt.monitor.storage import sheets
from sjs_opt.monitor.storage.store import Store
from sjs_opt.tables import Layout, Table
from sjs_opt.tables.columns.sampling import refuse_rows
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
    slices, periods = _slices(store, cut, table), np.zeros(len(sheet), dtype=int)
    for number, (_, rows) in enumerate(slices):
        periods[rows] = number
    if not store.is_new(_file_mark(sheet.assign(period=periods), [place.name for place, _ in slices])):
        return [Note("seen-before", f"The rows of {table.name} are in the history already, and were passed over.")]
    repeats = corrections = doubtful = 0
    recurring: list[str] = []
    for place, rows in slices:
        stored, given = store.rows(place.name), sheet.iloc[rows].reset_index(drop=True)
        now, corrected = (given, 0) if stored is None else sheets.merged(stored, given)
        if sheets.differ(stored, now):
            store.set_rows(place, now)
        added = now if stored is None else now[len(stored) :]
        if sheets.ID in added:
            recurring += store.add_ids(place.name, added[sheets.ID])
        elif stored is not None:
            doubtful += added[sheets.TIME].isin(stored[sheets.TIME]).sum()
        repeats, corrections = repeats + len(given) - len(added), corrections + corrected

    notes = []
    if repeats:
        message = f"{repeats:,} of the rows of {table.name} were in the history already, and count once."
        message += f" {corrections:,} of them differ, and replace the earlier ones." * bool(corrections)
        notes.append(Note("seen-before", message))
    if doubtful:
        message = (
            f"{doubtful:,} of the rows of {table.name} have the same {cut.column!r} as earlier ones, and count as "
            "further cases. Only a history with `id` (--id) can tell a corrected row from a new one."
        )
        notes.append(Note("rows-added", message))
    if recurring:
        message = (
            f"{len(recurring):,} of the rows of {table.name} have an id that another period has, such as "
            f"{recurring[0]!r}. They count in each: another {cut.column!r} does not move a row."
        )
        notes.append(Note("ids-recur", message))
    return notes


def add_labels(store: Store, cut: Cut, table: Table, sheet: pd.DataFrame) -> list[Note]:
    """They wait in the store for `join_labels`."""
    periods = np.full(len(sheet), "", dtype=object)
    if len(table) and table.find(cut.column) and (not cut.unit or cut.times(table).notna().any()):
        for place, rows in _slices(store, cut, table):
            periods[rows] = "" if place.missing else place.name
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


def waiting_notes(store: Store, cut: Cut, kept: bool) -> list[Note]:
    fate = "They are kept until their rows arrive." if kept else "They were left out."
    faults = ("whose id is in no row", f"whose {cut.column!r} is in another period than their id's row")
    remedies = ("", f" The labels' {cut.column!r} must be the row's; if it is another, drop that column.")
    return [
        Note("labels-unmatched", f"Labels {faults[known]}: {count:,}, such as {id!r}. {fate}{remedies[known]}")
        for known, count, id in store.count_waiting()
    ]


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


def _slices(store: Store, cut: Cut, table: Table) -> list[tuple[Place, Ints]]:
    """A value of `by` keeps the spelling that the history first saw."""
    slices, known = cut.slices(table), [] if cut.unit else list(store.places())
    return [
        (place if found < 0 else replace(place, name=known[found]), rows)
        for (place, rows), found in zip(slices.items(), match([place.name for place in slices], known), strict=True)
    ]


def _file_mark(sheet: pd.DataFrame, kind: object) -> str:
    return mark(kind, np.sort(pd.util.hash_pandas_object(sheet, index=False).to_numpy()))
