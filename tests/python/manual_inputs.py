"""The files that the manual's examples name."""

import re
import shutil
from pathlib import Path

from cann_support import adding_job, capture_with_framework, write
from cupti_tables import nsys_tables, nvprof_tables, write_database
from gpu_trace import write_trace
from support import ROOT, write_script

TRAIN = """
    import os, time
    import torch
    import torch.distributed as dist

    model = torch.nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    if "WORLD_SIZE" in os.environ:
        dist.init_process_group("gloo")
    steps = 0
    while steps < 5 or os.path.exists("go-on"):
        model(torch.ones(8)).sum().backward()
        if dist.is_initialized():
            dist.all_reduce(model.weight.grad)
        optimizer.step()
        steps += 1
        open("has-stepped", "w").close()
        time.sleep(0.02)
    if dist.is_initialized():
        dist.destroy_process_group()
"""


def ascend_capture(path):
    shutil.move(capture_with_framework()[1], path)


def ascend_ranks(folder):
    folder.mkdir()
    for rank in range(2):
        ascend_capture(folder / f"worker_{rank}_ascend_pt")


def gpu_trace(path):
    write_trace(path, 200_000)


MAKERS = {
    "examples": lambda path: path.symlink_to(ROOT / "examples"),
    "train.py": lambda path: write_script(TRAIN, path),
    "before.json": gpu_trace,
    "after.json": gpu_trace,
    "rank0.pt.trace.json": gpu_trace,
    "report.sqlite": lambda path: write_database(nsys_tables(), path),
    "profile.nvprof": lambda path: write_database(nvprof_tables(), path),
    "all_ranks": ascend_ranks,
    "worker_1_ascend_pt": ascend_capture,
    "PROF_000001_20260101_ABCD": lambda path: shutil.move(write(adding_job()), path),
}


def make_inputs(example):
    for name, make in MAKERS.items():
        if re.search(rf"(?<![\w.]){re.escape(name)}\b", example) and not Path(name).exists():
            make(Path(name))
