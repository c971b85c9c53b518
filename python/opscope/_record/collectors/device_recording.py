"""A recording's use of a collector. Whatever goes wrong here is reported, and never raised."""

import atexit
import contextlib
import ctypes
import dataclasses
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ... import _core
from ..._paths import cache_folder, plain_name
from ..._problems import warn_once
from .. import accelerators, bridge, foreign, marks
from ..options import Options
from ..transitions import State, Transitions, complete
from ..watcher import Watcher
from . import create
from .base import Collector, Status
from .worker import CollectorError, DeviceWaiter, deferring_interrupt, finish_handed_over

_LONGEST_WAIT_SECONDS = 30.0  # for the device, unless the user has set a limit
_MONITOR_SECONDS = 0.25

OnStart = Callable[[dict[str, Any]], None]  # gets the vendor's clocks, if it has its own
_holders: dict[int, "DeviceRecording"] = {}  # by pid, as vendors allow one collector in a process
_waiting: list["NpuRecording"] = []
_transitions = Transitions()  # other threads' first operators wait here until the collector runs


def is_under_msprof() -> bool:
    return any(os.environ.get(name) for name in ("PROFILER_SAMPLECONFIG", "PROFILING_MODE"))


def _physical_npu(device: int) -> str:
    visible = os.environ.get("ASCEND_RT_VISIBLE_DEVICES", "").replace(" ", "").split(",")
    return visible[device] if device < len(visible) and visible[device].isdecimal() else str(device)


class DeviceRecording:
    def __init__(self, options: Options, folder: Path) -> None:
        self.state = State.IDLE  # also after a preparation that failed
        self.problems: list[str] = []
        self._options, self._folder = options, folder
        self._collector: Collector | None = None
        self._records: Path | None = None
        self._size_limit = 0
        self._waiter: DeviceWaiter | None = None
        self._waits_to_move = True
        self._monitor = Watcher("opscope monitor", self._look, seconds=_MONITOR_SECONDS)
        self._claim: object = None
        self._lock = threading.RLock()  # a vendor's profiler may claim the device on any thread

    @property
    def _active(self) -> Collector | None:
        return self._collector if self.state is State.ACTIVE else None

    def _report(self, sentence: str) -> None:
        self.problems.append(sentence)
        warn_once(sentence)
        if self._records:
            _core.record_problem(sentence)

    @contextlib.contextmanager
    def _reporting(self, outcome: str, verb: str = "is") -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) and error.strerror:
                cause = error.strerror
            elif isinstance(error, CollectorError):
                cause = str(error)
            else:
                cause = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
            name = self._options.collector
            is_host_lost = self._options.vendor_records_host and (
                self.state is not State.IDLE or not self._options.activities.accelerator
            )
            lost = "operators are" if is_host_lost else f"device activity {verb}"
            if self._options.is_for_npu_memory and not is_host_lost:
                lost = "the NPU's allocations are"
            self._report(f"{lost} missing, as the {name} collector {outcome}: {cause}")

    def prepare(self) -> None:
        with self._reporting("did not start"):
            self._check_process()
            self._prepare()
        options = self._options
        if self.state is State.IDLE and options.vendor_records_host and options.platform:
            host = dataclasses.replace(options.activities, accelerator=None)
            self._options = dataclasses.replace(options, activities=host, collector="kineto")
            self.prepare()

    def _check_process(self) -> None:
        finish_handed_over()
        accelerator = self._options.activities.accelerator
        if self._options.platform == "npu" and is_under_msprof():
            raise CollectorError("msprof runs this program and has the device; see its results")
        is_inherited = self._uses_device and _holders.keys() - {os.getpid()}
        if is_inherited or (accelerator and accelerator.is_in_bad_fork()):
            raise CollectorError(
                "this process was forked while its parent used the device; start it with the "
                "spawn method"
            )
        if accelerator and (mismatch := accelerator.mismatch()):
            warn_once(mismatch)

    @property
    def _uses_device(self) -> bool:
        return bool(self._options.platform) or self._options.is_for_npu_memory

    def _prepare(self) -> None:
        def roll_back() -> None:
            with contextlib.suppress(Exception):  # the first failure is the one to tell
                self._stop_collector()
            self._release()
            self.state, self._collector = State.IDLE, None

        complete(self._take_device, roll_back)

    def _take_device(self) -> None:
        accelerator, holder = self._options.activities.accelerator, _holders.get(os.getpid())
        is_for_memory = holder is not None and holder._options.is_for_npu_memory
        if holder and accelerator and is_for_memory and not holder._options.vendor_records_host:
            holder._give_way("another profile in this process needs it for the device")
        collector = create(self._options, self._folder)
        if _holders.setdefault(os.getpid(), self) is not self:
            taken = "the device" if self._uses_device else "PyTorch's profiler"
            raise CollectorError(f"another profile in this process has {taken}; stop it")
        if collector.foreign_profiler.is_active:
            raise CollectorError(f"{collector.foreign_profiler.name} is running; stop it first")
        self._collector = collector
        collector.prepare()
        collector.foreign_profiler.on_claim = self._give_way
        # The last to be registered runs first, before the vendor's handler shuts the device down.
        atexit.unregister(_stop_at_exit)
        atexit.register(_stop_at_exit)
        if accelerator:
            seconds = min(collector.usual_seconds, _LONGEST_WAIT_SECONDS)
            self._waiter = DeviceWaiter(accelerator, seconds)
            self._waiter.thread.start()
        self.state = State.PREPARED
        if self._options.platform == "npu":
            self._claim_npu(self._options.npu or 0)

    def _give_way(self, cause: str = "") -> None:
        if self.state is State.DONE or self._collector is None:
            return
        self.synchronize()
        self._stop_early(Status.FAILED)
        with self._reporting("was stopped early"):
            raise CollectorError(
                cause
                or f"{self._collector.foreign_profiler.name} was started; call opscope.install(), "
                "or use one profiler at a time"
            )

    def _claim_npu(self, device: int) -> None:
        """Two processes that profile one NPU both lose data, and CANN tells neither.

        The second goes on, since containers may use one number for different devices.
        """
        number = _physical_npu(device)
        with contextlib.suppress(OSError):
            path = cache_folder() / f"{plain_name(socket.gethostname())}-npu{number}.lock"
            try:
                self._claim = _core.lock_file(path)
            except BlockingIOError:
                self._report(
                    f"device activity may be missing, as process {path.read_text().strip()} also "
                    f"profiles NPU {number}; profile one process at a time on each device"
                )

    def _wait(self) -> bool | None:
        """False if the device may still be busy. None if the job is capturing a graph."""
        with self._reporting("could not wait for the device", "may be"):
            has_waited = self._waiter.wait() if self._waiter else False
            if has_waited and self._active:
                self._active.has_seen_wait = True
            return None if has_waited is None else True
        return False

    def synchronize(self) -> None:
        """PyTorch waits for the device before it captures a graph, so then no wait is needed."""
        with self._lock:
            if self.state in (State.PREPARED, State.ACTIVE):
                self._wait()

    def start(self, on_start: OnStart) -> None:
        with self._lock:
            if self._collector is None or self.state is not State.PREPARED:
                return
            self.synchronize()  # or kernels would come whose launches were not seen
            with self._reporting("did not start"):
                self._collector.start()
                self.state = State.ACTIVE
                marks.use_tool(self._collector.mark_tool)
                on_start(self._collector.start_info)
            if not self._active:
                self.stop()

    def attach(self, records: Path, size_limit: int) -> None:
        """Call it once the host is being recorded, into that folder."""
        with self._lock:
            self._records, self._size_limit = records, size_limit
            for sentence in self.problems:
                _core.record_problem(sentence)
            self._attach_collector()

    def _attach_collector(self) -> None:
        with self._lock, self._reporting("failed"):
            if collector := self._active:
                collector.attach()
                if collector.needs_monitor:
                    self._check(collector)
                    self._monitor.thread.start()

    def _look(self) -> None:
        """Keeps the collector within its budget and the size limit, whatever the job does."""
        with contextlib.ExitStack() as held, self._reporting("failed"):
            for lock in (self._lock, foreign.capture_lock):
                if not lock.acquire(blocking=False):  # a stop may hold it, and join this thread
                    return
                held.callback(lock.release)
            if collector := self._active:
                self._check(collector)

    def _check(self, collector: Collector) -> None:
        limit = self._size_limit
        has_space = _core.record_set_aside(collector.bytes_to_set_aside(limit) if limit else 0)
        # Some vendors' stops use the device, so one that can wait does so during a capture.
        with foreign.holding_off_captures() as is_capturing:
            if not is_capturing and (reason := collector.check(has_space)) is not None:
                self._stop_early(reason)

    def _stop_early(self, reason: Status) -> None:
        moment, was_started = _core.record_moment(), self._active
        self.stop()
        if was_started and self._records and self._options.platform:
            _core.record_collector_state(reason, moment)

    def end_step(self) -> None:
        if not ((collector := self._active) and collector.end_step()):
            return
        # During a capture, the move is left to a later step.
        with self._lock, foreign.holding_off_captures() as is_capturing:
            if is_capturing or not self._active:
                return
            # A device that waits for the job's next step would hold up every move.
            if (has_waited := self._waits_to_move and self._wait()) is not None:
                self._waits_to_move = has_waited
                with deferring_interrupt(), self._reporting("failed at a move"):
                    collector.move(has_waited)

    def pause(self, paused: bool, host: bool, device: bool) -> None:
        if device:
            self.synchronize()
        with self._lock, deferring_interrupt(), self._reporting("failed"):
            if (collector := self._active) and device:
                collector.pause(paused)
            if collector and host and self._options.vendor_records_host:
                collector.pause_host(paused)

    def flush(self) -> None:
        if self._active:
            with self._lock, self._reporting("failed"):
                if collector := self._active:
                    collector.flush()

    def stop(self) -> None:
        def stop() -> None:
            with self._reporting("failed at the stop"):
                self._stop_collector()
            self.state = State.DONE
            self._release()

        with self._lock, deferring_interrupt():
            complete(stop)

    def _stop_collector(self) -> None:
        collector = self._collector
        if collector is None or self.state is State.DONE:
            return

        def set_own_files_aside() -> None:
            if self._records:
                _core.record_set_aside(collector.bytes_in_own_files() if self._size_limit else 0)

        marks.use_tool(None)
        collector.foreign_profiler.on_claim = None
        set_own_files_aside()
        try:
            collector.stop(self._records if self._active else None)
        finally:
            set_own_files_aside()

    def _release(self) -> None:
        if _holders.get(os.getpid()) is self:
            del _holders[os.getpid()]
        self._claim = None
        if self._waiter:
            self._waiter.close()
        self._monitor.close()


def _stop_at_exit() -> None:
    if holder := _holders.get(os.getpid()):
        holder.synchronize()
        holder.stop()


os.register_at_fork(after_in_child=lambda: marks.use_tool(None))


@ctypes.CFUNCTYPE(None, ctypes.c_int)  # type: ignore[untyped-decorator]
def _on_first_use(device: int) -> None:
    """Runs inside the operator, on the job's thread. -1 stands for that thread's device."""

    def begin() -> None:
        while _waiting:
            recording = _waiting.pop(0)
            complete(lambda: recording.begin_on(device), recording.stop)  # noqa: B023
        bridge.load().listen_for_devices(None)

    # Within a compiled function, Dynamo would trace our calls.
    set_tracer = sys.modules["torch"]._C._dynamo.eval_frame.set_eval_frame
    tracer = set_tracer(None)
    try:
        _transitions.run(begin)
    finally:
        set_tracer(tracer)


class NpuRecording(DeviceRecording):
    """CANN profiles one device, which has to be open.

    Until the job uses an NPU, nobody knows which that is, so the collector is prepared and started
    only before the first operator there.
    """

    _on_start: OnStart | None = None  # set once it is to start
    _is_to_pause = False

    def _prepare(self) -> None:
        options, accelerator = self._options, self._options.activities.accelerator
        if accelerator and options.npu is None:
            device = accelerator.current_device()
            if device is None and options.has_bridge:
                return _transitions.run(self._listen)
            if device is None and (device := accelerators.threads_npu()) is None:
                raise CollectorError(
                    "without the bridge, the job has to choose its NPU before the profile starts; "
                    "call torch.npu.set_device() first, or install a C++ compiler"
                )
            self._options = dataclasses.replace(options, npu=device)
        return super()._prepare()

    def _listen(self) -> None:
        if self not in _waiting:
            _waiting.append(self)
        bridge.load().listen_for_devices(_on_first_use)

    def _stop_listening(self) -> None:
        if self in _waiting:
            _waiting.remove(self)
        if not _waiting:
            bridge.load().listen_for_devices(None)

    def begin_on(self, device: int) -> None:
        """Catches up with what was asked for while there was no device."""
        accelerator = self._options.activities.accelerator
        assert accelerator
        with self._lock, self._reporting("did not start"):
            accelerator.module._lazy_init()
            device = accelerator.module.current_device() if device < 0 else device
            if device >= accelerator.module.device_count():
                raise CollectorError(f"the job asked for NPU {device}, which is not there")
            self._options = dataclasses.replace(self._options, npu=device)
            self._prepare()
            if self._on_start:
                self.start(self._on_start)
            if self._records:
                self._attach_collector()
            if self._is_to_pause:
                self.pause(True, host=False, device=True)

    def start(self, on_start: OnStart) -> None:
        with self._lock:
            self._on_start = on_start
            super().start(on_start)

    def pause(self, paused: bool, host: bool, device: bool) -> None:
        with self._lock:
            self._is_to_pause = paused if device else self._is_to_pause
            super().pause(paused, host, device)

    def stop(self) -> None:
        # Only its owner stops an idle one, and without our lock, which `begin_on` would need.
        if self.state is State.IDLE and self._options.has_bridge:
            _transitions.run(self._stop_listening)
        super().stop()
        self._on_start = None  # it would keep the recording, and so its capture, alive


os.register_at_fork(after_in_child=_transitions.reset)
os.register_at_fork(after_in_child=_waiting.clear)
