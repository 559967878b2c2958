"""The two models that the baselines fit. They use scikit-learn alone, and none of the package's own fitting."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from sjs_opt.arrays import Floats, normalised
from sjs_opt.errors import InputError, suggestion
from sjs_opt.simulate import Pair

CALIBRATIONS = ("logistic", "isotonic")


def calibrated(pair: Pair, target: pd.DataFrame, calibration: str, weights: Floats | None = None) -> Floats:
    """The target's scores, calibrated on the pair's labelled rows: (rows, classes)."""
    if calibration not in CALIBRATIONS:
        raise InputError(f"Unknown calibration {calibration!r}. {suggestion(calibration, CALIBRATIONS)}")
    if not pair.proba:
        raise InputError("This method needs the model's scores. Give the scenario proba or train_rows.")
    fitted = pair.scores(pair.source)
    wanted = pair.scores(target)
    labels = pd.Index(pair.classes).get_indexer(pair.labels)
    present = np.unique(labels)
    posteriors = np.zeros(wanted.shape)
    if calibration == "isotonic" or len(present) == 1:
        for k in present:
            curve = IsotonicRegression(y_min=1e-6, out_of_bounds="clip").fit(fitted[:, k], labels == k, weights)
            posteriors[:, k] = curve.predict(wanted[:, k])
    else:
        # Newton's steps meet the optimum, where the mean posterior on the labelled rows is their class shares.
        model = LogisticRegression(solver="newton-cg", tol=1e-6).fit(np.log(fitted.clip(1e-6)), labels, weights)
        posteriors[:, present] = model.predict_proba(np.log(wanted.clip(1e-6)))
    return normalised(posteriors)


def target_odds(pair: Pair, target: pd.DataFrame, seed: int) -> Floats:
    """For each source row, a boosting model's cross-fitted odds that it is a target row, scaled to a mean of one."""
    rows = pd.concat([pair.source[pair.features], target[pair.features]], ignore_index=True)
    text = [not pd.api.types.is_numeric_dtype(rows[name]) for name in rows]
    columns = [
        pd.Index(rows[name].value_counts().index[:250]).get_indexer(rows[name]) if is_text else rows[name].astype(float)
        for name, is_text in zip(rows, text, strict=True)
    ]
    model = HistGradientBoostingClassifier(
        max_iter=40,
        max_leaf_nodes=8,
        min_samples_leaf=50,
        categorical_features=text,
        early_stopping=False,
        random_state=seed,
    )
    is_target = np.arange(len(rows)) >= len(pair.source)
    folds = StratifiedKFold(3, shuffle=True, random_state=seed)
    chances = cross_val_predict(model, np.column_stack(columns), is_target, cv=folds, method="predict_proba")
    odds = chances[~is_target, 1] / chances[~is_target, 0]
    return odds / odds.mean()
