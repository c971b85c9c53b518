"""Captures with no size limit of their own leave most of a small disk to the job."""

import os
import sys
from pathlib import Path

import pytest

import opscope
from opscope import _core
from simulation import on_simulated
from support import run, write_script

MEGABYTES = 8
TENTH = (MEGABYTES << 20) // 10

# Without PyTorch, so that each process starts at once.
COMMON = """
import os, subprocess, sys, warnings
from opscope import _core as core

def used():
    disk = os.statvfs("disk")
    return (disk.f_blocks - disk.f_bfree) * disk.f_frsize

def fill(events):
    for _ in range(events // 100):
        core.record_metadata("filler", '"' + "x" * 1000 + '"')
"""


def on_small_disk(source, megabytes=MEGABYTES):
    """Returns the numbers that the script prints."""
    mount = f"mount -t tmpfs -o size={megabytes}m tmpfs disk"
    Path("disk").mkdir()
    if os.system(f"unshare -rm {mount} 2>/dev/null"):
        pytest.skip("this user may not mount a small file system")
    write_script(COMMON, "common.py")
    own_ledger = "mount -t tmpfs tmpfs /dev/shm"  # as other tests record at the same time
    inside = f"{mount} && {own_ledger} && exec {sys.executable} {write_script(source)}"
    return [int(word) for word in run("unshare", "-rm", "sh", "-c", inside).stdout.split()]


def test_a_process_takes_at_most_a_gibibyte():
    with opscope.profile():
        assert 0 < _core.record_size_limit() <= 1 << 30
    with opscope.profile(max_capture_bytes=1 << 50):
        assert _core.record_size_limit() == 1 << 50


def test_ranks_that_share_only_the_disk():
    *dropped, used = on_small_disk("""
        from common import *
        if len(sys.argv) > 1:
            core.record_start(f"disk/rank{sys.argv[1]}", 0, False)
            print(flush=True)
            sys.stdin.readline()
            fill(200_000)
            core.record_stop()
            print(core.record_dropped()[0], flush=True)
            sys.exit()
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        ranks = [subprocess.Popen([sys.executable, __file__, str(n)], **pipes) for n in range(4)]
        for rank in ranks:
            rank.stdout.readline()
        print(*(int(rank.communicate(b"\\n")[0]) for rank in ranks), used())
        """)
    assert all(dropped)
    assert TENTH // 2 < used <= TENTH


def test_children_that_follow_one_another_and_a_later_run():
    first, both = on_small_disk("""
        from common import *
        if len(sys.argv) > 1:
            core.record_start(sys.argv[1], 0, False)
            fill(30_000)
            sys.exit()
        for _ in range(4):
            subprocess.run([sys.executable, __file__, "disk/run"])
        print(used())
        subprocess.run([sys.executable, __file__, "disk/later"], check=True)
        print(used())
        """)
    assert TENTH // 2 < first <= TENTH
    assert both - first > 300_000


def test_cycles_share_the_limit_and_removed_ones_give_it_back():
    used, refused, dropped, asked = on_small_disk("""
        import shutil
        from common import *
        refused = 0
        for cycle in range(300):
            try:
                core.record_start(f"disk/kept/{cycle}", 0, False)
            except OSError as error:
                refused += "a tenth of the free space" in str(error)
            fill(10_000)
            core.record_stop()
        print(used(), refused)
        shutil.rmtree("disk/kept")
        dropped = 0
        for cycle in range(50):
            core.record_start(f"disk/{cycle}", 0, False)
            fill(10_000)
            core.record_stop()
            dropped += core.record_dropped()[0]
            shutil.rmtree(f"disk/{cycle}")
        core.record_start("disk/asked", 1 << 30, False)
        fill(400_000)
        print(dropped, used())
        """)
    assert (used <= TENTH, refused > 200, dropped) == (True, True, 0)
    assert asked > 4_000_000


def test_a_flight_recorder_with_its_saves_and_a_profile_inside():
    used, saves, dropped = on_small_disk("""
        from common import *
        import torch, opscope
        os.environ["OPSCOPE_DIR"] = "disk/inside"
        with opscope.flight_recorder("disk/flight", max_saves=100, slow_floor=1e9) as recorder:
            with opscope.profile() as profiler:
                fill(200_000)
            for _ in range(10):
                for _ in range(2000):
                    torch.ones(2)
                assert recorder.dump().exists()
            print(used(), len(recorder.saves), profiler.health["dropped_events"])
        """)
    assert used <= TENTH
    assert (0 < saves < 10, dropped > 0) == (True, True)


@on_simulated("cupti")
def test_the_device_is_told_the_default_limit(platform):
    limits = []
    collector = opscope._record.collectors.COLLECTORS["cupti"]
    collector.needs_monitor = True
    collector.bytes_to_set_aside = lambda self, limit: limits.append(limit) or 0
    with opscope.profile():
        pass
    assert 0 < limits[0] <= 1 << 30


def test_a_ring_that_was_asked_for_keeps_its_size_whatever_that_is():
    default, asked = on_small_disk(
        """
        import opscope
        for options in {}, {"ring_bytes": 16 << 20}:
            with opscope.flight_recorder("disk", **options) as recorder:
                print(next(recorder.ring_path.glob("*.opscope")).stat().st_size)
        """,
        megabytes=20,
    )
    assert default < asked == 16 << 20
