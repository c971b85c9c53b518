"""The accelerator of this machine, as PyTorch sees it."""

import contextlib
import ctypes
import functools
import importlib
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._enums import ProfilerActivity

_ASCEND_DRIVER_VERSION = Path("/usr/local/Ascend/driver/version.info")


@dataclass(frozen=True)
class Accelerator:
    platform: str  # as device_type, but "rocm" where PyTorch says "cuda" for AMD's
    device_type: str
    activity: ProfilerActivity

    @property
    def module(self) -> Any:
        return getattr(sys.modules["torch"], self.device_type)

    @property
    def names(self) -> set[str]:
        """What an activity may call it, in lower case."""
        names = {"gpu", self.platform, self.device_type, self.activity.name.lower()}
        if self.activity is ProfilerActivity.NPU:
            names.add("privateuse1")
        return names | {"hip"} if self.platform == "rocm" else names

    def is_in_use(self) -> bool:
        """Most calls on a device that is not would start it, which takes seconds and memory."""
        is_initialised = getattr(self.module, "is_initialized", None)
        return is_initialised is None or bool(is_initialised())

    def is_in_bad_fork(self) -> bool:
        """Whether the parent had started the device, which a forked child then cannot use."""
        return bool(getattr(self.module, "_is_in_bad_fork", bool)())

    def _busy_devices(self) -> list[int] | None:
        """Those that the job has used, found without starting any. None if that is not known."""
        is_cuda = self.device_type == "cuda"
        try:
            torch = sys.modules["torch"]
            is_busy = torch._C._cuda_hasPrimaryContext if is_cuda else self.module.memory_reserved
            found = [device for device in range(self.module.device_count()) if is_busy(device)]
        except (AttributeError, RuntimeError):
            return None
        return found if found or is_cuda or self.platform == "npu" else None

    def _threads_device(self) -> int | None:
        current = getattr(self.module, "current_device", None)
        return int(current()) if current and self.is_in_use() else None

    def current_device(self) -> int | None:
        """The job's. A thread that never chose one has device 0, which may be another rank's."""
        current = self._threads_device()
        may_be_unused = current == 0 or (current is not None and self.device_type == "cuda")
        busy = self._busy_devices() if may_be_unused else None
        return current if busy is None or current in busy else next(iter(busy), None)

    def _may_ask_for_stream(self) -> bool:
        """torch_npu then opens the thread's device, which the job may never have used."""
        return self.platform != "npu" or self._threads_device() in (self._busy_devices() or ())

    def current_stream(self) -> Any:
        current = getattr(self.module, "current_stream", None)
        return current() if current and self.is_in_use() and self._may_ask_for_stream() else None

    def select(self, device: int | None) -> None:
        if device is not None and hasattr(self.module, "set_device"):
            if self.platform == "npu":
                _open_npu(device)
            self.module.set_device(device)

    def devices_in_use(self) -> list[int | None]:
        """Those that the job has used, on any thread. None stands for a backend's only one."""
        if not (self.is_in_use() and hasattr(self.module, "synchronize")):
            return []
        busy = self._busy_devices()
        return [self._threads_device()] if busy is None else [*busy]

    def is_stream_capturing(self) -> bool:
        """Whether the calling thread's stream is capturing a graph."""
        is_capturing = getattr(self.module, "is_current_stream_capturing", bool)
        return self._may_ask_for_stream() and bool(is_capturing())

    def versions(self) -> dict[str, str]:
        torch = sys.modules["torch"]
        found = {"torch": str(torch.__version__)}
        if self.platform == "npu":
            found["torch_npu"] = torch_npu_version()
            found["CANN"] = cann_version()
            found["driver"] = _first_version([_ASCEND_DRIVER_VERSION])
        toolkit = "hip" if self.platform == "rocm" else self.platform
        if version := getattr(torch.version, toolkit, None):
            found[toolkit] = str(version)
        return found

    def describe_versions(self) -> str:
        return ", ".join(" ".join(each) for each in self.versions().items())

    def mismatch(self) -> str | None:
        """Each release of torch_npu is for the PyTorch with the same first two numbers."""
        versions = self.versions()
        ours, theirs = versions["torch"], versions.get("torch_npu", "")
        if theirs[:1].isdecimal() and ours.split(".")[:2] != theirs.split(".")[:2]:
            return f"torch_npu {theirs} is not made for PyTorch {ours}; install the matching one"
        return None


def has_ascend_driver() -> bool:
    return os.path.exists("/dev/davinci_manager")


def _is_available(device_type: str) -> bool:
    module = getattr(sys.modules["torch"], device_type, None)
    return module is not None and hasattr(module, "is_available") and bool(module.is_available())


def is_any_started() -> bool:
    """Unlike find(), it asks no driver, and so leaves the process free to fork."""
    torch = sys.modules["torch"]
    names = torch._C._get_privateuse1_backend_name(), "cuda", "xpu", "hpu", "mtia"
    modules = (module for name in names if (module := vars(torch).get(name)))
    return any(getattr(module, "is_initialized", lambda: True)() for module in modules)


def find() -> Accelerator | None:
    import torch

    # PyTorch imports an installed torch_npu by itself, unless it is old or was told not to.
    if "torch_npu" not in sys.modules and has_ascend_driver():
        with contextlib.suppress(ImportError):
            importlib.import_module("torch_npu")
    # This comes first because torch_npu's transfer_to_npu makes CUDA seem available.
    custom = torch._C._get_privateuse1_backend_name()
    if _is_available(custom):
        activity = ProfilerActivity.NPU if custom == "npu" else ProfilerActivity.PrivateUse1
        return Accelerator(custom, custom, activity)
    if _is_available("cuda"):
        return Accelerator("rocm" if torch.version.hip else "cuda", "cuda", ProfilerActivity.CUDA)
    for activity in (ProfilerActivity.XPU, ProfilerActivity.HPU, ProfilerActivity.MTIA):
        if _is_available(activity.name.lower()):
            return Accelerator(activity.name.lower(), activity.name.lower(), activity)
    return None


def torch_npu_version() -> str:
    return str(getattr(sys.modules.get("torch_npu"), "__version__", "not known"))


def _first_version(files: Iterable[Path]) -> str:
    for path in files:
        with contextlib.suppress(OSError):
            text = path.read_text(encoding="utf-8-sig", errors="replace")
            if found := re.search(r"^\s*version\s*=\s*(\S+)", text, re.IGNORECASE | re.MULTILINE):
                return found[1]
    return "not known"


def cann_version() -> str:
    home = os.environ.get("ASCEND_HOME_PATH", "")
    patterns = ("ascend_*_install.info", "*/ascend_*_install.info") if home else ()
    return _first_version(path for each in patterns for path in sorted(Path(home).glob(each)))


@functools.cache
def _cann() -> ctypes.CDLL:
    """For the calls that torch_npu makes with the GIL, so that no time limit could end them.

    They are made from here first, and torch_npu's own call then finds nothing left to do.
    """
    return ctypes.CDLL("libascendcl.so")  # torch_npu has loaded it


def threads_npu() -> int | None:
    """The NPU that torch_npu has opened for this thread, if any."""
    torch_npu = sys.modules.get("torch_npu")
    device = int(torch_npu._C._npu_getLocalDevice()) if torch_npu else -1
    return device if device >= 0 else None


def _open_npu(device: int) -> None:
    """Precedes torch.npu.set_device, which reports any failure."""
    if "torch_npu" in sys.modules and threads_npu() != device:
        _cann().aclrtSetDevice(device)


def initialise_npu_profiler(folder: Path) -> int:
    """Precedes _init_profiler, which ignores CANN's refusal to do it twice. Returns CANN's code."""
    path = os.fsencode(folder)
    return int(_cann().aclprofInit(path, ctypes.c_size_t(len(path))))
