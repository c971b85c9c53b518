"""Writing the few files that do not come from the core, with the same guarantees."""

from __future__ import annotations

import contextlib
import gzip
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from ._paths import StrPath, local_path


def _draft_name() -> str:
    return f".opscope-{uuid.uuid4().hex}.tmp"


@contextlib.contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Gives the file to write, which takes the place of `path` unless the block raises."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
        yield Path(path)
        return
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(_draft_name())
    try:
        if target.exists():
            draft.touch(0o600)  # until it is whole
        yield draft
        with contextlib.suppress(OSError):
            shutil.copymode(target, draft)
            os.chown(draft, target.stat().st_uid if os.geteuid() == 0 else -1, target.stat().st_gid)
        os.replace(draft, target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_file(path: StrPath, content: bytes, inputs: Iterable[bytes] = ()) -> None:
    """Creates missing folders, compresses for .gz, and leaves the whole file or none."""
    path = local_path(path)
    if os.path.exists(path) and any(
        os.path.exists(i) and os.path.samefile(i, path) for i in inputs
    ):
        raise ValueError(f"cannot write {path}: it is the input; choose another name")
    suffix = Path(path).suffix
    if suffix == ".zst":
        raise ValueError(f"cannot write {path} as zstd from here; use .gz")
    with (
        replacing(path) as draft,
        gzip.open(draft, "wb", 1) if suffix == ".gz" else open(draft, "wb") as file,
    ):
        file.write(content)


def move_folder(source: Path, target: Path) -> None:
    """The target is new. A move to another disk that fails leaves no part of it."""
    with contextlib.suppress(OSError):
        source.rename(target)
        return
    draft = target.with_name(_draft_name())
    try:
        shutil.copytree(source, draft, symlinks=True)
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    shutil.rmtree(source, ignore_errors=True)
