"""The files that CANN and torch_npu write themselves, which the capture's size limit covers."""

import contextlib
import os
from pathlib import Path

from ... import _core
from ..._problems import warn_once
from .base import Collector


def _bytes_below(path: Path) -> int:
    """CANN renames and removes files while it runs."""
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    total = 0
    for each in paths or [str(path)]:
        with contextlib.suppress(OSError):
            total += os.lstat(each).st_size
    return total


class AscendFolderCollector(Collector):
    writes_ascend_folder = True
    _last_size = 0

    def bytes_in_own_files(self) -> int:
        folder = self.folder
        paths = *folder.glob("PROF_*"), *folder.glob("FRAMEWORK/torch.*"), Path(f"{folder}_op_args")
        return sum(map(_bytes_below, paths))

    def bytes_to_set_aside(self, limit: int) -> int:
        """They grow until the next check, and again while the vendor stops."""
        before, self._last_size = self._last_size, self.bytes_in_own_files()
        return self._last_size + 2 * max(self._last_size - before, 0)

    def _report_other_npus(self) -> None:
        """CANN profiles one device. The allocator knows the job's others, and opens none to say."""
        accelerator, profiled = self.options.activities.accelerator, self.options.npu
        used = accelerator.devices_in_use() if accelerator else []
        if others := [f"NPU {each}" for each in used if each not in (profiled, None)]:
            sentence = (
                f"device activity may be missing, as CANN profiles only NPU {profiled} and the job "
                f"has also used {', '.join(others)}; use one process for each NPU, or choose the "
                "one to profile with torch.npu.set_device() before the profile starts"
            )
            warn_once(sentence)
            _core.record_problem(sentence)
