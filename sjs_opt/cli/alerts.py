"""The alerts of one estimate, as the command prints them."""

import pandas as pd

from sjs_opt.monitor.rules import CLEAR, FIRED, UNDECIDED
from sjs_opt.report.text import number, wrapped

_VERDICTS = {FIRED: "fired", UNDECIDED: "is undecided", CLEAR: "is clear"}


def alert_lines(states: pd.DataFrame) -> str:
    """A sentence for each row of `judge_alerts`."""
    return "\n".join(
        wrapped(f"The alert {row.alert} {_VERDICTS[row.state]}: {_figure(row.estimate, row.lower, row.upper)}.")
        for row in states.itertuples()
    )


def _figure(estimate: float, lower: float, upper: float) -> str:
    return f"{number(estimate)} ({number(lower)} to {number(upper)})" if lower <= upper else "there is no interval"
