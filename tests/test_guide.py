"""The guide's examples run as written."""

import re
import shlex
from pathlib import Path

from sjs_opt.cli import main

GUIDE = (Path(__file__).parent.parent / "docs" / "guide.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, flags=re.DOTALL)


def test_the_python_examples_run():
    names = {}
    exec("\n".join(blocks("python")), names)
    assert names["result"].shift.features == ["marital_status"]
    assert names["checked"].diagnostics.target_labels == 100


def test_the_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = "".join(blocks("sh")).replace("\\\n", "").splitlines()
    assert [main(shlex.split(command)[1:]) for command in commands] == [0, 0]
    assert (tmp_path / "report.html").exists()
