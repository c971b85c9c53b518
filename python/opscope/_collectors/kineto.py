"""Kineto, PyTorch's own collector, with the host's events left to our recorder."""

from __future__ import annotations

import itertools
import os
from pathlib import Path
from typing import Any

from .. import _bridge
from .._enums import ProfilerActivity
from .base import Collector, CollectorError
from .owner import Owner

_numbers = itertools.count(1)


class KinetoCollector(Collector):
    can_record_host = True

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
        self._profiler.prepare_trace()
        self._owner = Owner(options)
        self._foreign_starts = _bridge.torch_profiler_starts()

    def start(self) -> None:
        self._owner.run(self._profiler.start_trace)
        self.companion = f"{os.getpid()}-{next(_numbers)}.kineto.json"

    def pause(self, paused: bool) -> None:
        activities = self._profiler.activities
        self._owner.run(lambda: self._profiler.toggle_collection_dynamic(not paused, activities))

    def stop(self, records: Path | None) -> None:
        profiler, self._profiler = self._profiler, None  # it holds all the events
        is_taken = _bridge.torch_profiler_starts() != self._foreign_starts

        def finish() -> None:
            if is_taken:
                return  # stopping now would end the other's trace, or find none
            if not self.companion:
                profiler.start_trace()  # nothing else undoes a preparation
            profiler.stop_trace()
            if records and self.companion:
                profiler.export_chrome_trace(str(records / self.companion))

        self._owner.finish(finish)
        if is_taken:
            raise CollectorError("torch.profiler was started meanwhile, and took Kineto over")
