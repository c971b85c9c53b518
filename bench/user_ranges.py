"""The cost of record_function, with and without a profiler."""

import contextlib
import functools
import statistics
import time
from collections.abc import Iterator
from typing import Any

import torch

import opscope
from harness import Row, in_child, new_profiler

RANGES = 20_000
ROUNDS = 11


def _nanoseconds_each(library: str, is_recording: bool) -> float:
    module: Any = opscope if library == "opscope" else torch.profiler
    record_function = module.record_function
    with new_profiler(library, "plain") if is_recording else contextlib.nullcontext():
        with record_function("warm-up"):
            pass
        began = time.perf_counter_ns()
        for _ in range(RANGES):
            with record_function("range"):
                pass
        return (time.perf_counter_ns() - began) / RANGES


def measure() -> Iterator[Row]:
    for state, is_recording in (("off", False), ("on", True)):
        times: dict[str, list[float]] = {"opscope": [], "torch": []}
        for _ in range(ROUNDS):
            for library, seen in times.items():
                seen.append(in_child(functools.partial(_nanoseconds_each, library, is_recording)))
        ours, peer = (statistics.median(seen) for seen in times.values())
        title = f"record_function, profiler {state}"
        yield Row("", title, f"{ours:.0f} ns", f"{peer:.0f} ns", ours / peer, "x", 0.1)
