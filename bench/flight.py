"""What it costs to leave opscope on: the flight recorder, and waiting for a trigger.

Timing cannot show a tenth of a percent on a shared machine, so callgrind counts the instructions of
the job's thread. The watching thread wakes by the clock, so its CPU time is measured apart.
"""

import contextlib
import ctypes
import functools
import gc
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import opscope
from harness import Row, Workload, in_child, memory_mib, new_profiler
from opscope import _flight, _on_demand, _optimizer_steps
from opscope._bridge_build import build
from opscope.npu import dynamic_profile
from while_recording import time_rounds
from workloads import Step, train

COUNTED_STEPS = 5
OPERATORS_EVERY = 100  # the default
EVENTS = 100_000_000
EVENTS_PER_STEP = 2_000
WATCHING_SECONDS = 5


def _new_recorder(**options: bool) -> opscope.flight_recorder:
    """Steps are judged as usual, but a process that waits for its turn must not save."""
    folder = tempfile.mkdtemp(dir=os.environ["OPSCOPE_DIR"])
    return opscope.flight_recorder(folder, slow_floor=3600, **options)  # type: ignore[arg-type]


@contextlib.contextmanager
def _waiting() -> Iterator[None]:
    """As with PROF_CONFIG_PATH, which costs more than calls of dynamic_profile.step()."""
    dynamic_profile.init(tempfile.mkdtemp(dir=os.environ["OPSCOPE_DIR"]))
    _optimizer_steps.listen(dynamic_profile._step_with_optimizer)
    yield
    _optimizer_steps.ignore(dynamic_profile._step_with_optimizer)
    dynamic_profile._close()


def _count_under_callgrind(library: str) -> None:
    counter, step = ctypes.CDLL(library), train()
    torch.set_num_threads(1)
    _on_demand.POLL_SECONDS = _flight.POLL_SECONDS = 3600  # type: ignore[attr-defined]

    def count(title: str, work: Callable[[], object], times: int = COUNTED_STEPS) -> None:
        for _ in range(times):
            counter.start_counting()
            work()
            counter.write_count(title.encode())

    def run(work: Callable[[], object], times: int) -> None:
        for _ in range(times):
            work()

    recorder = _new_recorder(light=True)
    opscope._bridge.load()
    run(step, 10)
    gc.collect()
    gc.freeze()
    count("unprofiled", step)
    with _waiting():
        run(step, 2)
        count("waiting", step)
    with recorder:

        def step_and_tell() -> None:
            step()
            recorder.step()

        run(step_and_tell, 2)
        count("light", step_and_tell)
        run(recorder.step, OPERATORS_EVERY - 1 - recorder.step_num)
        count("last light and full", functools.partial(run, step_and_tell, 2), 1)


@functools.cache
def _instructions() -> dict[str, float]:
    library = build("count-instructions", [Path(__file__).with_name("count_instructions.cpp")])
    counts: dict[str, list[int]] = {}
    with tempfile.TemporaryDirectory() as folder:
        valgrind = ["valgrind", "-q", "--tool=callgrind", "--instr-atstart=no"]
        command = [*valgrind, f"--callgrind-out-file={folder}/out", sys.executable, __file__]
        subprocess.run([*command, library], check=True, env=os.environ | {"PYTHONHASHSEED": "0"})
        for path in Path(folder).iterdir():
            text = path.read_text(errors="replace")
            title = re.search(r"^desc: Trigger: Client Request: (.+)", text, re.MULTILINE)
            total = re.search(r"^totals: (\d+)", text, re.MULTILINE)
            if title and total:
                counts.setdefault(title[1], []).append(int(total[1]))
    return {title: statistics.median(seen) for title, seen in counts.items()}


def _watching_share(is_flight: bool) -> float:
    """The watching thread's CPU time, as a part of the time that the job runs."""
    step = train()
    with _new_recorder(light=True) if is_flight else _waiting() as recorder:
        (thread,) = (each for each in threading.enumerate() if each.name.startswith("opscope"))
        clock = time.pthread_getcpuclockid(thread.ident or 0)
        step()
        used, began = time.clock_gettime(clock), time.perf_counter()
        while time.perf_counter() - began < WATCHING_SECONDS:
            step()
            if recorder:
                recorder.step()
        return (time.clock_gettime(clock) - used) / (time.perf_counter() - began)


def measure_idle() -> Iterator[Row]:
    counts = _instructions()
    base = counts["unprofiled"]
    light = counts["light"] * (OPERATORS_EVERY - 2) + counts["last light and full"]
    for title, ours, is_flight, target in (
        ("light mode", light / OPERATORS_EVERY, True, 1),
        ("waiting for a trigger", counts["waiting"], False, 0.1),
    ):
        watching = in_child(functools.partial(_watching_share, is_flight))
        yield Row(
            "train",
            f"{title} (thread: {watching:.3%})",
            f"{ours / 1e6:.3f} Mi",
            f"{base / 1e6:.3f} Mi",
            100 * (ours / base - 1 + watching),
            "%",
            target,
        )


def _record_ranges(count: int, end_step: Step) -> None:
    record_function = opscope.record_function
    for _ in range(count // EVENTS_PER_STEP):
        for _ in range(EVENTS_PER_STEP):
            with record_function("range"):
                pass
        end_step()


def _start_ring() -> object:
    recorder = _new_recorder()
    recorder.start()
    _record_ranges(_flight.DEFAULT_RING_BYTES // 8, recorder.step)  # so that it has wrapped
    return recorder


def _start_profile() -> object:
    profiler = new_profiler("opscope", "plain")
    profiler.start()
    return profiler


def measure_ring(workload: Workload) -> Iterator[Row]:
    """Processes differ by more than the two ways of recording do, so each has several."""
    kinds = {"ring": _start_ring, "ordinary": _start_profile}
    copies = range(4)
    times = time_rounds(workload, {f"{kind}{n}": kinds[kind] for kind in kinds for n in copies})
    ring, ordinary = (
        [
            statistics.mean(turns)
            for turns in zip(*(times[f"{kind}{n}"] for n in copies), strict=True)
        ]
        for kind in kinds
    )
    ratio = statistics.median(a / b for a, b in zip(ring, ordinary, strict=True))
    ours, peer = (f"{statistics.median(each):.0f} ns" for each in (ring, ordinary))
    yield Row(workload.name, "ring against ordinary recording", ours, peer, ratio, "x", 1)


def _sizes_over_time() -> list[tuple[float, float]]:
    sizes = []
    with _new_recorder() as recorder:
        for count in (EVENTS // 10, EVENTS - EVENTS // 10):
            _record_ranges(count, recorder.step)
            disk = sum(path.stat().st_blocks for path in recorder.dir.rglob("*")) / 2048
            sizes.append((memory_mib("VmRSS"), disk))
    return sizes


def measure_growth() -> Iterator[Row]:
    early, late = in_child(_sizes_over_time)
    for title, before, after, most in zip(("memory", "disk"), early, late, (1, 0), strict=True):
        cells = f"ring: {title} at 100M and 10M events", f"{after:.1f} MiB", f"{before:.1f} MiB"
        yield Row("", *cells, after - before, " MiB", most)


if __name__ == "__main__":
    _count_under_callgrind(sys.argv[1])
