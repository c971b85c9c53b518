"""A profiler without a schedule: its options, its cycles, and their results."""

from __future__ import annotations

import json
import sys
import time
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from .. import _paths
from .._compat.handlers import wait_for_background_exports
from .._enums import ProfilerActivity
from .._paths import StrPath
from .._problems import NotOfferedError, warn_once
from .._record import activities as _activities
from .._record import bridge, collectors, distributed
from .._record.activities import Activities
from .._record.ascend_config import ProfilerLevel, _ExperimentalConfig
from .._record.bridge_build import BuildError
from .._record.children import Host
from .._record.options import FLAGS, Options, domains_of, shortest_collection_ns
from .._record.recording import Cycle, empty_results
from .._record.session import Capture
from .._record.snapshot import MemorySnapshot
from .._results.answers import Answer, Report
from .._results.event_list import CPU_METRIC, EventList
from .._results.events import FunctionEvent, FunctionEventAvg
from .._results.profile import MemoryPeak, Profile

_RESERVED_KEYS = (
    *("schemaVersion", "deviceProperties", "displayTimeUnit", "baseTimeNanoseconds"),
    *("opscope", "traceEvents"),
)
_PRIVATE_TO_TORCH = (
    *("action_map", "mem_tl", "step_rec_fn", "take_pending_cuspy_export", "_finalize"),
    *("_get_distributed_info", "_memory_profile", "_stats", "_stop_collection"),
    *("_toggle_stack_collection", "_transit_action", "take_pending_cupti_export"),
)


def _has_bridge() -> bool:
    try:
        bridge.load()
    except BuildError as error:
        warn_once(f"PyTorch's own profiler collects operators instead, at its own speed: {error}")
        return False
    return True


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


class AutogradResults:
    """A recorder's results, under the names that torch.autograd.profiler.profile has for them."""

    _recorder: Recorder

    @property
    def function_events(self) -> EventList[FunctionEvent]:
        return self._recorder.events()

    @property
    def self_cpu_time_total(self) -> float:
        return self.key_averages().self_cpu_time_total

    def key_averages(
        self,
        group_by_input_shape: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
        include_python_functions: bool = False,
    ) -> EventList[FunctionEventAvg]:
        return self._recorder.key_averages(
            group_by_input_shape, group_by_stack_n, group_by_overload_name, include_python_functions
        )

    def total_average(self) -> FunctionEventAvg:
        return self.key_averages().total_average()

    def table(self, *arguments: Any, **keywords: Any) -> str:
        """As `EventList.table`, with a row for each event."""
        return self.function_events.table(*arguments, **keywords)

    def export_chrome_trace(self, path: StrPath, *, use_python_export: bool = False) -> None:
        self._recorder.export_chrome_trace(path)

    def export_stacks(self, path: StrPath, metric: str = CPU_METRIC) -> None:
        self._recorder.export_stacks(path, metric)


class _InnerProfiler(AutogradResults):
    """What torch.profiler keeps in `profile.profiler`."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.trace_id = recorder.get_trace_id()

    def __getattr__(self, name: str) -> Any:
        raise NotOfferedError._for_name(f"profile.profiler.{name}")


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
    collector: str
    memory_snapshot: bool | StrPath
    _activities: Activities
    _ascend_config: _ExperimentalConfig | None  # as it was given

    def __init__(self) -> None:
        self.preset_metadata: dict[str, str] = {}
        self._forget_cycles()

    def _forget_cycles(self) -> None:
        self._prepared: Cycle | None = None
        self._cycles: list[Cycle] = []  # the latest, or with acc_events all
        self._cycle_count = 0
        self._cached: tuple[list[Cycle], Profile] | None = None
        self._children: Host | None = None
        self._trace_id: str | None = None
        self._has_begun = False
        self._snapshot: MemorySnapshot | None = None
        self.trace_path: Path | None = None  # the latest trace, or Ascend's folder
        self.memory_snapshot_path: Path | None = None

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in _PRIVATE_TO_TORCH:
                raise NotOfferedError._for_name(f"profile.{name}")
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    # Recording

    def _output(self) -> tuple[Path, str | None] | None:
        """The folder that results will go to, and the worker's name, if they are known."""
        return None

    def _wants_ascend_layout(self) -> bool:
        return self._ascend_config is not None

    def _schedule_facts(self) -> tuple[Any, bool]:
        """The schedule, and whether steps will run between a preparation and the start."""
        return None, False

    def _new_capture(self, options: Options) -> Capture:
        output, is_ascend = self._output(), options.ascend is not None
        parent, worker = output or (_paths.scratch_folder(), None)
        folder = _paths.new_capture_folder(parent, worker, is_ascend)
        return Capture(folder, output is None, self.max_capture_bytes or 0, is_ascend)

    def _wants_npu_memory(self) -> bool:
        """The NPU's allocators report only to torch_npu's collector, with its CPU activity."""
        return self.profile_memory and self._activities.host and "torch_npu" in sys.modules

    def _choose_collector(self, has_bridge: bool) -> str | None:
        accelerator, config = self._activities.accelerator, self._ascend_config
        needs_host = self._activities.host and not has_bridge
        only_marks = config is not None and config._profiler_level == ProfilerLevel.Level_none
        if accelerator is None and self._wants_npu_memory():
            return "torch_npu"
        if accelerator is None or (only_marks and accelerator.platform != "npu"):
            return "kineto" if needs_host else None
        name, _ = collectors.choose(self.collector, accelerator, self._wants_ascend_layout())
        if needs_host and not collectors.COLLECTORS[name].can_record_host:
            name, _ = collectors.choose("vendor", accelerator, False)
        return name

    def _options(self) -> Options:
        if self.activities != self._activities.members():  # the caller has changed them
            self._activities = _activities.resolve(self.activities, forgives_absence=True)
        has_bridge, given = _has_bridge(), self._ascend_config
        collector = self._choose_collector(has_bridge)
        is_ascend = self._wants_ascend_layout() or (
            collector is not None and collectors.COLLECTORS[collector].writes_ascend_folder
        )
        schedule, warms_up = self._schedule_facts()
        return Options(
            activities=self._activities,
            record_shapes=self.record_shapes,
            profile_memory=self.profile_memory,
            with_stack=self.with_stack,
            with_flops=self.with_flops,
            with_modules=self.with_modules,
            torch_config=None if given else self.experimental_config,
            has_observer=self.execution_trace_observer is not None,
            has_bridge=has_bridge,
            collector=collector,
            ascend=given or (_ExperimentalConfig() if is_ascend else None),
            schedule=schedule,
            warms_up=warms_up,
            domains=domains_of(given),
            shortest_collection_ns=shortest_collection_ns(given),
        )

    def _begin(self) -> None:
        """Does before the first step all that can fail or take long."""
        output = self._output()
        folder = output[0] if output else _paths.scratch_folder()
        _paths.ensure_writable(folder)
        options = self._options()
        if options.has_bridge and self.follow_children and not self._children:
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
        self._prepared = Cycle(options, self._new_capture(options))
        self._has_begun = True

    def _discard_prepared(self) -> None:
        cycle, self._prepared = self._prepared, None
        if cycle:
            cycle.discard()

    def _new_trace_id(self) -> str:
        make_id = self.custom_trace_id_callback
        return make_id() if make_id else uuid.uuid4().hex.upper()

    def start_trace(self) -> None:
        if not self._prepared:
            self.prepare_trace()
        cycle = self._prepared
        if cycle is None:
            return
        self._trace_id = self._new_trace_id()
        metadata = {flag: "1" for flag in FLAGS if getattr(self, flag)}
        metadata["trace_id"] = json.dumps(str(self._trace_id))
        metadata |= distributed.metadata() | self.preset_metadata
        if self.execution_trace_observer:
            self.execution_trace_observer.start()
        self._prepared = None  # after a failure up to here, the cycle is still to be discarded
        self._cycles, self._cached = [*self._cycles, cycle] if self.acc_events else [cycle], None
        self._cycle_count += 1
        if self.memory_snapshot:
            self._snapshot = MemorySnapshot(cycle.options.activities.accelerator)
            self._snapshot.start()
        cycle.start()
        for key, value in metadata.items():
            cycle.add_metadata(key, value)
        if self._children:
            self._children.announce(cycle.records)

    def _describe_job(self) -> None:
        """The process groups may have been made since the start."""
        cycle = self._recording
        if cycle and "pg_config" not in cycle.metadata.get("distributedInfo", ""):
            for key, value in distributed.metadata().items():
                cycle.add_metadata(key, value)

    def stop_trace(self) -> None:
        cycle = self._recording
        if cycle is None:
            return
        try:
            if self.execution_trace_observer:
                self.execution_trace_observer.stop()
            self._describe_job()
        finally:
            cycle.stop()
            cycle.write_ascend_metadata(self._take_ascend_metadata(cycle), self._trace_id)
            self._save_snapshot()
            if self._children:
                self._children.announce(None)

    def _take_ascend_metadata(self, cycle: Cycle) -> dict[str, Any]:
        own = (*FLAGS, "distributedInfo", "job_id", "collector", "trace_id")
        return {key: json.loads(text) for key, text in cycle.metadata.items() if key not in own}

    def _save_snapshot(self) -> None:
        snapshot, self._snapshot = self._snapshot, None
        if snapshot is None:
            return
        if isinstance(self.memory_snapshot, bool):
            folder, worker = self._output() or (Path.cwd(), None)
            snapshot.save(folder / f"{_paths.worker_name(worker)}.{time.time_ns()}.memory.pickle")
        else:
            snapshot.save(Path(_paths.local_path(self.memory_snapshot)).absolute())
        self.memory_snapshot_path = snapshot.path

    def toggle_collection_dynamic(self, enable: bool, activities: Iterable[Any]) -> None:
        """Pauses or resumes recording, within the current cycle."""
        names = _activities.names_of(activities)
        if cycle := self._recording:
            accelerator = cycle.options.activities.accelerator
            has_device = accelerator is not None and bool(names & accelerator.names)
            cycle.toggle(bool(enable), "cpu" in names, has_device)
            if self._children and "cpu" in names:
                self._children.announce(cycle.records if enable else None)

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

    def _results(self, latest_only: bool = False) -> Profile:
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
        if not self._cycles:
            return self._results(latest_only=True).export_chrome_trace
        cycle = self._cycles[-1]
        return lambda path: cycle.read().export_chrome_trace(path)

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
        return self._results().key_averages(
            group_by_input_shape,
            group_by_stack_n,
            group_by_overload_name,
            include_python_functions,
            group_by_module=group_by_module,
        )

    def export_chrome_trace(self, path: StrPath, use_python_export: bool = False) -> None:
        """Writes the latest cycle. A name that ends in .gz or .zst is compressed."""
        target = _paths.local_path(path)
        self._results(latest_only=True).export_chrome_trace(target)
        self.trace_path = Path(target).absolute()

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

    def summary(self, *, rows: int | None = None) -> Answer:
        """Health, how the steps were spent, findings, and the top `rows` of each table."""
        return self._results().summary(rows=rows)

    def report(self, *, before: Profile | None = None) -> Report:
        """One HTML page, to save or to show in a notebook."""
        return self._results().report(before=before)

    def export(self, path: StrPath, **options: Any) -> None:
        """Writes the latest cycle, or a part of it, as `Profile.export` does."""
        self._results(latest_only=True).export(path, **options)

    def wait_for_exports(self) -> None:
        """Waits for the files of handlers that have `async_mode`."""
        wait_for_background_exports()
