"""The files beside a capture: the two that describe Ascend's layout, and a memory snapshot."""

import json
import os
import pickle
import sys
import time
from pathlib import Path
from typing import Any

from .._paths import write_file
from .._problems import warn_once, warning_of
from . import accelerators, distributed
from .accelerators import Accelerator
from .ascend_config import ExportType
from .options import FLAGS, Options

_VARIABLES = (
    *("ASCEND_GLOBAL_LOG_LEVEL", "HCCL_RDMA_TC", "HCCL_RDMA_SL", "ACLNN_CACHE_LIMIT"),
    *("HOST_CACHE_CAPACITY", "ASCEND_ENHANCE_ENABLE", "PYTORCH_NPU_ALLOC_CONF"),
    *("ASCEND_LAUNCH_BLOCKING", "HCCL_ALGO"),
)
_MOST_ENTRIES = 100_000


def _raw_ns() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)


class AscendDescription:
    """It writes nothing for a capture that has another layout, or whose folder is gone."""

    def __init__(self, folder: Path, options: Options) -> None:
        self._folder, self._options = folder, options
        self._start_info: dict[str, Any] = {}
        self._entries: dict[str, Any] = {}
        self._info_paths: set[Path] = set()

    def note_start(self, vendors_clocks: dict[str, Any] | None = None) -> None:
        plain = {"syscnt_enable": False, "freq": 100, "start_cnt": 0, "start_monotonic": _raw_ns()}
        self._start_info = vendors_clocks or self._start_info or plain
        self.write_info()  # for the reader of a job that dies

    @warning_of("profiler_info.json is incomplete")
    def write_info(self) -> None:
        """Replaces an earlier one, whose name may be from before the job had its rank."""
        folder, options, rank = self._folder, self._options, distributed.rank()
        if not (options.ascend and folder.is_dir()):
            return
        wanted = {"CPU": options.activities.host, "NPU": options.activities.wants_device}
        common = {
            "activities": [f"ProfilerActivity.{name}" for name, is_on in wanted.items() if is_on],
            "schedule": options.schedule,
            **{flag: bool(getattr(options, flag)) for flag in FLAGS},
        }
        info = {
            "config": {"common_config": common, "experimental_config": vars(options.ascend)},
            "start_info": self._start_info,
            # Readers take the difference as the offset of the records' clock, which is the raw one.
            "end_info": {"collectionTimeEnd": time.time_ns(), "MonotonicTimeEnd": _raw_ns()},
            "torch_npu_version": accelerators.torch_npu_version(),
            "cann_version": accelerators.cann_version(),
        }
        path = folder / ("profiler_info.json" if rank is None else f"profiler_info_{rank}.json")
        ranked = info if rank is None else info | {"rank_id": rank}
        self._info_paths.add(path)
        write_file(path, json.dumps(ranked, indent=4, default=str).encode())
        for earlier in self._info_paths - {path}:
            earlier.unlink(missing_ok=True)

    @warning_of("profiler_metadata.json is incomplete")
    def write_metadata(self, captures: dict[str, str], entries: dict[str, Any]) -> None:
        """From the capture's metadata and the entries, which it takes away."""
        if not (self._options.ascend and self._folder.is_dir()):
            return
        self._entries |= entries
        entries.clear()
        own = (*FLAGS, "distributedInfo", "job_id", "collector")
        given = {key: json.loads(text) for key, text in captures.items() if key not in own}
        metadata, path = given | self._entries, self._folder / "profiler_metadata.json"
        if ExportType.Text in self._options.ascend.export_type:
            metadata["ENV_VARIABLES"] = {name: os.environ.get(name, "") for name in _VARIABLES}
        try:
            if groups := distributed.hccl_groups():
                metadata["parallel_group_info"] = groups
        finally:
            metadata["trace_id"] = metadata.pop("trace_id", None)  # torch_npu has it last
            write_file(path, json.dumps(metadata, default=str).encode())


class MemorySnapshot:
    """PyTorch's own history of a device's allocator, for pytorch.org/memory_viz."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self._memory: Any = None  # PyTorch's module, while it keeps the history
        self._is_ours = False

    def start(self, accelerator: Accelerator | None) -> None:
        memory: Any = accelerator and getattr(accelerator.module, "memory", None)
        if not (accelerator and hasattr(memory, "_snapshot")):
            warn_once("there is no memory snapshot: PyTorch keeps none for this platform")
            return
        with warning_of("there is no memory snapshot"):
            # A history that the job keeps for itself goes on as it is.
            name = f"_{accelerator.device_type}_isHistoryEnabled"
            self._is_ours = not getattr(sys.modules["torch"]._C, name, bool)()
            if self._is_ours:
                memory._record_memory_history(max_entries=_MOST_ENTRIES)
            self._memory = memory

    def save(self, path: Path) -> None:
        if self._memory and not self.path:
            with warning_of("the memory snapshot was not saved"):
                # torch_npu's _dump_snapshot may start a profiler, and writes other files.
                write_file(path, pickle.dumps(self._memory._snapshot()))
                self.path = path
        if self._memory and self._is_ours:
            self._memory._record_memory_history(enabled=None)
