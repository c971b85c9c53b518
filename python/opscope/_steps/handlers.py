"""What to do with a finished cycle. A profiler that has one of these records into its folder."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._paths import DISK_IS_FULL, new_capture_folder, worker_name
from .._problems import warn
from .._record.recording import Recording
from .._results import ascend

_EXPORTER = "opscope export"


def _run(work: Callable[[], None], in_background: bool) -> None:
    """The program's exit waits for the background."""
    # Python waits for no thread that starts in an exit handler, if it allows one.
    if in_background and threading.main_thread().is_alive():
        threading.Thread(target=work, name=_EXPORTER, daemon=False).start()
    else:
        work()


def wait_for_background_exports() -> None:
    for thread in threading.enumerate():
        if thread.name == _EXPORTER:
            thread.join()


@dataclass(frozen=True)
class Handler:
    folder: Path
    worker: str | None
    async_mode: bool


@dataclass(frozen=True)
class TraceHandler(Handler):
    """It serves torch.profiler too."""

    use_gzip: bool

    def __call__(self, profiler: Any) -> None:
        suffix = ".pt.trace.json.gz" if self.use_gzip else ".pt.trace.json"
        path = self.folder / f"{worker_name(self.worker)}.{time.time_ns()}{suffix}"
        # The profiler may have begun its next cycle by the time that a thread reads this one.
        recording = getattr(profiler, "_latest_recording", None) if self.async_mode else None

        def export() -> None:
            try:
                os.makedirs(self.folder, exist_ok=True)
                (recording.read() if recording else profiler).export_chrome_trace(os.fspath(path))
            except OSError as error:
                if error.errno not in DISK_IS_FULL and not recording:
                    raise
                warn(f"the trace was not written: {error.strerror}")

        _run(export, in_background=recording is not None)
        if recording:
            profiler.trace_path = path


def analyse_recording(recording: Recording, async_mode: bool) -> None:
    """Writes ASCEND_PROFILER_OUTPUT into its folder. A failure is only warned about."""
    if not (folder := recording.folder):
        return

    def analyse() -> None:
        try:
            results = recording.read()
            results.export_tables(folder / ascend.TABLE_FOLDER)
        except (OSError, ValueError) as error:
            warn(f"{folder} was not analysed, and is kept for `opscope analyse`: {error}")
            return
        # After a warning, CANN's files may be needed to find the cause or to analyse again.
        config = recording.options.ascend
        if config and config._data_simplification and not results._core.warnings():
            ascend.simplify(folder)

    _run(analyse, async_mode)


@dataclass(frozen=True)
class AscendHandler(Handler):
    analyse_flag: bool

    def __call__(self, profiler: Any) -> None:
        if not hasattr(profiler, "_latest_recording"):
            raise TypeError(f"this handler is for opscope's profilers, and not {type(profiler)}")
        if recording := profiler._latest_recording:
            # A function of the user's may have called this one, which nobody knew at the start.
            if recording.folder and recording.folder.parent != self.folder:
                recording.keep_in(new_capture_folder(self.folder, self.worker, is_ascend=True))
            profiler.trace_path = recording.folder
            if self.analyse_flag:
                analyse_recording(recording, self.async_mode)
