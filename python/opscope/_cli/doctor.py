"""The part of `opscope doctor` that needs PyTorch."""

import platform
import signal
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import torch

from .. import _core
from .._compat.profiler import profile
from .._problems import OpscopeWarning, say_many
from .._record import accelerators, bridge, collectors
from .._record.accelerators import Accelerator
from .._record.bridge import BuildError
from .._record.collectors import kineto_bridge
from .._record.collectors.ascend import has_task_queue
from .._record.collectors.device_recording import is_under_msprof

_Line = tuple[str, str]


def _state(check: Callable[[], object], refusal: str = "no") -> str:
    try:
        check()
    except (BuildError, OSError, ValueError) as error:
        return f"{refusal}: {getattr(error, 'strerror', None) or error}"
    return "ready"


def _why_there_is_none() -> str:
    toolkits = {"CUDA": torch.version.cuda, "ROCm": torch.version.hip}
    for name, version in toolkits.items():
        if version:
            return f"none: this PyTorch is built for {name} {version}, and finds no such device"
    if accelerators.has_ascend_driver():
        return "none: there is an Ascend driver, and no torch_npu that finds a device"
    return "none: this PyTorch finds only the CPU"


def _trial(accelerator: Accelerator) -> Iterator[_Line]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", OpscopeWarning)
        try:
            tensor = torch.empty(8, device=accelerator.device_type)
            with profile() as profiler:
                tensor.neg()
            names = [kernel.name for event in profiler.events() for kernel in event.kernels]
            outcome = f"aten::neg ran {names[0]}" if names else "no kernel of aten::neg was seen"
        except Exception as error:
            outcome = f"failed with {type(error).__name__}: {error}"
    yield "Trial", outcome
    for warning in caught:
        if warning.category is OpscopeWarning:
            yield "Warning", str(warning.message).removeprefix("opscope: ")


def _accelerator_lines(accelerator: Accelerator) -> Iterator[_Line]:
    count = getattr(accelerator.module, "device_count", lambda: 1)()
    yield "Accelerator", f"{accelerator.platform}, {say_many(count, 'device', 'devices')}"
    yield "Versions", accelerator.describe_versions()
    name, reason = collectors.choose("auto", accelerator, has_ascend_config=False)
    yield "Collector", f"{name}: {reason}"
    if name == "kineto":
        if isinstance(error := kineto_bridge.load(), BuildError):
            yield "Records", f"through Kineto's JSON: {error}"
        else:
            yield "Records", "from Kineto's memory"
    if accelerator.platform == "npu":
        yield "Task queue", "on: only torch_npu's collector sees it" if has_task_queue() else "off"
        yield "MSTX", "a tool listens" if _core.mstx_is_heard() else "no outside tool listens"
    if accelerator.platform == "npu" and is_under_msprof():
        yield "Warning", "msprof's variables are set, so the device is left to msprof"
    else:
        yield from _trial(accelerator)


def lines() -> Iterator[_Line]:
    yield "PyTorch", f"{torch.__version__}, on Python {platform.python_version()}"
    yield "Bridge", _state(bridge.load, "no, so PyTorch's own profiler collects operators")
    if accelerator := accelerators.find():
        yield from _accelerator_lines(accelerator)
    else:
        yield "Accelerator", _why_there_is_none()
        yield "Collector", "none: only the host is recorded"
    for name in ("cupti", "mspti", "acl"):
        yield f"Native {name}", _state(partial(_core.collector_check, name))


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # as in `opscope doctor | head`
    for label, text in lines():
        print(f"{label:16}{text}", flush=True)
