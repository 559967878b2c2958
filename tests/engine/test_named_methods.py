"""The named methods and the metrics, against plain rewrites."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from outcomes import prior_error, run
from sklearn.linear_model import RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sjs_opt
from sjs_opt import simulate
from sjs_opt.inference.assessment import ScoredSource


@pytest.mark.parametrize("classes", [2, 4])
def test_metrics_are_scikit_learns_on_the_weighted_source(classes):
    pair = simulate.synthetic("joint", classes=classes, signal=2.0, source_rows=2000, target_rows=2000, seed=1)
    result = run(pair, method="sees-c", shifted=list(pair.shifted))
    labels = pair.source[pair.label]
    assert result.weights.std() > 0.2
    assert result.metrics["source"].to_dict() == pytest.approx(pair.measure(pair.source, labels))
    assert result.metrics["estimate"].to_dict() == pytest.approx(
        pair.measure(pair.source, labels, result.weights.to_numpy())
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_each_metrics_influence_is_its_derivative(classes):
    pair = simulate.synthetic("none", classes=classes, source_rows=300, target_rows=10, seed=2)
    scored: ScoredSource = sjs_opt.ShiftEstimator(**pair.options).fit(pair.source)._source.reference(None).scored
    scorecard, mass = scored.scorecard, scored.source.posteriors / 300
    step = np.random.default_rng(0).normal(size=mass.shape) * 1e-8
    step -= step.mean()
    before, after = (
        scorecard.evaluate(scorecard.add(scored.readings, own), 1e6)[classes:] for own in (mass, mass + step)
    )
    slopes = scorecard.influence(scorecard.add(scored.readings, mass), 1e6, scored.readings)
    np.testing.assert_allclose([np.vdot(slope, step) for slope in slopes], after - before, rtol=2e-3)


def test_sees_c_solves_the_joint_problem_23():
    pair = simulate.synthetic("joint", classes=3, shifted=["x2"], source_rows=600, target_rows=500, seed=3)
    options = pair.options | {"shifted": ["x2"]}
    # Under covariate weighting nothing is corrected, so its posteriors are the calibrated ones.
    calibrated = sjs_opt.estimate(pair.source, pair.target, method="covariate", **options)
    before, after = calibrated.correct(pair.source).to_numpy(), calibrated.posteriors.to_numpy()
    cells = [pd.get_dummies(table["x2"]).to_numpy(float) for table in (pair.source, pair.target)]
    weights = cp.Variable((cells[0].shape[1], 3), nonneg=True)
    likelihood = cp.sum(cp.log(cp.sum(cp.multiply(cells[1] @ weights, after), axis=1))) / 500
    cp.Problem(cp.Maximize(likelihood), [cp.sum(cp.multiply(cells[0] @ weights, before)) / 600 == 1]).solve("CLARABEL")
    expected = (cells[0] @ weights.value)[np.arange(600), pair.source[pair.label]]
    assert expected.std() > 0.2
    np.testing.assert_allclose(run(pair, method="sees-c", shifted=["x2"]).weights, expected, atol=2e-3)


def test_confusion_without_features_is_the_adjusted_count():
    pair = simulate.synthetic("label", classes=3, signal=1.5, seed=4)
    before, after = (pair.scores(table).argmax(axis=1) for table in (pair.source, pair.target))
    matrix = pd.crosstab(before, pair.source[pair.label].to_numpy(), normalize="columns")
    expected = np.linalg.solve(matrix, np.bincount(after) / len(after))
    np.testing.assert_allclose(run(pair, method="confusion", shifted=[]).priors["estimate"], expected, atol=1e-9)


@pytest.mark.parametrize("classifier", [RidgeClassifier(), make_pipeline(StandardScaler(), KNeighborsClassifier(25))])
def test_any_classifier_can_supply_the_posteriors(classifier):
    pair = simulate.synthetic("label", signal=1.5, source_rows=2000, target_rows=2000, seed=5)
    result = run(pair, proba=None, features=pair.features, classifier=classifier)
    assert prior_error(result, pair) < np.abs(result.priors["source"] - pd.Series(pair.priors)).max() / 3
    assert not hasattr(classifier, "classes_")


def test_a_prediction_alone_gives_the_metrics_that_need_no_scores():
    pair = simulate.synthetic("joint", signal=1.5, seed=6)
    tables = [table.assign(guess=pair.scores(table).argmax(axis=1)) for table in (pair.source, pair.target)]
    result = sjs_opt.estimate(*tables, label=pair.label, prediction="guess", features=pair.features)
    assert list(result.metrics.index) == ["accuracy", "balanced_accuracy", "precision", "recall", "f1"]
    assert result.metrics.loc["accuracy", "estimate"] == pytest.approx(pair.metrics["accuracy"], abs=0.02)
