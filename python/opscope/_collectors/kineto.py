"""Kineto, PyTorch's own collector, with the host's events left to our recorder."""

from __future__ import annotations

import itertools
import os
from pathlib import Path
from typing import Any

from .. import _bridge, _rivals
from .._enums import ProfilerActivity
from .._problems import warn_once
from .base import Collector, CollectorError
from .owner import Owner

_numbers = itertools.count(1)


class KinetoCollector(Collector):
    can_record_host = True
    rival = _rivals.TORCH

    def _device_activities(self) -> list[Any]:
        import torch

        accelerator = self.options.activities.accelerator
        if accelerator is None:
            return []
        is_custom = accelerator.activity is ProfilerActivity.NPU
        name = "PrivateUse1" if is_custom else accelerator.activity.name
        for activity in torch._C._autograd._supported_activities():
            if activity.name == name:
                return [activity]
        raise CollectorError(f"this PyTorch was built without a tracer for {accelerator.platform}")

    def _host_arguments(self) -> dict[str, Any]:
        import torch

        options = self.options
        config = options.torch_config
        if config is None and options.with_stack:
            config = torch._C._profiler._ExperimentalConfig(verbose=True)  # or events get no stack
        return {
            "activities": [torch._C._profiler.ProfilerActivity.CPU, *self._device_activities()],
            "record_shapes": options.record_shapes,
            "profile_memory": options.profile_memory,
            "with_stack": bool(options.with_stack),
            "with_flops": options.with_flops,
            "experimental_config": config,
        }

    def prepare(self) -> None:
        import torch

        if _bridge.is_torch_profiling():
            raise CollectorError("torch.profiler is running, and has Kineto; stop it first")
        options = self.options
        arguments = (
            self._host_arguments()
            if options.vendor_records_host
            else {
                "activities": self._device_activities(),
                "experimental_config": options.torch_config,
            }
        )
        # This is the class itself, also after install().
        self._profiler: Any = torch.profiler.profiler.profile(**arguments)
        # Kineto's first use belongs on the thread that imported PyTorch, which ours never is.
        with _rivals.own_calls():
            self._profiler.prepare_trace()
        self._owner = Owner(options)
        self._foreign_starts = self.rival.starts
        self._paused: set[str] = set()

    def start(self) -> None:
        self._owner.run(self._profiler.start_trace)
        self.companion = f"{os.getpid()}-{next(_numbers)}.kineto.json"

    def _toggle(self, name: str, paused: bool) -> None:
        """To resume what is running would register Kineto's callback twice."""
        activities = [each for each in self._profiler.activities if each.name == name]
        if activities and paused != (name in self._paused):
            self._owner.run(
                lambda: self._profiler.toggle_collection_dynamic(not paused, activities)
            )
            self._paused ^= {name}

    def pause(self, paused: bool) -> None:
        accelerator = self.options.activities.accelerator
        if accelerator and accelerator.activity in (ProfilerActivity.CUDA, ProfilerActivity.XPU):
            self._toggle(accelerator.activity.name, paused)
        elif accelerator:
            warn_once(f"Kineto cannot pause {accelerator.platform}, and goes on")

    def pause_host(self, paused: bool) -> None:
        self._toggle("CPU", paused)

    def _is_full(self) -> bool:
        import torch

        has_device = self.options.activities.accelerator is not None
        return has_device and bool(getattr(torch.autograd, "_is_kineto_stopped", bool)())

    @staticmethod
    def _stop_trace(profiler: Any) -> None:
        """PyTorch waits for the device first, and after a device's error gets no further."""
        try:
            profiler.stop_trace()
        except RuntimeError:
            if not profiler.profiler.use_device:
                raise
            profiler.profiler.use_device = None
            profiler.stop_trace()

    def stop(self, records: Path | None) -> None:
        profiler, self._profiler = self._profiler, None  # it holds all the events
        is_full = records is not None and self._is_full()

        def finish() -> None:
            # One that was warming up before our first profile. A stop would end its trace.
            if self.rival.starts != self._foreign_starts:
                raise CollectorError("torch.profiler was started meanwhile, and took Kineto over")
            if not self.companion:
                profiler.start_trace()  # nothing else undoes a preparation
            self._stop_trace(profiler)
            if records and self.companion:
                profiler.export_chrome_trace(str(records / self.companion))

        self._owner.finish(finish)
        if is_full:
            raise CollectorError(
                "its buffers filled up, and it dropped all that came later; record fewer steps, "
                'or on CUDA use collector="native"'
            )
