"""Writing the files that torch_npu records, in each of their layouts."""

import json
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

PID = 4100
UNIX_OFFSET = 1_780_000_000_000_000_000  # of the monotonic clock
NPU = 20


@dataclass(frozen=True)
class Layout:
    """Each number is a generation of that file, from 1."""

    ranges: int
    memory: int
    tracer: int

    @property
    def has_old_tags(self) -> bool:
        return self.ranges < 3


LAYOUTS = {
    "5.0.0": Layout(1, 1, 1),
    "6.0.rc1": Layout(1, 2, 1),
    "6.0.rc3": Layout(2, 3, 2),
    "7.0.0": Layout(3, 3, 2),
    "current": Layout(3, 4, 2),
}
CURRENT = LAYOUTS["current"]


@dataclass
class Range:
    start: int
    end: int
    name: str
    tid: int = PID
    sequence: int = -1
    forward_thread: int = 0
    scope: int = 0
    types: str | None = None
    shapes: str | None = None
    stack: str | None = None
    modules: str | None = None
    tensors: str | None = None  # descriptors, which only the current layout has here


@dataclass
class QueueMark:
    time: int
    category: int  # enqueue's start and end, then dequeue's
    correlation: int
    tid: int
    name: str


@dataclass
class MemoryEvent:
    time: int
    address: int
    size: int
    allocated: int
    reserved: int
    tid: int
    event: int  # allocate, free, block free
    is_workspace: bool = False
    is_lent: bool = False
    device: tuple[int, int] = (NPU, 0)  # its type and index


@dataclass
class Call:
    time: int
    tid: int
    name: str | None  # None for a return; a module is Class######address


@dataclass
class Framework:
    """Times are raw clock values."""

    ranges: list[Range] = field(default_factory=list)
    marks: list[QueueMark] = field(default_factory=list)
    memory: list[MemoryEvent] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    collections: list[tuple[int, int]] = field(default_factory=list)


def frame(tag: int, payload: bytes) -> bytes:
    return struct.pack("<HI", tag, len(payload)) + payload


def fields(*pairs: tuple[int, str | None]) -> bytes:
    return b"".join(
        frame(tag, text.encode(errors="surrogateescape")) for tag, text in pairs if text is not None
    )


def encode_range(each: Range, layout: Layout = CURRENT) -> bytes:
    fixed = struct.pack(
        "<3q4Q", each.start, each.end, each.sequence, PID, each.tid, each.tid, each.forward_thread
    )
    fixed += bytes([0] if layout.ranges == 1 else [each.scope, 0])
    tags = {1: (3, 4, 5, 6, 7), 2: (3, 4, 5, 8, 9), 3: (2, 3, 4, 8, 9)}[layout.ranges]
    texts = (each.name, each.types, each.shapes, each.stack, each.modules)
    return frame(1, fixed + fields(*zip(tags, texts, strict=True), (5, each.tensors)))


def encode_mark(mark: QueueMark, layout: Layout = CURRENT) -> bytes:
    correlation = mark.correlation if mark.category else 0
    fixed = struct.pack("<q4Q", mark.time, mark.category, correlation, mark.tid, PID)
    kind, tag = (1, 2) if layout.has_old_tags else (2, 1)
    return frame(kind, fixed + fields((tag, mark.name)))


def encode_memory(each: MemoryEvent, layout: Layout) -> bytes:
    if layout.memory == 1 and each.event == 2:
        return b""
    payload = struct.pack("<5q", each.address, each.time, each.size, each.allocated, each.reserved)
    if layout.memory > 1:
        payload += struct.pack("<2q", each.allocated, 7)
    kinds = [each.is_workspace, each.event, each.is_lent]
    kinds = {1: [], 2: kinds[1:2], 3: kinds[1:], 4: kinds}[layout.memory]
    payload += struct.pack("<2b", *each.device) + bytes(kinds) + struct.pack("<2Q", each.tid, PID)
    return frame(1 if layout.has_old_tags else 3, payload)


def encode_calls(calls: list[Call], layout: Layout) -> Iterator[tuple[str, Iterable[bytes]]]:
    keys = {name: key for key, name in enumerate(dict.fromkeys(call.name for call in calls))}
    kind, tag = (1, 2) if layout.has_old_tags else (4, 1)
    names = {key: name or "__torch_npu_profiler_python_tracer_exit" for name, key in keys.items()}
    yield (
        "python_tracer_hash",
        (frame(kind, struct.pack("<Q", key) + fields((tag, name))) for key, name in names.items()),
    )
    yield (
        "python_tracer_func",
        (struct.pack("<4QB", c.time, c.tid, PID, keys[c.name], c.name is None) for c in calls),
    )


def encode_old_calls(calls: list[Call]) -> Iterator[tuple[str, Iterable[bytes]]]:
    functions, modules = [], []
    for index, call in enumerate(calls):
        name, is_module, instance = (call.name or "").partition("######")
        fixed = struct.pack("<3QB", call.time, call.tid, PID, call.name is None)
        functions.append(frame(1, fixed + fields((2, name))))
        if is_module:
            fixed = struct.pack("<3Q", index, call.tid, PID)
            modules.append(frame(1, fixed + fields((2, instance), (3, name))))
    yield "python_func_call", functions
    yield "python_module_call", modules


def write_framework(capture: Path, framework: Framework, layout: Layout = CURRENT) -> None:
    calls = framework.calls
    files: dict[str, Iterable[bytes]] = {
        "op_range": (encode_range(each, layout) for each in framework.ranges),
        "op_mark": (encode_mark(each, layout) for each in framework.marks),
        "memory_usage": (encode_memory(each, layout) for each in framework.memory),
        "gc_record": (struct.pack("<3Q", PID, *times) for times in framework.collections),
    }
    files.update(encode_old_calls(calls) if layout.tracer == 1 else encode_calls(calls, layout))
    (capture / "FRAMEWORK").mkdir(parents=True, exist_ok=True)
    for name, records in files.items():
        if content := b"".join(records):
            (capture / "FRAMEWORK" / f"torch.{name}").write_bytes(content)


def write_info(
    capture: Path,
    *,
    has_host: bool = True,
    has_device: bool = False,
    level: str = "Level1",
    exports: Iterable[str] = ("text",),
    rank: int | None = None,
    megahertz: int | None = None,
    simplifies: bool = False,
    has_details: bool = False,
) -> None:
    """With `megahertz`, times are ticks of a counter that started with the monotonic clock."""
    activities = ["ProfilerActivity.CPU"] * has_host + ["ProfilerActivity.NPU"] * has_device
    info = {
        "config": {
            "common_config": {"activities": activities}
            | dict.fromkeys(("profile_memory", "with_stack"), has_details),
            "experimental_config": {
                "_profiler_level": level,
                "_export_type": list(exports),
                "_data_simplification": simplifies,
            },
        },
        "start_info": {
            "syscnt_enable": megahertz is not None,
            "freq": megahertz or 100,
            "start_cnt": 0,
            "start_monotonic": 0,
        },
        "end_info": {"collectionTimeEnd": UNIX_OFFSET + 5, "MonotonicTimeEnd": 5},
        **({} if rank is None else {"rank_id": rank}),
    }
    capture.mkdir(parents=True, exist_ok=True)
    name = "profiler_info.json" if rank is None else f"profiler_info_{rank}.json"
    (capture / name).write_text(json.dumps(info))
