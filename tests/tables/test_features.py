import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sjs_opt.errors import InputError
from sjs_opt.options import Options
from sjs_opt.tables import Categories, extract, load, plan

ROWS = 200
RANDOM = np.random.default_rng(2)
TIMES = pd.date_range("2024-01-01", periods=ROWS, freq="7h")
SECONDS = (TIMES - pd.Timestamp(0)).total_seconds().astype(int)
ASIDE = [
    ("x", RANDOM.permutation(ROWS) + 5000, "id-column"),
    ("x", RANDOM.choice(3 * ROWS, ROWS, replace=False), "id-column"),
    ("x", RANDOM.integers(10**9, 10**10, ROWS), "id-column"),
    ("CustomerID", RANDOM.choice(10**7, ROWS // 4).repeat(4), "id-column"),
    ("order_no", RANDOM.choice(10**7, ROWS), "id-column"),
    ("x", [f"{number:x}-c" for number in RANDOM.integers(10**12, size=ROWS)], "id-column"),
    ("x", [f"{number:06}" for number in range(ROWS)], "id-column"),
    ("x", [f"called us about bill {number}" for number in range(ROWS)], "text-column"),
    ("x", TIMES, "time-column"),
    ("x", TIMES.date, "time-column"),
    ("x", TIMES.strftime("%Y-%m-%dT%H:%M:%SZ"), "time-column"),
    ("x", TIMES.strftime("%d.%m.%Y"), "time-column"),
    ("x", TIMES.strftime("%b %d, %Y"), "time-column"),
    ("x", TIMES.strftime("%Y%m%d").astype(int), "time-column"),
    ("x", SECONDS, "time-column"),
    ("x", SECONDS * 1000, "time-column"),
    ("Unnamed: 0", RANDOM.choice(10**6, ROWS), "index-column"),
    ("x", "same", "constant-column"),
    ("x", np.nan, "constant-column"),
]
KEPT = [
    ("x", RANDOM.lognormal(10.5, 0.6, ROWS).astype(int)),
    ("x", RANDOM.integers(0, ROWS, ROWS)),
    ("x", np.arange(ROWS) % 50),
    ("x", RANDOM.random(ROWS)),
    ("income", 20_000 + np.arange(ROWS)),
    ("revenue", RANDOM.integers(1.5e9, 1.7e9, ROWS)),
    ("amount_paid", RANDOM.integers(10**6, size=ROWS)),
    ("store_id", RANDOM.integers(12, size=ROWS)),
    ("x", RANDOM.choice(["10-20", "20-30", "May"], ROWS)),
    ("x", RANDOM.choice([f"city {number}" for number in range(60)], ROWS)),
]


@pytest.mark.parametrize(("name", "values", "code"), ASIDE)
def test_set_aside_unless_shifted(name, values, code, churn, read, tmp_path):
    churn[name] = values
    churn.to_csv(tmp_path / "a.csv", index=False)
    for data in (churn, tmp_path / "a.csv"):
        got = read(data)
        assert got.layout.features == ("country", "age", "balance", "member")
        assert repr(name) in got.notes[code]
    assert read(churn, shifted=name).source[name] == read(tmp_path / "a.csv", shifted=[name]).source[name]
    assert name in read(churn, subcells=[name], features=["age"]).target


@pytest.mark.parametrize(("name", "values"), KEPT)
def test_real_features_stay(name, values, churn, read):
    assert read(churn.assign(**{name: values})).source[name] == values.tolist()


def test_a_copy_of_the_label(churn, read):
    got = read(churn.assign(closed=(churn.churned == "no") * 5))
    assert "closed" not in got.layout.features
    assert "'closed'" in got.notes["label-copy"]


def test_a_column_constant_in_the_source_alone_stays(churn, read):
    assert set(read(churn.assign(x="a"), churn.assign(x="b")).target["x"]) == {"b"}


def test_columns_in_one_table_order_and_index(churn, read):
    target = churn.drop(columns="age").assign(new=1).iloc[:, ::-1].set_axis([0] * ROWS).rename(columns=str.upper)
    got = read(churn.set_axis([1] * ROWS), target)
    assert got.target == read(churn.drop(columns="age")).target
    assert [note.message for note in got.layout.notes] == [
        "Set aside 'age': found only in the source.",
        "Set aside 'NEW': found only in the target.",
    ]
    for option in ("features", "shifted", "subcells"):
        with pytest.raises(InputError, match=r"no column 'age' .* in the target"):
            read(churn, target, **{option: ["age"]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shifted": ["contry"]}, "Did you mean 'country'"),
        ({"ignore": ["agee"]}, "Did you mean 'age'"),
        ({"features": ["churned"]}, "named in label, so it cannot"),
        ({"shifted": "age", "ignore": ["age"]}, "ignore and in shifted"),
        ({"prediction": "churned"}, "both in label and in prediction"),
    ],
)
def test_mistakes(options, message, churn, read):
    with pytest.raises(InputError, match=message):
        read(churn, **options)


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        (["Yes", "No"], [" yes", "NO ", "Maybe", None], ["Yes", "No", "Maybe", None]),
        (["Aa", "AA", "b"], ["AA", "Aa", "B"], ["AA", "Aa", "b"]),
        (["007", "010"], [7, 10, 11], ["007", "010", "11"]),
        ([7, 10], ["007", "012"], ["7", "012"]),
        (["NA", "EU"], ["NA", "", "None"], ["NA", None, "None"]),
        ([True, False], ["true", "0"], ["True", "False"]),
        ([1, 0], [True, False], [1, 0]),
        (pd.Categorical([10, 20]), [20.0, np.nan, 30.0], ["20", None, "30"]),
        ([10, 20, 30], ["10.0", "NA", "30"], [10, None, 30]),
        ([10, 20, 30], ["10.0", "other"], ["10", "other"]),
        ([1.5, 2.5], [np.inf, 2], [None, 2]),
        ([None, None], ["a"], ["a"]),
        (["<script>", "=SUM(A1)"], ["[red]", "=SUM(A1)"], ["[red]", "=SUM(A1)"]),
        (pd.to_timedelta([1, 2], "min"), pd.to_timedelta([3], "min"), [180]),
    ],
)
def test_both_tables_are_typed_together(source, target, expected, read):
    table = pd.concat([pd.DataFrame({"x": source, "churned": label}) for label in (0, 1)])
    got = read(table, pd.DataFrame({"x": target}), proba=None)
    assert got.target["x"] == expected
    assert type(got.records[0].features["x"]) is type(got.records[1].features["x"])


def test_words_among_numbers(churn, read):
    got = read(churn, churn.assign(age=churn.age.astype(str).mask(churn.index == 3, "unknown")))
    assert got.target["age"][2:5] == [churn.age[2], None, churn.age[4]]
    assert "'unknown' at index 3 of the target" in got.notes["not-a-number"]
    with pytest.raises(InputError, match="'age' holds numbers in the source"):
        read(churn, churn.assign(age=np.where(churn.age > 50, "old", "young")))


def test_later_tables(churn, read):
    got = read(churn)
    assert got.later(churn[:2].assign(country=["FRANCE", "Peru"]))["country"] == ["France", "Peru"]
    assert got.later(churn[:0])["age"] == []
    with pytest.raises(InputError, match="'age' must hold numbers, but has 'old' at index 0 of the table"):
        got.later(churn.assign(age="old"))


def test_functions_see_typed_columns_and_no_label(churn, read, tmp_path):
    churn.assign(when=TIMES, flag=churn.age > 30).to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    shifted = {
        "rich": lambda table: (table.balance > 0.5) & (table.member == "Yes") & table.flag,
        "month": lambda table: table.when.dt.month,
    }
    got = read(tmp_path / "a.csv", churn.assign(when=TIMES, flag=churn.age > 30), shifted=shifted, features=["age"])
    assert got.layout.features == ("age", "rich", "month")
    expected = (churn.balance > 0.5) & (churn.member == "Yes") & (churn.age > 30)
    assert got.source["rich"] == got.target["rich"] == list(map(str, expected))
    assert got.source["month"] == got.target["month"] == TIMES.month.tolist()
    for function, message in ((lambda table: table.churned, "failed on the source"), (len, "one value for each row")):
        with pytest.raises(InputError, match=message):
            read(churn, shifted={"made": function})


def test_layouts_compare_by_what_the_source_needs(churn):
    options = Options("churned", proba="p")
    source = load(churn, "source", options)
    alone = plan(source, None, options)
    assert pickle.loads(pickle.dumps(alone)) == alone
    assert plan(source, load(churn[:1].assign(country="Peru", new=1), "target", options), options) == alone
    assert plan(source, load(churn.drop(columns="age"), "target", options), options) != alone


CELLS = [
    st.sampled_from(["a", "A", " a", "Yes", "yes", "NA", "", "1", "1.0", "01", "1,5", "1,234", "2024-01-31", None]),
    st.sampled_from([0, 1, 2.5, -1, np.nan, np.inf, 1.7e9, 1e300]),
    st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text(max_size=4), st.dates()),
]


@st.composite
def counted_tables(draw):
    rows = draw(st.integers(2, 12))
    columns = {"x": draw(st.sampled_from(CELLS)), "z": draw(st.sampled_from(CELLS)), "n": st.integers(0, 3)}
    columns |= {"churned": st.sampled_from(["yes", "no", None]), "p": st.sampled_from([0, 0.3, 0.5, 1])}
    return pd.DataFrame({name: draw(st.lists(cells, min_size=rows, max_size=rows)) for name, cells in columns.items()})


def outcome(table, weight):
    options = Options("churned", proba="p", weight=weight)
    try:
        loaded = load(table, "source", options)
        layout = plan(loaded, None, options)
        records = extract(loaded, layout, True)
    except InputError:
        return None
    assert np.allclose(records.scores.sum(axis=1), 1)
    columns = [records.labels, records.predictions, records.scores[:, 0]]
    for name in sorted(records.features):
        column = records.features[name]
        assert isinstance(column, Categories) or not np.isinf(column).any()
        columns.append(np.array([*column.names, ""])[column.codes] if isinstance(column, Categories) else column)
    rows = np.repeat(
        [repr([str(cell) for cell in row]) for row in zip(*columns, strict=True)], records.counts.astype(int)
    )
    return layout.classes, sorted(layout.features), sorted(rows)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(counted_tables())
def test_counts_and_order_change_nothing(table):
    written_out = table.loc[table.index.repeat(table.n)].drop(columns="n").iloc[::-1, ::-1]
    assert outcome(table, "n") == outcome(written_out, None)
