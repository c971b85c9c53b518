"""What to do with a finished cycle that has Ascend's layout."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._paths import new_capture_folder
from .._problems import warn
from .._results import ascend
from .handlers import in_background

if TYPE_CHECKING:
    from .._record.recording import Cycle


def work_folder() -> Path | None:
    root = os.environ.get("ASCEND_WORK_PATH")
    return Path(root).absolute() / "profiling_data" if root else None


def analyse_cycle(cycle: Cycle, async_mode: bool) -> None:
    """Writes ASCEND_PROFILER_OUTPUT into the cycle's folder. A failure is only warned about."""
    folder = cycle.folder

    def analyse() -> None:
        assert folder
        try:
            results = cycle.read()
            results.export_tables(folder / ascend.TABLE_FOLDER)
        except (OSError, ValueError) as error:
            warn(f"{folder} was not analysed, and is kept for `opscope analyse`: {error}")
            return
        # After a warning, CANN's files may be needed to find the cause or to analyse again.
        config = cycle.options.ascend
        if config and config._data_simplification and not results._core.warnings():
            ascend.simplify(folder)

    if folder and async_mode:
        in_background(analyse)
    elif folder:
        analyse()


@dataclass(frozen=True)
class AscendHandler:
    """A profiler that has this handler records into the handler's folder."""

    folder: Path
    worker: str | None
    analyse_flag: bool
    async_mode: bool

    def __call__(self, profiler: Any) -> None:
        if not hasattr(profiler, "_cycles"):
            raise TypeError(f"this handler is for opscope's profilers, and not {type(profiler)}")
        if not profiler._cycles:
            return
        cycle: Cycle = profiler._cycles[-1]
        # A function of the user's may have called this one, which nobody knew at the start.
        if cycle.folder and cycle.folder.parent != self.folder:
            cycle.keep_in(new_capture_folder(self.folder, self.worker, is_ascend=True))
        profiler.trace_path = cycle.folder
        if self.analyse_flag:
            analyse_cycle(cycle, self.async_mode)
