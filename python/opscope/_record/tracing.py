"""Connecting the C tracer to the interpreter."""

from __future__ import annotations

import enum
import gc
import os
import sys
import threading

from .. import _core


class Detail(enum.IntEnum):
    """Mirrors src/python/tracer.h."""

    OFF = 0
    MODULES = 1
    STACKS = 2
    CALLS = 3


if sys.version_info >= (3, 12):
    _EVENTS = sys.monitoring.events
    _CALLBACKS = {
        **dict.fromkeys((_EVENTS.PY_START, _EVENTS.PY_RESUME, _EVENTS.PY_THROW), _core.on_enter),
        **dict.fromkeys((_EVENTS.PY_RETURN, _EVENTS.PY_YIELD, _EVENTS.PY_UNWIND), _core.on_leave),
        **dict.fromkeys((_EVENTS.C_RETURN, _EVENTS.C_RAISE), _core.on_builtin_return),
        _EVENTS.CALL: _core.on_call,
    }
    _OF_BUILTINS = _EVENTS.CALL | _EVENTS.C_RETURN | _EVENTS.C_RAISE
    # cProfile and torch.profiler need id 2. These are the ids that nobody is assigned.
    _TOOLS = (4, 3)

    def _hook(detail: Detail) -> None:
        tool = next((tool for tool in _TOOLS if sys.monitoring.get_tool(tool) is None), None)
        if tool is None:
            return  # the ranges are counted in missing_stacks
        sys.monitoring.use_tool_id(tool, "opscope")
        for event, callback in _CALLBACKS.items():
            sys.monitoring.register_callback(tool, event, callback)
        unwanted = _OF_BUILTINS if detail is Detail.MODULES else 0
        sys.monitoring.set_events(tool, sum(_CALLBACKS) & ~unwanted)

    def _unhook() -> None:
        for tool in _TOOLS:
            if sys.monitoring.get_tool(tool) == "opscope":
                sys.monitoring.set_events(tool, 0)
                for event in _CALLBACKS:
                    sys.monitoring.register_callback(tool, event, None)
                sys.monitoring.free_tool_id(tool)

else:

    def _hook(detail: Detail) -> None:
        if threading.getprofile() is None:
            threading.setprofile(_core.adopt_thread)

    def _unhook() -> None:
        if threading.getprofile() is _core.adopt_thread:
            threading.setprofile(None)


class Tracer:
    _detail: Detail | None = Detail.OFF  # None after an interrupted change

    def configure(self, detail: Detail) -> None:
        if detail is self._detail:
            return
        self._detail = None
        _core.configure_tracer(Detail.OFF, None, ())
        _unhook()
        if detail is not Detail.OFF:
            import torch

            folders = (folder for folder in sys.path if isinstance(folder, str))
            prefixes = tuple(os.path.join(os.path.abspath(folder), "") for folder in folders)
            _hook(detail)
            _core.configure_tracer(detail, torch.nn.Module._wrapped_call_impl.__code__, prefixes)
        self._detail = detail


def watch_collections() -> None:
    _core.prepare_for_collections()
    if _core.on_collection not in gc.callbacks:
        gc.callbacks.append(_core.on_collection)


def ignore_collections() -> None:
    if _core.on_collection in gc.callbacks:
        gc.callbacks.remove(_core.on_collection)
