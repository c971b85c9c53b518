"""How fast a native collector takes records in from a simulated library, and in how much memory.

The time includes the simulator's making of the records, so the collector alone is faster.
"""

import functools
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import opscope
from harness import Row, in_child, memory_mib, reset_peak_memory, simulated_libraries
from opscope import _core

LAUNCHES = 5_000_000
RECORDS_PER_LAUNCH = {"cupti": 2, "mspti": 3}  # the kernel, and one or two calls
ROUNDS = 3


def _take_in(home: Path, collector: str, checks: bool) -> tuple[float, float]:
    """Millions of records a second, and the growth of resident memory in MiB."""
    device = simulated_libraries().Device(home)
    with tempfile.TemporaryDirectory() as folder:
        reset_peak_memory()
        before = memory_mib("VmRSS")
        _core.record_start(folder, 1 << 40, False, 0)
        _core.collector_prepare(collector)
        _core.collector_start()
        began = time.perf_counter()
        device.burst(LAUNCHES)
        _core.collector_stop()
        _core.record_stop()
        seconds, growth = time.perf_counter() - began, memory_mib("VmHWM") - before
        if checks:
            profile = opscope.load(folder)
            events = sum(row.count for row in profile.key_averages())
            assert not any(profile.health.values()), profile.health
            assert events >= 2 * LAUNCHES, events
    return LAUNCHES * RECORDS_PER_LAUNCH[collector] / seconds / 1e6, growth


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        home = simulated_libraries().build(Path(folder))
        for collector in RECORDS_PER_LAUNCH:
            if not (home / f"lib64/lib{collector}.so").exists():
                yield Row(collector, "not measured: no headers", "", "", 0, "M", 5, True)
                continue
            rounds = [
                in_child(functools.partial(_take_in, home, collector, number == 0))
                for number in range(ROUNDS)
            ]
            rate = statistics.median(rate for rate, _ in rounds)
            growth = max(growth for _, growth in rounds)
            yield Row(collector, "device records a second", f"{rate:.1f} M", "", rate, "M", 5, True)
            yield Row(
                collector, "memory while collecting", f"{growth:.0f} MiB", "", growth, "MiB", 64
            )
