"""Offline analysis of capture folders, with the interface of torch_npu's."""

from __future__ import annotations

import errno
import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from .. import _core
from .._paths import StrPath
from .._problems import warn
from .._record.ascend_config import table_bits

TABLE_FOLDER = "ASCEND_PROFILER_OUTPUT"
# What CANN's tools make of the raw data, and can make again.
_DERIVED = (
    *(
        f"{side}/{part}"
        for side in ("host", "device_*")
        for part in ("sqlite", "summary", "timeline")
    ),
    "analyze",
    "mindstudio_profiler_log",
    "mindstudio_profiler_output",
    "msprof_analysis_*.log",
)


def _tables(export_type: str | Iterable[str] | None) -> int:
    if export_type is None:
        return 0
    try:
        given = [export_type] if isinstance(export_type, str) else export_type
        return table_bits(getattr(each, "value", each) for each in given)
    except (KeyError, TypeError):
        warn(f"export_type {export_type!r} is not 'text', 'db' or a list of them; it is ignored")
        return 0


def _jobs(count: int | None) -> int:
    if isinstance(count, int) and count > 0:
        return min(count, os.cpu_count() or 1)
    if count is not None:
        warn(f"max_process_number {count!r} is not a positive integer; it is ignored")
    return 0


def _asked_for_simplification(capture: Path) -> bool:
    try:
        info = json.loads(next(capture.glob("profiler_info*.json")).read_bytes())
        return info["config"]["experimental_config"]["_data_simplification"] is True
    except (StopIteration, OSError, ValueError, KeyError, TypeError):
        return False


def _has_raw_data(cann: Path) -> bool:
    sides = [cann / "host", *cann.glob("device_*")]
    return len(sides) > 1 and all(any(side.glob("data/*")) for side in sides)


def simplify(capture: StrPath) -> None:
    """Removes CANN's intermediate files from an analysed capture.

    An export whose raw data is gone is the only copy, and stays.
    """
    if not Path(capture, TABLE_FOLDER, "analyse.done").exists():
        return
    # The results' database has all of CANN's, which would be taken for a whole export if it stayed.
    has_database = any(Path(capture, TABLE_FOLDER).glob("ascend_pytorch_profiler*.db"))
    patterns = (*_DERIVED, "msprof_*.db") if has_database else _DERIVED
    home = Path(capture).resolve()
    for cann in filter(_has_raw_data, home.glob("PROF_*")):
        for path in [path for pattern in patterns for path in cann.glob(pattern)]:
            if not path.parent.resolve().is_relative_to(home):  # a link leads out of the capture
                continue
            try:
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()
            except OSError as error:
                warn(f"data_simplification left {path}: {error.strerror}")


def analyse(
    profiler_path: StrPath,
    max_process_number: int | None = None,
    export_type: str | Iterable[str] | None = None,
    *,
    cann: str | None = None,
) -> None:
    """Writes ASCEND_PROFILER_OUTPUT for a capture, or for each capture in a folder.

    It uses threads, so it works in a daemon process. A capture that fails gets a warning, and the
    others go on; if every one fails, the first failure is raised.
    """
    outcomes = _core.analyse(
        os.fsencode(profiler_path), _tables(export_type), _jobs(max_process_number), cann
    )
    all_failed = all(code for _, code, _, _ in outcomes)
    for path, code, failure, warnings in outcomes:
        capture = Path(os.fsdecode(path))
        for warning in warnings:
            warn(warning)
        if all_failed:
            message = os.fsdecode(failure)
            raise _core.CaptureError(message) if code == errno.EBADMSG else OSError(code, message)
        if code:
            warn(f"{capture} was not analysed: {os.fsdecode(failure)}")
        elif not warnings and _asked_for_simplification(capture):
            simplify(capture)
