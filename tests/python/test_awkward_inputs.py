"""Rounded times, archives, pipes and lone tables are refused with their cause and a remedy."""

import bz2
import gzip
import json
import lzma
import os
import random
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

import opscope
from ascend_jobs import Job
from frozen import unpack
from kineto_events import JOB, write_trace
from support import PROGRAM, cli, load_quietly, only, read_csv

START = 1_750_000_123_456_789
ROUNDED = "times that a spreadsheet has rounded"


def write_kernels(starts, duration, separator=",", path="results/kernel_details.csv"):
    rows = [["Name", "Type", "Accelerator Core", "Start Time(us)", "Duration(us)"]]
    rows += [["add", "Add", "AI_CORE", start, duration] for start in starts]
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))
    return Path(path).parent


def uneven(count=30):
    chance = random.Random(1)
    return [START + 100 * at + chance.randrange(50) for at in range(count)]


@pytest.mark.parametrize(
    ("spell", "separator"),
    [
        ("{:.5E}".format, ","),
        ("{:.14e}".format, ","),
        (lambda time: f"{time:.2E}".replace(".", ","), ";"),
        (lambda time: time // 10 * 10, ","),
        (lambda time: f"{time // 10 * 10}.000", ","),
        (lambda time: f'"{time // 10 * 10:,}"', ","),
    ],
)
def test_rounded_times_are_refused(spell, separator):
    folder = write_kernels(map(spell, uneven()), 7, separator)
    said = cli("summary", folder, status=1).stderr
    assert ROUNDED in said and "kernel_details.csv" in said and "Start Time(us)" in said


def test_a_few_rounded_times_are_refused_if_they_make_kernels_overlap():
    folder = write_kernels([(START + 4 * at) // 10 * 10 for at in range(4)], 3)
    with pytest.raises(opscope.CaptureError, match=ROUNDED):
        opscope.load(folder)


@pytest.mark.parametrize(
    "starts",
    [
        uneven(),
        [f"{time:.15e}".replace("0e", "e") for time in uneven()],
        [f"{time // 10 * 10}\t" for time in uneven()],
        [START // 10 * 10 + 20 * at for at in range(30)],
    ],
    ids=["plain", "all digits", "kept as text", "even"],
)
def test_exact_times_are_read(starts):
    summary = json.loads(cli("summary", write_kernels(starts, 7), "--json").stdout)
    assert only(summary["devices"])["computing_us"] == 7 * 30


@pytest.mark.parametrize("name", ["op_summary", "task_time", "operator_memory", "memory_record"])
def test_a_rounded_table_among_others_is_left_out(name):
    cli("analyse", Job(5).write("job_ascend_pt", is_exported=True), "-o", "results")
    table = Path(f"results/{name}.csv")
    rows = [line.split(",") for line in table.read_bytes().decode().split("\r\n")]
    spelt = [
        [f"{float(c):.5E}" if c.endswith("\t") and len(c) > 16 else c for c in r] for r in rows
    ]
    assert spelt != rows
    table.write_bytes("\r\n".join(map(",".join, spelt)).encode())
    assert f"{table} has {ROUNDED}" in cli("analyse", "results", "-o", "again").stderr
    assert not any(b"E+15" in path.read_bytes() for path in Path("again").glob("*.csv"))
    assert len(read_csv("again/kernel_details.csv")) == len(Job(5).kernels)


VERBS = ["summary {}", "analyse {}", "export {} -o o.json", "report {} -o o.html", "diff {0} {0}"]
VERBS += ["cluster {}", "top {} --once"]


def pack(name):
    trace = Path(write_trace(JOB))
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w") as archive:
            archive.write(trace)
    elif ".tar" in name:
        with tarfile.open(name, "w:" + name.partition(".tar.")[2]) as archive:
            archive.add(trace)
    else:
        source = only(Path(unpack("killed")).glob("*.opscope")) if "opscope" in name else trace
        library = {".xz": lzma, ".bz2": bz2, ".gz": gzip}[Path(name).suffix]
        Path(name).write_bytes(library.compress(source.read_bytes()))
    return name


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        *((name, "tar -xf") for name in ("a.tar", "a.tar.gz", "a.tar.xz")),
        *[("a.zip", "unzip"), ("a.json.xz", "xz -d"), ("a.json.bz2", "bzip2 -d")],
        ("1.opscope.gz", "gzip -d"),
    ],
)
def test_an_archive_is_named_with_the_command_that_opens_it(name, remedy):
    pack(name)
    for verb in VERBS:
        assert remedy in cli(*verb.format(name).split(), status=1).stderr
    Path("folder").mkdir()
    shutil.move(name, "folder/upload")
    with pytest.raises(opscope.CaptureError, match=remedy):
        opscope.load("folder")


@pytest.mark.parametrize("name", ["-", "/dev/stdin", "fifo"])
def test_a_pipe_is_not_waited_for(name):
    os.mkfifo("fifo")
    for verb in VERBS:
        command = [PROGRAM, *verb.format(name).split()]
        result = subprocess.run(command, input="{}", capture_output=True, text=True, timeout=60)
        assert result.returncode == 1 and "save it to a file" in result.stderr
    with pytest.raises(OSError, match="save it to a file"):
        opscope.load("fifo")


def test_the_advice_for_a_lone_table_works():
    folder = write_kernels(uneven(), 7)
    assert (
        f"give its folder, {folder}"
        in cli("summary", folder / "kernel_details.csv", status=1).stderr
    )
    assert len(load_quietly(folder).tables["kernel_details"]) == 30
    export = only(Job(5).write("job_ascend_pt", is_exported=True).glob("PROF_*/*/op_summary_1.csv"))
    shutil.copy(export, "upload")
    with pytest.raises(opscope.CaptureError, match=r"lone table.*op_summary_0\.csv"):
        opscope.load("upload")
    Path("new").mkdir()
    shutil.move("upload", "new/op_summary_0.csv")
    assert len(load_quietly("new").tables["kernel_details"]) == len(Job(5).kernels)
