"""A profiler without a schedule: its options, its cycles, and their results."""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from . import _bridge, _paths, _platform
from ._bridge_build import BuildError
from ._children import Host
from ._cycles import Cycle, NativeCycle, Options, Results, empty_results
from ._enums import ProfilerActivity
from ._event_list import CPU_METRIC, EventList, make_grouping
from ._events import FunctionEvent, FunctionEventAvg
from ._handlers import wait_for_background_exports
from ._paths import StrPath
from ._problems import NotOfferedError, warn_once
from ._results import MemoryPeak
from ._session import Capture
from ._torch_cycle import TorchCycle

_FLAGS = ("record_shapes", "profile_memory", "with_stack", "with_flops", "with_modules")
_RESERVED_KEYS = (
    *("schemaVersion", "deviceProperties", "displayTimeUnit", "baseTimeNanoseconds"),
    *("opscope", "traceEvents"),
)
_PRIVATE_TO_TORCH = (
    *("action_map", "mem_tl", "step_rec_fn", "take_pending_cuspy_export", "_finalize"),
    *("_get_distributed_info", "_memory_profile", "_stats", "_stop_collection"),
    *("_toggle_stack_collection", "_transit_action", "take_pending_cupti_export"),
)


def parse_activities(given: Iterable[Any]) -> set[ProfilerActivity]:
    """A mapping, which refines its activities in torch.profiler, stands for its keys."""
    items = [given] if isinstance(given, str) else given
    flat = (key for item in items for key in (item if isinstance(item, Mapping) else [item]))
    return {ProfilerActivity._convert(item) for item in flat}


def _check_metadata(key: str, value: str) -> str:
    def reject(constant: str) -> None:
        raise ValueError(f"JSON has no {constant}")

    if not isinstance(key, str) or key in _RESERVED_KEYS or "\0" in key:
        raise ValueError(f"{key!r} cannot be a metadata key; choose another name")
    key.encode()
    try:
        return json.dumps(json.loads(value, parse_constant=reject))
    except ValueError as error:
        raise ValueError(f"the metadata for {key!r} is not valid JSON: {error}") from None


class _InnerProfiler:
    """What torch.profiler keeps in `profile.profiler`."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.key_averages = recorder.key_averages
        self.export_chrome_trace = recorder.export_chrome_trace
        self.export_stacks = recorder.export_stacks
        self.trace_id = recorder.get_trace_id()

    @property
    def function_events(self) -> EventList[FunctionEvent]:
        return self._recorder.events()

    @property
    def self_cpu_time_total(self) -> float:
        return self.key_averages().self_cpu_time_total

    def table(self, *arguments: Any, **keywords: Any) -> str:
        return self.function_events.table(*arguments, **keywords)

    def total_average(self) -> FunctionEventAvg:
        return self.key_averages().total_average()

    def __getattr__(self, name: str) -> Any:
        raise NotOfferedError.for_name(f"profile.profiler.{name}")


class Recorder:
    """The base of `profile`, which sets the attributes below."""

    activities: set[ProfilerActivity]
    record_shapes: bool
    profile_memory: bool
    with_stack: bool | Literal["ops"]
    with_flops: bool
    with_modules: bool
    experimental_config: Any
    execution_trace_observer: Any
    acc_events: bool
    custom_trace_id_callback: Callable[[], str] | None
    max_capture_bytes: int | None
    follow_children: bool

    def __init__(self) -> None:
        self.preset_metadata: dict[str, str] = {}
        self._forget_cycles()

    def _forget_cycles(self) -> None:
        self._prepared: Cycle | None = None
        self._cycles: list[Cycle] = []  # the latest, or with acc_events all
        self._cycle_count = 0
        self._cached: tuple[list[Cycle], Results] | None = None
        self._children: Host | None = None
        self._trace_id: str | None = None
        self._has_begun = False

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in _PRIVATE_TO_TORCH:
                raise NotOfferedError.for_name(f"profile.{name}")
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    # Recording

    def _output(self) -> tuple[Path, str | None] | None:
        """The folder that results will go to, and the worker's name, if they are known."""
        return None

    def _new_capture(self) -> Capture:
        output = self._output()
        parent, worker = output or (_paths.scratch_folder(), None)
        folder = _paths.new_capture_folder(parent, worker)
        return Capture(folder, output is None, self.max_capture_bytes or 0)

    def _options(self) -> Options:
        present = {activity for activity in self.activities if _platform.is_present(activity)}
        for activity in self.activities - present:
            warn_once(f"no {activity.name} device can be profiled here, so it is left out")
        return Options(
            frozenset(present or [ProfilerActivity.CPU]),
            self.record_shapes,
            self.profile_memory,
            self.with_stack,
            self.with_flops,
            self.with_modules,
            self.experimental_config,
            self.execution_trace_observer is not None,
        )

    @staticmethod
    def _records_natively(options: Options) -> bool:
        if options.activities != {ProfilerActivity.CPU}:
            return False
        try:
            _bridge.load()
        except BuildError as error:
            warn_once(f"torch.profiler collects instead, at its own speed: {error}")
            return False
        return True

    def _begin(self) -> None:
        """Does before the first step all that can fail or take long."""
        output = self._output()
        folder = output[0] if output else _paths.scratch_folder()
        _paths.ensure_writable(folder)
        options = self._options()
        if self._records_natively(options) and self.follow_children and not self._children:
            self._children = Host(folder, options.wishes(), self.max_capture_bytes or 0)
        self._has_begun = True

    def _end(self) -> None:
        if self._children:
            self._children.close()
        self._children = None

    @property
    def _recording(self) -> Cycle | None:
        cycles = self._cycles
        return cycles[-1] if cycles and cycles[-1].is_recording else None

    def prepare_trace(self) -> None:
        if self._prepared or self._recording:
            return
        options = self._options()
        is_native = self._records_natively(options)
        self._prepared = (
            NativeCycle(options, self._new_capture) if is_native else TorchCycle(options)
        )
        self._has_begun = True

    def _discard_prepared(self) -> None:
        cycle, self._prepared = self._prepared, None
        if cycle:
            cycle.discard()

    def start_trace(self) -> None:
        if not self._prepared:
            self.prepare_trace()
        cycle, self._prepared = self._prepared, None
        if cycle is None:
            return
        make_id = self.custom_trace_id_callback
        self._trace_id = make_id() if make_id else uuid.uuid4().hex.upper()
        metadata = {flag: "1" for flag in _FLAGS if getattr(self, flag)}
        metadata["trace_id"] = json.dumps(str(self._trace_id))
        metadata |= self._distributed_metadata() | self.preset_metadata
        self._cycles, self._cached = [*self._cycles, cycle] if self.acc_events else [cycle], None
        self._cycle_count += 1
        if self.execution_trace_observer:
            self.execution_trace_observer.start()
        cycle.start()
        for key, value in metadata.items():
            cycle.add_metadata(key, value)
        if self._children:
            self._children.announce(cycle.folder)

    @staticmethod
    def _distributed_metadata() -> dict[str, str]:
        info = _platform.distributed_info()
        return {"distributedInfo": json.dumps(info, default=str)} if info else {}

    def stop_trace(self) -> None:
        cycle = self._recording
        if cycle is None:
            return
        if self.execution_trace_observer:
            self.execution_trace_observer.stop()
        if "pg_config" not in cycle.metadata.get("distributedInfo", ""):
            for key, value in self._distributed_metadata().items():
                cycle.add_metadata(key, value)
        cycle.stop()
        if self._children:
            self._children.announce(None)

    def toggle_collection_dynamic(self, enable: bool, activities: Iterable[Any]) -> None:
        """Pauses or resumes recording, within the current cycle."""
        chosen = parse_activities(activities)
        if cycle := self._recording:
            cycle.toggle(bool(enable), chosen)
            if self._children and ProfilerActivity.CPU in chosen:
                self._children.announce(cycle.folder if enable else None)

    # Metadata

    def add_metadata(self, key: str, value: str) -> None:
        self.add_metadata_json(key, json.dumps(value))

    def add_metadata_json(self, key: str, value: str) -> None:
        """Adds a key to the latest cycle's trace, or before the first cycle, to all."""
        value = _check_metadata(key, value)
        if not self._cycles or self._prepared:
            self.preset_metadata[key] = value
        elif self._cycles[-1].metadata.get(key) != value:
            self._cycles[-1].add_metadata(key, value)
            self._cached = None

    def preset_metadata_json(self, key: str, value: str) -> None:
        """Adds a key to the traces of all later cycles."""
        self.preset_metadata[key] = _check_metadata(key, value)

    def set_custom_trace_id_callback(self, callback: Callable[[], str]) -> None:
        self.custom_trace_id_callback = callback

    def get_trace_id(self) -> str | None:
        return self._trace_id

    # Results. While recording, they are a snapshot of the cycle so far.

    def _results(self, latest_only: bool = False) -> Results:
        if not self._has_begun:
            raise RuntimeError("the profiler has no results, as it was never started")
        cycles, cached = self._cycles[-1:] if latest_only else self._cycles, self._cached
        if not cycles:
            return empty_results()
        if cached and cached[0] == cycles:
            return cached[1]
        notes = []
        if self._cycle_count > 1 and not self.acc_events:
            count = self._cycle_count
            notes = [f"This is cycle {count} of {count}; acc_events=True keeps them all"]
        is_final = not cycles[-1].is_recording
        results = cycles[-1].read(cycles[:-1], notes)
        if is_final:
            self._cached = cycles, results
        return results

    def _export_later(self) -> Callable[[StrPath], None]:
        """A function that exports the latest cycle, on any thread and whatever follows it."""
        if not self._cycles or not isinstance(self._cycles[-1], NativeCycle):
            return self._results(latest_only=True).export_chrome_trace
        cycle = self._cycles[-1]
        return lambda path: cycle.read([], []).export_chrome_trace(path)

    @property
    def profiler(self) -> Any:
        return _InnerProfiler(self) if self._has_begun else None

    @property
    def capture_path(self) -> Path | None:
        """The latest cycle's capture folder, for `opscope analyse` and `opscope.load`."""
        return self._cycles[-1].folder if self._cycles else None

    @property
    def health(self) -> dict[str, int]:
        """Counts of what was lost or odd, such as `dropped_events`."""
        return self._results().health

    def events(self) -> EventList[FunctionEvent]:
        """Every operator and user range as an object, in order of start. This is the slow way."""
        return self._results().events()

    def key_averages(
        self,
        group_by_input_shape: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
        include_python_functions: bool = False,
        *,
        group_by_module: bool = False,
    ) -> EventList[FunctionEventAvg]:
        """Sums the events by name, and by whatever else is asked for."""
        grouping = make_grouping(
            group_by_input_shape,
            group_by_stack_n,
            group_by_overload_name,
            include_python_functions,
            group_by_module,
        )
        return self._results()._averages(grouping)

    def export_chrome_trace(self, path: StrPath, use_python_export: bool = False) -> None:
        """Writes the latest cycle. A name that ends in .gz or .zst is compressed."""
        self._results(latest_only=True).export_chrome_trace(_paths.local_path(path))

    def export_stacks(self, path: StrPath, metric: str = CPU_METRIC) -> None:
        """Writes folded stacks for a flame graph."""
        self._results().export_stacks(path, metric)

    def export_memory_timeline(self, path: StrPath, device: str | None = None) -> None:
        """Writes .json, .json.gz or raw.json.gz as torch.profiler does; .html or .svg a chart."""
        self._results(latest_only=True).export_memory_timeline(path, device)

    def export_tables(self, folder: StrPath) -> None:
        """Writes the table set, as `opscope analyse` does."""
        self._results().export_tables(folder)

    def memory_peak(self, device: str | None = None) -> MemoryPeak:
        """The latest cycle's highest memory use, with the blocks that were alive then."""
        return self._results(latest_only=True).memory_peak(device)

    def wait_for_exports(self) -> None:
        """Waits for the files of handlers that have `async_mode`."""
        wait_for_background_exports()
