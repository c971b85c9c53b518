"""Recording child processes into their parent's capture folder.

The parent keeps a small file that names the folder being recorded, if any. A child watches it, as
workers often start before a schedule's first active step and outlive its last.
"""

from __future__ import annotations

import contextlib
import multiprocessing.util
import os
import tempfile
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .._files import write_file
from .._problems import warn_once
from . import bridge
from .bridge_build import BuildError
from .session import Capture, Window, Wishes, session

_POLL_SECONDS = 0.02
_CONFIG_KEY = "opscope"


@dataclass(frozen=True)
class Invitation:
    notice: Path
    wishes: Wishes
    max_bytes: int

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned process unpickles its parent's settings, and so accepts this."""
        return _accept_in_spawned_child, (self.notice, self.wishes, self.max_bytes)


def _inherited_settings() -> dict[str, Any]:
    """multiprocessing copies these to each process that it starts, by any method."""
    settings: dict[str, Any] = multiprocessing.current_process()._config  # type: ignore[attr-defined]
    return settings


class Host:
    """Invites the processes that start from now on, until it is closed."""

    def __init__(self, scratch: Path, wishes: Wishes, max_bytes: int) -> None:
        descriptor, notice = tempfile.mkstemp(prefix=".children-", dir=scratch)
        os.close(descriptor)
        self._invitation = Invitation(Path(notice), replace(wishes, has_observer=False), max_bytes)
        _inherited_settings()[_CONFIG_KEY] = self._invitation

    def announce(self, folder: Path | None) -> None:
        try:
            write_file(self._invitation.notice, os.fsencode(folder or ""))
        except OSError as error:
            warn_once(f"child processes are no longer recorded: {error}")
            self.close()

    def close(self) -> None:
        if _inherited_settings().get(_CONFIG_KEY) is self._invitation:
            del _inherited_settings()[_CONFIG_KEY]
        with contextlib.suppress(OSError):
            self._invitation.notice.unlink()


class _Guest:
    def __init__(self, invitation: Invitation) -> None:
        self._invitation = invitation
        self._folder = b""
        self._window: Window | None = None

    def _catch_up(self) -> bool:
        """Returns whether the parent's profiler is still there."""
        try:
            folder: bytes | None = self._invitation.notice.read_bytes()
        except OSError:
            folder = None
        if folder != self._folder:
            if self._window:
                session.close_window(self._window)
            self._window, self._folder = None, folder or b""
            if folder:
                capture = Capture(Path(os.fsdecode(folder)), False, self._invitation.max_bytes)
                with contextlib.suppress(OSError):
                    self._window = session.open_window(self._invitation.wishes, capture)
        return folder is not None

    def _watch(self) -> None:
        while self._catch_up():
            time.sleep(_POLL_SECONDS)

    def _close_with_process(self) -> None:
        """multiprocessing ends a forked child with os._exit, which runs no atexit handler."""
        multiprocessing.util.Finalize(None, session.close_at_exit, exitpriority=0)

    def begin(self) -> None:
        multiprocessing.util.register_after_fork(self, _Guest._close_with_process)
        with contextlib.suppress(BuildError):
            bridge.load()
            if self._catch_up():
                threading.Thread(target=self._watch, name="opscope", daemon=True).start()


def _accept_in_spawned_child(notice: Path, wishes: Wishes, max_bytes: int) -> Invitation:
    invitation = Invitation(notice, wishes, max_bytes)
    _Guest(invitation).begin()
    return invitation


def _accept_in_forked_child() -> None:
    invitation = _inherited_settings().get(_CONFIG_KEY)
    if invitation:
        _Guest(invitation).begin()


os.register_at_fork(after_in_child=_accept_in_forked_child)
