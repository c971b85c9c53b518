"""One stretch of recording: a window on the host's capture, and a device's collector."""

import array
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .. import _core
from .._paths import move_folder
from .._problems import say_many, warn, warn_once, warning_of
from .._results.profile import Profile
from . import distributed, graphs, vendor_npu
from .ascend_config import table_bits
from .children import ChildConfig
from .collectors.device_recording import DeviceRecording, NpuRecording
from .collectors.worker import finish_handed_over
from .options import Options
from .removal import remove_capture
from .session import Capture, Window, session
from .side_files import AscendDescription
from .transitions import Action, State, complete


class _Pauses:
    """When an activity was paused. A profiler beside this one may have recorded it meanwhile."""

    def __init__(self) -> None:
        self._moments: list[int] = []  # those of pauses and resumptions, by turns

    def note(self, is_on: bool) -> None:
        if is_on == bool(len(self._moments) % 2):
            self._moments.append(_core.record_moment())

    def packed(self, end: int) -> bytes:
        """As an array of struct opscope_pause."""
        return array.array("Q", self._moments + [end] * (len(self._moments) % 2)).tobytes()


class Recording:
    """Its owner runs one transition at a time, and calls `stop` after one that raised."""

    def __init__(self, options: Options, capture: Capture) -> None:
        self.state = State.IDLE
        self.options = options
        self.metadata: dict[str, str] = {}
        self.failure = ""
        self.window = Window(capture, options.record_config())
        self.device: DeviceRecording | None = None
        self.modules: dict[str, Callable[[], Any]] = {}  # weakly, by the names of their calls
        self._host_pauses, self._device_pauses = _Pauses(), _Pauses()
        self._own = capture  # the host is recorded elsewhere if another profile is running
        self._releases: list[Action] = []
        self._description = AscendDescription(capture.folder, options)

    @property
    def folder(self) -> Path | None:
        if self.options.ascend:
            return self._own.folder
        return None if self.window.failure else self.window.capture.folder

    @property
    def has_own_capture(self) -> bool:
        return self.window.capture is self._own and not self.window.failure

    def acquire(self, action: Action, release: Action) -> None:
        """The stop calls `release`, the latest first. It must bear being called twice, or alone."""
        self._releases.append(release)
        action()

    def prepare(self) -> None:
        options, folder = self.options, self._own.folder
        if not folder.exists():
            self._releases.append(self._remove_if_unused)
        if options.ascend:
            with warning_of("the capture's folder was not made"):
                folder.mkdir(self._own.mode, parents=True, exist_ok=True)
        if options.ascend or options.platform == "npu":
            vendor_npu.warn_of_unknown_version()
            key = id(self)
            self.acquire(lambda: vendor_npu.hold(key), lambda: vendor_npu.release(key))
        if options.collector:
            is_npu = options.platform == "npu"
            self.device = (NpuRecording if is_npu else DeviceRecording)(options, folder)
            self.acquire(self.device.prepare, self.device.stop)
        self.state = State.PREPARED

    def start(
        self, metadata: dict[str, str], ascend_entries: dict[str, Any], children: ChildConfig | None
    ) -> None:
        """The stop takes what is in `ascend_entries` by then, for profiler_metadata.json."""
        self._children = children
        if self.device:
            self.device.start(self._description.note_start)  # first, as it is slow
        if self.options.ascend:
            self._releases.append(lambda: self._write_ascend_metadata(ascend_entries))
            self.acquire(self._description.note_start, self._description.write_info)
        self.acquire(lambda: session.open(self.window), self._close_window)
        if self.window.failure:
            self.failure = f"nothing was recorded: {self.window.failure}"
            warn(self.failure)
        else:
            self._releases += self._copy_host_events, self._stop_device, self.describe_job
            self._releases.append(self._keep_modules)
            # The profile ends with the second call, and the job may have its rank by then.
            self.acquire(self._record_run, self._record_run)
        if self.device and not self.failure:
            self.device.attach(self.window.capture.records, _core.record_size_limit())
            self.acquire(lambda: graphs.watch_replays(self), lambda: graphs.ignore_replays(self))
            accelerator = self.options.activities.accelerator
            versions = accelerator.versions() if accelerator else {}
            self.add_metadata("collector", json.dumps({"name": self.options.collector} | versions))
        for key, value in metadata.items():
            self.add_metadata(key, value)
        if children:
            self.acquire(lambda: self._announce(True), lambda: self._announce(False))
        self.state = State.ACTIVE

    def stop(self) -> None:
        """From any state. Ctrl-C ends the wait for the device, and skips nothing else."""

        def wait_and_release() -> None:
            if self.device and self.state is State.ACTIVE:
                self.device.synchronize()
            self._release()

        if self.state is not State.DONE:
            complete(wait_and_release, self._release)

    def _release(self) -> None:
        while self._releases:
            try:
                self._releases[-1]()
            except Exception as error:
                warn(f"a part of the profiler's stop failed: {error}")
            self._releases.pop()
        self.state = State.DONE

    def _keep_modules(self) -> None:
        """The tracer forgets them when it stops."""
        self.modules |= _core.called_modules()

    def _stop_device(self) -> None:
        """The capture stays open for the collector's last records, or for its failure."""
        if self.device:
            session.change(self.window, self.window.config, is_paused=True)
            self.device.stop()

    def _copy_host_events(self) -> None:
        """An Ascend folder is analysed later, and so needs its part of another's capture."""
        is_apart = self._own.is_ascend and not self.has_own_capture
        if is_apart and self.state is State.ACTIVE and not self._children:
            self._own.records.mkdir(exist_ok=True)
            path = os.fsencode(self._own.records / f"{os.getpid()}.opscope")
            _core.ring_save(path, self.window.opened, _core.record_moment())

    def _close_window(self) -> None:
        session.close(self.window)
        if not self.has_own_capture:
            self._own.note_complete()

    def _remove_if_unused(self) -> None:
        if self.state is not State.ACTIVE and not session.is_writing(self._own):
            remove_capture(self._own.folder)

    def _announce(self, is_on: bool) -> None:
        if self._children:
            is_on = is_on and not self.failure
            self._children.announce(self.window.capture.records if is_on else None)

    def toggle(self, is_on: bool, names: set[str]) -> None:
        """Pauses or resumes the activities that have those names."""
        accelerator = self.options.activities.accelerator
        has_device = accelerator is not None and bool(names & accelerator.names)
        if has_device or ("cpu" in names and not accelerator):
            self._device_pauses.note(is_on)
        if "cpu" in names:
            self._keep_modules()
            self._host_pauses.note(is_on)
            session.change(self.window, self.window.config, is_paused=not is_on)
            self._announce(is_on)
        if self.device:
            self.device.pause(not is_on, "cpu" in names, has_device)

    # What describes it

    def add_metadata(self, key: str, value: str) -> None:
        self.metadata[key] = value
        # An inner profiler's metadata would otherwise show in the outer one's results.
        if self.has_own_capture and not self.window.closed:
            _core.record_metadata(key, value)

    def describe_job(self) -> None:
        """The process groups may have been made since the start."""
        if "pg_config" not in self.metadata.get("distributedInfo", ""):
            for key, value in distributed.metadata().items():
                self.add_metadata(key, value)

    def _record_run(self) -> None:
        options = self.options
        distributed.record_run(
            "npu" if options.is_for_npu_memory else options.platform,
            options.activities.wants_device,
            options.level,
            table_bits(options.ascend.export_type if options.ascend else ()),
            options.shortest_collection_ns,
        )

    def _write_ascend_metadata(self, entries: dict[str, Any]) -> None:
        if self.state is State.ACTIVE:
            self._description.write_metadata(self.metadata, entries)

    # Its files

    def keep_in(self, folder: Path) -> None:
        """Moves a finished capture, whose place was not known at the start, to that new folder."""
        if self.options.ascend and self.state is State.DONE and not session.is_writing(self._own):
            folder.parent.mkdir(parents=True, exist_ok=True)
            move_folder(self._own.folder, folder)
            self._own.folder, self._own.is_temporary = folder, False

    def _sources(self) -> list[tuple[bytes, int, int]]:
        """What to read for its results so far: paths, each with its first and last moment."""
        window, is_done = self.window, self.state is State.DONE
        if not self.failure and not any(window.capture.records.glob("*.opscope")):
            # Jobs clear their log folders, often from one rank while the others already record.
            folder = window.capture.folder
            self.failure = f"the capture {folder} was removed, and its events are lost"
            warn(self.failure)
        if self.failure:
            return []
        if self.device:
            self.device.flush()
        moments = window.opened, window.closed or _core.record_moment()
        _core.record_flush()
        own = os.fsencode(self._own.folder)
        # CANN's raw data cannot be read while it is being written.
        is_complete = self.options.ascend is not None and is_done
        has_raw_data = is_complete and any(self._own.folder.glob("PROF_*"))
        has_copy = has_raw_data and any(self._own.records.glob("*.opscope"))
        if is_complete and (self.has_own_capture or has_copy):
            return [(own, *moments)]
        host = os.fsencode(window.capture.records), *moments
        return [host, (own, 0, 0)] if has_raw_data else [host]

    def read(self, earlier: Sequence["Recording"] = (), notes: Sequence[str] = ()) -> Profile:
        """The results of the earlier recordings and this one; so far, if it is active."""
        finish_handed_over()
        recordings = [*earlier, self]
        sources = tuple(source for each in recordings for source in each._sources())
        now = _core.record_moment()
        shared = [(each, each.window.closed or now) for each in recordings if each.window.is_shared]
        host = b"".join(each._host_pauses.packed(end) for each, end in shared)
        device = b"".join(each._device_pauses.packed(end) for each, end in shared)
        # A child that is just creating its file must not cost the parent its results.
        core = _core.Profile(
            sources, tuple(self.metadata.items()), True, None, b"", 0, 0, host, device
        )
        problems = [*(each.failure for each in recordings if each.failure), *core.warnings()]
        results = Profile(core, [*notes, *(f"Warning: {problem}" for problem in problems)])
        if self.device and self.state is State.DONE:
            for problem in core.warnings():
                warn_once(problem)
            accelerator = self.options.activities.accelerator
            count = results.health["launches_without_kernels"]
            if accelerator and count and not results.health["device_problems"]:  # which say why
                warn_once(
                    f"{say_many(count, 'launch has', 'launches have')} no kernel: the "
                    f"{self.options.collector} collector lost records "
                    f"({accelerator.describe_versions()}); run `opscope doctor`"
                )
        return results
