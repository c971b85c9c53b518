"""The text table, laid out as torch.profiler's so that whatever parses that one reads this."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .events import Measured, format_time

_NUMBER_WIDTH = 12
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Layout:
    name_width: int | None
    shapes_width: int | None
    source_width: int | None
    time_unit: str | None
    has_memory: bool
    has_flops: bool


@dataclass(frozen=True)
class _Column:
    title: str
    cell: Callable[[Measured], str]
    width: int = _NUMBER_WIDTH
    align: str = ">"


def _format_share(part: float, whole: float) -> str:
    return f"{100 * part / whole:.2f}%" if whole else "NaN"


def _format_memory(size: int) -> str:
    for shift, unit in ((30, "GB"), (20, "MB"), (10, "KB")):
        if abs(size) >> shift:
            return f"{size / (1 << shift):.2f} {unit}"
    return f"{size} B"


def _fit_width(texts: Sequence[str], most: int | None) -> int:
    width = max(map(len, texts)) + 4
    return width if most is None else min(width, most)


def _shorten(text: str, width: int, keep_end: bool = False) -> str:
    if len(text) <= width:
        return text
    kept = max(width - 3, 0)
    return "..." + text[len(text) - kept :] if keep_end else text[:kept] + "..."


def _text_column(
    title: str,
    text: Callable[[Measured], str],
    events: Sequence[Measured],
    most: int | None,
    keep_end: bool = False,
) -> _Column:
    width = max(_fit_width([text(event) for event in events], most), len(title))
    return _Column(title, lambda event: _shorten(text(event), width, keep_end), width)


def _flops_column(events: Sequence[Measured]) -> _Column:
    smallest = min((event.flops for event in events if event.flops > 0), default=1)
    power = min((len(str(smallest)) - 1) // 3, 5)

    def cell(event: Measured) -> str:
        if not event.flops_known:
            return "unknown"
        return f"{event.flops / 1000**power:.3f}" if event.flops else "--"

    return _Column(f"Total {' KMGTP'[power].strip()}FLOPs", cell)


class Table:
    """Widths and shares come from all of the events, whichever of them are shown."""

    def __init__(self, events: Sequence[Measured], layout: Layout) -> None:
        self._events, self._layout = events, layout
        self._device = next((e.use_device for e in events if e.use_device), "device").upper()
        # Python calls and annotations on a device span the same time as what runs inside them.
        self._cpu_time = sum(e.self_cpu_time_total for e in events if not e.is_python_function)
        on_device = [e for e in events if e.device_type.name != "CPU" and not e.is_user_annotation]
        self._device_time = sum(event.self_device_time_total for event in on_device or events)
        self._has_device_time = any(event.self_device_time_total for event in events)
        self._frames = [frame for event in events for frame in event.stack]
        self._columns = [*self._name_columns(), *self._cost_columns(), *self._detail_columns()]

    def _time(self, title: str, attribute: str) -> _Column:
        unit = self._layout.time_unit
        return _Column(title, lambda event: format_time(getattr(event, attribute), unit))

    @staticmethod
    def _share(title: str, attribute: str, whole: float) -> _Column:
        return _Column(title, lambda event: _format_share(getattr(event, attribute), whole))

    @staticmethod
    def _memory(title: str, attribute: str) -> _Column:
        return _Column(title, lambda event: _format_memory(getattr(event, attribute)))

    def _name_columns(self) -> list[_Column]:
        events, most = self._events, self._layout.name_width
        columns = [_text_column("Name", lambda event: event.key, events, most)]
        if any(event.overload_name for event in events):
            columns.append(_text_column("Overload Name", lambda e: e.overload_name, events, most))
        return columns

    def _cost_columns(self) -> list[_Column]:
        device = self._device
        columns = [
            self._share("Self CPU %", "self_cpu_time_total", self._cpu_time),
            self._time("Self CPU", "self_cpu_time_total"),
            self._share("CPU total %", "cpu_time_total", self._cpu_time),
            self._time("CPU total", "cpu_time_total"),
            self._time("CPU time avg", "cpu_time"),
        ]
        if self._has_device_time:
            columns += [
                self._time(f"Self {device}", "self_device_time_total"),
                self._share(f"Self {device} %", "self_device_time_total", self._device_time),
                self._time(f"{device} total", "device_time_total"),
                self._time(f"{device} time avg", "device_time"),
            ]
        if self._layout.has_memory:
            columns.append(self._memory("CPU Mem", "cpu_memory_usage"))
            columns.append(self._memory("Self CPU Mem", "self_cpu_memory_usage"))
            if any(event.self_device_memory_usage for event in self._events):
                columns.append(self._memory(f"{device} Mem", "device_memory_usage"))
                columns.append(self._memory(f"Self {device} Mem", "self_device_memory_usage"))
        return [*columns, _Column("# of Calls", lambda event: str(event.count))]

    def _detail_columns(self) -> list[_Column]:
        events, layout, columns = self._events, self._layout, []
        if any(event.input_shapes for event in events):
            most = layout.shapes_width
            columns.append(
                _text_column("Input Shapes", lambda e: str(e.input_shapes), events, most)
            )
        if any(event.module_hierarchy for event in events):
            most = layout.source_width
            columns.append(_text_column("Module", lambda e: e.module_hierarchy, events, most, True))
        if layout.has_flops:
            columns.append(_flops_column(events))
        if self._frames:
            width = _fit_width(self._frames, layout.source_width)
            columns.append(_Column("Source Location", lambda event: "", width, "<"))
        return columns

    def _line(self, cells: Sequence[str]) -> str:
        return "".join(
            f"{_CONTROL_CHARACTERS.sub('?', cell):{column.align}{column.width}}  "
            for cell, column in zip(cells, self._columns, strict=True)
        )

    def _lines_of(self, event: Measured) -> list[str]:
        cells = [column.cell(event) for column in self._columns]
        if not self._frames:
            return [self._line(cells)]
        width, blanks = self._columns[-1].width, [""] * (len(cells) - 1)
        first, *rest = [_shorten(frame, width, keep_end=True) for frame in event.stack] or [""]
        return [self._line([*cells[:-1], first]), *(self._line([*blanks, f]) for f in [*rest, ""])]

    def format(self, shown: Sequence[Measured], headings: list[str], notes: Sequence[str]) -> str:
        rule = self._line(["-" * column.width for column in self._columns])
        lines = [line for heading in headings for line in ("=" * (len(rule) - 2), heading)]
        lines += [rule, self._line([column.title for column in self._columns]), rule]
        lines += [line for event in shown for line in self._lines_of(event)]
        unit = self._layout.time_unit
        lines += [rule, f"Self CPU time total: {format_time(self._cpu_time, unit)}"]
        if self._has_device_time:
            lines.append(f"Self {self._device} time total: {format_time(self._device_time, unit)}")
        return "\n".join([*lines, *notes, ""])
