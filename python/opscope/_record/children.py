"""Recording child processes into their parent's capture folder."""

import contextlib
import multiprocessing.util
import os
import threading
import time
import uuid
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .._paths import write_file
from .._problems import warn_once
from . import bridge
from .options import RecordConfig
from .session import Capture, Window, session

_POLL_SECONDS = 0.02
_CONFIG_KEY = "opscope"


def _inherited_settings() -> dict[str, Any]:
    """multiprocessing copies these to each process that it starts, by any method."""
    settings: dict[str, Any] = multiprocessing.current_process()._config  # type: ignore[attr-defined]
    return settings


@dataclass(frozen=True)
class ChildConfig:
    """The processes that start between `open` and `close` inherit it, and record too.

    The parent keeps a small file that names the folder being recorded, if any. A child watches it,
    as workers often start before a schedule's first active step and outlive its last.
    """

    folder: Path
    config: RecordConfig
    max_bytes: int
    name: str = field(default_factory=lambda: f".children-{uuid.uuid4().hex}")

    def open(self) -> None:
        _inherited_settings()[_CONFIG_KEY] = self
        self.announce(None)

    def announce(self, records: Path | None) -> None:
        try:
            write_file(self.folder / self.name, os.fsencode(records or ""))
        except OSError as error:
            warn_once(f"child processes are no longer recorded: {error}")
            self.close()

    def close(self) -> None:
        if _inherited_settings().get(_CONFIG_KEY) is self:
            del _inherited_settings()[_CONFIG_KEY]
        with contextlib.suppress(OSError):
            (self.folder / self.name).unlink()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A spawned process unpickles its parent's settings, and so begins here."""
        vars(self).update(state)
        _Child(self).begin()


class _Child:
    def __init__(self, parent: ChildConfig) -> None:
        self._parent = parent
        self._folder = b""
        self._window: Window | None = None

    def _catch_up(self) -> bool:
        """Returns whether the parent's profiler is still there."""
        try:
            folder: bytes | None = (self._parent.folder / self._parent.name).read_bytes()
        except OSError:
            folder = None
        if folder != self._folder:
            if self._window:
                session.close(self._window)
            self._window, self._folder = None, folder or b""
            if folder:
                capture = Capture(Path(os.fsdecode(folder)), False, self._parent.max_bytes)
                self._window = Window(capture, replace(self._parent.config, has_observer=False))
                session.open(self._window)
        return folder is not None

    def _watch(self) -> None:
        while self._catch_up():
            time.sleep(_POLL_SECONDS)

    def _close_with_process(self) -> None:
        """multiprocessing ends a forked child with os._exit, which runs no atexit handler."""
        multiprocessing.util.Finalize(None, session.close_at_exit, exitpriority=0)

    def begin(self) -> None:
        multiprocessing.util.register_after_fork(self, _Child._close_with_process)
        with contextlib.suppress(bridge.BuildError):
            bridge.load()
            if self._catch_up():
                threading.Thread(target=self._watch, name="opscope", daemon=True).start()


def _begin_in_forked_child() -> None:
    if parent := _inherited_settings().get(_CONFIG_KEY):
        _Child(parent).begin()


os.register_at_fork(after_in_child=_begin_in_forked_child)
