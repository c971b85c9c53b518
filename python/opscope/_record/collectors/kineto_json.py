"""Kineto through its JSON, where the bridge cannot take its records from memory.

With no bridge at all, it records the host too.
"""

import itertools
import os
import time
from pathlib import Path
from typing import Any

from ... import _core
from ..._enums import ProfilerActivity
from ..._problems import warn_once
from .. import foreign
from .base import Collector, Status
from .kineto import Budget, check_not_full, new_profiler
from .worker import CollectorError

_numbers = itertools.count(1)


class KinetoJsonCollector(Collector):
    can_record_host = needs_monitor = True
    foreign_profiler = foreign.TORCH
    usual_seconds = 600.0  # a stop sorts and writes all that was collected
    _companion: str | None = None  # its file's name, once it has started

    def _host_arguments(self) -> dict[str, Any]:
        import torch

        options = self.options
        config = options.torch_config
        if config is None and options.with_stack:
            config = torch._C._profiler._ExperimentalConfig(verbose=True)  # or events get no stack
        return {
            "record_shapes": options.record_shapes,
            "profile_memory": options.profile_memory,
            "with_stack": bool(options.with_stack),
            "with_flops": options.with_flops,
            "experimental_config": config,
        }

    def prepare(self) -> None:
        host = self._host_arguments() if self.options.vendor_records_host else {}
        self._profiler = new_profiler(self.options, **host)
        self._foreign_starts = self.foreign_profiler.starts
        self._paused: set[str] = set()
        self._thread.open()
        # Kineto's first use belongs on the thread that imported PyTorch, which ours never is.
        with foreign.own_calls():
            self._profiler._prepare_trace()

    def start(self) -> None:
        def start() -> None:
            self._profiler._start_trace()
            self._wall_clock = time.time() - time.monotonic()
            self._companion = f"{os.getpid()}-{next(_numbers)}.kineto.json"

        self._thread.run(start)

    def attach(self) -> None:
        assert self._companion
        _core.record_companion(self._companion)
        self._budget = Budget(has_steps=False)

    def check(self, has_space: bool) -> Status | None:
        if self.options.vendor_records_host:
            return None  # only the job's thread can stop it
        if not has_space:
            return Status.OUT_OF_SPACE
        return Status.OVER_BUDGET if self._budget.estimate() >= self._budget.limit else None

    def _toggle(self, name: str, paused: bool) -> None:
        """To resume what is running would register Kineto's callback twice."""
        activities = [each for each in self._profiler.kineto_activities if each.name == name]
        if activities and paused != (name in self._paused):
            self._thread.run(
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

    def stop(self, records: Path | None) -> None:
        path = records / self._companion if records and self._companion else None

        def finish() -> None:
            profiler, self._profiler = self._profiler, None  # it holds all the events
            # One that was warming up before our first profile. A stop would end its trace.
            if self.foreign_profiler.starts != self._foreign_starts:
                raise CollectorError("torch.profiler was started meanwhile, and took Kineto over")
            if not self._companion:
                profiler._start_trace()  # nothing else undoes a preparation
            profiler.use_device = None  # or PyTorch would wait for it, with no time limit
            profiler.__exit__(None, None, None)
            if path:
                profiler.kineto_results.save(str(path))

        self._thread.finish(finish)
        if path and abs(time.time() - time.monotonic() - self._wall_clock) > 0.05:
            path.unlink()  # PyTorch has stretched all of its times over the step
            raise CollectorError("the wall clock was set while it recorded; profile again")
        if path and self.options.activities.accelerator:
            size = path.stat().st_size
            if not (self.options.vendor_records_host or _core.record_set_aside(size)):
                path.unlink()
                _core.record_set_aside(0)
                raise CollectorError("its trace passed the size limit; allow more space")
            check_not_full()
