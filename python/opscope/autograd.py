"""The older interface, that of `torch.autograd.profiler`."""

import dataclasses

from ._compat import profiler
from ._compat.nvprof import EnforceUnique, load_nvprof, parse_nvprof_trace
from ._record.ranges import record_function
from ._results.event_list import EventList
from ._results.events import FunctionEvent, FunctionEventAvg
from ._steps.profiler import CommonArguments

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


@dataclasses.dataclass(eq=False, repr=False)
class profile(CommonArguments, profiler.AutogradResults):
    """Profiles a block. `use_device` is "cuda", "npu", "xpu", "gpu" for any of them, or None.

    Device times are always those of kernels, so `use_kineto` changes nothing.
    """

    enabled: bool = True
    _: dataclasses.KW_ONLY
    use_cuda: bool = False
    use_device: str | None = None
    use_kineto: bool = False
    use_cpu: bool = True

    def __post_init__(self) -> None:
        device = "cuda" if self.use_cuda else None if self.use_device == "cpu" else self.use_device
        activities = [name for name in ("cpu" if self.use_cpu else None, device) if name]
        common = {name: getattr(self, name) for name in CommonArguments.__annotations__}
        self._profiler = profiler.profile(
            activities=activities if self.enabled else "cpu", **common
        )
        self.use_device, self.with_modules = device, bool(self.with_modules)
        self.record_shapes = self.record_shapes or self.with_flops

    @property
    def entered(self) -> bool:
        return self._profiler._run_state.is_running

    def __enter__(self) -> "profile | None":
        """Gives None if it is not enabled, as PyTorch's does."""
        if not self.enabled:
            return None
        if self.entered:
            raise RuntimeError("this profiler is already running; make another one to nest them")
        self._profiler.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._profiler.__exit__()

    def __str__(self) -> str:
        is_done = self._profiler.profiler is not None and not self.entered
        return self.table() if is_done else "<unfinished opscope.autograd.profile>"
