"""torch_npu's profiler_config.json. As there, a wrong value is warned about and replaced."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import _paths
from .._problems import warn
from .._record.ascend_config import AiCMetrics, ProfilerLevel, _ExperimentalConfig, values_of
from .._record.options import FLAGS
from .control import Document

FILE_NAME = "profiler_config.json"
AT_ONCE = -1

_EXPERIMENTAL: dict[str, Any] = {
    "profiler_level": "Level0",
    "aic_metrics": "AiCoreNone",
    "l2_cache": False,
    "op_attr": False,
    "gc_detect_threshold": None,
    "data_simplification": True,
    "record_op_args": False,
    "export_type": ["text"],
    "msprof_tx": False,
    "mstx": False,
    "host_sys": [],
    "mstx_domain_include": [],
    "mstx_domain_exclude": [],
    "sys_io": False,
    "sys_interconnection": False,
}
TEMPLATE: dict[str, Any] = {
    "activities": ["CPU", "NPU"],
    "prof_dir": "./",
    "analyse": False,
    "async_mode": False,
    **dict.fromkeys(FLAGS, False),
    "active": 1,
    "warmup": 0,
    "start_step": 0,
    "is_rank": False,
    "rank_list": [],
    "experimental_config": _EXPERIMENTAL,
}


def _is_count(value: object, least: int) -> bool:
    return type(value) is int and value >= least


def _is_folder(value: object) -> bool:
    try:
        path = os.fsencode(_paths.local_path(value)) if isinstance(value, str) else b""
        return bool(path) and b"\0" not in path
    except ValueError:
        return False


def _is_activity(value: object) -> bool:
    return isinstance(value, str) and value.upper() in TEMPLATE["activities"]


def _value_in(constants: type, given: object) -> str | None:
    """A constant may be given by its name or by its value."""
    value = vars(constants).get(given, given) if isinstance(given, str) else None
    return value if value in values_of(constants) else None


_Rule = tuple[str, Callable[[Any], object]]
_OBJECT: _Rule = ("an object", lambda value: isinstance(value, dict))
_LIST: _Rule = ("a list", lambda value: isinstance(value, list))
_FLAG: _Rule = ("true or false", lambda value: isinstance(value, bool))
_RULES: dict[str, _Rule] = {
    "prof_dir": ("the path of a local folder", _is_folder),
    "active": ("an integer from 1", lambda value: _is_count(value, 1)),
    "warmup": ("an integer from 0", lambda value: _is_count(value, 0)),
    "start_step": ("an integer from -1", lambda value: _is_count(value, AT_ONCE)),
    "profiler_level": ("a level, such as Level1", lambda value: _value_in(ProfilerLevel, value)),
    "aic_metrics": ("a name of AiCMetrics", lambda value: _value_in(AiCMetrics, value)),
    "gc_detect_threshold": ("milliseconds", lambda x: isinstance(x, int | float) and x >= 0),
    "export_type": ("text, db or a list of them", lambda value: isinstance(value, str | list)),
}
_ITEM_RULES: dict[str, _Rule] = {
    "activities": ("CPU or NPU", _is_activity),
    "rank_list": ("an integer from 0", lambda value: _is_count(value, 0)),
}


def _checked(document: Document, given: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    values = dict(defaults)
    for key, value in given.items():
        if key not in defaults:
            warn(f"{document.place_of(key)}: {key!r} is no known key; it is ignored")
            continue
        default = defaults[key]
        wanted, is_valid = (
            _RULES.get(key) or {dict: _OBJECT, list: _LIST, bool: _FLAG}[type(default)]
        )
        if value is None and not isinstance(default, int | str):
            continue
        if not is_valid(value):
            place = document.place_of(key)
            warn(f"{place}: {key} is {wanted}, and not {value!r}; it is set to {default!r}")
        elif key in _ITEM_RULES:
            wanted, is_valid = _ITEM_RULES[key]
            values[key] = [item for item in value if is_valid(item)]
            if wrong := [item for item in value if not is_valid(item)]:
                place = document.place_of(key)
                warn(f"{place}: each of {key} is {wanted}; {wrong!r} is left out")
        else:
            values[key] = value
    return values


@dataclass(frozen=True)
class Request:
    """A capture that has been asked for."""

    start_step: int
    warmup: int
    active: int
    ranks: frozenset[int] | None  # None for all
    folder: Path
    analyse: bool
    async_mode: bool
    metadata: dict[str, Any]
    options: dict[str, Any]  # for opscope.npu.profile

    @property
    def end_step(self) -> int:
        return self.start_step + self.warmup + self.active


def _experimental_config(document: Document, given: dict[str, Any]) -> _ExperimentalConfig | None:
    if not given:
        return None
    values = _checked(document, given, _EXPERIMENTAL)
    values["profiler_level"] = _value_in(ProfilerLevel, values["profiler_level"])
    values["aic_metrics"] = _value_in(AiCMetrics, values["aic_metrics"])
    return _ExperimentalConfig(**values)


def parse(document: Document, filters_ranks: bool = True) -> Request:
    defaults: dict[str, Any] = TEMPLATE | {"experimental_config": {}, "metadata": {}}
    values = _checked(document, document.members, defaults)
    is_for_some = filters_ranks and values["is_rank"]
    activities = {name.upper() for name in values["activities"]}
    options = {flag: values[flag] for flag in FLAGS} | {
        # Both stand for whatever the machine has.
        "activities": activities if len(activities) == 1 else None,
        "experimental_config": _experimental_config(document, values["experimental_config"]),
    }
    return Request(
        start_step=values["start_step"],
        warmup=values["warmup"],
        active=values["active"],
        ranks=frozenset(values["rank_list"]) if is_for_some else None,
        folder=_paths.real_path(values["prof_dir"]),
        # The other ranks would wait for the ones that analyse.
        analyse=values["analyse"] and (values["async_mode"] or not is_for_some),
        async_mode=values["async_mode"],
        metadata=values["metadata"],
        options=options,
    )
