"""A cycle is one stretch of recording: a window on the host's capture, and a device's collector."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .. import _core
from .._files import move_folder
from .._problems import warn, warn_once
from .._results.profile import Profile
from . import ascend_folder, distributed
from .ascend_config import table_bits
from .collectors.device_recording import DeviceRecording
from .collectors.npu_recording import NpuRecording
from .collectors.owner import finish_handed_over
from .options import Options
from .session import Capture, Window, session

_Source = tuple[bytes, int, int]


@contextlib.contextmanager
def _warning_of(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warn(f"{what}: {error}")


class Cycle:
    """Making one prepares it. Then it is either discarded, or started and stopped."""

    def __init__(self, options: Options, capture: Capture) -> None:
        self.options = options
        self.metadata: dict[str, str] = {}
        self.is_recording = False
        self._own = capture  # the host is recorded elsewhere if another profile is running
        self._window: Window | None = None
        self._failure = ""
        self._pid = os.getpid()
        self._start_info: dict[str, Any] = {}
        self._made_folder = options.ascend is not None and not capture.folder.exists()
        if self._made_folder:
            with _warning_of("the capture's folder was not made"):
                capture.folder.mkdir(0o750, parents=True, exist_ok=True)
        self._device: DeviceRecording | None = None
        accelerator = options.activities.accelerator
        if options.collector and accelerator and accelerator.platform == "npu":
            self._device = NpuRecording(options, capture.folder, self._write_start_info)
        elif options.collector:
            self._device = DeviceRecording(options, capture.folder)

    @property
    def folder(self) -> Path | None:
        if self.options.ascend:
            return self._own.folder
        return self._window.capture.folder if self._window else None

    @property
    def records(self) -> Path | None:
        """The folder of the processes' capture files."""
        return self._window.capture.records if self._window else None

    @property
    def has_own_capture(self) -> bool:
        return self._window is not None and self._window.capture is self._own

    def add_metadata(self, key: str, value: str) -> None:
        self.metadata[key] = value
        # An inner profiler's metadata would otherwise show in the outer one's results.
        if self.is_recording and self.has_own_capture:
            _core.record_metadata(key, value)

    def _record_run(self) -> None:
        options, accelerator = self.options, self.options.activities.accelerator
        platform = accelerator.platform if accelerator else ""
        distributed.record_run(
            "npu" if options.is_for_npu_memory else platform,
            options.activities.wants_device,
            options.level,
            table_bits(options.ascend.export_type if options.ascend else ()),
            options.shortest_collection_ns,
        )

    def _write_info(self) -> None:
        if self.options.ascend and self._own.folder.is_dir():
            with _warning_of("profiler_info.json was not written"):
                ascend_folder.write_info(self._own.folder, self.options, self._start_info)

    def _write_start_info(self) -> None:
        own_clocks = self._device.start_info if self._device else None
        self._start_info = own_clocks or ascend_folder.plain_start_info()
        self._write_info()  # for the reader of a job that dies

    def start(self) -> None:
        self.is_recording = True
        if self._device:
            self._device.start()  # first, as it is slow
        self._write_start_info()
        try:
            self._window = session.open_window(self.options.wishes(), self._own)
        except (OSError, MemoryError) as error:
            self._failure = f"nothing was recorded: {getattr(error, 'strerror', error)}"
            warn(self._failure)
            return
        self._record_run()
        if self._device:
            self._device.attach(self._window.capture.records, _core.record_size_limit())
            accelerator = self.options.activities.accelerator
            versions = accelerator.versions() if accelerator else {}
            self.add_metadata("collector", json.dumps({"name": self.options.collector} | versions))

    def end_step(self) -> None:
        if self._device:
            self._device.end_step()

    def stop(self) -> None:
        with contextlib.ExitStack() as steps:  # the last runs first, and Ctrl-C skips none
            steps.callback(self._close)
            if self._device:
                steps.callback(self._stop_device, self._device)
                self._device.synchronize()
            if self._window:
                self._record_run()  # the profile ends here, and the job may have its rank by now

    def _stop_device(self, device: DeviceRecording) -> None:
        # The capture stays open for the collector's last records, or for its failure.
        if self._window:
            session.pause_window(self._window, True)
        device.stop()

    def _close(self) -> None:
        if self._window:
            session.close_window(self._window)
        if not self.has_own_capture:
            self._own.note_complete()
        self.is_recording = False
        self._write_info()

    def write_ascend_metadata(self, entries: dict[str, Any], trace_id: Any) -> None:
        if self.options.ascend and self._own.folder.is_dir():
            with _warning_of("profiler_metadata.json is incomplete"):
                ascend_folder.write_metadata(self._own.folder, self.options, entries, trace_id)

    def discard(self) -> None:
        if self._device:
            self._device.stop()
        if self._made_folder:
            shutil.rmtree(self._own.folder, ignore_errors=True)

    def toggle(self, is_on: bool, host: bool, device: bool) -> None:
        if self._window and host:
            session.pause_window(self._window, not is_on)
        if self._device and self._pid == os.getpid():  # a forked child has no collector's threads
            self._device.pause(not is_on, host, device)

    def keep_in(self, folder: Path) -> None:
        """Moves a finished capture, whose place was not known at the start, to that new folder."""
        if self.options.ascend and not self.is_recording and not session.is_writing(self._own):
            folder.parent.mkdir(parents=True, exist_ok=True)
            move_folder(self._own.folder, folder)
            self._own.folder, self._own.is_temporary = folder, False

    def _sources(self) -> list[_Source]:
        window = self._window
        if window and not self._failure and not any(window.capture.records.glob("*.opscope")):
            # Jobs clear their log folders, often from one rank while the others already record.
            folder = window.capture.folder
            self._failure = f"the capture {folder} was removed, and its events are lost"
            warn(self._failure)
        if not window or self._failure:
            return []
        if self.is_recording and self._device:
            self._device.flush()
        moments = window.opened, window.closed or _core.record_moment()
        _core.record_flush()
        own = os.fsencode(self._own.folder)
        # CANN's raw data cannot be read while it is being written.
        is_complete = self.options.ascend is not None and not self.is_recording
        if is_complete and self.has_own_capture:
            return [(own, *moments)]
        host = os.fsencode(window.capture.records), *moments
        has_raw_data = is_complete and any(self._own.folder.glob("PROF_*"))
        return [host, (own, 0, 0)] if has_raw_data else [host]

    def read(self, earlier: Sequence[Cycle] = (), notes: Sequence[str] = ()) -> Profile:
        """The results of the earlier cycles and this one; so far, if it is still recording."""
        finish_handed_over()
        cycles = [*earlier, self]
        sources = tuple(source for cycle in cycles for source in cycle._sources())
        # A child that is just creating its file must not cost the parent its results.
        core = _core.Profile(sources, tuple(self.metadata.items()), True)
        problems = [*(cycle._failure for cycle in cycles if cycle._failure), *core.warnings()]
        results = Profile(core, [*notes, *(f"Warning: {problem}" for problem in problems)])
        if self._device and not self.is_recording:
            for problem in core.warnings():
                warn_once(problem)
            accelerator = self.options.activities.accelerator
            count = results.health["launches_without_kernels"]
            if accelerator and count and not results.health["device_problems"]:  # which say why
                warn_once(
                    f"{count} launch(es) have no kernel: the {self.options.collector} collector "
                    f"lost them ({accelerator.describe_versions()}); run `opscope doctor`"
                )
        return results


def empty_results() -> Profile:
    return Profile(_core.Profile((), (), False))
