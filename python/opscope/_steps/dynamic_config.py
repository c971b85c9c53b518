"""torch_npu's profiler_config.json. As there, a wrong value is warned about and replaced."""

import os
from dataclasses import dataclass
from typing import Any

from .. import _paths
from .._problems import warn
from .._record import ascend_config
from .._record.ascend_config import FLAG, AiCMetrics, Rule, _ExperimentalConfig, list_of, one_of
from .._record.options import FLAGS
from .control import Document
from .handlers import AscendHandler

FILE_NAME = "profiler_config.json"
AT_ONCE = -1

_EXPERIMENTAL = _ExperimentalConfig("Level0")._arguments() | {"aic_metrics": "AiCoreNone"}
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


def _integer_from(least: int) -> Rule:
    return Rule(f"an integer from {least}", lambda x: type(x) is int and x >= least)


def _is_folder(value: object) -> bool:
    try:
        path = os.fsencode(_paths.local_path(value)) if isinstance(value, str) else b""
        return bool(path) and b"\0" not in path
    except ValueError:
        return False


_METRICS = {name: value for name, value in vars(AiCMetrics).items() if not name.startswith("_")}
_OBJECT = Rule("an object", lambda x: isinstance(x, dict))
# For the keys that are not flags.
_RULES = ascend_config.RULES | {
    "activities": list_of(Rule("CPU or NPU", lambda x: str(x).upper() in TEMPLATE["activities"])),
    "prof_dir": Rule("the path of a local folder", _is_folder),
    "active": _integer_from(1),
    "warmup": _integer_from(0),
    "start_step": _integer_from(AT_ONCE),
    "rank_list": list_of(_integer_from(0)),
    "metadata": _OBJECT,
    "experimental_config": _OBJECT,
    "aic_metrics": one_of([*_METRICS, *_METRICS.values()]),
}


def _checked(document: Document, given: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """A null is wrong only in the place of a flag, an integer or a string."""
    values = dict(defaults)
    for key, value in given.items():
        place = document.place_of(key)
        if key not in defaults:
            warn(f"{place}: {key!r} is no known key; it is ignored")
        elif value is not None or isinstance(defaults[key], int | str):
            values[key] = _RULES.get(key, FLAG).check(f"{place}: {key}", value, defaults[key])
    return values


@dataclass(eq=False)
class Request:
    """A capture that has been asked for."""

    start_step: int
    warmup: int
    active: int
    ranks: frozenset[int] | None  # None for all
    handler: AscendHandler
    metadata: dict[str, Any]
    options: dict[str, Any]  # for the profiler
    is_from_trigger: bool = False
    may_be_late: bool = False

    @property
    def end_step(self) -> int:
        return self.start_step + self.warmup + self.active


def _experimental_config(document: Document, given: dict[str, Any]) -> _ExperimentalConfig | None:
    if not given:
        return None
    values = _checked(document, given, _EXPERIMENTAL)
    values["aic_metrics"] = _METRICS.get(values["aic_metrics"], values["aic_metrics"])
    return _ExperimentalConfig(**values)


def parse(document: Document, filters_ranks: bool = True) -> Request:
    defaults: dict[str, Any] = TEMPLATE | {"experimental_config": {}, "metadata": {}}
    values = _checked(document, document.members, defaults)
    is_for_some, is_async = filters_ranks and values["is_rank"], values["async_mode"]
    # The other ranks would wait for the ones that analyse.
    analyses = values["analyse"] and (is_async or not is_for_some)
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
        handler=AscendHandler(_paths.real_path(values["prof_dir"]), None, is_async, analyses),
        metadata=values["metadata"],
        options=options,
    )
