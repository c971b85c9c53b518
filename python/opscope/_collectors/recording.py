"""One cycle's use of a collector. Whatever goes wrong here is reported, and never raised."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import fcntl
import os
import socket
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from .. import _core, _marks
from .._options import Options
from .._paths import cache_folder, plain_name
from .._problems import warn_once
from . import COLLECTORS
from .base import Collector, CollectorError
from .owner import finish_handed_over

_choosing = threading.Lock()
_holder: DeviceRecording | None = None  # vendors allow one collector in a process
_is_inherited = False  # the parent of this process had one


def is_under_msprof() -> bool:
    return any(os.environ.get(name) for name in ("PROFILER_SAMPLECONFIG", "PROFILING_MODE"))


def _physical_npu(device: int) -> str:
    visible = os.environ.get("ASCEND_RT_VISIBLE_DEVICES", "").replace(" ", "").split(",")
    return visible[device] if device < len(visible) and visible[device].isdecimal() else str(device)


class DeviceRecording:
    def __init__(self, options: Options, folder: Path) -> None:
        self.problems: list[str] = []
        self._options = options
        self._collector: Collector | None = None
        self._records: Path | None = None
        self._is_started = False
        self._claim: IO[str] | None = None
        self._lock = threading.RLock()  # a vendor's profiler may claim the device on any thread
        with self._reporting("did not start"):
            self._prepare(folder)
        if not self._collector and options.vendor_records_host and options.activities.accelerator:
            host = dataclasses.replace(options.activities, accelerator=None)
            self._options = dataclasses.replace(options, activities=host, collector="kineto")
            with self._reporting("did not start"):
                self._prepare(folder)

    @property
    def start_info(self) -> dict[str, Any]:
        return self._collector.start_info if self._collector else {}

    def _report(self, sentence: str) -> None:
        self.problems.append(sentence)
        warn_once(sentence)
        if self._records:
            _core.record_problem(sentence)

    @contextlib.contextmanager
    def _reporting(self, outcome: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) and error.strerror:
                cause = error.strerror
            elif isinstance(error, CollectorError):
                cause = str(error)
            else:
                cause = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
            name = self._options.collector
            is_host_lost = self._options.vendor_records_host and (
                self._collector or not self._options.activities.accelerator
            )
            lost = "operators are" if is_host_lost else "device activity is"
            self._report(f"{lost} missing, as the {name} collector {outcome}: {cause}")

    def _prepare(self, folder: Path) -> None:
        global _holder
        finish_handed_over()
        accelerator = self._options.activities.accelerator
        is_npu = accelerator is not None and accelerator.platform == "npu"
        if is_npu and is_under_msprof():
            raise CollectorError("msprof runs this program and has the device; see its results")
        if accelerator and (_is_inherited or accelerator.is_in_bad_fork()):
            raise CollectorError(
                "this process was forked while its parent used the device; start it with the "
                "spawn method"
            )
        if accelerator and (mismatch := accelerator.mismatch()):
            warn_once(mismatch)
        assert self._options.collector
        collector = COLLECTORS[self._options.collector](self._options, folder)
        with _choosing:
            if _holder:
                taken = "the device" if accelerator else "PyTorch's profiler"
                raise CollectorError(f"another profile in this process has {taken}; stop it")
            if collector.rival.is_active:
                raise CollectorError(f"{collector.rival.name} is running; stop it first")
            collector.prepare()
            _holder, self._collector = self, collector
            collector.rival.on_claim = self._give_way
        # The last to be registered runs first, before the vendor's handler shuts the device down.
        atexit.unregister(_stop_at_exit)
        atexit.register(_stop_at_exit)
        if accelerator and is_npu:
            self._claim_npu(accelerator.current_device() or 0)

    def _give_way(self) -> None:
        if _holder is not self or self._collector is None:
            return
        self.synchronize()
        self.stop()
        with self._reporting("was stopped early"):
            raise CollectorError(
                f"{self._collector.rival.name} was started; call opscope.install(), or use one "
                "profiler at a time"
            )

    def _claim_npu(self, device: int) -> None:
        """Two processes that profile one NPU both lose data, and CANN tells neither.

        The second goes on, since containers may use one number for different devices.
        """
        number = _physical_npu(device)
        with contextlib.suppress(OSError):
            path = cache_folder() / f"{plain_name(socket.gethostname())}-npu{number}.lock"
            self._claim = claim = open(path, "a+")  # noqa: SIM115
            try:
                fcntl.lockf(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                claim.seek(0)
                self._report(
                    f"device activity may be missing, as process {claim.read().strip()} also "
                    f"profiles NPU {number}; profile one process at a time on each device"
                )
            else:
                claim.truncate(0)
                print(os.getpid(), file=claim, flush=True)

    def synchronize(self) -> None:
        accelerator = self._options.activities.accelerator
        if accelerator and _holder is self:
            with self._reporting("could not wait for the device"):
                accelerator.synchronize()

    def start(self) -> None:
        with self._lock:
            if self._collector is None or _holder is not self:
                return
            self.synchronize()  # or kernels would come whose launches were not seen
            with self._reporting("did not start"):
                self._collector.start()
                self._is_started = True
                _marks.use_tool(self._collector.mark_tool)
            if not self._is_started:
                self.stop()

    def attach(self, records: Path) -> None:
        """Call it once the host is being recorded, into that folder."""
        self._records = records
        for sentence in self.problems:
            _core.record_problem(sentence)
        if self._collector and self._is_started and self._collector.companion:
            _core.record_companion(self._collector.companion)

    def pause(self, paused: bool, host: bool, device: bool) -> None:
        with self._lock, self._reporting("failed"):
            if not (self._collector and self._is_started):
                return
            if device:
                self.synchronize()
                self._collector.pause(paused)
            if host and self._options.vendor_records_host:
                self._collector.pause_host(paused)

    def flush(self) -> None:
        if self._collector and self._is_started and _holder is self:
            with self._lock, self._reporting("failed"):
                self._collector.flush()

    def stop(self) -> None:
        global _holder
        with self._lock:
            if self._collector is None or _holder is not self:
                return
            _marks.use_tool(None)
            try:
                with self._reporting("failed at the stop"):
                    self._collector.stop(self._records if self._is_started else None)
            finally:
                self._collector.rival.on_claim = None
                _holder, self._is_started = None, False
                if self._claim:
                    self._claim.close()


def _stop_at_exit() -> None:
    if holder := _holder:
        holder.synchronize()
        holder.stop()


def _forget_after_fork() -> None:
    global _holder, _choosing, _is_inherited
    _is_inherited = _is_inherited or _holder is not None
    _holder, _choosing = None, threading.Lock()
    _marks.use_tool(None)


os.register_at_fork(after_in_child=_forget_after_fork)
