"""Running the vendor's tools without a device. `make ascend-peers` installs them."""

import enum
import importlib
import os
import sys
import types
from pathlib import Path
from typing import Any

FOLDER = Path(sys.prefix, "ascend-peers")


def _stand_in(name: str, **members: Any) -> None:
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(members, __path__=[str(FOLDER.joinpath(*name.split(".")))])


def load_analyser() -> Any:
    """torch_npu's analyser is pure Python, in a package whose own imports need CANN.

    It keeps state and changes that of multiprocessing, so load it in a process made for it.
    """
    if not (FOLDER / "torch_npu").is_dir():
        raise FileNotFoundError(f"{FOLDER} has no torch_npu; run make ascend-peers")
    for package in ("", ".profiler", ".utils", "._C", "._init", "._init.common"):
        _stand_in(f"torch_npu{package}")
    _stand_in("torch_npu._C._profiler", _get_host_uid=lambda: 0)
    _stand_in("torch_npu._init.common.warning_utils", _should_print_warning=lambda: False)
    codes = "PARAM TYPE VALUE PTR INTERNAL MEMORY NOT_SUPPORT NOT_FOUND UNAVAIL SYSCALL PERMISSION"
    _stand_in(
        "torch_npu.utils._error_code",
        ErrCode=enum.Enum("ErrCode", codes),
        prof_error=str,
        pta_error=str,
    )
    return importlib.import_module("torch_npu.profiler.analysis._npu_profiler").NpuProfiler


def msprof_analyze(*arguments: object) -> tuple[list[str], dict[str, str]]:
    """The command, and its environment."""
    start = "from msprof_analyze.cli.entrance import msprof_analyze_cli as main; main()"
    command = [sys.executable, "-c", start, *map(str, arguments)]
    return command, os.environ | {"PYTHONPATH": str(FOLDER)}
