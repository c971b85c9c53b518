"""The wall clock is stepped in the middle of a profile, for that process alone."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from cann_support import capture_with_framework
from opscope import Profile, _core
from simulated import libraries
from simulation import kineto_environment, skip_unless_simulated
from support import run, write_script

COMMON = """
import ctypes, os, sys, time, warnings
from pathlib import Path
import torch, opscope, simulated.cuda, simulation
from simulation import kernels_of

STEPS = 3600, -7200, 0.5, -0.5

def step_clock(seconds):
    ctypes.CDLL(None).step_wall_clock(ctypes.c_int64(int(seconds * 1e9)))

def work(count=20):
    for _ in range(count):
        tensor.neg().mm(tensor)

def check(profiler, began, count):
    kernels = kernels_of(profiler)
    assert kernels == [("neg_kernel", "aten::neg"), ("mm_kernel", "aten::mm")] * count, kernels
    events = profiler.events()
    assert max(event.time_range.end for event in events) < (time.monotonic() - began) * 1e6
    assert all(abs(kernel.duration - 5) < 0.1 for event in events for kernel in event.kernels)
    assert not any(profiler.health.values()), profiler.health

opscope._record.bridge.load()  # before the platform gets a cache of its own
home, collector = Path(sys.argv[1]), sys.argv[2]
platform = simulated.cuda.current() if collector == "kineto" else simulation.set_up(home, collector)
os.environ["OPSCOPE_COLLECTOR"] = collector
tensor = simulation.tensor_on(platform)
"""


@pytest.fixture(scope="module")
def run_stepped(cann_home):
    library = cann_home / "lib64/libwallclock.so"
    libraries.compile_library("wall_clock.c", library, "-Wl,--as-needed")

    def run_job(collector, source):
        skip_unless_simulated(cann_home, collector)
        path = [Path(__file__).parent, libraries.SOURCES.parent]
        environment = kineto_environment(cann_home) if collector == "kineto" else {}
        path += filter(None, [environment.get("PYTHONPATH")])
        environment |= {"LD_PRELOAD": str(library), "PYTHONPATH": ":".join(map(str, path))}
        run(sys.executable, write_script(COMMON + source), cann_home, collector, env=environment)

    return run_job


DURING = """
for seconds in STEPS:
    began = time.monotonic()
    with opscope.profile() as profiler:
        work()
        step_clock(seconds)
        work()
    check(profiler, began, 40)
"""

BETWEEN_CYCLES = """
began = time.monotonic()
schedule = opscope.schedule(wait=0, warmup=1, active=1, repeat=2)
with opscope.profile(schedule=schedule, acc_events=True) as profiler:
    for seconds in STEPS:
        if profiler.step_num % 2:
            work()
        step_clock(seconds)
        profiler.step()
check(profiler, began, 40)
"""

INSIDE_A_RING = """
with opscope.flight_recorder("flight"):
    step_clock(-3600)
    began = time.monotonic()
    with opscope.profile() as profiler:
        work()
    check(profiler, began, 20)
    import subprocess
    top = subprocess.run([Path(sys.executable).with_name("opscope"), "top", "flight", "--once"],
                         capture_output=True, text=True).stdout
    assert "ProfilerStep#0" in top and " min " not in top, top
"""

THROUGH_JSON = """
from opscope._record.collectors import kineto_bridge
kineto_bridge.load = lambda: RuntimeError("it is hidden")
with opscope.flight_recorder("flight"):
    step_clock(3600)
    began = time.monotonic()
    with opscope.profile() as profiler:
        work()
    assert len(kernels_of(profiler)) == 40 and not any(profiler.health.values())
with opscope.profile() as profiler:
    work()
    step_clock(3600)
    work()
assert not kernels_of(profiler) and "wall clock was set" in profiler.key_averages().table()
"""


@pytest.mark.parametrize("collector", ["kineto", "cupti", "mspti", "acl"])
def test_launches_and_times_stay_true(run_stepped, collector):
    # The simulated CANN writes exports and no raw data, and those keep their cycle's Unix time.
    source = DURING + BETWEEN_CYCLES * (collector != "acl") + INSIDE_A_RING
    run_stepped(collector, source + THROUGH_JSON * (collector == "kineto"))


def test_cycles_of_raw_cann_data_share_the_first_ones_clock():
    job, first = capture_with_framework()
    later = Path(shutil.copytree(first, "later_ascend_pt"))
    for path in *later.rglob("start_info*"), *later.rglob("end_info*"):
        if path.suffix != ".done":
            info = json.loads(path.read_text())
            for key in "collectionTimeBegin", "collectionTimeEnd":
                if info.get(key):
                    info[key] = str(int(info[key]) - 3600 * 10**6)
            path.write_text(json.dumps(info))
    sources = tuple((os.fsencode(each), 0, 1 << 62) for each in (first, later))
    events = Profile(_core.Profile(sources, (), False)).events()
    assert sum(len(event.kernels) for event in events) == 2 * len(job.kernels)
    assert max(event.time_range.end for event in events) < 60e6
