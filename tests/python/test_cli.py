"""The program's usage and progress bar, and `analyse` and `export` on our own captures."""

import os
import pty
import shutil
import subprocess
import time
from pathlib import Path

import pytest

import opscope
from support import (
    PROGRAM,
    cli,
    counts,
    negate,
    only,
    read_csv,
    read_json,
    record,
    slices,
)


@pytest.fixture
def capture():
    profiler = record(lambda: negate(3), record_shapes=True)
    return Path(shutil.copytree(profiler.capture_path, "captures/one"))


def test_help_version_and_usage():
    assert cli("--version").stdout == f"opscope {opscope.__version__}\n"
    for verb in ("run", "analyse", "export"):
        assert verb in cli("--help").stdout
        assert cli(verb, "--help").stdout.startswith(f"Usage: opscope {verb}")
        assert "Usage" in cli(verb, status=2).stderr
        assert "unknown option --wrong" in cli(verb, "--wrong", status=2).stderr
    assert "unknown verb" in cli("wrong", status=2).stderr


def test_options_are_not_abbreviated():
    for verb, *words in ["cluster", "--rank"], ["export", "--out", "a"], ["analyse", "--job=2"]:
        assert f"unknown option {words[0]}; did" in cli(verb, "x", *words, status=2).stderr
    assert "not a number from 1" in cli("analyse", "x", "--jobs=1.5", status=2).stderr


def test_analyse_leaves_the_input_alone(capture):
    before = list(capture.iterdir())
    assert cli("analyse", capture, "-o", "out").stdout == "out\n"
    assert list(capture.iterdir()) == before
    assert sum(row["Name"] == "aten::neg" for row in read_csv("out/operator_details.csv")) == 3
    assert Path("out/analyse.done").exists()


def test_one_bad_capture_does_not_stop_the_others(capture):
    shutil.copytree(capture, "captures/bad")
    only(Path("captures/bad").iterdir()).write_bytes(b"junk")
    assert "captures/bad" in cli("analyse", "captures", "-o", "out", status=1).stderr
    assert Path("out/one/analyse.done").exists()
    assert "holds 2 captures" in cli("export", "captures", "-o", "trace.json", status=1).stderr


def test_export_by_suffix(capture):
    for name in ("trace.json", "trace.json.gz", "stacks.folded"):
        cli("export", capture, "-o", name)
    assert read_json("trace.json") == read_json("trace.json.gz")
    assert len(slices(read_json("trace.json"), "cpu_op")) == 12
    assert "aten::ones;aten::empty " in Path("stacks.folded").read_text()
    assert "end its name with" in cli("export", capture, "-o", "trace.txt", status=2).stderr


def test_a_cut_off_capture_can_be_salvaged(capture):
    file = only(capture.iterdir())
    file.write_bytes(file.read_bytes()[:-100])
    assert "--salvage" in cli("analyse", capture, status=1).stderr
    with pytest.warns(match="damaged"):
        assert counts(opscope.load(capture, salvage=True))["aten::neg"] == 3


def test_progress_shows_only_on_a_terminal():
    profiler = record(lambda: negate(5000))
    os.mkfifo("slow.json")
    command = [PROGRAM, "export", profiler.capture_path, "-o", "slow.json"]
    screen, terminal = pty.openpty()
    with open("log", "w") as log:
        for messages in (terminal, log):
            with subprocess.Popen(command, stderr=messages), open("slow.json", "rb") as pipe:
                time.sleep(0.15)  # from its opening of the pipe, until a bar is due
                pipe.read()
    os.close(terminal)
    assert b"% slow.json" in os.read(screen, 4096)
    os.close(screen)
    assert Path("log").read_text() == ""
