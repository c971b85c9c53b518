"""Generated runs of a host and a GPU, as Kineto would record them. Times are in microseconds."""

import contextlib
import itertools
import json
from pathlib import Path

from support import load_quietly

START = 1_700_000_000_000_000
LAUNCH, LATENCY = 4, 2
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
UPLOAD, DOWNLOAD = "Memcpy HtoD (Pageable -> Device)", "Memcpy DtoH (Device -> Pageable)"
# Kernels' symbols, and their short names.
MANGLED = {
    "_ZN7ck_tile6kentryILi2ENS_4FmhaIDF16bEEEEvDpT1_": "ck_tile::kentry<...>",
    "_ZN2at6native12_GLOBAL__N_1L4fillEPDF16b": "fill",
    "_Z4copy6Params": "copy",
    "_ZN99short": "_ZN99short",
}
_numbers = itertools.count()


class Run:
    """A kernel starts when it has been launched and its stream is free."""

    def __init__(self):
        self.events = []
        self.now = START
        self.free_at = {}
        self.allocated = 0
        self._ids = itertools.count(1)

    def add(self, category, name, start, end, pid=1, tid=1, **arguments):
        event = {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid}
        self.events.append(event | {"ts": start, "dur": end - start, "args": arguments})

    @contextlib.contextmanager
    def range(self, name, category="cpu_op", **arguments):
        start = self.now
        yield
        self.add(category, name, start, self.now, **arguments)

    def region(self, name):
        return self.range(name, "user_annotation")

    def spend(self, time, name=None, category="user_annotation"):
        with self.range(name, category) if name else contextlib.nullcontext():
            self.now += time

    def launch(self, kernel, time, stream=7, call="cudaLaunchKernel", category="kernel", after=0):
        link = {"correlation": next(self._ids)}
        with self.range(call, "cuda_runtime", **link):
            self.now += LAUNCH
        start = max(self.now + LATENCY, self.free_at.get(stream, 0), after)
        self.free_at[stream] = start + time
        self.add(category, kernel, start, start + time, 0, stream, device=0, stream=stream, **link)

    def operator(self, name="aten::mm", kernel="gemm", device=1000, host=20, shapes=None, **more):
        inputs = {"Input Dims": shapes, "Input type": ["float"] * len(shapes)} if shapes else {}
        with self.range(name, **inputs):
            self.now += host - LAUNCH
            self.launch(kernel, device, **more)

    def synchronise(self, name="aten::item"):
        with self.range(name), self.range("cudaStreamSynchronize", "cuda_runtime"):
            self.now = max(self.now + 1, *self.free_at.values())

    def blocking_copy(self, name, time, size=1 << 20):
        with self.range("aten::copy_"):
            start, link = self.now, {"correlation": next(self._ids)}
            begun = max(start + LAUNCH, self.free_at.get(7, 0))
            self.free_at[7] = begun + time
            self.add(
                "gpu_memcpy",
                name,
                begun,
                begun + time,
                0,
                7,
                device=0,
                stream=7,
                bytes=size,
                **link,
            )
            self.now = begun + time + 1
            self.add("cuda_runtime", "cudaMemcpyAsync", start, self.now, **link)

    def allocate(self, size, address):
        """A negative size frees."""
        self.allocated += size
        arguments = {"Device Type": 1, "Device Id": 0, "Addr": address, "Bytes": size}
        totals = {"Total Allocated": self.allocated, "Total Reserved": 1 << 30}
        event = {"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "pid": 1, "tid": 1}
        with self.range("aten::clone"):
            self.events.append(event | {"ts": self.now + 1, "args": arguments | totals})
            self.now += 2

    def steps(self, work, count=6):
        for number in range(count):
            with self.region(f"ProfilerStep#{number}"):
                work(self, number)
        return self

    def save(self, name=None):
        path = Path(name or f"run{next(_numbers)}.json")
        path.write_text(json.dumps({"schemaVersion": 1, "traceEvents": self.events}))
        return path

    def load(self):
        return load_quietly(self.save())

    def step_time(self):
        return self.load().summary()["step_time"]["mean_us"]


def healthy(run, number=0, device=1000):
    """Ten long kernels, launched faster than they run."""
    for _ in range(10):
        run.operator(device=device, shapes=[[512, 256], [256, 128]])
    run.synchronise()


def ascend_kernels(kernels):
    """A table set of one step. Each kernel is (type, core, duration, cube use)."""
    folder = Path(f"run{next(_numbers)}_ascend_pt/ASCEND_PROFILER_OUTPUT")
    folder.mkdir(parents=True)
    lines = [
        "Step Id,Device_id,Model ID,Task ID,Stream ID,Name,Type,OP State,Accelerator Core,"
        "Start Time(us),Duration(us),Wait Time(us),Context ID,cube_utilization(%)"
    ]
    now = START
    for task, (kind, core, duration, use) in enumerate(kernels):
        lines.append(
            f"1,0,1,{task},2,{kind}_{task},{kind},dynamic,{core},{now},{duration},0,N/A,{use}"
        )
        now += duration
    (folder / "kernel_details.csv").write_text("\n".join(lines) + "\n")
    (folder / "step_trace_time.csv").write_text(
        "Device_id,Step,Computing,Communication(Not Overlapped),Overlapped,Communication,Free,"
        "Stage,Bubble,Communication(Not Overlapped and Exclude Receive),Preparing\n"
        f"0,1,{now - START},0,0,0,0,{now - START},0,0,0\n"
    )
    return load_quietly(folder.parent)
