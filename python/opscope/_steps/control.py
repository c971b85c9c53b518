"""The files through which a job is steered from outside, which only its user may write."""

import contextlib
import json
import os
import re
import stat
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._problems import warn

_LARGEST_BYTES = 1 << 20


class ControlError(Exception):
    """Its message names the file, the cause and the remedy."""


@dataclass(frozen=True)
class Document:
    path: Path
    text: str
    members: dict[str, Any]

    def place_of(self, key: str) -> str:
        found = re.search(rf"{re.escape(json.dumps(key))}\s*:", self.text)
        line = self.text.count("\n", 0, found.start()) + 1 if found else 1
        return f"{self.path}, line {line}"


def _objection(status: os.stat_result) -> str | None:
    if status.st_uid not in (0, os.geteuid()):
        return f"it belongs to another user ({status.st_uid}); save it as the job's user"
    if stat.S_ISLNK(status.st_mode):
        return None
    if not stat.S_ISREG(status.st_mode):
        return "it is not a regular file; replace it by one"
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return "other users can write it; run `chmod 600` on it"
    return None


def _read_bytes(path: Path) -> bytes:
    objection = _objection(path.lstat()) or _objection(path.stat())
    if not objection:
        # It may have been swapped since, even for a pipe.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            objection = _objection(os.fstat(file.fileno()))
            if not objection:
                return file.read(_LARGEST_BYTES + 1)
    raise ControlError(f"{path} is refused: {objection}")


def read(path: Path) -> Document:
    """Reads a JSON object in UTF-8, UTF-16 or UTF-32."""
    try:
        data = _read_bytes(path)
    except OSError as error:
        raise ControlError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > _LARGEST_BYTES:
        raise ControlError(f"{path} is refused: it is over 1 MiB; shorten it")
    try:
        text = data.decode(json.detect_encoding(data))
        members = json.loads(text)
        if isinstance(members, dict):
            return Document(path, text, members)
        line, cause = 1, "it is not a JSON object"
    except UnicodeDecodeError as error:
        line, cause = data.count(b"\n", 0, error.start) + 1, "it is not in UTF-8"
    except json.JSONDecodeError as error:
        is_cut = not text[error.pos :].strip() or (
            error.msg.startswith("Unterminated") and "\n" not in text[error.pos :]
        )
        line = error.lineno
        cause = "it ends too early" if is_cut else f"{error.msg} (column {error.colno})"
    except (RecursionError, ValueError):
        line, cause = 1, "a value is too long or nested too deeply"
    raise ControlError(f"{path}, line {line}: {cause}; correct it and save it again")


def create(path: Path, members: dict[str, Any]) -> bool:
    """Makes the file appear whole, unless it exists. Returns whether this call made it."""
    text = json.dumps(members, indent=4) + "\n"
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".opscope-") as draft:
        draft.write(text)
        draft.flush()
        with contextlib.suppress(OSError):  # it exists, or the file system has no links
            os.link(draft.name, path)
            return True
    with contextlib.suppress(FileExistsError):
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(text)
        return True
    return False


class WatchedFile:
    """Gives each saved version of a file once, but for the one that is there at the start."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._handled = self._version()
        self._failed: object = None

    def _version(self) -> object:
        try:
            status = os.stat(self.path)
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size, _objection(status)

    def take_change(self) -> Document | None:
        version = self._version()
        if version == self._handled or version is None:
            return None
        try:
            document = read(self.path)
        except ControlError as error:
            # An editor may be in the middle of saving it, so it gets until the next look.
            if version == self._failed:
                self._handled = version
                warn(str(error))
            self._failed = version
            return None
        if self._version() != version:
            return None
        self._handled = version
        return document
