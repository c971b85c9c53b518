"""Which steps are recorded."""

from collections.abc import Callable
from dataclasses import dataclass

from .._enums import ProfilerAction


class ScheduleError(ValueError, AssertionError):
    """torch.profiler raises AssertionError for a wrong schedule, so this is one too."""


@dataclass(unsafe_hash=True)
class Schedule:
    """Its arguments have torch_npu's order."""

    wait: int
    active: int
    warmup: int = 0
    repeat: int = 0
    skip_first: int = 0
    skip_first_wait: int = 0

    def __call__(self, step: int) -> ProfilerAction:
        if step < 0:
            raise ScheduleError(f"steps count from 0, and {step} was given")
        if step < self.skip_first:
            return ProfilerAction.NONE
        length = self.wait + self.warmup + self.active
        first_cycle_start = self.skip_first - (self.wait if self.skip_first_wait else 0)
        cycle, position = divmod(step - first_cycle_start, length)
        if position < self.wait or 0 < self.repeat <= cycle:
            return ProfilerAction.NONE
        if position < self.wait + self.warmup:
            return ProfilerAction.WARMUP
        return ProfilerAction.RECORD_AND_SAVE if position == length - 1 else ProfilerAction.RECORD


def schedule(
    *,
    wait: int,
    warmup: int,
    active: int,
    repeat: int = 0,
    skip_first: int = 0,
    skip_first_wait: int = 0,
) -> Callable[[int], ProfilerAction]:
    """Skips `skip_first` steps, then runs cycles of `wait`, `warmup` and `active` steps.

    Only the active steps are recorded. There are `repeat` cycles, or no end to them if that is 0.
    With `skip_first_wait`, the first cycle has no wait.
    """
    counts = {"wait": wait, "warmup": warmup, "repeat": repeat, "skip_first": skip_first}
    for name, count in counts.items():
        if count < 0:
            raise ScheduleError(f"a schedule's {name} cannot be negative, and {count} was given")
    if active < 1:
        raise ScheduleError(f"a schedule needs at least 1 active step, and {active} was given")
    return Schedule(wait, active, warmup, repeat, skip_first, skip_first_wait)


def record_always(step: int) -> ProfilerAction:
    return ProfilerAction.RECORD
