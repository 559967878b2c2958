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
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, RepeatedKFold, ShuffleSplit, TimeSeriesSplit
from sklearn.multiclass import OutputCodeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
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
    y, hidden = (labels.map({0: "c", 1: "class 10", 2: "class 9"}) for labels in (y, hidden))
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
    plain, weighted = (LogisticRegression().fit(X[NUMERIC], y, sample_weight=given) for given in (None, weights))
    losses = [log_loss(hidden, model.predict_proba(X_target[NUMERIC])) for model in (plain, weighted)]
    assert losses[1] < losses[0] - 0.03


@pytest.mark.parametrize(
    "names",
    [(" no", "yes  sir "), ("0.0", "1.0"), ("1", "1.0"), ("Yes", "yes"), ("", "null"), ("N/A", "None"), ("10", "9")],
)
def test_the_spelling_of_the_classes_changes_nothing(arrays, names):
    X, y, X_target = arrays[0][:500] - 100, arrays[1][:500], arrays[2][:500] - 100
    plain = ShiftAdaptedClassifier(cv=2).fit(X, y, X_target)
    named = ShiftAdaptedClassifier(cv=2, options={"positive": names[1]}).fit(X, np.array(names)[y], X_target)
    assert tuple(named.classes_) == names
    np.testing.assert_allclose(named.predict_proba(X_target), plain.predict_proba(X_target), atol=1e-3)
    assert named.result_.metrics.loc["recall", "source"] == pytest.approx(plain.result_.metrics.loc["recall", "source"])


@pytest.mark.parametrize(
    "cv",
    [TimeSeriesSplit(3), ShuffleSplit(3, test_size=0.3, random_state=0), RepeatedKFold(n_splits=2, random_state=0)],
)
def test_splitters_that_test_a_row_never_or_twice(arrays, cv):
    X, y, X_target, hidden = arrays
    adapted = ShiftAdaptedClassifier(KNeighborsClassifier(1), cv=cv).fit(X, y, X_target)
    tested = np.unique(np.concatenate([test for _, test in cv.split(X)]))
    np.testing.assert_array_equal(adapted.result_.weights.index, tested)
    assert adapted.result_.metrics.loc["accuracy", "source"] < 0.9  # it is 1 on rows that it has seen
    assert adapted.result_.priors.loc["1", "estimate"] == pytest.approx(hidden.mean(), abs=0.06)


@pytest.mark.filterwarnings("ignore:The shift is not identified")  # such a fold scores unlike the final model
def test_a_fold_may_lack_a_class():
    X, y, X_target, _ = tables("label", classes=3)
    late = np.argsort((y == 0) & (np.arange(len(y)) < 1000), kind="stable")
    X, y = X[NUMERIC].iloc[late], y.iloc[late]
    adapted = ShiftAdaptedClassifier(RidgeClassifier(), cv=TimeSeriesSplit(3)).fit(X, y, X_target[NUMERIC])
    assert 0 not in y[:500].tolist()
    assert adapted.predict_proba(X_target[NUMERIC]).mean(axis=0).min() > 0.01


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_groups_keep_copies_of_a_row_in_one_fold_and_are_the_clusters(arrays, cv):
    groups = np.repeat(np.arange(400), 4)
    X, y, X_target = arrays[0][groups], arrays[1][groups], arrays[2]
    adapted = ShiftAdaptedClassifier(KNeighborsClassifier(1), cv=cv).fit(X, y, X_target, groups=groups)
    assert adapted.result_.metrics.loc["accuracy", "source"] < 0.9
    once = ShiftAdaptedClassifier(KNeighborsClassifier(1), cv=3).fit(X[::4], y[::4], X_target)
    widths = [model.result_.priors.eval("upper - lower")["1"] for model in (adapted, once)]
    assert widths[0] == pytest.approx(widths[1], rel=0.25)  # copies tell nothing new


def test_groups_reach_a_search_and_are_asked_for_by_name(arrays):
    X, y, groups = arrays[0][:300] - 100, arrays[1][:300], np.arange(300) // 3
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=GroupKFold(2))
    adapted = ShiftAdaptedClassifier(search, cv=2).fit(X, y, groups=groups, sample_weight=1 + y)
    np.testing.assert_allclose(adapted.estimator_.best_estimator_.coef_, LogisticRegression().fit(X, y, 1 + y).coef_)
    with pytest.raises(InputError, match="groups="):
        ShiftAdaptedClassifier(cv=GroupKFold(2)).fit(X, y)


def test_weights_reach_a_pipelines_model_and_the_estimate(arrays):
    X, y, X_target, _ = arrays
    weights, model = 1.0 + 2 * y, make_pipeline(StandardScaler(), LogisticRegression())
    adapted = ShiftAdaptedClassifier(model, unlabelled=-1)
    adapted.fit(np.r_[X, X_target], np.r_[y, np.full(2000, -1)], sample_weight=np.r_[weights, np.ones(2000)])
    expected = clone(model).fit(X, y, logisticregression__sample_weight=weights)
    np.testing.assert_allclose(adapted.estimator_[-1].coef_, expected[-1].coef_)
    assert adapted.result_.priors.loc["1", "source"] == pytest.approx(np.average(y, weights=weights))
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        ShiftAdaptedClassifier(KNeighborsClassifier(), cv=2).fit(X, y, sample_weight=weights)


@parametrize_with_checks([ShiftAdaptedClassifier(cv=2)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_folds_that_lack_a_common_class_are_refused():
    y = np.arange(300) // 100
    X = np.random.default_rng(0).normal(size=(300, 2)) + y[:, None]
    with pytest.raises(InputError, match="sorted by class"):
        ShiftAdaptedClassifier(cv=KFold(3)).fit(X, y)


def test_margins_for_pairs_of_classes_are_refused():
    y = np.arange(200) % 4
    X = np.random.default_rng(0).normal(size=(200, 2)) + y[:, None]
    with pytest.raises(InputError, match="ovr"):
        ShiftAdaptedClassifier(SVC(decision_function_shape="ovo")).fit(X, y)
