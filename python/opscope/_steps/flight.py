"""opscope.flight_recorder: a recording that can be left on."""

from __future__ import annotations

import atexit
import errno
import functools
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from .. import _core, _paths
from .._paths import StrPath
from .._problems import warn, warn_once
from .._record import accelerators, distributed
from .._record import bridge as _bridge
from .._record.bridge import Feature
from .._record.bridge_build import BuildError
from .._record.options import check_stack, host_wishes
from .._record.ranges import record_function
from .._record.session import Capture, Domains, Window, Wishes, session
from .._record.tracing import Detail
from . import flight_leftovers
from .flight_saves import Pace, RateLimit, Saves
from .on_demand import OnDemand
from .watcher import Watcher

_Self = TypeVar("_Self", bound="flight_recorder")
DEFAULT_RING_BYTES = 16 << 20
_LEAST_RING_BYTES = 1 << 20
_LONGEST_MESSAGE = 2000

_running: flight_recorder | None = None


def _check_number(name: str, value: object, least: float, kind: Any = int | float) -> None:
    if isinstance(value, bool) or not isinstance(value, kind) or not value >= least:
        wanted = "an integer" if kind is int else "a number"
        raise ValueError(f"{name} is {wanted} from {least}, and not {value!r}")


def _facts_of(error: BaseException) -> dict[str, Any]:
    try:
        message = str(error)[:_LONGEST_MESSAGE]
    except Exception:
        message = ""
    is_memory = isinstance(error, MemoryError) or any(
        sign in f"{type(error).__name__} {message}"
        for sign in ("OutOfMemory", "out of memory", "can't allocate memory")
    )
    reason = "out_of_memory" if is_memory else "exception"
    return {"reason": reason, "exception": f"{type(error).__name__}: {message}"}


def _is_mapped(ring: Path) -> bool:
    try:
        return os.fsencode(f"/{ring.name}/") in Path("/proc/self/maps").read_bytes()
    except OSError:
        return False


def report_uncaught(error: BaseException | None) -> None:
    if _running and error is not None:
        _running._save_failure(error)


@functools.cache
def _watch_exceptions() -> None:
    """The hooks stay for good, since others may be chained to them."""
    of_main, of_threads = sys.excepthook, threading.excepthook

    def in_main(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        report_uncaught(error)
        of_main(kind, error, traceback)

    def in_thread(arguments: threading.ExceptHookArgs) -> None:
        report_uncaught(arguments.exc_value)
        of_threads(arguments)

    sys.excepthook, threading.excepthook = in_main, in_thread


class flight_recorder:
    """Records the host into a ring in `dir`, and saves that there when something goes wrong.

    A step is slow if it takes over `slow_factor` times the recent median, and over `slow_floor`
    seconds. Slow steps are saved once in `save_interval` seconds, and `max_saves` are kept. With
    `light`, operators are recorded only in one step of `operators_every`.
    """

    _gives_way = False  # to another flight recorder that starts

    def __init__(
        self,
        dir: StrPath,
        *,
        ring_bytes: int = DEFAULT_RING_BYTES,
        slow_factor: float = 3,
        slow_floor: float = 0.02,
        save_interval: float = 60,
        max_saves: int = 8,
        light: bool = False,
        operators_every: int = 100,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool | Literal["ops"] = False,
        with_modules: bool = False,
    ) -> None:
        _check_number("ring_bytes", ring_bytes, _LEAST_RING_BYTES, int)
        _check_number("slow_factor", slow_factor, 1)
        _check_number("slow_floor", slow_floor, 0)
        _check_number("save_interval", save_interval, 0)
        _check_number("max_saves", max_saves, 1, int)
        _check_number("operators_every", operators_every, 1, int)
        check_stack(with_stack)
        self.dir = Path(_paths.local_path(dir)).absolute()
        self._ring_bytes = min(ring_bytes, 1 << 62)
        self._slow_factor, self._slow_floor = slow_factor, slow_floor
        self._slow_limit, self._failure_limit = RateLimit(save_interval), RateLimit(save_interval)
        self._memory_limit = RateLimit(save_interval)
        self._operators_every = operators_every if light else 1
        self._full = host_wishes(record_shapes, profile_memory, with_stack, with_modules, Domains())
        self._light = Wishes(Feature.USER_RANGES, Detail.OFF, domains=Domains())
        if self._operators_every > 1:  # so that no other thread's range falls between two steps
            self._full = replace(self._full, features=self._full.features | Feature.USER_RANGES)
        self._saves = Saves(self.dir, max_saves)
        self._lock = threading.RLock()
        self._window: Window | None = None
        self._range: record_function | None = None
        self._last_failure: tuple[int, dict[str, Any]] | None = None
        self.step_num = 0

    @property
    def ring_path(self) -> Path | None:
        """The ring's capture folder, while it records. It is left behind only by a kill."""
        return self._window.capture.folder if self._window else None

    @property
    def saves(self) -> list[Path]:
        """The capture folders that are saved and kept, from the oldest."""
        return self._saves.folders[:]

    def __enter__(self: _Self) -> _Self:
        self.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is not None and _running is self:
                self._save_failure(error)
        finally:
            self.stop()

    def start(self) -> None:
        """Does nothing if it is running. Raises if another flight recorder is."""
        global _running
        with self._lock:
            if _running is self:
                return
            if _running and not _running._gives_way:
                raise RuntimeError(f"a flight recorder already records into {_running.dir}")
            _paths.ensure_writable(self.dir)
            self._failed_allocations = self._load_bridge()
            if _running:
                _running.stop()
            self._seen_failures = self._failed_allocations()
            self._light_pace, self._full_pace = Pace(), Pace()
            self._on_demand = OnDemand(self.dir, follows_config=False)
            self._on_demand.step_number = self.step_num
            self._watcher = Watcher("opscope flight", self.dir, self._look)
            self._wants_ring = True
            _running = self
            _watch_exceptions()
            atexit.register(self.stop)
            self._begin_step()

    def _load_bridge(self) -> Callable[[], int]:
        try:
            bridge = _bridge.load()
        except BuildError as error:
            warn_once(f"the flight recorder has only steps, opscope's ranges and GC: {error}")
            self._full = self._light = Wishes(Feature.NONE, Detail.OFF, domains=Domains())
            return int
        if self._operators_every > 1:
            bridge.watch_ranges()
        return bridge.failed_allocations

    def stop(self) -> None:
        """Waits for the saves that are under way, and removes the ring."""
        global _running
        with self._lock:
            if _running is not self:
                return
            self._end_step()
            _running = None
            atexit.unregister(self.stop)
            self._watcher.close()
            self._on_demand.stop()
            flight_leftovers.note_end(self.saves)
            window, self._window = self._window, None
            if window:
                session.close_window(window)

    def step(self) -> None:
        """Tells the recorder that the next step begins."""
        if _running is not self:
            return  # also in a forked child
        with self._lock:
            if _running is not self:
                return
            seconds = time.perf_counter() - self._began
            self._end_step()
            if self._profilers_before == session.profilers_opened:
                pace = self._light_pace if self._is_light_step else self._full_pace
                median = pace.add(seconds)
                if seconds > self._slow_factor * median and seconds > self._slow_floor:
                    self._save_slow_step(seconds, median)
            self._watcher.step()
            self.step_num += 1
            self._on_demand.step()
            self._begin_step()

    def dump(self, wait: bool = True) -> Path | None:
        """Saves the ring. Returns the capture's folder; None after a failure or without `wait`."""
        if _running is not self:
            raise RuntimeError("the flight recorder is not running, so it has no ring to save")
        save = self._plan_save({"reason": "dump"})
        if wait:
            return save()
        self._watcher.submit(save)
        return None

    def wait_for_saves(self) -> None:
        with self._lock:
            if _running is not self:
                return
            is_done = self._watcher.catch_up()
        is_done.wait()

    # Steps

    def _new_ring_folder(self) -> Path:
        return _paths.new_capture_folder(self.dir, None, label="ring")

    def _open_ring(self, wishes: Wishes) -> None:
        if session.is_recording:
            warn_once("the flight recorder begins at the first step after the running profile")
            return
        self._remove_leftovers()
        folder = self._new_ring_folder()
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            capture = Capture(folder, False, ring_bytes=self._ring_bytes)
            self._window = session.open_window(wishes, capture)
        except OSError as error:
            _paths.remove_if_empty(folder)
            if error.errno == errno.EBUSY:
                return
            warn(f"the flight recorder records nothing: {error.strerror}")
        self._wants_ring = False
        if self._window:
            flight_leftovers.label(folder, folder, self._saves.most)
            if not _is_mapped(folder):  # it must be flushed while the job hangs
                self._watcher.use_thread()
            self._describe_job()
            if (every := self._operators_every if self._full.features else 0) != 1:
                _core.record_metadata("light_mode_operators_every", str(every))
            if job := distributed.job_id():  # `opscope top` needs it before the job has ranks
                _core.record_metadata("job_id", json.dumps(job))

    def _remove_leftovers(self) -> None:
        flight_leftovers.remove_old(self.dir, self.saves)

    def _describe_job(self) -> None:
        self._knows_groups = distributed.initialised_distributed() is not None
        distributed.record_run()
        for key, value in distributed.metadata().items():
            _core.record_metadata(key, value)

    def _begin_step(self) -> None:
        phase = self.step_num % self._operators_every
        self._is_light_step: bool = phase != 0
        # Watching costs each allocation on the CPU, whose failures are not told in a light step.
        if phase == 1 and self._light.features and accelerators.is_any_started():
            features = Feature.USER_RANGES | Feature.FAILED_ALLOCATIONS
            self._light = replace(self._light, features=features)
        wishes = self._light if self._is_light_step else self._full
        if self._wants_ring:
            self._open_ring(wishes)
        window = self._window
        if window and window.wishes is not wishes:
            session.change_wishes(window, wishes)
        # While a profiler records, the steps are its own, and their lengths say nothing.
        self._profilers_before = -1
        if window and not session.has_profiler and not self._on_demand.profiler:
            if not self._knows_groups and distributed.initialised_distributed():
                self._describe_job()
                self._watcher.submit(self._remove_leftovers)  # of the rank that it now has
            self._profilers_before = session.profilers_opened
            self._range = record_function(f"ProfilerStep#{self.step_num}").__enter__()
        self._began = time.perf_counter()

    def _end_step(self) -> None:
        if self._range:
            self._range.__exit__(None, None, None)
            self._range = None
        failures = self._failed_allocations()
        if failures != self._seen_failures:
            self._seen_failures = failures
            if self._memory_limit.allows(time.monotonic()):
                self._watcher.submit(
                    self._plan_save({"reason": "out_of_memory"}, "ran out of memory")
                )

    # Saving

    def _plan_save(self, facts: dict[str, Any], what: str = "") -> Callable[[], Path | None]:
        """The result saves the ring up to the present moment, on any thread."""
        ring, until, step = self.ring_path, _core.record_moment(), self.step_num

        def save() -> Path | None:
            if ring is None:
                warn("the flight recorder has no ring, so nothing is saved")
                return None
            folder = self._saves.save(ring, until, facts | {"step": step})
            if folder and what:
                warn(f"step {step} {what}; run `opscope summary {folder}`")
            return folder

        return save

    def _save_slow_step(self, seconds: float, median: float) -> None:
        if self._slow_limit.allows(time.monotonic(), seconds):
            facts = {"reason": "slow", "seconds": seconds, "median_seconds": median}
            what = f"took {seconds * 1e3:.1f} ms, against a median of {median * 1e3:.1f} ms"
            self._watcher.submit(self._plan_save(facts, what))

    def _save_failure(self, error: BaseException) -> None:
        """It does not wait for the saving thread, as the process may be about to end."""
        if isinstance(error, SystemExit | GeneratorExit):
            return
        facts = _facts_of(error)
        if self._last_failure == (id(error), facts):
            return  # a hook has been here already
        self._last_failure = id(error), facts
        self._seen_failures = self._failed_allocations()
        is_main = threading.current_thread() is threading.main_thread()
        if is_main or self._failure_limit.allows(time.monotonic()):
            self._plan_save(facts, f"raised {type(error).__name__}")()

    def _look(self) -> None:
        self._saves.flush(self.ring_path)
        self._on_demand.poll()


def _after_fork() -> None:
    global _running
    if _running:
        _running._lock, _running._window, _running._range = threading.RLock(), None, None
        _running._saves = Saves(_running.dir, _running._saves.most)
        _running = None


os.register_at_fork(after_in_child=_after_fork)
