"""The alerts of one estimate, as the command prints them."""

from contextlib import suppress
from typing import Any

from sjs_opt.errors import InputError
from sjs_opt.monitor.period import POWER
from sjs_opt.monitor.rules import CLEAR, FIRED, UNDECIDED, Alert, judge_alerts, parse_alerts
from sjs_opt.monitor.subjects import rows_of
from sjs_opt.report.findings import plain
from sjs_opt.report.text import number, wrapped
from sjs_opt.result import Result

_VERDICTS = {FIRED: "fired", UNDECIDED: "is undecided", CLEAR: "is clear"}


def verdicts(rules: list[str] | None, result: Result) -> list[dict[str, Any]]:
    """For each rule, in JSON's types: alert, state, estimate, lower, upper and labels_needed; perhaps a segment."""
    if rules is None:
        return []
    findings = result.findings
    alerts = parse_alerts(rules, list(rows_of(findings)), findings.positive, not findings.segments.empty)
    states = judge_alerts(rules, findings).to_dict("records")
    return [
        plain(state | {"labels_needed": _labels_needed(alert, state, result)})
        for alert, state in zip(alerts, states, strict=True)
    ]


def _labels_needed(alert: Alert, state: dict[str, Any], result: Result) -> int | None:
    if state["state"] == UNDECIDED and not alert.of_segments:
        with suppress(InputError):  # not every figure can be a goal, and the estimate may lie on the threshold
            return result.labels_needed(alert.subject.text, abs(state["estimate"] - alert.threshold) / POWER)
    return None


def sentence(verdict: dict[str, Any]) -> str:
    figure = "there is no interval"
    if None not in (values := [verdict[part] for part in ("estimate", "lower", "upper")]):
        figure = "{} ({} to {})".format(*map(number, values))
    if segment := verdict.get("segment"):
        figure += f" in {segment}"
    needed = verdict["labels_needed"]
    advice = f" About {needed:,} labels from `sjs-opt choose` may settle it." if needed else ""
    return wrapped(f"The alert {verdict['alert']} {_VERDICTS[verdict['state']]}: {figure}.{advice}")
