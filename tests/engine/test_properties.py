"""Seeded properties over small, often degenerate, tables."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from outcomes import assert_valid, numbers, run

import sjs_opt
from sjs_opt import simulate
from sjs_opt.methods import METHODS


@st.composite
def small_problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    classes = draw(st.integers(2, 4))
    kinds = draw(st.lists(st.sampled_from(["text", "number", "constant", "gaps", "few", "blank"]), max_size=3))
    sharpness = draw(st.sampled_from([0.0, 1.0, 4.0, 1000.0]))

    def table(rows, moved):
        labels = rng.choice(classes, rows, p=rng.dirichlet(np.ones(classes)))
        makers = {
            "text": lambda: rng.choice(list("abcd")[: 3 + moved], rows),
            "number": lambda: rng.normal(labels + moved, 1),
            "constant": lambda: np.full(rows, 7 + moved * rng.integers(2)),
            "gaps": lambda: np.where(rng.random(rows) < 0.4, np.nan, rng.exponential(size=rows)),
            "few": lambda: (labels + rng.integers(0, 2, rows)) % 3,
            "blank": lambda: np.full(rows, np.nan),
        }
        logits = sharpness * (np.eye(classes)[labels] + 0.5 * rng.normal(size=(rows, classes)))
        scores = np.exp(logits - logits.max(axis=1, keepdims=True))
        columns = {f"x{place}": makers[kind]() for place, kind in enumerate(kinds)}
        columns |= {f"p{k}": scores[:, k] / scores.sum(axis=1) for k in range(classes)}
        return pd.DataFrame(
            {"y": labels, "guess": scores.argmax(axis=1), "n": rng.choice([0, 1, 2, 500], rows), **columns}
        )

    source, target = table(draw(st.sampled_from([2, 5, 30, 120])), 0), table(draw(st.sampled_from([1, 3, 60])), 1)
    options = {"method": draw(st.sampled_from(["auto", *METHODS])), "features": [f"x{k}" for k in range(len(kinds))]}
    options |= draw(
        st.sampled_from([{"proba": {k: f"p{k}" for k in range(classes)}}] * 3 + [{"prediction": "guess"}, {}])
    )
    options |= draw(st.sampled_from([{}, {}, {"weight": "n"}]))
    options |= draw(st.sampled_from([{}, {"shifted": options["features"]}, {"shifted": options["features"][:1]}]))
    if options["method"] == "auto" and draw(st.booleans()):
        target["y"] = target["y"].where(rng.random(len(target)) < draw(st.sampled_from([0.0, 0.5, 1.0])))
        options["use_target_labels"] = True
    return source, target, options


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=300, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(small_problems())
def test_any_small_table_gives_a_valid_result_or_an_input_error(problem):
    source, target, options = problem
    try:
        result = sjs_opt.estimate(source, target, label="y", **options)
    except sjs_opt.InputError:
        return
    assert_valid(result, source["n"] if "weight" in options else None)


SETTINGS = [
    ("joint", "auto", 2, True),
    ("joint", "auto", 3, True),
    ("diffuse", "auto", 3, True),
    ("label", "auto", 2, False),
    ("joint", "auto", 3, False),
    *(("joint", method, 3, True) for method in list(METHODS)[1:]),
]


@pytest.mark.parametrize(("kind", "method", "classes", "scores"), SETTINGS)
def test_names_and_order_change_nothing(kind, method, classes, scores):
    pair = simulate.synthetic(kind, classes=classes, source_rows=900, target_rows=700, signal=1.5, seed=3)
    rng = np.random.default_rng(0)
    new_class = dict(zip(pair.classes, ["zebra", "ant", "moth"], strict=False))
    new_column = {
        name: f"c{place}" for name, place in zip(pair.source, rng.permutation(pair.source.shape[1]), strict=True)
    }

    def disguised(table):
        table = table.iloc[rng.permutation(len(table)), rng.permutation(table.shape[1])]
        if pair.label in table:
            table = table.assign(**{pair.label: table[pair.label].map(new_class)})
        return table.rename(columns=new_column)

    plain = run(pair, method=method, features=pair.features, proba=pair.proba if scores else None)
    other = sjs_opt.estimate(
        disguised(pair.source),
        disguised(pair.target),
        label=new_column[pair.label],
        proba={new_class[name]: new_column[pair.proba[name]] for name in pair.classes[::-1]} if scores else None,
        positive=new_class.get(pair.positive),
        features=[new_column[name] for name in pair.features[::-1]],
        method=method,
    )
    order = [new_class[name] for name in plain.posteriors]
    assert set(other.shift.features) == {new_column[name] for name in plain.shift.features}
    assert other.shift.kind == plain.shift.kind
    np.testing.assert_allclose(other.priors.loc[order].to_numpy(float), plain.priors.to_numpy(float), atol=1e-7)
    np.testing.assert_allclose(other.metrics.to_numpy(float), plain.metrics.to_numpy(float), atol=1e-7)
    np.testing.assert_allclose(other.weights[plain.weights.index], plain.weights, atol=1e-6)
    np.testing.assert_allclose(other.posteriors.loc[plain.posteriors.index, order], plain.posteriors, atol=1e-6)


@pytest.mark.parametrize(("kind", "method", "classes", "scores"), SETTINGS)
def test_a_table_of_counts_equals_its_rows_written_out(kind, method, classes, scores):
    pair = simulate.synthetic(kind, classes=classes, source_rows=500, target_rows=400, signal=1.5, seed=4)
    rng = np.random.default_rng(1)
    counted = [table.assign(n=rng.integers(0, 4, len(table))) for table in (pair.source, pair.target)]
    written = [table.loc[table.index.repeat(table["n"])].assign(n=1) for table in counted]
    options = pair.options | {"method": method, "features": pair.features, "proba": pair.proba if scores else None}
    by_counts, by_rows = (
        sjs_opt.estimate(*counted, weight="n", **options),
        sjs_opt.estimate(*written, weight="n", **options),
    )
    assert by_counts.shift.features == by_rows.shift.features
    np.testing.assert_allclose(numbers(by_counts), numbers(by_rows), atol=1e-7)
