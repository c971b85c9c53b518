"""torch_npu's schedule, whose arguments have another order than PyTorch's."""

from __future__ import annotations

from .._enums import ProfilerAction
from .._problems import warn
from .._steps import schedule as _schedule


def _checked_count(name: str, value: object, least: int) -> int:
    if isinstance(value, int) and value >= least:
        return value
    warn(f"a schedule's {name} is an integer from {least}, and not {value!r}; it is set to {least}")
    return least


class schedule:
    """Skips `skip_first` steps, then runs cycles of `wait`, `warmup` and `active` steps."""

    def __init__(
        self,
        wait: int,
        active: int,
        warmup: int = 0,
        repeat: int = 0,
        skip_first: int = 0,
        skip_first_wait: int = 0,
    ) -> None:
        self.wait = _checked_count("wait", wait, 0)
        self.active = _checked_count("active", active, 1)
        self.warmup = _checked_count("warmup", warmup, 0)
        self.repeat = _checked_count("repeat", repeat, 0)
        self.skip_first = _checked_count("skip_first", skip_first, 0)
        self.skip_first_wait = (
            skip_first_wait
            if isinstance(skip_first_wait, int)
            else _checked_count("skip_first_wait", skip_first_wait, 0)
        )

    def __call__(self, step: int) -> ProfilerAction:
        return _schedule.schedule(
            wait=self.wait,
            warmup=self.warmup,
            active=self.active,
            repeat=self.repeat,
            skip_first=self.skip_first,
            skip_first_wait=self.skip_first_wait,
        )(step)
