"""Whether the job is capturing a graph. A wait for the device, on any thread, would ruin that."""

import contextlib
import gc
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from . import patches

_lock = threading.RLock()  # held while no capture may begin
_capturing: weakref.WeakSet[Any] = weakref.WeakSet()
_earlier_blocks: weakref.WeakSet[Any] = weakref.WeakSet()  # `with graph(...)`, from before watch()


def _begin(begin: Callable[..., Any], graph: Any, /, *arguments: Any, **keywords: Any) -> Any:
    with _lock:
        _capturing.add(graph)
    try:
        return begin(graph, *arguments, **keywords)
    except BaseException:
        _capturing.discard(graph)
        raise


def _end(end: Callable[..., Any], graph: Any, /, *arguments: Any, **keywords: Any) -> Any:
    try:
        return end(graph, *arguments, **keywords)
    finally:
        _capturing.discard(graph)


def _find_earlier_blocks(module: Any) -> None:
    """This walks the heap, in tens of milliseconds, so it is done only where it can matter."""
    block_class = getattr(module, "graph", None)
    if threading.active_count() > 1 and isinstance(block_class, type) and module.is_initialized():
        found = gc.get_referrers(block_class)
        _earlier_blocks.update(each for each in found if issubclass(type(each), block_class))


def _has_ended(block: Any) -> bool:
    """A graph has no pool until its capture has ended."""
    try:
        for name, graph in vars(block).items():
            if name.endswith("_graph"):
                graph.pool()
    except RuntimeError:
        return False
    return True


def watch() -> None:
    """PyTorch tells only of the calling thread's stream, so captures are followed from now on."""
    modules = vars(sys.modules["torch"])
    for module, name in (("cuda", "CUDAGraph"), ("xpu", "XPUGraph"), ("npu", "NPUGraph")):
        graph_class = getattr(modules.get(module), name, None)
        patches.wrap("graphs", graph_class, "capture_end", _end)
        if patches.wrap("graphs", graph_class, "capture_begin", _begin):
            _find_earlier_blocks(modules[module])


@contextlib.contextmanager
def holding_off_captures() -> Iterator[bool]:
    """Gives whether one is under way already."""
    with _lock:
        _earlier_blocks.difference_update([each for each in _earlier_blocks if _has_ended(each)])
        yield bool(_capturing or _earlier_blocks)


os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]
