"""Learning which NPU a job is about to use, before its first operator there runs."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Callable

from .. import bridge

_Listener = Callable[[int], None]

_lock = threading.RLock()  # other threads' first operators wait here until the collector runs
_listeners: list[_Listener] = []


def _tell(device: int) -> None:
    """Runs inside the operator, on the job's thread. -1 stands for that thread's device."""
    # Within a compiled function, Dynamo would trace our calls.
    set_tracer = sys.modules["torch"]._C._dynamo.eval_frame.set_eval_frame
    tracer = set_tracer(None)
    try:
        with _lock:
            while _listeners:
                _listeners.pop(0)(device)
            bridge.load().listen_for_devices(None)
    finally:
        set_tracer(tracer)


_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int)(_tell)


def listen(listener: _Listener) -> None:
    """It is called once, and must not raise."""
    with _lock:
        bridge.load().listen_for_devices(_CALLBACK)
        _listeners.append(listener)


def cancel(listener: _Listener) -> None:
    """After this, the listener neither runs nor will."""
    with _lock:
        if listener in _listeners:
            _listeners.remove(listener)
            if not _listeners:
                bridge.load().listen_for_devices(None)


def _forget_after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _listeners.clear()


os.register_at_fork(after_in_child=_forget_after_fork)
