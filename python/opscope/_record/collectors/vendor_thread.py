"""The thread on which a vendor's profiler runs.

PyTorch's and torch_npu's keep their state in a thread-local slot of PyTorch, must be stopped on the
thread that started them, and see only that thread's operators. Devices they see from anywhere. On a
thread of their own they can be stopped from any other, record no operator twice, and leave the
slots of the job's threads, which carry the memory events, to our recorder.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from .. import foreign
from ..bridge import COLLECTOR_THREAD
from ..options import Options
from .worker import CollectorError, Worker, time_limit

_Result = TypeVar("_Result")

# Stops that other threads asked for, of collectors that run on a thread of the job.
_handed_over: list[tuple[threading.Thread, Callable[[], None]]] = []
_workers: list[Worker] = []  # the latest


def finish_handed_over() -> None:
    for entry in _handed_over[:]:
        if entry[0] is threading.current_thread():
            with contextlib.suppress(Exception), foreign.own_calls():  # the loss has been reported
                entry[1]()
            _handed_over.remove(entry)


class VendorThread:
    """Where the vendor also has to record the host, it is the job's thread that starts it."""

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
