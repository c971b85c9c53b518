"""The vendors' own profilers, which the job may use beside ours.

Neither checks whether the device is taken. Kineto cancels the running trace by stopping whatever
is in the calling thread's profiler slot, which raises in the job if that is our state. torch_npu's
records nothing if the slot is filled. So we follow their calls, and give way before they begin.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from . import patches

_TORCH_NPU_MODULE = "torch_npu.profiler.profiler_interface"
_thread = threading.local()


@dataclass
class ForeignProfiler:
    name: str
    is_active: bool = False  # from its preparation, and so during its warm-up too
    starts: int = 0
    on_claim: Callable[[], None] | None = None

    def claim(self, *arguments: object) -> None:
        if on_claim := self.on_claim:
            on_claim()
        self.is_active = True

    def release(self) -> None:
        self.is_active = False


TORCH = ForeignProfiler("torch.profiler")
TORCH_NPU = ForeignProfiler("torch_npu.profiler")


@contextlib.contextmanager
def own_calls() -> Iterator[None]:
    """Within this, the thread uses a vendor's profiler as our collector."""
    try:
        _thread.is_ours = True
        yield
    finally:
        _thread.is_ours = False


def _precede(module: Any, name: str, action: Callable[..., object]) -> None:
    def announce(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if not getattr(_thread, "is_ours", False):
            action(*arguments)
        return original(*arguments, **keywords)

    patches.wrap("foreign profilers", module, name, announce)


def _count_start(config: object = None, activities: object = None, *others: object) -> None:
    TORCH.starts += bool(activities)  # emit_nvtx has none, and leaves Kineto alone


def watch(share_slot: Callable[[bool], None]) -> None:
    """`share_slot` is told when torch_npu's profiler needs this thread's slot."""

    def release_npu() -> None:
        TORCH_NPU.release()
        share_slot(False)

    def watch_torch_npu() -> None:
        module = sys.modules[_TORCH_NPU_MODULE]
        _precede(module, "_init_profiler", TORCH_NPU.claim)
        _precede(module, "_start_profiler", lambda *arguments: share_slot(True))
        _precede(module, "_finalize_profiler", release_npu)

    module = sys.modules["torch.autograd.profiler"]
    _precede(module, "_prepare_profiler", TORCH.claim)
    _precede(module, "_enable_profiler", _count_start)
    _precede(module, "_disable_profiler", TORCH.release)
    patches.after_import("foreign profilers", _TORCH_NPU_MODULE, watch_torch_npu)
