"""The thread on which a vendor's collector runs.

Kineto and torch_npu keep their state in a thread-local slot of PyTorch, must be stopped on the
thread that started them, and see only that thread's operators. Devices they see from anywhere. On a
thread of their own they can be stopped from any other, record no operator twice, and leave the
slots of the job's threads, which carry the memory events, to our recorder.
"""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, TimeoutError

from .. import _rivals
from .._bridge import COLLECTOR_THREAD
from .._options import Options
from .base import CollectorError, time_limit

_USUAL_SECONDS = 600.0  # a stop sorts and writes all that was collected

# Stops that other threads asked for, of collectors that run on a thread of the job.
_handed_over: list[tuple[threading.Thread, Callable[[], None]]] = []


def finish_handed_over() -> None:
    for entry in _handed_over[:]:
        if entry[0] is threading.current_thread():
            _handed_over.remove(entry)
            with contextlib.suppress(Exception), _rivals.own_calls():  # the loss has been reported
                entry[1]()


class Owner:
    """Where the vendor also has to record the host, the thread that starts it is its owner."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._requests: queue.SimpleQueue[tuple[Callable[[], None], Future[None]] | None]
        self._requests = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        if not options.vendor_records_host:  # now, as Python 3.12 starts no thread at the exit
            self._thread = threading.Thread(target=self._serve, name=COLLECTOR_THREAD, daemon=True)
            self._thread.start()

    def _serve(self) -> None:
        while request := self._requests.get():
            work, outcome = request
            try:
                with _rivals.own_calls():
                    work()
            except BaseException as error:
                outcome.set_exception(error)
            else:
                outcome.set_result(None)

    def prepare(self, work: Callable[[], None]) -> None:
        """As `run`, for what needs the job's device and does not make a thread the owner."""
        if self._options.vendor_records_host:
            work()
        else:
            self.run(work)

    def run(self, work: Callable[[], None]) -> None:
        self._thread = self._thread or threading.current_thread()
        if self._thread is threading.current_thread():
            with _rivals.own_calls():
                work()
            return
        if self._options.vendor_records_host:
            raise CollectorError(
                "without the bridge, only the thread that started it can steer it, and it runs "
                "until that thread next uses a profiler; install a C++ compiler"
            )
        accelerator = self._options.activities.accelerator
        device = None
        # After a device's error all its calls fail, and the collector has to be stopped even so.
        with contextlib.suppress(RuntimeError):
            device = accelerator.current_device() if accelerator else None

        def work_on_device() -> None:
            with contextlib.suppress(RuntimeError):
                if accelerator:
                    accelerator.select(device)  # or each rank would also start device 0
            work()

        outcome: Future[None] = Future()
        self._requests.put((work_on_device, outcome))
        seconds = time_limit() or _USUAL_SECONDS
        try:
            outcome.exception(seconds)
        except TimeoutError:
            raise CollectorError(
                f"it did not answer within {seconds:g} s; if it is only slow, raise "
                "OPSCOPE_FLUSH_SECONDS"
            ) from None
        outcome.result()

    def finish(self, work: Callable[[], None]) -> None:
        is_foreign = self._thread is not threading.current_thread()
        if self._thread and is_foreign and self._options.vendor_records_host:
            _handed_over.append((self._thread, work))
        try:
            self.run(work)
        finally:
            self._requests.put(None)
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()
