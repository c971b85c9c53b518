"""Waiting for the job's devices, within a time limit and without harm to the job."""

from __future__ import annotations

import functools

from ... import _core
from .. import graphs
from ..accelerators import Accelerator
from .worker import Worker


class CapturingError(Exception):
    """The job is capturing a graph, so there was no wait."""


class DeviceWaiter:
    def __init__(self, accelerator: Accelerator, usual_seconds: float) -> None:
        graphs.watch()
        self._accelerator = accelerator
        self._worker = Worker("opscope wait", "the device", usual_seconds)

    def wait(self) -> bool:
        """Returns whether the job has any device to wait for."""
        accelerator, thread = self._accelerator, self._worker.thread
        devices = accelerator.devices_in_use()
        if not devices:
            return False
        with graphs.holding_off_captures() as is_capturing:
            if is_capturing or accelerator.is_stream_capturing():
                raise CapturingError
            # The caller waits, and so the vendor's record of the call belongs on its thread.
            for name in (thread.ident, thread.native_id):
                _core.record_proxy(name or 0)
            self._worker.check_not_stuck()  # a wait must not begin later, maybe during a capture
            for device in devices:
                self._worker.call(functools.partial(self._wait_on_worker, device))
        return True

    def _wait_on_worker(self, device: int | None) -> None:
        self._accelerator.select(device)  # or this thread would also start device 0
        self._accelerator.module.synchronize()

    def close(self) -> None:
        self._worker.close()
