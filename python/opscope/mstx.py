"""Marks and ranges with the interface of `torch_npu.npu.mstx`, on every platform.

They go into the capture that is being recorded, and to MSTX or NVTX if a tool listens there. With a
`stream`, Ascend's tools also time them on the device. A wrong argument is warned about, and the
call then does nothing.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from . import _core
from ._problems import warn
from ._record.marks import Kind, OpenRange, emit

__all__ = [
    "annotate",
    "mark",
    "mstx",
    "mstx_range",
    "range_end",
    "range_pop",
    "range_push",
    "range_start",
]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_STREAM_ATTRIBUTES = ("npu_stream", "cuda_stream", "stream_id", "wait_stream")


class _Stacks(threading.local):
    def __init__(self) -> None:
        # A push that nobody took holds a place, so that its pop ends no other range.
        self.by_domain: dict[str, list[tuple[int, OpenRange | None]]] = {}


_started: dict[int, OpenRange] = {}
_pushed = _Stacks()


def _pop_own(stack: list[tuple[int, _Result]]) -> _Result:
    """Takes the last entry of the running task, greenlet or generator, or else the last of all."""
    fiber = _core.current_fiber()
    return stack.pop(next((at for at in range(len(stack))[::-1] if stack[at][0] == fiber), -1))[1]


def _is_text(name: str, value: object) -> bool:
    if isinstance(value, str) and value:
        return True
    warn(f"an mstx {name} is a string that is not empty, and not {value!r}")
    return False


def _is_stream(stream: object) -> bool:
    # torch_npu's npu_stream waits for the task queue, so it is looked up and not read.
    kind = type(stream)
    if stream is None or kind is int or any(hasattr(kind, name) for name in _STREAM_ATTRIBUTES):
        return True
    warn(f"an mstx stream is a device's Stream or its handle, and not {stream!r}")
    return False


def _emit(kind: Kind, message: str, stream: Any, domain: str) -> OpenRange | None:
    is_sound = _is_text("message", message) and _is_text("domain", domain) and _is_stream(stream)
    return emit(kind, message, stream, domain) if is_sound else None


def mark(message: str, stream: Any = None, domain: str = "default") -> None:
    """Notes a moment."""
    _emit(Kind.INSTANT, message, stream, "default" if domain == "" else domain)


def range_start(message: str, stream: Any = None, domain: str = "default") -> int:
    """Begins a range that any thread may end. Returns its id, or 0 if nobody takes it."""
    begun = _emit(Kind.START, message, stream, domain)
    if begun is None:
        return 0
    _started[begun.id] = begun
    return begun.id


def range_end(range_id: int, domain: str = "default") -> None:
    """Ignores 0 and unknown ids. The range ends in the domain in which it began."""
    if not isinstance(range_id, int):
        warn(f"range_end takes what range_start returned, and not {range_id!r}")
    elif begun := _started.pop(range_id, None):
        begun.end()


def range_push(message: str, stream: Any = None, domain: str = "default") -> int:
    """Begins a range on this thread. Returns the domain's depth before, or -1 if it is unheard."""
    if not _is_text("domain", domain):
        return -1
    stack = _pushed.by_domain.setdefault(domain, [])
    stack.append((_core.current_fiber(), _emit(Kind.PUSH, message, stream, domain)))
    return len(stack) - 1 if stack[-1][1] else -1


def range_pop(domain: str = "default") -> int:
    """Ends the last push of this task, else of this thread. Returns the depth after, or -1."""
    stack = _pushed.by_domain.get(domain) if _is_text("domain", domain) else None
    begun = _pop_own(stack) if stack else None
    if stack is None or begun is None:
        return -1
    begun.end()
    return len(stack)


class annotate:
    """A range around a block or a function, which gives its name if there is no message."""

    def __init__(self, message: str = "", stream: Any = None, domain: str = "default") -> None:
        self.message, self.stream, self.domain = message, stream, domain
        self._ids: list[tuple[int, int]] = []

    def __enter__(self) -> annotate:
        self._ids.append(
            (_core.current_fiber(), range_start(self.message, self.stream, self.domain))
        )
        return self

    def __exit__(self, *exception: object) -> None:
        range_end(_pop_own(self._ids))

    def __call__(self, function: Callable[_Arguments, _Result], /) -> Callable[_Arguments, _Result]:
        message = self.message or function.__name__

        @functools.wraps(function)
        def in_range(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
            with annotate(message, self.stream, self.domain):
                return function(*arguments, **keywords)

        return in_range


def mstx_range(message: str, stream: Any = None, domain: str = "default") -> annotate:
    """A decorator that puts each call in a range."""
    return annotate(message, stream, domain)


class mstx:
    """The same functions as a class, which is what `torch_npu.npu.mstx` is."""

    mark = staticmethod(mark)
    range_start = staticmethod(range_start)
    range_end = staticmethod(range_end)
    range_push = staticmethod(range_push)
    range_pop = staticmethod(range_pop)
    mstx_range = staticmethod(mstx_range)
    annotate = annotate
