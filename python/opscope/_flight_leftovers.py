"""Bounding what ended flight recorders leave in a folder, so that restarts cannot fill the disk."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
import struct
import time
from dataclasses import dataclass
from pathlib import Path

from . import _paths

_NAME = re.compile(
    r"(?P<host>.+?)(?:_rank(?P<rank>\d+))?_(?P<pid>\d+)_"
    r"(?:(?P<ring>ring)|(?:slow|exception|out_of_memory|dump)_step\d+)_(?P<time>\d{14,})_opscope"
)
# Locks may not reach across hosts, but a ring on a network file system is flushed each second.
_SILENCE_OF_THE_DEAD = 120
_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length and pid


@dataclass(frozen=True)
class _Found:
    folder: Path
    rank: str | None
    process: tuple[str, str]  # host and pid
    made: str  # by that host's clock
    changed: float
    is_live_ring: bool


def _is_locked(path: Path) -> bool:
    """Its writer holds the first byte. A file that cannot be asked counts as locked."""
    query = _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, 0, 1, 0)
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            kind: int = _FLOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, query))[0]
    except OSError:
        return True
    return kind != fcntl.F_UNLCK


def _inspect(folder: Path, name: re.Match[str], own_host: str) -> _Found:
    pid, changed, is_live = name["pid"], folder.lstat().st_mtime, False
    if name["ring"]:
        # `opscope run` names the folder by its own pid, and makes it before the program starts.
        file = next(folder.glob("*.opscope"), None)
        pid, changed = (file.stem, file.stat().st_mtime) if file else (pid, changed)
        is_recent = time.time() - changed < _SILENCE_OF_THE_DEAD
        is_live = bool(file and _is_locked(file)) or (
            is_recent and (not file or name["host"] != own_host)
        )
    return _Found(folder, name["rank"], (name["host"], pid), name["time"], changed, is_live)


def remove_old(parent: Path, most: int, spared: list[Path]) -> None:
    """Keeps the `most` latest saves and rings that this user's ended recorders of this rank left.

    A ring that was named before its process knew its rank has none, so all ranks look at those.
    """
    own = _NAME.fullmatch(f"{_paths.worker_name()}_ring_{'0' * 14}_opscope")
    if own is None:
        return
    found = []
    with contextlib.suppress(OSError):
        for entry in os.listdir(parent):
            name = _NAME.fullmatch(entry)
            if name and (name["rank"] == own["rank"] or (name["ring"] and not name["rank"])):
                with contextlib.suppress(OSError):
                    if (parent / entry).lstat().st_uid == os.geteuid():
                        found.append(_inspect(parent / entry, name, own["host"]))
    # A restarted container has the same pid again, so only later saves are a live ring's.
    live_since = {each.process: each.made for each in found if each.is_live_ring}
    left = [
        each
        for each in found
        if each.rank == own["rank"]
        and not (each.process in live_since and each.made >= live_since[each.process])
        and not each.is_live_ring
        and each.folder not in spared
    ]
    for each in sorted(left, key=lambda each: (each.changed, each.made))[:-most]:
        shutil.rmtree(each.folder, ignore_errors=True)
