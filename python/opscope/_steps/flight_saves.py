"""When a flight recorder's ring is saved, and the saved copies."""

import errno
import json
import math
import os
from pathlib import Path
from typing import Any

from .. import _core, _paths
from .._problems import warn
from .._record.removal import remove_capture
from . import flight_leftovers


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
    """One thread at a time may save. Only the latest copies are kept."""

    def __init__(self, parent: Path, most: int) -> None:
        self._parent, self.most = parent, most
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

    def _write(self, path: Path, until: int, facts: str) -> None:
        """On a small disk, earlier copies make room."""
        while True:
            try:
                return _core.ring_save(os.fsencode(path), 0, until, "flight_recorder", facts)
            except OSError as error:
                if error.errno != errno.EDQUOT or not self.folders:
                    raise
            flight_leftovers.remove(self.folders.pop(0))

    def save(self, ring: Path, until: int, facts: dict[str, Any]) -> Path | None:
        label = f"{facts['reason']}_step{facts['step']}"
        folder = _paths.new_capture_folder(self._parent, None, label=label)
        try:
            folder.mkdir(0o700, parents=True)
            flight_leftovers.label(folder, ring, self.most)
            self._write(folder / f"{os.getpid()}.opscope", until, json.dumps(facts))
        except (OSError, ValueError, MemoryError) as error:
            remove_capture(folder)
            warn(f"the flight recorder's ring was not saved: {error}")
            return None
        self.folders.append(folder)
        while len(self.folders) > self.most:
            flight_leftovers.remove(self.folders.pop(0))
        return folder
