"""From flags and a TOML file to the options of `estimate()`."""

import json
import os
import shlex
from dataclasses import fields
from pathlib import Path

import pytest

from sjs_opt import estimator
from sjs_opt.cli import main
from sjs_opt.cli.flags import Flags
from sjs_opt.options import Options


class Reached(Exception):
    pass


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Returns the options that reach the engine, or the error's text."""
    monkeypatch.chdir(tmp_path)
    Path("source.csv").write_text("y,p_<=5,p_>5,new=1\n9:00,0.5,0.5,0.5\n9:30,0.5,0.5,0.5\nlate,0.5,0.5,0.5\n")

    def stop(label, options):
        raise Reached({"label": label, **options})

    monkeypatch.setattr(estimator, "parse_options", stop)

    def options(flags, toml=None, command="estimate"):
        if toml is not None:
            Path("job.toml").write_text(toml, "utf-8-sig")
            flags += " --config job.toml"
        try:
            assert main([command, "source.csv", "source.csv", *shlex.split(flags)]) == 2
        except Reached as reached:
            return reached.args[0]
        return " ".join(capsys.readouterr().err.split())

    return options


def test_every_option_has_a_flag():
    assert {option.name for option in fields(Options)} - {flag.name for flag in fields(Flags)} == {"classifier"}


@pytest.mark.parametrize(
    ("flags", "toml", "expected"),
    [
        ("--proba -1=a -ve=b 1=c", 'proba = {-1 = "a", -ve = "b", 1 = "c"}', {"-1": "a", "-ve": "b", "1": "c"}),
        ("--proba <=5=p_<=5 >5=p_>5", '[proba]\n"<=5" = "p_<=5"\n">5" = "p_>5"', {"<=5": "p_<=5", ">5": "p_>5"}),
        ("--positive -ve", 'positive = "-ve"', "-ve"),
        ("--payoffs -1:1=-5 1:1=2.5", "[payoffs]\n-1.1 = -5\n1.1 = 2.5", {("-1", "1"): -5, ("1", "1"): 2.5}),
        ("--payoffs 9:00:late=1", '[payoffs]\n"9:00".late = 1', {("9:00", "late"): 1}),
        ("--challengers new=1 b=q", 'challengers = ["new=1", "b=q"]', {"new=1": "new=1", "b": "q"}),
        ("--challengers v2:a=p v2:9:00=q", '[challengers.v2]\na = "p"\n"9:00" = "q"', {"v2": {"a": "p", "9:00": "q"}}),
        ("--bins a=-1,2 b=3, c=4", "bins = {a = [-1, 2], b = [3], c = 4}", {"a": [-1, 2], "b": [3], "c": 4}),
        ("--segments a 'b c'", 'segments = ["a", "b c"]', ["a", "b c"]),
        ("--sampling-weight w", 'sampling_weight = "w"', "w"),
        ("--label-chance c", 'label-chance = "c"', "c"),
        ("--threshold 0", "threshold = 0", 0),
        ("--method one-more", 'method = "one-more"', "one-more"),
        (
            "--solver-options max_iter=5 eps=1e-3 verbose=False method=qdldl",
            'solver_options = {max_iter = 5, eps = 1e-3, verbose = false, method = "qdldl"}',
            {"max_iter": 5, "eps": 0.001, "verbose": False, "method": "qdldl"},
        ),
    ],
)
def test_a_flag_and_a_key_give_the_same_option(run, flags, toml, expected):
    name = flags.split()[0][2:].replace("-", "_")
    assert run(f"{flags} --label y") == run("--label y", toml) == {"label": "y", name: expected}


@pytest.mark.parametrize(
    "flags",
    [
        "--proba a=p q",
        "--proba a=p a=q",
        "--payoffs yes=1",
        "--payoffs a:b=much",
        "--challengers a=p a:b=q",
        "--bins x",
    ],
)
def test_a_word_that_cannot_be_read_is_quoted(run, flags):
    assert f"Cannot read {flags}. Give " in run(f"--label y {flags}")


def test_flags_win_over_a_commands_table_and_that_over_the_top_level(run):
    toml = 'label = "y"\nseed = 1\nlevel = 0.5\nignore = ["a", "b"]\nshifted = "a"\n'
    toml += '[estimate]\nseed = 2\nlevel = 0.6\n[monitor]\nby = "week"\n'
    shared = {"label": "y", "seed": 1, "level": 0.5, "ignore": ["a", "b"], "shifted": ["a"]}
    assert run("", toml, "monitor") == shared
    changed = {"seed": 2, "level": 0.7, "ignore": ["c"], "shifted": []}
    assert run("--level 0.7 --ignore c --label-shift", toml) == shared | changed


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('lable = "y"', "no option 'lable', which is in 'job.toml'. Did you mean 'label'?"),
        ('every = "week"', "put it under [monitor]"),
        ("[monitor]\nevry = 1", "under [monitor]. Did you mean 'every'?"),
        ("[montor]\nevery = 1", "no option 'montor'"),
        ('level = "high"', "[level] from job.toml"),
        ("[level]\na = 1", "cannot be a table"),
        ("label = y", "line 1"),
    ],
)
def test_a_fault_in_the_file_is_named(run, toml, message):
    assert message in run("--label y", toml)


def test_a_missing_file_is_named(run):
    assert "Cannot find the options file 'none.toml'" in run("--config none.toml")


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs a path for a pipe")
def test_a_piped_source_is_read_once_and_a_class_may_look_like_a_flag(tmp_path, capsys):
    rows = b"y,p\n" + b"-a,0.8\nb,0.3\nb,0.1\nb,0.6\n" * 20
    (tmp_path / "t.csv").write_bytes(rows)
    reader, writer = os.pipe()
    os.write(writer, rows)
    os.close(writer)
    flags = ["--label", "y", "--proba", "-a=p", "--positive", "-a", "--json"]
    assert main(["estimate", f"/dev/fd/{reader}", str(tmp_path / "t.csv"), *flags]) == 0
    os.close(reader)
    assert json.loads(capsys.readouterr().out)["priors"]["-a"]["source"] == pytest.approx(0.25)
