"""When a flight recorder's ring is saved, and the saved copies."""

from __future__ import annotations

import bisect
import collections
import errno
import json
import math
import os
import shutil
import threading
from pathlib import Path
from typing import Any

from .. import _core, _paths
from .._problems import warn
from . import flight_leftovers

METADATA_KEY = "flight_recorder"


class Pace:
    """The lengths of the latest steps, in seconds."""

    _KEPT, _LEAST = 101, 5

    def __init__(self) -> None:
        self._latest: collections.deque[float] = collections.deque()
        self._sorted: list[float] = []

    def add(self, seconds: float) -> float:
        """Returns the median of the steps before it; infinity while they are too few."""
        ordered = self._sorted
        median = ordered[len(ordered) // 2] if len(ordered) >= self._LEAST else math.inf
        if len(ordered) == self._KEPT:
            del ordered[bisect.bisect_left(ordered, self._latest.popleft())]
        bisect.insort(ordered, seconds)
        self._latest.append(seconds)
        return median


class RateLimit:
    """Allows one save in each interval, and another for a case that is twice as bad as the last."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._until, self._severity = -math.inf, 0.0

    def allows(self, now: float, severity: float = 1.0) -> bool:
        if now < self._until and severity < 2 * self._severity:
            return False
        self._until, self._severity = now + self._interval, severity
        return True


class Saves:
    """Any thread may save. Only the latest copies are kept."""

    def __init__(self, parent: Path, most: int) -> None:
        self._parent, self.most = parent, most
        self._lock = threading.RLock()
        self.folders: list[Path] = []
        self._reason = ""

    def flush(self, ring: Path | None) -> None:
        """For `opscope top`, where writes are buffered. A ring that was lost comes back here."""
        _core.record_flush()
        count, reason = _core.record_dropped()
        if ring and count and not (ring / flight_leftovers.LABEL).exists():
            flight_leftovers.label(ring, ring, self.most)
        if ring and count and reason != self._reason:
            self._reason = reason
            warn(f"the flight recorder has dropped {count} events, and goes on ({reason})")

    def _write(self, path: Path, until: int, facts: dict[str, Any]) -> None:
        """On a small disk, earlier copies make room."""
        while True:
            try:
                return _core.ring_save(os.fsencode(path), until, METADATA_KEY, json.dumps(facts))
            except OSError as error:
                if error.errno != errno.EDQUOT or not self.folders:
                    raise
            flight_leftovers.remove(self.folders.pop(0))

    def save(self, ring: Path, until: int, facts: dict[str, Any]) -> Path | None:
        label = f"{facts['reason']}_step{facts['step']}"
        with self._lock:
            folder = _paths.new_capture_folder(self._parent, None, label=label)
            try:
                folder.mkdir(0o700, parents=True)
                flight_leftovers.label(folder, ring, self.most)
                self._write(folder / f"{os.getpid()}.opscope", until, facts)
            except (OSError, ValueError, MemoryError) as error:
                shutil.rmtree(folder, ignore_errors=True)
                warn(f"the flight recorder's ring was not saved: {error}")
                return None
            self.folders.append(folder)
            while len(self.folders) > self.most:
                flight_leftovers.remove(self.folders.pop(0))
            return folder
