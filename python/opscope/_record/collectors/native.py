"""The collectors of the core. They are described in include/opscope/device.h."""

import os
import sys
from pathlib import Path
from typing import Any

from ... import _core
from ..._problems import warn_once
from .. import foreign
from ..ascend_config import AiCMetrics
from ..marks import MSTX_LIBRARY
from .ascend_files import AscendFolderCollector
from .base import Collector
from .worker import time_limit

_COLLECT_MARKS = 1
_ACL_METRICS = {
    AiCMetrics.ArithmeticUtilization: 0,
    AiCMetrics.PipeUtilization: 1,
    AiCMetrics.Memory: 2,
    AiCMetrics.MemoryL0: 3,
    AiCMetrics.ResourceConflictRatio: 4,
    AiCMetrics.MemoryUB: 5,
    AiCMetrics.L2Cache: 6,
    AiCMetrics.MemoryAccess: 8,
}


def has_task_queue() -> bool:
    return (
        "torch_npu" in sys.modules
        and os.environ.get("TASK_QUEUE_ENABLE") != "0"
        and os.environ.get("ASCEND_LAUNCH_BLOCKING") != "1"
    )


class _NativeCollector(Collector):
    usual_seconds = 10.0

    def _settings(self) -> dict[str, Any]:
        return {}

    def prepare(self) -> None:
        assert self.options.collector
        settings = {"timeout_ms": round((time_limit() or 0) * 1000)} | self._settings()
        _core.collector_prepare(self.options.collector, **settings)

    def start(self) -> None:
        _core.collector_start()

    def stop(self, records: Path | None) -> None:
        _core.collector_stop()

    def pause(self, paused: bool) -> None:
        _core.collector_pause(paused)

    def flush(self) -> None:
        _core.collector_flush()


class _AscendCollector(_NativeCollector):
    foreign_profiler = foreign.TORCH_NPU

    def start(self) -> None:
        super().start()
        self.mark_tool = MSTX_LIBRARY if self.options.forwards_marks else None

    def attach(self) -> None:
        if has_task_queue() and self.options.activities.host:
            warn_once(
                "a native collector cannot see through torch_npu's task queue, so kernels belong "
                "to no operator; set TASK_QUEUE_ENABLE=0, or use the vendor's collector"
            )


class CuptiCollector(_NativeCollector):
    foreign_profiler = foreign.TORCH


class MsptiCollector(_AscendCollector):
    def _settings(self) -> dict[str, Any]:
        domains = self.options.domains
        if domains is None or not self.options.forwards_marks:
            return {}
        return {
            "collect": _COLLECT_MARKS,
            "domains": "".join(f"{name}\n" for name in domains.names),
            "excludes_domains": domains.excludes,
        }


class AclCollector(_AscendCollector, AscendFolderCollector):
    """The core takes its caller's context, so it is called from a thread on the job's device."""

    needs_monitor = True
    usual_seconds = 300.0  # the stop writes all that the device still holds
    pause, flush = Collector.pause, Collector.flush  # CANN has neither

    def prepare(self) -> None:
        self._thread.open()
        self._thread.run(super().prepare)

    def start(self) -> None:
        self._thread.run(super().start)

    def stop(self, records: Path | None) -> None:
        self._thread.finish(_core.collector_stop)
        if records:
            self._report_other_npus()

    def _settings(self) -> dict[str, Any]:
        options, config = self.options, self.options.ascend
        assert config
        wanted = (  # in the order of enum opscope_collect's bits
            *(config.tx_enabled, options.record_shapes, options.profile_memory, config._l2_cache),
            *(config._op_attr, config.record_op_args, config._sys_io, config._sys_interconnection),
            config._aic_metrics in _ACL_METRICS,
        )
        return {
            "collect": sum(1 << bit for bit, is_on in enumerate(wanted) if is_on),
            # Its thread stays stuck as long as CANN does, which keeps torch_npu's collector out.
            "timeout_ms": (1 << 32) - 1,
            "warms_up": options.warms_up,
            "folder": os.fsencode(self.folder),
            "device": options.npu or 0,
            "level": options.level,
            "metrics": _ACL_METRICS.get(config._aic_metrics, 0),
            "host_system": ",".join(config._host_sys),
        }
