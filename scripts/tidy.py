"""Runs clang-tidy on the files given, each with the flags that its part is built with."""

import argparse
import importlib.util
import os
import runpy
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

C_FLAGS = [
    "-std=gnu11",
    "-D_GNU_SOURCE",
    '-DOPSCOPE_VERSION="0"',
    "-Isrc",
    *("-isystem", sysconfig.get_path("include")),
]


def has_header(name: str) -> bool:
    source = f"#include <{name}>".encode()
    return subprocess.run(["cc", "-E", "-"], input=source, capture_output=True).returncode == 0


def bridge_flags() -> list[str]:
    """Imports late, so that C files can be checked before opscope and PyTorch are installed."""
    from opscope._record.bridge import compile_flags

    return compile_flags()


def cupti_flags() -> list[str]:
    """NVIDIA's headers come with PyTorch. Without them, CUPTI's files are checked as stubs."""
    if not importlib.util.find_spec("torch"):
        return []
    return runpy.run_path("tests/simulated/libraries.py")["cupti_flags"]() or []


def main(paths: list[str], steps: int) -> int:
    budget = ["-Xclang", "-analyzer-config", "-Xclang", f"max-nodes={steps}"]
    optional = {
        "-DHAVE_ISAL": "isa-l/igzip_lib.h",
        "-DHAVE_ZSTD": "zstd.h",
    }
    c_flags = [*C_FLAGS, *(flag for flag, header in optional.items() if has_header(header))]
    cpp_flags = bridge_flags() if any(path.endswith(".cpp") for path in paths) else []

    def check(path: str) -> bool:
        flags = cpp_flags if path.endswith(".cpp") else c_flags
        flags = flags + cupti_flags() if Path(path).name.startswith(("cupti", "cudart")) else flags
        command = ["clang-tidy", "--quiet", path, "--", "-Iinclude", *budget, *flags]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    slowest_first = sorted(paths, key=lambda path: not path.endswith(".cpp"))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all([*pool.map(check, slowest_first)]) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--steps", type=int, required=True, help="of the analyser, in a function")
    sys.exit(main(**vars(parser.parse_args())))
