"""PyTorch's own history of a device's allocator, for pytorch.org/memory_viz."""

import pickle
import sys
from pathlib import Path
from typing import Any

from .._paths import write_file
from .._problems import warn_once, warning_of
from .accelerators import Accelerator

_MOST_ENTRIES = 100_000


class MemorySnapshot:
    def __init__(self) -> None:
        self.path: Path | None = None
        self._memory: Any = None  # PyTorch's module, while it keeps the history
        self._is_ours = False

    def start(self, accelerator: Accelerator | None) -> None:
        memory: Any = accelerator and getattr(accelerator.module, "memory", None)
        if not (accelerator and hasattr(memory, "_snapshot")):
            warn_once("there is no memory snapshot: PyTorch keeps none for this platform")
            return
        with warning_of("there is no memory snapshot"):
            # A history that the job keeps for itself goes on as it is.
            name = f"_{accelerator.device_type}_isHistoryEnabled"
            self._is_ours = not getattr(sys.modules["torch"]._C, name, bool)()
            if self._is_ours:
                memory._record_memory_history(max_entries=_MOST_ENTRIES)
            self._memory = memory

    def save(self, path: Path) -> None:
        if self._memory and not self.path:
            with warning_of("the memory snapshot was not saved"):
                # torch_npu's _dump_snapshot may start a profiler, and writes other files.
                write_file(path, pickle.dumps(self._memory._snapshot()))
                self.path = path
        if self._memory and self._is_ours:
            self._memory._record_memory_history(enabled=None)
