"""Parts as rows of a table, and the worst of them first."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from sjs_opt.arrays import Floats
from sjs_opt.monitor.period import IDENTIFIED, Part, Period
from sjs_opt.monitor.subjects import Subject
from sjs_opt.report import segments
from sjs_opt.report.findings import ROW

COLUMNS = [*ROW, "realised"]


def columns_of(part: Part | None, subjects: int) -> Floats:
    """(COLUMNS, subjects)."""
    columns = np.full((len(COLUMNS), subjects), np.nan)
    columns[IDENTIFIED] = 0
    if part is not None:
        columns[:-1] = part.figures.columns
        columns[-1] = np.nan if part.realised is None else part.realised
    return columns


def tabulate(names: pd.DataFrame, columns: Sequence[Floats], subjects: Sequence[Subject]) -> pd.DataFrame:
    """Each row of `names` once for each subject, beside its `columns`."""
    table = names.loc[names.index.repeat(len(subjects))].reset_index(drop=True)
    table["quantity"] = [subject.quantity for subject in subjects] * len(columns)
    table["name"] = [subject.name for subject in subjects] * len(columns)
    table[COLUMNS] = np.hstack([np.empty((len(COLUMNS), 0)), *columns]).T
    return table.astype({"identified": bool})


def worst_first(parts: dict[str, Part], subjects: Sequence[Subject]) -> list[str]:
    if len(parts) < 2:
        return list(parts)
    names = pd.DataFrame({"segment": list(parts), "rows": [part.rows for part in parts.values()]})
    table = tabulate(names, [columns_of(part, len(subjects)) for part in parts.values()], subjects)
    return list(segments.worst_first(table[table["quantity"].isin(["prior", "metric"])])["segment"].unique())


def with_parts(period: Period, parts: dict[str | None, Part], subjects: Sequence[Subject]) -> Period:
    """The reverse of `Period.parts`."""
    of_segments = {name: parts[name] for name in sorted(filter(None, parts))}
    ranked = {name: of_segments[name] for name in worst_first(of_segments, subjects)}
    return replace(period, whole=parts[None], segments=ranked)
