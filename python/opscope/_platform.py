"""What PyTorch says of the machine and the job."""

from __future__ import annotations

import os
import sys
from typing import Any


def kineto_available() -> bool:
    """Frameworks ask this to learn whether torch.profiler's interface can be used. Ours can."""
    return True


def initialised_distributed() -> Any:
    distributed: Any = sys.modules.get("torch.distributed")
    is_ready = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed if is_ready else None


def _number_from_launcher(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() and len(text) < 10 else None


def rank() -> int | None:
    distributed = initialised_distributed()
    return distributed.get_rank() if distributed else _number_from_launcher("RANK")


def world_size() -> int | None:
    distributed = initialised_distributed()
    return distributed.get_world_size() if distributed else _number_from_launcher("WORLD_SIZE")


def job_name() -> str:
    """The same for all ranks of a job, and empty if its launcher does not tell."""
    port = os.environ.get("MASTER_PORT")
    return f"{os.environ.get('MASTER_ADDR', '')}:{port}" if port else ""


def job_id() -> str:
    """What tells this job from others that run at the same time; the same on all of its ranks."""
    # MASTER_ADDR will not do, as each host may have its own name for the master.
    names = ("SLURM_JOB_ID", "TORCHELASTIC_RUN_ID", "MASTER_PORT")
    return "/".join(os.environ[name] for name in names if os.environ.get(name))


def distributed_info() -> dict[str, Any] | None:
    """The trace's distributedInfo, from which trace analysers take the rank."""
    distributed = initialised_distributed()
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
    return {"rank": rank(), "world_size": world_size()}
