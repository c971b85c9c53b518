"""Decoding raw CANN data, beside the analysis of as many operators of the framework."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy

import ascend
from ascend_files import write_info
from cann_job import Collective, Job, Operator, Stream, Tensor, ring_steps
from cann_records import Recorder, Setup
from harness import OPERATORS, Cost, Row, growth_rows
from opscope._results.profile import analyse

KERNELS = 1_000_000
KERNELS_PER_STEP = 10_000
TYPES = ["Add", "MatMulV2", "Mul", "RmsNorm", "Cast", "BatchMatMul", "Gelu", "Slice", "Concat"]

# The size of each stream's records, and where their times are.
HOST_TIMES = {"api_event": (40, [16, 24]), "compact": (64, [16]), "additional": (256, [16])}
DEVICE_TIMES = {"stars_soc": (64, [8]), "ffts_profile": (128, [112, 120]), "ts_track": (40, [8])}
COUNTS = [32, *range(48, 112, 8)]  # in a record of ffts_profile


def operator_at(number: int) -> Operator:
    kind, width = TYPES[number % len(TYPES)], 64 * (number % 97 + 1)
    inputs = Tensor((8, 2048, width), "DT_BF16"), Tensor((width, 4096), "DT_BF16")
    name, outputs = f"aclnn{kind}_{kind}AiCore_{kind}", (Tensor((8, 2048, 4096), "DT_BF16"),)
    if number % 40 == 0:
        return Operator("aclnnFlashAttention", "FlashAttention", "MIX_AIC", 20, 2, inputs, outputs)
    if "MatMul" in kind:
        return Operator(name, kind, "AI_CORE", 20, 0, inputs, outputs)
    return Operator(name, kind, "AI_VECTOR_CORE", 40, 0, inputs, outputs)


def one_step() -> Recorder:
    """Level1 with the pipes' counters. Both streams' ids wrap at its end, so that it can repeat."""
    job = Job(Setup())
    computer, talker = Stream(job, 2), Stream(job, 5)
    for number in range(KERNELS_PER_STEP):
        computer.compute(operator_at(number))
        if number % 100 == 0:
            computer.copy(4096, 4096)
            computer.record_event()
        if number % 500 == 0:
            computer.synchronise()
            collective = Collective("hcom_allReduce_", "group", ring_steps(job.random, 8))
            talker.communicate(talker.issue(collective))
    for stream in computer, talker:
        stream.skip_to(0xFFFF)
        stream.prepare()
        job.records.end = stream.idle
    return job.records


def repeated(records: Recorder, stream: str, steps: int, period: int) -> Iterator[bytes]:
    """Each step is later than the last, and has counts of its own."""
    is_host = "aging." in stream
    size, times = (HOST_TIMES if is_host else DEVICE_TIMES)[stream.split(".")[is_host]]
    stride = period * (records.host if is_host else records.device).hertz // 10**9
    first = numpy.frombuffer(records.streams[stream], numpy.int64).reshape(-1, size // 8)
    counts, chance = [at // 8 for at in COUNTS], numpy.random.default_rng(0)
    for step in range(steps):
        block = first.copy()
        block[:, [at // 8 for at in times]] += step * stride
        if stream.startswith(("stars_soc", "ffts_profile")):
            numbers = (numpy.arange(len(block)) + step * len(block)) % 16
            block[:, 0] = block[:, 0] & ~(15 << 6) | numbers << 6
        if stream.startswith("ffts_profile"):
            block[:, counts] = block[:, counts] * chance.uniform(0.9, 1, (len(block), len(counts)))
        yield block.tobytes()


def write_capture(capture: Path, kernels: int) -> Path:
    records, steps = one_step(), kernels // KERNELS_PER_STEP
    period = (records.end - records.setup.begin) // 1000 * 1000 + 10**6
    records.end += (steps - 1) * period
    write_info(capture, has_device=True)
    folder = records.write(capture, slice_bytes=1 << 30)
    for stream in records.streams:
        records.write_slices(folder, stream, repeated(records, stream, steps, period))
    return capture


def cost(capture: Path, runs: int) -> Cost:
    os.sync()  # or the input is still being written beside the runs
    return ascend.analysis_cost(
        capture, lambda: lambda: analyse(capture, export_type="text", cann="native"), runs
    )


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        framework = ascend.write_capture(Path(folder, "framework_ascend_pt"), OPERATORS)
        peer = ascend.our_cost(framework).seconds
        seconds, mib, _ = cost(write_capture(Path(folder, "raw_ascend_pt"), KERNELS), 5)
    times = f"{seconds:.2f} s", f"{peer:.2f} s"
    yield Row("cann", "1M kernels over 1M operators, text", *times, seconds / peer, "x", 2)
    yield Row(
        "cann", "peak memory per kernel", f"{mib:.0f} MiB", "", mib * 2**20 / KERNELS, " B", 400
    )


def measure_growth(kernels: int = KERNELS) -> Iterator[Row]:
    """The larger capture and its results take 2.9 KB of disk for each of its kernels."""
    costs = []
    for factor, runs in (1, 3), (10, 1):
        with tempfile.TemporaryDirectory() as folder:
            costs.append(cost(write_capture(Path(folder, "raw_ascend_pt"), factor * kernels), runs))
    yield from growth_rows("cann", f"{kernels / 1e5:g}M over {kernels / 1e6:g}M", *costs)
