import numpy as np
import pandas as pd
import pytest

from sjs_opt.errors import InputError

IDS = np.array([f"C{number:04}" for number in range(200)])
REPEATED = IDS[:50].repeat(4)


@pytest.mark.parametrize(
    ("source", "target", "options", "cluster"),
    [
        (REPEATED, REPEATED, {}, "customer_id"),
        (IDS, REPEATED, {}, "customer_id"),
        (np.arange(200) // 4, np.arange(200), {}, "customer_id"),
        (REPEATED, None, {}, "customer_id"),
        (None, REPEATED, {}, "customer_id"),
        (REPEATED, REPEATED, {"features": ["age"]}, "customer_id"),
        (IDS, IDS, {}, None),
        (IDS, IDS, {"weight": "n"}, None),
        (IDS, np.where(np.arange(200) < 20, "", IDS), {}, None),
        (REPEATED, REPEATED, {"ignore": ["customer_id"]}, None),
        (REPEATED, REPEATED, {"shifted": ["customer_id"]}, None),
        (REPEATED, REPEATED, {"cluster": "country"}, "country"),
    ],
)
def test_an_id_that_repeats_is_the_cluster(source, target, options, cluster, churn, read):
    churn = churn.assign(n=2, row_id=np.arange(200))
    got = read(*(churn if ids is None else churn.assign(customer_id=ids) for ids in (source, target)), **options)
    assert got.layout.cluster == cluster
    assert ("cluster-found" in got.notes) == (cluster == "customer_id")


def test_of_nested_ids_the_coarsest_is_the_cluster(churn, read):
    got = read(churn.assign(order_id=IDS[:100].repeat(2), customer_id=REPEATED))
    assert len(set(got.records[1].clusters)) == 50


WEIGHTS = 300 * np.random.default_rng(0).lognormal(0, 0.7, 200)


@pytest.mark.parametrize("kind", ["survey", "rounded", "case-control", "target only", "mean one", "raked"])
def test_survey_weights_are_no_counts(kind, churn, read):
    weights = {
        "rounded": WEIGHTS.round(),
        "case-control": np.where(churn.churned == "yes", 1, 20),
        "mean one": WEIGHTS / WEIGHTS.mean(),
        "raked": np.where(churn.member == "Yes", 0.6, 1.4),
    }.get(kind, WEIGHTS)
    source, target = churn.assign(w=weights)[:100], churn.assign(w=weights)[100:]
    with pytest.raises(InputError, match="sampling_weight"):
        read(source.assign(w=1) if kind == "target only" else source, target, weight="w")
    assert read(source, target, sampling_weight="w").target["counts"] == [1] * 100


def test_honest_counts_pass(churn, read):
    random = np.random.default_rng(1)
    first, second = churn[:100], churn[100:]
    both_classes = pd.concat([first.assign(churned=label) for label in ("yes", "no")])
    for source, target in [
        (first.assign(n=random.poisson(1, 100)), second.assign(n=random.poisson(1, 100))),
        (first.assign(n=[5000] + [1] * 99), second.assign(n=[5000] + [2] * 99)),
        (first.assign(n=WEIGHTS[:100], month="May"), first.assign(n=WEIGHTS[100:], month="June")),
        (both_classes.assign(n=WEIGHTS), second.assign(n=WEIGHTS[100:])),
        (first.assign(n=2.5), second.assign(n=random.uniform(0.3, 1, 100))),
        (both_classes.assign(n=WEIGHTS / 300), first.assign(n=WEIGHTS[100:] / 300)),
        (first[:20].assign(n=1), churn.assign(n=WEIGHTS)),
    ]:
        assert read(source, target, weight="n").target["counts"] == target.n.tolist()
