"""The inside of `opscope run`: runs the program as Python would, with a profiler around it.

Arguments: CAPTURE_FOLDER FEATURES MAX_BYTES script|module TARGET [ARGUMENT...]
"""

from __future__ import annotations

import atexit
import builtins
import io
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType

from .._record.patches import after_import
from .._steps import flight
from .._steps.whole_run import _Flight, _WholeRun


def _fresh_main() -> ModuleType:
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    return main


def _run_module(name: str, alter_argv: bool) -> None:
    """Unlike runpy's public functions, this leaves the module as __main__ for exit handlers."""
    _fresh_main()
    runpy._run_module_as_main(name, alter_argv)  # type: ignore[attr-defined]


def _run_script(script: str) -> None:
    path = os.path.abspath(script)
    is_application = pkgutil.get_importer(path) is not None  # a folder or a zip file
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    if is_application:
        sys.path[0:1] = [path]
        _run_module("__main__", alter_argv=False)
        return
    with io.open_code(path) as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    namespace = vars(_fresh_main())
    namespace.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    exec(code, namespace)


def _without_launcher(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    return traceback


def main() -> None:
    folder, features, max_bytes, kind, target, *arguments = sys.argv[1:]
    recorder = _Flight if "flight" in features.split(",") else _WholeRun
    profiler = recorder(Path(folder).absolute(), features.split(","), int(max_bytes))
    # Scripts set variables such as OMP_NUM_THREADS before they import PyTorch, so we wait for that.
    after_import("run", "torch", profiler.start)
    atexit.register(profiler.stop)
    sys.argv[:] = [target, *arguments]
    try:
        if kind == "module":
            _run_module(target, alter_argv=True)
        else:
            _run_script(target)
    except Exception as error:
        flight.report_uncaught(error)  # the program's own hook may not pass it on
        error.__traceback__ = _without_launcher(error.__traceback__)
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)


if __name__ == "__main__":
    launcher = sys.modules["__main__"]  # keeps this module alive once the program has its name
    main()
