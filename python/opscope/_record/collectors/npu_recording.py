"""One cycle's use of an Ascend collector.

CANN profiles one device, which has to be open. Until the job uses an NPU, nobody knows which that
is, so the collector is prepared and started only then.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from pathlib import Path

from .. import ascend_runtime
from ..options import Options
from . import first_use
from .base import CollectorError
from .device_recording import DeviceRecording


class NpuRecording(DeviceRecording):
    def __init__(self, options: Options, folder: Path, on_late_start: Callable[[], None]) -> None:
        self._folder, self._on_late_start = folder, on_late_start
        self._is_deferred = self._is_to_start = self._is_to_pause = False
        super().__init__(options, folder)

    def _has_device(self) -> bool:
        accelerator = self._options.activities.accelerator
        if accelerator is None or self._options.npu is not None:
            return True
        device = accelerator.current_device()
        if device is None and self._options.has_bridge:
            self._is_deferred = True
            first_use.listen(self._begin_on)
            return False
        if device is None and (device := ascend_runtime.threads_device()) is None:
            raise CollectorError(
                "without the bridge, the job has to choose its NPU before the profile starts; call "
                "torch.npu.set_device() first, or install a C++ compiler"
            )
        self._options = dataclasses.replace(self._options, npu=device)
        return True

    def _begin_on(self, device: int) -> None:
        """Catches up with what was asked for while there was no device."""
        accelerator = self._options.activities.accelerator
        assert accelerator
        with self._lock, self._reporting("did not start"):
            self._is_deferred = False
            accelerator.module._lazy_init()
            device = accelerator.module.current_device() if device < 0 else device
            if device >= accelerator.module.device_count():
                raise CollectorError(f"the job asked for NPU {device}, which is not there")
            self._options = dataclasses.replace(self._options, npu=device)
            self._prepare(self._folder)
            if self._is_to_start:
                self.start()
                self._on_late_start()
            if self._records:
                self._attach_collector()
            if self._is_to_pause:
                self.pause(True, host=False, device=True)

    def start(self) -> None:
        with self._lock:
            self._is_to_start = True
            super().start()

    def pause(self, paused: bool, host: bool, device: bool) -> None:
        with self._lock:
            self._is_to_pause = paused if device else self._is_to_pause
            super().pause(paused, host, device)

    def stop(self) -> None:
        if self._is_deferred:  # so the caller does not hold our lock, which a listener would need
            first_use.cancel(self._begin_on)
        super().stop()
