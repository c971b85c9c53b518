"""The kernels of collectives in live captures, with a backend that behaves as NCCL's does."""

import ctypes
import json
import os
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

import opscope
from opscope._record.bridge import build, load_library
from simulated.libraries import SOURCES
from simulation import in_fork, on_simulated, set_up, skip_unless_simulated
from support import assert_strict_nesting, cli, losses, only, read_json, record, slices, trace_of
from tables import table_files

# What Kineto copies from record_param_comms to its kernels
KEYS = {
    *("Collective name", "In msg nelems", "Out msg nelems", "Group size", "dtype", "Seq"),
    *("In split size", "Out split size", "Src Rank", "Dst Rank", "Comms Id"),
    *("Process Group Name", "Process Group Description", "Process Group Ranks"),
}
DESCRIPTION = 'a "näme"'


@pytest.fixture(scope="module")
def backend():
    return build("backend", [SOURCES / "backend.cpp"])


def join(platform, backend, size=4, description="default_pg"):
    """As rank 1. CPU tensors go to PyTorch's fake backend, which has no numbers, like gloo."""
    dist.init_process_group("fake", rank=1, world_size=size, store=FakeStore())
    dist.group.WORLD._set_group_desc(description)
    return add_backend(platform, backend)


def add_backend(platform, backend):
    """Returns a maker of tensors that go to it."""
    platform.launch_collective = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(
        lambda name: platform.device.launch(name.decode(), stream=20)
    )
    name = dist.group.WORLD.group_name.encode()
    load_library(backend).sim_add_backend(name, platform.launch_collective)
    return lambda count, dtype=torch.float32: torch.empty(
        count, dtype=dtype, device=platform.tensor_device
    )


def each_kind(tensor):
    size = dist.get_world_size()
    dist.all_reduce(tensor(10))
    dist.broadcast(tensor(3, torch.int64), 2)
    dist.all_to_all_single(tensor(2 * size), tensor(size), [2] * size, [1] * size)
    dist.send(tensor(5), 3)
    dist.recv(tensor(6), 0)


def described(events):
    return [{key: each["args"][key] for key in KEYS & set(each["args"])} for each in events]


def collectives_of(profiler):
    found = [event.collective for event in profiler.events() if event.collective]
    return [(each.operation, each.sequence) for each in found]


@pytest.mark.parametrize("size", [4, 40])
@on_simulated("kineto")
def test_kernels_carry_what_torch_profilers_do(platform, backend, size):
    traces = []
    for library in (opscope, torch.profiler):
        tensor = join(platform, backend, size)
        with library.profile() as profiler:
            each_kind(tensor)
        traces.append(trace_of(profiler))
        dist.destroy_process_group()
    ours, expected = (described(slices(trace, "kernel")) for trace in traces)
    for number, each in enumerate(expected[:3], 1):
        each.setdefault("Seq", number)  # PyTorch 2.11 has none
    assert ours == expected
    assert [each.get("Dst Rank", each.get("Src Rank")) for each in ours[3:]] == [6, 0]
    ours, expected = (
        sorted((each["name"], each["tid"]) for each in slices(trace, "gpu_user_annotation"))
        for trace in traces
    )
    assert ours == expected and len(ours) == 5


@on_simulated("cupti", "kineto")
def test_each_collective_counts_once_and_reads_back(platform, backend):
    tensor = join(platform, backend, description=DESCRIPTION)
    with opscope.profile() as profiler:
        each_kind(tensor)
    trace = trace_of(profiler)
    again = opscope.load("trace.json")
    expected = ["allreduce", "broadcast", "alltoall_base", "send", "recv"]
    assert [name for name, _ in collectives_of(profiler)] == expected
    assert collectives_of(again) == collectives_of(profiler)
    assert losses(again) == {}
    kernels = slices(trace, "kernel")
    assert {each["args"]["Process Group Description"] for each in kernels} == {DESCRIPTION}
    operators = {each["args"]["External id"]: each["name"] for each in slices(trace, "cpu_op")}
    assert {operators[each["args"]["External id"]] for each in kernels} == {"record_param_comms"}
    assert [each["name"] for each in slices(trace, "gpu_user_annotation")] == [
        f"nccl:{name}" for name in ("all_reduce", "broadcast", "all_to_all", "send", "recv")
    ]
    assert_strict_nesting(trace)
    assert slices(trace_of(again), "kernel") == kernels
    table_files(again, "tables")
    step = only(read_json("tables/communication.json").values())
    assert "allreduce__0@0" in step["collective"]


@on_simulated("cupti")
def test_each_device_has_its_backends_numbers(platform, backend):
    tensor = join(platform, backend)
    for _ in range(4):
        dist.all_reduce(tensor(1))

    def work():
        for _ in range(3):
            dist.broadcast(torch.ones(1), 0)
            dist.all_reduce(tensor(1))

    assert collectives_of(record(work)) == [
        each for at in range(3) for each in (("broadcast", 1 + at), ("allreduce", 5 + at))
    ]


@on_simulated("cupti")
def test_a_coalesced_block_has_one_number_and_describes_its_kernel(platform, backend):
    tensor = join(platform, backend)
    with opscope.profile() as profiler:
        with dist._coalescing_manager(device=tensor(1).device):
            for count in (1, 2, 4):
                dist.broadcast(tensor(count), 0)
        dist.all_reduce(tensor(10))
        dist.batch_isend_irecv(
            [
                dist.P2POp(dist.isend, tensor(5), 2),
                dist.P2POp(dist.irecv, tensor(3, torch.int64), 0),
            ]
        )
        platform.device.launch("ncclDevKernel_of_another_library")
    assert collectives_of(profiler)[:4] == [*[("broadcast", 1)] * 3, ("allreduce", 2)]
    kernels = sorted(slices(trace_of(profiler), "kernel"), key=lambda e: e["args"]["correlation"])
    *known, other = described(kernels)
    keys = ("Collective name", "In msg nelems", "Out msg nelems", "dtype", "Group size")
    assert [tuple(each[key] for key in keys) for each in known] == [
        ("broadcast", 7, 7, "Float", 4),
        ("allreduce", 10, 10, "Float", 4),
        ("sendrecv", 20, 24, "Byte", 4),
    ]
    assert [each["Seq"] for each in known[:2]] == [1, 2]
    assert {each["Process Group Ranks"] for each in known} == {"[0, 2, 4, 6]"}
    assert "Group size" not in other


def test_the_ranks_kernels_are_matched_beside_gloo(cann_home, backend):
    def run_ranks():
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        child = os.fork()
        try:
            run_rank(int(child == 0))
        finally:
            if not child:
                os._exit(0)
        os.waitpid(child, 0)

    def run_rank(rank):
        platform, store = set_up(cann_home, "cupti"), Path("store").absolute().as_uri()
        dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
        tensor = add_backend(platform, backend)
        with opscope.profile(collector="native") as profiler:
            for _ in range(3):
                dist.all_reduce(torch.ones(1))
                dist.all_reduce(tensor(256))
        profiler.export_chrome_trace(f"ranks/{rank}.json")

    skip_unless_simulated(cann_home, "cupti")
    Path("ranks").mkdir()
    in_fork(run_ranks)
    found = json.loads(cli("cluster", "ranks", "--json").stdout)
    assert (found["matched_collectives"], found["unmatched_collectives"]) == (6, 0)
    assert [number for _, number in collectives_of(opscope.load("ranks/1.json"))] == [
        1,
        1,
        2,
        2,
        3,
        3,
    ]
