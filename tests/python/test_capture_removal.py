"""Whatever removes a capture's folder deletes all that opscope wrote there, and nothing else."""

import gc
import os
from pathlib import Path

import pytest

import opscope
from opscope import npu
from support import cli, negate, only

pytestmark = pytest.mark.filterwarnings("ignore::opscope.OpscopeWarning")
USERS_FILES = (
    *("notes.txt", "profiler_info_notes.json", "FRAMEWORK/notes.txt", "logs/train.log"),
    *("PROF_01/plan.txt", "ASCEND_PROFILER_OUTPUT/mine.csv", "results/7.opscope"),
)


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def add_users_files(folder):
    for name in USERS_FILES:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("mine")


def test_a_stop_during_the_warm_up():
    options = {
        "schedule": npu.schedule(wait=0, warmup=2, active=1),
        "on_trace_ready": npu.tensorboard_trace_handler("out"),
    }
    with npu.profile(**options):
        assert only(Path("out").iterdir())
    assert not list(Path("out").iterdir())
    with npu.profile(**options):
        add_users_files(folder := only(Path("out").iterdir()))
    assert files_in(folder) == set(USERS_FILES)


@pytest.mark.parametrize("module", [opscope, npu])
@pytest.mark.parametrize("has_users_files", [False, True])
def test_a_temporary_capture_that_was_analysed(module, has_users_files):
    with module.profile() as profiler:
        negate()
    folder = profiler.capture_path
    cli("analyse", folder)
    if has_users_files:
        add_users_files(folder)
        edited = folder / "ASCEND_PROFILER_OUTPUT/trace_view.json"
        os.utime(edited, (edited.stat().st_mtime + 60,) * 2)
    del profiler
    gc.collect()
    if has_users_files:
        assert files_in(folder) == {*USERS_FILES, "ASCEND_PROFILER_OUTPUT/trace_view.json"}
    else:
        assert not folder.exists()


def test_a_ring_and_a_file_that_is_there_while_ascends_files_are_written():
    with opscope.flight_recorder("out") as recorder:
        add_users_files(ring := recorder.ring_path)
    assert files_in(ring) == set(USERS_FILES)
    with npu.profile() as profiler:
        add_users_files(profiler.capture_path)
    assert files_in(profiler.capture_path) > set(USERS_FILES)


def test_no_link_is_followed():
    with opscope.profile() as profiler:
        negate()
    folder = profiler.capture_path
    Path("elsewhere").mkdir()
    Path("elsewhere/7.opscope").touch()
    (folder / "FRAMEWORK").symlink_to(Path("elsewhere").absolute())
    del profiler
    gc.collect()
    assert os.listdir(folder) == ["FRAMEWORK"]
    assert os.listdir("elsewhere") == ["7.opscope"]
