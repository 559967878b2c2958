"""Read alerts such as `accuracy<0.8`, `prior:yes>source+5%` or `segment:recall<0.5 for 3`."""

import re
from collections.abc import Iterable, Sequence

from sjs_opt.errors import InputError, suggestion
from sjs_opt.inference.findings.alerts import Alert
from sjs_opt.inference.findings.subjects import Subject
from sjs_opt.inference.quantities.metrics import METRICS
from sjs_opt.tables.spelling import match

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_ALERT = re.compile(
    rf"""(?P<figure>.+?) (?P<comparison>[<>]=?) \s*
    (?: (?P<source>source) (?:\s* (?P<offset>[+-] \s* {_NUMBER}))? | (?P<number>[+-]? {_NUMBER}) )
    (?: (?<=[\d.]) \s* (?P<percent>%))?
    (?: \s+ for \s+ (?P<periods>\d{{1,4}}))?""",
    re.IGNORECASE | re.VERBOSE,
)
_BY_CLASS = ("precision", "recall", "specificity")
_NEEDS = {
    **dict.fromkeys([*METRICS, "specificity", "confusion"], "the model's probabilities, in `proba` (--proba)"),
    "value": "`payoffs`, and the model's probabilities or predictions",
    "lead": "`challengers`",
}

Rules = str | Iterable[str] | None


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
            f"Cannot read the alert {text!r}. Write it as 'accuracy<0.8', 'prior:{classes[-1]}>30%', "
            "'accuracy<source-0.05' or 'accuracy<0.8 for 3'. In a shell, put it in quotes."
        )
    written, of_segments = re.subn(r"(?i)^segment *: *", "", found["figure"].strip())
    word, _, rest = (part.strip() for part in written.partition(":"))
    word = _metric(word)
    subject = next((meant for meant in _readings(word, rest, classes, positive) if meant in subjects), None)
    if subject is None:
        raise InputError(f"The alert {text!r} {_why_not(written, word, rest, subjects)}")
    from_source = bool(found["source"])
    number = float("".join((found["number"] or found["offset"] or "0").split()))
    threshold = round(number / (100 if found["percent"] else 1), 15)
    least = -1 if from_source or subject.quantity == "comparison" else 0
    if subject.is_share and not least <= threshold <= 1:
        side = "above 1" if threshold > 1 else f"below {least}"
        raise InputError(f"The threshold of the alert {text!r} is {side}. Write a share, such as 0.8 or 80%.")
    if (periods := int(found["periods"] or 1)) < 1:
        raise InputError(f"The alert {text!r} asks for no period. Write 'for 2' or more, or leave it out.")
    relative = from_source and bool(found["percent"]) and not subject.is_share
    return Alert(text, subject, found["comparison"], threshold, bool(of_segments), from_source, relative, periods)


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
    of_class = Subject.prior(name) if word == "prior" else Subject("by_class", (name, word))
    return [of_class] if rest else [Subject.metric(word), of_class]


def _metric(word: str) -> str:
    return word.lower().replace(" ", "_")


def _why_not(written: str, word: str, rest: str, subjects: Sequence[Subject]) -> str:
    kinds = {subject.quantity for subject in subjects}
    known = [subject.text for subject in subjects]
    alike = [text for text in known if text.partition(":")[0] == word]
    by_class = word in ("confusion", "specificity") or (word in _BY_CLASS and rest)
    if by_class and "metric" in kinds and "by_class" not in kinds:
        return "needs the figures by class, which are left out with this many classes. Watch a mean, such as 'recall'."
    if word in _NEEDS and not alike:
        return f"needs {_NEEDS[word]}."
    return f"names no metric or class. {suggestion(written, alike or known)}"
