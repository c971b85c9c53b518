"""What a flight recorder removes of what earlier ones have left in its folder."""

import os
import time
from pathlib import Path

import pytest

import opscope
from flights import MIB
from forked import run_forked
from opscope._steps import flight_leftovers
from support import (
    cli,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*(range|process)\\(e?s\\)")


def test_restarts_do_not_fill_the_folder():
    run_forked(
        """
        import os, opscope

        def start(rank):
            os.environ["RANK"] = str(rank)
            recorder = opscope.flight_recorder("out", ring_bytes=1 << 20, max_saves=3)
            recorder.start()
            return recorder

        def live_and_die(rank, step):
            if child := os.fork():
                return os.waitpid(child, 0)
            recorder = start(rank)
            for _ in range(step):
                recorder.step()
            recorder.dump()
            os._exit(0)

        opscope._record.bridge.load()
        os.makedirs("out/notes_rank0_1_20200101000000_opscope")
        live_and_die(1, 0)
        neighbour = start(0)  # another job, which is running
        neighbour.dump()
        for step in range(1, 6):
            live_and_die(0, step)
        assert neighbour.ring_path.exists()
        """
    )
    names = [path.name for path in Path("out").iterdir()]
    assert sum("_rank1_" in name for name in names) == 2
    steps = [name.split("_")[-3] for name in names if "_rank0_" in name and "_dump_" in name]
    assert sorted(steps) == ["step0", "step4", "step5"]
    assert sum("_rank0_" in name and "_ring_" in name for name in names) == 3
    assert sum(name.startswith("notes") for name in names) == 1


def run_job(dumps, max_saves=1):
    with opscope.flight_recorder("out", ring_bytes=MIB, max_saves=max_saves) as recorder:
        return [recorder.dump() for _ in range(dumps)]


def make_old(*folders, age=9000):
    for file in (file for folder in folders for file in folder.iterdir()):
        os.utime(file, (time.time() - age,) * 2)


def test_a_job_loses_nothing_to_a_neighbour_just_after_its_end(monkeypatch):
    with opscope.flight_recorder("out", ring_bytes=MIB, max_saves=3) as recorder:
        saves = [recorder.dump() for _ in range(3)]
        make_old(*saves)
    neighbours = run_job(1) + run_job(1)
    monkeypatch.setattr("sys.argv", ["another.py"])
    neighbours += run_job(1, max_saves=3)
    run_job(0)
    assert [each.exists() for each in saves + neighbours] == [True] * 3 + [False, True, True]
    make_old(*saves)
    run_job(0)
    assert [each.exists() for each in saves] == [False, False, True], "its own limit holds"


def test_only_a_recorders_own_output_is_removed():
    (renamed,) = run_job(1)
    renamed = renamed.rename(renamed.with_name(f"keep_{renamed.name}"))
    with opscope.flight_recorder("out", ring_bytes=MIB, max_saves=1) as recorder:
        annotated = recorder.dump()
        (annotated / "notes.txt").touch()
        analysed = recorder.dump()
    cli("analyse", analysed)
    lookalike = Path("out/vm_7_dump_step1_20200101000000_opscope").absolute()
    lookalike.mkdir()
    (lookalike / "7.opscope").touch()
    (damaged,) = run_job(1)
    (damaged / flight_leftovers.LABEL).write_text('{"max_saves": "')
    make_old(renamed, annotated, lookalike, damaged)
    kept = [renamed, annotated, lookalike, damaged, *run_job(1)]
    run_job(0)
    assert sorted(recorder.dir.iterdir()) == sorted(kept)


def test_a_ring_on_another_host_lives_while_it_is_written(monkeypatch):
    """Locks may not reach there."""

    def leave(name, ring):
        folder = Path("out", f"far_7_{name}_20200101000000_opscope")
        folder.mkdir(parents=True)
        (folder / "7.opscope").touch()
        with monkeypatch.context() as patch:
            patch.setattr("socket.gethostname", lambda: "far")
            flight_leftovers.label(folder, ring or folder, 1)
        return folder

    ring = leave("ring", None)
    save = leave("slow_step5", ring)
    make_old(save)
    run_job(1)
    run_job(0)
    assert (ring.exists(), save.exists()) == (True, True)
    make_old(ring, age=200)
    run_job(0)
    assert (ring.exists(), save.exists()) == (False, False)
