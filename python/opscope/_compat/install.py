"""Putting opscope in the place of the two profilers, for code that cannot be edited."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from .._record.patches import after_import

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
# These packages go on using their own classes, on which our collectors rely.
_PACKAGES = ("torch", "torch_npu", "opscope")
_PUBLIC_MODULES = (
    "torch.profiler",
    "torch_npu.profiler",
    "torch_npu.profiler.profiler",
    "torch_npu.npu",
)

# (namespace, name, what it was, what it is)
_replaced: list[tuple[dict[str, Any], str, object, object]] = []
_is_installed = _is_watching = False


def is_installed() -> bool:
    return _is_installed


def _namespaces() -> Iterator[dict[str, Any]]:
    for name, module in list(sys.modules.items()):
        is_internal = name.partition(".")[0] in _PACKAGES and name not in _PUBLIC_MODULES
        if not is_internal and issubclass(type(module), ModuleType):
            # A lazy module would load itself if it were asked for an attribute.
            yield object.__getattribute__(module, "__dict__")


def _replace(theirs: str, ours: str, names: Iterable[str]) -> None:
    found = vars(sys.modules[theirs]) if theirs in sys.modules else {}
    pairs = [
        (name, found[name], getattr(sys.modules[ours], name)) for name in names if name in found
    ]
    pairs = [pair for pair in pairs if not _is_ours(pair[1])]
    for namespace in _namespaces():
        for name, original, facade in pairs:
            if namespace.get(name) is original:
                _replaced.append((namespace, name, original, facade))
                namespace[name] = facade


def _is_ours(value: object) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] == "opscope"


def _replace_torch_npu() -> None:
    global _is_watching
    _is_watching = False
    if _is_installed:
        _replace("torch_npu.profiler", "opscope.npu", sys.modules["opscope.npu"].__all__)
        _replace("torch_npu.profiler.profiler", "opscope.npu", ["analyse"])
        _replace("torch_npu.npu", "opscope.mstx", ["mstx"])


def install() -> None:
    """Makes `torch.profiler` and `torch_npu.profiler` give opscope's names, until `uninstall()`.

    Modules that have already run `from torch.profiler import profile` get opscope's too. torch_npu
    is changed if and when it is imported.
    """
    global _is_installed, _is_watching
    import torch.profiler  # noqa: F401

    if _is_installed:
        return
    _is_installed = True
    # torch_npu comes first, as SGLang and transfer_to_npu put its names into torch.profiler.
    if not _is_watching:
        _is_watching = True
        after_import("torch_npu", _replace_torch_npu)
    _replace("torch.profiler", "opscope", _NAMES)


def uninstall() -> None:
    """Undoes `install()`. Modules that were imported in between keep the names that they took."""
    global _is_installed
    _is_installed = False
    while _replaced:
        namespace, name, original, facade = _replaced.pop()
        if namespace.get(name) is facade:
            namespace[name] = original
