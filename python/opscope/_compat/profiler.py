"""opscope.profile: a recorder that follows a schedule."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, TypeVar

from .._enums import ProfilerAction
from .._paths import StrPath, local_path
from .._problems import warn
from .._record import activities as _activities
from .._record import ascend_config, collectors, marks
from .._record.options import check_stack
from .._record.ranges import record_function
from .._steps.profiler import Recorder
from .._steps.schedule import record_always
from . import install
from .ascend_handler import AscendHandler
from .handlers import TraceHandler

_Self = TypeVar("_Self", bound="profile")
_RECORDING = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)


class profile(Recorder):
    """Profiles every thread of the process, with the interface of `torch.profiler.profile`.

    Any thread may start, step, stop and export. Beyond torch.profiler's arguments:

    - `with_stack="ops"` keeps each operator's Python stack, and no events for Python calls.
    - `max_capture_bytes` limits the capture file; further events are dropped and counted.
    - `follow_children` also records the child processes that start after `start()`.
    - `collector` is what records the device: "auto", "vendor", "native", or a collector's name.
    - `memory_snapshot` also saves PyTorch's history of the device's allocator.
    """

    def __init__(
        self,
        *,
        activities: Iterable[Any] | None = None,
        schedule: Callable[[int], Any] | None = None,
        on_trace_ready: Callable[..., Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool | Literal["ops"] = False,
        with_flops: bool = False,
        with_modules: bool | None = False,
        experimental_config: Any = None,
        execution_trace_observer: Any = None,
        acc_events: bool = False,
        use_cuda: bool | None = None,
        custom_trace_id_callback: Callable[[], str] | None = None,
        post_processing_timeout_s: float | None = None,
        max_capture_bytes: int | None = None,
        follow_children: bool = False,
        collector: str = "auto",
        memory_snapshot: bool | StrPath = False,
    ) -> None:
        super().__init__()
        self._activities = self._resolve(activities, use_cuda)
        self.activities = self._activities.members()
        self.collector = collectors.check_name(collector)
        if not isinstance(memory_snapshot, bool | str | os.PathLike):
            raise TypeError(f"memory_snapshot is True, False or a path, not {memory_snapshot!r}")
        if not isinstance(memory_snapshot, bool):
            local_path(memory_snapshot)  # so that a URL is refused now
        check_stack(with_stack)
        if max_capture_bytes is not None and not (
            isinstance(max_capture_bytes, int) and 0 < max_capture_bytes < 1 << 63
        ):
            raise ValueError(f"max_capture_bytes is a positive integer, not {max_capture_bytes!r}")
        for name, function in (("schedule", schedule), ("on_trace_ready", on_trace_ready)):
            if function is not None and not callable(function):
                raise TypeError(f"{name} must be callable, and {function!r} is not")

        self.record_shapes = record_shapes
        self.profile_memory = profile_memory or self._activities.memory
        self.with_stack = with_stack
        self.with_flops = with_flops
        self.with_modules = bool(with_modules)
        self.experimental_config = experimental_config
        self._ascend_config = ascend_config.adopt(experimental_config)
        self.execution_trace_observer = execution_trace_observer
        self.acc_events = acc_events
        self.custom_trace_id_callback = custom_trace_id_callback
        self.post_processing_timeout_s = post_processing_timeout_s
        self.max_capture_bytes = max_capture_bytes
        self.follow_children = follow_children
        self.memory_snapshot = memory_snapshot

        self.schedule = schedule or record_always
        self.record_steps = schedule is not None
        self.on_trace_ready = on_trace_ready
        self.step_num = 0
        self._step_num_offset = 0
        self._marks_steps = True
        self.current_action = self._action_at(0)
        self._reset_steps()

    def _resolve(
        self, activities: Iterable[Any] | None, use_cuda: bool | None
    ) -> _activities.Activities:
        if use_cuda is not None:
            names = _activities.names_of(activities) if activities else {"cpu"}
            activities = names | {"cuda"} if use_cuda else names - {"cuda"}
        # Code that cannot be edited was written for torch.profiler, which only warns.
        return _activities.resolve(activities, forgives_absence=install.is_installed())

    def _reset_steps(self) -> None:
        """Makes it a stopped profiler of this process."""
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._is_running = False
        self._has_stepped = False
        self._step_range: record_function | None = None
        self._step_mark: marks.OpenRange | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the options, and neither the recording nor the results."""
        own = {"_lock", "_step_range", "_step_mark"}
        own |= {"_prepared", "_cycles", "_cached", "_children", "_snapshot"}
        return {name: value for name, value in vars(self).items() if name not in own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget_cycles()
        self._reset_steps()

    def _action_at(self, step: int) -> ProfilerAction:
        return ProfilerAction._convert(self.schedule(step))

    def _output(self) -> tuple[Path, str | None] | None:
        handler = self.on_trace_ready
        if isinstance(handler, TraceHandler | AscendHandler):
            return handler.folder, handler.worker
        return None

    def _wants_ascend_layout(self) -> bool:
        return super()._wants_ascend_layout() or isinstance(self.on_trace_ready, AscendHandler)

    def _schedule_facts(self) -> tuple[Any, bool]:
        return self.schedule, self.current_action == ProfilerAction.WARMUP

    def __enter__(self: _Self) -> _Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        if self.execution_trace_observer and self._pid == os.getpid():
            self.execution_trace_observer.cleanup()

    def start(self) -> None:
        """Does nothing if the profiler is running. After `stop()` it starts a new cycle."""
        if self._pid != os.getpid():
            self._forget_cycles()
            self._reset_steps()
        with self._lock:
            if not self._is_running:
                self._begin()
                try:
                    self._enter_step()
                except BaseException:  # a `with` block that fails to begin calls no stop()
                    self._discard_prepared()
                    self.stop_trace()
                    self._end()
                    raise
                self._is_running = True

    def step(self) -> None:
        """Tells the profiler that the next step begins."""
        if self._pid != os.getpid():
            return  # the recording is the parent's
        with self._lock:
            previous, following = self.current_action, self._action_at(self.step_num + 1)
            self._end_step_range()
            self.step_num += 1
            self.current_action = following
            self._has_stepped = True
            if not self._is_running:
                return
            if previous == ProfilerAction.RECORD_AND_SAVE:
                self._finish_cycle()
            elif previous == ProfilerAction.RECORD and following not in _RECORDING:
                warn(f"the schedule went from RECORD to {following.name}, so nothing is saved")
                self.stop_trace()
            elif following == ProfilerAction.NONE:
                self._discard_prepared()
            elif cycle := self._recording:
                cycle.end_step()
            if self._is_running:  # the handler may have stopped it
                self._enter_step()

    def stop(self) -> None:
        """Does nothing if the profiler is not running."""
        if self._pid != os.getpid():
            return
        with self._lock:
            if not self._is_running:
                return
            self._is_running = False
            self._end_step_range()
            try:
                self._discard_prepared()
                self._finish_cycle()
            finally:
                self._end()
            if not self._cycle_count:
                cause = (
                    f"it stopped at step {self.step_num}, before the schedule's first active one"
                    if self._has_stepped
                    else "it has a schedule, and step() was never called"
                )
                warn(f"the profiler recorded nothing: {cause}")

    def _enter_step(self) -> None:
        if self.current_action != ProfilerAction.NONE and not (self._prepared or self._recording):
            self.prepare_trace()
        if self.current_action in _RECORDING and not self._recording:
            self.start_trace()
        if self.record_steps:
            name = f"ProfilerStep#{self.step_num + self._step_num_offset}"
            self._step_range = record_function(name).__enter__()
            if self._marks_steps:
                self._step_mark = self._mark_step(name)

    def _mark_step(self, name: str) -> marks.OpenRange | None:
        """Other platforms' traces would show the step twice, so there only outside tools get it."""
        cycle, accelerator = self._recording, self._activities.accelerator
        is_npu = accelerator is not None and accelerator.platform == "npu"
        # Asking for the stream starts the device of a thread that has none yet.
        has_stream = is_npu and marks.is_heard()
        stream = accelerator.current_stream() if accelerator and has_stream else None
        is_wanted = cycle is not None and cycle.options.forwards_marks
        return marks.emit(marks.Kind.START, name, stream, "default", is_wanted)

    def _end_step_range(self) -> None:
        step_mark, self._step_mark = self._step_mark, None
        if step_mark:
            step_mark.end()
        step_range, self._step_range = self._step_range, None
        if step_range:
            step_range.__exit__(None, None, None)

    def _finish_cycle(self) -> None:
        if self._recording:
            self.stop_trace()
            if self.on_trace_ready:
                self.on_trace_ready(self)
