"""The native collectors and torch_npu's, against simulated libraries that misbehave."""

import collections
import contextlib
import functools
import json
import os
import shutil
import signal
import sys
import threading
import time
import types
from pathlib import Path

import pytest
import torch

import opscope
from opscope import npu
from simulated import libraries
from simulated.libraries import HANG, Kind
from simulation import (
    in_fork,
    kernels_of,
    on_simulated,
    operator_of,
    set_up,
    skip_unless_simulated,
    tensor_on,
)
from support import CPU, cli, counts, named, on_thread, only, slices, trace_of
from tables import OUTPUT, query_results, table

STREAMING = ("mspti", "cupti")
NATIVE = (*STREAMING, "acl")
ALL = (*NATIVE, "torch_npu")
NEGATION = ("neg_kernel", "aten::neg")


def negate_on(platform, times=1, **options):
    tensor = tensor_on(platform)
    with opscope.profile(**options) as profiler:
        for _ in range(times):
            tensor.neg()
    return profiler


def assert_only_the_host_is_recorded(platform, cause):
    with pytest.warns(opscope.OpscopeWarning, match=cause):
        profiler = negate_on(platform)
    assert counts(profiler)["aten::neg"] == 1
    assert profiler.health["device_problems"]
    with pytest.warns(opscope.OpscopeWarning) as caught:
        opscope.load(profiler.capture_path)
    assert any("device activity is missing" in str(each.message) for each in caught)
    return profiler


@on_simulated(*ALL)
def test_late_and_reordered_records(platform):
    """Kernels run after their step has ended, and their records come newest first."""
    platform.device.set(delay_ns=3_000_000, hold_back=5, buffer_fill=500, skew_ns=40_000_000)
    tensor, launched = tensor_on(platform), {}
    with opscope.profile(schedule=opscope.schedule(wait=0, warmup=1, active=4)) as profiler:
        for step in range(5):
            for number, name in enumerate(["neg", "relu", "neg"] * 3):
                platform.label = f"_{step}_{number}"
                getattr(tensor, name)()
                launched[platform.launched[-1]] = f"aten::{name}", step
            profiler.step() if step < 4 else None
    expected = {name: place for name, place in launched.items() if place[1]}
    events = profiler.events()
    assert {k.name: (operator_of(e).name, e.step) for e in events for k in e.kernels} == expected
    profiler.export_tables("tables")
    steps = {row["Name"]: int(row["Step Id"]) for row in table("tables", "kernel_details")}
    assert steps == {name: step for name, (_, step) in expected.items()}


@on_simulated(*STREAMING)
def test_every_kind_of_work(platform):
    platform.device.set(preloaded=1)
    is_cuda = platform.collector == "cupti"
    collective = "ncclDevKernel_AllReduce" if is_cuda else "hcom_allReduce_1"
    with opscope.profile() as profiler:
        torch.ones(4, 4).to(platform.tensor_device)
        for name, kind in (("fill", Kind.FILL), (collective, Kind.COLLECTIVE), ("g", Kind.GRAPH)):
            with opscope.record_function(kind.name):
                platform.device.launch(name, kind, stream=3)
    assert kernels_of(profiler) == [
        ("Memcpy HtoD (Pageable -> Device)" if is_cuda else "Memcpy HtoD", "aten::_copy_from"),
        ("Memset (Device)" if is_cuda else "Memset", "FILL"),
        (collective, "COLLECTIVE"),
        *[("g", "GRAPH")] * 3,
    ]
    assert not any(profiler.health.values())
    profiler.export_tables("tables")
    step = only(table("tables", "step_trace_time"))
    assert (float(step["Computing"]), float(step["Communication"])) == (15, 5)
    trace = trace_of(profiler)
    assert only(slices(trace, "gpu_memcpy"))["args"]["bytes"] == 4096
    if is_cuda:
        last = slices(trace, "kernel")[-1]["args"]
        assert (last["grid"], last["block"], last["graph id"]) == ([2, 3, 4], [128, 1, 1], 5)
        calls = [event["name"] for event in slices(trace, "cuda_runtime", "cuda_driver")]
        assert {"cudaMemcpyAsync", "cuLaunchKernelEx", "cudaGraphLaunch"} <= set(calls)


@on_simulated("cupti")
def test_kernels_are_told_by_their_names_as_in_kinetos_traces(platform):
    names = ["void ncclKernel<1>(int)", "void vllm::cross_device_reduce_1stage<half>(int)", "gemm"]
    with opscope.profile() as profiler:
        for name in names * 2:
            platform.device.launch(name)
    kernels = [event for event in profiler.events() if event.activity_type == "kernel"]
    assert [kernel.is_communication for kernel in kernels] == [True, True, False] * 2
    profiler.export_tables("tables")
    types = [row["Type"] for row in table("tables", "kernel_details")]
    assert types == ["ncclKernel", "cross_device_reduce_1stage", "gemm"] * 2


@on_simulated("cupti")
def test_an_observer_that_fails_to_start_leaves_the_device_free(platform):
    observer = types.SimpleNamespace(start=lambda: 1 / 0, stop=int)
    with pytest.raises(ZeroDivisionError):
        opscope.profile(execution_trace_observer=observer).start()
    assert kernels_of(negate_on(platform)) == [NEGATION]


@on_simulated("cupti")
def test_kernel_names_are_demangled(platform):
    with opscope.profile() as profiler, opscope.record_function("launch"):
        platform.device.launch("_Z3addPfi")
    assert kernels_of(profiler) == [("add(float*, int)", "launch")]


@on_simulated(*STREAMING)
def test_launches_without_kernels_are_reported_with_versions(platform):
    platform.device.set(lose_every=4)
    profiler = negate_on(platform, 20)
    with pytest.warns(match=rf"5 launches have no kernel.*torch {torch.__version__[:3]}"):
        assert kernels_of(profiler) == [NEGATION] * 15
    assert profiler.health["launches_without_kernels"] == 5
    assert profiler.health["lost_device_records"] == (5 if platform.collector == "cupti" else 0)
    assert "5 launches have no kernel" in profiler.key_averages().table()


@on_simulated("mspti")
def test_launches_without_kernels_count_once_beside_earlier_results(platform):
    platform.device.set(lose_every=1)
    tensor = tensor_on(platform)
    with npu.profile(on_trace_ready=npu.tensorboard_trace_handler("out", analyse_flag=False)):
        tensor.neg()
    capture = only(Path("out").iterdir())
    for _ in range(2):
        assert "1 launch has no kernel" in cli("analyse", capture).stderr


@on_simulated(*STREAMING)
def test_buffers_are_bounded_and_what_finds_none_is_counted(platform):
    with opscope.profile() as profiler:
        platform.device.set(buffer_fill=1, complete=HANG)
        for _ in range(40):
            platform.device.launch("kernel")
        assert platform.device.buffers_out() == 32
        platform.device.set(complete=0)
        while platform.device.buffers_out() > 1:  # so that the stop's own wait finds one
            time.sleep(0.001)
    records = 40 * (2 if platform.collector == "cupti" else 3)
    with pytest.warns() if platform.collector == "mspti" else contextlib.nullcontext():
        assert profiler.health["lost_device_records"] == records - 32


@on_simulated("mspti")
def test_an_unknown_record_and_an_older_library(platform):
    platform.device.set(old_mspti=1)
    tensor = tensor_on(platform)
    with opscope.profile() as profiler:
        tensor.neg()
        platform.device.open("libmspti.so").sim_mspti_add_unknown()
    assert kernels_of(profiler) == [NEGATION]
    assert profiler.health["lost_device_records"] == 1


FAILURES = {
    "mspti": {
        "msptiSubscribe": (2, "already uses MSPTI"),
        "msptiActivityRegisterCallbacks": (999, "failed with code 999"),
        "msptiActivityEnable": (4, "the device is offline"),
        "msptiActivityFlushAll": (999, "msptiActivityFlushAll failed"),
    },
    "cupti": {
        "cuptiSubscribe": (39, "CUPTI allows one user"),
        "cuptiActivityRegisterCallbacks": (999, "cuptiActivityRegisterCallbacks failed"),
        "cuptiActivityEnable": (35, "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES"),
        "cupti_version": (17, "API version 17"),
    },
    "acl": {
        "aclprofInit": (100042, "another profiler already has the device"),
        "aclprofCreateConfig": (1, "aclprofCreateConfig failed for device 0"),
        "aclprofStart": (148047, "aclprofStart failed with code 148047"),
        "aclprofRegisterDeviceCallback": (200007, "does not support it"),
        "aclprofStop": (500005, "aclprofStop failed with code 500005"),
        "aclprofDestroyConfig": (500005, "aclprofDestroyConfig failed"),
        "aclprofFinalize": (500005, "aclprofFinalize failed"),
    },
    "torch_npu": {"aclprofStart": (148047, r"CANN wrote no PROF_\* folder")},
}


@on_simulated(*ALL)
def test_a_failed_call_spares_the_host_and_the_next_profile(platform):
    for function, (code, cause) in FAILURES[platform.collector].items():
        platform.device.set(**{function: code})
        assert_only_the_host_is_recorded(platform, cause)
        platform.device.set(**{function: 0})
        assert kernels_of(negate_on(platform)) == [NEGATION], function


@on_simulated(*NATIVE)
def test_a_missing_library_or_symbol(platform):
    source, name, symbol = {
        "mspti": ("mspti.c", "libmspti.so", "msptiActivityFlushAll"),
        "acl": ("acl.c", "libascendcl.so", "aclprofFinalize"),
        "cupti": (None, "libcupti.so", "cuptiGetVersion"),
    }[platform.collector]
    folder = Path("other/lib64").absolute()
    folder.mkdir(parents=True)
    os.environ.update(ASCEND_HOME_PATH="other", OPSCOPE_CUPTI_LIBRARY=str(folder / name))
    assert_only_the_host_is_recorded(platform, "cannot load")
    shutil.copy(platform.device.home / "lib64/libsimdevice.so", folder)
    if platform.collector == "cupti":
        platform.device.open("libcuda.so.1")
    libraries.compile_library(source or "cupti.c", folder / name, "-O0", f"-D{symbol}=absent")
    assert_only_the_host_is_recorded(platform, f"{name} has no {symbol}")


@on_simulated("acl")
def test_the_default_collector_without_torch_npu(platform):
    del os.environ["OPSCOPE_COLLECTOR"]
    assert_only_the_host_is_recorded(platform, 'torch_npu.*use collector="native"')


@on_simulated("acl")
def test_under_msprof_the_device_is_left_alone(platform):
    os.environ["PROFILING_MODE"] = "dynamic"
    assert_only_the_host_is_recorded(platform, "msprof runs this program")
    assert platform.device.calls("acl") == []


@on_simulated(*ALL)
def test_a_stop_that_hangs_is_given_up(platform):
    function = {"mspti": "msptiActivityFlushAll", "cupti": "cuptiActivityFlushAll"}.get(
        platform.collector, "aclprofStop"
    )
    os.environ["OPSCOPE_FLUSH_SECONDS"] = "0.3"
    tensor = tensor_on(platform)
    with pytest.warns(match="within 0.3 s"), opscope.profile() as profiler:
        tensor.neg()
        platform.device.set(**{function: HANG})
    if platform.collector in NATIVE:
        assert_only_the_host_is_recorded(platform, "still stuck")
    platform.device.set(**{function: 0})
    last = {"mspti": "msptiUnsubscribe", "cupti": "cuptiUnsubscribe"}.get(platform.collector)
    while not platform.device.calls(last or "aclprofFinalize") or platform.device.buffers_out():
        time.sleep(0.01)
    assert counts(profiler)["aten::neg"] == 1


@on_simulated(*ALL)
def test_a_second_profile_gets_the_host_and_says_why(platform):
    tensor = tensor_on(platform)
    with opscope.profile() as outer:
        with pytest.warns(match="another profile in this process has the device"):
            inner = negate_on(platform)
        tensor.neg()
    assert counts(inner)["aten::neg"] == 1
    assert kernels_of(outer) == [NEGATION] * 2


@on_simulated(*ALL)
def test_a_device_profile_inside_a_host_profile(platform):
    tensor, handler = tensor_on(platform), npu.tensorboard_trace_handler("logs")
    with opscope.profile(activities=["CPU"]) as outer:
        tensor.relu()
        with npu.profile(on_trace_ready=handler) as inner:
            tensor.neg()
    assert (counts(outer)["aten::relu"], counts(outer)["aten::neg"]) == (1, 1)
    assert kernels_of(inner) == [NEGATION]
    names = [row["Name"] for row in table(inner.trace_path / OUTPUT, "operator_details")]
    assert "aten::neg" in names
    assert "aten::relu" not in names


@on_simulated("acl")
def test_two_processes_on_one_npu(platform):
    has_started, is_done = os.pipe(), os.pipe()
    if not (other := os.fork()):
        with opscope.profile():
            os.write(has_started[1], b".")
            os.read(is_done[0], 1)
        os._exit(0)
    os.read(has_started[0], 1)
    try:
        with pytest.warns(match=f"process {other} also profiles NPU 0"):
            assert negate_on(platform).health["device_problems"] == 1
    finally:
        os.write(is_done[1], b".")
        os.waitpid(other, 0)
    assert negate_on(platform).health["device_problems"] == 0


@on_simulated(*ALL)
def test_everything_is_released(platform):
    def threads():
        return len(os.listdir("/proc/self/task"))

    tensor_on(platform).neg()  # torch_npu starts its task queue's threads
    before = threads()
    for stop_step in (0, 1, 2):  # in the warm-up, while recording, and after the cycle
        schedule = opscope.schedule(wait=0, warmup=1, active=1, repeat=1)
        quiet = contextlib.nullcontext()
        with quiet if stop_step else pytest.warns(match="recorded nothing"):  # noqa: SIM117
            with opscope.profile(schedule=schedule) as profiler:
                for _ in range(stop_step):
                    profiler.step()
        assert bool(os.listdir("scratch")) == bool(stop_step)
    platform.device.reset()
    tensor_on(platform).neg()
    platform.synchronize()
    assert platform.device.calls() == ["sim_synchronize"]
    assert not torch.autograd.profiler._is_profiler_enabled
    deadline = time.monotonic() + 10
    while threads() != before and time.monotonic() < deadline:  # a joined thread lingers in /proc
        time.sleep(0.001)
    assert threads() == before


@on_simulated(*STREAMING)
def test_pause_and_snapshot(platform):
    tensor = tensor_on(platform)
    with opscope.profile() as profiler:
        tensor.neg()
        assert kernels_of(profiler) == [NEGATION]
        profiler.toggle_collection_dynamic(False, ["GPU"])
        tensor.relu()
        profiler.toggle_collection_dynamic(True, ["GPU"])
        tensor.neg()
    assert kernels_of(profiler) == [NEGATION] * 2
    assert counts(profiler)["aten::relu"] == 1


@pytest.mark.parametrize("collector", STREAMING)
def test_kernels_survive_a_kill(cann_home, collector):
    def work():
        platform = set_up(cann_home, collector)
        handler = opscope.tensorboard_trace_handler("logs")
        opscope.profile(collector=collector, on_trace_ready=handler).start()
        tensor_on(platform).neg()
        flushes = len(platform.device.calls(f"{collector}ActivityFlushAll"))
        while len(platform.device.calls(f"{collector}ActivityFlushAll")) < flushes + 2:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)

    skip_unless_simulated(cann_home, collector)
    in_fork(work, ends_by=-signal.SIGKILL)
    assert "died" in cli("analyse", "logs", "-o", "tables").stderr
    assert only(table("tables", "kernel_details"))["Name"] == "neg_kernel"


@on_simulated(*ALL)
def test_a_forked_child_leaves_the_device_to_its_parent(platform):
    def child():
        platform.tensor_device = "cpu"  # torch_npu's task queue does not survive a fork
        assert_only_the_host_is_recorded(platform, "forked while its parent")

    tensor = tensor_on(platform)
    with opscope.profile() as profiler:
        in_fork(child)
        tensor.neg()
    assert kernels_of(profiler) == [NEGATION]


@on_simulated("acl")
def test_acl_gets_the_masks_and_metrics_of_torch_npu(platform):
    metrics = npu.AiCMetrics
    cases = [  # the config, the profile's options, how many features CANN has, metric and mask
        ({"profiler_level": "Level_none", "mstx": True}, {}, 0, "255 0x80"),
        ({}, {}, 0, "255 0x801"),
        ({}, {"record_shapes": True}, 1, "255 0x801"),
        ({}, {"record_shapes": True}, 2, "255 0x800000801"),
        ({"profiler_level": "Level1"}, {"record_shapes": True}, 2, "1 0x27"),
        ({"profiler_level": "Level1", "aic_metrics": metrics.AiCoreNone}, {}, 0, "255 0x27"),
        ({"profiler_level": "Level2", "aic_metrics": metrics.L2Cache}, {}, 0, "6 0x12f"),
        ({"profiler_level": "Level1", "aic_metrics": metrics.MemoryAccess}, {}, 2, "1 0x27"),
        ({"profiler_level": "Level1", "aic_metrics": metrics.MemoryAccess}, {}, 3, "8 0x27"),
        ({"l2_cache": True}, {"profile_memory": True}, 0, "255 0x1811"),
        ({"op_attr": True, "export_type": "db"}, {}, 0, "255 0x801"),
        ({"op_attr": True, "export_type": "db"}, {}, 1, "255 0x4801"),
    ]
    for config, options, features, expected in cases:
        platform.device.reset()
        platform.device.set(features=features)
        with npu.profile(experimental_config=npu._ExperimentalConfig(**config), **options):
            pass
        assert platform.device.calls("aclprofCreate") == [f"aclprofCreateConfig 0 {expected}"]


@on_simulated("acl")
def test_acl_is_called_in_the_documented_order(platform):
    config = npu._ExperimentalConfig(
        host_sys=["cpu", "mem"], sys_io=True, sys_interconnection=True, record_op_args=True
    )
    schedule = npu.schedule(wait=0, warmup=1, active=1, repeat=1)
    with npu.profile(
        schedule=schedule, profile_memory=True, experimental_config=config
    ) as profiler:
        profiler.step()
    settings = [f"aclprofSetConfig {each}" for each in ("3 50", "8 cpu,mem", "5 100", "6 50")]
    assert platform.device.calls() == [
        *("aclprofInit", *settings, "aclprofCreateConfig 0 255 0x1801", "aclprofWarmup"),
        *("sim_synchronize", *settings, "aclprofStart", "aclprofRegisterDeviceCallback"),
        *("aclopStartDumpArgs 1 _op_args", "sim_synchronize", "aclprofStop"),
        *("aclprofDestroyConfig", "aclopStopDumpArgs 1", "aclprofFinalize"),
    ]
    info = json.loads((profiler.capture_path / "profiler_info.json").read_text())
    assert info["cann_version"] == "9.9.SIM"


@on_simulated("torch_npu")
def test_native_collectors_cannot_see_through_the_task_queue(platform):
    with pytest.warns(match="TASK_QUEUE_ENABLE=0"):
        profiler = negate_on(platform, collector="native")
    assert (kernels_of(profiler), counts(profiler)["neg_kernel"]) == ([], 1)


@on_simulated(*ALL)
def test_kernels_go_to_the_operators_of_their_own_threads(platform):
    """Each thread launches while the other's range is open."""
    tensor, both = tensor_on(platform), threading.Barrier(2)

    def work(name):
        with opscope.record_function(name):
            both.wait()
            platform.submit(f"{name}_kernel")
            both.wait()

    threads = [threading.Thread(target=work, args=[name]) for name in "ab"]
    with opscope.profile() as profiler:
        tensor.neg()
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert sorted(kernels_of(profiler)) == [("a_kernel", "a"), ("b_kernel", "b"), NEGATION]


@on_simulated(*ALL)
def test_no_kernel_or_several_for_a_range(platform):
    for count in (0, 3):
        with npu.profile(on_trace_ready=npu.tensorboard_trace_handler("logs")) as profiler:  # noqa: SIM117
            with opscope.record_function("benchmark"):
                for _ in range(count):
                    platform.submit("triton_kernel")
        details = profiler.trace_path / OUTPUT / "kernel_details.csv"
        assert "Duration(us)" in details.read_text()
        rows = table(details.parent, "kernel_details")
        assert collections.Counter(float(row["Duration(us)"]) for row in rows)[5] == count
        assert len(only(named(profiler, "benchmark")).kernels) == count


@on_simulated(*ALL)
def test_a_thread_that_chose_no_device_profiles_the_jobs(platform):
    platform.started.clear()
    platform.set_device(3)
    tensor = tensor_on(platform)
    profiler = opscope.profile(schedule=opscope.schedule(wait=0, warmup=1, active=1))
    for work in (profiler.start, profiler.step, tensor.neg, profiler.stop):
        on_thread(work)
    assert kernels_of(profiler) == [NEGATION]
    assert platform.started == set(platform.synchronised) == {3}
    if platform.collector not in STREAMING:
        assert only(platform.device.calls("aclprofCreate")).startswith("aclprofCreateConfig 3 ")


@on_simulated("cupti")
def test_the_stop_waits_for_each_device_in_use(platform):
    platform.started.clear()
    with opscope.profile():
        platform.set_device(1)
        platform.set_device(2)
    assert platform.synchronised == [1, 2]


@on_simulated("cupti")
def test_launches_into_a_graph_lack_no_kernel(platform):
    for lost in (0, 1):
        with opscope.profile() as profiler:
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                platform.launch("kernel")
            if lost:
                platform.call("cudaLaunchKernel")
        with pytest.warns() if lost else contextlib.nullcontext():
            assert profiler.health["launches_without_kernels"] == lost


@on_simulated("cupti", "torch_npu")
def test_a_slow_stop_is_not_part_of_the_profile(platform):
    function = "cuptiActivityFlushAll" if platform.collector == "cupti" else "aclprofStop"

    def stop_slowly(stop, records):
        platform.device.set(**{function: HANG})
        threading.Timer(0.2, lambda: platform.device.set(**{function: 0})).start()
        stop(records)

    began = time.time_ns()
    with opscope.profile() as profiler:
        tensor_on(platform).neg()
        collector = profiler._active_recording.device._collector
        collector.stop = functools.partial(stop_slowly, collector.stop)
    elapsed = time.time_ns() - began
    for folder, results in ("own", profiler), ("loaded", opscope.load(profiler.capture_path)):
        results.export_tables(folder)
        start, end = only(query_results(folder, "SELECT * FROM SESSION_TIME_INFO"))
        assert end - start < elapsed - 100_000_000


@on_simulated("cupti", "torch_npu", "torch_npu/acl", "torch_npu/mspti")
def test_the_vendors_profiler_and_ours_never_share_the_device(platform):
    @contextlib.contextmanager
    def torch_npus():
        interface = sys.modules["torch_npu.profiler.profiler_interface"]
        interface._init_profiler(os.getcwd(), set())
        yield
        interface._finalize_profiler()

    if platform.collector == "cupti":
        name, theirs = "torch.profiler", lambda: torch.profiler.profile(activities=CPU)
    else:
        name, theirs = "torch_npu.profiler", torch_npus
    tensor = tensor_on(platform)
    with opscope.profile() as ours:
        tensor.neg()
        with pytest.warns(match=f"{name} was started"), theirs():
            tensor.relu()
    with pytest.warns(match="missing from .* give way"):
        assert (kernels_of(ours), counts(ours)["aten::relu"]) == ([NEGATION], 1)
    with theirs():
        assert_only_the_host_is_recorded(platform, f"{name} is running")
    assert kernels_of(negate_on(platform)) == [NEGATION]


@on_simulated("cupti")
def test_a_child_of_a_process_that_started_the_device(platform):
    torch.cuda._is_in_bad_fork = lambda: True
    assert_only_the_host_is_recorded(platform, "forked while its parent")
    assert platform.device.calls() == []


@on_simulated("acl")
def test_without_the_bridge_a_missing_collector_spares_the_host(platform):
    del os.environ["OPSCOPE_COLLECTOR"]
    opscope._record.bridge._loaded = opscope._record.bridge.BuildError("there is no compiler")
    with pytest.warns(match="PyTorch's own profiler collects"):
        assert_only_the_host_is_recorded(platform, "torch_npu")
