"""Signs that rows are not what the options say: ids that repeat, and survey weights given as counts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sjs_opt.arrays import Floats
from sjs_opt.errors import InputError, Note
from sjs_opt.tables.columns import screening
from sjs_opt.tables.columns.fields import Field
from sjs_opt.tables.columns.labels import Labelled
from sjs_opt.tables.columns.sampling import read_counts
from sjs_opt.tables.records import Categories
from sjs_opt.tables.roles import Roles
from sjs_opt.tables.table import Table

MANY = 5  # a count that a bootstrap gives under 1% of the rows that it draws
FEWEST_ROWS = 30  # in a smaller table of counts, it may be chance that nothing recurs
NEARLY_ALL = 0.8
# Read as counts, weights understate every variance. A tenth is enough to make one shift test in five a false alarm.
UNDERSTATED = 1.05


def find_cluster(ids: list[str], source: Table, target: Table | None, roles: Roles, notes: list[Note]) -> str | None:
    """The id whose values repeat most. Besides the `ids` set aside, a column outside the features may be one."""
    tables = [source] if target is None else [source, target]
    taken = {table.find(name) for table in tables for name in (*roles.named(), *roles.functions)} - set(
        roles.columns["segments"]
    )
    ids = list(ids)
    for table, other in zip(tables, reversed(tables), strict=True):
        for name in table.columns:
            unscreened = roles.features is not None or other.find(name) is None
            named = unscreened and name not in taken and screening.has_id_name(name) and table.is_readable(name)
            if named and screening.unfit(table.column(name), np.ones(len(table))) == screening.ID:
                ids.append(name)
    repeats = {}
    for name in ids:
        holders = [table for table in tables if table.find(name) is not None]
        if all(table.is_readable(name) for table in holders):
            repeats[name] = max(table.column(name).repeated_share for table in holders)
    repeating = [name for name in repeats if repeats[name] > 0]
    if not repeating:
        return None
    name = max(repeating, key=lambda name: (screening.has_id_name(name), repeats[name], name))
    notes.append(
        Note(
            "cluster-found",
            f"The values of {name!r} repeat, so rows that share one are taken as dependent, which can widen the "
            "intervals. If they are independent, list the column in ignore= (--ignore).",
        )
    )
    return name


def refuse_survey_weights(rows: Labelled, target: Table, fields: Sequence[Field], roles: Roles) -> None:
    """Where a count is large or an expected one, its pattern of values recurs in another class or table."""
    tables = (rows.table, target)
    counts = (rows.counts, read_counts(target, roles["weight"]))
    # The first piece of a sorted target need share nothing with the source.
    heavy = [table for table, part in zip(tables, counts, strict=True) if not table.partial and _must_recur(part)]
    if not heavy:
        return
    columns = []
    for spec in (spec for spec in fields if spec.function is None):
        both = [spec.read(table.column(spec.name)) for table in tables]
        if screening.constant(both[0], rows.counts) is None:  # a month, say, would keep the tables apart
            columns.append(np.concatenate([part.codes if isinstance(part, Categories) else part for part in both]))
    columns += [
        np.concatenate([table.column(name).floats.round(5) for table in tables]) for name in roles.columns["proba"]
    ]
    if not columns:
        return
    patterns = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(columns))), index=False)
    unique = np.split(~patterns.duplicated(keep=False).to_numpy(), [len(rows.table)])
    if all(part @ alone > NEARLY_ALL * part.sum() for part, alone in zip(counts, unique, strict=True)):
        raise InputError(
            f"The weight {roles['weight']!r} cannot be a count: nearly every row of {heavy[0].name} is unique, and yet "
            "stands for many or for a fraction. If these are survey or case-control weights, name the column in "
            "sampling_weight= (--sampling-weight) instead."
        )


def _must_recur(counts: Floats) -> bool:
    """Whether the counts are mostly large, or fractions so uneven that taking them at their word would matter."""
    large = counts[counts >= MANY]
    mean = counts.sum() / np.count_nonzero(counts)
    if len(large) >= FEWEST_ROWS and large.sum() > counts.sum() / 2:
        return True
    fractions = np.count_nonzero(np.abs(counts - counts.round()) > 1e-6)
    return bool(fractions >= FEWEST_ROWS and counts @ counts > UNDERSTATED * counts.sum() * max(mean, 1))
