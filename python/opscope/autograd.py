"""The older interface, that of `torch.autograd.profiler`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ._compat import profiler
from ._compat.nvprof import EnforceUnique, load_nvprof, parse_nvprof_trace
from ._record.ranges import record_function
from ._results.event_list import EventList
from ._results.events import FunctionEvent, FunctionEventAvg
from ._steps.profiler import AutogradResults

__all__ = [
    "EnforceUnique",
    "EventList",
    "FunctionEvent",
    "FunctionEventAvg",
    "load_nvprof",
    "parse_nvprof_trace",
    "profile",
    "record_function",
]


class profile(AutogradResults):
    """Profiles a block. `use_device` is "cuda", "npu", "xpu", "gpu" for any of them, or None.

    Device times are always those of kernels, so `use_kineto` changes nothing.
    """

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        record_shapes: bool = False,
        with_flops: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_modules: bool | None = False,
        use_kineto: bool = False,
        use_cpu: bool = True,
        experimental_config: Any = None,
        acc_events: bool = False,
        custom_trace_id_callback: Callable[[], str] | None = None,
        post_processing_timeout_s: float | None = None,
        collector: str = "auto",
    ) -> None:
        self.enabled = enabled
        self.entered = False
        self.use_device = "cuda" if use_cuda else None if use_device == "cpu" else use_device
        self.use_cpu = use_cpu
        self.record_shapes = record_shapes or with_flops
        self.with_flops = with_flops
        self.profile_memory = profile_memory
        self.with_stack = with_stack
        self.with_modules = bool(with_modules)
        activities = [name for name in ("cpu" if use_cpu else None, self.use_device) if name]
        self._recorder: profiler.profile = profiler.profile(
            activities=activities if enabled else ["cpu"],
            record_shapes=record_shapes,
            profile_memory=profile_memory,
            with_stack=with_stack,
            with_flops=with_flops,
            with_modules=with_modules,
            experimental_config=experimental_config,
            acc_events=acc_events,
            custom_trace_id_callback=custom_trace_id_callback,
            post_processing_timeout_s=post_processing_timeout_s,
            collector=collector,
        )

    def __enter__(self) -> profile | None:
        """Gives None if it is not enabled, as PyTorch's does."""
        if not self.enabled:
            return None
        if self.entered:
            raise RuntimeError("this profiler is already running; make another one to nest them")
        self._recorder.start()
        self.entered = True
        return self

    def __exit__(self, *exception: object) -> None:
        self.entered = False
        self._recorder.stop()

    def __str__(self) -> str:
        is_done = self._recorder.profiler is not None and not self.entered
        return self.table() if is_done else "<unfinished opscope.autograd.profile>"
