"""Small traces in Kineto's shape. Times are in microseconds."""

import json
from pathlib import Path

HOST = {"pid": 100, "tid": 100}
BASE_NS = 1_700_000_000_000_000_000


def event(category, name, start, length, place=HOST, **args):
    return {"ph": "X", "cat": category, "name": name, **place, "ts": start, "dur": length} | {
        "args": args
    }


def step(number, start, length):
    return event("user_annotation", f"ProfilerStep#{number}", start, length)


def launch(start, correlation, name="cudaLaunchKernel", category="cuda_runtime"):
    return event(category, name, start, 2, correlation=correlation)


def kernel(name, start, length, correlation, stream=7, category="kernel", **args):
    args |= {"device": 0, "stream": stream, "correlation": correlation}
    return event(category, name, start, length, {"pid": 0, "tid": stream}, **args)


def trace(events, **members):
    return {"schemaVersion": 1, "baseTimeNanoseconds": BASE_NS, **members, "traceEvents": events}


def write_trace(events, path="trace.json", **members):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(trace(events, **members)))
    return path


NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
SHAPES = {"Input Dims": [[2, 3], [3, 4]], "Input type": ["float", "float"]}
COLLECTIVE = {"Collective name": "allreduce", "dtype": "Half", "In msg nelems": 8, "Group size": 2}
MEMORY = {"Bytes": 512, "Addr": 64, "Device Type": 1, "Device Id": 0, "Total Allocated": 512}

# Step 1 launches work that runs on into step 2. Its two streams overlap for 30.
JOB = [
    step(1, 1000, 100),
    event("python_function", "train.py(7): forward", 1001, 40),
    event("cpu_op", "aten::linear", 1002, 30),
    event("cpu_op", "aten::mm", 1003.125, 20, **SHAPES, mine={"a": [1, "é"]}),
    launch(1005, 1),
    kernel("void at::gemm<float>(int)", 1010, 100.001, 1, grid=[2, 3, 1]),
    event("cpu_op", "record_param_comms", 1050, 10, **COLLECTIVE),
    launch(1052, 2, "cuLaunchKernelEx", "cuda_driver"),
    kernel(NCCL, 1080.001, 50, 2, stream=20, **COLLECTIVE),
    event("cpu_instant_event", "[memory]", 1004, 0, **MEMORY) | {"ph": "i"},
    step(2, 1100, 100),
    event("cpu_op", "aten::copy_", 1110, 20),
    launch(1111, 3, "cudaMemcpyAsync"),
    kernel("Memcpy HtoD (Pinned -> Device)", 1140, 5, 3, category="gpu_memcpy", bytes=64),
    launch(1115, 4, "cudaMemsetAsync"),
    kernel("Memset (Device)", 1146, 1, 4, category="gpu_memset"),
    launch(1120, 5),
    kernel("fill", 1150, 10, 5),
    {"ph": "C", "name": "power", "pid": 0, "ts": 1001, "args": {"watts": 70.5}},
]
