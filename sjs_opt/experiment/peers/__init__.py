"""Other ways to answer the same question, with the signature of `estimate()`, so that a config can call them."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from sjs_opt.arrays import Floats, normalised, ratio
from sjs_opt.errors import InputError
from sjs_opt.estimator import ShiftEstimator
from sjs_opt.experiment.peers.learners import calibrated, target_odds
from sjs_opt.simulate import Pair

Answer = dict[str, Any]


def source_figures(source: pd.DataFrame, target: pd.DataFrame, *, seed: int = 0, **roles: Any) -> Answer:
    """Assume that nothing changed."""
    return _reweighted(_labelled(source, **roles), np.ones(len(source)))


def calibrated_scores(
    source: pd.DataFrame, target: pd.DataFrame, *, calibration: str = "logistic", seed: int = 0, **roles: Any
) -> Answer:
    """Calibrate the model's scores on the source, and take them for the target's posteriors: the idea of CBPE."""
    pair = _labelled(source, **roles)
    return _expected(pair, target, calibrated(pair, target, calibration))


def pape(
    source: pd.DataFrame, target: pd.DataFrame, *, calibration: str = "logistic", seed: int = 0, **roles: Any
) -> Answer:
    """PAPE (arXiv:2401.08348): as `calibrated_scores`, with the source's rows weighted to look like the target's."""
    pair = _labelled(source, **roles)
    return _expected(pair, target, calibrated(pair, target, calibration, target_odds(pair, target, seed)))


def domain_classifier(source: pd.DataFrame, target: pd.DataFrame, *, seed: int = 0, **roles: Any) -> Answer:
    """Covariate weighting: the source's figures, with its rows weighted to look like the target's."""
    pair = _labelled(source, **roles)
    return _reweighted(pair, target_odds(pair, target, seed))


def quapy(
    source: pd.DataFrame, target: pd.DataFrame, *, quantifier: str = "EMQ", seed: int = 0, **roles: Any
) -> Answer:
    """One of QuaPy's aggregative quantifiers, on a logistic recalibration of the model's scores.

    QuaPy gives priors alone, so the metrics are those of the source with its classes reweighted to them.
    """
    pair = _labelled(source, **roles)
    if not pair.proba:
        raise InputError("QuaPy's quantifiers are run on the model's scores. Give the scenario proba or train_rows.")
    labels = pd.Index(pair.classes).get_indexer(pair.labels)
    model = getattr(quantifiers(), quantifier)(LogisticRegression(max_iter=1000))
    logs = [np.log(pair.scores(table).clip(1e-6)) for table in (source, target)]
    priors = np.zeros(len(pair.classes))
    priors[np.unique(labels)] = model.fit(logs[0], labels).predict(logs[1])
    return _reweighted(pair, ratio(priors, np.bincount(labels, minlength=len(priors)) / len(labels))[labels])


def labels_alone(source: pd.DataFrame, target: pd.DataFrame, *, seed: int = 0, **options: Any) -> Answer:
    """Count the target's labelled rows and nothing else."""
    return _rectified(source, target, powered=False, **options)


def ppi(source: pd.DataFrame, target: pd.DataFrame, *, seed: int = 0, **options: Any) -> Answer:
    """PPI++ (Angelopoulos, Duchi and Zrnic, arXiv:2311.01453), with the calibrated scores as its predictions."""
    return _rectified(source, target, powered=True, **options)


def last_period(source: pd.DataFrame, target: pd.DataFrame, *, history: list[pd.DataFrame], **options: Any) -> Answer:
    """The figures of the last period whose labels have arrived."""
    return source_figures(history[-1], target, **options)


def recalibrated(
    source: pd.DataFrame, target: pd.DataFrame, *, history: list[pd.DataFrame], pooled: bool = False, **options: Any
) -> Answer:
    """`calibrated_scores`, calibrated on the last labelled period or, if `pooled`, on all of them."""
    return calibrated_scores(pd.concat(history if pooled else history[-1:], ignore_index=True), target, **options)


def recent_pape(source: pd.DataFrame, target: pd.DataFrame, *, history: list[pd.DataFrame], **options: Any) -> Answer:
    """`pape`, with the last labelled period as its source."""
    return pape(history[-1], target, **options)


def monitor(source: pd.DataFrame, target: pd.DataFrame, *, history: list[pd.DataFrame], **options: Any) -> Answer:
    """The default monitor's last period, once the labels of those before it have arrived."""
    days = pd.date_range("2000-01-01", periods=len(history) + 1)
    periods = (rows.assign(**{"day seen": day}) for rows, day in zip([*history, target], days, strict=True))
    estimator = ShiftEstimator(use_target_labels=True, **options).fit(source)
    monitoring = estimator.monitor(pd.concat(periods, ignore_index=True), time="day seen", every="day").to_dict()
    if error := (last := monitoring["periods"][-1])["error"]:
        raise InputError(error)
    return {"level": monitoring["level"]} | {key: last[key] for key in ("priors", "metrics", "shift", "diagnostics")}


def quantifiers() -> Any:
    """QuaPy's module of aggregative quantifiers."""
    try:
        from quapy.method import aggregative
    except ImportError:
        raise InputError("QuaPy comes with an extra. Run: pip install 'sjs-opt[experiments]'") from None
    return aggregative


def _labelled(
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


def _rectified(
    source: pd.DataFrame,
    target: pd.DataFrame,
    powered: bool,
    use_target_labels: bool = False,
    label_chance: str | None = None,
    **roles: Any,
) -> Answer:
    """A slope times the mean prediction, plus the labelled rows' mean residual, each weighted by its inverse chance.

    The target's own rows are the population, so the variance vanishes as all of them are labelled.
    """
    if not use_target_labels:
        raise InputError("This method needs target labels. Set target_labels in its section.")
    pair = _labelled(source, **roles)
    known = target[roles["label"]].notna().to_numpy()
    chances = target[label_chance].to_numpy()[known] if label_chance else np.full(known.sum(), known.mean())
    labels = target[pair.label][known]
    shares = normalised(1 / chances)
    classes = list(dict.fromkeys([*pair.classes, *labels]))
    values = (labels.to_numpy()[:, None] == np.array(classes, object)).astype(float)
    guesses = calibrated(pair, target, "logistic") if powered else np.zeros((len(target), len(classes)))
    if pair.proba:  # a last column for being predicted rightly
        predicted = np.eye(len(classes))[pair.scores(target).argmax(axis=1)]
        values = np.column_stack([values, (values * predicted[known]).sum(axis=1)])
        guesses = np.column_stack([guesses, (guesses * predicted).sum(axis=1)])

    centred = values - shares @ values
    guessed = guesses[known] - shares @ guesses[known]
    slopes = ratio(shares @ (centred * guessed), guesses.var(axis=0)).clip(0, 1)
    means = (shares @ values + slopes * (guesses.mean(axis=0) - shares @ guesses[known])).clip(0, 1)
    means[: len(classes)] = normalised(means[: len(classes)])
    variances = (shares**2 * (1 - chances)) @ (centred - slopes * guessed) ** 2
    entries = [_wilson(*moments, shares**2 @ (1 - chances)) for moments in zip(means, variances, strict=True)]
    metrics = pair.measure(target[known], labels, shares) | ({"accuracy": entries[-1]} if pair.proba else {})
    return {"priors": dict(zip(classes, entries, strict=False)), "metrics": metrics}


def _wilson(share: float, variance: float, per_row: float) -> dict[str, float]:
    """Wilson's 95% interval at the rows that `variance` is worth. The published normal one fails for rare classes."""
    spread = norm.ppf(0.975) ** 2 * (variance / (share * (1 - share)) if 1e-9 < share < 1 - 1e-9 else per_row)
    centre = share + spread / 2
    reach = np.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return {"estimate": share, "lower": (centre - reach) / (1 + spread), "upper": (centre + reach) / (1 + spread)}
