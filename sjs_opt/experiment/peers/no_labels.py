"""Baselines that use no label of the target."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from sjs_opt.arrays import Floats, ratio
from sjs_opt.errors import InputError
from sjs_opt.experiment.peers.learners import calibrated, target_odds
from sjs_opt.simulate import Pair

Answer = dict[str, Any]


def source_figures(source: pd.DataFrame, target: pd.DataFrame, *, seed: int = 0, **roles: Any) -> Answer:
    """Assume that nothing changed."""
    return _reweighted(as_pair(source, **roles), np.ones(len(source)))


def calibrated_scores(
    source: pd.DataFrame, target: pd.DataFrame, *, calibration: str = "logistic", seed: int = 0, **roles: Any
) -> Answer:
    """Calibrate the model's scores on the source, and take them for the target's posteriors: the idea of CBPE."""
    pair = as_pair(source, **roles)
    return _expected(pair, target, calibrated(pair, target, calibration))


def pape(
    source: pd.DataFrame, target: pd.DataFrame, *, calibration: str = "logistic", seed: int = 0, **roles: Any
) -> Answer:
    """PAPE (arXiv:2401.08348): as `calibrated_scores`, with the source's rows weighted to look like the target's."""
    pair = as_pair(source, **roles)
    return _expected(pair, target, calibrated(pair, target, calibration, target_odds(pair, target, seed)))


def domain_classifier(source: pd.DataFrame, target: pd.DataFrame, *, seed: int = 0, **roles: Any) -> Answer:
    """Covariate weighting: the source's figures, with its rows weighted to look like the target's."""
    pair = as_pair(source, **roles)
    return _reweighted(pair, target_odds(pair, target, seed))


def quapy(
    source: pd.DataFrame, target: pd.DataFrame, *, quantifier: str = "EMQ", seed: int = 0, **roles: Any
) -> Answer:
    """One of QuaPy's aggregative quantifiers, on a logistic recalibration of the model's scores.

    QuaPy gives priors alone, so the metrics are those of the source with its classes reweighted to them.
    """
    pair = as_pair(source, **roles)
    if not pair.proba:
        raise InputError("QuaPy's quantifiers are run on the model's scores. Give the scenario proba or train_rows.")
    labels = pd.Index(pair.classes).get_indexer(pair.labels)
    model = getattr(quantifiers(), quantifier)(LogisticRegression(max_iter=1000))
    logs = [np.log(pair.scores(table).clip(1e-6)) for table in (source, target)]
    priors = np.zeros(len(pair.classes))
    priors[np.unique(labels)] = model.fit(logs[0], labels).predict(logs[1])
    return _reweighted(pair, ratio(priors, np.bincount(labels, minlength=len(priors)) / len(labels))[labels])


def constant_band(
    source: pd.DataFrame, target: pd.DataFrame, *, half_width: float = 0.1, seed: int = 0, **roles: Any
) -> Answer:
    """`calibrated_scores`, with the same reach to each side of every figure: the simplest interval there is."""

    def band(value: float) -> dict[str, float]:
        return {"estimate": value, "lower": max(value - half_width, 0), "upper": min(value + half_width, 1)}

    answer = calibrated_scores(source, target, **roles)
    priors = {name: band(value) for name, value in answer["priors"].items()}
    return {"priors": priors, "metrics": {"accuracy": band(answer["metrics"]["accuracy"])}}


def atc(source: pd.DataFrame, target: pd.DataFrame, *, seed: int = 0, **roles: Any) -> Answer:
    """Average thresholded confidence (Garg et al., arXiv:2201.04234), which estimates accuracy alone.

    It is the target's share of rows whose top score passes the threshold that gives the source its accuracy.
    """
    pair = as_pair(source, **roles)
    if not pair.proba:
        raise InputError("This method needs the model's scores. Give the scenario proba or train_rows.")
    before, after = (pair.scores(table).max(axis=1) for table in (source, target))
    accuracy = pair.metrics["accuracy"]
    threshold = np.quantile(before, 1 - accuracy, method="inverted_cdf")
    # Rows right at the threshold count in the part that makes the source's figure exact.
    part = ratio(accuracy - np.mean(before > threshold), np.mean(before == threshold))
    return {"metrics": {"accuracy": float(np.mean(after > threshold) + part * np.mean(after == threshold))}}


def quantifiers() -> Any:
    """QuaPy's module of aggregative quantifiers."""
    try:
        from quapy.method import aggregative
    except ImportError:
        raise InputError("QuaPy comes with an extra. Run: pip install 'sjs-opt[experiments]'") from None
    return aggregative


def as_pair(
    table: pd.DataFrame,
    label: str,
    proba: dict[Hashable, str] | None = None,
    positive: Hashable | None = None,
    weight: str | None = None,
) -> Pair:
    """The table as its own target, for its priors and metrics."""
    if weight:
        raise InputError("The baselines need tables of single rows, not exact laws.")
    return Pair(table, table.drop(columns=label), table[label], label, proba, positive)


def _reweighted(pair: Pair, weights: Floats) -> Answer:
    priors = {name: np.average(pair.labels == name, weights=weights) for name in pair.classes}
    return {"priors": priors, "metrics": pair.measure(pair.source, pair.labels, weights)}


def _expected(pair: Pair, target: pd.DataFrame, posteriors: Floats) -> Answer:
    """The target's figures if each row is in each class with these probabilities."""
    rows, classes = np.divmod(np.arange(posteriors.size), len(pair.classes))
    return {
        "priors": dict(zip(pair.classes, posteriors.mean(axis=0), strict=True)),
        "metrics": pair.measure(target.iloc[rows], pd.Series(pair.classes).iloc[classes], posteriors.ravel()),
        "posteriors": pd.DataFrame(posteriors, target.index, pair.classes),
    }
