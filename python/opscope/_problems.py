"""Warnings and errors."""

import contextlib
import functools
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from types import FrameType

_OURS = "opscope", "contextlib"


class OpscopeWarning(UserWarning):
    """Something went wrong with a profile, and the program goes on."""


class ArgumentError(ValueError, TypeError, AssertionError):
    """torch.profiler raises each of these for some wrong argument, so a caller may catch any."""


class RangeError(TypeError, RuntimeError):
    """A wrong argument of record_function. torch.profiler raises the second."""


class NotStartedError(RuntimeError, AssertionError):
    """torch.profiler raises the second."""


class NotOfferedError(AttributeError, NotImplementedError):
    """A private or experimental part of torch.profiler that opscope does not have."""

    @classmethod
    def _for_name(cls, name: str) -> "NotOfferedError":
        return cls(
            f"{name} is private to torch.profiler, and opscope does not offer it; use events() "
            "and their cpu_parent and cpu_children, or use torch.profiler for this code"
        )


def users_frame() -> tuple[FrameType | None, int]:
    """The innermost frame that is not ours, and the number of ours inside it."""
    frame, depth = sys._getframe().f_back, 0
    # Our context managers run through contextlib.
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in _OURS:
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def say_many(count: int, one: str, many: str) -> str:
    return f"{count} {one if count == 1 else many}"


def warn(message: str) -> None:
    """Warns at the user's line. A filter that makes warnings errors must not end the job."""
    try:
        warnings.warn(f"opscope: {message}", OpscopeWarning, stacklevel=users_frame()[1] + 1)
    except OpscopeWarning:
        logging.getLogger("opscope").warning("%s", message)


@contextlib.contextmanager
def warning_of(what: str, tell: Callable[[str], None] = warn) -> Iterator[None]:
    """For trouble that must not reach the job."""
    try:
        yield
    except Exception as error:
        tell(f"{what}: {error}")


warn_once = functools.cache(warn)
