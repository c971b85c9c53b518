"""The one rule for removing a capture's folder: only what opscope and its collectors wrote goes."""

import contextlib
import os
import re
from pathlib import Path

_TABLES, _MANIFEST = "ASCEND_PROFILER_OUTPUT", ".opscope_manifest"
# Paths below the folder. Those of folders end in a slash.
_OWN = re.compile(
    r"(FRAMEWORK/)?([\d-]+\.(opscope|kineto\.json))?|FRAMEWORK/torch\.\w+"
    r"|PROF_\d\w+/((host|device_\d+|mindstudio_profiler_\w+)/.*|msprof_\d+\.db|\.opscope\w*)?"
    r"|profiler_(info(_\d+)?|metadata)\.json|\.recorder|opscope-report\.html"
    rf"|logs/(\w+_opscope\.log)?|{_TABLES}/({re.escape(_MANIFEST)})?|(\w+/)?\.opscope-[\w.]+"
)


def _is_own(folder: Path, name: str) -> bool:
    """A table counts if its manifest lists it, and it is no newer than that."""
    if _OWN.fullmatch(name):
        return True
    manifest = folder / _TABLES / _MANIFEST
    with contextlib.suppress(OSError):
        listed = (f"{_TABLES}/{each}" for each in manifest.read_text(errors="replace").split())
        return name in listed and (folder / name).lstat().st_mtime_ns <= manifest.stat().st_mtime_ns
    return False


def _entries(folder: Path) -> dict[str, bool]:
    """Whether each is ours. A folder follows what is in it, and no link is followed."""
    names = [
        os.path.relpath(path, folder) + "/" * (path.is_dir() and not path.is_symlink())
        for root, folders, files in os.walk(folder, topdown=False)
        for path in (Path(root, name) for name in (*files, *folders))
    ]
    return {name: _is_own(folder, name) for name in names}


def has_only_own_files(folder: Path) -> bool:
    return all(_entries(folder).values())


def remove_capture(folder: Path) -> None:
    """Other files stay, with the folders that they are in."""
    for name in [name for name, is_own in _entries(folder).items() if is_own] + ["/"]:
        with contextlib.suppress(OSError):
            (os.rmdir if name.endswith("/") else os.unlink)(f"{folder}/{name}")
