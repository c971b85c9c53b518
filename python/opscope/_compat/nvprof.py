"""The nvprof functions of torch.autograd.profiler."""

import bisect
import os
from collections.abc import Hashable, Sequence

from .._paths import StrPath
from .._problems import warn
from .._results.event_list import EventList
from .._results.events import FunctionEvent, Interval, Kernel
from .._results.profile import load

_RANGES = ("cpu_op", "user_annotation")


class EnforceUnique:
    """Raises RuntimeError when it sees a key for the second time."""

    def __init__(self) -> None:
        self.seen: set[tuple[Hashable, ...]] = set()

    def see(self, *key: Hashable) -> None:
        if key in self.seen:
            raise RuntimeError(f"duplicate key: {key}")
        self.seen.add(key)


def _kernels_by_launch(events: Sequence[FunctionEvent]) -> list[tuple[Interval, Kernel]]:
    # Of a runtime call and the driver call inside it, the outer one counts.
    calls = {
        event.correlation_id: event.time_range
        for event in reversed(events)
        if event.activity_type == "cuda_runtime"
    }
    return sorted(
        (calls[event.correlation_id], Kernel(event.key, event.device_index, event.device_time))
        for event in events
        if event.activity_type == "kernel" and event.correlation_id in calls
    )


def parse_nvprof_trace(path: StrPath) -> list[FunctionEvent]:
    """The file's NVTX ranges, by start. Each lists the kernels that any thread launched in it.

    `opscope.load` gives the same file's runtime calls, kernels, copies and fills as well.
    """
    events = load(path).events()
    ranges = [event for event in events if event.activity_type in _RANGES]
    if events and not ranges:
        warn(f"{os.fspath(path)} has no NVTX ranges; opscope.load() shows its kernels")
    launches = _kernels_by_launch(events)
    unique = EnforceUnique()
    for event in ranges:
        event.id = event.args.get("Marker id", event.id)
        unique.see(event.id)
        event.node_id = 0
        start, end = event.time_range
        first = bisect.bisect_right(launches, start, key=lambda launch: launch[0].start)
        last = bisect.bisect_left(launches, end, key=lambda launch: launch[0].start)
        event.kernels = [kernel for call, kernel in launches[first:last] if call.end < end]
    return ranges


def load_nvprof(path: StrPath) -> EventList[FunctionEvent]:
    """The same as `parse_nvprof_trace`, in a list that has `key_averages()` and `table()`."""
    return EventList(parse_nvprof_trace(path))
