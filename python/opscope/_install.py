"""Putting opscope in the place of torch.profiler, for code that cannot be edited."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

# record_function stays PyTorch's, which is recorded anyway: TorchScript and torch.compile know that
# class by identity.
_NAMES = (
    "profile",
    "schedule",
    "tensorboard_trace_handler",
    "supported_activities",
    "ProfilerAction",
    "ProfilerActivity",
)

# (namespace, name, what it was)
_replaced: list[tuple[dict[str, Any], str, object]] = []


def install() -> None:
    """Makes `torch.profiler.profile` and its companions opscope's, until `uninstall()`.

    Modules that have already run `from torch.profiler import profile` get opscope's too.
    """
    import torch.profiler

    if _replaced:
        return
    originals = {name: getattr(torch.profiler, name) for name in _NAMES}
    for module_name, module in list(sys.modules.items()):
        is_internal = module_name.partition(".")[0] == "torch" and module is not torch.profiler
        if is_internal or not issubclass(type(module), ModuleType):
            continue
        # A lazy module would load itself if it were asked for an attribute.
        namespace = object.__getattribute__(module, "__dict__")
        for name, original in originals.items():
            if namespace.get(name) is original:
                _replaced.append((namespace, name, original))
                namespace[name] = getattr(sys.modules["opscope"], name)


def uninstall() -> None:
    """Undoes `install()`. Modules that were imported in between keep the names that they took."""
    while _replaced:
        namespace, name, original = _replaced.pop()
        if namespace.get(name) is getattr(sys.modules["opscope"], name):
            namespace[name] = original
