"""Threads for calls into a vendor's library, which may never return.

PyTorch's and torch_npu's profilers keep their state in a thread-local slot of PyTorch, must be
stopped on the thread that started them, and see only that thread's operators. Devices they see from
anywhere. On a thread of their own they can be stopped from any other, record no operator twice, and
leave the slots of the job's threads, which carry the memory events, to our recorder.
"""

import contextlib
import functools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ... import _core
from ..._problems import warn_once
from .. import foreign
from ..accelerators import Accelerator
from ..bridge import COLLECTOR_THREAD
from ..options import Options

_Result = TypeVar("_Result")
_deferral = threading.local()
# Stops that other threads asked for, of collectors that run on a thread of the job.
_handed_over: list[tuple[threading.Thread, Callable[[], None]]] = []
_workers: list["Worker"] = []  # the latest


class CollectorError(Exception):
    """Its text says why device activity is missing, and what to do about it."""


def time_limit() -> float | None:
    """Seconds for a call of the vendor's or a wait for the device, if the user has set them."""
    if text := os.environ.get("OPSCOPE_FLUSH_SECONDS"):
        with contextlib.suppress(ValueError):
            if 0.001 <= float(text) <= 1e6:
                return float(text)
        warn_once(f"OPSCOPE_FLUSH_SECONDS is ignored: {text!r} is not a positive number")
    return None


@contextlib.contextmanager
def deferring_interrupt() -> Iterator[None]:
    """What a signal's handler raises during a call, as at Ctrl-C, is raised after this block.

    Records that are half handed over would be lost. A second interrupt is raised at once.
    """
    if hasattr(_deferral, "interrupt"):
        yield
        return
    try:
        _deferral.interrupt = None
        yield
    finally:
        if (interrupt := vars(_deferral).pop("interrupt", None)) is not None:
            raise interrupt


class _Call:
    """Unlike a Future, it has no lock that an interrupted caller could leave held."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self.work, self.is_done = work, False
        self.result: Any = None
        self.error: BaseException | None = None
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()

    def run(self) -> None:
        try:
            self.result = self.work()
        except BaseException as error:
            self.error = error
        self.is_done = True
        self._wakeups.put(None)

    def wait_until(self, deadline: float) -> bool:
        if not self.is_done:
            with contextlib.suppress(queue.Empty):
                self._wakeups.get(timeout=max(deadline - time.monotonic(), 0))
        return self.is_done


class Worker:
    """The calls run in order, and must let go of the GIL while they wait.

    Start its thread early, as Python 3.12 starts none at the exit.
    """

    def __init__(self, name: str, subject: str, usual_seconds: float) -> None:
        self._subject, self._usual_seconds = subject, usual_seconds
        self._calls: queue.SimpleQueue[_Call | None] = queue.SimpleQueue()
        self.latest: _Call | None = None
        self.is_closed = False
        self.thread = threading.Thread(target=self._serve, name=name, daemon=True)

    def _serve(self) -> None:
        while call := self._calls.get():
            call.run()

    def is_stuck(self) -> bool:
        """Whether a call was given up and has not yet returned."""
        return self.latest is not None and not self.latest.is_done

    def _seconds(self) -> float:
        return time_limit() or self._usual_seconds

    def check_not_stuck(self) -> None:
        if self.is_stuck():
            raise CollectorError(
                f"{self._subject} did not answer within {self._seconds():g} s; if it is only slow, "
                "raise OPSCOPE_FLUSH_SECONDS"
            )

    def call(self, work: Callable[[], _Result], least_seconds: float = 0) -> _Result:
        """Raises CollectorError at the time limit. The work then still runs, whenever it can."""
        if self.is_closed:
            raise CollectorError("its stop was interrupted")
        deadline = time.monotonic() + (not self.is_stuck()) * max(self._seconds(), least_seconds)
        self._calls.put(call := _Call(work))
        try:
            self.latest = call
            call.wait_until(deadline)
        except BaseException as interrupt:
            self.latest = call
            if getattr(_deferral, "interrupt", interrupt) is not None:
                raise
            _deferral.interrupt = interrupt
            call.wait_until(deadline)
        self.check_not_stuck()
        if call.error:
            raise call.error
        result: _Result = call.result
        return result

    def close(self) -> None:
        self.is_closed = True
        self._calls.put(None)
        if self.thread.is_alive() and not self.is_stuck():
            self.thread.join(self._seconds())


class DeviceWaiter(Worker):
    """Waits for the job's devices, within a time limit and without harm to the job."""

    def __init__(self, accelerator: Accelerator, usual_seconds: float) -> None:
        super().__init__("opscope wait", "the device", usual_seconds)
        self._accelerator = accelerator
        foreign.watch_graphs()

    def wait(self) -> bool | None:
        """Returns whether the job has any device to wait for; None if it is capturing a graph."""
        devices = self._accelerator.devices_in_use()
        if not devices:
            return False
        with foreign.holding_off_captures() as is_capturing:
            if is_capturing or self._accelerator.is_stream_capturing():
                return None
            # The caller waits, and so the vendor's record of the call belongs on its thread.
            for name in (self.thread.ident, self.thread.native_id):
                _core.record_proxy(name or 0)
            self.check_not_stuck()  # a wait must not begin later, maybe during a capture
            for device in devices:
                self.call(functools.partial(self._wait_on_worker, device))
        return True

    def _wait_on_worker(self, device: int | None) -> None:
        self._accelerator.select(device)  # or this thread would also start device 0
        self._accelerator.module.synchronize()


def finish_handed_over() -> None:
    for entry in _handed_over[:]:
        if entry[0] is threading.current_thread():
            with contextlib.suppress(Exception), foreign.own_calls():  # the loss has been reported
                entry[1]()
            _handed_over.remove(entry)


class VendorThread:
    """Where a vendor's profiler runs. It is the job's own if that also has to record the host."""

    def __init__(self, options: Options, usual_seconds: float) -> None:
        self._options, self._usual_seconds = options, usual_seconds
        self._starter: threading.Thread | None = None
        self._worker: Worker | None = None
        self._is_open = False

    def open(self) -> None:
        """A vendor's collector is one for the process, so it is not entered beside a stuck call."""
        for call in (worker.latest for worker in _workers):
            if call and not call.wait_until(time.monotonic() + min(1, time_limit() or 1)):
                raise CollectorError(
                    "an earlier collector is still stuck in its vendor's library; profile later, "
                    "or restart the process"
                )
        if not self._options.vendor_records_host:
            self._worker = Worker(COLLECTOR_THREAD, "it", self._usual_seconds)
            _workers[:] = [self._worker]
            self._worker.thread.start()
        self._is_open = True

    def prepare(self, work: Callable[[], None]) -> None:
        """As `run`, for what needs the job's device and does not tie the vendor to a thread."""
        if self._worker:
            self.run(work)
        else:
            work()

    def run(self, work: Callable[[], _Result], least_seconds: float = 0) -> _Result:
        if self._worker:
            return self._worker.call(self._on_jobs_device(work), least_seconds)
        self._starter = self._starter or threading.current_thread()
        if self._starter is not threading.current_thread():
            raise CollectorError(
                "without the bridge, only the thread that started it can steer it, and it runs "
                "until that thread next uses a profiler; install a C++ compiler"
            )
        with foreign.own_calls():
            return work()

    def _on_jobs_device(self, work: Callable[[], _Result]) -> Callable[[], _Result]:
        accelerator, device = self._options.activities.accelerator, self._options.npu
        # After a device's error all its calls fail, and the collector has to be stopped even so.
        with contextlib.suppress(RuntimeError):
            if accelerator and device is None:
                device = accelerator.current_device()

        def work_on_device() -> _Result:
            with contextlib.suppress(RuntimeError):
                if accelerator:
                    accelerator.select(device)  # or each rank would also start device 0
            with foreign.own_calls():
                return work()

        return work_on_device

    def finish(self, work: Callable[[], None]) -> None:
        """Runs the work if the thread was opened, and once, however often this is called."""

        def work_once() -> None:
            if self._is_open:
                try:
                    work()
                finally:
                    self._is_open = False

        if self._starter not in (None, threading.current_thread()):
            _handed_over.append((self._starter, work_once))
        worker, failure = self._worker, None
        was_stuck = worker is not None and worker.is_stuck()
        try:
            if self._is_open and not (worker and worker.is_closed):
                self.run(work_once)
        except Exception as error:
            # A stuck call has been reported, and the work follows when it can.
            failure = None if was_stuck and isinstance(error, CollectorError) else error
        if worker:
            worker.close()
        if failure:
            raise failure


os.register_at_fork(after_in_child=_workers.clear)
