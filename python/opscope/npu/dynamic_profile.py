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
from .._record import patches
from .._steps import control, optimizer
from .._steps.on_demand import OnDemand

__all__ = ["init", "set_state", "start", "step"]

_AUTOMATIC_FOLDER = os.environ.get("PROF_CONFIG_PATH", "")
_captures: OnDemand | None = None
_first_step = 0
_is_counted = False  # the optimizer has ended this iteration already


def init(path: StrPath) -> None:
    """Watches `<path>/profiler_config.json`, which it creates if need be."""
    global _captures, _first_step
    if _captures:
        warn("dynamic_profile.init() has been called before; this call does nothing")
        return
    try:
        folder = Path(_paths.local_path(path)).expanduser().absolute()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if not os.path.lexists(folder / control.CONFIG_NAME):
            control.create(folder / control.CONFIG_NAME, control.TEMPLATE)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        warn(f"dynamic profiling is off, as it cannot use the folder {path!r}: {error}")
        return
    _captures = OnDemand(folder, follows_config=True)
    _captures.step_number, _first_step = _first_step, 0
    _captures.watcher.start()
    atexit.register(_close)


def step() -> None:
    """Call it once for each iteration. The first call begins step 1."""
    global _is_counted
    if _captures is None:
        warn_once("dynamic_profile.step() does nothing, as this process has not called init()")
        return
    optimizer.ignore(_step_with_optimizer)
    was_counted, _is_counted = _is_counted, False
    if not was_counted:
        _captures.step()


def start(config_path: StrPath | None = None) -> None:
    """Starts a capture at once, from that file or the watched one, whatever its step or ranks."""
    if _captures is None:
        warn("dynamic_profile.start() does nothing, as this process has not called init()")
        return
    path = _captures.config_path
    if isinstance(config_path, str | os.PathLike) and os.path.isfile(config_path):
        path = Path(config_path)
    elif config_path:
        warn(f"{config_path!r} is not a file, so {path} is used")
    try:
        _captures.start(control.parse_request(control.read(path), filters_ranks=False))
    except control.ControlError as error:
        warn(str(error))


def set_state(state_step: dict[str, Any]) -> None:
    """Sets the step counter from `{"cur_step": n}`, for a job that resumes."""
    global _first_step, _is_counted
    number = state_step.get("cur_step", 0) if isinstance(state_step, dict) else None
    if type(number) is not int or number < 0:
        warn(f'set_state takes {{"cur_step": n}} with an integer from 0, and not {state_step!r}')
    elif _captures:
        _captures.step_number, _is_counted = number, False
    else:
        _first_step = number


def _close() -> None:
    if _captures:
        _captures.close()
    _forget()


def _forget() -> None:
    """In a forked child, the watcher is the parent's. One that steps an optimizer gets its own."""
    global _captures, _is_counted
    _captures, _is_counted = None, False


def _step_with_optimizer() -> None:
    global _is_counted
    if _captures is None:
        init(_AUTOMATIC_FOLDER)
    if _captures:
        _is_counted = True
        _captures.step()
    else:
        optimizer.ignore(_step_with_optimizer)


def _silence_torch_npu() -> None:
    """It reads the same variable, and two profilers cannot share a device."""
    if theirs := sys.modules.get("torch_npu.profiler._non_intrusive_profile"):
        patches.replace("dynamic_profile", theirs, "dp_step", lambda: None)


def _follow_optimizer() -> None:
    if _captures is None:
        init(_AUTOMATIC_FOLDER)
    if _captures:
        optimizer.listen(_step_with_optimizer)
        patches.after_import("dynamic_profile", "torch_npu", _silence_torch_npu)


os.register_at_fork(after_in_child=_forget)
if _AUTOMATIC_FOLDER:
    patches.after_import("dynamic_profile", "torch", _follow_optimizer)
