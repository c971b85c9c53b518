"""Loading and steering the bridge to libtorch, and sharing PyTorch with its own profiler."""

import ctypes
import enum
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from .. import _core
from .._paths import PACKAGE
from .._problems import warn_once
from . import foreign, graphs, patches
from .bridge_build import BuildError, build, load_library
from .transitions import Transitions

# torch.profiler runs there for our own sake, and takes nothing from the job's threads.
COLLECTOR_THREAD = "opscope collector"
_NO_GROUPS = "collectives are recorded without their group and size in this PyTorch"


class Feature(enum.IntFlag):
    """Mirrors bridge/bridge.h."""

    NONE = 0
    OPERATORS = 1
    INPUTS = 2
    MEMORY = 4
    OVERLOADS = 8
    USER_RANGES = 16
    FAILED_ALLOCATIONS = 32


class Bridge:
    def __init__(self) -> None:
        torch = sys.modules["torch"]
        sources, has_collectives = PACKAGE / "bridge", torch.distributed.is_available()
        optional = [sources / "collectives.cpp"] if has_collectives else []
        self._library = load_library(build("bridge", [sources / "operators.cpp"], optional))
        self._can_watch = hasattr(self._library, "opscope_bridge_unwatch")
        if has_collectives and not self._can_watch:
            warn_once(_NO_GROUPS)
        self.failed_allocations: Callable[[], int] = ctypes.PYFUNCTYPE(ctypes.c_uint)(
            ("opscope_bridge_failed_allocations", self._library)
        )
        self._torch_profiler: Any = torch.autograd.profiler
        self._features = Feature.NONE
        self._has_observer = False
        self.is_torch_profiling: bool = self._torch_profiler._is_profiler_enabled

    def _call(self, name: str, *arguments: object) -> bool:
        function = getattr(self._library, f"opscope_bridge_{name}")
        function.restype = ctypes.c_bool
        return bool(function(*arguments))

    def patch_torch(self) -> None:
        def tolerate(is_wanted: bool) -> None:
            method = sys.modules["torch"]._C._profiler._RecordFunctionFast.__exit__
            if not _core.tolerate_unmatched_exit(method, is_wanted) and is_wanted:
                raise BuildError("this PyTorch is newer than opscope's bridge; upgrade opscope")

        def step_aside(original: Callable[[], None]) -> None:
            """torch.profiler refuses to start while we fill its slot."""
            if threading.current_thread().name != COLLECTOR_THREAD:
                original()
                self.share_slot(original is start)

        patches.add("bridge", "fast ranges", lambda: tolerate(True), lambda: tolerate(False))
        self.watch("collectives", _NO_GROUPS)
        start = self._torch_profiler._run_on_profiler_start
        for hook in ("_run_on_profiler_start", "_run_on_profiler_stop"):
            patches.wrap("bridge", self._torch_profiler, hook, step_aside)

    def watch(self, operators: str, warning: str = "") -> None:
        """Gives "collectives" their groups, or makes "ranges" cheaper for USER_RANGES."""

        def watch() -> None:
            if not self._call(f"watch_{operators}") and warning:
                warn_once(warning)

        if self._can_watch:
            patches.add("bridge", operators, watch, lambda: self._call("unwatch"))

    def listen_for_devices(self, listener: object) -> None:
        """`listener` is a ctypes function or None. See bridge/bridge.h."""
        if not self._call("listen_for_devices", listener):
            warn_once("PyTorch refused the operator callback, so device activity is missing")

    def share_slot(self, is_wanted: bool) -> None:
        self._library.opscope_bridge_yield(ctypes.c_bool(is_wanted))
        self.is_torch_profiling = is_wanted
        self._publish()

    def configure(self, features: Feature, has_observer: bool) -> None:
        self._features, self._has_observer = features, has_observer
        if not self._call("configure", int(features)):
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


_loading = Transitions()
_loaded: Bridge | BuildError | None = None


def _build() -> None:
    global _loaded
    _loaded = _loaded or Bridge()


def load() -> Bridge:
    """Raises BuildError if there can be no bridge in this process."""
    global _loaded
    import torch  # noqa: F401

    try:
        if _loaded is None:
            _loading.run(_build, recover=lambda: None)
        if isinstance(_loaded, Bridge):
            _loaded.patch_torch()
    except BuildError as error:
        _loaded = BuildError(str(error))  # a traceback would keep the caller's profiler alive
    foreign.watch(_share_slot)
    graphs.watch()
    if not isinstance(_loaded, Bridge):
        raise BuildError(str(_loaded))
    return _loaded


def configure(features: Feature, has_observer: bool) -> None:
    """As Bridge.configure. Without a bridge, only the way of user ranges can be chosen."""
    if isinstance(_loaded, Bridge):
        _loaded.configure(features, has_observer)
    else:
        _core.route_ranges_through_torch(has_observer)


def is_torch_profiling() -> bool:
    if isinstance(_loaded, Bridge):
        return _loaded.is_torch_profiling
    return bool(sys.modules["torch"].autograd.profiler._is_profiler_enabled)


def _share_slot(is_wanted: bool) -> None:
    if isinstance(_loaded, Bridge):
        _loaded.share_slot(is_wanted)


os.register_at_fork(after_in_child=_loading.reset)
