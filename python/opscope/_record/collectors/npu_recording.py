"""A recording's use of an Ascend collector.

CANN profiles one device, which has to be open. Until the job uses an NPU, nobody knows which that
is, so the collector is prepared and started only before the first operator there.
"""

import ctypes
import dataclasses
import os
import sys

from .. import ascend_runtime, bridge
from ..transitions import State, Transitions, complete
from .device_recording import DeviceRecording, OnStart
from .worker import CollectorError

_waiting: list["NpuRecording"] = []
_transitions = Transitions()  # other threads' first operators wait here until the collector runs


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
    _on_start: OnStart | None = None  # set once it is to start
    _is_to_pause = False

    def prepare(self) -> None:
        accelerator = self._options.activities.accelerator
        assert accelerator
        with self._reporting("did not start"):
            self._check_process()
            device = accelerator.current_device()
            if device is None and self._options.has_bridge:
                return _transitions.run(self._listen)
            device = ascend_runtime.threads_device() if device is None else device
            if device is None:
                raise CollectorError(
                    "without the bridge, the job has to choose its NPU before the profile starts; "
                    "call torch.npu.set_device() first, or install a C++ compiler"
                )
            self._options = dataclasses.replace(self._options, npu=device)
            self._prepare()
        return self._fall_back_on_host()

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
        self._on_start = (
            None  # it refers to the recording, whose capture would outlive its profiler
        )


os.register_at_fork(after_in_child=_transitions.reset)
os.register_at_fork(after_in_child=_waiting.clear)
