"""Warnings and errors."""

from __future__ import annotations

import logging
import sys
import warnings
from types import FrameType

_already_said: set[str] = set()


class OpscopeWarning(UserWarning):
    """Something went wrong with a profile, and the program goes on."""


class NotOfferedError(AttributeError, NotImplementedError):
    """A private part of torch.profiler that opscope does not have."""

    @classmethod
    def _for_name(cls, name: str) -> NotOfferedError:
        return cls(
            f"{name} is private to torch.profiler, and opscope does not offer it; use events() "
            "and their cpu_parent and cpu_children, or use torch.profiler for this code"
        )


def _is_ours(frame: FrameType) -> bool:
    """Our context managers run through contextlib."""
    package = str(frame.f_globals.get("__package__")).partition(".")[0]
    return package == "opscope" or frame.f_globals.get("__name__") == "contextlib"


def warn(message: str) -> None:
    """Warns at the user's line. A filter that makes warnings errors must not end the job."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and _is_ours(frame):
        level, frame = level + 1, frame.f_back
    try:
        warnings.warn(f"opscope: {message}", OpscopeWarning, stacklevel=level)
    except OpscopeWarning:
        logging.getLogger("opscope").warning("%s", message)


def warn_once(message: str) -> None:
    if message not in _already_said:
        _already_said.add(message)
        warn(message)
