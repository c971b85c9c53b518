"""The nvprof functions of torch.autograd.profiler."""

from __future__ import annotations

import os
from collections.abc import Hashable

from ._event_list import EventList
from ._events import FunctionEvent, Kernel
from ._paths import StrPath
from ._problems import warn
from ._results import load

_RANGES = ("cpu_op", "user_annotation")


class EnforceUnique:
    """Raises RuntimeError when it sees a key for the second time."""

    def __init__(self) -> None:
        self.seen: set[tuple[Hashable, ...]] = set()

    def see(self, *key: Hashable) -> None:
        if key in self.seen:
            raise RuntimeError(f"duplicate key: {key}")
        self.seen.add(key)


def parse_nvprof_trace(path: StrPath) -> list[FunctionEvent]:
    """The file's NVTX ranges, by start. Each lists the kernels launched anywhere under it.

    `opscope.load` gives the same file's runtime calls, kernels, copies and fills as well.
    """
    events = load(path).events()
    ranges = [event for event in events if event.activity_type in _RANGES]
    if events and not ranges:
        warn(f"{os.fspath(path)} has no NVTX ranges; opscope.load() shows its kernels")
    kernels: dict[int, list[Kernel]] = {id(event): [] for event in ranges}
    for event in events:
        around = event.launched_by if event.activity_type == "kernel" else None
        while around:
            kernels[id(around)].append(Kernel(event.key, event.device_index, event.device_time))
            around = around.cpu_parent
    unique = EnforceUnique()
    for event in ranges:
        event.id = event.args.get("Marker id", event.id)
        unique.see(event.id)
        event.node_id = 0
        event.kernels = kernels[id(event)]
    return ranges


def load_nvprof(path: StrPath) -> EventList[FunctionEvent]:
    """The same as `parse_nvprof_trace`, in a list that has `key_averages()` and `table()`."""
    return EventList(parse_nvprof_trace(path), use_device="cuda")
