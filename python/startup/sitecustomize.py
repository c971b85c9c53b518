"""Starts the recording of `opscope run` in an interpreter that runs the job as it always does.

src/cli/launch.c puts this folder on PYTHONPATH and its request in OPSCOPE_RUN. Both are taken out
again here, and nothing is imported that the job could notice until it has imported PyTorch.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec, PathFinder
    from types import ModuleType
    from typing import Any
else:
    PathFinder = sys.modules["_frozen_importlib_external"].PathFinder

HERE = os.path.dirname(__file__)


def warn(sentence: str) -> None:
    try:  # noqa: SIM105, as contextlib would be an import
        os.write(2, f"opscope: warning: {sentence}\n".encode(errors="replace"))
    except OSError:
        pass


def is_shadowed(name: str, path: "list[str]") -> bool:
    """Whether the job has a module of its own under the name of one that is on `path`."""
    ours = PathFinder.find_spec(name, path)
    loaded = sys.modules.get(name)
    theirs = getattr(loaded, "__spec__", None) if loaded else PathFinder.find_spec(name)
    return bool(ours and theirs and theirs.has_location and theirs.origin != ours.origin)


def take_modules(names: "set[str]") -> "dict[str, ModuleType]":
    taken = [name for name in list(sys.modules) if name.partition(".")[0] in names]
    return {name: sys.modules.pop(name) for name in taken}


class Run:
    """An import hook that waits for PyTorch. Jobs set variables such as OMP_NUM_THREADS first."""

    def __init__(self, witness: str, features: str, max_bytes: str, folder: str) -> None:
        self.witness, self.folder = witness, folder
        self.features, self.max_bytes = features.split(), int(max_bytes)
        self.pid, self.path = os.getpid(), sys.path[:]
        self.is_waiting, self.is_searching = True, False
        self.stop: Callable[[], None] | None = None
        had_atexit = "atexit" in sys.modules
        __import__("atexit").register(self.at_exit)  # the first, so it runs after the job's
        if not had_atexit:
            del sys.modules["atexit"]

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name != "torch" or self.is_searching:
            return None
        self.is_searching = True  # another hook may ask all the others too
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(
                filter(None, (each.find_spec(name, path, target) for each in finders)), None
            )
        finally:
            self.is_searching = False
        # The search may only be a check that PyTorch exists, so the wait goes on until it runs.
        if spec and spec.loader:
            self.start_after(spec.loader)
        return spec

    def start_after(self, loader: "Any") -> None:
        execute = loader.exec_module

        def exec_module(module: "ModuleType") -> None:
            try:
                execute(module)
            except BaseException as error:  # whose traceback is to lack this frame
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise
            if module.__name__ == "torch":
                loader.exec_module = execute
                self.start()

        loader.exec_module = exec_module

    def start(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        was_waiting, self.is_waiting = self.is_waiting, False
        if not was_waiting or self.pid != os.getpid():
            return
        # The job's own csv.py is not for us to run, and our `import csv` must not take its place.
        library = os.path.dirname(os.__file__)
        path = sorted(self.path, key=lambda each: each != library and "lib-dynload" not in each)
        names = getattr(sys, "stdlib_module_names", ())  # an older Python gets the warning below
        shadowed = {name for name in names if is_shadowed(name, path)}
        shadowed |= {"opscope"} if is_shadowed("opscope", self.path) else set()
        theirs, first = take_modules(shadowed), path if shadowed else []
        sys.path[:0] = first
        try:
            from opscope import _core
            from opscope._steps import whole_run

            _core.await_results_at_exit(self.witness)
            self.stop = whole_run.start(self.folder, self.features, self.max_bytes)
        except ImportError as error:
            warn(f"{sys.executable} cannot record: {error}; install opscope there")
        except Exception as error:
            warn(f"the recording did not start: {error!r}")
        finally:
            del sys.path[: len(first)]
            take_modules(shadowed)
            sys.modules.update(theirs)

    def at_exit(self) -> None:
        if self.stop:
            self.stop()
        elif self.is_waiting and self.pid == os.getpid():
            try:
                os.rmdir(self.folder)
            except OSError:
                return
            warn("nothing was recorded, as PyTorch was never imported")


def take_request() -> "Run | None":
    request = os.environ.get("OPSCOPE_RUN", "").split("\x1f", 5)
    # A wrapper around the interpreter may run Python programs of its own before the job.
    if len(request) != 6 or sys.argv[:1] != request[:1]:
        return None
    del os.environ["OPSCOPE_RUN"]
    rest = [each for each in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if each != HERE]
    if rest or request[1]:  # it was set, if only to nothing
        os.environ["PYTHONPATH"] = os.pathsep.join(rest)
    return Run(*request[2:])


sys.path[:] = [each for each in sys.path if each != HERE]
sys.path_importer_cache.pop(HERE, None)
run = take_request()
this_module = sys.modules.pop(__name__)
try:
    # The environment's own. If there is none, `site` gets the error that it expects.
    __import__(__name__)
finally:
    if run and "torch" in sys.modules:
        run.start()
    elif run:
        sys.meta_path.insert(0, run)
