"""A job whose capture is truncated or removed, or whose descriptors it closes itself."""

import os
import shutil
import time
import warnings
from pathlib import Path

import pytest

import opscope
from forked import run_forked
from simulation import kernels_of, on_simulated, tensor_on
from support import cli, counts, load_quietly, negate, only


def file_of(folder):
    return only(Path(folder).glob("*.opscope"))


@pytest.mark.parametrize("buffered", ["0", "1"])
def test_the_results_of_a_truncated_capture_say_what_is_lost(monkeypatch, buffered):
    monkeypatch.setenv("OPSCOPE_BUFFERED", buffered)
    with pytest.warns(match="events were dropped .*was truncated"), opscope.profile() as profiler:
        negate(1000)
        os.truncate(file_of(profiler.capture_path), 0)
        negate(1000)
    assert profiler.health["dropped_events"] >= 2000
    assert "was truncated" in profiler.key_averages().table()
    assert "truncated" in cli("summary", profiler.capture_path).stdout


def test_a_capture_that_is_emptied_after_the_stop():
    with opscope.profile() as profiler:
        negate()
    os.truncate(file_of(profiler.capture_path), 0)
    assert profiler.health["damaged_parts"] == 1


@pytest.mark.parametrize("when", ["before", "after"])
def test_faulthandler_keeps_the_jobs_own_faults(when):
    result = run_forked(
        """
        import faulthandler, mmap, os, sys, torch, opscope
        if sys.argv[1] == "before":
            faulthandler.enable()
        with opscope.flight_recorder("out") as recorder:
            faulthandler.enable()
            recorder.step()
            os.truncate(next(recorder.ring_path.glob("*.opscope")), 0)
            torch.ones(2).neg()
            print("survived", file=sys.stderr, flush=True)
            with open("own", "w+b") as file:
                file.truncate(4096)
                view = mmap.mmap(file.fileno(), 4096)
                file.truncate(0)
                view[0]
        """,
        when,
        status=-7,
    )
    assert result.stderr.count("Fatal Python error: Bus error") == 1
    assert result.stderr.index("survived") < result.stderr.index("Fatal Python error")


def test_a_loaders_worker_survives_with_its_own_handler():
    result = run_forked(
        """
        import glob, os, torch, opscope

        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, index):
                value = torch.ones(2).neg()
                (path,) = glob.glob(f"captures/*/{os.getpid()}.opscope")
                os.truncate(path, 0)
                return value.neg()

        os.environ["OPSCOPE_DIR"] = "captures"
        with opscope.profile(follow_children=True):
            options = dict(num_workers=1, multiprocessing_context="fork")
            loader = torch.utils.data.DataLoader(Data(), **options)
            print(len(list(loader)))
        """
    )
    assert result.stdout == "4\n"


@pytest.mark.parametrize(
    "damage",
    [
        lambda ring: os.truncate(file_of(ring), 5000),
        lambda ring: shutil.rmtree("logs"),
        lambda ring: os.rename("logs", "rotated"),
    ],
)
def test_a_flight_recorder_gets_a_new_ring(damage):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with (
            pytest.raises(ZeroDivisionError),
            opscope.flight_recorder("logs", with_stack=True) as r,
        ):
            negate()
            damage(r.ring_path)
            deadline = time.monotonic() + 60
            while not any("and goes on" in str(each.message) for each in caught) or not (
                (r.ring_path / ".recorder").exists()
            ):
                assert time.monotonic() < deadline
                time.sleep(0.01)
                r.step()
            assert "running" in cli("top", "logs", "--once").stdout
            assert r.ring_path.stat().st_mode & 0o777 == 0o700
            r.step()
            negate(3)
            raise ZeroDivisionError
    saved = load_quietly(only(Path("logs").glob("*_exception_*")))
    assert counts(saved)["aten::neg"] == 3
    assert saved.health["dropped_events"]
    stack = next(event.stack for event in saved.events() if event.name == "aten::neg")
    assert any("test_a_flight_recorder_gets_a_new_ring" in frame for frame in stack)


@on_simulated("mspti")
def test_a_job_that_closes_all_descriptors_keeps_its_own(platform):
    tensor = tensor_on(platform)
    before = set(map(int, os.listdir("/proc/self/fd")))
    with opscope.profile() as profiler:
        Path("checkpoint").write_text("weights")
        ours = set(map(int, os.listdir("/proc/self/fd"))) - before
        own = os.open("checkpoint", os.O_RDWR)
        for descriptor in ours:
            os.dup2(own, descriptor)
        tensor.neg()
        negate(20000)
    assert all(os.pread(descriptor, 99, 0) == b"weights" for descriptor in ours)
    assert kernels_of(profiler) == [("neg_kernel", "aten::neg")]
    assert counts(profiler)["aten::neg"] == 20001
