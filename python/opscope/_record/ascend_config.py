"""torch_npu's _ExperimentalConfig. As there, a wrong value is warned about and replaced."""

from __future__ import annotations

import inspect
import os
from collections.abc import Collection, Iterable
from typing import Any

from .._problems import warn


class ProfilerLevel:
    Level_none = "Level_none"
    Level0 = "Level0"
    Level1 = "Level1"
    Level2 = "Level2"


class AiCMetrics:
    ArithmeticUtilization = "ACL_AICORE_ARITHMETIC_UTILIZATION"
    PipeUtilization = "ACL_AICORE_PIPE_UTILIZATION"
    Memory = "ACL_AICORE_MEMORY_BANDWIDTH"
    MemoryL0 = "ACL_AICORE_L0B_AND_WIDTH"
    ResourceConflictRatio = "ACL_AICORE_RESOURCE_CONFLICT_RATIO"
    MemoryUB = "ACL_AICORE_MEMORY_UB"
    L2Cache = "ACL_AICORE_L2_CACHE"
    MemoryAccess = "ACL_AICORE_MEMORY_ACCESS"
    AiCoreNone = "ACL_AICORE_NONE"


class ExportType:
    Text = "text"
    Db = "db"


class HostSystem:
    CPU = "cpu"
    MEM = "mem"
    DISK = "disk"
    NETWORK = "network"
    OSRT = "osrt"
    NUMA = "numa"


def values_of(constants: type) -> list[str]:
    return [value for name, value in vars(constants).items() if not name.startswith("_")]


def table_bits(export_types: Iterable[str]) -> int:
    """As enum opscope_table_export. Raises KeyError for what is no ExportType."""
    return sum({{ExportType.Text: 1, ExportType.Db: 2}[each] for each in export_types})


def checked_flag(name: str, value: object, default: bool = False) -> bool:
    if isinstance(value, bool):
        return value
    warn(f"{name} is True or False, and not {value!r}; it is set to {default}")
    return default


def _checked_choice(name: str, value: object, constants: type, default: str) -> str:
    if isinstance(value, str) and value in values_of(constants):
        return value
    warn(f"{name} is one of {constants.__name__}, and not {value!r}; it is set to {default}")
    return default


def _checked_list(
    name: str, value: object, allowed: Collection[str] | None, default: list[str]
) -> list[str]:
    if isinstance(value, list) and all(
        isinstance(item, str) and (allowed is None or item in allowed) for item in value
    ):
        return list(dict.fromkeys(value))
    kinds = "strings" if allowed is None else ", ".join(allowed)
    warn(f"{name} is a list of {kinds}, and not {value!r}; it is set to {default}")
    return default


def _checked_export_types(value: object) -> list[str]:
    listed = [value] if isinstance(value, str) else value
    if listed is None:
        return [ExportType.Text]
    return _checked_list("export_type", listed or None, values_of(ExportType), [ExportType.Text])


def _checked_threshold(value: object) -> float | None:
    if value is None or (isinstance(value, int | float) and value >= 0):
        return value
    warn(f"gc_detect_threshold is milliseconds, and not {value!r}; it is set to None")
    return None


def _default_level() -> str:
    given = os.environ.get("OPSCOPE_LEVEL", "").strip()
    short = given.lower().removeprefix("level").removeprefix("_") or "0"
    if short in ("none", "0", "1", "2"):
        return ProfilerLevel.Level_none if short == "none" else f"Level{short}"
    warn(f"OPSCOPE_LEVEL is none, 0, 1 or 2, and not {given!r}; Level0 is used")
    return ProfilerLevel.Level0


class _ExperimentalConfig:
    """What to collect on Ascend. The attributes are torch_npu's, in its order in profiler_info.

    The level defaults to `$OPSCOPE_LEVEL`, else Level0, and the metrics to what suits the level.
    """

    def __init__(
        self,
        profiler_level: str | None = None,
        aic_metrics: str | None = None,
        l2_cache: bool = False,
        msprof_tx: bool = False,
        mstx: bool = False,
        data_simplification: bool | None = True,
        record_op_args: bool = False,
        op_attr: bool = False,
        gc_detect_threshold: float | None = None,
        export_type: str | list[str] | None = ExportType.Text,
        host_sys: list[str] | None = None,
        mstx_domain_include: list[str] | None = None,
        mstx_domain_exclude: list[str] | None = None,
        sys_io: bool = False,
        sys_interconnection: bool = False,
    ) -> None:
        level = _default_level() if profiler_level is None else profiler_level
        self._profiler_level = _checked_choice("profiler_level", level, ProfilerLevel, "Level0")
        self._aic_metrics = self._checked_metrics(aic_metrics)
        self._l2_cache = checked_flag("l2_cache", l2_cache)
        self._msprof_tx = checked_flag("msprof_tx", msprof_tx)
        self._mstx = checked_flag("mstx", mstx)
        self._data_simplification = (
            None
            if data_simplification is None
            else checked_flag("data_simplification", data_simplification, True)
        )
        self.record_op_args = checked_flag("record_op_args", record_op_args)
        self._export_type = _checked_export_types(export_type)
        self._host_sys = _checked_list("host_sys", host_sys or [], values_of(HostSystem), [])
        self._op_attr = checked_flag("op_attr", op_attr)
        self._gc_detect_threshold = _checked_threshold(gc_detect_threshold)
        include, exclude = mstx_domain_include or [], mstx_domain_exclude or []
        self._mstx_domain_include = _checked_list("mstx_domain_include", include, None, [])
        self._mstx_domain_exclude = _checked_list("mstx_domain_exclude", exclude, None, [])
        self._sys_io = checked_flag("sys_io", sys_io)
        self._sys_interconnection = checked_flag("sys_interconnection", sys_interconnection)
        self._reconcile(says_so=profiler_level is not None)

    def _checked_metrics(self, given: object) -> str:
        has_metrics = self._profiler_level in (ProfilerLevel.Level1, ProfilerLevel.Level2)
        default = AiCMetrics.PipeUtilization if has_metrics else AiCMetrics.AiCoreNone
        if given is None:
            return default
        if not has_metrics and given != default:
            warn(f"aic_metrics needs Level1 or Level2; at {self._profiler_level} there are none")
            return default
        return _checked_choice("aic_metrics", given, AiCMetrics, default)

    def _reconcile(self, says_so: bool) -> None:
        """`says_so` is false if the level is the environment's, and so no mistake of the caller."""
        if self._msprof_tx:
            warn("msprof_tx is deprecated; use mstx")
        if self._profiler_level == ProfilerLevel.Level_none and not self.tx_enabled:
            if says_so:
                warn("Level_none collects nothing but marks, so mstx is set to True")
            self._mstx = True
        if self._op_attr and ExportType.Db not in self._export_type:
            warn("op_attr needs the export type db; it is set to False")
            self._op_attr = False
        if not self.tx_enabled and (self._mstx_domain_include or self._mstx_domain_exclude):
            warn("the lists of mstx domains need mstx=True; they are ignored")
            self._mstx_domain_include, self._mstx_domain_exclude = [], []
        if self._mstx_domain_include and self._mstx_domain_exclude:
            warn("mstx_domain_exclude is ignored, as there is an mstx_domain_include")
            self._mstx_domain_exclude = []

    @property
    def export_type(self) -> list[str]:
        return self._export_type

    @property
    def gc_detect_threshold(self) -> float | None:
        return self._gc_detect_threshold

    @property
    def with_gc(self) -> bool:
        return self._gc_detect_threshold is not None

    @property
    def tx_enabled(self) -> bool:
        return self._msprof_tx or self._mstx

    def _arguments(self) -> dict[str, Any]:
        return {name.lstrip("_"): value for name, value in vars(self).items()}


def adopt(given: object) -> _ExperimentalConfig | None:
    """Takes ours or torch_npu's own. None for anything else, such as PyTorch's."""
    if isinstance(given, _ExperimentalConfig):
        return given
    if not hasattr(given, "_profiler_level"):
        return None
    known = inspect.signature(_ExperimentalConfig).parameters
    arguments = {name.lstrip("_"): value for name, value in vars(given).items()}
    return _ExperimentalConfig(**{name: arguments[name] for name in known if name in arguments})
