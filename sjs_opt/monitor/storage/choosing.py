"""Rows of the newest period to label. The history records the draw, so that their labels can come back in any form."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sjs_opt.arrays import Ints
from sjs_opt.inference.labels.choice import check_choice, draw_round, needs_of, reach_so_far
from sjs_opt.inference.labels.planning import Plan
from sjs_opt.inference.reference import Reference
from sjs_opt.monitor.storage import labels, rows
from sjs_opt.monitor.storage.intake import Arrival
from sjs_opt.monitor.storage.store import Shelf
from sjs_opt.tables.labelling.keys import Key
from sjs_opt.tables.labelling.rounds import Round


@dataclass(frozen=True)
class Choice:
    """In random order, so that the rows that are done are a fair sample wherever the work stops."""

    rows: pd.DataFrame
    keys: list[Key]


@dataclass(frozen=True)
class Chooser:
    shelf: Shelf
    period: str
    reference: Reference
    arrival: Arrival
    id: str | None

    def choose(self, budget: int, goal: str | None, seed: int | None) -> Choice:
        """A round that has no label yet is given again, so that a run can be repeated. Otherwise another follows."""
        seed = self.reference.options.seed if seed is None else seed
        check_choice(budget, seed)
        with self.shelf.opened(changing=True) as store:
            kept = store.rows(self.period)
            if not _awaits_labels(kept, budget):
                before = kept
                kept = self._with_round(kept, budget, goal, seed)
                if kept is before:
                    return Choice(self.arrival.table.frame[:0], [])
                store.set_rows(self.period, kept, revised=False)  # a round counts only once it has labels
            keys = self._keys(kept)
            store.add_chosen(self.period, map(str, keys))
        return Choice(self._shown(kept, np.array([key.row for key in keys], dtype=np.intp)), keys)

    def _with_round(self, kept: pd.DataFrame, budget: int, goal: str | None, seed: int) -> pd.DataFrame:
        reference = self.reference
        batch = rows.to_batch(kept, reference.layout)
        records = batch.records
        if columns := list(batch.segments):
            segments = batch.segments.groupby(columns, observed=True, dropna=False).ngroup()
            records = replace(records, segments=segments.to_numpy())
        blind = records.without_labels()
        needs = needs_of(reference, Plan.of(reference.answer(reference.target(blind)), budget, goal), records)
        labelled = needs["labelled"].to_numpy()
        if labelled.all():
            return kept
        if labels.ROUND not in kept and labelled.any() and (reference.options.use_target_labels or "chance" in needs):
            # The labels at hand are the first round. A row that they do not list had about the least of their chances.
            chances = needs["chance"].fillna(needs["chance"].min()).to_numpy() if "chance" in needs else None
            kept = labels.with_round(kept, np.flatnonzero(labelled), reach_so_far(labelled, chances))
        reaches = [np.zeros(len(kept)), *labels.reaches(kept)]
        taken = ~np.isnan(labels.rounds_of(kept))
        random = np.random.default_rng([seed, zlib.crc32(self.period.encode()), len(reaches)])
        draw = draw_round(
            needs["need"].to_numpy(float), needs["stratum"].to_numpy(), reaches[-1], taken, budget, random
        )
        return labels.with_round(kept, draw.chosen, draw.reach) if len(draw.chosen) else kept

    def _keys(self, kept: pd.DataFrame) -> list[Key]:
        rounds = labels.rounds_of(kept)
        reaches = labels.reaches(kept)
        chosen = np.flatnonzero(rounds == len(reaches) - 1)
        run = f"{zlib.crc32(self.period.encode()) % 16**6:06x}"
        round_ = Round(int((rounds < len(reaches) - 1).sum()), len(chosen), 1.0, run)
        chosen = np.random.default_rng(chosen).permutation(chosen)
        names = kept[rows.ID].to_numpy()[chosen] if rows.ID in kept else chosen
        return [
            Key(round_, place, int(row), float(reaches[-1][row])).sealed(f"{self.period} {name}", 0)
            for place, (row, name) in enumerate(zip(chosen, names, strict=True), 1)
        ]

    def _shown(self, kept: pd.DataFrame, positions: Ints) -> pd.DataFrame:
        """As this run's file has them. Of an earlier run's row, the history has the id and the features."""
        table = self.arrival.table
        lines = self.arrival.kept_in.get(self.period, pd.Series(dtype=int)).reindex(positions)
        here = lines.notna().to_numpy()
        given = table.frame.iloc[lines[here].astype(int)]
        if here.all():
            return given
        earlier = rows.as_shown(kept.iloc[positions[~here]], self.id).rename(
            columns=lambda name: table.find(name) or name
        )
        both = pd.concat([given.set_axis(positions[here]).astype(object), earlier.astype(object)])
        return both.loc[positions].reset_index(drop=True)


def _awaits_labels(kept: pd.DataFrame, size: int) -> bool:
    """Whether the last round has this size, was drawn from all of the rows, and has no label yet."""
    if not (reaches := labels.reaches(kept)):
        return False
    last = labels.rounds_of(kept) == len(reaches) - 1
    labelled = labels.label_codes(kept, ())[0] >= 0
    of_all_rows = kept[f"{labels.REACH}{len(reaches) - 1}"].notna().all()
    return bool(of_all_rows and last.sum() == size and not labels.answered(kept, labelled)[last].any())
