"""Who looks for requests: the steps of a job that has one thread, and else a thread."""

import re
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

import opscope
from opscope._record import session
from opscope._steps import watcher
from support import PROGRAM, only, run_script, steps_of


@pytest.fixture
def job(monkeypatch):
    """A process with one thread and a local folder, whose steps take what the test says."""
    job = SimpleNamespace(now=0.0, is_alone=True, looks=[], watcher=None)
    monkeypatch.setattr(watcher, "POLL_SECONDS", 1000)
    monkeypatch.setattr(watcher, "monotonic", lambda: job.now)
    monkeypatch.setattr(watcher, "is_single_threaded", lambda: job.is_alone)
    monkeypatch.setattr(watcher, "_LOCAL_FILE_SYSTEMS", {"proc"})

    def watch(folder="/proc"):
        job.watcher = watcher.Watcher("watcher", Path(folder), lambda: job.looks.append(job.now))

    def run(*lengths):
        for seconds in lengths:
            job.now += seconds
            job.watcher.step()

    job.watch, job.run = watch, run
    job.has_thread = lambda: any(each.name == "watcher" for each in threading.enumerate())
    yield job
    job.watcher.close()
    assert not job.has_thread()


def test_the_steps_look_until_they_are_far_apart(job):
    job.watch()
    job.run(9000, *[400] * 6, 9000)
    assert (job.looks, job.has_thread()) == ([9000, 10_200, 11_400, 20_400], False)
    job.run(9000, 9000)
    assert (len(job.looks), job.has_thread()) == (5, True)


def test_the_thread_starts_once_the_job_has_another(job):
    job.watch()
    job.is_alone = False
    job.run(1000)
    assert job.has_thread()


@pytest.mark.parametrize("folder", [".", "missing"])
def test_the_steps_never_touch_another_file_system(job, folder):
    job.watch(folder)
    job.run(1000, 1000)
    assert (job.looks, job.has_thread()) == ([], True)


def test_tasks_are_off_the_steps_unless_no_thread_can_start(job, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    def task():
        threads.append(threading.current_thread().name)

    threads = []
    job.watch()
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        job.watcher.submit(task)
    job.watcher.submit(task)
    assert job.watcher.catch_up().wait(120)
    assert threads == [threading.current_thread().name, "watcher"]


@pytest.mark.parametrize("is_buffered", [False, True])
def test_a_ring_that_is_not_mapped_has_a_thread_to_flush_it(monkeypatch, is_buffered):
    """As on a local file system that cannot reserve space."""
    if not watcher._is_local(Path.cwd()):
        pytest.skip("the test's folder is not on a local file system")
    monkeypatch.setattr(watcher, "is_single_threaded", lambda: True)
    monkeypatch.setattr(session, "is_buffering_forced", lambda: is_buffered)
    with opscope.flight_recorder("out", ring_bytes=1 << 20):
        assert any(each.name == "opscope flight" for each in threading.enumerate()) == is_buffered


@pytest.mark.slow
def test_a_real_job_with_one_thread_waits_without_a_second():
    if not watcher._is_local(Path.cwd()):
        pytest.skip("the test's folder is not on a local file system")
    opscope._record.bridge.load()  # building it takes threads
    output = run_script(
        """
        import subprocess, sys, time, torch, opscope

        with opscope.flight_recorder("out", light=True, slow_floor=600) as recorder:
            options = "--steps", "2", "--timeout", "120s"
            trigger = subprocess.Popen([sys.argv[1], "trigger", "out", *options])
            while trigger.poll() is None and not recorder._on_demand._queue:
                time.sleep(0.01)
                recorder.step()
            assert opscope._steps.watcher.is_single_threaded()
            for _ in range(100):
                recorder.step()
        sys.exit(trigger.wait())
        """,
        PROGRAM,
        env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )
    steps = re.search(r"Steps (\d+) to (\d+) will", output.stdout).groups()
    assert steps_of(opscope.load(only(Path("out").glob("*_ascend_pt")))) == list(map(int, steps))
