"""What all collectors have in common."""

import enum
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from ... import _core
from ..._problems import warn_once
from ..foreign import TORCH, ForeignProfiler
from ..marks import Tool
from ..options import Options
from .worker import VendorThread, time_limit


class Status(enum.IntEnum):
    """Mirrors enum opscope_collector_state."""

    HOLDING = 0
    ENDED = 1
    MOVING = 2
    OVER_BUDGET = 3
    OUT_OF_SPACE = 4
    FAILED = 5
    MOVING_UNWAITED = 6


class Collector(ABC):
    """Any method may raise, and is called on any thread, one at a time.

    `stop` follows any `prepare`, even one that failed, and is called again if it is interrupted.
    """

    writes_ascend_folder = False  # PROF_*, in the capture's folder
    can_record_host = False
    needs_monitor = False  # `check` is to be called
    usual_seconds = 30.0  # its time limit
    foreign_profiler: ForeignProfiler  # the vendor's, with which it cannot share the device

    def __init__(self, options: Options, folder: Path) -> None:
        self.options = options
        self.folder = folder
        self.has_seen_wait = False  # a device was waited for while it collected
        self.mark_tool: Tool | None = None
        self.start_info: dict[str, Any] = {}  # for profiler_info.json
        self._thread = VendorThread(options, self.usual_seconds)  # for those that open it

    @abstractmethod
    def prepare(self) -> None: ...

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self, records: Path | None) -> None:
        """`records` is the folder of the capture's file, or None if nothing is to be kept."""

    def attach(self) -> None:  # noqa: B027
        """Follows `start`, once the host is being recorded."""

    def end_step(self) -> bool:
        """Returns whether it wants a `move`. Unlike the others, it may overlap another call."""
        return False

    def move(self, has_waited: bool) -> None:  # noqa: B027
        """Brings what it holds into the capture, and goes on."""

    def bytes_to_set_aside(self, limit: int) -> int:
        """Of the capture's size limit, for what it has collected and the file does not yet hold."""
        return 0

    def bytes_in_own_files(self) -> int:
        """What the vendor has written beside the capture's file. The size limit covers it."""
        return 0

    def check(self, has_space: bool) -> Status | None:
        """Called a few times a second. Returns why it is to be stopped for good, if it is."""
        return None if has_space else Status.OUT_OF_SPACE

    def pause(self, paused: bool) -> None:
        warn_once(f"the {self.options.collector} collector cannot pause, and goes on")

    def pause_host(self, paused: bool) -> None:
        """For one that records the host too."""
        self.pause(paused)

    def flush(self) -> None:  # noqa: B027
        """Makes what has finished so far readable, if that can be done before the stop."""


class NativeCollector(Collector):
    """One of the core's. They are described in include/opscope/device.h."""

    usual_seconds = 10.0

    def _settings(self) -> dict[str, Any]:
        return {}

    def prepare(self) -> None:
        assert self.options.collector
        usual: dict[str, Any] = {"timeout_ms": round((time_limit() or 0) * 1000)}
        _core.collector_prepare(self.options.collector, **usual | self._settings())

    def start(self) -> None:
        _core.collector_start()

    def stop(self, records: Path | None) -> None:
        _core.collector_stop()

    def pause(self, paused: bool) -> None:
        _core.collector_pause(paused)

    def flush(self) -> None:
        _core.collector_flush()


class CuptiCollector(NativeCollector):
    foreign_profiler = TORCH
