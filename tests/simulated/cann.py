"""A simulated CANN that is complete enough for the real torch_npu, and the platform on it.

torch_npu's task queue, allocators, collector and analyser are then the vendor's own code.
"""

import ctypes
import functools
import importlib
import importlib.util
import itertools
import os
import re
import shutil
from pathlib import Path

import torch

from .libraries import SOURCES, compile_library

# These are empty, and lead to libascendcl.so.
_ALIASES = (
    *("acl_op_compiler", "acl_tdt_channel", "ascend_dump", "ascend_hal", "ge_runner", "graph"),
    *("hccl", "msprofiler", "nnopbase"),
)
_HOOKS_OF_THE_CACHE = (
    *(
        "InitPTACacheThreadLocal",
        "UnInitPTACacheThreadLocal",
        "SetPTAHashKey",
        "SetPTACacheHashKey",
    ),
    "AddTensorAddrToCachedList",
)


def has_torch_npu():
    """torch_npu must wait for `load`, so PyTorch may not import it by itself."""
    is_held_back = os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD") == "0"
    return is_held_back and importlib.util.find_spec("torch_npu") is not None


def _named_functions():
    """Those of CANN that torch_npu links to or looks up."""
    package = Path(importlib.util.find_spec("torch_npu").origin).parent
    pattern = re.compile(rb"\0((?:acl[a-z]*|rt|hal|Msprof)[A-Z]\w+|HcclSetConfig)(?=\0)")
    libraries = (package / "lib" / name for name in ("libtorch_npu.so", "libtensorpipe.so"))
    return {name.decode() for path in libraries for name in pattern.findall(path.read_bytes())}


def _write_functions(path, names):
    """Each succeeds and does nothing, unless another source has it."""
    path.write_text(
        "".join(f"__attribute__((weak)) int {n}(void) {{ return 0; }}\n" for n in names)
    )
    return str(path)


def build(home):
    """Makes a folder for ASCEND_HOME_PATH."""

    def library(name, source, *flags):
        compile_library(source, folder / f"lib{name}.so", f"-Wl,-soname,lib{name}.so", *flags)

    folder, tools = home / "lib64", home / "tools/profiler"
    for name in (folder, "compiler", "runtime", "opp/built-in", "opp/vendors", tools / "bin"):
        (home / name).mkdir(parents=True)
    names = _named_functions()
    operators = {name for name in names if name.startswith("aclnn")}
    pairs = {name.removesuffix("GetWorkspaceSize") for name in operators}
    (home / "operators.inc").write_text("".join(f"OPERATOR({name})\n" for name in pairs))
    rest = _write_functions(home / "rest.c", [*(names - operators), *_HOOKS_OF_THE_CACHE])
    runtime = str(SOURCES / "acl_runtime.c")
    compile_library("device.c", folder / "libsimdevice.so")
    library("ascendcl", "acl.c", "-DHAVE_RUNTIME", runtime, rest)
    on_runtime = "-Wl,--no-as-needed", "-lascendcl"
    for name in _ALIASES:
        library(name, os.devnull, "-xc", *on_runtime)
    library("opapi", "opapi.c", "-O0", f"-I{home}", *on_runtime)
    library("mspti", "mspti.c")
    library("ms_tools_ext", "mstx.c")
    (home / "ascend_toolkit_install.info").write_text("package_name=toolkit\nversion=9.9.SIM\n")
    shutil.copy(SOURCES / "msprof", tools / "bin")
    script = tools / "profiler_tool/analysis/msprof/msprof.py"  # torch_npu checks that it is there
    script.parent.mkdir(parents=True)
    script.touch()
    return home


def environment(home):
    """What a new process needs to import torch_npu."""
    return {
        "ASCEND_HOME_PATH": str(home),
        "ASCEND_OPP_PATH": str(home / "opp"),
        "LD_LIBRARY_PATH": str(home / "lib64"),
        "PATH": f"{home / 'tools/profiler/bin'}{os.pathsep}{os.environ['PATH']}",
        "ACL_OP_INIT_MODE": "2",  # no operator is compiled
        "PYTORCH_NPU_ALLOC_CONF": "expandable_segments:False",
    }


@functools.cache
def load(parent):
    """Builds a CANN in that folder and imports torch_npu over it, for forked processes to use."""
    home = build(parent / "for-torch-npu")
    os.environ.update(environment(home))
    # The loader's path was fixed when this process began. It does find a loaded library by name.
    for name in ("ascendcl", *_ALIASES, "opapi", "mspti", "ms_tools_ext"):
        ctypes.CDLL(str(home / f"lib64/lib{name}.so"))
    importlib.import_module("torch_npu")
    return home


class Platform:
    """As platforms.Platform, on the real torch_npu. It has opened no device yet."""

    tensor_device = "npu"

    def __init__(self, device):
        self.device = device
        self.module = importlib.import_module("torch_npu").npu
        self.set_device, self.synchronize = self.module.set_device, self.module.synchronize
        self._runtime, self._operators = device.open("libascendcl.so"), device.open("libopapi.so")
        self._operators.sim_opapi_kernel.restype = ctypes.c_char_p

    def _set_label(self, label):
        self._operators.sim_opapi_set_label(label.encode())

    label = property(fset=_set_label)

    @property
    def launched(self):
        kernel = self._operators.sim_opapi_kernel
        names = (kernel(ctypes.c_size_t(index)) for index in itertools.count())
        return [name.decode() for name in itertools.takewhile(bool, names)]

    def _devices(self, has_property):
        has_property.restype = ctypes.c_bool
        return set(filter(has_property, range(self.module.device_count())))

    @property
    def started(self):
        return self._devices(self._runtime.sim_acl_is_open)

    @property
    def synchronised(self):
        return self._devices(self._runtime.sim_acl_was_waited_for)

    def submit(self, name):
        """Launches a kernel through the task queue, and from no operator."""
        tensor = torch.empty(1, device="npu")
        self._operators.sim_opapi_name_next(name.encode())
        torch.autograd._enable_record_function(False)
        try:
            tensor.neg_()
        finally:
            torch.autograd._enable_record_function(True)
