"""The two JSON files that describe a capture in Ascend's layout."""

import json
import os
import time
from pathlib import Path
from typing import Any

from .._paths import write_file
from . import accelerators, distributed
from .ascend_config import ExportType
from .options import FLAGS, Options

_VARIABLES = (
    *("ASCEND_GLOBAL_LOG_LEVEL", "HCCL_RDMA_TC", "HCCL_RDMA_SL", "ACLNN_CACHE_LIMIT"),
    *("HOST_CACHE_CAPACITY", "ASCEND_ENHANCE_ENABLE", "PYTORCH_NPU_ALLOC_CONF"),
    *("ASCEND_LAUNCH_BLOCKING", "HCCL_ALGO"),
)


def _raw_ns() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)


def plain_start_info() -> dict[str, Any]:
    return {"syscnt_enable": False, "freq": 100, "start_cnt": 0, "start_monotonic": _raw_ns()}


def write_info(folder: Path, options: Options, start_info: dict[str, Any]) -> None:
    """Replaces an earlier one, whose name may be from before the job had its rank."""
    wanted = {"CPU": options.activities.host, "NPU": options.activities.wants_device}
    common = {
        "activities": [f"ProfilerActivity.{name}" for name, is_on in wanted.items() if is_on],
        "schedule": options.schedule,
        **{flag: bool(getattr(options, flag)) for flag in FLAGS},
    }
    info = {
        "config": {"common_config": common, "experimental_config": vars(options.ascend)},
        "start_info": start_info,
        # Readers take the difference as the offset of the records' clock, which is the raw one.
        "end_info": {"collectionTimeEnd": time.time_ns(), "MonotonicTimeEnd": _raw_ns()},
        "torch_npu_version": accelerators.torch_npu_version(),
        "cann_version": accelerators.cann_version(),
    }
    rank = distributed.rank()
    path = folder / ("profiler_info.json" if rank is None else f"profiler_info_{rank}.json")
    ranked = info if rank is None else info | {"rank_id": rank}
    write_file(path, json.dumps(ranked, indent=4, default=str).encode())
    for earlier in folder.glob("profiler_info*.json"):
        if earlier != path:
            earlier.unlink()


def write_metadata(folder: Path, options: Options, entries: dict[str, Any]) -> None:
    metadata = dict(entries)
    if options.ascend and ExportType.Text in options.ascend.export_type:
        metadata["ENV_VARIABLES"] = {name: os.environ.get(name, "") for name in _VARIABLES}
    try:
        if groups := distributed.hccl_groups():
            metadata["parallel_group_info"] = groups
    finally:
        metadata["trace_id"] = metadata.pop("trace_id", None)  # torch_npu has it last
        write_file(folder / "profiler_metadata.json", json.dumps(metadata, default=str).encode())
