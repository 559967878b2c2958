"""A scikit-learn classifier that corrects another for the shift to an unlabelled target."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.utils import Tags, _safe_indexing, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from sjs_opt.arrays import Floats
from sjs_opt.errors import InputError
from sjs_opt.estimator import ShiftEstimator, awaiting_target

LABEL = "(label)"
_OWN_OPTIONS = ("label", "proba", "prediction", "classifier", "weight", "use_target_labels", "shifted", "seed")


class ShiftAdaptedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Learns the shift from unlabelled target rows and predicts with corrected posteriors. See docs/adapt.md.

    - `estimator`: any classifier or pipeline; logistic regression by default. It is cloned and fitted. Wrap a fitted
      model in `sklearn.frozen.FrozenEstimator`, and give `fit` rows that it was not trained on.
    - `cv`: the number of folds, or a splitter, that gives each source row a score from a model that never saw it.
    - `shifted`, `seed`: as in `sjs_opt.estimate`. `options` is a dictionary of its other options.
    - `unlabelled`: a value of `y`, such as -1, that marks a row of `X` as the target's.

    Once adapted, `result_` is the estimate of the shift. Until then it is None, and nothing is corrected.
    """

    __metadata_request__fit = {"X_target": True}  # noqa: RUF012

    def __init__(
        self,
        estimator: Any = None,
        *,
        cv: Any = 5,
        shifted: Any = "auto",
        unlabelled: Any = None,
        options: dict[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.shifted = shifted
        self.unlabelled = unlabelled
        self.options = options
        self.seed = seed

    def fit(self, X: Any, y: Any, X_target: Any = None) -> "ShiftAdaptedClassifier":
        """Fit on the labelled rows, and adapt to `X_target` or to the rows marked `unlabelled`, if there are any."""
        if taken := [name for name in _OWN_OPTIONS if name in (self.options or {})]:
            raise InputError(f"`options` cannot hold {taken[0]!r}, which this classifier settles itself. Leave it out.")
        validate_data(self, X, y, skip_check_array=True)
        X, y = indexable(X, column_or_1d(y, warn=True))
        if self.unlabelled is not None:
            X, y, X_target = self._split(X, y, X_target)
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        if X_target is not None and hasattr(X, "columns") != hasattr(X_target, "columns"):
            raise InputError(
                "Only one of X and X_target has named columns. Give both in the same form. In a Pipeline, X_target "
                "must pass through the earlier steps too: set the pipeline's transform_input=['X_target']."
            )
        self.estimator_ = clone(self._model()).fit(X, y)
        self.classes_ = np.asarray(self.estimator_.classes_)
        self._source = self._table(X, self._held_out_scores(X, y)).assign(**{LABEL: y})
        self._shift: ShiftEstimator | None = None
        self.result_: Any = None
        return self if X_target is None else self.adapt(X_target)

    def adapt(self, X_target: Any) -> "ShiftAdaptedClassifier":
        """Learn the shift to these rows, in place of any earlier one. The model is not fitted again."""
        target = self._table(X_target, self._scores(X_target))
        if self._shift is None:
            proba = dict(zip(self.classes_.tolist(), self._score_columns(), strict=True))
            own = {"proba": proba, "shifted": self.shifted, "seed": self.seed}
            self._shift = awaiting_target(self._source, LABEL, **own, **(self.options or {}))
        self.result_ = self._shift.estimate(target)
        if not self.result_.priors["identified"].all():
            warnings.warn(
                "The shift is not identified, so the correction is a guess. `result_.warnings` says why.", stacklevel=2
            )
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Class probabilities for rows from the target's population, in the order of `classes_`."""
        scores = self._scores(X)
        if self.result_ is None:
            return scores
        posteriors = self.result_.correct(self._table(X, scores))
        return posteriors.reindex(columns=self.classes_, fill_value=0.0).to_numpy()

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._model()).input_tags
        tags.input_tags.pairwise = False
        return tags

    def _model(self) -> Any:
        return LogisticRegression() if self.estimator is None else self.estimator

    def _split(self, X: Any, y: np.ndarray, X_target: Any) -> tuple[Any, np.ndarray, Any]:
        # NumPy turns -1 into "-1" among text labels.
        marker = str(self.unlabelled) if y.dtype.kind == "U" else self.unlabelled
        marked = pd.isna(y) if pd.isna(self.unlabelled) else y == marker
        if not marked.any():
            return X, y, X_target
        if X_target is not None:
            raise InputError("Give the target either as X_target or as rows marked `unlabelled`, not both.")
        source, target = (_safe_indexing(X, np.flatnonzero(which)) for which in (~marked, marked))
        return source, np.array(y[~marked].tolist()), target

    def _method(self) -> str:
        return next(
            name for name in ("predict_proba", "decision_function", "predict") if hasattr(self.estimator_, name)
        )

    def _held_out_scores(self, X: Any, y: np.ndarray) -> Floats:
        if isinstance(self.estimator, FrozenEstimator):
            return self._scores(X)
        if isinstance(self.cv, str):
            raise InputError("`cv` must be a number or a splitter. Wrap a fitted model in FrozenEstimator instead.")
        folds = self.cv
        if isinstance(folds, int):
            most = max(np.unique(y, return_counts=True)[1].max(), 2)
            folds = StratifiedKFold(min(folds, most), shuffle=True, random_state=self.seed)
        return self._as_scores(cross_val_predict(self._model(), X, y, cv=folds, method=self._method()))

    def _scores(self, X: Any) -> Floats:
        check_is_fitted(self)
        output = getattr(self.estimator_, self._method())(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        return self._as_scores(output)

    def _as_scores(self, output: np.ndarray) -> Floats:
        """Any rising function of a margin will do, since scores are calibrated on the source before they are used."""
        if self._method() == "predict":
            return (output[:, None] == self.classes_).astype(float)
        if self._method() == "predict_proba":
            return output
        return special.softmax(np.column_stack([np.zeros_like(output), output]) if output.ndim == 1 else output, axis=1)

    def _score_columns(self) -> list[str]:
        return [f"(score {number})" for number in range(len(self.classes_))]

    def _table(self, X: Any, scores: Floats) -> pd.DataFrame:
        """The features beside the scores. Sparse matrices, documents and images are seen through their scores alone."""
        if isinstance(X, pd.DataFrame):
            features = X.reset_index(drop=True)
        elif hasattr(X, "columns"):
            features = pd.DataFrame({name: np.asarray(X[name]) for name in X.columns})
        elif sparse.issparse(X) or (array := np.asarray(X, dtype=object if isinstance(X, list) else None)).ndim != 2:
            features = pd.DataFrame(index=range(len(scores)))
        else:
            features = pd.DataFrame(array)
        if hasattr(self, "feature_names_in_"):  # an array may follow a frame, as elsewhere in scikit-learn
            features = features.set_axis(self.feature_names_in_, axis=1)
        return pd.concat([features, pd.DataFrame(scores, columns=self._score_columns())], axis=1)
