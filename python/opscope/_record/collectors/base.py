"""What all collectors have in common."""

from __future__ import annotations

import enum
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from ..._problems import warn_once
from ..foreign import Rival
from ..marks import Tool
from ..options import Options


class CollectorError(Exception):
    """Its text says why device activity is missing, and what to do about it."""


class State(enum.IntEnum):
    """Mirrors enum opscope_collector_state."""

    HOLDING = 0
    ENDED = 1
    MOVING = 2
    OVER_BUDGET = 3
    OUT_OF_SPACE = 4
    FAILED = 5
    MOVING_UNWAITED = 6


def time_limit() -> float | None:
    """Seconds for a call of the vendor's or a wait for the device, if the user has set them."""
    text = os.environ.get("OPSCOPE_FLUSH_SECONDS")
    if not text:
        return None
    try:
        if 0.001 <= float(text) <= 1e6:
            return float(text)
    except ValueError:
        pass
    warn_once(f"OPSCOPE_FLUSH_SECONDS is ignored: {text!r} is not a positive number")
    return None


class Collector(ABC):
    """Any method may raise, and is called on any thread, one at a time.

    A `prepare` that succeeded is followed by `stop`, whatever else fails.
    """

    writes_ascend_folder = False  # PROF_*, in the capture's folder
    can_record_host = False
    needs_monitor = False  # `check` is to be called
    usual_seconds = 30.0  # its time limit
    rival: Rival  # the vendor's profiler, with which it cannot share the device

    def __init__(self, options: Options, folder: Path) -> None:
        self.options = options
        self.folder = folder
        self.has_seen_wait = False  # a device was waited for while it collected
        self.mark_tool: Tool | None = None
        self.start_info: dict[str, Any] = {}  # for profiler_info.json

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

    def check(self, has_space: bool) -> State | None:
        """Called a few times a second. Returns why it is to be stopped for good, if it is."""
        return None if has_space else State.OUT_OF_SPACE

    def pause(self, paused: bool) -> None:
        warn_once(f"the {self.options.collector} collector cannot pause, and goes on")

    def pause_host(self, paused: bool) -> None:
        """For one that records the host too."""
        self.pause(paused)

    def flush(self) -> None:  # noqa: B027
        """Makes what has finished so far readable, if that can be done before the stop."""
