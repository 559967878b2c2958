"""Other ways to answer the same question, with the signature of `estimate()`, so that a config can call them."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from sjs_opt.arrays import Floats, ratio
from sjs_opt.errors import InputError
from sjs_opt.simulate import Pair

Answer = dict[str, Any]


def source_figures(source: pd.DataFrame, target: pd.DataFrame, *, seed: int = 0, **roles: Any) -> Answer:
    """Assume that nothing changed."""
    return _reweighted(_labelled(source, **roles), np.ones(len(source)))


def domain_classifier(source: pd.DataFrame, target: pd.DataFrame, *, seed: int = 0, **roles: Any) -> Answer:
    """Covariate weighting: a source row's weight is a boosting model's cross-fitted odds that it is a target row."""
    pair = _labelled(source, **roles)
    both = pd.concat([source[pair.features], target[pair.features]], ignore_index=True)
    text = [not pd.api.types.is_numeric_dtype(both[name]) for name in both]
    columns = [
        pd.Index(both[name].value_counts().index[:250]).get_indexer(both[name]) if is_text else both[name].astype(float)
        for name, is_text in zip(both, text, strict=True)
    ]
    model = HistGradientBoostingClassifier(
        max_iter=40,
        max_leaf_nodes=8,
        min_samples_leaf=50,
        categorical_features=text,
        early_stopping=False,
        random_state=seed,
    )
    is_target = np.arange(len(both)) >= len(source)
    folds = StratifiedKFold(3, shuffle=True, random_state=seed)
    chances = cross_val_predict(model, np.column_stack(columns), is_target, cv=folds, method="predict_proba")
    return _reweighted(pair, chances[~is_target, 1] / chances[~is_target, 0])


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


def labels_alone(
    source: pd.DataFrame, target: pd.DataFrame, *, use_target_labels: bool = False, seed: int = 0, **roles: Any
) -> Answer:
    """Count the target's labelled rows and nothing else, with Wilson's 95% intervals."""
    if not use_target_labels:
        raise InputError("This method needs target labels. Set target_labels in its section.")
    pair = _labelled(target[target[roles["label"]].notna()], **roles)

    def with_interval(share: float) -> dict[str, float]:
        lower, upper = binomtest(round(share * len(pair.labels)), len(pair.labels)).proportion_ci(method="wilson")
        return {"estimate": share, "lower": lower, "upper": upper}

    shares = dict.fromkeys(map(str, source[pair.label].unique()), 0.0) | pair.priors
    metrics = {name: with_interval(value) if name == "accuracy" else value for name, value in pair.metrics.items()}
    return {"priors": {name: with_interval(share) for name, share in shares.items()}, "metrics": metrics}


def quantifiers() -> Any:
    """QuaPy's module of aggregative quantifiers."""
    try:
        from quapy.method import aggregative
    except ImportError:
        raise InputError("QuaPy comes with an extra. Run: pip install 'sjs-opt[experiments]'") from None
    return aggregative


def _labelled(
    table: pd.DataFrame, label: str, proba: dict[Hashable, str] | None = None, positive: Hashable | None = None
) -> Pair:
    """The table as its own target, for its priors and metrics."""
    return Pair(table, table.drop(columns=label), table[label], label, proba, positive)


def _reweighted(pair: Pair, weights: Floats) -> Answer:
    priors = {name: np.average(pair.labels == name, weights=weights) for name in pair.classes}
    return {"priors": priors, "metrics": pair.measure(pair.source, pair.labels, weights)}
