import json
import re
import tomllib
from itertools import product
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

import sjs_opt
from sjs_opt.exact import Law
from sjs_opt.experiment import counterexample, peers, report, run
from sjs_opt.experiment.misfit import Misfits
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


@pytest.mark.parametrize(("peer", "kind"), [(peers.quapy, "label"), (peers.domain_classifier, "covariate")])
def test_a_peer_is_right_under_its_own_assumption(peer, kind):
    pair = synthetic(kind, signal=1.5, strength=1.5)
    answer = peer(pair.source, pair.target, **pair.options)
    assert abs(pair.source["y"].mean() - pair.priors["1"]) > 0.08
    assert answer["priors"][1] == pytest.approx(pair.priors["1"], abs=0.03)


def plain_misfit(source, target, axis):
    """Eq. (21) in millinats for the cells of one feature, as one problem over the weights."""
    cell = np.indices(target.shape)[axis].ravel()
    mass, observed = source.reshape(8, 2) / source.sum(), target.ravel() / target.sum()
    weights = cp.Variable((2, 2), nonneg=True)
    fitted = cp.sum(cp.multiply(mass, weights[cell]), axis=1)
    divergence = cp.Minimize(cp.sum(cp.rel_entr(observed, fitted)))
    return 1000 * cp.Problem(divergence, [cp.sum(fitted) == 1]).solve(solver="CLARABEL")


def test_the_counter_example_to_scoring_on_own_tables():
    # Rows are x1, x2, x3 from 000 to 111: the source's counts of each class, and the target's count.
    rows = [[1, 8, 7], [2, 3, 6], [4, 5, 9], [4, 6, 9], [4, 7, 9], [9, 2, 5], [2, 3, 5], [2, 7, 4]]
    counts = np.array(rows, float).reshape(2, 2, 2, 3)
    source, observed = Law(("x1", "x2", "x3"), counts[..., :2]), counts[..., 2]
    target = Law(source.features, observed[..., None] * source.posteriors)
    misfits = [plain_misfit(counts[..., :2], observed, axis) for axis in range(3)]
    assert [Misfits(source, target, 1).of([name]) for name in source.features] == pytest.approx(misfits, abs=1e-3)

    def chosen(selection):
        tables = source.table(posteriors=source), target.table(labelled=False, posteriors=source)
        options = {"label": "y", "proba": "p_1", "ignore": ["p_0"], "weight": "count", "method": "sees-d"}
        (name,) = sjs_opt.estimate(*tables, selection=selection, **options).shift.features
        return source.features.index(name)

    assert chosen("common-table") == np.argmin(misfits)
    assert misfits[chosen("own-tables")] > 1.5 * min(misfits)
    found = json.loads(counterexample.search()["laws"])[1:]
    assert found == [[*x, *counts[x]] for x in product((0, 1), repeat=3)]
