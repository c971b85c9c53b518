"""The bindings of torch_npu's collector. As the real ones, they ignore what ACL returns."""

import ctypes
import enum
import itertools
import os
import queue
import struct
import threading
import time
import types
from pathlib import Path

state = types.SimpleNamespace(owner=None, config=None, acl_config=None, marks=None, device=None)
_tasks = queue.Queue()
_ids = itertools.count()
_MASKS = {"Level_none": 0, "Level0": 0x801, "Level1": 0x27, "Level2": 0x12F}


class ProfilerActivity(enum.Enum):
    CPU = 1
    NPU = 2


class _ExperimentalConfig(types.SimpleNamespace):
    pass


class NpuProfilerConfig:
    def __init__(self, path, shapes, memory, stack, flops, modules, experimental, /):
        assert isinstance(path, str) and isinstance(experimental, _ExperimentalConfig)
        assert {type(flag) for flag in (shapes, memory, stack, flops, modules)} == {bool}
        self.path, self.experimental = Path(path), experimental


def _get_monotonic():
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)


def _get_syscnt_enable():
    return False


def _note(category, correlation, name):
    if state.marks is not None:
        ids = threading.get_native_id(), os.getpid()
        payload = struct.pack("<qQQQQ", _get_monotonic(), category, correlation, *ids)
        payload += struct.pack("<HI", 1, len(name)) + name.encode()
        state.marks.append(struct.pack("<HI", 2, len(payload)) + payload)


def _consume():
    while True:
        correlation, name, arguments = _tasks.get()
        _note(2, correlation, name)
        state.device.launch(name, *arguments)
        _note(3, correlation, name)
        _tasks.task_done()


def _enqueue(name, *arguments):
    correlation = next(_ids)
    _note(0, 0, name)
    _tasks.put((correlation, name, arguments))
    _note(1, correlation, name)


def attach(platform):
    state.device, state.current_device = platform.device, platform.current_device
    state.acl = platform.device.open("libascendcl.so")
    state.acl.aclprofCreateConfig.restype = ctypes.c_void_p
    if os.environ.get("TASK_QUEUE_ENABLE") != "0":
        platform.submit, platform.wait_for_queue = _enqueue, _tasks.join
        threading.Thread(target=_consume, daemon=True).start()


def _init_profiler(path, activities):
    state.acl.aclprofInit(path.encode(), ctypes.c_size_t(len(path.encode())))


def _make_acl_config(config):
    if state.acl_config is None:
        wanted = config.experimental
        mask = ctypes.c_uint64(_MASKS[wanted.trace_level] | (0x80 if wanted.msprof_tx else 0))
        device = ctypes.byref(ctypes.c_uint32(state.current_device()))
        made = state.acl.aclprofCreateConfig(device, 1, 255, None, mask)
        state.acl_config = ctypes.c_void_p(made)
    return state.acl_config


def _warmup_profiler(config, activities):
    state.acl.aclprofWarmup(_make_acl_config(config))


def _start_profiler(config, activities):
    assert state.owner is None, "the profiler is already enabled"
    state.acl.aclprofStart(_make_acl_config(config))
    state.owner, state.config = threading.current_thread(), config
    state.marks = [] if ProfilerActivity.CPU in activities else None


def _stop_profiler():
    assert state.owner is threading.current_thread(), "the profiler's state is on another thread"
    marks, state.marks = state.marks, None
    if marks:
        (state.config.path / "FRAMEWORK").mkdir(exist_ok=True)
        (state.config.path / "FRAMEWORK/torch.op_mark").write_bytes(b"".join(marks))
    state.acl.aclprofStop(state.acl_config)
    state.acl.aclprofDestroyConfig(state.acl_config)
    state.owner = state.config = state.acl_config = None


def _finalize_profiler():
    state.acl.aclprofFinalize()
