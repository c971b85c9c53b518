"""The interface of `torch_npu.profiler`, on every platform.

As there, a wrong argument is warned about and replaced, and a method that fails only warns.
"""

from .._enums import ProfilerAction, ProfilerActivity
from .._record.ascend_config import (
    AiCMetrics,
    ExportType,
    HostSystem,
    ProfilerLevel,
    _ExperimentalConfig,
    values_of,
)
from .._record.marks import record_function
from .._results.profile import analyse
from . import dynamic_profile
from .profiler import (
    _KinetoProfile,
    profile,
    schedule,
    supported_activities,
    tensorboard_trace_handler,
)

__all__ = [
    "AiCMetrics",
    "ExportType",
    "HostSystem",
    "ProfilerAction",
    "ProfilerActivity",
    "ProfilerLevel",
    "_ExperimentalConfig",
    "_KinetoProfile",
    "analyse",
    "dynamic_profile",
    "profile",
    "record_function",
    "schedule",
    "supported_activities",
    "supported_ai_core_metrics",
    "supported_export_type",
    "supported_profiler_level",
    "tensorboard_trace_handler",
]


def supported_profiler_level() -> set[str]:
    return set(values_of(ProfilerLevel))


def supported_ai_core_metrics() -> set[str]:
    return set(values_of(AiCMetrics))


def supported_export_type() -> set[str]:
    return set(values_of(ExportType))
