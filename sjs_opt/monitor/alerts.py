"""Alerts such as `accuracy<0.8`, judged by the whole interval."""

import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass

from sjs_opt.errors import InputError, suggestion
from sjs_opt.inference.metrics import METRICS
from sjs_opt.tables import Layout
from sjs_opt.tables.spelling import match

FIRED, UNDECIDED, CLEAR = "fired", "undecided", "clear"
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ALERT = re.compile(r"(.+?)([<>]=?) *((?:\d+\.?\d*|\.\d+)(?:[eE]-?\d+)?) *(%?)")


@dataclass(frozen=True)
class Alert:
    text: str
    quantity: str  # "prior" or "metric"
    name: str
    comparison: str
    threshold: float

    def state(self, lower: float, upper: float) -> str:
        if not lower <= upper:  # there is no interval
            return UNDECIDED
        ends_past = sum(bool(_COMPARISONS[self.comparison](end, self.threshold)) for end in (lower, upper))
        return (CLEAR, UNDECIDED, FIRED)[ends_past]


def parse_alerts(alerts: str | Iterable[str] | None, layout: Layout) -> tuple[Alert, ...]:
    texts = alerts if isinstance(alerts, Iterable) and not isinstance(alerts, str) else [alerts]
    return tuple(_parse(text, layout) for text in dict.fromkeys(str(own).strip() for own in texts if own is not None))


def _parse(text: str, layout: Layout) -> Alert:
    found = _ALERT.fullmatch(text)
    if not found:
        raise InputError(
            f"Cannot read the alert {text!r}. Write it as 'accuracy<0.8' or 'prior:{layout.classes[-1]}>30%'. "
            "In a shell, put it in quotes."
        )
    quantity, name = _subject(found[1].strip(), text, layout)
    threshold = round(float(found[3]) / (100 if found[4] else 1), 15)
    if threshold > 1 and not (quantity == "metric" and name in ("log_loss", "brier")):
        raise InputError(f"The threshold of the alert {text!r} is above 1. Write a share, such as 0.8 or 80%.")
    return Alert(text, quantity, name, found[2], threshold)


def _subject(subject: str, text: str, layout: Layout) -> tuple[str, str]:
    word, _, name = (part.strip() for part in subject.partition(":"))
    if word.lower() == "prior" and name and (place := match([name], layout.classes)[0]) >= 0:
        return "prior", layout.classes[place]
    if subject.lower() == "prior" and layout.positive is not None:
        return "prior", layout.classes[layout.positive]
    metric = subject.lower().replace(" ", "_")
    has = {"predictions": layout.scores or layout.prediction, "scores": layout.scores}
    known = [name for name, (needs, _) in METRICS.items() if has[needs]]
    if metric in known:
        return "metric", metric
    if metric in METRICS:
        raise InputError(f"The alert {text!r} needs the model's probabilities. Name them in `proba` (--proba).")
    choices = suggestion(subject, [*known, *(f"prior:{own}" for own in layout.classes)])
    raise InputError(f"The alert {text!r} names no metric or class. {choices}")
