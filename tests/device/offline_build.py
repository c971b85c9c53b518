"""Builds opscope into build/device, with what the machine has.

A machine that runs Python has the libraries of zlib and SQLite, but often not their headers.
`make test-device-headers`, on a machine that has them, puts both in build/device-headers.
"""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import zlib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "build/device" / f"python-{zlib.crc32(os.fsencode(sys.prefix)):08x}"
BROUGHT = ROOT / "build/device-headers"
# By CMake's name: the headers, the library, and Debian's package.
LIBRARIES = {
    "ZLIB": (("zlib.h", "zconf.h"), "libz.so.1", "zlib1g-dev"),
    "SQLite3": (("sqlite3.h",), "libsqlite3.so.0", "libsqlite3-dev"),
}
PACKAGES = {
    "scikit_build_core": "scikit-build-core>=0.11",
    "pytest": "pytest",
    "hypothesis": "hypothesis",
}


class BuildError(Exception):
    """Its text has the remedy."""


def _compiler(*arguments, source=""):
    command = [*shlex.split(os.environ.get("CC", "cc")), *arguments]
    try:
        result = subprocess.run(command, input=source, capture_output=True, text=True)
    except FileNotFoundError:
        raise BuildError(f"there is no {command[0]}; install g++, or name one in CC") from None
    return result.stdout if result.returncode == 0 else ""


def _find_header(name):
    rule = _compiler("-M", "-x", "c", "-", source=f"#include <{name}>")
    found = re.search(rf"\S*/{re.escape(name)}", rule)
    return Path(found[0]) if found else None


def _find_library(name):
    path = Path(_compiler(f"-print-file-name={name}").strip())
    return Path(os.path.normpath(path)) if path.is_absolute() else None


def bring_headers():
    for name, (headers, library, package) in LIBRARIES.items():
        files = [*map(_find_header, headers), _find_library(library)]
        if not all(files):
            raise BuildError(f"this machine lacks {headers[0]} too; install {package}")
        (BROUGHT / name).mkdir(parents=True, exist_ok=True)
        for path in files:
            shutil.copy(path, BROUGHT / name)
    print(f"Take {BROUGHT.relative_to(ROOT)} along with the checkout.")


def library_settings():
    """CMake's variables for each library whose headers the compiler does not find."""
    settings = {}
    for name, (headers, library, package) in LIBRARIES.items():
        if _find_header(headers[0]):
            continue
        for folder, libraries in (
            (BROUGHT / name, BROUGHT / name),
            (Path(sys.base_prefix, "include"), Path(sys.base_prefix, "lib")),  # as with conda
        ):
            found = _find_library(library) or libraries / library
            if (folder / headers[0]).exists() and found.exists():
                settings |= {f"{name}_INCLUDE_DIR": folder, f"{name}_LIBRARY": found}
                break
        else:
            raise BuildError(
                f"there is no {headers[0]}; install {package}, or run `make test-device-headers` "
                f"on a machine that has it and bring {BROUGHT.relative_to(ROOT)} along"
            )
    return settings


def _pip_install(target, arguments, environment, seconds):
    """Its output, if it failed."""
    pip = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", "--no-cache-dir"]
    try:
        result = subprocess.run(
            [*pip, "--upgrade", "--target", str(target), *arguments],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        return f"pip did not end within {seconds} s"
    return result.returncode and "\n".join(result.stdout.splitlines()[-60:])


def _fetch_missing_packages(environment, say):
    """Only a machine that lacks one of them is asked for its network."""
    sys.path.append(str(FOLDER / "packages"))
    for module, wanted in PACKAGES.items():
        arguments = ["--retries=0", "--timeout=10", wanted]
        if importlib.util.find_spec(module):
            continue
        if _pip_install(FOLDER / "packages", arguments, environment, 120):
            problem = f"pip cannot get {wanted}; bring it along, in a folder on PYTHONPATH"
            if module == "scikit_build_core":
                raise BuildError(problem)
            say(f"The shared checks will fail, as {problem}")


def install(say):
    """The environment in which Python finds this build first, and keeps its caches beside it."""
    if not importlib.util.find_spec("torch"):
        raise BuildError(f"{sys.executable} has no PyTorch; name the job's in PYTHON or VENV")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise BuildError("there is no Python.h; install python3-dev")
    settings = library_settings()
    environment = dict(os.environ)

    def prepend(variable, *folders):
        parts = [*map(str, folders), environment.get(variable)]
        environment[variable] = os.pathsep.join(filter(None, parts))

    prepend("PYTHONPATH", FOLDER / "site", FOLDER / "packages", ROOT / "tests")
    prepend("PATH", Path(sys.executable).parent)  # CMake and ninja may be Python's packages
    for name, path in settings.items():
        say(f"Building with {name}={path}")
        if name.endswith("_LIBRARY") and BROUGHT in path.parents:
            prepend("LD_LIBRARY_PATH", path.parent)
    environment.update(
        PYTHONUNBUFFERED="1",
        XDG_CACHE_HOME=str(FOLDER / "cache"),
        TRITON_CACHE_DIR=str(FOLDER / "cache/triton"),
        TORCHINDUCTOR_CACHE_DIR=str(FOLDER / "cache/inductor"),
    )
    environment.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))
    _fetch_missing_packages(environment, say)
    options = [f"build-dir={FOLDER / 'cmake'}", "install.strip=false"]
    options += [f"cmake.define.{name}={path}" for name, path in settings.items()]
    arguments = ["--no-index", "--no-deps", "--no-build-isolation", str(ROOT)]
    arguments += [f"--config-settings={option}" for option in options]
    if failure := _pip_install(FOLDER / "site", arguments, environment, 900):
        raise BuildError(f"the build failed\n{failure}")
    return environment


if __name__ == "__main__":
    try:
        bring_headers()
    except BuildError as error:
        sys.exit(str(error))
