"""Calls into CANN that torch_npu makes while it holds the GIL.

No time limit could end one of those that hangs. So they are made from here first, without the GIL,
and torch_npu's own call then finds nothing left to do.
"""

import ctypes
import functools
import os
import sys
from pathlib import Path


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libascendcl.so")  # torch_npu has loaded it


def threads_device() -> int | None:
    """The NPU that torch_npu has opened for this thread, if any."""
    torch_npu = sys.modules.get("torch_npu")
    device = int(torch_npu._C._npu_getLocalDevice()) if torch_npu else -1
    return device if device >= 0 else None


def open_device(device: int) -> None:
    """Precedes torch.npu.set_device, which reports any failure."""
    if "torch_npu" in sys.modules and threads_device() != device:
        _library().aclrtSetDevice(device)


def initialise_profiler(folder: Path) -> int:
    """Precedes _init_profiler, which ignores CANN's refusal to do it twice. Returns CANN's code."""
    path = os.fsencode(folder)
    return int(_library().aclprofInit(path, ctypes.c_size_t(len(path))))
