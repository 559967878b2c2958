"""Labelled periods inform the later ones. docs/late-labels.md has the model and its measurements."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache

from sjs_opt.monitor.batch import Batch
from sjs_opt.monitor.cut import Place
from sjs_opt.monitor.estimation import Estimator, Piece
from sjs_opt.monitor.forecast import LESSONS, MISSES, Past, forecast, lesson_weights
from sjs_opt.monitor.lessons import Lesson
from sjs_opt.monitor.period import Part, Period, with_parts


def informed(periods: Sequence[Period], estimator: Estimator, batch_of: Callable[[Place], Batch]) -> list[Period]:
    """The periods in order, each with what the earlier ones show. One whose past is as before stays as it is."""

    @lru_cache(maxsize=1)
    def pieces(place: Place) -> dict[str | None, Piece]:
        return estimator.pieces(place, batch_of(place))

    @cache
    def lessons(at: int) -> dict[str | None, Lesson]:
        found = {}
        for name, part in periods[at].parts.items():
            if part.observed is not None:
                piece = pieces(periods[at].place)[name]
                scorecard = piece.reference.judge.scorecard
                found[name] = Lesson.of(
                    piece.rows, piece.labelled, part.labelled_rows, part.observed, scorecard, part.rows
                )
        return found

    def revised(period: Period, name: str | None, window: list[int]) -> Part:
        part, earlier = period.parts[name], [k for k in window[-MISSES:] if _teaches(past[k].parts.get(name))]
        if not (recent := [k for k in earlier if k in window[-LESSONS:]]):
            return replace(part, ahead=part.blind, figures=part.alone, foreseen=None)
        weights, piece = lesson_weights([past[k].parts[name] for k in recent]), pieces(period.place)[name]
        scorecard = piece.reference.judge.scorecard
        lesson, delay = Lesson.mean([lessons(k)[name] for k in recent], weights), _since(past[recent[-1]], period)
        teachers = [past[k].parts[name] for k in earlier]
        known = Past(teachers, weights, delay, *lesson.values(piece.rows, scorecard, part.rows))
        return forecast(part, known, scorecard, estimator.reference.options.level)

    past = list(periods)  # revised in turn
    # A miss rests on the lessons before it, so no period beyond these has any say.
    latest: deque[int] = deque(maxlen=MISSES + LESSONS)
    for at, period in enumerate(periods):
        window = list(latest) if _in_stream(period) else []
        learnt_from = ",".join(f"{past[k].made_from}-{_since(past[k], period)}" for k in window)
        if learnt_from != period.learnt_from and not period.frozen:
            parts = {name: revised(period, name, window) for name in period.parts}
            past[at] = replace(with_parts(period, parts, estimator.subjects), learnt_from=learnt_from)
        if _in_stream(period) and _teaches(period.whole) and not period.frozen:
            latest.append(at)
    return past


def _in_stream(period: Period) -> bool:
    """A value of `by` that the source has too marks a segment, not a time."""
    return period.whole is not None and period.whole.basis is None and period.place.number is not None


def _since(earlier: Period, later: Period) -> int:
    return (later.place.number or 0) - (earlier.place.number or 0)


def _teaches(part: Part | None) -> bool:
    return part is not None and part.observed is not None
