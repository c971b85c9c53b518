"""A thread for calls into a vendor's library, which may never return."""

from __future__ import annotations

import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from .base import CollectorError, time_limit

_Result = TypeVar("_Result")
_deferral = threading.local()


@contextlib.contextmanager
def deferring_interrupt() -> Iterator[None]:
    """What a signal's handler raises during a call, as at Ctrl-C, is raised after this block.

    Records that are half handed over would be lost. A second interrupt is raised at once.
    """
    if hasattr(_deferral, "interrupt"):
        yield
        return
    _deferral.interrupt = None
    try:
        yield
    finally:
        if (interrupt := vars(_deferral).pop("interrupt")) is not None:
            raise interrupt


def _wait_for(outcome: Future[Any], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    try:
        wait([outcome], seconds)
    except BaseException as interrupt:
        if getattr(_deferral, "interrupt", interrupt) is not None:
            raise
        _deferral.interrupt = interrupt
        wait([outcome], deadline - time.monotonic())


class Worker:
    """The calls run in order, and must let go of the GIL while they wait.

    Make it early, as Python 3.12 starts no thread at the exit.
    """

    def __init__(self, name: str, subject: str, usual_seconds: float) -> None:
        self._subject, self._usual_seconds = subject, usual_seconds
        self._requests: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._requests = queue.SimpleQueue()
        self._latest: Future[Any] | None = None
        self.thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        while request := self._requests.get():
            work, outcome = request
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

    def is_stuck(self) -> bool:
        """Whether a call was given up and has not yet returned."""
        return self._latest is not None and not self._latest.done()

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
        seconds = 0 if self.is_stuck() else max(self._seconds(), least_seconds)
        outcome: Future[_Result] = Future()
        self._latest = outcome
        self._requests.put((work, outcome))
        _wait_for(outcome, seconds)
        self.check_not_stuck()
        return outcome.result()

    def close(self) -> None:
        is_stuck = self.is_stuck()
        self._requests.put(None)
        if not is_stuck:
            self.thread.join()


class VendorWorker(Worker):
    """A vendor's collector is one for the process, so it is not entered beside a stuck call."""

    _last: threading.Thread | None = None

    def __init__(self, name: str, usual_seconds: float) -> None:
        if last := VendorWorker._last:
            last.join(min(1, time_limit() or 1))
            if last.is_alive():
                raise CollectorError(
                    "an earlier collector is still stuck in its vendor's library; profile later, "
                    "or restart the process"
                )
        super().__init__(name, "it", usual_seconds)
        VendorWorker._last = self.thread


os.register_at_fork(after_in_child=lambda: setattr(VendorWorker, "_last", None))
