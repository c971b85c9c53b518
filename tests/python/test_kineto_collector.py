"""The default collector for GPUs: PyTorch's real Kineto, over the simulated CUPTI."""

import collections
import contextlib
import json
import os
import signal
import threading
import time
import warnings
from pathlib import Path

import pytest
import torch

import opscope
from forked import run_forked
from opscope._record.bridge import BuildError
from opscope._record.collectors import kineto_bridge
from simulated.libraries import HANG, Kind, cupti_flags
from simulation import kernels_of, kineto_environment, on_simulated, tensor_on
from support import (
    ROOT,
    cli,
    counts,
    load_quietly,
    losses,
    named,
    negate,
    on_thread,
    only,
    read_json,
    real_profiles,
    record,
    run,
    run_script,
    slices,
    trace_of,
    without_compiler,
    write_script,
)
from tables import OUTPUT, table

NEGATION = ("neg_kernel", "aten::neg")
DEVICE_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset", "cuda_runtime", "cuda_driver")


def negate_on(platform, library=opscope, **options):
    tensor = tensor_on(platform)
    with library.profile(**options) as profiler:
        tensor.neg()
    return profiler


def without_the_interface():
    kineto_bridge.load = lambda: BuildError("libkineto.h was not found")
    return pytest.warns(match="go through its JSON.*libkineto.h was not found")


@on_simulated("kineto")
def test_the_trace_has_what_kinetos_has(platform):
    launches = [platform.operator(kind=kind) for kind in (Kind.KERNEL, Kind.COPY, Kind.FILL)]
    launches += [platform.operator(name) for name in ("f", "_Z_no_symbol", "triton_add")]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for launch in launches:
            launch()

    def trace(library):
        with library.profile() as profiler:
            for launch in [*launches, graph.replay]:
                launch()
        return trace_of(profiler)

    def described(trace):
        differing = ("External id", "correlation", "memory bandwidth (GB/s)")
        events = sorted(slices(trace, *DEVICE_CATEGORIES), key=lambda e: (e["cat"], e["ts"]))
        return [
            (
                e["cat"],
                e["name"],
                e["tid"],
                {k: v for k, v in e["args"].items() if k not in differing},
            )
            for e in events
        ]

    ours, theirs = trace(opscope), trace(torch.profiler)
    assert len(described(theirs)) == 20
    assert described(ours) == described(theirs)
    for key in ("deviceProperties", "cupti_version", "cuda_runtime_version"):
        assert ours[key] == theirs[key]


def test_what_the_bridge_knows_of_cupti_is_in_nvidias_headers():
    if not (flags := cupti_flags()):
        pytest.skip("CUPTI's headers were not found")
    kinds = {"Copy": "MEMCPY", "Fill": "MEMSET", "Kernel": "CONCURRENT_KERNEL"}
    kinds |= {"DriverCall": "DRIVER", "RuntimeCall": "RUNTIME"}
    same = {f"+k{ours}": f"+CUPTI_ACTIVITY_KIND_{theirs}" for ours, theirs in kinds.items()}
    same["+kDriverDomain"] = "+CUPTI_CB_DOMAIN_DRIVER_API"
    same["+kMultipleSubscribers"] = "+CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED"
    members = {"function": "cbid", "start": "start", "end": "end", "thread": "threadId"}
    for ours, theirs in (members | {"correlation": "correlationId"}).items():
        same[f"offsetof(Call, {ours})"] = f"offsetof(CUpti_ActivityAPI, {theirs})"
    checks = [f"{ours} == {theirs}" for ours, theirs in same.items()]
    checks += [f"offsetof(Kernel, name) == offsetof(CUpti_ActivityKernel{n}, name)" for n in (4, 9)]
    lines = ["#include <cupti.h>", "#include <cstddef>", '#include "cupti_records.h"']
    lines += ["using namespace bridge::cupti;", *(f"static_assert({check});" for check in checks)]
    Path("check.cpp").write_text("\n".join(lines))
    run("c++", "-std=c++17", "-fsyntax-only", *flags, f"-I{ROOT}/bridge/kineto", "check.cpp")


@on_simulated("kineto")
def test_the_capture_is_one_file_and_nothing_is_printed(platform):
    with open("stderr", "w") as file:
        os.dup2(file.fileno(), 2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        profilers = [on_thread(lambda: negate_on(platform)) for _ in range(2)]
    assert Path("stderr").read_text() == ""
    for profiler in profilers:
        assert only(profiler.capture_path.iterdir()).suffix == ".opscope"
        assert kernels_of(opscope.load(profiler.capture_path)) == [NEGATION]


@on_simulated("kineto")
def test_launches_that_kineto_drops_have_their_operators(platform):
    functions = ("cuLaunchCooperativeKernel", "cuLaunchKernel_ptsz", "cuGraphLaunch")
    launches = [platform.operator(name, function=name, name=name) for name in functions]

    def profiled(library):
        with library.profile() as profiler:
            for launch in launches:
                launch()
        return profiler

    ours = profiled(opscope)
    assert kernels_of(ours) == kernels_of(profiled(torch.profiler))
    assert kernels_of(ours) == [(name, f"launches::{name}") for name in functions]
    assert (counts(ours)["cuLaunchKernel"], losses(ours)) == (1, {})


@on_simulated("kineto")
def test_threads_that_share_a_handle_keep_their_kernels(platform):
    """Each is likely to get the pthread_t of the one before, which torch.profiler has seen."""
    tensor = tensor_on(platform)
    on_thread(lambda: negate_on(platform, torch.profiler))
    with opscope.profile() as profiler:
        for _ in range(3):
            on_thread(tensor.neg)
    assert kernels_of(profiler) == [NEGATION] * 3
    trace = trace_of(profiler)
    threads = [event["tid"] for event in slices(trace, "cpu_op") if event["name"] == "aten::neg"]
    assert [event["tid"] for event in slices(trace, "cuda_runtime")] == [*threads, os.getpid()]


@on_simulated("kineto")
def test_forty_threads_lose_nothing(platform):
    launch, everyone = platform.operator("kernel"), threading.Barrier(40)
    threads = [threading.Thread(target=lambda: (launch(), everyone.wait())) for _ in range(40)]
    with opscope.profile() as profiler:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert kernels_of(profiler) == [("kernel", "launches::launch")] * 40


@pytest.mark.parametrize("clock", ["", "monotonic"])
def test_each_launch_lies_in_its_short_operator(cann_home, clock):
    source = """
        import time, torch, opscope, simulated.cuda
        launch = simulated.cuda.current().operator("kernel")
        with opscope.profile() as profiler:
            for _ in range(25):
                for _ in range(100):
                    launch()
                time.sleep(0.05)
        print(sum(len(e.kernels) == 1 for e in profiler.events() if e.name == "launches::launch"))
        """
    environment = kineto_environment(cann_home) | {"OPSCOPE_CLOCK": clock}
    assert run_script(source, env=environment).stdout == "2500\n"


def test_run_gives_a_table_a_trace_and_a_summary(cann_home):
    source = """
        import torch, simulated.cuda
        platform = simulated.cuda.current()
        torch.cuda.set_device(2)
        for _ in range(3):
            platform.operator("gemm", ns=2_000_000, name="product")()
        assert platform.openers == {2: "job"}
        """
    result = cli("run", "--tables", write_script(source), env=kineto_environment(cann_home))
    assert result.stderr == ""
    capture = only(Path("opscope-profile").iterdir())
    assert [row["Name"] for row in table(capture / OUTPUT, "kernel_details")] == ["gemm"] * 3
    cli("export", capture, "-o", "trace.json")
    assert kernels_of(opscope.load("trace.json")) == [("gemm", "launches::product")] * 3
    assert "launches::product" in cli("summary", capture).stdout.split("on the device")[1]


@on_simulated("kineto")
def test_memory_events_while_kineto_runs(platform):
    with opscope.profile(profile_memory=True) as profiler:
        kept = torch.empty(1000), torch.empty(3)
    sizes = [event.self_cpu_memory_usage for event in named(profiler, "aten::empty")]
    assert sizes == [tensor.nbytes for tensor in kept]


@on_simulated("kineto")
def test_a_cycle_that_only_warms_up_leaves_kineto_usable(platform):
    with pytest.warns(match="recorded nothing"), opscope.profile(schedule=lambda step: "warmup"):
        tensor_on(platform).relu()
    assert not [thread for thread in threading.enumerate() if "opscope" in thread.name]
    assert kernels_of(negate_on(platform, torch.profiler)) == [NEGATION]


@on_simulated("kineto")
def test_a_pause_leaves_kernels_out(platform):
    tensor = tensor_on(platform)
    with opscope.profile() as profiler:
        for is_on in (False, False, True, True, False):
            tensor.neg()
            profiler.toggle_collection_dynamic(is_on, ["GPU"])
    assert [len(event.kernels) for event in named(profiler, "aten::neg")] == [1, 0, 0, 1, 1]
    assert losses(profiler) == {}


@on_simulated("kineto")
def test_a_snapshot_says_that_the_device_is_still_to_come(platform):
    with opscope.profile() as profiler:
        tensor_on(platform).neg()
        assert "the collector had not handed it over" in profiler.key_averages().table()
    assert (kernels_of(profiler), losses(profiler)) == ([NEGATION], {})


@on_simulated("kineto")
def test_a_profile_inside_a_flight_recorder(platform):
    launch = platform.operator()
    with opscope.flight_recorder("flight", ring_bytes=1 << 20), opscope.profile() as profiler:
        for _ in range(50_000):
            launch()
    row = only(row for row in profiler.key_averages() if row.key == "launches::launch")
    assert (row.device_time_total, losses(profiler)) == (pytest.approx(50_000, rel=0.01), {})


# The job's devices and graphs


@on_simulated("kineto", "cupti")
def test_a_process_without_a_context_gets_none(platform):
    platform.started.clear()
    for is_initialised in (False, True):
        platform.is_initialised = is_initialised
        with opscope.profile() as profiler:
            for is_on in (False, True):
                profiler.toggle_collection_dynamic(is_on, ["GPU"])
        assert (platform.is_initialised, platform.openers) == (is_initialised, {})
        assert losses(profiler) == {}


@pytest.mark.parametrize("is_on_other_thread", [False, True])
@on_simulated("kineto", "cupti")
def test_a_graphs_capture_is_never_broken(platform, is_on_other_thread):
    tensor, profiler = tensor_on(platform), opscope.profile()
    pause, resume = (
        lambda is_on=is_on: profiler.toggle_collection_dynamic(is_on, ["GPU"])
        for is_on in (False, True)
    )
    for action in (profiler.start, pause, resume, profiler.stop):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            tensor.neg()
            on_thread(action) if is_on_other_thread else action()
        graph.replay()
    assert counts(profiler)["neg_kernel"] == 2


def test_a_capture_that_began_before_the_first_profile_is_not_broken(cann_home):
    source = """
        import threading, torch, opscope, simulated.cuda
        platform = simulated.cuda.current()
        launch = platform.operator("kernel")
        launch()
        profiler = opscope.profile()
        with (kept := torch.cuda.graph(graph := torch.cuda.CUDAGraph())):
            launch()
            platform.synchronised.clear()
            (thread := threading.Thread(target=profiler.start)).start()
            thread.join()
        graph.replay()
        profiler.stop()
        kernels = [event for event in profiler.events() if event.name == "kernel"]
        print(len(kernels), platform.synchronised, platform.device.violations())
        """
    assert run_script(source, env=kineto_environment(cann_home)).stdout == "1 [0] []\n"


# Hangs and failures


@contextlib.contextmanager
def hanging(platform, function):
    os.environ["OPSCOPE_FLUSH_SECONDS"] = "0.5"
    yield lambda: platform.device.set(**{function: HANG})
    platform.device.set(**{function: 0})
    del os.environ["OPSCOPE_FLUSH_SECONDS"]
    while [thread for thread in threading.enumerate() if "opscope" in thread.name]:
        time.sleep(0.01)


@on_simulated("kineto", "cupti")
def test_a_stuck_device_costs_only_its_unfinished_kernels(platform):
    tensor = tensor_on(platform)
    with hanging(platform, "cudaDeviceSynchronize") as hang:  # noqa: SIM117
        with pytest.warns(match="device did not answer within 0.5 s"), opscope.profile() as ours:
            tensor.neg()
            torch.cuda.synchronize()
            hang()
    assert kernels_of(load_quietly(ours.capture_path)) == [NEGATION]


def interrupt_a_hang(platform, function, times=1):
    def interrupt():
        for _ in range(times):
            time.sleep(0.5)
            os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.5)
        platform.device.set(**{function: 0})

    signal.signal(signal.SIGINT, signal.default_int_handler)
    platform.device.set(**{function: HANG})
    (thread := threading.Thread(target=interrupt)).start()
    return thread


@pytest.mark.parametrize("function", ["cudaDeviceSynchronize", "cuptiActivityFlushAll"])
@on_simulated("kineto", "cupti")
def test_ctrl_c_during_the_stop_loses_nothing(platform, function):
    tensor = tensor_on(platform)
    with pytest.raises(KeyboardInterrupt), opscope.profile() as profiler:
        tensor.neg()
        torch.cuda.synchronize()
        interrupter = interrupt_a_hang(platform, function)
    interrupter.join()
    assert (kernels_of(profiler), losses(profiler)) == ([NEGATION], {})
    assert kernels_of(negate_on(platform)) == [NEGATION]


@on_simulated("kineto")
def test_a_second_ctrl_c_ends_the_stop_and_the_loss_is_told(platform):
    tensor = tensor_on(platform)
    with pytest.raises(KeyboardInterrupt), opscope.profile() as profiler:
        tensor.neg()
        interrupter = interrupt_a_hang(platform, "cuptiActivityFlushAll", times=2)
    interrupter.join()
    with pytest.warns(match=r"missing from 0\.\d+ s .* was interrupted"):
        assert losses(profiler) == {"device_problems": 1}
    assert kernels_of(negate_on(platform)) == [NEGATION]


@on_simulated("kineto")
def test_a_kernel_that_outlasts_the_wait_is_not_blamed_on_the_collector(platform):
    os.environ["OPSCOPE_FLUSH_SECONDS"] = "1"
    with pytest.warns() as caught:
        with opscope.profile() as profiler:
            platform.launch("endless", ns=60_000_000_000)
        assert profiler.health["launches_without_kernels"] == 1
    assert {warning.filename for warning in caught} == {__file__}
    assert "the device did not answer" in str(only(caught).message)


def test_a_stuck_device_or_flush_does_not_block_the_exit(cann_home):
    source = """
        import torch, simulated.cuda
        platform = simulated.cuda.current()
        platform.operator()()
        platform.device.set(cudaDeviceSynchronize=-1, cuptiActivityFlushAll=-1)
        raise SystemExit(7)
        """
    environment = kineto_environment(cann_home) | {"OPSCOPE_FLUSH_SECONDS": "1"}
    result = cli("run", write_script(source), env=environment, status=7)
    assert "the device did not answer within 1 s" in result.stderr
    assert "failed at the stop: it did not answer within 1 s" in result.stderr
    assert "launches::launch" in result.stdout


@pytest.mark.parametrize(
    "function", ["cuptiActivityEnable", "cuptiActivityDisable", "cuptiActivityFlushAll"]
)
@on_simulated("kineto")
def test_no_profile_enters_kineto_beside_a_call_that_hangs(platform, function):
    tensor = tensor_on(platform)
    with hanging(platform, function) as hang:
        if function == "cuptiActivityEnable":
            hang()
        with pytest.warns(match="did not answer within 0.5 s"), opscope.profile() as first:
            tensor.neg()
            hang()
        calls = platform.device.calls("cupti")
        with pytest.warns(match="earlier collector is still stuck"):
            second = negate_on(platform)
        assert platform.device.calls("cupti") == calls
    for profiler in (first, second):
        profile = load_quietly(profiler.capture_path)
        assert (counts(profile)["aten::neg"], losses(profile)) == (1, {"device_problems": 1})
    assert kernels_of(negate_on(platform)) == [NEGATION]


@on_simulated("kineto")
def test_a_failure_of_cupti_is_told_with_its_cause(platform):
    for function, code, cause in (
        ("cuptiActivityEnable", 35, "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES"),
        ("cuptiActivityEnable", 39, "Nsight or another tool has it"),
        ("cuptiActivityRegisterCallbacks", 999, "cuptiActivityRegisterCallbacks failed"),
    ):
        platform.device.set(**{function: code})
        with pytest.warns(match=cause):
            profiler = negate_on(platform)
        assert (counts(profiler)["aten::neg"], losses(profiler)) == (1, {"device_problems": 1})
        platform.device.set(**{function: 0})
        assert kernels_of(negate_on(platform)) == [NEGATION]


@pytest.mark.parametrize(
    ("hip", "cause"), [(None, "another tool took it"), ("6.2", "ROCm's tracer came too late")]
)
@on_simulated("kineto")
def test_a_tracer_that_sees_nothing_is_reported(platform, hip, cause):
    torch.version.hip, runtime_calls = hip, 5
    with pytest.warns(match=cause), opscope.profile():
        platform.device.open("libcupti.so").cuptiActivityDisable(runtime_calls)


@on_simulated("kineto")
def test_kineto_is_stopped_after_an_error_of_the_device(platform):
    with pytest.warns(match="simulated runtime returned 700"), opscope.profile() as profiler:
        tensor_on(platform).neg()
        torch.cuda.synchronize()
        platform.device.set(cudaDeviceSynchronize=700)
    assert kernels_of(profiler) == [NEGATION]


# Beside torch.profiler


@pytest.mark.parametrize("warmup", [0, 1])
@on_simulated("kineto")
def test_torch_profiler_keeps_kineto(platform, warmup):
    schedule = torch.profiler.schedule(wait=0, warmup=warmup, active=2, repeat=1)
    with torch.profiler.profile(schedule=schedule) as theirs:
        with pytest.warns(match="torch.profiler is running"):
            ours = negate_on(platform)
        theirs.step()
        tensor_on(platform).neg()
    assert counts(ours)["aten::neg"] == 1
    assert kernels_of(theirs).count(NEGATION) == 2 - warmup


@pytest.mark.parametrize("warmup", [0, 1])
@on_simulated("kineto")
def test_a_later_torch_profiler_gets_kineto(platform, warmup):
    with opscope.profile(schedule=opscope.schedule(wait=0, warmup=warmup, active=3)) as ours:
        tensor_on(platform).neg()
        with pytest.warns(match="torch.profiler was started"):
            theirs = negate_on(platform, torch.profiler)
        ours.step()
        negate()
    with contextlib.nullcontext() if warmup else pytest.warns(match="missing from .* give way"):
        assert (kernels_of(ours), kernels_of(theirs)) == ([NEGATION] * (1 - warmup), [NEGATION])
    assert ours.health["device_problems"] == 1


@on_simulated("kineto")
def test_marking_for_another_tool_does_not_take_kineto(platform):
    with opscope.profile() as profiler:
        torch.autograd.profiler._run_on_profiler_start()  # as emit_nvtx does
        torch.autograd.profiler._run_on_profiler_stop()
        tensor_on(platform).neg()
    assert kernels_of(profiler) == [NEGATION]


# Through Kineto's JSON


@on_simulated("kineto")
def test_a_pytorch_without_the_interface(platform):
    platform.started.clear()
    with without_the_interface(), opscope.profile():
        pass
    assert platform.openers == {}
    tensor = tensor_on(platform)
    with opscope.profile() as profiler:
        on_thread(tensor.neg)
    assert only(profiler.capture_path.glob("*.kineto.json"))
    assert (kernels_of(profiler), losses(profiler)) == ([NEGATION], {})
    assert counts(record(negate, torch.profiler))["aten::neg"] == 1


@on_simulated("kineto")
def test_kinetos_json_stays_within_the_size_limit(platform):
    launch = platform.operator()
    profiler = opscope.profile(max_capture_bytes=1 << 20)
    with without_the_interface():
        profiler.start()
    for _ in range(5000):
        launch()
    with pytest.warns(match="passed the size limit"):
        profiler.stop()
    assert sum(path.stat().st_size for path in profiler.capture_path.iterdir()) <= 1 << 20
    assert counts(load_quietly(profiler.capture_path))["launches::launch"] == 5000


@pytest.mark.slow
def test_without_the_bridge_kineto_records_both_sides(cann_home):
    source = """
        import torch, opscope, simulated.cuda
        launch = simulated.cuda.current().operator("gemm")
        with opscope.profile() as profiler:
            launch()
        print([(k.name, event.name) for event in profiler.events() for k in event.kernels])
        """
    result = run_script(source, env=kineto_environment(cann_home) | without_compiler())
    assert result.stdout == "[('gemm', 'launches::launch')]\n"


@pytest.mark.slow
def test_without_the_bridge_a_foreign_stop_is_handed_over():
    source = """
        import threading, torch, opscope
        profiler = opscope.profile()
        profiler.start()
        torch.ones(2).neg()
        thread = threading.Thread(target=profiler.stop)
        thread.start()
        thread.join()
        assert "aten::neg" in profiler.key_averages().table()
        assert not torch.autograd._profiler_enabled()
        """
    assert "until that thread next uses" in run_forked(source, env=without_compiler()).stderr


@pytest.mark.parametrize("pattern", ["h100/qwen*", "small/*"])
def test_links_in_real_traces_need_only_threads_and_times(pattern):
    """With Kineto's own ids taken out, as they are absent when it records no operator, each kernel
    still finds the operator that those ids name."""
    paths = [
        path for top in real_profiles("kineto").glob(pattern) for path in [top, *top.rglob("*")]
    ]
    checked = 0
    for path in (path for path in paths if ".json" in path.name and path.stat().st_size < 3e6):
        trace = read_json(path)
        operators = {e["args"].get("External id"): e["name"] for e in slices(trace, "cpu_op")}
        launches = slices(trace, "cuda_runtime", "cuda_driver")
        if all(e["args"].get("External id") == e["args"]["correlation"] for e in launches):
            continue  # this Kineto's ids name no operator
        owners = {
            e["args"]["correlation"]: operators.get(e["args"].get("External id")) for e in launches
        }
        expected = collections.Counter(
            (kernel["name"], owners[kernel["args"]["correlation"]])
            for kernel in slices(trace, "kernel")
            if owners.get(kernel["args"].get("correlation"))
        )
        trace["traceEvents"] = [e for e in trace["traceEvents"] if e["ph"] not in "sf"]
        for event in trace["traceEvents"]:
            event.get("args", {}).pop("External id", None)
        # The two halves are read as two sources, as a capture and its companion are.
        halves = {"host.json": [], "device.json": []}
        for event in slices(trace):
            is_host = event.get("cat") in ("cpu_op", "user_annotation", "python_function")
            halves["host.json" if is_host else "device.json"].append(event)
        for name, events in halves.items():
            text = json.dumps(trace | {"traceEvents": events}, default=lambda x: f"@{x}@")
            Path(name).write_text(text.replace('"@', "").replace('@"', ""))
        sources = tuple((os.fsencode(name), 0, 0) for name in halves)
        events = opscope.Profile(opscope._core.Profile(sources, (), False)).events()
        found = collections.Counter((k.name, e.name) for e in events for k in e.kernels)
        assert not expected - found, path
        checked += expected.total()
    assert checked > 10
