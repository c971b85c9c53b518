"""Loading and steering the bridge to libtorch, and sharing PyTorch with its own profiler."""

from __future__ import annotations

import ctypes
import enum
import functools
import threading
from collections.abc import Callable
from typing import Any

from .. import _core
from .._paths import PACKAGE
from .._problems import warn_once
from . import foreign, graphs
from .bridge_build import BuildError, build, load_library

# torch.profiler runs there for our own sake, and takes nothing from the job's threads.
COLLECTOR_THREAD = "opscope collector"


class Feature(enum.IntFlag):
    """Mirrors bridge/bridge.h."""

    NONE = 0
    OPERATORS = 1
    INPUTS = 2
    MEMORY = 4
    OVERLOADS = 8
    USER_RANGES = 16
    FAILED_ALLOCATIONS = 32


def _open_library(with_collectives: bool) -> ctypes.CDLL:
    sources = PACKAGE / "bridge"
    optional = [sources / "collectives.cpp"] if with_collectives else []
    return load_library(build("bridge", [sources / "operators.cpp"], optional))


class Bridge:
    def __init__(self) -> None:
        import torch

        has_collectives = torch.distributed.is_available()
        self._library = _open_library(has_collectives)
        self._library.opscope_bridge_configure.restype = ctypes.c_bool
        self.failed_allocations: Callable[[], int] = ctypes.PYFUNCTYPE(ctypes.c_uint)(
            ("opscope_bridge_failed_allocations", self._library)
        )
        self._can_watch_ranges = has_collectives and self._watch("collectives")
        if has_collectives and not self._can_watch_ranges:
            warn_once("collectives are recorded without their group and size in this PyTorch")

        if not _core.tolerate_unmatched_exit(torch._C._profiler._RecordFunctionFast.__exit__):
            raise BuildError("this PyTorch is newer than opscope's bridge; upgrade opscope")
        self._torch_profiler: Any = torch.autograd.profiler
        self._features = Feature.NONE
        self._has_observer = False
        self.is_torch_profiling: bool = self._torch_profiler._is_profiler_enabled
        self._follow("_run_on_profiler_start", True)
        self._follow("_run_on_profiler_stop", False)

    def _watch(self, operators: str) -> bool:
        watch = getattr(self._library, f"opscope_bridge_watch_{operators}", None)
        if watch is None:
            return False
        watch.restype = ctypes.c_bool
        return bool(watch())

    def watch_ranges(self) -> None:
        """Makes USER_RANGES cheaper from now on. Where it cannot, a global callback sees them."""
        if self._can_watch_ranges:
            self._can_watch_ranges = False
            self._watch("ranges")

    def listen_for_devices(self, listener: object) -> None:
        """`listener` is a ctypes function or None. See bridge/bridge.h."""
        listen = self._library.opscope_bridge_listen_for_devices
        listen.restype = ctypes.c_bool
        if not listen(listener):
            warn_once("PyTorch refused the operator callback, so device activity is missing")

    def _follow(self, hook: str, is_starting: bool) -> None:
        """torch.profiler refuses to start while we fill its slot, so we step aside for it."""
        original: Callable[[], None] = getattr(self._torch_profiler, hook)

        @functools.wraps(original)
        def step_aside() -> None:
            if threading.current_thread().name == COLLECTOR_THREAD:
                return
            original()
            self.share_slot(is_starting)

        setattr(self._torch_profiler, hook, step_aside)

    def share_slot(self, is_wanted: bool) -> None:
        self._library.opscope_bridge_yield(ctypes.c_bool(is_wanted))
        self.is_torch_profiling = is_wanted
        self._publish()

    def configure(self, features: Feature, has_observer: bool) -> None:
        """`has_observer` says that something else in PyTorch wants to see our user ranges."""
        self._features, self._has_observer = features, has_observer
        if not self._library.opscope_bridge_configure(int(features)):
            warn_once("PyTorch refused the operator callback, so operators are missing")
        self._publish()

    def _publish(self) -> None:
        # Compiled code makes its ranges only while this flag is set. They are no user ranges.
        light = Feature.USER_RANGES | Feature.FAILED_ALLOCATIONS
        is_on = self._features not in light or self.is_torch_profiling
        self._torch_profiler._set_is_profiler_enabled(is_on)
        _core.route_ranges_through_torch(self._has_observer or self.is_torch_profiling)
        if self.is_torch_profiling and self._features & Feature.MEMORY:
            warn_once("while torch.profiler runs, it gets the memory events of its thread")


_loading = threading.Lock()
_loaded: Bridge | BuildError | None = None


def load() -> Bridge:
    """Raises BuildError if there can be no bridge in this process."""
    global _loaded
    if _loaded is None:
        with _loading:
            if _loaded is None:
                try:
                    _loaded = Bridge()
                except BuildError as error:
                    _loaded = error
                foreign.watch(_share_slot)
                graphs.watch()
    if isinstance(_loaded, BuildError):
        raise BuildError(str(_loaded))
    return _loaded


def configure(features: Feature, has_observer: bool) -> None:
    """As Bridge.configure. Without a bridge, only the way of user ranges can be chosen."""
    if isinstance(_loaded, Bridge):
        _loaded.configure(features, has_observer)
    else:
        _core.route_ranges_through_torch(has_observer)


def is_torch_profiling() -> bool:
    import torch

    if isinstance(_loaded, Bridge):
        return _loaded.is_torch_profiling
    return bool(torch.autograd.profiler._is_profiler_enabled)


def _share_slot(is_wanted: bool) -> None:
    if isinstance(_loaded, Bridge):
        _loaded.share_slot(is_wanted)


def reset_after_fork() -> None:
    global _loading
    _loading = threading.Lock()
