"""Configs and tables that version 0.1.0 wrote."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from sjs_opt.experiment import compare, report, run
from sjs_opt.experiment.planning import checking

STORED = Path(__file__).parent / "format-1"


def test_a_stored_study_gives_the_same_report(tmp_path, monkeypatch):
    shutil.copytree(STORED / "scaling", tmp_path, dirs_exist_ok=True)
    now, then = (
        path.read_text("utf-8").split("\n---\n")[0] for path in (report(tmp_path), STORED / "scaling/report.md")
    )
    assert now == then
    monkeypatch.chdir(Path(__file__).parents[2] / "experiments")  # for its yardstick
    assert len(checking.read(tmp_path / "config.toml").methods) == 5


def test_a_stored_config_gives_the_same_cases_and_labels(tmp_path):
    outcome = run(STORED / "mixed/config.toml", out=tmp_path)
    assert outcome.failed == 0
    # Only a set that is larger than the true one is named here, and that is no longer judged.
    assert set(pd.read_csv(STORED / "mixed/runs.csv")) - set(outcome.runs) == {"regret", "missed"}
    (tmp_path / "untagged").mkdir()
    pd.read_csv(STORED / "mixed/runs.csv").drop(columns="table").to_csv(tmp_path / "untagged/runs.csv", index=False)
    differences = compare(tmp_path / "untagged", tmp_path).differences.query("measure == 'prior_error'")
    assert differences["method"].tolist() == ["no shift", "50 labels alone"]
    assert differences["cases"].tolist() == [6, 6]
    assert differences["difference"].tolist() == pytest.approx([0, 0], abs=1e-3)


def test_a_stored_refusal_is_not_counted_as_covered(tmp_path):
    shutil.copy(STORED / "mixed/runs.csv", tmp_path)
    assert pd.read_csv(tmp_path / "runs.csv").query("answered == 0")["prior_covered"].tolist() == [1, 1]
    (tmp_path / "config.toml").write_text("""report = '{{ runs.where(answered=0).count("prior_covered") }} covered'""")
    assert "\n0 covered\n" in report(tmp_path).read_text("utf-8")


def test_a_report_needs_none_of_its_configs_options_to_exist_still(tmp_path):
    shutil.copytree(STORED / "mixed", tmp_path, dirs_exist_ok=True)
    with (tmp_path / "config.toml").open("a") as config:
        config.write('\n[[methods]]\nname = "without a former part"\noptions = { without = ["a former part"] }\n')
    assert "50 labels alone" in report(tmp_path).read_text("utf-8")
