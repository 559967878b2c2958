"""Filled-in sheets that come to the monitor: those that it wrote itself, and those of `sjs-opt choose`."""

import numpy as np
import pandas as pd

from sjs_opt.errors import InputError, Note, listing
from sjs_opt.monitor.storage import rows
from sjs_opt.monitor.storage.intake import Arrival
from sjs_opt.monitor.storage.store import Store
from sjs_opt.tables import Layout, Table
from sjs_opt.tables.labelling import sheets
from sjs_opt.tables.labelling.ids import read_ids, refuse_damaged
from sjs_opt.tables.labelling.keys import CHANCE, KEY


def returned_labels(
    store: Store, given: list[Table], arrival: Arrival, layout: Layout, id: str | None, notes: list[Note]
) -> list[tuple[str, pd.DataFrame]]:
    """The labels of each sample, with the name of its sheets. A sheet that is still blank does not stop the job."""
    if not given:
        return []
    lines = sheets.read_lines(given, layout)
    lines["kept_in"] = lines["key"].map(str).map(store.find_chosen(map(str, lines["key"])))
    lines["run"] = [each.run for each in lines["round"]]
    found = []
    for _, part in lines.groupby("run"):
        name = listing(sheet.name for sheet in part["sheet"].unique())
        answered = set(part["round"][part["label"].notna()])
        if blank := set(part["round"]) - answered:
            size = sum(each.size for each in blank)
            notes.append(Note("sheet-blank", f"A round of {size:,} chosen rows in {name} has no label yet."))
        if not answered:
            continue
        if part["kept_in"].notna().any():
            found += [
                (name, each) for each in _of_history(store, part[part["round"].isin(answered)], layout, id, notes)
            ]
        else:
            found.append((name, _of_choose(store, part, arrival, layout, id, notes)))
    return found


def _of_history(
    store: Store, lines: pd.DataFrame, layout: Layout, id: str | None, notes: list[Note]
) -> list[pd.DataFrame]:
    """The history knows their chances."""
    if len(unknown := lines[lines["kept_in"].isna()]):
        raise InputError(f"The {KEY} at {sheets.where(unknown)} is damaged. Restore it as it was written.")
    found = []
    for name, part in lines.groupby("kept_in"):
        answers, remarks = sheets.checked_answers(part, rows.as_shown(store.rows(name), id), layout.label)
        notes += remarks
        positions = [key.row for key in answers["key"]]
        found.append(pd.DataFrame({"kept_in": name, "position": positions, "label": answers["label"].to_numpy()}))
    return found


def _of_choose(
    store: Store, lines: pd.DataFrame, arrival: Arrival, layout: Layout, id: str | None, notes: list[Note]
) -> pd.DataFrame:
    """Their keys hold their chances. They are joined by key to this run's rows, or else by id to any."""
    sheets.check_rounds(lines)
    try:
        chosen = sheets.rows_behind(lines, arrival.table, layout.label)
    except sheets.OtherTargetError as error:
        if id is None or not all(sheet.find(id) for sheet in lines["sheet"].unique()):
            remedy = "If the monitor chose the rows, give the same `history` (--history), or join them by `id` (--id)."
            raise InputError(f"{error} {remedy}") from error
        return _by_id(store, lines, layout, id, notes)
    answers, remarks = sheets.checked_answers(lines, chosen, layout.label)
    notes += remarks
    answers = sheets.with_chances(answers).set_index("position")[["label", "chance"]]
    places = [
        pd.DataFrame({"kept_in": name, "position": members.index}, members.to_numpy())
        for name, members in arrival.kept_in.items()
    ]
    if not places or len(placed := answers.join(pd.concat(places), how="inner")) < len(answers):
        raise InputError("The sheet has rows that another model has scored. Give it in a run of that model.")
    return placed.reset_index(drop=True)


def _by_id(store: Store, lines: pd.DataFrame, layout: Layout, id: str, notes: list[Note]) -> pd.DataFrame:
    """Without the target that they were chosen from, the sheets' own columns must show whether they are fair."""
    ids = np.empty(len(lines), dtype=object)
    shown = []
    for sheet in lines["sheet"].unique():
        refuse_damaged(sheet, id, store.search_ids)
        here = (lines["sheet"] == sheet).to_numpy()
        ids[here] = read_ids(sheet, id)[lines["line"][here]]
        columns = [name not in (sheet.find(KEY), sheet.find(CHANCE)) for name in sheet.columns]
        shown.append(sheet.frame.iloc[lines["line"][here], columns].set_axis([key.row for key in lines["key"][here]]))
    chosen = pd.concat(shown)
    answers, remarks = sheets.checked_answers(lines.assign(id=ids), chosen[~chosen.index.duplicated()], layout.label)
    notes += remarks
    if len(nameless := answers[answers["id"].isna()]):
        raise InputError(f"The id {id!r} is missing at {sheets.where(nameless)}. Give every label its row's id.")
    return sheets.with_chances(answers)[["id", "label", "chance"]].assign(period="", time=np.nan).reset_index(drop=True)
