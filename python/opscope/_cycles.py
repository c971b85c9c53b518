"""A cycle is one stretch of recording. This has what all cycles share, and opscope's own."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from . import _core
from ._bridge import Feature
from ._enums import ProfilerActivity
from ._event_list import EventList
from ._events import FunctionEvent, FunctionEventAvg
from ._paths import StrPath
from ._problems import warn
from ._results import MemoryPeak, Profile
from ._rows import Grouping
from ._session import Capture, Window, Wishes, session
from ._tracing import Detail


@dataclass(frozen=True)
class Options:
    activities: frozenset[ProfilerActivity]
    record_shapes: bool
    profile_memory: bool
    with_stack: bool | Literal["ops"]
    with_flops: bool
    with_modules: bool
    experimental_config: Any
    has_observer: bool

    def wishes(self) -> Wishes:
        features = Feature.OPERATORS
        if self.record_shapes or self.with_flops:
            features |= Feature.INPUTS
        if self.profile_memory:
            features |= Feature.MEMORY
        # PyTorch's object does not tell whether it asks for overload names, and they are cheap.
        if self.experimental_config is not None:
            features |= Feature.OVERLOADS
        if self.with_stack:
            detail = Detail.STACKS if self.with_stack == "ops" else Detail.CALLS
        else:
            detail = Detail.MODULES if self.with_modules else Detail.OFF
        return Wishes(features, detail, self.has_observer)


class Results(Protocol):
    @property
    def health(self) -> dict[str, int]: ...
    def events(self) -> EventList[FunctionEvent]: ...
    def _averages(self, grouping: Grouping) -> EventList[FunctionEventAvg]: ...
    def export_chrome_trace(self, path: StrPath) -> None: ...
    def export_stacks(self, path: StrPath, metric: str) -> None: ...
    def export_memory_timeline(self, path: StrPath, device: str | None) -> None: ...
    def export_tables(self, folder: StrPath) -> None: ...
    def memory_peak(self, device: str | None) -> MemoryPeak: ...


class Cycle(ABC):
    def __init__(self, options: Options) -> None:
        self.options = options
        self.metadata: dict[str, str] = {}
        self.is_recording = False

    @property
    def folder(self) -> Path | None:
        return None

    def add_metadata(self, key: str, json: str) -> None:
        self.metadata[key] = json

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def discard(self) -> None:
        """Ends a cycle that was prepared and never started."""

    @abstractmethod
    def toggle(self, is_on: bool, activities: set[ProfilerActivity]) -> None: ...

    @abstractmethod
    def read(self, earlier: Sequence[Cycle], notes: Sequence[str]) -> Results:
        """The results of the earlier cycles and this one; so far, if it is still recording."""


class NativeCycle(Cycle):
    def __init__(self, options: Options, new_capture: Callable[[], Capture]) -> None:
        super().__init__(options)
        self._new_capture = new_capture
        self._window: Window | None = None
        self._failure = ""

    @property
    def folder(self) -> Path | None:
        return self._window.capture.folder if self._window else None

    def add_metadata(self, key: str, json: str) -> None:
        super().add_metadata(key, json)
        # An inner profiler's metadata would otherwise show in the outer one's results.
        if self.is_recording and self._window and not self._window.opened:
            _core.record_metadata(key, json)

    def start(self) -> None:
        self.is_recording = True
        try:
            self._window = session.open_window(self.options.wishes(), self._new_capture())
        except OSError as error:
            self._failure = f"nothing was recorded: {error.strerror}"
            warn(self._failure)

    def stop(self) -> None:
        if self._window:
            session.close_window(self._window)
        self.is_recording = False

    def discard(self) -> None:
        """Nothing is held before the start."""

    def toggle(self, is_on: bool, activities: set[ProfilerActivity]) -> None:
        if self._window and ProfilerActivity.CPU in activities:
            session.pause_window(self._window, not is_on)

    def _notice_removal(self) -> None:
        """Jobs clear their log folders, often from one rank while the others already record."""
        if self.folder and not self._failure and not any(self.folder.glob("*.opscope")):
            self._failure = f"the capture {self.folder} was removed, and its events are lost"
            warn(self._failure)

    def read(self, earlier: Sequence[Cycle], notes: Sequence[str]) -> Results:
        cycles = [cycle for cycle in [*earlier, self] if isinstance(cycle, NativeCycle)]
        for cycle in cycles:
            cycle._notice_removal()
        now = _core.record_moment()
        _core.record_flush()
        sources = tuple(
            (os.fsencode(window.capture.folder), window.opened, window.closed or now)
            for window in (cycle._window for cycle in cycles if not cycle._failure)
            if window
        )
        failures = [f"Warning: {cycle._failure}" for cycle in cycles if cycle._failure]
        # A child that is just creating its file must not cost the parent its results.
        core = _core.Profile(sources, tuple(self.metadata.items()), True)
        return Profile(core, [*notes, *failures])


def empty_results() -> Results:
    return Profile(_core.Profile((), (), False))
