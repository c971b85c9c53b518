"""Offline analysis of capture folders, with the interface of torch_npu's."""

import errno
import json
import os
from collections.abc import Iterable
from pathlib import Path

from .. import _core
from .._paths import StrPath
from .._problems import warn
from .._record.ascend_config import table_bits

TABLE_FOLDER = "ASCEND_PROFILER_OUTPUT"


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


def simplify(capture: StrPath) -> None:
    """Removes from an analysed capture the intermediate files that our run of msprof made."""
    try:
        _core.simplify(os.fsencode(capture))
    except OSError as error:
        warn(f"data_simplification stopped: {error.strerror}")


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
    all_failed = all(code for _, code, *_ in outcomes)
    for path, code, failure, warnings, notice in outcomes:
        capture = Path(os.fsdecode(path))
        for warning in filter(None, [*warnings, os.fsdecode(notice)]):
            warn(warning)
        if all_failed:
            message = os.fsdecode(failure)
            raise _core.CaptureError(message) if code == errno.EBADMSG else OSError(code, message)
        if code:
            warn(f"{capture} was not analysed: {os.fsdecode(failure)}")
        elif not warnings and _asked_for_simplification(capture):
            simplify(capture)
