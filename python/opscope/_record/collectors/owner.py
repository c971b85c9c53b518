"""The thread on which a vendor's profiler runs.

PyTorch's and torch_npu's keep their state in a thread-local slot of PyTorch, must be stopped on the
thread that started them, and see only that thread's operators. Devices they see from anywhere. On a
thread of their own they can be stopped from any other, record no operator twice, and leave the
slots of the job's threads, which carry the memory events, to our recorder.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import TypeVar

from .. import foreign
from ..bridge import COLLECTOR_THREAD
from ..options import Options
from .base import CollectorError
from .worker import VendorWorker

_Result = TypeVar("_Result")

# Stops that other threads asked for, of collectors that run on a thread of the job.
_handed_over: list[tuple[threading.Thread, Callable[[], None]]] = []


def finish_handed_over() -> None:
    for entry in _handed_over[:]:
        if entry[0] is threading.current_thread():
            _handed_over.remove(entry)
            with contextlib.suppress(Exception), foreign.own_calls():  # the loss has been reported
                entry[1]()


class Owner:
    """Where the vendor also has to record the host, the thread that starts it is its owner."""

    def __init__(self, options: Options, usual_seconds: float) -> None:
        self._options = options
        self._starter: threading.Thread | None = None
        self._worker: VendorWorker | None = None
        if not options.vendor_records_host:
            self._worker = VendorWorker(COLLECTOR_THREAD, usual_seconds)

    def prepare(self, work: Callable[[], None]) -> None:
        """As `run`, for what needs the job's device and does not make a thread the owner."""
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
        accelerator = self._options.activities.accelerator
        device = self._options.npu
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
        if self._starter and self._starter is not threading.current_thread():
            _handed_over.append((self._starter, work))
        was_stuck = self._worker is not None and self._worker.is_stuck()
        try:
            self.run(work)
        except CollectorError:
            if not was_stuck:  # or that has been reported, and the work follows when it can
                raise
        finally:
            if self._worker:
                self._worker.close()
