"""The profilers and the handler of `torch_npu.profiler.profiler`."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import functools
import json
import os
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from .. import _paths
from .._compat import profiler as _profiler
from .._compat.ascend_handler import AscendHandler, analyse_cycle, work_folder
from .._enums import ProfilerActivity
from .._paths import StrPath
from .._problems import warn
from .._record import activities as _activities
from .._record import ascend_config
from .._record.ascend_config import _ExperimentalConfig, checked_flag
from .._record.collectors.base import CollectorError
from .._record.collectors.device_wait import CapturingError, DeviceWaiter
from .._record.options import NEVER_NS, Options
from .._record.recording import Cycle
from .._results.ascend import analyse
from .._results.event_list import CPU_METRIC

__all__ = ["analyse", "profile", "supported_activities", "tensorboard_trace_handler"]

_Arguments = ParamSpec("_Arguments")
_Profile = TypeVar("_Profile")
_DEVICE_METRIC = "self_npu_time_total"
_WAIT_SECONDS = 30.0
_LONGEST_WORKER, _LONGEST_METADATA, _LONGEST_TRACE_ID = 225, 4096, 1024

# As in torch_npu, a profiler whose on_trace_ready is the user's own records into this one's folder.
_latest_handler: AscendHandler | None = None


def supported_activities() -> set[ProfilerActivity]:
    """As torch_npu's, this does not look at the machine. NPU stands for any accelerator."""
    return {ProfilerActivity.CPU, ProfilerActivity.NPU}


def _checked_folder(given: object) -> Path:
    if given and isinstance(given, str | os.PathLike):
        return _paths.real_path(given)
    if given is not None:
        warn(f"dir_name is a path, and not {given!r}; the default is used")
    return work_folder() or Path.cwd()


def tensorboard_trace_handler(
    dir_name: StrPath | None = None,
    worker_name: str | None = None,
    analyse_flag: bool = True,
    async_mode: bool = False,
) -> Callable[[Any], None]:
    """Each cycle is recorded into `<dir_name>/<worker_name>_<pid>_<time>_ascend_pt`.

    With `analyse_flag` its tables are written at its end; with `async_mode`, by another thread.
    """
    global _latest_handler
    if worker_name is not None and not (
        isinstance(worker_name, str) and 0 < len(worker_name) <= _LONGEST_WORKER
    ):
        warn(f"worker_name has 1 to {_LONGEST_WORKER} characters; the default is used")
        worker_name = None
    _latest_handler = AscendHandler(
        _checked_folder(dir_name),
        worker_name,
        checked_flag("analyse_flag", analyse_flag, True),
        checked_flag("async_mode", async_mode),
    )
    return _latest_handler


def _only_warns(
    method: Callable[Concatenate[_Profile, _Arguments], None],
) -> Callable[Concatenate[_Profile, _Arguments], None]:
    @functools.wraps(method)
    def guarded(
        self: _Profile, /, *arguments: _Arguments.args, **keywords: _Arguments.kwargs
    ) -> None:
        try:
            method(self, *arguments, **keywords)
        except Exception as error:
            warn(f"{method.__name__}() failed with {type(error).__name__}: {error}")

    return guarded


def _checked_function(name: str, given: Any) -> Any:
    if given is None or callable(given):
        return given
    warn(f"{name} is a function, and not {given!r}; it is ignored")
    return None


class _Interface:
    """What handlers use of torch_npu's `prof_if`."""

    def __init__(self, profiler: _KinetoProfile) -> None:
        self._profiler = profiler

    @property
    def prof_path(self) -> str:
        cycle = self._profiler._prepared or self._profiler._latest_cycle
        return os.fspath((cycle and cycle.folder) or "")

    @property
    def trace_id(self) -> str:
        return self._profiler.get_trace_id()

    def analyse(self, async_mode: bool = False) -> None:
        if cycle := self._profiler._finished_cycle():
            analyse_cycle(cycle, async_mode)
            self._profiler.trace_path = cycle.folder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._profiler, name)


class _KinetoProfile(_profiler.profile):
    """A profiler without a schedule. `collector` is as in `opscope.profile`."""

    def __init__(
        self,
        *,
        activities: Iterable[Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        experimental_config: _ExperimentalConfig | None = None,
        custom_trace_id_callback: Callable[[], str] | None = None,
        collector: str = "auto",
    ) -> None:
        config = ascend_config.adopt(experimental_config)
        if config is None and experimental_config is not None:
            warn("experimental_config is not an _ExperimentalConfig of Ascend's; it is ignored")
        super().__init__(
            activities=activities,
            record_shapes=checked_flag("record_shapes", record_shapes),
            profile_memory=checked_flag("profile_memory", profile_memory),
            with_stack=checked_flag("with_stack", with_stack),
            with_flops=checked_flag("with_flops", with_flops),
            with_modules=checked_flag("with_modules", with_modules),
            experimental_config=config,
            custom_trace_id_callback=custom_trace_id_callback,
            collector=collector,
        )
        if config and config.with_gc and not self._activities.host:
            warn("gc_detect_threshold needs the CPU among the activities")
        self.metadata: dict[str, Any] = {}
        self.stopped = False

    def _resolve(
        self, activities: Iterable[Any] | None, use_cuda: bool | None
    ) -> _activities.Activities:
        try:
            if names := _activities.names_of(activities or ()):
                return _activities.resolve(names, forgives_absence=True)
        except (TypeError, ValueError) as error:
            warn(f"{error}; the CPU and the accelerator are profiled")
        return dataclasses.replace(_activities.resolve(None), wants_device=True)

    def _wants_ascend_layout(self) -> bool:
        return True

    def _schedule_facts(self) -> tuple[Any, bool]:
        return super()._schedule_facts() if isinstance(self, profile) else (None, False)

    def _options(self) -> Options:
        options = dataclasses.replace(super()._options(), modules_show_calls=True)
        if self._ascend_config:
            return options
        return dataclasses.replace(options, shortest_collection_ns=NEVER_NS)

    def _output(self) -> tuple[Path, str | None] | None:
        if own := super()._output():
            return own
        if self.on_trace_ready and _latest_handler:
            return _latest_handler.folder, _latest_handler.worker
        if folder := work_folder():
            return folder, None
        return (Path.cwd(), None) if self.on_trace_ready and os.access(".", os.W_OK) else None

    def _new_trace_id(self) -> str:
        if self.custom_trace_id_callback is not None:
            try:
                made = self.custom_trace_id_callback()
                if isinstance(made, str) and len(made) <= _LONGEST_TRACE_ID:
                    return made
                cause = f"it is to return a string of up to {_LONGEST_TRACE_ID} characters"
            except Exception as error:
                cause = str(error)
            warn(f"custom_trace_id_callback is ignored: {cause}")
        return uuid.uuid4().hex.upper()

    def get_trace_id(self) -> str:
        return self._trace_id or ""

    @property
    def prof_if(self) -> _Interface:
        return _Interface(self)

    @_only_warns
    def start(self) -> None:
        global _latest_handler
        if not self.on_trace_ready:
            _latest_handler = None
        self.stopped = False
        super().start()
        atexit.register(self.stop)  # torch_npu stops it when it is destroyed

    @_only_warns
    def stop(self) -> None:
        atexit.unregister(self.stop)
        self.stopped = True
        super().stop()

    # Metadata. Each entry goes into the profiler_metadata.json of the next cycle to end.

    def _add(self, key: str, text: str, parse: Callable[[str], Any]) -> None:
        if not all(isinstance(x, str) and len(x) <= _LONGEST_METADATA for x in (key, text)):
            warn(f"metadata are strings of up to {_LONGEST_METADATA} characters; one is left out")
            return
        value = parse(text)
        if key in self.metadata:
            warn(f"the metadata {key!r} is replaced")
        self.metadata[key] = value

    @_only_warns
    def add_metadata(self, key: str, value: str) -> None:
        self._add(key, value, str)

    @_only_warns
    def add_metadata_json(self, key: str, value: str) -> None:
        self._add(
            key, value, lambda text: json.loads(json.dumps(json.loads(text), allow_nan=False))
        )

    def _take_ascend_metadata(self, cycle: Cycle) -> dict[str, Any]:
        entries = super()._take_ascend_metadata(cycle) | self.metadata
        self.metadata.clear()
        return entries

    # Exports

    @property
    def _latest_cycle(self) -> Cycle | None:
        return self._cycles[-1] if self._cycles else None

    def _finished_cycle(self) -> Cycle | None:
        if self._latest_cycle is None or self._recording:
            warn("no cycle has ended yet, so there is nothing to analyse")
            return None
        return self._latest_cycle

    def _require_cycle(self) -> None:
        if not self._cycles:
            raise RuntimeError("nothing has been recorded yet")

    @_only_warns
    def export_chrome_trace(self, output_path: StrPath, use_python_export: bool = False) -> None:
        """Writes the latest cycle. A name that ends in .gz or .zst is compressed."""
        self._require_cycle()
        super().export_chrome_trace(output_path)

    @_only_warns
    def export_stacks(self, output_path: StrPath, metric: str = CPU_METRIC) -> None:
        """Writes folded stacks. As in torch_npu, the file's extension becomes .log."""
        self._require_cycle()
        if metric not in (CPU_METRIC, _DEVICE_METRIC):
            warn(f"metric is {CPU_METRIC} or {_DEVICE_METRIC}, not {metric!r}; the first is used")
            metric = CPU_METRIC
        super().export_stacks(Path(_paths.local_path(output_path)).with_suffix(".log"), metric)

    @_only_warns
    def export_memory_timeline(self, output_path: StrPath, device: str | None = None) -> None:
        self._require_cycle()
        super().export_memory_timeline(output_path, device)


class profile(_KinetoProfile):
    """Profiles every thread of the process, with the interface of `torch_npu.profiler.profile`."""

    def __init__(
        self,
        *,
        activities: Iterable[Any] | None = None,
        schedule: Callable[[int], Any] | None = None,
        on_trace_ready: Callable[..., Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        experimental_config: _ExperimentalConfig | None = None,
        execution_trace_observer: Any = None,
        custom_trace_id_callback: Callable[[], str] | None = None,
        use_cuda: bool | None = None,
        collector: str = "auto",
    ) -> None:
        super().__init__(
            activities=activities,
            record_shapes=record_shapes,
            profile_memory=profile_memory,
            with_stack=with_stack,
            with_flops=with_flops,
            with_modules=with_modules,
            experimental_config=experimental_config,
            custom_trace_id_callback=custom_trace_id_callback,
            collector=collector,
        )
        if use_cuda is not None:
            warn("use_cuda is ignored; the activities say what is profiled")
        if chosen := _checked_function("schedule", schedule):
            self.schedule, self.record_steps = chosen, True
            self.current_action = self._action_at(0)
        self.on_trace_ready = _checked_function("on_trace_ready", on_trace_ready)
        self.execution_trace_observer = execution_trace_observer

    @_only_warns
    def step(self) -> None:
        if self.stopped:
            warn("the profiler has stopped, so step() does nothing")
        else:
            super().step()

    def _finish_cycle(self) -> None:
        """A handler that raises must not keep the next cycle from beginning."""
        try:
            super()._finish_cycle()
        except Exception as error:
            warn(f"on_trace_ready failed with {type(error).__name__}: {error}")

    def _set_step_num_offset_for_dynamic_prof(self, step: int) -> None:
        """Numbers the steps from `step`. The caller marks them, so they get no mstx range here."""
        self._step_num_offset, self._marks_steps = step, False

    @classmethod
    def enable_profiler_in_child_thread(
        cls,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
    ) -> None:
        """Is not needed: every thread is recorded, with the running profiler's options."""

    @classmethod
    def disable_profiler_in_child_thread(cls) -> None:
        """Waits for the device, as torch_npu's does. The thread is still recorded."""
        accelerator = _activities.resolve(None).accelerator
        if accelerator is None:
            return
        waiter = DeviceWaiter(accelerator, _WAIT_SECONDS)
        try:
            with contextlib.closing(waiter), contextlib.suppress(CapturingError):
                waiter.wait()
        except CollectorError as error:
            warn(str(error))
