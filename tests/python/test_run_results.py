"""What `opscope run` ends with. The jobs put a prepared capture in their folder, which is quick."""

import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

import opscope
from support import PROGRAM, cli, negate, only, run, write_script

ADOPT = """
    import glob, shutil, sys
    shutil.copytree("prepared", glob.glob(glob.escape(sys.argv[1]) + "/*")[0], dirs_exist_ok=True)
"""


def prepare(work=negate):
    with opscope.profile(activities=["CPU"]) as profiler:
        work()
    Path("prepared").mkdir()
    for path in profiler.capture_path.iterdir():
        Path("prepared", path.name).write_bytes(path.read_bytes())


def finish(output="out", **options):
    return cli("run", "-o", output, write_script(ADOPT), output, **options)


def command_after(label, printed):
    line = only(line for line in printed.splitlines() if line.startswith(label))
    program, *arguments = shlex.split(line.removeprefix(label))
    assert program == "opscope"
    return arguments


def test_a_large_capture_gives_its_latest_part_and_the_command_for_the_whole():
    def work():
        with opscope.record_function("early"):
            negate()
        for _ in range(20_000):
            opscope.mstx.mark("x" * 4000)
        with opscope.record_function("late"):
            negate()

    prepare(work)
    printed = finish("it's here").stdout
    assert "only its latest part, from" in printed
    assert ("  early " in printed, "  late " in printed) == (False, True)
    assert "only its latest part" in only(Path("it's here").glob("*/*.html")).read_text()
    assert "  early " in cli(*command_after("Whole:", printed), "--rows", "10").stdout


def test_msprof_is_not_waited_for():
    prepare()
    for folder in "prepared/FRAMEWORK", "prepared/PROF_000001_1/host/data", "bin":
        Path(folder).mkdir(parents=True)
    Path(write_script("#!/bin/sh\ntouch ran", "bin/msprof")).chmod(0o755)
    printed = finish(env={"PATH": f"{Path('bin').absolute()}:{os.environ['PATH']}"}).stdout
    assert "aten::neg" in printed
    assert "the NPU's files were not read" in printed
    assert not Path("ran").exists()
    cli(*command_after("Whole:", printed), env={"PATH": f"bin:{os.defpath}"})
    assert Path("ran").exists()


def test_the_report_replaces_no_file():
    prepare()
    Path("prepared/opscope-report.html").write_text("mine")
    result = finish()
    assert "another file has its name" in result.stderr
    assert only(Path("out").glob("*/*.html")).read_text() == "mine"
    cli(*command_after("Report:", result.stdout))


def test_the_report_leaves_a_nearly_full_disk_alone():
    prepare()
    Path("disk").mkdir()
    command = f"mount -t tmpfs -o size=400k none disk && {PROGRAM} run -o disk script.py disk"
    if os.system("unshare -rm mount -t tmpfs none disk 2>/dev/null"):
        pytest.skip("this user cannot mount a small disk")
    write_script(ADOPT)
    result = run("unshare", "-rm", "sh", "-c", f"{command} && ls disk/* >listed")
    assert "aten::neg" in result.stdout
    assert "the disk is nearly full" in result.stderr
    assert ".html" not in Path("listed").read_text()


def test_a_capture_that_cannot_be_read_leaves_the_status_alone():
    Path("prepared").mkdir()
    Path("prepared/1.opscope").write_text("nonsense")
    assert "there is no summary" in finish().stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_the_work_cancels_it_and_leaves_the_status(number):
    """An msprof that never ends holds the work, and tells when it has begun."""
    prepare()
    for folder in "prepared/FRAMEWORK", "prepared/PROF_000001_1/host/data", "bin":
        Path(folder).mkdir(parents=True)
    Path(write_script("#!/bin/sh\necho >begun\nexec sleep 300", "bin/msprof")).chmod(0o755)
    os.mkfifo("begun")
    write_script("", "torch.py")  # the wait needs only its import
    script = write_script(ADOPT + "    import torch\n    sys.exit(6)")
    command = [PROGRAM, "run", "--tables", "-o", "out", script, "out"]
    env = os.environ | {"PATH": f"bin:{os.defpath}"}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as job:
        Path("begun").read_text()
        job.send_signal(signal.SIGUSR1)
        job.send_signal(number)
        assert "there is no summary" in job.stderr.read()
    assert job.returncode == 6
