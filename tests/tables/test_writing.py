import csv
import os
from contextlib import suppress

import pandas as pd
import pytest

from sjs_opt.errors import InputError
from sjs_opt.options import Options
from sjs_opt.tables import check_output, load, whole_file, write_table


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("parts", "folder.csv", "loose"):
        os.mkdir(name)
    for name in ("in.csv", "parts/a.parquet", "loose/a.parquet"):
        (tmp_path / name).write_text("kept")
    os.symlink("in.csv", "soft.csv")
    os.link("in.csv", "hard.csv")
    os.symlink("parts", "way")
    return tmp_path


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("gone/out.csv", "does not exist"),
        ("folder.csv", "is a folder"),
        ("out.doc", "End the name in .csv or .parquet"),
        ("parts/../in.csv", "overwrite the input"),
        ("soft.csv", "overwrite the input"),
        ("hard.csv", "overwrite the input"),
        ("way/out.csv", "inside the input"),
        ("loose/a.parquet", "overwrite the input"),
        ("loose/b.parquet", "part of the input"),
        ("x" * 300 + ".csv", "Choose another path"),
    ],
)
def test_bad_outputs(path, message, folder):
    inputs = ["in.csv", folder / "parts", "loose/*.parquet", pd.DataFrame()]
    check_output("loose/out.CSV", inputs, (".csv", ".parquet"))
    with pytest.raises(InputError, match=message):
        check_output(path, inputs, (".csv", ".parquet"))


def test_no_permission(folder, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # a superuser may write anywhere
    with pytest.raises(InputError, match="permission"):
        check_output("out.csv")


def test_whole_or_not_at_all(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")

    def write(text, interrupted):
        with whole_file(path) as temporary:
            temporary.write_text(text)
            if interrupted:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write("half", True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    write("new", False)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]


def test_a_late_writer_cannot_keep_a_failed_folder_alive(tmp_path, monkeypatch):
    """On a cluster, other workers are still writing when the error of one arrives."""
    remove, late = os.rmdir, []

    def remove_after_a_write(*arguments, **keywords):
        with suppress(FileNotFoundError):
            late[0].write_text("late")
        remove(*arguments, **keywords)

    def fail():
        with whole_file(tmp_path / "out") as temporary:
            temporary.mkdir()
            late.append(temporary / "part")
            raise InputError("A faulty row.")

    monkeypatch.setattr(os, "rmdir", remove_after_a_write)
    with pytest.raises(InputError, match="faulty row"):
        fail()
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
def test_text_stays_text(name, delimiter, tmp_path):
    frame = pd.DataFrame({"=SUM(A1)": ["@x", "-2+3", "a\r=b", None], -1: [-0.1, 1 / 3, None, 2]})
    frame["c"] = pd.Categorical(["+a", "-5", "[red]", "+a"])
    before = frame.copy()
    write_table(frame, tmp_path / name)
    with open(tmp_path / name, newline="") as file:
        assert list(csv.reader(file, delimiter=delimiter)) == [
            ["'=SUM(A1)", "-1", "c"],
            ["'@x", "-0.1", "'+a"],
            ["'-2+3", repr(1 / 3), "-5"],
            ["a\n=b", "", "[red]"],
            ["", "2", "'+a"],
        ]
    write_table(frame, tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "a.parquet"), before.rename(columns=str))


def test_a_row_without_a_value_keeps_its_line(tmp_path):
    write_table(pd.DataFrame({"weight": [1.5, None, 0.5]}), tmp_path / "a.csv")
    assert pd.read_csv(tmp_path / "a.csv").weight.isna().tolist() == [False, True, False]


def test_what_is_written_reads_back_the_same(tmp_path):
    frame = pd.DataFrame({"x": ["-", "+a, b", 'say "=1"', "'tis"], "flag": [True, False, True, True]})
    frame = frame.assign(at=pd.to_datetime(["2024-01-31", None] * 2), n=pd.array([2**60 + 1, None, 1, 2]))
    write_table(frame, tmp_path / "a.csv")
    table = load(tmp_path / "a.csv", "target", Options("y"))
    assert [table.column(name).names for name in frame] == [
        frame.x.tolist(),
        ["True", "False"],
        ["2024-01-31", None],
        [str(2**60 + 1), None, "1", "2"],
    ]
