"""The inside of `opscope run`: runs the program as Python would, with a profiler around it.

Arguments: CAPTURE_FOLDER FEATURES MAX_BYTES script|module TARGET [ARGUMENT...]
"""

from __future__ import annotations

import atexit
import builtins
import functools
import io
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

from .._compat.profiler import profile
from .._problems import warn
from .._record.options import Options
from .._record.patches import after_import
from .._record.session import Capture
from .._steps import flight, optimizer


class _InFolder(profile):
    def __init__(self, folder: Path, **options: Any) -> None:
        super().__init__(**options)
        self._folder = folder
        self.leaves_device_to_another = False

    def _wants_npu_memory(self) -> bool:
        return super()._wants_npu_memory() and not self.leaves_device_to_another

    def _output(self) -> tuple[Path, str | None]:
        return self._folder, None

    def _new_capture(self, options: Options) -> Capture:
        return Capture(self._folder, False, self.max_capture_bytes or 0)

    def start_or_warn(self) -> None:
        try:
            self.start()
        except OSError as error:
            warn(f"nothing is recorded: {error.strerror}")


class _WholeRun:
    """The host is recorded from the import of PyTorch, and the device from its first use.

    Looking for a device any earlier would fix the visible ones before the program has chosen them.
    """

    def __init__(self, folder: Path, features: list[str], max_bytes: int) -> None:
        self._folder, self._pid = folder, os.getpid()
        self._wants_device = "host-only" not in features
        self._inputs = {
            "record_shapes": "shapes" in features,
            "profile_memory": "memory" in features,
        }
        self._device: _InFolder | None = None
        self._host = _InFolder(
            folder,
            activities=["CPU"],
            with_stack="stack" in features,
            with_modules="modules" in features,
            follow_children="children" in features,
            max_capture_bytes=max_bytes or None,
            **self._inputs,
        )
        self._host.leaves_device_to_another = self._wants_device

    def start(self) -> None:
        if self._pid != os.getpid():
            return  # a forked child was the first to import PyTorch
        self._host.start_or_warn()
        self._watch_groups()
        if self._wants_device:
            self._watch_devices()
            if "torch_npu" not in sys.modules:
                after_import("torch_npu", self._watch_devices)

    def _watch_groups(self) -> None:
        """Most programs destroy their process groups before the profiler stops and can ask."""
        distributed = sys.modules["torch"].distributed
        if not distributed.is_available():
            return
        destroy = distributed.destroy_process_group

        @functools.wraps(destroy)
        def describe_and_destroy(*arguments: Any, **keywords: Any) -> Any:
            if self._pid == os.getpid():
                self._host._describe_job()
            return destroy(*arguments, **keywords)

        distributed.destroy_process_group = describe_and_destroy

    def _watch_devices(self) -> None:
        torch = sys.modules["torch"]
        for name in ("cuda", "xpu", "mtia", torch._C._get_privateuse1_backend_name()):
            module = getattr(torch, name, None)
            if hasattr(module, "_lazy_init"):
                self._watch(module)

    def _watch(self, module: Any) -> None:
        initialise = module._lazy_init

        @functools.wraps(initialise)
        def initialise_and_record() -> None:
            initialise()
            # The initialisation itself comes here too, before it is complete.
            if self._wants_device and module.is_initialized():
                self._wants_device = False
                module._lazy_init = initialise
                self._start_device()

        module._lazy_init = initialise_and_record

    def _start_device(self) -> None:
        if self._pid != os.getpid():
            return
        if not self._host._options().has_bridge:
            warn("without the bridge, `opscope run` records the host only; install a C++ compiler")
            return
        self._device = _InFolder(self._folder, **self._inputs)
        self._device.start_or_warn()
        optimizer.listen(self._device.step)  # where its records may be moved
        atexit.register(self._device.stop)  # before the vendor's own handler

    def stop(self) -> None:
        if self._device:
            self._device.stop()
        self._host.stop()


class _Flight(flight.flight_recorder):
    """Its ring is the folder that the opscope program reads if the process is killed."""

    _gives_way = True

    def __init__(self, folder: Path, features: list[str], max_bytes: int) -> None:
        super().__init__(
            folder.parent,
            ring_bytes=max_bytes or flight.DEFAULT_RING_BYTES,
            light="light" in features,
            record_shapes="shapes" in features,
            profile_memory="memory" in features,
            with_stack="stack" in features,
            with_modules="modules" in features,
        )
        self._folder, self._pid = folder, os.getpid()

    def _new_ring_folder(self) -> Path:
        return self._folder

    def start(self) -> None:
        if self._pid == os.getpid():
            super().start()
            optimizer.listen(self.step)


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
    after_import("torch", profiler.start)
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
