import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sjs_opt import InputError, ShiftEstimator
from sjs_opt.options import Options
from sjs_opt.tables import extract, load, plan

SOURCE = pd.DataFrame({"y": [0, 0, 1, 1], "x": list("abab"), "p": [0.1, 0.3, 0.7, 0.9]})
TARGET = SOURCE.drop(columns="y")


def both(source=SOURCE, target=TARGET, **given):
    options = Options("y", **{"proba": "p"} | given)
    source, target = load(source, "source", options), load(target, "target", options)
    layout = pickle.loads(pickle.dumps(plan(source, target, options)))
    return layout, extract(source, layout, labelled=True), extract(target, layout, labelled=False)


def test_sampling_weights_in_either_table():
    layout, source, target = both(SOURCE.assign(w=[2, 0, 0.5, 1]), sampling_weight="w")
    assert layout.features == ("x",)
    assert target.sampling_weights is None
    assert source.positions.tolist() == [0, 2, 3]
    assert source.counts.tolist() == [1, 1, 1]
    assert source.sampling_weights.tolist() == [2, 0.5, 1]
    layout, source, target = both(target=TARGET.assign(W=[2, 0, 0.5, 1]), sampling_weight="w")
    assert source.sampling_weights is None
    assert target.sampling_weights.tolist() == [2, 0, 0.5, 1]
    assert not layout.notes


def test_clusters_are_equal_across_spellings_and_missing_ones_stand_alone():
    _, source, target = both(SOURCE.assign(c=[7, 8, 7, 9]), TARGET.assign(c=[" 7.0", "8", None, ""]), cluster="c")
    assert source.clusters.dtype == np.uint64
    assert pd.factorize(np.r_[source.clusters, target.clusters])[0].tolist() == [0, 1, 0, 2, 0, 1, 3, 4]
    _, _, floats = both(target=TARGET.assign(c=[7, 8, np.nan, np.nan]).set_axis([0] * 4), cluster="c")
    assert (floats.clusters[:2] == source.clusters[:2]).all()
    assert len(set(floats.clusters)) == 4


def test_chances_amounts_and_segments_are_the_targets():
    target = TARGET.assign(y=[0, None, None, 1], chance=[0.5, 0, None, 1], sum=[1, -2, 3, 4], shop=list("uuvv"))
    options = {"use_target_labels": True, "label_chance": "chance", "amount": "sum", "segments": ["shop", "x"]}
    layout, source, target = both(target=target, **options)
    assert layout.features == ("x",)
    assert not layout.notes
    assert source.chances is None
    assert source.amounts is None
    assert np.array_equal(target.chances, [0.5, 0, np.nan, 1], equal_nan=True)
    assert target.amounts.tolist() == [1, -2, 3, 4]


def test_an_amount_may_be_named_later_and_be_a_feature():
    source, target = (table.assign(sum=[1.5, 2, 1.5, 4]) for table in (SOURCE, TARGET))
    layout, *_ = both(source, target)
    records = extract(
        load(source, "source", Options("y")), replace(layout, roles=layout.roles.naming("amount", "sum")), labelled=True
    )
    assert records.amounts.tolist() == records.features["sum"].tolist() == [1.5, 2, 1.5, 4]


@pytest.mark.parametrize(
    ("options", "predictions"),
    [
        ({"threshold": 0.3}, [0, 1, 1, 1]),
        ({"threshold": 0.9}, [0, 0, 0, 1]),
        ({"threshold": 0.1, "proba": {0: "q"}}, [1, 1, 1, 1]),
        ({"threshold": 0.3, "proba": {0: "rounded", 1: "p"}}, [0, 1, 1, 1]),
        ({"threshold": 0.9, "proba": "q", "positive": 0}, [0, 1, 1, 1]),
    ],
)
def test_a_score_at_the_threshold_is_positive(options, predictions):
    tables = (table.assign(q=[0.9, 0.7, 0.3, 0.1], rounded=[0.9, 0.71, 0.3, 0.1]) for table in (SOURCE, TARGET))
    for records in both(*tables, challengers={"twin": options.get("proba", "p")}, **options)[1:]:
        assert records.predictions.tolist() == records.rival_predictions[:, 0].tolist() == predictions


def test_challengers_are_no_features_and_new_rows_need_none_of_the_extra_columns():
    tables = (table.assign(new=[0.2, 0.6, 0.4, 0.8], w=2, sum=3) for table in (SOURCE, TARGET))
    layout, _, target = both(*tables, challengers={"new": "new"}, sampling_weight="w", amount="sum")
    assert layout.features == ("x",)
    assert target.rival_predictions.tolist() == [[0], [1], [0], [1]]
    assert np.allclose(target.rival_scores[:, 0, 1], [0.2, 0.6, 0.4, 0.8])
    assert extract(load(TARGET, "table", Options("y")), layout, labelled=False, counted=False).rival_scores is None


LABELS = {"use_target_labels": True, "label_chance": "c"}


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"sampling_weight": "c"}, "'c'.*sampling_weight"),
        ({}, {"cluster": "c"}, "'c'.*cluster"),
        ({}, {"amount": "c"}, "'c'.*amount.*target"),
        ({}, {"segments": ["c"]}, "'c'.*segments.*target"),
        ({"c": 0.5}, {"challengers": {"new": "c"}}, "'c'.*challengers.*source"),
        ({"c": [1, -1, 1, 1]}, {"sampling_weight": "c"}, "negative.*index 1"),
        ({"c": 0}, {"sampling_weight": "c"}, "zero in every row"),
        ({"c": [1, 1, None, 1]}, {"amount": "c"}, "missing.*index 2"),
        ({"y": 1, "c": [1, 0, 1, 1]}, LABELS, "0 beside a label.*index 1"),
        ({"y": 1, "c": [1, 1, None, 1]}, LABELS, "missing.*index 2"),
        ({"y": None, "c": 20}, LABELS, "between 0 and 1"),
        ({"y": 1}, {"segments": ["y"]}, "named in label"),
        ({}, {"cluster": "x", "features": ["x"]}, "named in cluster"),
        ({}, {"threshold": 0.5, "proba": None}, "proba="),
    ],
)
def test_errors(columns, options, message):
    with pytest.raises(InputError, match=message):
        both(target=TARGET.assign(**columns), **options)


@pytest.mark.parametrize(("labels", "message"), [("aabb", "positive="), ("abcc", "two classes")])
def test_a_threshold_needs_a_positive_class_among_two(labels, message):
    with pytest.raises(InputError, match=message):
        both(SOURCE.assign(y=list(labels)), proba={"a": "p"}, threshold=0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"challengers": {"new": "p"}}, "monitored model"),
        ({"proba": "p", "threshold": 0.5, "prediction": "q"}, "cuts nothing"),
    ],
)
def test_roles_that_lack_or_contradict_the_model_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        ShiftEstimator("y", **options)
