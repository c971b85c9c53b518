"""Events and averages, with the attributes of torch.profiler's. Times are in microseconds.

src/python/events.c makes them.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._core import format_time
from .._enums import DeviceType

DEVICE_ALIASES = ("cuda", "xpu", "npu", "mtia", "privateuse1")


class _UnknownFlops(int):
    """Shows as unknown, and counts as 0 so that sums written for torch.profiler still work."""

    def __repr__(self) -> str:
        return "unknown"


UNKNOWN_FLOPS: int = _UnknownFlops()


class Interval(NamedTuple):
    start: float
    end: float

    def elapsed_us(self) -> float:
        return self.end - self.start


class Kernel(NamedTuple):
    """A kernel, copy or fill, as the operator that launched it lists it."""

    name: str
    device: int
    duration: float


@dataclass(frozen=True)
class Collective:
    operation: str
    group: str
    dtype: str
    group_size: int
    rank: int
    elements_in: int
    elements_out: int
    bytes: int
    sequence: int


class _Description:
    """What an average takes from the first of its events."""

    key: str = ""
    overload_name: str = ""
    module_hierarchy: str = ""
    input_shapes: Any = ""
    stack: Sequence[str] = ()
    scope: int = 0
    device_type: Any = DeviceType.CPU
    use_device: str | None = None
    is_async: bool = False
    is_user_annotation: bool = False
    is_python_function: bool = False
    cpu_parent: "FunctionEvent | None" = None
    cpu_children: Sequence["FunctionEvent"] = ()


class _Cost:
    """What an average sums."""

    count: int = 0
    cpu_time_total: float = 0
    self_cpu_time_total: float = 0
    device_time_total: float = 0
    self_device_time_total: float = 0
    cpu_memory_usage: int = 0
    self_cpu_memory_usage: int = 0
    device_memory_usage: int = 0
    self_device_memory_usage: int = 0


class Measured(_Description, _Cost):
    """What events and averages share. The class attributes are the defaults."""

    flops: int = UNKNOWN_FLOPS
    node_id: int = -1
    is_remote: bool = False
    is_legacy: bool = False

    @property
    def name(self) -> str:
        return self.key

    @name.setter
    def name(self, name: str) -> None:
        self.key = name

    @property
    def flops_known(self) -> bool:
        return not isinstance(self.flops, _UnknownFlops)

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / self.count if self.count else 0.0

    @property
    def device_time(self) -> float:
        return self.device_time_total / self.count if self.count else 0.0

    def __getattr__(self, name: str) -> Any:
        """Gives `self_cuda_time_total` for `self_device_time_total`, and `cpu_time_str`."""
        words = ["device" if word in DEVICE_ALIASES else word for word in name.split("_")]
        is_text = words[-1] == "str" and "time" in words
        target = "_".join(words[:-1] if is_text else words)
        if target == name or not hasattr(Measured, target):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return format_time(getattr(self, target)) if is_text else getattr(self, target)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} key={self.key} count={self.count} "
            f"self_cpu_time={format_time(self.self_cpu_time_total)} "
            f"cpu_time={format_time(self.cpu_time)} input_shapes={self.input_shapes}>"
        )


class FunctionEvent(Measured):
    """One operator, user range, runtime call, or piece of work on a device.

    Events with equal inputs or stacks share those lists.
    """

    count = 1
    id: int = 0
    trace_name: str = ""
    time_range: Interval = Interval(0, 0)
    thread: int = 0
    fwd_thread: int = 0
    device_index: int = 0
    device_resource_id: int = 0
    sequence_nr: int = -1
    step: int | None = None
    is_open: bool = False
    collective: Collective | None = None
    input_dtypes: Sequence[str] = ()
    concrete_inputs: Sequence[Any] = ()
    structured_input_shapes: Sequence[Any] = ()
    structured_input_strides: Sequence[Any] = ()
    kernels: Sequence[Kernel] = ()
    activity_type: str = "cpu_op"
    is_communication: bool = False
    correlation_id: int | None = None
    launched_by: "FunctionEvent | None" = None
    _arguments: str = "{}"

    @property
    def args(self) -> dict[str, Any]:
        """What else its source says of it, such as a kernel's `grid`."""
        return dict(json.loads(self._arguments))

    @property
    def kwinputs(self) -> dict[str, Any]:
        return {}


class FunctionEventAvg(Measured):
    """The sum of the events that share a key."""

    def add(self, other: Measured) -> "FunctionEventAvg":
        if not self.count:
            for name in _Description.__annotations__:
                setattr(self, name, getattr(other, name))
        for name in _Cost.__annotations__:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        if other.flops_known:
            self.flops += other.flops
        return self

    __iadd__ = add
