"""A simulated job on GPUs, written as one Kineto trace for each rank. Times are in microseconds."""

import json
import random
from dataclasses import dataclass, field

from kineto_events import NCCL, event, kernel, launch, step, write_trace

COMPUTE_US, TRANSFER_US, ELEMENTS = 4000, 500, 1 << 20
RANKS_PER_HOST = 2


@dataclass
class Job:
    ranks: int = 4
    steps: range = range(1, 7)
    # In each step, each rank computes and then all-reduces, once for each of these partitions.
    phases: list = None
    # By (rank, cause), where the causes are those of the results.
    delays: dict = field(default_factory=dict)
    delayed_steps: tuple = None
    transfers: dict = field(default_factory=dict)  # by group
    offsets: dict = field(default_factory=dict)  # by host
    noise: int = 40
    seed: int = 0
    start: int = 1_000_000_000
    described: tuple = ("Collective name", "Process Group Name", "Seq")

    def _delay(self, rank, cause, number):
        applies = self.delayed_steps is None or number in self.delayed_steps
        return self.delays.get((rank, cause), 0) * applies

    def _add(self, rank, length, category, name):
        self.events[rank].append(event(category, name, self.now[rank], length))
        self.now[rank] += length + 1

    def _launch(self, rank, name, end, **args):
        number = len(self.events[rank])
        self.events[rank] += [
            event("cpu_op", "aten::mm" if not args else "record_param_comms", self.now[rank], 4),
            launch(self.now[rank] + 1, number),
            kernel(name, self.now[rank] + 5, end - self.now[rank] - 5, number, **args),
        ]
        self.now[rank] = end

    def _all_reduce(self, group, number):
        end = max(self.now[rank] for rank in group) + 5 + self.transfers.get(group, TRANSFER_US)
        optional = {"Collective name": "allreduce", "Process Group Name": str(group), "Seq": number}
        args = {key: optional[key] for key in self.described}
        args |= {"dtype": "Float", "In msg nelems": ELEMENTS, "Group size": len(group)}
        for rank in group:
            self._launch(rank, NCCL, end + self.random.randint(0, self.noise // 4), **args)

    def _step(self, number):
        starts = dict(self.now)
        for rank in starts:
            loading = 100 + self._delay(rank, "data_loading", number)
            self._add(rank, loading, "user_annotation", "enumerate(DataLoader)#_Iter.__next__")
            self._add(
                rank,
                self._delay(rank, "garbage_collection", number),
                "python_function",
                "Python GC",
            )
            self.now[rank] += self._delay(rank, "host", number)
        for groups in self.phases or [[tuple(starts)]]:
            for rank in starts:
                length = COMPUTE_US + self.random.randint(0, self.noise)
                length += self._delay(rank, "computing", number)
                self._launch(rank, "gemm", self.now[rank] + 5 + length)
            for group in groups:
                self._all_reduce(group, number)
        for rank, start in starts.items():
            self.events[rank].append(step(number, start, self.now[rank] - start))
            self.now[rank] += 1

    def write(self, folder="job", name="rank{}.json", only=None, **members):
        self.random = random.Random(self.seed)
        self.now = dict.fromkeys(range(self.ranks), self.start)
        self.events = {rank: [] for rank in self.now}
        for number in self.steps:
            self._step(number)
        for rank in self.now if only is None else only:
            host = f"node{rank // RANKS_PER_HOST}"
            events = [e | {"ts": e["ts"] + self.offsets.get(host, 0)} for e in self.events[rank]]
            job = {"distributedInfo": {"rank": rank, "world_size": self.ranks}, "host_name": host}
            write_trace(events, f"{folder}/{name.format(rank)}", **job | members)
        return folder


def cluster(folder, *options):
    from support import cli  # not above, as the fuzzers' seeds are made without PyTorch

    return json.loads(cli("cluster", folder, "--json", *options).stdout)


def verdict(result):
    return [(slow["rank"], slow["cause"]) for slow in result["slow_ranks"]]


def numbers(result):
    return [rank["rank"] for rank in result["ranks"]]
