"""`torch_npu.profiler.dynamic_profile`: captures that a file asks for while the job runs.

With PROF_CONFIG_PATH set when opscope is imported, that folder is watched, and each step of the
program's optimizer is a step.
"""

import atexit
import os
import sys
from pathlib import Path
from typing import Any

from .. import _paths
from .._paths import StrPath
from .._problems import warn, warn_once
from .._record import marks, patches
from .._steps import control, dynamic_config, on_demand, optimizer
from .._steps.watcher import Watcher

__all__ = ["init", "set_state", "start", "step"]


class _Watch:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if not os.path.lexists(folder / dynamic_config.FILE_NAME):
            control.create(folder / dynamic_config.FILE_NAME, dynamic_config.TEMPLATE)
        self.captures = on_demand.OnDemand(folder, follows_config=True)
        self.was_stepped_by_optimizer = False
        self._mark: marks.OpenRange | None = None
        self._watcher = Watcher("opscope watch", self.captures.poll)
        self._watcher.start()

    def _end_mark(self) -> None:
        mark, self._mark = self._mark, None
        if mark:
            mark.end()

    def mark_step(self) -> None:
        self._end_mark()
        if profiler := self.captures.profiler:
            self._mark = profiler._mark_step(f"step {self.captures.step_number}")

    def step(self) -> None:
        if self._mark:
            self._end_mark()
        self.captures.step()
        if self.captures.profiler:
            self.mark_step()

    def close(self) -> None:
        self._watcher.close()
        self._end_mark()
        self.captures.stop()


_watch: _Watch | None = None
_first_step = 0


def init(path: StrPath) -> None:
    """Watches `<path>/profiler_config.json`, which it creates if need be."""
    global _watch
    if _watch:
        warn("dynamic_profile.init() has been called before; this call does nothing")
        return
    try:
        _watch = _Watch(Path(_paths.local_path(path)).expanduser().absolute())
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        warn(f"dynamic profiling is off, as it cannot use the folder {path!r}: {error}")
        return
    _watch.captures.step_number = _first_step
    atexit.register(_close)


def step() -> None:
    """Call it once for each iteration. The first call begins step 1."""
    if _watch is None:
        warn_once("dynamic_profile.step() does nothing, as this process has not called init()")
        return
    if _is_automatic:
        _stop_following_optimizer()
        if _watch.was_stepped_by_optimizer:
            return  # this iteration is counted already
    _watch.step()


def start(config_path: StrPath | None = None) -> None:
    """Starts a capture at once, from that file or the watched one, whatever its step or ranks."""
    if _watch is None:
        warn("dynamic_profile.start() does nothing, as this process has not called init()")
        return
    path = _watch.captures.config_path
    if isinstance(config_path, str | os.PathLike) and os.path.isfile(config_path):
        path = Path(config_path)
    elif config_path:
        warn(f"{config_path!r} is not a file, so {path} is used")
    try:
        document = control.read(path)
    except control.ControlError as error:
        warn(str(error))
        return
    was_idle = _watch.captures.profiler is None
    _watch.captures.start(dynamic_config.parse(document, filters_ranks=False))
    if was_idle:
        _watch.mark_step()


def set_state(state_step: dict[str, Any]) -> None:
    """Sets the step counter from `{"cur_step": n}`, for a job that resumes."""
    global _first_step
    number = state_step.get("cur_step", 0) if isinstance(state_step, dict) else None
    if type(number) is not int or number < 0:
        warn(f'set_state takes {{"cur_step": n}} with an integer from 0, and not {state_step!r}')
    elif _watch:
        _watch.captures.step_number = number
        _watch.was_stepped_by_optimizer = False
    else:
        _first_step = number


def _close() -> None:
    global _watch, _first_step
    watch, _watch, _first_step = _watch, None, 0
    if watch:
        watch.close()


def _after_fork() -> None:
    """The watcher is the parent's. A child that steps by its optimizer starts its own."""
    global _watch
    _watch = None


_is_automatic = False
_automatic_folder = os.environ.get("PROF_CONFIG_PATH", "")


def _stop_following_optimizer() -> None:
    global _is_automatic
    _is_automatic = False
    optimizer.ignore(_step_with_optimizer)


def _step_with_optimizer() -> None:
    if _watch is None:
        init(_automatic_folder)
    if _watch:
        _watch.was_stepped_by_optimizer = True
        _watch.step()
    else:
        _stop_following_optimizer()


def _silence_torch_npu() -> None:
    """It reads the same variable, and two profilers cannot share a device."""
    if theirs := sys.modules.get("torch_npu.profiler._non_intrusive_profile"):
        patches.replace("dynamic_profile", theirs, "dp_step", lambda: None)


def _follow_optimizer() -> None:
    global _is_automatic
    if _watch is None:
        init(_automatic_folder)
    if _watch:
        _is_automatic = True
        optimizer.listen(_step_with_optimizer)
        patches.after_import("dynamic_profile", "torch_npu", _silence_torch_npu)


def _follow_environment() -> None:
    if _automatic_folder:
        patches.after_import("dynamic_profile", "torch", _follow_optimizer)


os.register_at_fork(after_in_child=_after_fork)
