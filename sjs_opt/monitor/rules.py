"""Alerts such as `accuracy<0.8`, judged by the whole interval."""

import math
import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from sjs_opt.arrays import Floats
from sjs_opt.errors import InputError, suggestion
from sjs_opt.inference.metrics import METRICS
from sjs_opt.inference.reference import Reference
from sjs_opt.monitor.subjects import Subject, rows_of, subjects_named
from sjs_opt.report.findings import Findings
from sjs_opt.tables.spelling import match

FIRED, UNDECIDED, CLEAR = "fired", "undecided", "clear"
_GRAVITY = (CLEAR, UNDECIDED, FIRED)
STATE_COLUMNS = ["alert", "state", "estimate", "lower", "upper"]
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ALERT = re.compile(r"(.+?)([<>]=?) *([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?) *(%?)")
_BY_CLASS = ("precision", "recall", "specificity")
_NEEDS = {
    **dict.fromkeys([*METRICS, "specificity", "confusion"], "the model's probabilities, in `proba` (--proba)"),
    "value": "`payoffs`, and the model's probabilities or predictions",
    "lead": "`challengers`",
}

Rules = str | Iterable[str] | None


@dataclass(frozen=True)
class Alert:
    text: str
    subject: Subject
    comparison: str
    threshold: float
    of_segments: bool = False  # whether it watches each segment instead of all rows

    def state(self, lower: float, upper: float) -> str:
        if not lower <= upper:  # there is no interval
            return UNDECIDED
        ends_past = sum(bool(_COMPARISONS[self.comparison](end, self.threshold)) for end in (lower, upper))
        return _GRAVITY[ends_past]

    def gravest_first(self, figures: Floats) -> list[int]:
        """The places of several (estimate, lower, upper), by state and then by how far past the threshold.

        A figure that does not exist, such as the recall of a segment without positives, comes last.
        """
        sign = -1 if "<" in self.comparison else 1

        def rank(place: int) -> tuple[bool, int, float]:
            at, lower, upper = figures[place].tolist()
            return lower <= upper, _GRAVITY.index(self.state(lower, upper)), -math.inf if math.isnan(at) else sign * at

        return sorted(range(len(figures)), key=rank, reverse=True)


def judge_alerts(rules: Rules, findings: Findings) -> pd.DataFrame:
    """A row for each rule: alert, state, estimate, lower, upper; and the worst segment, if a rule watches them."""
    rows, segments, states = rows_of(findings), findings.segments, []
    for alert in parse_alerts(rules, list(rows), findings.positive, not segments.empty):
        row = rows[alert.subject]
        if alert.of_segments:
            found = segments[
                (segments["quantity"] == alert.subject.quantity) & (segments["name"] == alert.subject.name)
            ]
            if found.empty:
                raise InputError(
                    f"The alert {alert.text!r} names a figure that segments lack. Watch a metric or a prior."
                )
            row = found.iloc[alert.gravest_first(found[STATE_COLUMNS[2:]].to_numpy(float))[0]]
        estimate, lower, upper = row[STATE_COLUMNS[2:]]
        states.append((alert.text, alert.state(lower, upper), estimate, lower, upper, row.get("segment")))
    table = pd.DataFrame(states, columns=[*STATE_COLUMNS, "segment"])
    return table if table["segment"].notna().any() else table[STATE_COLUMNS]


def alerts_for(rules: Rules, reference: Reference) -> tuple[Alert, ...]:
    """Read against the figures that any estimate from this source will have."""
    layout = reference.layout
    subjects = subjects_named(layout.classes, reference.judge.scorecard.names)
    return parse_alerts(rules, subjects, layout.positive_name, bool(reference.options.segments))


def parse_alerts(rules: Rules, subjects: Sequence[Subject], positive: str | None, segmented: bool) -> tuple[Alert, ...]:
    if rules is None:
        return ()
    texts = list(rules) if isinstance(rules, Iterable) and not isinstance(rules, str) else [rules]
    if not texts:
        raise InputError(
            "The list of alerts is empty, so none could ever fire. Give a rule such as 'accuracy<0.8', "
            "or leave out `alerts` (--alert)."
        )
    alerts = tuple(_parse(text, subjects, positive) for text in dict.fromkeys(str(text).strip() for text in texts))
    for alert in alerts:
        if alert.of_segments and not segmented:
            raise InputError(f"The alert {alert.text!r} needs a column in `segments` (--segments).")
    return alerts


def _parse(text: str, subjects: Sequence[Subject], positive: str | None) -> Alert:
    classes = [subject.name for subject in subjects if subject.quantity == "prior"]
    if not (found := _ALERT.fullmatch(text)):
        raise InputError(
            f"Cannot read the alert {text!r}. Write it as 'accuracy<0.8' or 'prior:{classes[-1]}>30%'. "
            "In a shell, put it in quotes."
        )
    written, of_segments = re.subn(r"(?i)^segment *: *", "", found[1].strip())
    word, _, rest = (part.strip() for part in written.partition(":"))
    word = _metric(word)
    subject = next((meant for meant in _readings(word, rest, classes, positive) if meant in subjects), None)
    if subject is None:
        raise InputError(f"The alert {text!r} {_why_not(written, word, rest, subjects)}")
    threshold = round(float(found[3]) / (100 if found[4] else 1), 15)
    least = -1 if subject.quantity == "comparison" else 0
    if subject.is_share and not least <= threshold <= 1:
        side = "above 1" if threshold > 1 else f"below {least}"
        raise InputError(f"The threshold of the alert {text!r} is {side}. Write a share, such as 0.8 or 80%.")
    return Alert(text, subject, found[2], threshold, bool(of_segments))


def _readings(word: str, rest: str, classes: Sequence[str], positive: str | None) -> list[Subject]:
    """What `word:rest` may mean. A class or a challenger may itself have a colon in its name."""

    def spelt(name: str) -> str:
        (place,) = match([name], classes)
        return classes[place] if place >= 0 else name

    pairs = [(rest[:cut].strip(), rest[cut + 1 :].strip()) for cut, letter in enumerate(rest) if letter == ":"]
    if word == "confusion":
        return [Subject("confusion", (spelt(label), spelt(predicted))) for label, predicted in pairs]
    if word == "lead":
        return [Subject("comparison", (name, _metric(metric))) for name, metric in [*pairs, (rest, "accuracy")]]
    name = spelt(rest) if rest else positive or ""
    of_class = Subject("prior", (name,)) if word == "prior" else Subject("by_class", (name, word))
    return [of_class] if rest else [Subject("metric", (word,)), of_class]


def _metric(word: str) -> str:
    return word.lower().replace(" ", "_")


def _why_not(written: str, word: str, rest: str, subjects: Sequence[Subject]) -> str:
    kinds, known = {subject.quantity for subject in subjects}, [subject.text for subject in subjects]
    alike = [text for text in known if text.partition(":")[0] == word]
    by_class = word in ("confusion", "specificity") or (word in _BY_CLASS and rest)
    if by_class and "metric" in kinds and "by_class" not in kinds:
        return "needs the figures by class, which are left out with this many classes. Watch a mean, such as 'recall'."
    if word in _NEEDS and not alike:
        return f"needs {_NEEDS[word]}."
    return f"names no metric or class. {suggestion(written, alike or known)}"
