"""A list of events or of averages."""

from __future__ import annotations

import collections
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from .._files import write_file
from .events import DEVICE_ALIASES, FunctionEvent, FunctionEventAvg, Measured
from .rows import Grouping
from .text_table import Layout, Table

if TYPE_CHECKING:
    from .._paths import StrPath

_Item = TypeVar("_Item", bound=Measured)

CPU_METRIC = "self_cpu_time_total"
STACK_METRICS = (CPU_METRIC, *(f"self_{name}_time_total" for name in ("device", *DEVICE_ALIASES)))


@dataclass(frozen=True)
class TableStyle:
    has_memory: bool = False
    has_flops: bool = False
    notes: tuple[str, ...] = ()
    inputs: tuple[bytes, ...] = ()  # the profile's files, which no export may replace


class Origin(Protocol):
    """A whole profile, which can do the work of its events' list much faster."""

    def _averages(self, grouping: Grouping) -> EventList[FunctionEventAvg]: ...
    def export_chrome_trace(self, path: StrPath) -> None: ...
    def export_stacks(self, path: StrPath, metric: str) -> None: ...


def check_metric(metric: str) -> None:
    if metric not in STACK_METRICS:
        raise ValueError(f"{metric!r} is not a metric; use one of {', '.join(STACK_METRICS)}")


def make_grouping(
    shapes: bool, depth: int, overloads: bool, calls: bool, modules: bool
) -> Grouping:
    return Grouping(bool(shapes), min(max(depth, 0), 1 << 30), overloads, calls, modules)


class EventList(list[_Item]):
    def __init__(
        self,
        items: Iterable[_Item] = (),
        /,
        *,
        use_device: str | None = None,
        profile_memory: bool = False,
        with_flops: bool = False,
    ) -> None:
        super().__init__(items)
        self._style = TableStyle(profile_memory, with_flops)
        self._origin: tuple[Origin, list[_Item]] | None = None

    @classmethod
    def _make(
        cls, items: list[_Item], style: TableStyle, origin: Origin | None = None
    ) -> EventList[_Item]:
        made = cls(items)
        made._style = style
        made._origin = (origin, items) if origin else None
        return made

    def _unchanged_origin(self) -> Origin | None:
        return self._origin[0] if self._origin and self._origin[1] == self else None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_origin": None}

    def __str__(self) -> str:
        return self.table()

    @property
    def self_cpu_time_total(self) -> float:
        return sum(item.self_cpu_time_total for item in self if not item.is_python_function)

    def total_average(self) -> FunctionEventAvg:
        total = FunctionEventAvg()
        for item in self:
            total.add(item)
        total.key = "Total"
        return total

    def key_averages(
        self,
        group_by_input_shapes: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
        include_python_functions: bool = False,
        *,
        group_by_module: bool = False,
    ) -> EventList[FunctionEventAvg]:
        return self._averages(
            make_grouping(
                group_by_input_shapes,
                group_by_stack_n,
                group_by_overload_name,
                include_python_functions,
                group_by_module,
            )
        )

    def _averages(self, grouping: Grouping) -> EventList[FunctionEventAvg]:
        if origin := self._unchanged_origin():
            return origin._averages(grouping)
        groups: dict[object, FunctionEventAvg] = collections.defaultdict(FunctionEventAvg)
        for item in self:
            key = (
                (item.key, item.is_user_annotation, item.device_type.name),
                grouping.shapes and str(item.input_shapes),
                tuple(item.stack[: grouping.stack_depth]),
                grouping.overloads and item.overload_name,
                grouping.modules and item.module_hierarchy,
            )
            if grouping.calls or not item.is_python_function:
                groups[key].add(item)
        return EventList._make([grouping.trim(group) for group in groups.values()], self._style)

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int | None = 75,
        max_name_column_width: int | None = 55,
        max_shapes_column_width: int | None = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
        time_unit: str | None = None,
    ) -> str:
        """Formats the list. `sort_by` is any attribute, and a `row_limit` of -1 shows all rows."""
        if not self:
            return "".join(f"{note}\n" for note in self._style.notes)
        shown = [item for item in self if not (top_level_events_only and item.cpu_parent)]
        if sort_by is not None:
            shown.sort(key=lambda item: getattr(item, sort_by), reverse=True)
        headings = [] if header is None else [header]
        if top_level_events_only:
            headings.append("Only top-level operators are shown")
        layout = Layout(
            max_name_column_width,
            max_shapes_column_width,
            max_src_column_width,
            time_unit,
            self._style.has_memory,
            self._style.has_flops,
        )
        limit = None if row_limit is None or row_limit < 0 else row_limit
        return Table(self, layout).format(shown[:limit], headings, self._style.notes)

    def supported_export_stacks_metrics(self) -> list[str]:
        return list(STACK_METRICS)

    def export_stacks(self, path: StrPath, metric: str = CPU_METRIC) -> None:
        check_metric(metric)
        if origin := self._unchanged_origin():
            return origin.export_stacks(path, metric)
        totals: dict[str, float] = collections.defaultdict(float)
        for item in self:
            # An operator's device time is that of kernels, which may be in the list too.
            if not item.is_python_function and not getattr(item, "launched_by", None):
                frames = [re.sub(r"[\0- ;]", "_", f) for f in [*reversed(item.stack), item.key]]
                totals[";".join(frames)] += getattr(item, metric)
        lines = (f"{stack} {round(total)}\n" for stack, total in totals.items() if round(total) > 0)
        return write_file(path, "".join(lines).encode(errors="replace"), self._style.inputs)

    def export_chrome_trace(self, path: StrPath) -> None:
        if origin := self._unchanged_origin():
            return origin.export_chrome_trace(path)
        slices = [
            {
                "ph": "X",
                "cat": event.activity_type,
                "name": event.trace_name or event.key,
                "pid": (event.device_index or os.getpid())
                if event.device_type.name == "CPU"
                else event.device_index,
                "tid": event.device_resource_id,
                "ts": event.time_range.start,
                "dur": event.cpu_time_total
                if event.device_type.name == "CPU"
                else event.device_time_total,
            }
            for event in self
            if isinstance(event, FunctionEvent)
        ]
        return write_file(path, json.dumps({"traceEvents": slices}).encode(), self._style.inputs)
