"""What PyTorch says of the machine and the job."""

from __future__ import annotations

import os
import sys
from typing import Any

from ._enums import ProfilerActivity


def kineto_available() -> bool:
    """Frameworks ask this to learn whether torch.profiler's interface can be used. Ours can."""
    return True


def is_present(activity: ProfilerActivity) -> bool:
    """Whether PyTorch can profile such a device here."""
    import torch

    if activity is ProfilerActivity.CPU:
        return True
    if activity.name not in {each.name for each in torch._C._autograd._supported_activities()}:
        return False
    is_custom = activity is ProfilerActivity.PrivateUse1
    name = torch._C._get_privateuse1_backend_name() if is_custom else activity.name.lower()
    module = getattr(torch, name, None)
    return module is not None and bool(module.is_available())


def supported_activities() -> set[ProfilerActivity]:
    """The CPU, and the devices that are present and can be profiled."""
    return {activity for activity in ProfilerActivity if is_present(activity)}


def _initialised_distributed() -> Any:
    distributed: Any = sys.modules.get("torch.distributed")
    is_ready = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed if is_ready else None


def _number_from_launcher(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def rank() -> int | None:
    distributed = _initialised_distributed()
    return distributed.get_rank() if distributed else _number_from_launcher("RANK")


def distributed_info() -> dict[str, Any] | None:
    """The trace's distributedInfo, from which trace analysers take the rank."""
    distributed = _initialised_distributed()
    if distributed:
        info = {
            "backend": str(distributed.get_backend()),
            "rank": distributed.get_rank(),
            "world_size": distributed.get_world_size(),
        }
        list_groups = getattr(distributed.distributed_c10d, "_get_all_pg_configs", None)
        groups = list_groups() if list_groups else []
        return info | {"pg_count": len(groups), "pg_config": groups}
    if rank() is None:
        return None
    return {"rank": rank(), "world_size": _number_from_launcher("WORLD_SIZE")}
