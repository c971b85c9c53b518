"""The process's one recording.

Each profiler holds a window on it. The first window starts the recording and the last one stops
it; meanwhile it records all that any window asks for. So profilers may nest or overlap.

A flight recorder's window makes the recording a ring. Windows that open inside it share a tap on
the ring, so that they lose nothing when it wraps.
"""

from __future__ import annotations

import atexit
import errno
import os
import shutil
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .. import _core
from .._problems import warn
from . import bridge, tracing
from .bridge import Feature
from .tracing import Detail


def is_buffering_forced() -> bool:
    return os.environ.get("OPSCOPE_BUFFERED") == "1"


def _remove_capture(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


@dataclass(eq=False)
class Capture:
    """A temporary one is removed with the last object that uses it, and is left by a crash."""

    folder: Path
    is_temporary: bool
    max_bytes: int = 0
    is_ascend: bool = False  # it has the layout of torch_npu's
    ring_bytes: int = 0

    @property
    def records(self) -> Path:
        return self.folder / "FRAMEWORK" if self.is_ascend else self.folder

    def note_complete(self) -> None:
        if self.is_temporary:
            weakref.finalize(self, _remove_capture, self.folder, os.getpid())


@dataclass(frozen=True)
class Domains:
    """A choice among the domains of marks. The default is all of them."""

    names: frozenset[str] = frozenset()
    excludes: bool = True

    def __contains__(self, domain: str) -> bool:
        return (domain in self.names) != self.excludes


@dataclass(frozen=True)
class Wishes:
    features: Feature
    detail: Detail
    has_observer: bool = False
    domains: Domains | None = None


@dataclass(eq=False)
class Window:
    capture: Capture
    wishes: Wishes
    opened: int  # moments on the recorder's clock; 0 is the start of the capture
    closed: int = 0
    is_paused: bool = False


class _Session:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._windows: list[Window] = []
        self._ring: Capture | None = None
        self._tracer = tracing.Tracer()
        self.has_profiler = False  # a window is open that is not a flight recorder's
        self.profilers_opened = 0

    def open_window(self, wishes: Wishes, capture: Capture) -> Window:
        """`capture` is used only if nothing is being recorded yet."""
        with self._lock:
            if capture.ring_bytes and self._windows:
                raise OSError(errno.EBUSY, "another profiler is recording")
            window = Window(capture, wishes, 0)
            if profiler := self._first_profiler():
                window = Window(profiler.capture, wishes, _core.record_moment())
            elif self._ring:
                _core.ring_open_tap(capture.records, capture.max_bytes)
            else:
                _core.record_start(
                    capture.records, capture.max_bytes, is_buffering_forced(), capture.ring_bytes
                )
                tracing.watch_collections()
                self._ring = capture if capture.ring_bytes else None
            self._windows.append(window)
            self.profilers_opened += not capture.ring_bytes
            self.has_profiler = self._first_profiler() is not None
            self._grant_wishes()
            return window

    def _first_profiler(self) -> Window | None:
        return next((window for window in self._windows if not window.capture.ring_bytes), None)

    def close_window(self, window: Window) -> None:
        with self._lock:
            if window not in self._windows:
                return
            window.closed = _core.record_moment()
            self._windows.remove(window)
            self._grant_wishes()
            self.has_profiler = self._first_profiler() is not None
            if self._ring and window.capture is not self._ring and not self.has_profiler:
                self._finish(_core.ring_close_tap, window.capture)
            if self._windows:
                _core.record_flush()
            else:
                tracing.ignore_collections()
                self._finish(_core.record_stop, self._ring or window.capture)
                if self._ring:
                    _remove_capture(self._ring.folder, os.getpid())
                self._ring = None
            self._warn_of_drops()

    def change_wishes(self, window: Window, wishes: Wishes) -> None:
        with self._lock:
            window.wishes = wishes
            self._grant_wishes()

    def pause_window(self, window: Window, is_paused: bool) -> None:
        with self._lock:
            window.is_paused = is_paused
            if window in self._windows:
                self._grant_wishes()

    @property
    def is_recording(self) -> bool:
        return bool(self._windows)

    def is_writing(self, capture: Capture) -> bool:
        return any(window.capture is capture for window in self._windows[:])

    def takes_marks(self, domain: str) -> bool:
        for window in self._windows[:]:
            if not window.is_paused and window.wishes.domains and domain in window.wishes.domains:
                return True
        return False

    def _grant_wishes(self) -> None:
        wishes = [window.wishes for window in self._windows if not window.is_paused]
        features = Feature.NONE
        for wish in wishes:
            features |= wish.features
        if wishes:
            _core.record_pause(False)
        self._tracer.configure(max((wish.detail for wish in wishes), default=Detail.OFF))
        bridge.configure(features, any(wish.has_observer for wish in wishes))
        _core.record_pause(not wishes)

    @staticmethod
    def _finish(stop: Callable[[], None], capture: Capture) -> None:
        try:
            stop()
        except OSError as error:
            warn(error.strerror or str(error))
        capture.note_complete()

    @staticmethod
    def _warn_of_drops() -> None:
        count, reason = _core.record_dropped()
        if count:
            warn(f"{count} events were dropped ({reason})")

    def reset_after_fork(self) -> None:
        """The recorder has already let go of the parent's file."""
        self._lock = threading.RLock()
        bridge.reset_after_fork()
        if self._windows:
            self._windows, self._ring, self.has_profiler = [], None, False
            tracing.ignore_collections()
            self._grant_wishes()

    def close_at_exit(self) -> None:
        for window in self._windows[:]:
            if window.capture.is_temporary:
                window.capture.is_temporary = False
                folder = window.capture.folder
                warn(f"the profiler was never stopped; run `opscope analyse {folder}`")
            self.close_window(window)


session = _Session()
os.register_at_fork(after_in_child=session.reset_after_fork)
atexit.register(session.close_at_exit)
