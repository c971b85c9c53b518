"""Ascend's collectors, mostly in a job on the real torch_npu and beside its own profiler."""

import collections
import contextlib
import importlib
import io
import json
import os
import re
import sys
import threading
import time
import types
import warnings
from pathlib import Path

import pytest
import torch

import opscope
from opscope import npu
from simulated.libraries import HANG
from simulation import kernels_of, on_simulated, tensor_on
from support import (
    cli,
    counts,
    load_quietly,
    negate,
    on_thread,
    only,
    read_json,
    run,
    slices,
    trace_of,
    write_script,
)
from tables import OUTPUT, table

EACH = ("torch_npu", "torch_npu/acl", "torch_npu/mspti")
NEGATION = ("neg_kernel", "aten::neg")
# CANN's calls for preparing, starting and stopping.
ACL_CALLS = (
    *("aclrtSetDevice", "aclprofInit", "aclprofWarmup", "aclprofStart"),
    *("aclprofStop", "aclprofFinalize"),
)
MSPTI_CALLS = ("msptiSubscribe", "msptiActivityEnable", "msptiActivityDisable")


def vendor():
    return sys.modules["torch_npu"].profiler


def results_of(library, work, steps=1, **options):
    """The folder of the tables that the library's profiler makes of so many steps."""
    folder = Path(library.__name__)
    with library.profile(
        schedule=library.schedule(wait=0, warmup=1, active=steps, repeat=1),
        on_trace_ready=library.tensorboard_trace_handler(str(folder)),
        **options,
    ) as profiler:
        for step in range(steps + 1):
            work(step)
            profiler.step()
    return only(folder.glob(f"*/{OUTPUT}"))


def columns(folder, name, *titles):
    return [tuple(row[title] for title in titles) for row in table(folder, name)]


def device_times(folder):
    """Of each operator that has any: its own, and that with its children's."""
    titles = "Device Self Duration(us)", "Device Total Duration(us)"
    rows = columns(folder, "operator_details", "Name", *titles)
    return collections.Counter((n, float(own), float(all_)) for n, own, all_ in rows if float(all_))


@on_simulated("torch_npu")
def test_kernels_their_times_and_their_operators_are_the_vendors(platform):
    tensor = tensor_on(platform)
    weight = torch.ones(4, 4, device="npu", requires_grad=True)

    def work(step):
        weight.grad = None
        with torch.profiler.record_function("forward"):
            loss = tensor.mm(weight).relu().sum()
        loss.backward()
        for _ in range(step):
            tensor.neg()

    ours, theirs = (results_of(library, work, 3) for library in (npu, vendor()))
    titles = "Step Id", "Device_id", "Name", "Accelerator Core", "Duration(us)"
    kernels = columns(ours, "kernel_details", *titles)
    assert len(kernels) > 20
    assert kernels == columns(theirs, "kernel_details", *titles)
    assert device_times(ours) == device_times(theirs)
    assert device_times(ours)["aten::neg", 0, 5] == 1 + 2 + 3

    # Start times can be compared only within one run, so we read the vendor's capture too.
    cli("analyse", theirs.parent, "-o", "again")
    titles = "Name", "Start Time(us)", "Duration(us)"
    assert columns("again", "kernel_details", *titles) == columns(theirs, "kernel_details", *titles)


@on_simulated("torch_npu")
def test_a_table_a_trace_and_a_summary(platform):
    tensor = tensor_on(platform)
    with opscope.profile() as profiler:
        tensor.neg().mm(tensor)
    assert kernels_of(profiler) == [NEGATION, ("mm_kernel", "aten::mm")]
    assert {row.key: row.device_time_total for row in profiler.key_averages()}["aten::mm"] == 5
    assert "Self NPU time total: 10.000us" in profiler.key_averages().table()
    trace = trace_of(profiler)
    assert [kernel["name"] for kernel in slices(trace, "kernel")] == ["neg_kernel", "mm_kernel"]
    launchers = {call["tid"] for call in slices(trace) if call["name"] == "launch"}
    assert launchers.isdisjoint({threading.get_native_id()}), "the task queue was not used"
    assert "mm_kernel" in str(profiler.summary())
    assert not any(profiler.health.values())


JOB = """
import ctypes, sys, torch, torch_npu
{}
is_open = ctypes.CDLL("libascendcl.so").sim_acl_is_open
is_open.restype = ctypes.c_bool
print("open:", list(filter(is_open, range(4))))
"""


# A new process finds the bridge there, and need not compile it.
NEW_PROCESS = {
    "XDG_CACHE_HOME": str(opscope._paths.cache_folder().parent),
    "TORCH_DEVICE_BACKEND_AUTOLOAD": "1",
}


def run_job(body, *options, status=0):
    script = write_script(JOB.format(body))
    return cli("run", "-o", "out", "--tables", *options, script, env=NEW_PROCESS, status=status)


@on_simulated(*EACH)
def test_run_follows_the_job_to_its_device(platform):
    body = "torch.ones(4, device='npu:2').neg()"
    result = run_job(body)
    assert "open: [2]" in result.stdout
    assert "opscope: " not in result.stderr.replace("opscope: wrote", "")
    capture = only(Path("out").iterdir())
    assert kernels_of(opscope.load(capture)) == [("inplaceOne_kernel", "aten::ones"), NEGATION]
    assert "neg_kernel" in cli("summary", capture).stdout
    cli("export", capture, "-o", "trace.json")
    assert len(slices(read_json("trace.json"), "kernel")) == 2


@on_simulated("torch_npu", "torch_npu/acl")
def test_a_killed_job_keeps_its_kernels(platform):
    body = """
import glob, os, time
tensor = torch.empty(4, device="npu:2")
for _ in range(1000):
    tensor.neg()
torch.npu.synchronize()
time.sleep(1)
while os.environ["OPSCOPE_COLLECTOR"] == "torch_npu":  # its thread writes the queue's marks
    if sum(map(os.path.getsize, glob.glob("out/**/torch.op_mark", recursive=True))) > 200_000:
        break
    time.sleep(0.05)
os.kill(os.getpid(), 9)
"""
    result = run_job(body, status=-9)
    capture = only(Path("out").iterdir())
    # The last few were still in the simulated CANN's buffer, as were torch_npu's last marks.
    timeline = only(capture.glob("PROF_*/host/data/msprof_*.json")).read_text()
    on_disk = len(re.findall(r'"neg_kernel".*}}', timeline))
    assert on_disk > 980
    assert len(table(capture / OUTPUT, "kernel_details")) == on_disk
    assert "aten::neg" in result.stdout and "Warning: 1 process died" in result.stdout
    assert re.search(rf"neg_kernel +{on_disk:,} ", cli("summary", capture, "--full").stdout)
    assert kernels_of(load_quietly(capture)).count(NEGATION) > 800


@on_simulated("torch_npu")
def test_a_profile_inside_a_run_leaves_canns_files_alone(platform):
    body = """
import glob, opscope
tensor = torch.empty(4, device="npu")
with opscope.profile(activities=["CPU"]) as inner:
    tensor.neg()
print("inner:", "aten::neg" in inner.key_averages().table(), inner.health["damaged_parts"])
print("exports:", glob.glob("out/*/PROF_*/mindstudio_profiler_output"))
"""
    result = run_job(body)
    assert "inner: True 0\nexports: []" in result.stdout
    assert kernels_of(opscope.load("out")) == [NEGATION]


@on_simulated("torch_npu", "torch_npu/acl")
def test_the_npus_that_were_not_profiled_are_named(platform):
    said = "CANN profiles only NPU 1 and the job has also used NPU 2; use one process for each"
    with pytest.warns(match=said), opscope.profile() as profiler:
        torch.empty(4, device="npu:1").neg()
        torch.empty(4, device="npu:2").relu()
    assert (kernels_of(profiler), platform.started) == ([NEGATION], {1, 2})
    assert profiler.health["device_problems"] == 1
    assert said in " ".join(cli("summary", profiler.capture_path).stdout.split())

    torch.npu.set_device(2)
    said = "only NPU 2 and the job has also used NPU 1;"
    with pytest.warns(match=said), opscope.profile() as profiler:
        torch.empty(4, device="npu:2").neg()
    assert kernels_of(profiler) == [NEGATION]


@on_simulated("torch_npu")
def test_an_older_cann_opens_no_device_for_a_job_on_the_host(platform):
    """Before CANN 8.3, initialising torch_npu opens NPU 0."""
    older = NEW_PROCESS | {"SIMULATED_CANN": "8.2.RC1"}
    body = "import opscope\nwith opscope.profile(profile_memory=True): torch.ones(4)"
    script = write_script(JOB.format(body))
    assert "open: []" in run(sys.executable, script, env=older).stdout
    script = write_script(JOB.format("torch.npu.init()"))
    assert "open: [0]" in run(sys.executable, script, env=older).stdout


def by_set_device():
    torch.npu.set_device(2)
    return torch.empty(4, device="npu")


CHOICES = {
    "set_device": by_set_device,
    "argument": lambda: torch.empty(4, device="npu:2"),
    "thread": lambda: on_thread(lambda: torch.empty(4, device="npu:2")),
}


@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize("chosen_at", [-1, 0, 1])  # before the start, in the warm-up, and after it
@on_simulated(*EACH)
def test_only_the_jobs_device_is_opened(platform, choice, chosen_at):
    tensor = CHOICES[choice]() if chosen_at < 0 else None
    with npu.profile(
        schedule=npu.schedule(wait=0, warmup=1, active=2, repeat=1),
        experimental_config=npu._ExperimentalConfig(mstx=True),
    ) as profiler:
        for step in range(3):
            tensor = CHOICES[choice]() if step == chosen_at else tensor
            if step:
                tensor.neg()
            profiler.step()
    assert platform.started == platform.synchronised == {2}
    assert kernels_of(profiler) == [NEGATION] * 2
    assert not any(profiler.health.values())


@on_simulated("acl", "mspti")
def test_a_collector_waits_for_the_first_operator(platform):
    platform.started.clear()
    with opscope.profile() as profiler:
        negate()
        platform.set_device(2)
        assert platform.device.calls() == []
        tensor_on(platform).neg()
    assert (kernels_of(profiler), platform.started) == ([NEGATION], {2})


@on_simulated("mspti")
def test_a_pause_holds_for_a_collector_that_starts_later(platform):
    platform.started.clear()
    with opscope.profile() as profiler:
        profiler.toggle_collection_dynamic(False, ["NPU"])
        tensor_on(platform).relu()
        profiler.toggle_collection_dynamic(True, ["NPU"])
        tensor_on(platform).neg()
    assert kernels_of(profiler) == [NEGATION]


@on_simulated(*EACH)
def test_a_job_that_uses_no_npu_gets_none(platform):
    from torch._subclasses import FakeTensorMode

    with npu.profile(on_trace_ready=npu.tensorboard_trace_handler("logs")) as profiler:
        negate()
        with FakeTensorMode():
            torch.empty(4, device="npu:1")
    assert counts(profiler)["aten::neg"] == 1
    assert not any(profiler.health.values())
    tensor_on(platform).neg()
    assert platform.device.calls("aclprof", "mspti") == []
    assert platform.started == {0}


@on_simulated("torch_npu")
def test_the_first_use_may_be_in_compiled_code(platform):
    def model(tensor):
        print(end="")  # Dynamo goes on watching after a graph break
        return tensor.to("npu:1").neg()

    with opscope.profile() as profiler:
        torch.compile(model, backend="eager")(torch.ones(4))
    assert NEGATION in kernels_of(profiler)
    assert only(platform.device.calls("aclprofCreate")).startswith("aclprofCreateConfig 1 ")


@on_simulated("torch_npu")
def test_without_the_bridge_no_device_is_guessed(platform):
    opscope._record.bridge._loaded = opscope._record.bridge.BuildError("there is no compiler")
    warnings.filterwarnings("ignore", "opscope: PyTorch's own profiler collects")
    with pytest.warns(match="choose its NPU before"), opscope.profile() as profiler:
        negate()
    assert (counts(profiler)["aten::neg"], platform.started) == (1, set())
    platform.set_device(0)
    with opscope.profile() as profiler:
        tensor_on(platform).neg()
    assert kernels_of(profiler) == [NEGATION]


@pytest.mark.parametrize("where", ["start", "stop", "another thread"])
@on_simulated(*EACH)
def test_a_graphs_capture_is_not_broken(platform, where):
    tensor, graph, profiler = tensor_on(platform), torch.npu.NPUGraph(), opscope.profile()
    if where == "stop":
        profiler.start()
    with torch.npu.graph(graph):
        tensor.neg()
        {"start": profiler.start, "stop": profiler.stop}.get(
            where, lambda: on_thread(profiler.start)
        )()
        tensor.relu()
    profiler.start()
    graph.replay()
    profiler.stop()
    assert (counts(profiler)["neg_kernel"], counts(profiler)["relu_kernel"]) == (1, 1)


def negate_in_two_steps(tensor):
    with opscope.profile(schedule=opscope.schedule(wait=0, warmup=1, active=1)) as profiler:
        profiler.step()
        tensor.neg()
    return profiler


def wait_for_stuck_threads():
    for thread in threading.enumerate():
        if thread.name.startswith("opscope"):
            thread.join()
    while True:  # the core's thread
        with contextlib.suppress(OSError):
            return opscope._core.collector_check("mspti")
        time.sleep(0.01)


@on_simulated(*EACH)
def test_each_call_that_hangs_is_given_up(platform):
    """The test's thread could not go on if the call held the GIL."""
    tensor = tensor_on(platform).neg()  # the task queue's thread sets its device too
    is_mspti = platform.collector == "mspti"
    for function in MSPTI_CALLS if is_mspti else ACL_CALLS:
        os.environ["OPSCOPE_FLUSH_SECONDS"] = "0.5"
        platform.synchronize()
        platform.device.set(**{function: HANG})
        with pytest.warns(match="within 0.5 s"):
            profiler = negate_in_two_steps(tensor)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", opscope.OpscopeWarning)  # of CANN's unfinished files
            assert counts(profiler)["aten::neg"] == 1, function
        assert profiler.health["device_problems"], function

        calls = platform.device.calls("acl", "mspti")
        for collector in ("mspti", "acl") if is_mspti else ("torch_npu", "acl"):
            opscope._problems.warn_once.cache_clear()
            with pytest.warns(match="still stuck"), opscope.profile(collector=collector):
                pass
        assert platform.device.calls("acl", "mspti") == calls, function

        del os.environ["OPSCOPE_FLUSH_SECONDS"]
        platform.device.set(**{function: 0})
        wait_for_stuck_threads()
        opscope._problems.warn_once.cache_clear()


@on_simulated(*EACH)
def test_a_stuck_device_does_not_block_the_stop(platform):
    os.environ["OPSCOPE_FLUSH_SECONDS"] = "2"
    tensor = tensor_on(platform)
    with pytest.warns(match="the device did not answer within 2 s"), opscope.profile() as profiler:
        tensor.neg()
        platform.device.set(sim_synchronize=HANG)
    assert kernels_of(profiler) == [NEGATION]
    platform.device.set(sim_synchronize=0)


@on_simulated("torch_npu", "acl")
def test_a_child_thread_waits_for_the_jobs_device_alone(platform):
    platform.started.clear()
    platform.set_device(2)
    tensor_on(platform).neg()
    on_thread(npu.profile.disable_profiler_in_child_thread)
    assert platform.started == set(platform.synchronised) == {2}


def bytes_in(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


@on_simulated("torch_npu", "torch_npu/acl", "acl")
def test_the_size_limit_covers_the_vendors_files(platform):
    limit, tensor = 2 << 20, tensor_on(platform)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", opscope.OpscopeWarning)
        with opscope.profile(max_capture_bytes=limit) as profiler:
            tensor.neg()
            # The device's records alone reach the limit. Then the host's would, by themselves.
            while not platform.device.calls("aclprofStop"):
                platform.device.burst(20)
                time.sleep(0.01)
            negate(30_000)
        assert limit / 2 < bytes_in(profiler.capture_path) < limit * 1.1
        assert kernels_of(profiler)[0] == NEGATION
    said = r"device activity is missing from [\d.]+ s into the profile until its end, as .* size"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        opscope.load(profiler.capture_path)
    assert any(re.search(said, str(warning.message)) for warning in caught)


@on_simulated("torch_npu")
def test_max_size_covers_the_vendors_files(platform):
    body = """
import time
torch.ones(4, device="npu").neg()
device = ctypes.CDLL("libsimdevice.so")
device.sim_calls.restype = ctypes.c_char_p
while b"aclprofStop" not in device.sim_calls():
    device.sim_burst(ctypes.c_uint64(20))
    time.sleep(0.01)
"""
    assert "device activity is missing from" in run_job(body, "--max-size", "2M").stderr
    assert bytes_in(only(Path("out").rglob("host"))) < 2 << 20


def allocate(step):
    kept = torch.empty(1024, device="npu")
    torch.empty(4096, device="npu").neg()
    del kept


@on_simulated("torch_npu")
def test_the_cpu_activity_has_the_npus_allocations(platform):
    def allocations(library):
        activities = [library.ProfilerActivity.CPU]
        folder = results_of(library, allocate, activities=activities, profile_memory=True)
        rows = columns(folder, "operator_memory", "Name", "Size(KB)", "Device Type")
        return sorted((name, float(size), device) for name, size, device in rows)

    ours = allocations(npu)
    assert len(ours) == 3
    assert ours == allocations(vendor())
    with opscope.profile(activities=["CPU"], profile_memory=True) as profiler:
        allocate(0)
    assert profiler.memory_peak("npu:0").bytes == sum(size for _, size, _ in ours) * 1024
    assert platform.device.calls("aclprof") == []

    # The system's clock drifts from torch_npu's, and is read with it only at the end.
    path = profiler.capture_path / "profiler_info.json"
    info = json.loads(path.read_text())
    info["end_info"]["collectionTimeEnd"] += 5_000_000
    path.write_text(json.dumps(info))
    blocks = opscope.load(profiler.capture_path).memory_peak("npu:0").blocks
    assert [block.operator for block in blocks] == ["empty_tensor"] * 3


@on_simulated("torch_npu")
def test_recording_allocations_opens_no_device_and_yields_to_a_device_profile(platform):
    with opscope.profile(activities=["CPU"], profile_memory=True) as outer:
        negate()
        assert platform.started == set()
        tensor = tensor_on(platform)
        with pytest.warns(match="NPU's allocations are missing"), opscope.profile() as inner:
            tensor.neg()
    assert kernels_of(inner) == [NEGATION]
    assert outer.memory_peak("npu:0").bytes == 512


@pytest.mark.parametrize("options", [[], ["--host-only"]])
@on_simulated("torch_npu")
def test_run_has_the_npus_allocations(platform, options):
    body = "kept = torch.empty(1000, device='npu:1')"
    result = run_job(body, "--memory", *options)
    assert "missing" not in result.stderr
    capture = only(Path("out").rglob("FRAMEWORK")).parent
    assert opscope.load(capture).memory_peak("npu:1").bytes == 4096


@on_simulated("torch_npu")
def test_with_modules_gives_pythons_timeline(platform):
    model, tensor = torch.nn.Sequential(torch.nn.ReLU()), tensor_on(platform)

    def forward_pass(step):
        model(tensor)

    def calls(library):
        trace = read_json(results_of(library, forward_pass, with_modules=True) / "trace_view.json")
        names = [event["name"] for event in slices(trace, "python_function")]
        wanted = ("nn.Module: ", ": forward", ": relu")
        return sorted(name.rpartition("/")[2] for name in names if any(w in name for w in wanted))

    ours = calls(npu)
    assert len(ours) == 6
    assert ours == calls(vendor())


@on_simulated("torch_npu")
def test_the_vendors_config_takes_our_settings(platform):
    tensor_on(platform)
    for marks, mask in ((False, "0x13f"), (True, "0x1bf")):
        platform.device.reset()
        for library in (npu, vendor()):
            metrics = library.AiCMetrics.Memory
            config = library._ExperimentalConfig("Level2", metrics, True, mstx=marks)
            with library.profile(experimental_config=config):
                pass
        assert platform.device.calls("aclprofCreate") == [f"aclprofCreateConfig 0 2 {mask}"] * 2


def use_python_of(version):
    """Puts that release's config and mstx over the bindings that are loaded."""
    root = Path(sys.prefix, "earlier-torch-npu", version, "torch_npu")
    for package in ("", ".npu", ".profiler", ".profiler.analysis"):
        module = sys.modules[f"earlier{package}"] = types.ModuleType(f"earlier{package}")
        module.__path__ = [str(root.joinpath(*package.split(".")))]
    vars(sys.modules["torch_npu.utils"]).setdefault("_should_print_warning", lambda: True)
    for name in ("profiler.experimental_config", "npu.mstx"):
        sys.modules[f"torch_npu.{name}"] = importlib.import_module(f"earlier.{name}")


@pytest.mark.parametrize("version", ["2.1.0.post6", "2.4.0.post2"])
@on_simulated("torch_npu")
def test_earlier_releases_take_our_settings(platform, version):
    use_python_of(version)
    tensor = tensor_on(platform)
    platform.device.set(features=1)
    config = npu._ExperimentalConfig(mstx=True, op_attr=True, export_type=["text", "db"])
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), npu.profile(experimental_config=config) as profiler:
        tensor.neg()
    assert printed.getvalue() == ""
    assert platform.device.calls("aclprofCreate") == ["aclprofCreateConfig 0 255 0x4881"]
    assert kernels_of(profiler) == [NEGATION]
