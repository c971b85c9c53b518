"""What holds on every accelerator and with every collector.

It runs on the simulated platforms. With OPSCOPE_TEST_DEVICE=1, as in `make test-device`, it runs on
the machine's own accelerator instead, and the vendor's profiler says which kernels to expect.
"""

import collections
import functools
import os
import sys
import types
import warnings
from pathlib import Path

import pytest
import torch

import opscope
from simulation import in_fork, on_simulated, tensor_on
from support import counts, on_thread, only, read_json, slices
from tables import OUTPUT, marks_in, table

IS_REAL = os.environ.get("OPSCOPE_TEST_DEVICE") == "1"
OPERATORS = ("aten::neg", "aten::mm")


def on_real(test):
    """Each collector gets a process that has not used the device, as CUPTI has one user."""

    def work(collector):
        accelerator = opscope._record.accelerators.find()
        assert accelerator, "PyTorch finds no accelerator; see `opscope doctor`"
        os.environ["OPSCOPE_COLLECTOR"] = collector
        warnings.filterwarnings("ignore", "opscope: there is no native collector")
        name, _ = opscope._record.collectors.choose("auto", accelerator, has_ascend_config=False)
        test(types.SimpleNamespace(tensor_device=accelerator.device_type, collector=name))

    @pytest.mark.parametrize("collector", os.environ["OPSCOPE_TEST_COLLECTORS"].split())
    def run(collector):
        in_fork(functools.partial(work, collector))

    return run


ON_TORCH_NPU = ("torch_npu", "torch_npu/acl", "torch_npu/mspti")
on_each = on_real if IS_REAL else on_simulated(*ON_TORCH_NPU, "acl", "mspti", "cupti", "kineto")


def train(platform, profiler, steps):
    """Step N negates N + 1 times, so that a kernel in the wrong step changes a count."""
    tensor = tensor_on(platform)
    for step in range(steps):
        for _ in range(step + 1):
            tensor.neg()
        tensor.mm(tensor)
        profiler.step()


def kernels_by_operator(profiler):
    events = (event for event in profiler.events() if event.name in OPERATORS)

    def below(event):
        return [k.name for k in event.kernels] + [n for c in event.cpu_children for n in below(c)]

    return [(event.name, event.step, below(event)) for event in events]


def vendors_kernels(platform, work):
    """Kernels' names with their counts, by the vendor's profiler or the simulator's own list."""
    if not IS_REAL and platform.collector != "kineto" and "torch_npu" not in sys.modules:
        del platform.launched[:]
        work()
        return collections.Counter(platform.launched)
    if platform.tensor_device == "npu":
        import torch_npu.profiler as theirs

        with theirs.profile(on_trace_ready=theirs.tensorboard_trace_handler("vendor")):
            work()
        rows = table(only(Path("vendor").glob(f"*/{OUTPUT}")), "kernel_details")
        return collections.Counter(row["Name"] for row in rows)
    with torch.profiler.profile() as profiler:
        work()
        opscope._record.accelerators.find().module.synchronize()
    profiler.export_chrome_trace("vendor.json")
    return collections.Counter(each["name"] for each in slices(read_json("vendor.json"), "kernel"))


def warm_up(platform):
    tensor = tensor_on(platform)
    tensor.neg().mm(tensor)
    return tensor


@on_each
def test_each_kernel_has_its_operator_and_step(platform):
    warm_up(platform)
    schedule = opscope.schedule(wait=1, warmup=1, active=3, repeat=1)
    with opscope.profile(schedule=schedule) as profiler:
        train(platform, profiler, 6)
    found = kernels_by_operator(profiler)
    assert [(name, step) for name, step, _ in found] == [
        (name, step) for step in (2, 3, 4) for name in ["aten::neg"] * (step + 1) + ["aten::mm"]
    ]
    assert all(kernels for _, _, kernels in found)
    assert not any(profiler.health.values())

    profiler.export_tables("tables")
    rows = table("tables", "kernel_details")
    assert collections.Counter((row["Name"], int(row["Step Id"])) for row in rows) == (
        collections.Counter((name, step) for _, step, names in found for name in names)
    )
    assert [row["Step"] for row in table("tables", "step_trace_time")] == ["2", "3", "4"]
    durations = collections.Counter()
    for row in table("tables", "operator_details"):
        durations[row["Name"]] += float(row["Device Total Duration(us)"])
    assert sum(durations[name] for name in OPERATORS) == pytest.approx(
        sum(float(row["Duration(us)"]) for row in rows), abs=0.001 * len(rows)
    )


@on_each
def test_the_kernels_are_those_that_the_vendor_sees(platform):
    tensor = warm_up(platform)

    def work():
        for _ in range(3):
            tensor.neg().mm(tensor).relu()

    with opscope.profile() as profiler:
        work()
    profiler.export_tables("tables")
    ours = collections.Counter(row["Name"] for row in table("tables", "kernel_details"))
    theirs = vendors_kernels(platform, work)
    if IS_REAL and platform.collector == "mspti":  # which has the binaries' names
        assert ours.total() == theirs.total()
    else:
        assert ours == theirs


@pytest.mark.skipif(IS_REAL, reason="it needs kernels whose times are known")
@on_simulated("kineto")
def test_kernels_times_and_operators_equal_those_of_torch_profiler(platform):
    """The native collector comes first, as Kineto may keep CUPTI to itself."""
    platform.mangles, tensor = True, tensor_on(platform)
    slow = platform.operator("gemm", ns=123_000, name="slow")
    triton = platform.operator("triton_add", function="cuLaunchKernel", stream=8, name="triton")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        slow()
        tensor.relu()

    def kernels(profiler):
        with profiler:
            tensor.neg().mm(tensor)
            slow()
            triton()
            torch.ones(4, 4).to(platform.tensor_device)
            with torch._C._profiler._RecordFunctionFast("replay"):
                graph.replay()
        found = [(e.name, k.name, k.duration) for e in profiler.events() for k in e.kernels]
        return [(*names, pytest.approx(us, rel=0.01)) for *names, us in found]

    native, default = (kernels(opscope.profile(collector=name)) for name in ("native", "vendor"))
    theirs = [(*names, us.expected) for *names, us in kernels(torch.profiler.profile())]
    assert len(theirs) == 7
    assert native == theirs
    assert default == theirs


@on_each
def test_any_thread_may_launch_start_and_stop(platform):
    tensor, profiler = warm_up(platform), opscope.profile()
    for work in (profiler.start, tensor.neg, lambda: tensor.mm(tensor), profiler.stop):
        on_thread(work)
    found = kernels_by_operator(profiler)
    assert [(name, bool(kernels)) for name, _, kernels in found] == [(n, True) for n in OPERATORS]


@on_each
def test_cycles_are_kept_apart(platform):
    warm_up(platform)
    seen = []
    with opscope.profile(
        schedule=opscope.schedule(wait=0, warmup=1, active=1, repeat=3),
        on_trace_ready=lambda done: seen.append(kernels_by_operator(done)),
    ) as profiler:
        train(platform, profiler, 6)
    assert [sum(bool(kernels) for _, _, kernels in cycle) for cycle in seen] == [3, 5, 7]


@on_each
def test_the_device_alone_has_steps_and_no_operators(platform):
    warm_up(platform)
    schedule = opscope.schedule(wait=0, warmup=1, active=2, repeat=1)
    with opscope.profile(activities=["gpu"], schedule=schedule) as profiler:
        train(platform, profiler, 3)
    assert not counts(profiler)["aten::neg"]
    profiler.export_tables("tables")
    assert {row["Step Id"] for row in table("tables", "kernel_details")} == {"1", "2"}


@on_each
def test_exports_marks_and_the_older_interface(platform):
    tensor = warm_up(platform)
    with opscope.profile(activities=["cpu", "GPU", "Mem"]) as profiler:
        opscope.mstx.mark("here")
        torch.ones(100)
        tensor.neg()
    profiler.export_chrome_trace("x.trace.json.gz")
    assert profiler.trace_path == Path("x.trace.json.gz").absolute()
    kernel = only(kernels_by_operator(profiler))[2][0]
    events = read_json(profiler.trace_path)["traceEvents"]
    assert {"aten::neg", "[memory]", "here", kernel} <= {event["name"] for event in events}
    profiler.export_tables("tables")
    assert marks_in("tables") == [("here", "default", "marker", None)]

    with opscope.autograd.profile(use_device="gpu") as older:
        tensor.neg()
    event = only(event for event in older.function_events if event.name == "aten::neg")
    assert event.cpu_time > 0
    assert event.device_time > 0
    assert kernel[:20] in older.key_averages().table()


@on_each
def test_the_npu_interface_writes_its_folder(platform):
    warm_up(platform)
    with opscope.npu.profile(
        schedule=opscope.npu.schedule(0, 2, 1, 1),
        on_trace_ready=opscope.npu.tensorboard_trace_handler("logs", "a/b"),
        experimental_config=opscope.npu._ExperimentalConfig("Level1", mstx=True),
    ) as profiler:
        train(platform, profiler, 3)
    folder = only(Path("logs").absolute().glob("a_b_*_ascend_pt"))
    assert profiler.trace_path == folder
    assert any(folder.glob("PROF_*")) == (platform.collector in ("acl", "torch_npu"))
    assert {row["Step Id"] for row in table(folder / OUTPUT, "kernel_details")} == {"1", "2"}
    steps = [message for message, *_ in marks_in(folder / OUTPUT) if "Step" in message]
    assert steps == ["ProfilerStep#1", "ProfilerStep#2"]
