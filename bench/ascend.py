"""Analysing an Ascend capture's framework files, beside torch_npu's analyser."""

import multiprocessing
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy

import ascend_peers
from ascend_files import PID, QueueMark, Range, encode_mark, encode_range, write_info
from harness import OPERATORS, Cost, Row, cost_here, growth_rows, in_child, median_cost
from opscope._results.profile import analyse

PAIRS_PER_STEP = 5000
PAIR_NS = 20_000
HEADER = 6  # of a record
NAMES = ["add", "addmm", "mul", "native_layer_norm", "softmax", "bmm", "gelu", "copy_", "cat"]


def one_step() -> tuple[list[Range], list[QueueMark]]:
    """Each operator has a launch inside it, which goes through the task queue."""
    ranges, marks = [], []
    for number in range(PAIRS_PER_STEP):
        name, start = NAMES[number % len(NAMES)], 10**9 + number * PAIR_NS
        launch = "aclnn" + name.title().replace("_", "")
        width = 64 * (number % 97 + 1)
        types, shapes = "c10::BFloat16;c10::BFloat16;Scalar", f"8,2048,{width};{width},4096;"
        ranges += [
            Range(start + 3011, start + 9123, launch, types=types, shapes=shapes),
            Range(start + 7, start + 12_345, f"aten::{name}", types=types, shapes=shapes),
        ]
        marks += [
            QueueMark(start + 4001 + 3210 * kind, kind, number, PID + kind // 2, launch)
            for kind in range(4)
        ]
    return ranges, marks


def write_repeated(path: Path, records: list[bytes], steps: int, strides: dict[int, int]) -> None:
    """Writes the records once per step, adding each stride to the number at that offset."""
    block = numpy.frombuffer(b"".join(records), numpy.uint8).copy()
    starts = numpy.cumsum([0, *map(len, records[:-1])]) + HEADER
    with open(path, "wb") as file:
        for _ in range(steps):
            file.write(block.data)
            for offset, stride in strides.items():
                places = starts[:, None] + offset + numpy.arange(8)
                block[places] = (block[places].view(numpy.int64) + stride).view(numpy.uint8)


def write_capture(capture: Path, operators: int) -> Path:
    ranges, marks = one_step()
    steps, step_ns = operators // len(ranges), PAIRS_PER_STEP * PAIR_NS
    write_info(capture)
    folder = capture / "FRAMEWORK"
    folder.mkdir()
    write_repeated(
        folder / "torch.op_range", [*map(encode_range, ranges)], steps, {0: step_ns, 8: step_ns}
    )
    write_repeated(
        folder / "torch.op_mark",
        [*map(encode_mark, marks)],
        steps,
        {0: step_ns, 16: PAIRS_PER_STEP},
    )
    return capture


def analysis_cost(capture: Path, prepare: Callable[[], Callable[[], object]], runs: int) -> Cost:
    def once() -> Cost:
        cost = cost_here(prepare())
        output = capture / "ASCEND_PROFILER_OUTPUT"
        if not any(file.stat().st_size > 10**7 for file in output.iterdir()):
            raise RuntimeError(f"an analysis of {capture} wrote no results")
        shutil.rmtree(output)
        return cost

    return median_cost(in_child(once) for _ in range(runs))


def our_cost(capture: Path, export: str = "text", runs: int = 5) -> Cost:
    return analysis_cost(capture, lambda: lambda: analyse(capture, export_type=export), runs)


def peer_cost(capture: Path, export: str) -> Cost:
    def prepare() -> Callable[[], object]:
        multiprocessing.current_process().daemon = False  # or it refuses
        os.dup2(2, 1)  # it draws a spinner
        analyser = ascend_peers.load_analyser()
        return lambda: analyser.analyse(str(capture), export_type=[export])

    return analysis_cost(capture, prepare, 1)


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        capture = write_capture(Path(folder, "bench_ascend_pt"), OPERATORS)
        for export, target in (("text", 50), ("db", 20)):
            ours, mib, _ = our_cost(capture, export)
            peer, peer_mib, _ = peer_cost(capture, export)
            times, sizes = (
                (f"{ours:.2f} s", f"{peer:.1f} s"),
                (f"{mib:.0f} MiB", f"{peer_mib:.0f} MiB"),
            )
            yield Row(
                "ascend", f"analyse 1M operators, {export}", *times, peer / ours, "x", target, True
            )
            yield Row("ascend", f"peak memory, {export}", *sizes, peer_mib / mib, "x", 15, True)


def measure_growth() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        small, large = (
            write_capture(Path(folder, f"{n}_ascend_pt"), n * OPERATORS) for n in (1, 10)
        )
        os.sync()  # or the writing goes on beside the first runs
        for export in ("text", "db"):
            costs = our_cost(small, export, 3), our_cost(large, export, 3)
            yield from growth_rows("ascend", f"10M over 1M, {export}", *costs)
