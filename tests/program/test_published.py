"""Without recalibration each published method is reached exactly, as QuaPy computes it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, ClassifierMixin

import sjs_opt
from sjs_opt import simulate

aggregative = pytest.importorskip("quapy.method.aggregative")


class Scores(ClassifierMixin, BaseEstimator):
    """A fitted classifier whose input is its own scores."""

    def fit(self, scores, labels):
        self.classes_ = np.unique(labels)
        return self

    def predict_proba(self, scores):
        return scores

    def predict(self, scores):
        return scores.argmax(axis=1)


def as_published(pair, method, shifted):
    options = {"method": method, "shifted": shifted, "without": ["recalibration"]}
    return sjs_opt.estimate(pair.source, pair.target, **pair.options, **options)


@pytest.mark.parametrize("shifted", [[], ["x2"]])
@pytest.mark.parametrize("classes", [2, 4])
def test_sees_c_is_plain_em_in_each_cell(classes, shifted):
    pair = simulate.synthetic("label", classes=classes, sharpness=1.6, source_rows=1500, target_rows=1500, seed=1)
    posteriors = np.zeros((1500, classes))
    cells = [table["x2"].to_numpy() if shifted else np.zeros(1500) for table in (pair.source, pair.target)]
    for cell in set(cells[0]):
        rates = np.bincount(pair.source["y"][cells[0] == cell]) / np.sum(cells[0] == cell)
        rows = cells[1] == cell
        _, posteriors[rows] = aggregative.EMQ.EM(rates, pair.scores(pair.target)[rows], epsilon=1e-10)
    result = as_published(pair, "sees-c", shifted)
    assert_allclose(result.priors["estimate"], posteriors.mean(axis=0), atol=1e-6)
    assert_allclose(result.posteriors, posteriors, atol=1e-5)


@pytest.mark.parametrize("classes", [2, 4])
def test_confusion_is_black_box_shift_estimation(classes):
    pair = simulate.synthetic("label", classes=classes, signal=1.5, sharpness=1.6, seed=1)
    scores, labels = pair.scores(pair.source), pair.source["y"].to_numpy()
    theirs = aggregative.BBSEhard(Scores().fit(scores, labels), fit_classifier=False, val_split=(scores, labels))
    wanted = theirs.fit(scores, labels).predict(pair.scores(pair.target))
    assert np.abs(wanted - 1 / classes).max() > 0.05
    assert_allclose(as_published(pair, "confusion", []).priors["estimate"], wanted, atol=1e-5)
