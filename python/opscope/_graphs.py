"""Whether the job is capturing a graph. A wait for the device, on any thread, would ruin that."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any

_lock = threading.RLock()  # held while no capture may begin
_capturing: weakref.WeakSet[Any] = weakref.WeakSet()


def _follow(graph_class: Any) -> None:
    begin, end = graph_class.capture_begin, graph_class.capture_end

    @functools.wraps(begin)
    def capture_begin(graph: Any, /, *arguments: Any, **keywords: Any) -> Any:
        with _lock:
            _capturing.add(graph)
        try:
            return begin(graph, *arguments, **keywords)
        except BaseException:
            _capturing.discard(graph)
            raise

    @functools.wraps(end)
    def capture_end(graph: Any, /, *arguments: Any, **keywords: Any) -> Any:
        try:
            return end(graph, *arguments, **keywords)
        finally:
            _capturing.discard(graph)

    capture_begin.is_followed = True  # type: ignore[attr-defined]
    graph_class.capture_begin, graph_class.capture_end = capture_begin, capture_end


def watch() -> None:
    """PyTorch tells only of the calling thread's stream, so captures are followed from now on."""
    modules = vars(sys.modules["torch"])
    for module, name in (("cuda", "CUDAGraph"), ("xpu", "XPUGraph"), ("npu", "NPUGraph")):
        graph_class = getattr(modules.get(module), name, None)
        begin = getattr(graph_class, "capture_begin", None)
        if begin and not hasattr(begin, "is_followed"):
            _follow(graph_class)


@contextlib.contextmanager
def holding_off_captures() -> Iterator[bool]:
    """Gives whether one is under way already."""
    with _lock:
        yield bool(_capturing)


def _forget_after_fork() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_forget_after_fork)
