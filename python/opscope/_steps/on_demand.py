"""Captures that are asked for while the job runs, through files in a folder.

A watcher reads the files and queues the requests. The job's own thread starts and stops
the profilers at its steps, and does nothing else while there is no request.
"""

import collections
import contextlib
import dataclasses
import itertools
import logging
import math
import os
import re
import socket
import threading
import time
import zlib
from pathlib import Path

from .. import _paths
from .._problems import say_many, warn, warn_once, warning_of
from .._record import distributed, watcher
from .._record.session import Capture, session
from .._record.transitions import Action
from . import control
from .callbacks import Schedule
from .control import AT_ONCE, ControlError, Document, Request, WatchedFile
from .profiler import Profiler

_TRIGGER_FILE = "opscope_trigger.json"  # src/cli/trigger.c writes it, and reads the answers
_SEEN_PREFIX = ".opscope-seen-"  # with a trigger's id: a job will answer once it has steps

_log = logging.getLogger("opscope")
# A flight recorder and dynamic_profile may watch the same folder.
_taken_triggers: dict[str, object] = {}


def _id_of(trigger: Document) -> str | None:
    name = str(trigger.members.get("id"))
    return name if re.fullmatch(r"[0-9a-f-]{1,64}", name) else None


def _check_folder(request: Request) -> None:
    try:
        _paths.ensure_writable(request.handler.folder)
    except OSError as error:
        raise ControlError(error.strerror) from None


class _PrivateProfiler(Profiler):
    _has_ascend_rules = True

    def _new_capture(self, is_ascend: bool) -> Capture:
        return dataclasses.replace(super()._new_capture(is_ascend), mode=0o700)


class OnDemand:
    def __init__(self, folder: Path, follows_config: bool, *other_looks: Action) -> None:
        self._folder = folder
        self.config_path = folder / control.CONFIG_NAME
        self._config = WatchedFile(self.config_path) if follows_config else None
        self._trigger = WatchedFile(folder / _TRIGGER_FILE, takes_present=True)
        self._waiting: Document | None = None  # a trigger, until the job's steps can serve it
        self._sign: Path | None = None  # tells `opscope trigger` that it has been seen
        self._timer: threading.Timer | None = None  # of a capture by time
        self._job = distributed.job_id()
        self._lock = threading.RLock()
        self._queue: list[Request] = []
        self.profiler: Profiler | None = None
        self._steps_left = 0
        self._step_count = 0
        self._progress: collections.deque[tuple[float, int]] = collections.deque(maxlen=9)
        self.step_number = 0
        self.watcher = watcher.Watcher("opscope watch", self.poll, *other_looks)
        self._take_early_trigger()

    def _take_early_trigger(self) -> None:
        """One that has an answer was for an earlier job."""
        with contextlib.suppress(OSError):
            trigger = self._trigger.take_change()
            name = _id_of(trigger) if trigger else None
            if name and not any(self._folder.glob(f"opscope_answer_{name}_*.json")):
                self._waiting = trigger

    # On the job's thread

    def step(self) -> None:
        self._step_count += 1
        if self._waiting and self._step_count == 1:  # by the next look, its steps may be past
            self._serve_waiting()
        self.step_number += 1
        if self.profiler or self._queue:
            with self._lock:
                self._advance()

    def _advance(self) -> None:
        if self.profiler and self._timer:
            with warning_of("a step of the capture failed"):
                self.profiler.step()  # where its device's records may be moved
            return
        if self.profiler:
            self._steps_left -= 1
            if self._steps_left > 0:
                with warning_of("a step of the capture failed"):
                    self.profiler.step()
                return
            self._stop()
        for request in self._queue[:]:
            if (start := request.start_step) > self.step_number:
                continue
            self._queue.remove(request)
            if is_late := start not in (AT_ONCE, self.step_number):
                outcome = "starts now" if request.may_be_late else "is dropped; set a later one"
                warn(
                    f"the job is at step {self.step_number}, so the capture from {start} {outcome}"
                )
            if request.may_be_late or not is_late:
                self.start(request)
            if self.profiler:
                return

    def start(self, request: Request) -> None:
        folder = request.handler.folder
        with self._lock, warning_of("the capture is not started"):
            if self.profiler:
                warn("a capture is running, so no other is started")
                return
            if session.has_profiler:  # its events would go into that one's folder
                if not request.has_waited:
                    warn("the capture waits for the stop of another profiler, which is recording")
                request.start_step, request.has_waited = AT_ONCE, True
                self._queue.append(request)
                return
            profiler = _PrivateProfiler(
                schedule=Schedule(0, request.active, request.warmup, repeat=1),
                on_trace_ready=request.handler,
                **request.options,
            )
            profiler._step_num_offset = self.step_number
            profiler._step_mark_prefix = "step " if self._config else None  # as torch_npu's
            profiler._ascend_metadata |= request.metadata
            profiler.start()  # if an interrupt then loses it, its finaliser stops it
            self.profiler, self._steps_left = profiler, request.warmup + request.active
            _log.info("a capture into %s starts at step %d", folder, self.step_number)

    def close(self) -> None:
        self.watcher.close()
        self._remove_sign()
        with self._lock:
            if self._timer:
                self._timer.cancel()
            self._timer = None
        self._stop()

    def _stop(self) -> None:
        with self._lock:
            if (profiler := self.profiler) is None:
                return
            if self._steps_left > 1:
                early = say_many(self._steps_left - 1, "step", "steps")
                warn(f"the capture ends {early} early, as the job does")
            with warning_of("the capture's stop failed"):
                profiler.stop()
            self.profiler = None
            _log.info("the capture %s ends at step %d", profiler.capture_path, self.step_number)

    # On the watcher's thread

    def poll(self) -> None:
        try:
            if self._config and (document := self._config.take_change()):
                self._take_config(document)
            # A process that makes no steps, such as a loader's worker, must not speak for the job.
            if self._step_count:
                self._note_progress()
            self._waiting = self._trigger.take_change() or self._waiting
        except ControlError as error:
            warn(str(error))
        except Exception as error:
            warn_once(f"a request in {self._folder} is ignored: {error}")
        if self._waiting:
            self._serve_waiting(needs_pace=True)

    def _serve_waiting(self, needs_pace: bool = False) -> None:
        """Also on the job's thread, at its first step."""
        with warning_of(f"a request in {self._folder} is ignored", warn_once):
            with self._lock:
                trigger = self._waiting
                if trigger is None:
                    return
                needs_pace &= trigger.members.get("start_step", AT_ONCE) == AT_ONCE
                has_steps = len(self._progress) > 1 if needs_pace else self._step_count > 0
                is_due = has_steps or "duration_ns" in trigger.members
                self._waiting = None if is_due else trigger
            if not trigger.path.exists():  # it is withdrawn
                self._waiting = None
            elif is_due:
                self._take_trigger(trigger)
            elif (name := _id_of(trigger)) and not (self._sign and name in self._sign.name):
                self._remove_sign()
                self._sign = self._folder / f"{_SEEN_PREFIX}{name}"
                self._sign.touch(0o600)
            if not self._waiting:
                self._remove_sign()

    def _remove_sign(self) -> None:
        sign, self._sign = self._sign, None
        if sign:
            with contextlib.suppress(OSError):
                sign.unlink()

    def _note_progress(self) -> None:
        """Polls may be milliseconds apart, and one step between those says nothing of the pace."""
        now = time.monotonic()
        if not self._progress or now - self._progress[-1][0] >= watcher.POLL_SECONDS:
            self._progress.append((now, self._step_count))

    def _take_config(self, document: Document) -> None:
        request = control.parse_request(document)
        with self._lock:
            self._queue = [each for each in self._queue if each.is_from_trigger]
            if request.ranks is None or distributed.rank() in request.ranks:
                self._queue.append(request)

    def _triggered_request(self, trigger: Document) -> Request:
        """The config, if there is one, says what the trigger does not."""
        base = Document(self.config_path, "", {})
        if os.path.lexists(self.config_path):
            base = control.read(self.config_path)
        members = base.members | {"warmup": 0, "is_rank": False} | trigger.members
        del members["id"]
        members.pop("duration_ns", None)
        if members.get("prof_dir") in (None, control.TEMPLATE["prof_dir"]):
            members["prof_dir"] = os.fspath(self._folder)
        return control.parse_request(dataclasses.replace(base, members=members))

    def _answer_path(self, name: str) -> Path:
        """The ranks of a job share one. A lone process may have no launcher to name its job."""
        job = f"{zlib.crc32(self._job.encode()):08x}"
        if (distributed.world_size() or 1) == 1:
            job += f"_{zlib.crc32(os.fsencode(socket.gethostname())):08x}_{os.getpid()}"
        return self._folder / f"opscope_answer_{name}_{job}.json"

    def _take_trigger(self, trigger: Document) -> None:
        name, duration = _id_of(trigger), trigger.members.get("duration_ns")
        if not name:
            raise ControlError(f"{trigger.path} has no valid id; let `opscope trigger` write it")
        if _taken_triggers.setdefault(name, self) is not self:
            return
        answer = self._answer_path(name)
        try:
            request = self._triggered_request(trigger)
            if request.ranks is not None and (distributed.rank() or 0) not in request.ranks:
                return
            if duration is not None:
                self._plan_timed(request, duration, answer)
                return
            start = self._choose_start(request)
        except ControlError as error:
            control.create(answer, {"refusal": str(error)})
            return
        # The first rank to answer chooses the steps for all.
        choice: dict[str, object] = {"start_step": start, "folder": str(request.handler.folder)}
        waits = {"waits": True} if session.has_profiler and not self.profiler else {}
        if not control.create(answer, choice | waits):
            start = control.read(answer).members.get("start_step", AT_ONCE - 1)
        if type(start) is int and start >= 0:
            request.may_be_late, request.is_from_trigger = request.start_step == AT_ONCE, True
            request.start_step = start
            with self._lock:
                self._queue.append(request)

    def _steps_in(self, seconds: float) -> int:
        """At the fastest pace of late."""
        pairs = itertools.pairwise(self._progress.copy())
        return math.ceil(
            seconds * max(((b[1] - a[1]) / (b[0] - a[0]) for a, b in pairs), default=0)
        )

    def _choose_start(self, request: Request) -> int:
        with self._lock:
            now = self.step_number
            taken = [(each.start_step, each.end_step) for each in self._queue]
            taken.append((0, now + (max(self._steps_left, 1) if self.profiler else 1)))
        start = request.start_step
        if start == AT_ONCE and (distributed.world_size() or 1) > 1:
            start = now + 2 + self._steps_in(2.5 * watcher.POLL_SECONDS)  # until all have looked
        elif start == AT_ONCE:
            start = now + 1 + self._steps_in(0.25)
        for first, end in sorted(taken):
            if first < start + request.active and start < end:
                start = end
        if request.start_step not in (AT_ONCE, start):
            raise ControlError(
                f"it is at step {now}, and step {start} is the next at which that capture can start"
            )
        _check_folder(request)
        return start

    # Captures by time, on threads of their own

    def _plan_timed(self, request: Request, duration_ns: object, answer: Path) -> None:
        if type(duration_ns) is not int or duration_ns <= 0:
            raise ControlError("the request has no valid duration; let `opscope trigger` write it")
        if self._timer or self._queue or session.has_profiler:
            raise ControlError("another capture is running or due; ask again after it")
        _check_folder(request)
        # The first rank to answer chooses a moment by which all have looked.
        longest = 1.5 * watcher.POLL_SECONDS * ((distributed.world_size() or 1) > 1)
        choice = {"start_step": AT_ONCE, "folder": str(request.handler.folder)}
        control.create(answer, choice | {"start_time": time.time() + longest})
        moment = control.read(answer).members.get("start_time", 0)
        seconds = min(duration_ns / 1e9, threading.TIMEOUT_MAX)
        self._after(min(moment - time.time(), longest), lambda: self._start_timed(request, seconds))

    def _after(self, seconds: float, action: Action) -> None:
        def act() -> None:
            with self._lock, warning_of("the capture by time failed"):
                if self._timer is timer:
                    self._timer = None
                    action()

        timer = threading.Timer(seconds, act)
        timer.name, timer.daemon = "opscope timer", True
        with self._lock:
            timer.start()
            self._timer = timer

    def _start_timed(self, request: Request, seconds: float) -> None:
        if session.has_profiler:
            warn("the capture by time is dropped, as another profiler has started")
            return
        profiler = _PrivateProfiler(on_trace_ready=request.handler, **request.options)
        profiler._ascend_metadata |= request.metadata
        profiler.start()
        self.profiler, self._steps_left = profiler, 0
        self._after(seconds, self._stop)
