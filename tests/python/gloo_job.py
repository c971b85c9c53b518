"""A data-parallel job on loopback. Arguments: FOLDER CAUSE=RANK...; each makes one run of the job.

The rank -1 means all. Under a launcher it is one rank of one run, with no profiler of its own.
Otherwise it forks four.
"""

import contextlib
import gc
import os
import sys
import time

import torch
import torch.distributed as dist

STEPS = 12


class Data(torch.utils.data.Dataset):
    def __init__(self, delay):
        self.delay = delay

    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        time.sleep(self.delay)
        return torch.ones(8, 64)


def train(cause, profiler=None):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    square = torch.ones(512, 512)
    garbage = [[] for _ in range(600_000 * (cause == "garbage_collection"))]
    # In a step of a few milliseconds, a busy machine really does make one rank late.
    delay = {"data_loading": 0.05, "even": 0.15}.get(cause, 0)
    with profiler or contextlib.nullcontext():
        for batch in torch.utils.data.DataLoader(Data(delay)):
            loss = model(batch).sum()
            began = time.perf_counter()
            while (
                cause in ("computing", "garbage_collection") and time.perf_counter() < began + 0.05
            ):
                gc.collect() if garbage else square @ square
            loss.backward()
            optimizer.step()
            if profiler:
                profiler.step()


def main(folder, *runs):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
        dist.new_group([0, 1])
        cause, slow = runs[0].split("=")
        train(cause if int(slow) in (dist.get_rank(), -1) else "")
        dist.destroy_process_group()
        return
    import opscope

    torch.optim.SGD([torch.ones(1)], lr=1)  # imports a lot, which the ranks can share
    gc.freeze()
    rank, children = 0, []
    while not rank and len(children) < 3:
        children.append(os.fork())
        rank = 0 if children[-1] else len(children)
    store = "file://" + os.path.abspath("store")
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=4)
    for run in runs:
        cause, slow = run.split("=")
        library = torch.profiler if cause == "mixed" and rank % 2 else opscope
        handler = library.tensorboard_trace_handler(f"{folder}/{cause}")
        schedule = library.schedule(wait=0, warmup=2, active=STEPS - 2, repeat=1)
        profiler = library.profile(
            activities=[library.ProfilerActivity.CPU], schedule=schedule, on_trace_ready=handler
        )
        train({"mixed": "computing"}.get(cause, cause) if int(slow) in (rank, -1) else "", profiler)
        dist.barrier()
    dist.destroy_process_group()
    assert rank or [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]


if __name__ == "__main__":
    main(*sys.argv[1:])
