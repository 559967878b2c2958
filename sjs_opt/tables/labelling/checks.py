"""Whether a filled-in sheet can be trusted: its rows still hold together, and those with a label are a fair sample."""

from collections import Counter

import numpy as np
import pandas as pd
from scipy import special

from sjs_opt.arrays import Bools, Ints
from sjs_opt.errors import InputError
from sjs_opt.tables import Table
from sjs_opt.tables.labelling.keys import KEY, Key, texts_of

# Up to this share of a sheet may be left open for any reason, such as rows that nobody could judge.
FEW_OPEN = 0.1
FALSE_ALARMS = 1e-3  # the chance that rows left open at random are refused
FEW_EDITED = 0.1  # the share of a column's cells that may have been corrected by hand


def check_together(sheet: Table, lines: Ints, rows: pd.DataFrame, label: str) -> None:
    """Sorting only some columns parts them from their keys. `rows` are those that the keys at `lines` point to.

    A column that a spreadsheet respelled has other values. One that was sorted has the same values in other places.
    """
    shown = texts_of(sheet.frame.iloc[lines], label)
    for name, true in texts_of(rows, label).items():
        if name in shown:
            anywhere = (Counter(true) & Counter(shown[name])).total()
            in_place = sum(first == second for first, second in zip(true, shown[name], strict=True))
            if anywhere >= (1 - FEW_EDITED) * len(true) and anywhere - in_place > FEW_EDITED * len(true):
                raise InputError(
                    f"The column {name!r} of {sheet.name} no longer lines up with its {KEY}, as if only some columns "
                    "were sorted, so labels would go to the wrong rows. Undo that, and sort whole rows."
                )


def check_fair(keys: list[Key], done: Bools, rows: pd.DataFrame, label: str) -> None:
    """A sheet that was sorted or filtered and then left unfinished is no random sample."""
    size = keys[0].round.size
    places = np.array([key.place for key in keys])[done]
    if min(size, np.ptp(places) + 1) * (1 - FEW_OPEN) <= len(places):  # nearly a whole stretch of the random order
        return
    remedy = f"Label the rest too, or sort the whole sheet by {KEY} and fill it in from the top, without gaps."
    if len(keys) < size * (1 - FEW_OPEN):
        raise InputError(
            f"{size - len(keys):,} of the sheet's {size:,} rows were removed from all over it, so the others may be no "
            f"fair sample. Put them back, with or without labels, or give every part of the sheet."
        )
    table = Table("the chosen rows", rows.assign(**{"label_chance": [key.chance for key in keys]}))
    p_values = {
        name: _p_value(table.frame.iloc[:, place], done)
        for place, name in enumerate(table.columns)
        if name != table.find(label)
    }
    if p_values[name := min(p_values, key=p_values.__getitem__)] * len(p_values) < FALSE_ALARMS:
        raise InputError(
            f"The {len(places):,} rows that have a label differ in {name!r} from those that have none, so they are no "
            f"fair sample of the sheet's {size:,}. {remedy}"
        )


def _p_value(column: pd.Series, done: Bools) -> float:
    """Of a chi-squared test that being done is independent of the column's value, or of its quarter when sorted."""
    texts = column.astype(object).map(str)
    numbers = pd.to_numeric(texts.str.replace(",", "."), errors="coerce")
    ranks = (numbers if numbers.notna().mean() > 0.5 else texts).rank(pct=True).fillna(-1)
    groups = pd.factorize(texts if texts.nunique() <= 10 else np.ceil(4 * ranks))[0]
    sizes = np.bincount(groups)
    share = done.mean()
    if len(sizes) < 2 or share == 1:
        return 1.0
    excess = np.bincount(groups, done) - share * sizes
    return float(special.chdtrc(len(sizes) - 1, (excess**2 / sizes).sum() / (share * (1 - share))))
