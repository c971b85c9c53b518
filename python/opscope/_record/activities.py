"""From the activities that a caller names to those of this machine."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from .._enums import ProfilerActivity
from .._problems import warn_once
from . import accelerators
from .accelerators import Accelerator

_DEVICES = {each.name.lower() for each in ProfilerActivity} - {"cpu"} | {"gpu", "rocm", "hip"}


@dataclass(frozen=True)
class Activities:
    host: bool
    accelerator: Accelerator | None
    wants_device: bool  # even if there is none
    memory: bool = False

    def members(self) -> set[ProfilerActivity]:
        found = {self.accelerator.activity} if self.accelerator else set()
        return found | {ProfilerActivity.CPU} if self.host else found


def supported_activities() -> set[ProfilerActivity]:
    """The CPU, and the accelerator if there is one."""
    return resolve(None).members()


def kineto_available() -> bool:
    """Frameworks ask this to learn whether torch.profiler's interface can be used. Ours can."""
    return True


def names_of(given: Iterable[Any]) -> set[str]:
    """In lower case. A mapping, which refines activities in torch.profiler, stands for its keys."""
    is_one = isinstance(given, str) or type(given).__name__ == "ProfilerActivity"
    items = [given] if is_one else given
    flat = (key for item in items for key in (item if isinstance(item, Mapping) else [item]))
    names = {
        (item if isinstance(item, str) else ProfilerActivity._convert(item).name).lower()
        for item in flat
    }
    for name in sorted(names - _DEVICES - {"cpu", "mem"}):
        found = accelerators.find()
        if not found or name not in found.names:
            raise ValueError(
                f"{name!r} is not a ProfilerActivity; use CPU, GPU, MEM or the accelerator's name"
            )
    return names


def _explain_absence(name: str, found: Accelerator | None) -> str:
    import torch

    there = f"the accelerator is {found.platform}" if found else "it sees only the CPU"
    return f"PyTorch {torch.__version__} has no {name.upper()} device here; {there}"


def resolve(given: Iterable[Any] | None, forgives_absence: bool = False) -> Activities:
    """With `forgives_absence`, any device's name stands for the one that is there."""
    if given is None:
        found = accelerators.find()
        return Activities(True, found, found is not None)
    names = names_of(given)
    if not names:
        raise ValueError("there is no activity to profile; leave `activities` out for all")
    devices = names - {"cpu", "mem"}
    found = accelerators.find() if devices else None
    for name in sorted(devices - (found.names if found else set())):
        if name != "gpu" and not forgives_absence:
            raise ValueError(
                f'{_explain_absence(name, found)}; ask for "GPU" to take what there is'
            )
        outcome = "that is profiled" if found else "only the host is recorded"
        warn_once(f"{_explain_absence(name, found)}, so {outcome}")
    # Allocations are reported through the hook that sees operators.
    host = "cpu" in names or "mem" in names or not found
    return Activities(host, found, bool(devices), "mem" in names)
