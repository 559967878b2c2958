"""The guide's examples run as written."""

import re
import shlex
from pathlib import Path

from sjs_opt.cli import main

DOCS = Path(__file__).parent.parent / "docs"


def blocks(language, page="guide.md"):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), flags=re.DOTALL)


def test_the_python_examples_run():
    names = {}
    exec("\n".join(blocks("python")), names)
    assert names["result"].shift.features == ["marital_status"]
    assert names["checked"].diagnostics.target_labels == 200


def test_the_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = "".join(blocks("sh")).replace("\\\n", "").splitlines()
    assert [main(shlex.split(command)[1:]) for command in commands] == [0, 0]
    assert (tmp_path / "report.html").exists()


def test_the_labelling_loop_reaches_its_width():
    names = {}
    exec("\n".join(blocks("python", "labels.md")), names)
    row = names["checked"].metrics.loc["accuracy"]
    assert row["lower"] <= names["pair"].metrics["accuracy"] <= row["upper"] < row["lower"] + 0.1
