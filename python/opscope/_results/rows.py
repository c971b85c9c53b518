"""Turning the extension's rows of numbers into events and averages."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from .. import _core
from .events import (
    UNKNOWN_FLOPS,
    Collective,
    FunctionEvent,
    FunctionEventAvg,
    Interval,
    Kernel,
    Measured,
    device_type_named,
)

# These mirror include/opscope.
_TENSOR, _TENSOR_LIST, _SCALAR_LIST, _TEXT = 1, 2, 3, 7
_TYPE_NAMES = {0: "", _TENSOR_LIST: "TensorList", _SCALAR_LIST: "ScalarList", _TEXT: ""}
_USER_SCOPE = 7
_FLOPS_UNKNOWN = -1
_FIRST_DEVICE_KIND, _COMMUNICATION = 2, 3
# By enum opscope_event_kind, under the names of Kineto's categories.
_ACTIVITIES = (
    "cpu_op",
    "cuda_runtime",
    "kernel",
    "kernel",
    "gpu_memcpy",
    "gpu_memset",
    "device_task",
)
# By platform: what PyTorch calls the device, and its DeviceType.
_DEVICES = {
    "": (None, "CUDA"),
    "cuda": ("cuda", "CUDA"),
    "rocm": ("cuda", "CUDA"),
    "xpu": ("xpu", "XPU"),
    "mtia": ("mtia", "MTIA"),
}


class _Row(NamedTuple):
    """Mirrors event_row() in src/python/profile.c."""

    id: int
    parent: int
    name: int
    key: int
    overload: int
    inputs: int
    stack: int
    module: int
    scope: int
    pid: int
    tid: int
    thread: int
    forward_thread: int
    start_ns: int
    sequence: int
    step: int
    is_async: int
    is_open: int
    is_call: int
    calls: int
    total_ns: int
    self_ns: int
    host_bytes: int
    self_host_bytes: int
    device_bytes: int
    self_device_bytes: int
    flops: int
    device_ns: int
    self_device_ns: int
    kind: int
    correlation: int
    launcher: int
    device: int
    stream: int


_ROW_LENGTH = len(_Row._fields)


@dataclass(frozen=True)
class Grouping:
    shapes: bool = False
    stack_depth: int = 0
    overloads: bool = False
    calls: bool = False
    modules: bool = False

    def trim(self, average: FunctionEventAvg) -> FunctionEventAvg:
        """Drops what the events of a group need not have in common."""
        average.input_shapes = average.input_shapes if self.shapes else ""
        average.stack = list(average.stack[: self.stack_depth])
        average.overload_name = average.overload_name if self.overloads else ""
        average.module_hierarchy = average.module_hierarchy if self.modules else ""
        return average


class _Inputs(NamedTuple):
    shapes: list[Any]
    types: list[str]
    values: list[Any]
    structured_shapes: list[Any]
    structured_strides: list[Any]


def _dimensions(kind: int, value: Any, which: int) -> list[Any]:
    if kind == _TENSOR_LIST:
        return [_dimensions(element[0], element[1], which) for element in value]
    return list(value[which]) if kind == _TENSOR else []


def _decode_inputs(entries: list[tuple[int, Any]]) -> _Inputs:
    inputs = _Inputs([], [], [], [], [])
    remaining = iter(entries)
    for kind, entry in remaining:
        is_list = kind in (_TENSOR_LIST, _SCALAR_LIST)
        value: Any = list(itertools.islice(remaining, entry)) if is_list else entry
        inputs.shapes.append(list(value[1]) if kind == _TENSOR else [])
        inputs.types.append(value[0] if kind == _TENSOR else _TYPE_NAMES.get(kind, "Scalar"))
        if kind == _SCALAR_LIST:
            inputs.values.append([element for _, element in value])
        else:
            inputs.values.append(None if kind in (_TENSOR, _TENSOR_LIST) else value)
        inputs.structured_shapes.append(_dimensions(kind, value, 1))
        inputs.structured_strides.append(_dimensions(kind, value, 2))
    return inputs


def _start_of(event: FunctionEvent) -> float:
    return event.time_range.start


class RowReader:
    def __init__(self, profile: _core.Profile) -> None:
        self._profile = profile
        platform = profile.job()[0]
        self._use_device, device_type = _DEVICES.get(platform, (platform, "PrivateUse1"))
        self._device_types = device_type_named("CPU"), device_type_named(device_type)
        text = self.text = functools.cache(profile.text)
        self.stack = functools.cache(lambda stack: [text(frame) for frame in profile.stack(stack)])
        self._inputs = functools.cache(lambda inputs: _decode_inputs(profile.inputs(inputs)))

    def _fill(self, measured: Measured, row: _Row) -> None:
        measured.key = self.text(row.key)
        measured.overload_name = self.text(row.overload)
        measured.module_hierarchy = self.text(row.module)
        measured.input_shapes = self._inputs(row.inputs).shapes
        measured.stack = self.stack(row.stack)
        measured.scope = row.scope
        measured.device_type = self._device_types[row.kind >= _FIRST_DEVICE_KIND]
        measured.use_device = self._use_device
        measured.is_async = bool(row.is_async)
        measured.is_user_annotation = row.scope == _USER_SCOPE
        measured.cpu_time_total = row.total_ns / 1000
        measured.self_cpu_time_total = row.self_ns / 1000
        measured.device_time_total = row.device_ns / 1000
        measured.self_device_time_total = row.self_device_ns / 1000
        measured.cpu_memory_usage = row.host_bytes
        measured.self_cpu_memory_usage = row.self_host_bytes
        measured.device_memory_usage = row.device_bytes
        measured.self_device_memory_usage = row.self_device_bytes
        measured.flops = UNKNOWN_FLOPS if row.flops == _FLOPS_UNKNOWN else max(row.flops, 0)

    def _event(self, row: _Row, origin_ns: int) -> FunctionEvent:
        event = FunctionEvent()
        self._fill(event, row)
        event.id = row.id + 1  # in the trace of a capture, its "External id"
        event.trace_name = self.text(row.name)
        start_ns = row.start_ns - origin_ns
        is_on_device = row.kind >= _FIRST_DEVICE_KIND
        end_ns = start_ns + (row.device_ns if is_on_device else row.total_ns)
        event.time_range = Interval(start_ns / 1000, end_ns / 1000)
        event.device_index = row.device if is_on_device else row.pid
        event.device_resource_id = row.stream if is_on_device else row.tid
        event.activity_type = (
            "user_annotation" if event.is_user_annotation else _ACTIVITIES[row.kind]
        )
        event.is_communication = row.kind == _COMMUNICATION
        event.correlation_id = row.correlation if row.correlation >= 0 else None
        event._arguments = self._profile.arguments(row.id)
        event.thread = row.thread or row.tid
        event.fwd_thread = row.forward_thread
        event.sequence_nr = row.sequence
        event.step = row.step if row.step >= 0 else None
        event.is_open = bool(row.is_open)
        inputs = self._inputs(row.inputs)
        event.input_dtypes = inputs.types
        event.concrete_inputs = inputs.values
        event.structured_input_shapes = inputs.structured_shapes
        event.structured_input_strides = inputs.structured_strides
        return event

    def events(self) -> list[FunctionEvent]:
        origin_ns = self._profile.start_ns()
        families: dict[int, tuple[FunctionEvent, list[FunctionEvent]]] = {}
        for numbers in self._profile.events():
            row = _Row._make(numbers[:_ROW_LENGTH])
            event = self._event(row, origin_ns)
            if len(numbers) > _ROW_LENGTH:
                operation, group, dtype, *sizes = numbers[_ROW_LENGTH:]
                names = self.text(operation), self.text(group), self.text(dtype)
                event.collective = Collective(*names, *sizes)
            children: list[FunctionEvent] = []
            event.cpu_children, event.kernels = children, []
            families[row.id] = event, children
            if row.parent >= 0:
                event.cpu_parent, siblings = families[row.parent]
                siblings.append(event)
            if row.launcher >= 0:
                event.launched_by, _ = families[row.launcher]
                kernel = Kernel(event.key, row.device, event.device_time_total)
                cast("list[Kernel]", event.launched_by.kernels).append(kernel)
        for _, children in families.values():
            children.sort(key=_start_of)
        return sorted((event for event, _ in families.values()), key=_start_of)

    def averages(self, grouping: Grouping) -> list[FunctionEventAvg]:
        averages = []
        for numbers in self._profile.averages(
            grouping.shapes,
            grouping.stack_depth,
            grouping.overloads,
            grouping.calls,
            grouping.modules,
        ):
            row = _Row._make(numbers[:_ROW_LENGTH])
            average = FunctionEventAvg()
            self._fill(average, row)
            average.count = row.calls
            average.is_python_function = bool(row.is_call)
            if row.parent >= 0:
                # An average has no one parent. This tells that its first event was not top-level.
                average.cpu_parent = FunctionEvent()
            averages.append(grouping.trim(average))
        return averages
