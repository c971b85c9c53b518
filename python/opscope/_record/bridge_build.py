"""Compiling C++ against the installed PyTorch, once for each user, version and source."""

import contextlib
import ctypes
import fcntl
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .._paths import PACKAGE, cache_folder, is_own

_LIBRARIES = ("-lopscope", "-ltorch_cpu", "-lc10", "-ldl")


class BuildError(Exception):
    pass


def _compiler() -> list[str]:
    if chosen := shlex.split(os.environ.get("CXX", "")):
        if not shutil.which(chosen[0]):
            raise BuildError(f"CXX names {chosen[0]}, which was not found")
        return chosen
    if found := next(filter(shutil.which, ("c++", "g++", "clang++")), None):
        return [found]
    raise BuildError("no C++ compiler was found; install g++, or name one in CXX")


def _torch_folders(kind: str, marker: str) -> list[Path]:
    """Wheels keep headers and libraries in the package, and conda-forge in the prefix."""
    import torch

    package = Path(torch.__file__).parent
    found = [base / kind for base in (package, Path(sys.prefix)) if (base / kind / marker).exists()]
    if not found:
        raise BuildError(f"this PyTorch has no {kind}/{marker}")
    return found


def compile_flags() -> list[str]:
    import torch

    version = tuple(int(part) for part in torch.__version__.split(".")[:2])
    flags = [
        "-std=c++20" if version >= (2, 11) else "-std=c++17",
        "-O2",
        "-DNDEBUG",
        "-DKINETO_NAMESPACE=libkineto",
        "-DFMT_HEADER_ONLY",
        "-fPIC",
        "-fno-plt",
        "-fvisibility=hidden",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}",
        f"-I{PACKAGE / 'include'}",
    ]
    for folder in _torch_folders("include", "ATen/record_function.h"):
        flags += ["-isystem", str(folder)]
    for folder in Path(torch.__file__).with_name("include"), Path(sys.prefix, "include"):
        flags += ["-isystem", str(folder / "kineto")]  # its headers include each other by name
    # conda-forge's protobuf, fmt and glog headers, which PyTorch's include
    return [*flags, "-idirafter", str(Path(sys.prefix) / "include")]


def _fingerprint(sources: Sequence[Path]) -> str:
    import torch

    libraries = _torch_folders("lib", "libtorch_cpu.so")[0]
    build = [
        torch.__version__,
        torch.version.git_version,
        torch._C._GLIBCXX_USE_CXX11_ABI,
        (libraries / "libtorch_cpu.so").stat().st_size,
        platform.machine(),
        platform.libc_ver(),
    ]
    digest = hashlib.sha256(repr(build).encode())
    headers = [*(PACKAGE / "bridge").rglob("*.h"), *(PACKAGE / "include").rglob("*.h")]
    for path in [*sources, *sorted(headers), Path(__file__)]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:20]


def _run(command: list[str], log: Path) -> None:
    result = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    if result.returncode != 0:
        log.write_bytes(os.fsencode(shlex.join(command)) + b"\n" + result.stdout + result.stderr)
        raise BuildError(f"{command[0]} failed; its output is in {log}")


def _compile(sources: Sequence[Path], optional: Sequence[Path], library: Path) -> None:
    compiler, flags, log = _compiler(), compile_flags(), library.with_suffix(".log")
    with tempfile.TemporaryDirectory(dir=library.parent) as scratch:

        def compile_one(source: Path) -> str | None:
            target = os.path.join(scratch, f"{source.stem}.o")
            try:
                _run([*compiler, *flags, "-c", str(source), "-o", target], log)
            except BuildError:
                if source in optional:
                    return None
                raise
            return target

        with ThreadPoolExecutor() as pool:
            objects = [target for target in pool.map(compile_one, [*sources, *optional]) if target]
        # The libraries are loaded by now, so the result needs no path to them.
        folders = [PACKAGE / "lib", *_torch_folders("lib", "libtorch_cpu.so")]
        linked = os.path.join(scratch, library.name)
        links = [f"-L{folder}" for folder in folders]
        _run([*compiler, "-shared", *objects, "-o", linked, *links, *_LIBRARIES], log)
        os.chmod(linked, 0o700)
        os.replace(linked, library)


def _is_cached(library: Path) -> bool:
    """One that another user may have written is built again."""
    return os.path.lexists(library) and is_own(library.lstat())


def build(name: str, sources: Sequence[Path], optional: Sequence[Path] = ()) -> Path:
    """Returns the cached shared library, or builds it. Optional sources may fail to compile."""
    try:
        library = cache_folder() / f"{name}-{_fingerprint([*sources, *optional])}.so"
        if not _is_cached(library):
            # The lock only saves work: without it each rank builds, and the rename keeps that safe.
            with open(library.with_suffix(".lock"), "a") as lock:
                with contextlib.suppress(OSError):
                    fcntl.lockf(lock, fcntl.LOCK_EX)
                if not _is_cached(library):
                    _compile(sources, optional, library)
    except OSError as error:
        raise BuildError(str(error)) from error
    return library


def load_library(path: Path) -> ctypes.CDLL:
    """Loads the very file that was checked, as another user may be able to swap a folder above it.

    The descriptor stays open: it is the library's name, for the loader and for debuggers.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        if not is_own(os.fstat(descriptor)):
            os.close(descriptor)
            raise BuildError(f"other users can write {path}; set XDG_CACHE_HOME to another folder")
        pinned = os.path.join(os.path.realpath("/proc/self"), "fd", str(descriptor))
        return ctypes.CDLL(pinned if os.path.exists(pinned) else str(path))
    except OSError as error:
        raise BuildError(f"{error}; remove {path} to have it built again") from error
