"""Names and tables as Markdown, in which a user's text stays text."""

import re
from collections.abc import Iterable, Sequence

from sjs_opt.experiment.measures import plain


def text(value: object) -> str:
    """A name or a number from the runs table, safe in a sentence or a cell."""
    return re.sub(r"([\\`*_\[\]<>|#$~&])", r"\\\1", " ".join(label(value).split()))


def label(value: object) -> str:
    """Whole numbers with separators, although a column with gaps holds them as floats."""
    if isinstance(value, int | float):
        return f"{value:,.0f}" if float(value).is_integer() else plain(value)
    return str(value)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], names: int = 1) -> str:
    """Cells that are already Markdown. The first `names` columns go left, and the numbers right."""
    rule = ["---" if index < names else "---:" for index in range(len(header))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows]) + "\n"
