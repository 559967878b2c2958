import json
import re
import tomllib
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

from sjs_opt.datasets import HELD_OUT
from sjs_opt.experiment import counterexample, report, run, solver_trials
from sjs_opt.experiment.running.misfit import Misfits
from sjs_opt.options import PARTS
from sjs_opt.simulate import synthetic

ROOT = Path(__file__).parents[2]
STUDIES = sorted(path.stem for path in (ROOT / "experiments").glob("*.toml"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("name", STUDIES)
def test_every_study_runs_quickly(name, tmp_path):
    outcome = run(ROOT / "experiments" / f"{name}.toml", out=tmp_path, quick=True)
    assert [error for error in outcome.runs["error"].dropna() if "ECOS is not installed" not in error] == []
    text = (tmp_path / "report.md").read_text("utf-8")
    assert text.index("## Findings") == text.index("## ")
    assert not re.search(r"\bnan\b", text)
    figures = re.findall(r"\((figure-\d+\.png)\)", text)
    assert figures
    assert all((tmp_path / figure).stat().st_size > 1000 for figure in figures)


@pytest.mark.parametrize("name", STUDIES)
def test_a_committed_report_follows_from_its_table(name, tmp_path):
    for file in ("runs.csv", "config.toml"):
        (tmp_path / file).write_bytes((ROOT / "results" / name / file).read_bytes())
    assert report(tmp_path).read_text("utf-8") == (ROOT / "results" / name / "report.md").read_text("utf-8")


def test_the_ablation_covers_every_part():
    methods = tomllib.loads((ROOT / "experiments" / "ablation.toml").read_text("utf-8"))["methods"]
    assert [without for method in methods for (without,) in method.get("vary", {}).get("without", [])] == list(PARTS)


def test_the_guides_examples_run(tmp_path):
    study, _, template = blocks("experiments.md", "toml")
    (tmp_path / "mine.py").write_text(blocks("experiments.md", "python")[0])
    (tmp_path / "study.toml").write_text(f"{template}quick = {{ repeats = 1, rows = 400 }}\n{study}")
    outcome = run(tmp_path / "study.toml", out=tmp_path / "out", quick=True)
    assert (len(outcome.runs), outcome.failed) == (12, 0)
    assert "*default* and *mean score*" in (outcome.folder / "report.md").read_text("utf-8")
    for code in blocks("simulate.md", "python"):
        exec(code, {})


def test_the_real_shifts_are_on_held_out_tables_which_are_all_credited():
    scenarios = tomllib.loads((ROOT / "experiments" / "real-shifts.toml").read_text("utf-8"))["scenarios"]
    assert sorted(scenario["options"]["table"] for scenario in scenarios) == sorted(HELD_OUT)
    credits = (ROOT / "docs" / "simulate.md").read_text("utf-8")
    assert [name for name, recipe in HELD_OUT.items() if f"| `{name}` | `{recipe.origin}` |" not in credits] == []


def plain_misfit(source, target, axis):
    """Eq. (21) in millinats for the cells of one feature, as one problem over the weights."""
    cell = np.indices(target.shape)[axis].ravel()
    mass, observed = source.reshape(8, 2) / source.sum(), target.ravel() / target.sum()
    weights = cp.Variable((2, 2), nonneg=True)
    fitted = cp.sum(cp.multiply(mass, weights[cell]), axis=1)
    divergence = cp.Minimize(cp.sum(cp.rel_entr(observed, fitted)))
    return 1000 * cp.Problem(divergence, [cp.sum(fitted) == 1]).solve(solver="CLARABEL")


def plain_minimum(source, target, axis, tables):
    """Eq. (24b) with squares. Each table is a list of features, to be crossed with the predicted class."""
    levels, predicted = np.indices(target.shape).reshape(3, 8), source.reshape(8, 2).argmax(axis=1)
    weights = cp.Variable((2, 2), nonneg=True)
    fitted = cp.sum(cp.multiply(source.reshape(8, 2) / source.sum(), weights[levels[axis]]), axis=1)
    squares = 0
    for table in tables:
        entry = np.unique([predicted, *levels[table]], axis=1, return_inverse=True)[1].ravel()
        squares += cp.sum_squares(np.eye(8)[entry].T @ (fitted - target.ravel() / target.sum()))
    return cp.Problem(cp.Minimize(squares), [cp.sum(fitted) == 1]).solve(solver="CLARABEL")


def test_the_counter_example_holds_for_the_minima():
    found = counterexample.search()
    counts = np.array(json.loads(found["laws"])[1:], float)[:, 3:].reshape(2, 2, 2, 3)
    source, target = counts[..., :2], counts[..., 2]
    own_tables = [plain_minimum(source, target, axis, [[axis, other] for other in range(3)]) for axis in range(3)]
    common = [plain_minimum(source, target, axis, [[0, 1, 2]]) for axis in range(3)]
    misfits = [plain_misfit(source, target, axis) for axis in range(3)]
    names, minimised, evaluated, _, printed_misfits = zip(*json.loads(found["scores"])[1:], strict=True)
    assert minimised == pytest.approx(own_tables, rel=5e-3)
    assert printed_misfits == pytest.approx(misfits, rel=5e-3)
    assert names[np.argmin(common)] == names[np.argmin(misfits)] == found["minimiser"]
    assert names[np.argmin(own_tables)] == names[np.argmin(evaluated)] == found["own_choice"] != found["minimiser"]


def test_a_larger_set_is_not_judged_against_smaller_ones():
    pair = synthetic(numeric=0, levels=[2, 2, 3], diffuse=1, source_rows=10, target_rows=10)
    misfits = Misfits.behind(pair)
    assert sorted(misfits.judge([name])["missed"] for name in pair.features) == [0, 1, 1]
    assert list(misfits.judge(pair.features[:2])) == ["misfit"]


@pytest.mark.parametrize("solver", ["newton", "clarabel", "ecos", "scs"])
def test_every_solver_gets_the_chance_to_certify(solver):
    if solver == "ecos":
        pytest.importorskip("ecos")
    row = solver_trials.attempt(solver_trials.problems("least squares", rows=200), solver, gap=1e-8)
    assert row["certified"]
    assert row["solver_seconds"] > 0
