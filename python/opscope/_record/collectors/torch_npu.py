"""torch_npu's collector, with its analysis off.

Only it sees the task queue, through which a kernel is traced to its operator, and the NPU's
allocators. Its public classes would choose the folder themselves, so this calls what they call.
"""

import importlib
import inspect
import sys
from pathlib import Path
from typing import Any

from .. import ascend_runtime, foreign, patches
from ..ascend_config import ExportType
from ..marks import Tool
from .ascend_files import AscendFolderCollector
from .worker import CollectorError


def _mark_tool(mstx: Any) -> Tool:
    """torch_npu's keeps a stream's marks in order with the launches that wait in the task queue."""
    if "domain" in inspect.signature(mstx.range_start).parameters:
        return Tool(mstx.mark, mstx.range_start, mstx.range_end)
    return Tool(
        lambda message, stream, domain: mstx.mark(message),
        lambda message, stream, domain: mstx.range_start(message, stream),
        lambda range_id, domain: mstx.range_end(range_id),
    )


class TorchNpuCollector(AscendFolderCollector):
    can_record_host = True
    foreign_profiler = foreign.TORCH_NPU
    usual_seconds = 600.0  # CANN's stop waits for all of its files
    _is_started = _is_warm = False

    def _config(self) -> Any:
        options = self.options
        assert options.ascend
        theirs = importlib.import_module("torch_npu.profiler.experimental_config")
        known = inspect.signature(theirs._ExperimentalConfig).parameters
        arguments = options.ascend._arguments()
        arguments["msprof_tx"] = options.ascend.tx_enabled and "mstx" not in known
        arguments["mstx"] = options.ascend.tx_enabled
        # These steer torch_npu's analysis and Python, which are off. Only op_attr depends on the
        # export type, which is no list before torch_npu 7.0.
        arguments["export_type"] = ExportType.Db if arguments["op_attr"] else ExportType.Text
        del arguments["gc_detect_threshold"]
        config = theirs._ExperimentalConfig(**{n: v for n, v in arguments.items() if n in known})
        on_host = options.vendor_records_host
        return self._bindings.NpuProfilerConfig(
            str(self.folder),
            options.record_shapes,
            options.profile_memory,
            on_host and bool(options.with_stack),
            on_host and options.with_flops,
            on_host and options.with_modules,
            config(),
        )

    def prepare(self) -> None:
        try:
            self._bindings: Any = importlib.import_module("torch_npu._C._profiler")
        except ImportError as error:
            raise CollectorError(f'{error}; install it, or use collector="native"') from None
        kinds = self._bindings.ProfilerActivity
        # Its CPU activity writes the task queue's marks, which give kernels their steps too.
        self._has_device = not self.options.is_for_npu_memory
        self._activities = {kinds.NPU, kinds.CPU} if self._has_device else {kinds.CPU}
        self.needs_monitor = not self.options.vendor_records_host  # or no other thread can stop it
        self._native_config = self._config()
        self.folder = self.folder.resolve()
        self._thread.open()
        self._thread.prepare(self._prepare)  # a warm-up fixes the device as its thread's

    def _prepare(self) -> None:
        if self._has_device and (code := ascend_runtime.initialise_profiler(self.folder)):
            raise CollectorError(
                f"aclprofInit failed with code {code}; stop any other profiler of this device, and "
                "see CANN's log"
            )
        self._bindings._init_profiler(str(self.folder), self._activities)
        if self.options.warms_up and hasattr(self._bindings, "_warmup_profiler"):
            self._bindings._warmup_profiler(self._native_config, self._activities)
            self._is_warm = True

    def _read_clocks(self) -> dict[str, Any]:
        bindings = self._bindings
        has_counter = bool(bindings._get_syscnt_enable())
        return {
            "syscnt_enable": has_counter,
            "freq": bindings._get_freq() if has_counter else 100,
            "start_cnt": bindings._get_syscnt() if has_counter else 0,
            "start_monotonic": bindings._get_monotonic(),
        }

    def _start(self) -> None:
        self.start_info = self._read_clocks()
        self._bindings._start_profiler(self._native_config, self._activities)
        self._is_started = True

    def start(self) -> None:
        self._thread.run(self._start)
        # install() leaves torch_npu's own class in its module. Before 6.0.rc3 it has no ranges, so
        # marks then stay on the host.
        mstx = getattr(sys.modules.get("torch_npu.npu.mstx"), "mstx", None)
        if self._has_device and self.options.forwards_marks and hasattr(mstx, "range_start"):
            self.mark_tool = _mark_tool(mstx)
        self._wrap_functions()

    def _wrap_functions(self) -> None:
        """Has torch_npu put its ranges around events, and those with FLOPs around products."""
        interface = sys.modules.get("torch_npu.profiler.profiler_interface")
        if interface and self._has_device and self.options.activities.host:
            if hasattr(interface, "_enable_event_record"):
                enable, disable = interface._enable_event_record, interface._disable_event_record
                patches.add("torch_npu's ranges", "events", enable, disable)
            flops = getattr(interface, "FlopsHookManager", None)
            if flops and self.options.with_flops and self.options.forwards_marks:
                patches.add("torch_npu's ranges", "flops", flops.install, flops.uninstall)

    def _stop(self) -> None:
        try:
            if self._is_warm and not self._is_started:
                self._start()  # nothing else undoes a warm-up
            if self._is_started:
                self._bindings._stop_profiler()
        finally:
            self._bindings._finalize_profiler()

    def stop(self, records: Path | None) -> None:
        try:
            self._thread.finish(self._stop)
        finally:
            patches.undo("torch_npu's ranges")
        if not (records and self._has_device and self._is_started):
            return
        if not any(self.folder.glob("PROF_*")):  # torch_npu does not look at what ACL returns
            raise CollectorError(
                "CANN wrote no PROF_* folder; stop any other profiler of this device, see CANN's "
                "log, and run `opscope doctor`"
            )
        self._report_other_npus()
