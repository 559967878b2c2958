import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.multiclass import OutputCodeClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import sjs_opt
from sjs_opt import InputError, ShiftAdaptedClassifier, simulate

NUMERIC = ["z1", "z2", "z3"]


def tables(kind, **options):
    pair = simulate.synthetic(kind, levels=(3,), numeric=3, strength=2, source_rows=2000, target_rows=2000, **options)
    return pair.source[["x1", *NUMERIC]], pair.source["y"], pair.target[["x1", *NUMERIC]], pair.labels


@pytest.fixture(scope="module")
def arrays():
    X, y, X_target, hidden = tables("label")
    return 100 + X[NUMERIC].to_numpy(), y.to_numpy(), 100 + X_target[NUMERIC].to_numpy(), hidden.to_numpy()


def test_it_gains_under_joint_shift_and_survives_cloning_and_pickling():
    X, y, X_target, hidden = tables("joint", shifted=["x1"], classes=3, seed=1)
    y, hidden = (own.map({0: "c", 1: "class 10", 2: "class 9"}) for own in (y, hidden))
    model = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["x1"]), remainder="passthrough"), LogisticRegression()
    )
    adapted = ShiftAdaptedClassifier(model).fit(X, y)
    before = adapted.predict_proba(X_target)
    np.testing.assert_array_equal(before, clone(model).fit(X, y).predict_proba(X_target))
    after = adapted.adapt(X_target).predict_proba(X_target)
    assert adapted.result_.shift.features == ["x1"]
    assert log_loss(hidden, after) < log_loss(hidden, before) - 0.05
    assert adapted.score(X_target, hidden) > adapted.estimator_.score(X_target, hidden) + 0.02
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(adapted)).predict_proba(X_target), after)
    np.testing.assert_array_equal(clone(adapted).fit(X, y, X_target).predict_proba(X_target), after)
    np.testing.assert_allclose(adapted.predict_proba(X_target[:1]), after[:1])


def test_source_scores_are_out_of_sample(arrays):
    X, y, X_target, hidden = arrays
    adapted = ShiftAdaptedClassifier(RandomForestClassifier(20, random_state=0), cv=3).fit(X, y, X_target)
    assert adapted.estimator_.score(X, y) > 0.99
    assert adapted.result_.metrics.loc["accuracy", "source"] < 0.9
    assert adapted.result_.priors.loc["1", "estimate"] == pytest.approx(hidden.mean(), abs=0.04)


def test_a_fitted_model_is_left_as_it_is(arrays):
    X, y, X_target, _ = arrays
    model = LogisticRegression().fit(X[:500] - 100, y[:500])
    adapted = ShiftAdaptedClassifier(FrozenEstimator(model)).fit(X[500:] - 100, y[500:], X_target - 100)
    assert adapted.result_.metrics.loc["accuracy", "source"] == pytest.approx(model.score(X[500:] - 100, y[500:]))


def test_the_target_passes_through_a_pipelines_earlier_steps(arrays):
    X, y, X_target, hidden = arrays
    scaler = StandardScaler().fit(X)
    by_hand = ShiftAdaptedClassifier().fit(scaler.transform(X), y, scaler.transform(X_target))
    expected = by_hand.predict_proba(scaler.transform(X_target))
    assert expected[:, 1].mean() == pytest.approx(hidden.mean(), abs=0.04)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = make_pipeline(StandardScaler(), ShiftAdaptedClassifier(), transform_input=["X_target"])
        np.testing.assert_allclose(routed.fit(X, y, X_target=X_target).predict_proba(X_target), expected)
    marked = make_pipeline(FrozenEstimator(scaler), ShiftAdaptedClassifier(unlabelled=-1))
    marked.fit(np.vstack([X, X_target]), np.r_[y, np.full(len(X_target), -1)])
    np.testing.assert_allclose(marked.predict_proba(X_target), expected)


def test_a_target_that_skipped_the_earlier_steps_does_not_pass_in_silence(arrays):
    X, y, X_target, _ = arrays
    pipeline = Pipeline([("scale", StandardScaler()), ("adapt", ShiftAdaptedClassifier())])
    with pytest.raises(InputError, match="transform_input"):
        pipeline.fit(pd.DataFrame(X), y, adapt__X_target=pd.DataFrame(X_target))
    with pytest.warns(UserWarning, match="not identified"):
        pipeline.fit(X, y, adapt__X_target=X_target)


@pytest.mark.parametrize(
    ("model", "form"),
    [
        (RidgeClassifier(), np.asarray),
        (OutputCodeClassifier(RidgeClassifier(), code_size=4, random_state=0), np.ndarray.tolist),
        (None, sparse.csr_array),
    ],
)
def test_other_classifiers_and_inputs(arrays, model, form):
    X, y, X_target, hidden = arrays
    adapted = ShiftAdaptedClassifier(model).fit(form(X - 100), y == 1, form(X_target - 100))
    assert abs(y.mean() - hidden.mean()) > 0.15
    assert adapted.predict_proba(form(X_target - 100))[:, 1].mean() == pytest.approx(hidden.mean(), abs=0.05)


def test_weights_go_straight_into_sample_weight():
    X, y, X_target, hidden = tables("label")
    weights = sjs_opt.estimate(X.assign(y=y), X_target, label="y").weights
    plain, weighted = (LogisticRegression().fit(X[NUMERIC], y, sample_weight=own) for own in (None, weights))
    losses = [log_loss(hidden, model.predict_proba(X_target[NUMERIC])) for model in (plain, weighted)]
    assert losses[1] < losses[0] - 0.03


@parametrize_with_checks([ShiftAdaptedClassifier(cv=2)])
def test_estimator_checks(estimator, check):
    check(estimator)
