"""Bounding what ended flight recorders leave in a folder, so that restarts cannot fill the disk.

A name proves nothing, so each ring and save has a label, and no folder without one is removed.
"""

import collections
import contextlib
import fcntl
import os
import re
import socket
import struct
import sys
import time
import zlib
from pathlib import Path
from typing import NamedTuple

from .._record import distributed
from .._record.removal import has_only_own_files, remove_capture
from . import control

LABEL = ".recorder"
_NAME = re.compile(
    r".+?(?:_rank(?P<rank>\d+))?_\d+_"
    r"(?:ring|(?:slow|exception|out_of_memory|dump)_step\d+)_(?P<time>\d{14,})_opscope"
)
# Locks may not reach across hosts, but a ring on a network file system is flushed each second.
_SILENCE_OF_THE_DEAD = 120
_SAFE_FROM_OTHER_JOBS = 3600  # seconds from a recorder's end
_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length and pid


class _Leftover(NamedTuple):
    folder: Path
    ring: str  # its name stands for the recorder
    job: int
    most: int
    made: str  # by its host's clock
    changed: float


def label(folder: Path, ring: Path, most: int) -> None:
    """A restart has the same `job`; the launcher's other variables may change with each."""
    job = zlib.crc32(ascii((sys.argv, os.environ.get("SLURM_JOB_ID"), most)).encode())
    members = {"folder": folder.name, "ring": ring.name, "host": socket.gethostname()}
    with contextlib.suppress(OSError):
        control.create(folder / LABEL, members | {"job": job, "max_saves": most})


def note_end(saves: list[Path]) -> None:
    for folder in saves:
        with contextlib.suppress(OSError):
            os.utime(folder / LABEL)


def remove(folder: Path) -> None:
    """A file that somebody has put in it keeps all of it."""
    if has_only_own_files(folder):
        remove_capture(folder)


def _is_locked(path: Path) -> bool:
    """Its writer holds the first byte. A file that cannot be asked counts as locked."""
    query = _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, 0, 1, 0)
    with contextlib.suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as file:
        return bool(_FLOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, query))[0] != fcntl.F_UNLCK)
    return True


def _as_leftover(folder: Path, made: str) -> _Leftover | None:
    if folder.lstat().st_uid != os.geteuid() or not has_only_own_files(folder):
        return None
    match control.read(folder / LABEL).members:
        case {
            "folder": folder.name,
            "ring": str(ring),
            "host": host,
            "job": int(job),
            "max_saves": int(most),
        }:
            changed = (folder / LABEL).stat().st_mtime
        case _:
            return None
    for file in (folder.parent / ring).glob("*.opscope"):
        written = file.stat().st_mtime
        is_recent = time.time() - written < _SILENCE_OF_THE_DEAD
        if _is_locked(file) or (is_recent and host != socket.gethostname()):
            return None
        changed = max(changed, written)
    return _Leftover(folder, ring, job, most, made, changed)


def _find(parent: Path) -> list[_Leftover]:
    rank = None if (number := distributed.rank()) is None else str(number)
    found = []
    with contextlib.suppress(OSError):
        for entry in os.listdir(parent):
            name = _NAME.fullmatch(entry)
            with contextlib.suppress(OSError, ValueError, control.ControlError):
                if name and name["rank"] == rank:
                    found.append(_as_leftover(parent / entry, name["time"]))
    return [each for each in found if each]


def remove_old(parent: Path, spared: list[Path]) -> None:
    """Removes each leftover of this user and rank that has its own `max_saves` of later ones."""
    found = [each for each in _find(parent) if each.folder not in spared]
    ends = {each.ring: each.changed for each in sorted(found, key=lambda each: each.changed)}
    found.sort(key=lambda each: (ends[each.ring], each.folder.name == each.ring, each.made))
    kept: collections.Counter[int] = collections.Counter()
    for each in reversed(found):
        is_fresh = time.time() - ends[each.ring] < _SAFE_FROM_OTHER_JOBS
        if (kept[each.job] if is_fresh else kept.total()) >= each.most:
            remove(each.folder)
        else:
            kept[each.job] += 1
