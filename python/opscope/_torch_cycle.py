"""A cycle collected by torch.profiler: for device activity, or where the bridge cannot be built.

It has torch.profiler's costs and limits, behind opscope's interface.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from ._cycles import Cycle, Options, Results, empty_results
from ._enums import ProfilerActivity
from ._event_list import EventList, TableStyle
from ._events import DESCRIPTIVE, SUMMED, UNKNOWN_FLOPS, FunctionEvent, FunctionEventAvg, Interval
from ._files import write_file
from ._paths import StrPath, scratch_folder
from ._problems import warn
from ._rows import Grouping

_COPIED = (
    *DESCRIPTIVE,
    *SUMMED,
    *("id", "trace_name", "thread", "fwd_thread", "device_index", "device_resource_id"),
    *("sequence_nr", "kernels", "input_dtypes", "concrete_inputs"),
    *("structured_input_shapes", "structured_input_strides"),
)

# Cycles that another thread stopped. Kineto can only be stopped by the thread that started it.
_waiting_for_owner: list[TorchCycle] = []


def _finish_waiting_cycles() -> None:
    for cycle in _waiting_for_owner[:]:
        if cycle.owner is threading.current_thread():
            _waiting_for_owner.remove(cycle)
            cycle.stop()


def _torch_activities(activities: set[ProfilerActivity] | frozenset[ProfilerActivity]) -> list[Any]:
    import torch

    known = torch._C._profiler.ProfilerActivity
    return [getattr(known, each.name) for each in activities if hasattr(known, each.name)]


def _suits_kineto(key: str, value: str) -> bool:
    """Kineto escapes nothing in a key, and changes the backslashes of a value."""
    return "\\" not in json.dumps(key) + value


def _convert(originals: Sequence[Any]) -> list[FunctionEvent]:
    events = {id(original): FunctionEvent() for original in originals}
    for original in originals:
        event = events[id(original)]
        for name in _COPIED:
            if (value := getattr(original, name, None)) is not None:
                setattr(event, name, value)
        event.flops = original.flops or UNKNOWN_FLOPS
        event.time_range = Interval(original.time_range.start, original.time_range.end)
        event.cpu_parent = events.get(id(original.cpu_parent))
        event.cpu_children = [events[id(c)] for c in original.cpu_children if id(c) in events]
    return list(events.values())


class TorchCycle(Cycle):
    def __init__(self, options: Options) -> None:
        import torch

        super().__init__(options)
        _finish_waiting_cycles()
        config = options.experimental_config
        if config is None and options.with_stack:
            config = torch._C._profiler._ExperimentalConfig(verbose=True)  # or events get no stack
        self.owner = threading.current_thread()
        self._is_stopped = False
        self._saved_metadata: dict[str, str] = {}
        self._exporting = threading.Lock()
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self.profiler: Any = torch.profiler.profiler.profile(
            activities=_torch_activities(options.activities),
            record_shapes=options.record_shapes,
            profile_memory=options.profile_memory,
            with_stack=bool(options.with_stack),
            with_flops=options.with_flops,
            experimental_config=config,
        )
        self.profiler.prepare_trace()

    def start(self) -> None:
        self.owner = threading.current_thread()
        self.profiler.start_trace()
        self.is_recording = True

    def stop(self) -> None:
        self.is_recording = False
        if self.owner is not threading.current_thread():
            _waiting_for_owner.append(self)
            warn("torch.profiler is collecting, and runs until its own thread next uses opscope")
            return
        self._saved_metadata = {
            key: value for key, value in self.metadata.items() if _suits_kineto(key, value)
        }
        for key, value in self._saved_metadata.items():
            self.profiler.add_metadata_json(key, value)
        self.profiler.stop_trace()
        self._is_stopped = True

    def discard(self) -> None:
        self.start()
        self.stop()

    def toggle(self, is_on: bool, activities: set[ProfilerActivity]) -> None:
        self.profiler.toggle_collection_dynamic(is_on, _torch_activities(activities))

    def read(self, earlier: Sequence[Cycle], notes: Sequence[str]) -> Results:
        _finish_waiting_cycles()
        if self.is_recording:
            raise RuntimeError("torch.profiler is collecting, and has no results until stop()")
        if not self._is_stopped:
            warn("there are no results: only the thread that started torch.profiler can get them")
            return empty_results()
        cycles = [each for each in earlier if isinstance(each, TorchCycle) and each._is_stopped]
        return _TorchResults([*cycles, self], notes)

    @functools.cached_property
    def events(self) -> list[FunctionEvent]:
        return _convert(self.profiler.events())

    def _trace_file(self) -> Path:
        """Kineto can save a trace only once, so exports are copies of that one."""
        with self._exporting:
            if self._scratch is None:
                os.makedirs(scratch_folder(), exist_ok=True)
                scratch = tempfile.TemporaryDirectory(dir=scratch_folder())
                self.profiler.export_chrome_trace(os.path.join(scratch.name, "trace.json"))
                self._scratch = scratch
        return Path(self._scratch.name, "trace.json")

    def trace_pieces(self) -> Iterator[bytes]:
        with open(self._trace_file(), "rb") as trace:
            before, brace, rest = trace.read(1 << 20).partition(b"{")
            yield before + brace
            for key, value in self.metadata.items():
                if self._saved_metadata.get(key) != value:
                    yield f"{json.dumps(key)}: {value},".encode()
            yield rest
            yield from iter(lambda: trace.read(1 << 20), b"")


class _TorchResults:
    def __init__(self, cycles: Sequence[TorchCycle], notes: Sequence[str]) -> None:
        self._cycles = cycles
        options = cycles[-1].options
        self._style = TableStyle(options.profile_memory, options.with_flops, tuple(notes))
        self.health: dict[str, int] = {}

    def _all_events(self) -> EventList[FunctionEvent]:
        events = [event for cycle in self._cycles for event in cycle.events]
        return EventList._make(events, self._style)

    def events(self) -> EventList[FunctionEvent]:
        events = [event for event in self._all_events() if not event.is_python_function]
        return EventList._make(events, self._style, self)

    def _averages(self, grouping: Grouping) -> EventList[FunctionEventAvg]:
        return self._all_events()._averages(grouping)

    def export_chrome_trace(self, path: StrPath) -> None:
        write_file(path, self._cycles[-1].trace_pieces())

    def export_stacks(self, path: StrPath, metric: str) -> None:
        self._all_events().export_stacks(path, metric)

    def export_memory_timeline(self, path: StrPath, device: str | None) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
        self._cycles[-1].profiler.export_memory_timeline(os.fspath(path), device)

    def export_tables(self, folder: StrPath) -> NoReturn:
        raise RuntimeError("torch.profiler collected this profile, so it has no table set")

    def memory_peak(self, device: str | None) -> NoReturn:
        raise RuntimeError("torch.profiler collected this profile, so it has no memory peak")
