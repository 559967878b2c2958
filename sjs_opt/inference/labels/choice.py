"""A sample of the target's rows to label."""

from functools import partial
from numbers import Integral

import numpy as np
import pandas as pd

from sjs_opt.arrays import Bools, Floats, Ints, group_sums, ratio
from sjs_opt.errors import InputError
from sjs_opt.inference.answer import Answer
from sjs_opt.inference.labels.planning import Plan
from sjs_opt.inference.reference import Reference
from sjs_opt.inference.source import Origin
from sjs_opt.tables import Partitions, Records, Table, extract


def choose_rows(origin: Origin, answer: Answer, budget: int, goal: str | None, seed: int) -> pd.DataFrame:
    """Rows that have a label already are not chosen again, and the chances then cover both rounds."""
    for name, value, least in (("budget", budget, 1), ("seed", seed, 0)):
        if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
            raise InputError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
    of_records, target = partial(_needs, origin.reference, Plan.of(answer, budget, goal)), origin.target_data
    if isinstance(target, Partitions):
        rows = pd.concat(target.map(partial(_of_piece, origin.reference, of_records), "Weighing the rows"))
    else:
        rows = of_records(target)
    labelled = rows["labelled"].to_numpy()
    chosen, chances = _draw(rows["need"].to_numpy(float), rows["stratum"].to_numpy(), ~labelled, budget, seed)
    if labelled.any():
        before = rows["chance"].to_numpy() if "chance" in rows else np.ones(len(rows))
        # Where the first round's chance is blank, that of both rounds cannot be known.
        if np.isnan(before).any():
            raise InputError("A second round needs every row's chance in the first. Give them all in `label_chance`.")
        chances = 1 - (1 - _as_filled(before, labelled)) * (1 - chances)
    return pd.DataFrame({"chosen": chosen, "chance": chances}, index=rows.index)


def _as_filled(chances: Floats, labelled: Bools) -> Floats:
    """Smaller where some drawn rows were left without a label, among the sure rows and among the others."""
    sure = (chances == 1) * 1
    return chances * np.minimum(ratio(group_sums(sure, labelled * 1.0, 2), group_sums(sure, chances, 2)), 1)[sure]


def _of_piece(reference: Reference, of_records: partial, table: Table, _: int) -> pd.DataFrame:
    return of_records(extract(table, reference.layout, labelled=False))


def _needs(reference: Reference, plan: Plan, records: Records) -> pd.DataFrame:
    if (records.counts > 1).any():
        raise InputError(
            "Some rows of the target count for several, and those need not share a label. To choose rows, give the "
            "target with one row for each case."
        )
    needs, strata = plan(reference.encoder.rows(records))
    if records.sampling_weights is not None:
        needs *= records.sampling_weights
    labelled = False if records.labels is None else records.labels >= 0
    before = {} if records.chances is None else {"chance": records.chances}
    return pd.DataFrame({"need": needs, "stratum": strata, "labelled": labelled, **before}, index=records.index)


def _draw(needs: Floats, strata: Ints, open_rows: Bools, budget: int, seed: int) -> tuple[Bools, Floats]:
    """At most `budget` of the open rows, and every row's chance. The draw is systematic, stratum after stratum."""
    open_rows = open_rows & (needs > 0)
    if budget >= open_rows.sum():
        return open_rows, 1.0 * (needs > 0)
    chances = np.minimum(needs * _scale(needs[open_rows], budget), 1)
    rng, drawn = np.random.default_rng(seed), np.flatnonzero(open_rows & (chances < 1))
    drawn = rng.permutation(drawn)
    drawn = drawn[np.argsort(strata[drawn], kind="stable")]
    chosen = open_rows & (chances == 1)
    chosen[drawn[systematic(chances[drawn], budget - chosen.sum(), rng)]] = True
    return chosen, chances


def systematic(chances: Floats, size: int, rng: np.random.Generator) -> Ints:
    """The places of `size` draws, a step of one apart along the running sum of `chances`."""
    return np.minimum(np.searchsorted(np.cumsum(chances), np.arange(size) + rng.random()), len(chances) - 1)


def _scale(needs: Floats, budget: int) -> float:
    """Under which the chances, none above one, add up to the budget."""
    largest = np.sort(np.partition(needs, -budget)[-budget:])[::-1]
    scales = (budget - np.arange(budget)) / (needs.sum() - np.cumsum(largest) + largest)
    return float(scales[np.argmax(scales * largest <= 1)])
