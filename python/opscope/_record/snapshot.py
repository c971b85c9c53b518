"""PyTorch's own history of a device's allocator, for pytorch.org/memory_viz."""

import sys
from pathlib import Path
from typing import Any

from .._files import replacing
from .._problems import warn_once
from .accelerators import Accelerator

_MOST_ENTRIES = 100_000


class MemorySnapshot:
    def __init__(self, accelerator: Accelerator | None) -> None:
        self.path: Path | None = None
        self._memory: Any = accelerator and getattr(accelerator.module, "memory", None)
        self._is_ours = False
        if not hasattr(self._memory, "_dump_snapshot"):
            self._memory = None
            warn_once("there is no memory snapshot: PyTorch keeps none for this platform")
        self._device_type = accelerator.device_type if accelerator else ""

    def start(self) -> None:
        if self._memory is None:
            return
        try:
            # A history that the job keeps for itself goes on as it is.
            is_on = getattr(sys.modules["torch"]._C, f"_{self._device_type}_isHistoryEnabled", None)
            if not (is_on and is_on()):
                self._memory._record_memory_history(max_entries=_MOST_ENTRIES)
                self._is_ours = True
        except Exception as error:
            self._memory = None
            warn_once(f"there is no memory snapshot: {error}")

    def save(self, path: Path) -> None:
        if self._memory is None:
            return
        try:
            try:
                with replacing(path) as draft:
                    self._memory._dump_snapshot(str(draft))
                self.path = path
            finally:
                if self._is_ours:
                    self._memory._record_memory_history(enabled=None)
        except Exception as error:
            warn_once(f"the memory snapshot was not saved: {error}")
