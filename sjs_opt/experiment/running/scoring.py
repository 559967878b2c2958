"""The one scorer: a method only answers, and this compares the answer with the hidden truth."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from sjs_opt.errors import InputError
from sjs_opt.experiment.measures import MEASURES
from sjs_opt.experiment.running.misfit import Misfits
from sjs_opt.experiment.running.segments import true_segments
from sjs_opt.simulate import Pair

SUM_TOLERANCE = 0.02  # priors may have been rounded
ABOUT_THE_ANSWER = ("format", "level", "label", "positive")
SELF_REPORTED = ("solver_used", "gap", "certified", "seconds", "solver_seconds", "spent_seconds")


def score(answer: Any, pair: Pair, misfits: Misfits | None, segments: bool = False) -> dict[str, Any]:
    """The measures of a result of `estimate()`, or of a mapping in the shape of its `to_dict()`."""
    told = answer if isinstance(answer, Mapping) else answer.to_dict()
    if "priors" not in told and not told.get("metrics"):
        raise InputError('A method must return a result of estimate(), or a dict with "priors": {class: share}.')
    level = told.get("level", 0.95)
    row = _figures(told, pair, pair.priors, pair.metrics, level)
    if pair.proba and row.get("answered"):
        row |= _gains(answer.get("posteriors") if answer is told else answer.posteriors, pair)
    if segments:
        row |= _segments(told.get("segments", []), pair, level)
    return row | _shift(told.get("shift", {}), pair, misfits) | _solver(told.get("diagnostics", {})) | _further(told)


def _figures(
    told: Mapping[str, Any], pair: Pair, true_priors: dict[str, float], true_metrics: dict[str, float], level: float
) -> dict[str, Any]:
    row: dict[str, Any] = {}
    if "priors" in told:
        priors = _checked_priors(told["priors"], pair)
        entries = [priors.get(name, {"estimate": 0.0}) for name in true_priors]
        truths = list(true_priors.values())
        error = sum(_error(entry, truth) for entry, truth in zip(entries, truths, strict=True))
        error += sum(_error(entry, 0.0) for name, entry in priors.items() if name not in true_priors)
        row |= {"answered": int(np.isfinite(error)), "prior_error": error / 2}
        row |= _intervals("prior", entries, truths, level)
        if "identified" in entries[0]:
            row["identified"] = int(all(entry.get("identified", False) for entry in entries))
    metrics = {name: _entry(value) for name, value in told.get("metrics", {}).items() if name in true_metrics}
    if "accuracy" in metrics:
        row["accuracy_error"] = _error(metrics["accuracy"], true_metrics["accuracy"])
        row |= _intervals("accuracy", [metrics["accuracy"]], [true_metrics["accuracy"]], level)
    if "roc_auc" in metrics:
        row["auc_error"] = _error(metrics["roc_auc"], true_metrics["roc_auc"])
    return row


def _checked_priors(given: Mapping[Any, Any], pair: Pair) -> dict[str, Mapping[str, Any]]:
    priors = {str(name): _entry(value) for name, value in given.items()}
    if absent := set(map(str, pair.source[pair.label].unique())) - set(priors):
        raise InputError(f"The method's priors lack the class {min(absent)!r}. Give a share for every class.")
    total = np.sum(np.array([entry["estimate"] for entry in priors.values()], dtype=float))
    if abs(total - 1) > SUM_TOLERANCE:
        raise InputError(f"The method's priors sum to {total:.3g}, not to one. Scale them, or give None for no answer.")
    return priors


def _segments(listed: list[Mapping[str, Any]], pair: Pair, level: float) -> dict[str, float]:
    """The measures' means over the segments. A segment without an estimate leaves the whole run without them."""
    told: dict[str, dict[str, dict[str, Any]]] = {}
    for entry in listed:
        figures = told.setdefault(str(entry["segment"]), {"priors": {}, "metrics": {}})
        figures["priors" if entry["quantity"] == "prior" else "metrics"][entry["name"]] = entry
    rows = []
    for name, priors, metrics in true_segments(pair):
        if name not in told:
            raise InputError(f'The method gave no figures for the segment {name!r}. List them under "segments".')
        rows.append(_figures(told[name], pair, priors, metrics, level))
    means = pd.DataFrame(rows).mean(skipna=False).add_prefix("segment_")
    return {name: mean for name, mean in means.items() if name in MEASURES}


def _solver(diagnostics: Mapping[str, Any]) -> dict[str, Any]:
    """Another solver takes over where the one that was asked for fails."""
    return (
        {"solver_used": diagnostics["solver"], "gap": diagnostics["optimality_gap"]} if "solver" in diagnostics else {}
    )


def _further(told: Mapping[str, Any]) -> dict[str, Any]:
    """A method's other numbers, and the solver that it names."""
    further = {
        name: value
        for name, value in told.items()
        if (isinstance(value, Real | np.bool_) and name not in ABOUT_THE_ANSWER) or name == "solver_used"
    }
    if taken := [name for name in further if name in MEASURES and name not in SELF_REPORTED]:
        raise InputError(f"{taken[0]!r} is a measure that the scorer computes. Give the method's number another name.")
    return further


def _entry(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {"estimate": value}


def _error(entry: Mapping[str, Any], truth: float) -> float:
    return np.nan if entry["estimate"] is None else 100 * abs(entry["estimate"] - truth)


def _intervals(name: str, entries: list[Mapping[str, Any]], truths: list[float], level: float) -> dict[str, float]:
    """Coverage, half-width and the interval score of Gneiting and Raftery (2007). A refusal has none of them."""
    if all(entry.get("lower") is None for entry in entries) or np.isnan([_error(entry, 0) for entry in entries]).any():
        return {}
    lower, upper = (
        np.array([entry.get(end, entry["estimate"]) for entry in entries], float) for end in ("lower", "upper")
    )
    outside = np.maximum(lower - truths, 0) + np.maximum(truths - upper, 0)
    return {
        f"{name}_covered": np.mean(outside <= 1e-9),
        f"{name}_half_width": 50 * np.mean(upper - lower),
        f"{name}_interval_score": 100 * np.mean(upper - lower + 2 / (1 - level) * outside),
    }


def _gains(posteriors: pd.DataFrame | None, pair: Pair) -> dict[str, float]:
    """How much better corrected posteriors predict the target's labels than the model's own scores."""
    if posteriors is None:
        return {}
    corrected = posteriors.rename(columns=str).reindex(columns=list(pair.priors), fill_value=0.0).to_numpy(float)
    if np.isnan(corrected).any():
        return {}
    truth = pd.Index(pair.classes).get_indexer(pair.labels)
    loss = np.average(-np.log(corrected[np.arange(len(truth)), truth].clip(1e-15)), weights=pair.counts)
    accuracy = np.average(corrected.argmax(axis=1) == truth, weights=pair.counts)
    return {
        "log_loss_gain": pair.metrics["log_loss"] - loss,
        "accuracy_gain": 100 * (accuracy - pair.metrics["accuracy"]),
    }


def _shift(shift: Mapping[str, Any], pair: Pair, misfits: Misfits | None) -> dict[str, Any]:
    row: dict[str, Any] = {}
    if "kind" in shift:
        row["found_kind"] = shift["kind"]
        if pair.kind not in ("natural", "factorizable"):
            row["right_kind"] = int(shift["kind"] == pair.kind)
    if "features" in shift:
        found = frozenset(shift["features"])
        row["found_features"] = " ".join(sorted(found))
        if pair.sparse:
            row["right_features"] = int(found == set(pair.shifted))
        if misfits and found <= set(pair.features):
            row |= misfits.judge(found)
    return row
