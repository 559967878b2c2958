"""A period's rows as the history keeps them, and how later files and labels change them."""

from dataclasses import fields

import numpy as np
import pandas as pd
from scipy import special

from sjs_opt.errors import InputError
from sjs_opt.monitor.batch import Batch
from sjs_opt.tables import Categories, Layout, Records, Table

ID, TIME, LABELS, CHANCES, CLUSTERS = "id", "time", "labels", "chances", "clusters"
_FEATURE, _SEGMENT = "feature:", "segment:"
COINCIDENCE = 1e-3


def to_sheet(batch: Batch) -> pd.DataFrame:
    """A column for each feature and each entry of the records' arrays, as in "scores:1"."""
    records = batch.records
    columns = {
        _FEATURE + name: pd.Categorical.from_codes(column.codes, column.names)
        if isinstance(column, Categories)
        else column
        for name, column in records.features.items()
    }
    columns |= {_SEGMENT + name: column.array for name, column in batch.segments.items()}
    for name, array in vars(records).items():
        if isinstance(array, np.ndarray) and name != "positions":
            columns |= {":".join([name, *map(str, at)]): array[:, *at] for at in np.ndindex(array.shape[1:])}
    return pd.DataFrame(columns)


def to_batch(sheet: pd.DataFrame, layout: Layout) -> Batch:
    table = Table("the history", sheet)
    features = {}
    for spec in layout.fields:
        name = _FEATURE + spec.name
        features[spec.name] = spec.read(table.column(name)) if spec.kind == "category" else sheet[name].to_numpy(float)
    arrays = dict.fromkeys(["scores", "predictions"])
    for part in fields(Records):
        if names := [name for name in sheet if name.split(":")[0] == part.name]:
            shape = [int(last) + 1 for last in names[-1].split(":")[1:]]
            arrays[part.name] = np.ascontiguousarray(sheet[names].to_numpy()).reshape(len(sheet), *shape)
    records = Records(features=features, positions=np.arange(len(sheet)), index=sheet.index, **arrays)  # type: ignore[arg-type]
    segments = {name.removeprefix(_SEGMENT): sheet[name] for name in sheet if name.startswith(_SEGMENT)}
    return Batch(records, pd.DataFrame(segments, sheet.index))


def merged(stored: pd.DataFrame, given: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """A row that comes again takes the place of the stored one, but erases no label. Also counts those that differ."""
    if odd := set(stored).symmetric_difference(given) - {CLUSTERS}:
        raise InputError(f"Only some of a period's files have {min(odd).replace('_', ' ')}. Give all the same columns.")
    both = _joined(stored, given)
    contents = _contents(both)
    if ID in both:
        keys = pd.Index(both[ID])
        twin = keys[: len(stored)].get_indexer(keys[len(stored) :])
    else:
        twin = _twins(contents[: len(stored)], contents[len(stored) :], both[TIME].to_numpy())
    again = np.flatnonzero(twin >= 0)
    earlier, later = twin[again], len(stored) + again
    order = np.concatenate([np.arange(len(stored)), len(stored) + np.flatnonzero(twin < 0)])
    order[earlier] = later
    sheet = both.iloc[order].reset_index(drop=True)
    for name in {LABELS, CHANCES} & set(sheet):
        blank = earlier[~(both[name].to_numpy()[later] >= 0)]
        sheet.loc[blank, name] = stored[name].to_numpy()[blank]
    return sheet, int((contents[earlier] != contents[later]).sum())


def labelled(sheet: pd.DataFrame, labels: pd.DataFrame) -> pd.DataFrame:
    sheet, rows = sheet.copy(), pd.Index(sheet[ID]).get_indexer(labels["id"])
    for name, given in ((LABELS, labels["label"].to_numpy()), (CHANCES, labels["chance"].to_numpy())):
        if name in sheet:
            sheet.loc[rows[given >= 0], name] = given[given >= 0]
    return sheet


def differ(before: pd.DataFrame | None, after: pd.DataFrame) -> bool:
    if before is None or len(before) != len(after):
        return True
    earlier, later = np.split(_contents(_joined(before, after), ()), 2)
    return not np.array_equal(earlier, later)


def _joined(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """A column that is text in one and numbers in the other becomes text."""
    if CLUSTERS in first or CLUSTERS in second:  # if found in one file alone, the other's rows are each a cluster
        first, second = (
            each if CLUSTERS in each else each.assign(clusters=_contents(each)) for each in (first, second)
        )
    both = pd.concat([first, second], ignore_index=True)
    for name in both:
        if name != ID and both[name].dtype.kind not in "fiu":
            values = Table("the history", both[[name]]).column(name)
            both[name] = pd.Categorical(np.array([*values.names, None], dtype=object)[values.codes])
    return both


def _contents(sheet: pd.DataFrame, apart: tuple[str, ...] = (LABELS, CHANCES, CLUSTERS)) -> np.ndarray:
    """A hash of each row. Numbers are rounded, since a file may have been written again with other digits."""
    rough = {name: np.float32 for name in sheet if sheet[name].dtype.kind == "f"}
    columns = sheet.astype(rough).drop(columns=list(apart), errors="ignore")
    return pd.util.hash_pandas_object(columns, index=False).to_numpy()


def _twins(stored: np.ndarray, given: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Without ids, equal rows may be two cases.

    They are one if, at their time, one side has all the other's rows, or more of them than chance explains.
    """

    def keys(contents: np.ndarray) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([contents, pd.Series(contents).groupby(contents).cumcount()])

    twin, (when, moments) = keys(stored).get_indexer(keys(given)), pd.factorize(times)
    before, now = when[: len(stored)], when[len(stored) :]
    earlier, later, shared = (np.bincount(at, minlength=len(moments)) for at in (before, now, now[twin >= 0]))
    possible = np.minimum(earlier, later)
    # A further case equals some other about as often as the cases of one file do (Good, 1953).
    alike = max(1 / (len(times) + 1), *(pd.Index(side).duplicated(keep=False).mean() for side in (stored, given)))
    repeated = (shared == possible) | (special.bdtrc(shared - 1, possible, alike) < COINCIDENCE)
    return np.where(repeated[now], twin, -1)
