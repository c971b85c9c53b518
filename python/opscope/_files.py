"""Writing the few files that do not come from the core, with the same guarantees."""

from __future__ import annotations

import contextlib
import gzip
import os
import uuid
from collections.abc import Iterable
from pathlib import Path

from ._paths import StrPath


def write_file(path: StrPath, pieces: Iterable[bytes]) -> None:
    """Creates missing folders, compresses for .gz, and leaves the whole file or none."""
    target = Path(os.path.realpath(path))
    if target.suffix == ".zst":
        raise ValueError(f"cannot write {target} as zstd from here; use .gz")
    target.parent.mkdir(parents=True, exist_ok=True)
    is_special = target.exists() and not target.is_file()
    draft = target if is_special else target.with_name(f".opscope-{uuid.uuid4().hex}.tmp")
    try:
        with gzip.open(draft, "wb", 1) if target.suffix == ".gz" else open(draft, "wb") as file:
            file.writelines(pieces)
        os.replace(draft, target)
    finally:
        if not is_special:
            with contextlib.suppress(FileNotFoundError):
                draft.unlink()
