"""What to do with a finished cycle."""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._paths import DISK_IS_FULL, StrPath, local_path, worker_name
from .._problems import warn

_EXPORTER = "opscope export"


def in_background(work: Callable[[], None]) -> None:
    """The program's exit waits for it."""
    thread = threading.Thread(target=work, name=_EXPORTER, daemon=False)
    # Python waits for no thread that starts in an exit handler, if it allows one.
    if threading.main_thread().is_alive():
        thread.start()
    else:
        work()


def wait_for_background_exports() -> None:
    for thread in threading.enumerate():
        if thread.name == _EXPORTER:
            thread.join()


def _export(export: Callable[[str], None], path: str, is_async: bool) -> None:
    try:
        export(path)
    except OSError as error:
        if error.errno not in DISK_IS_FULL and not is_async:
            raise
        warn(f"the trace was not written: {error.strerror}")


@dataclass(frozen=True)
class TraceHandler:
    """A profiler that has this handler also keeps its captures in the handler's folder."""

    folder: Path
    worker: str | None
    use_gzip: bool
    async_mode: bool

    def __call__(self, profiler: Any) -> None:
        suffix = ".pt.trace.json.gz" if self.use_gzip else ".pt.trace.json"
        path = os.path.join(self.folder, f"{worker_name(self.worker)}.{time.time_ns()}{suffix}")
        if self.async_mode and hasattr(profiler, "_export_later"):
            in_background(functools.partial(_export, profiler._export_later(), path, True))
            profiler.trace_path = Path(path)
        else:
            os.makedirs(self.folder, exist_ok=True)
            _export(profiler.export_chrome_trace, path, False)


def tensorboard_trace_handler(
    dir_name: StrPath,
    worker_name: str | None = None,
    use_gzip: bool = False,
    use_python_export: bool = False,
    *,
    async_mode: bool = False,
) -> Callable[[Any], None]:
    """Writes each cycle to `<dir_name>/<worker_name>.<time>.pt.trace.json[.gz]`.

    With `async_mode` the step does not wait for the file; the program's exit does.
    `use_python_export` is accepted for torch.profiler's sake and changes nothing.
    """
    return TraceHandler(Path(local_path(dir_name)).absolute(), worker_name, use_gzip, async_mode)
