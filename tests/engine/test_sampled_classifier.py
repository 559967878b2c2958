"""The default classifier learns from a sample of a large source."""

import numpy as np
import pandas as pd
import pytest

import sjs_opt
from sjs_opt.rows import classifier


def test_the_sample_keeps_rare_classes_and_ignores_the_order_of_rows(monkeypatch):
    pair = sjs_opt.simulate.synthetic("label", features=4, source_rows=6000, target_rows=1000)
    label, proba = pair.options["label"], list(pair.options["proba"].values())
    source, target = pair.source.drop(columns=proba), pair.target.drop(columns=proba)
    rare = source[label] == source[label].iloc[0]
    source = source[~rare | (rare.cumsum() <= 40)]
    source = source.assign(spread=np.random.default_rng(0).normal(size=len(source)))
    target = target.assign(spread=np.random.default_rng(1).normal(size=len(target)))
    learnt, fit = [], classifier._fit

    def recorded(template, matrix, labels, counts, seed):
        learnt.append((len(labels), np.bincount(labels).min(), counts.sum()))
        return fit(template, matrix, labels, counts, seed)

    monkeypatch.setattr(classifier, "MOST_LEARNT_ROWS", 800)
    monkeypatch.setattr(classifier, "_fit", recorded)
    priors = [sjs_opt.estimate(table, target, label).priors for table in (source, source[::-1])]

    rows, rarest, total = np.sum(learnt[: classifier.FOLDS], axis=0) / (classifier.FOLDS - 1)
    assert rows < 800
    assert rarest == 40
    assert total == pytest.approx(len(source), rel=0.15)
    pd.testing.assert_frame_equal(*priors, rtol=1e-8)
