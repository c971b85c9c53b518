"""Loading a Kineto trace, beside HolisticTraceAnalysis."""

import gzip
import importlib
import logging
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import opscope
from gpu_trace import write_trace
from harness import Row, in_child, memory_mib

SIZE = 300e6


def cost_of(work: Callable[[], object], runs: int = 1) -> tuple[float, float]:
    """The median of its seconds and of the MiB that it adds, each time in a new process."""

    def once() -> tuple[float, float]:
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before, began = memory_mib("VmRSS"), time.perf_counter()
        work()
        return time.perf_counter() - began, memory_mib("VmHWM") - before

    seconds, mib = zip(*(in_child(once) for _ in range(runs)), strict=True)
    return statistics.median(seconds), statistics.median(mib)


def import_peer() -> Any:
    """Its import is no part of any figure."""
    analysis = importlib.import_module("hta.trace_analysis").TraceAnalysis
    logging.getLogger("hta").setLevel(logging.ERROR)
    return analysis


def _compress(plain: Path, packed: Path) -> None:
    with open(plain, "rb") as source, gzip.open(packed, "wb", 6) as target:
        shutil.copyfileobj(source, target, 1 << 20)


def _beside_peer(path: Path, text_size: int) -> Iterator[Row]:
    peer_load = import_peer()
    ours, mib = cost_of(lambda: opscope.load(path), 5)
    peer, peer_mib = cost_of(lambda: peer_load(trace_dir=str(path.parent)))
    kind = "".join(path.suffixes)
    times = f"{ours:.3f} s", f"{peer:.1f} s"
    yield Row("kineto", f"load 300 MB, {kind}", *times, peer / ours, "x", 50, True)
    sizes = f"{mib:.0f} MiB", f"{peer_mib:.0f} MiB"
    yield Row("kineto", f"memory / size of text, {kind}", *sizes, mib * 2**20 / text_size, "x", 0.5)


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        plain, packed = Path(folder, "plain/trace.json"), Path(folder, "packed/trace.json.gz")
        plain.parent.mkdir()
        packed.parent.mkdir()
        write_trace(plain, SIZE)
        _compress(plain, packed)
        for path in (plain, packed):
            yield from _beside_peer(path, plain.stat().st_size)


def measure_growth() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        costs = []
        for size in (SIZE, 10 * SIZE):
            write_trace(Path(folder, "trace.json"), size)
            costs.append(cost_of(lambda: opscope.load(folder), 3))
    (small_s, small_mib), (large_s, large_mib) = costs
    times = f"{large_s:.2f} s", f"{small_s:.3f} s"
    yield Row("kineto", "time, 3 GB over 300 MB", *times, large_s / small_s, "x", 12)
    sizes = f"{large_mib:.0f} MiB", f"{small_mib:.0f} MiB"
    yield Row("kineto", "memory, 3 GB over 300 MB", *sizes, large_mib / small_mib, "x", 12)
