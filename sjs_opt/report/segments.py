"""The table of segments, with the worst first."""

import numpy as np
import pandas as pd

from sjs_opt.errors import Note
from sjs_opt.inference.segments import Segment, segment_answers
from sjs_opt.inference.source import Origin
from sjs_opt.report.findings import SEGMENT_COLUMNS
from sjs_opt.report.frames import metric_table, prior_table

# With a smaller share outside the commonest class, accuracy says little about the model.
RARE = 0.15
FEW_ROWS = 30


def segment_table(origin: Origin) -> tuple[pd.DataFrame | None, tuple[Note, ...]]:
    """`result.segments`, or None without the option; and the notes on what each segment was compared with."""
    segments, notes = segment_answers(origin)
    parts = list(map(segment_rows, segments))
    return worst_first(pd.concat(parts)) if parts else None, notes


def segment_rows(segment: Segment) -> pd.DataFrame:
    answer = segment.answer
    tables = {
        "prior": prior_table(answer.estimates, answer.names),
        "metric": metric_table(answer.estimates, answer.judge.scorecard.names),
    }
    rows = pd.concat(tables, names=["quantity", "name"]).reset_index()
    size = round(answer.target.size * answer.target.design.effect, 6)
    return rows.assign(segment=segment.name, rows=size)[SEGMENT_COLUMNS]


def ranking_metric(table: pd.DataFrame) -> str | None:
    """What makes a segment worse than another: money if given, F1 where a class is rare, else accuracy."""
    priors, metrics = (table[table["quantity"] == quantity] for quantity in ("prior", "metric"))
    rows = (priors["source"] * priors["rows"]).groupby(priors["name"]).sum()
    wanted = ["value", "f1" if rows.max() > (1 - RARE) * rows.sum() else "accuracy"]
    return next((name for name in wanted if name in set(metrics["name"])), None)


def ranked_rows(table: pd.DataFrame) -> tuple[str | None, pd.DataFrame]:
    """The ranking metric, and its row for each segment."""
    metric = ranking_metric(table)
    return metric, rows_of(table, "metric", metric)


def rows_of(table: pd.DataFrame, quantity: str, name: str | None) -> pd.DataFrame:
    return table[(table["quantity"] == quantity) & (table["name"] == name)].set_index("segment")


def worst_first(table: pd.DataFrame) -> pd.DataFrame:
    """Clear falls from the source come first, by size; then the rest, from the lowest estimate up.

    Those that are tiny or not identified come last, since their estimates are mostly noise.
    Without a model, the largest change of a class's share comes first.
    """
    metric, rows = ranked_rows(table)
    if metric:
        fall = (rows["estimate"] - rows["source"]).where(rows["upper"] < rows["source"], 0)
        order = rows.index[np.lexsort((rows["estimate"], ~rows["identified"] | (rows["rows"] < FEW_ROWS), fall))]
    else:
        change = (table["estimate"] - table["source"]).abs().groupby(table["segment"], sort=False).max()
        order = change.sort_values(ascending=False, kind="stable").index
    return table.iloc[np.argsort(order.get_indexer(table["segment"]), kind="stable")].reset_index(drop=True)
