"""How the native collectors treat their libraries: buffers, flushes, noise and time limits."""

import os
import shutil
import threading
import time
from pathlib import Path

import pytest
import torch

import opscope
from simulated import libraries
from simulated.libraries import HANG
from simulation import kernels_of, on_simulated, tensor_on
from support import counts, losses, slices, trace_of

NEGATION = ("neg_kernel", "aten::neg")
NOISE = (
    *("cudaGetDevice", "cudaSetDevice", "cudaGetLastError", "cudaPeekAtLastError"),
    *("cuCtxGetCurrent", "cuDevicePrimaryCtxGetState", "cuKernelGetAttribute"),
)


def negate_on(platform, library=opscope, **options):
    tensor = tensor_on(platform)
    with library.profile(**options) as profiler:
        tensor.neg()
    return profiler


def records_of_noise(platform):
    count = platform.device.open("libcupti.so").sim_cupti_record_count
    before = count()
    for function in NOISE:
        platform.call(function)
    return count() - before


def wait_until(is_done):
    while not is_done():  # the test's alarm ends a wait in vain
        time.sleep(0.001)


@on_simulated("cupti")
def test_an_older_cupti_is_never_refused_a_buffer(platform):
    platform.device.set(cupti_version=26)
    with opscope.profile() as profiler:
        platform.device.set(buffer_fill=1, complete=HANG)
        for _ in range(40):
            platform.launch("kernel")
        platform.device.set(buffer_fill=0, complete=0)
        wait_until(lambda: platform.device.buffers_out() == 0)
    assert losses(profiler) == {"lost_device_records": 2 * 40 - 32}
    assert counts(profiler)["kernel"] == 16


@on_simulated("cupti")
def test_each_of_forty_threads_has_a_buffer(platform):
    launch, all_have_launched = platform.operator(), threading.Barrier(41)

    def work():
        launch()
        all_have_launched.wait()

    threads = [threading.Thread(target=work) for _ in range(40)]
    with opscope.profile() as profiler:
        platform.device.set(cuptiActivityFlushAll=HANG)
        for thread in threads:
            thread.start()
        all_have_launched.wait()
        assert platform.device.buffers_out() == 40
        platform.device.set(cuptiActivityFlushAll=0)
    assert len({event.thread for event in profiler.events() if event.kernels}) == 40
    assert losses(profiler) == {}


@pytest.mark.parametrize("told_by", ["attribute", "variable", None])
@on_simulated("cupti")
def test_hardware_tracing_is_flushed_only_while_the_job_waits(platform, told_by):
    platform.device.set(hardware_trace=told_by == "attribute")
    os.environ["CUPTI_ENABLE_HW_TRACE"] = str(int(told_by == "variable"))
    with opscope.profile() as profiler:
        tensor_on(platform).neg()
        platform.device.reset()
        if told_by:
            time.sleep(0.6)  # more than two periods
            assert platform.device.calls("cuptiActivityFlushAll") == []
        else:
            wait_until(lambda: platform.device.calls("cuptiActivityFlushAll"))
        assert kernels_of(profiler) == [NEGATION]


@on_simulated("cupti")
def test_noisy_calls_are_muted_and_put_back(platform):
    with opscope.profile() as profiler:
        assert records_of_noise(platform) == 0
        for is_on in (False, True):
            profiler.toggle_collection_dynamic(is_on, ["GPU"])
            assert records_of_noise(platform) == 0
    assert records_of_noise(platform) == 0
    choices = platform.device.calls("cuptiActivityEnableRuntimeApi", "cuptiActivityEnableDriverApi")
    last = dict(call.rsplit(" ", 1) for call in choices)
    assert list(last.values()) == ["1"] * len(NOISE)


@on_simulated("cupti")
def test_a_cupti_without_the_newer_functions(platform):
    folder = Path("older").absolute()
    folder.mkdir()
    shutil.copy(platform.device.home / "lib64/libsimdevice.so", folder)
    newer = ("EnableRuntimeApi", "EnableDriverApi", "GetAttribute_v2")
    absent = [f"-DcuptiActivity{name}=absent{name}" for name in newer]
    platform.device.open("libcuda.so.1")
    libraries.compile_library("cupti.c", folder / "cupti.so", *libraries.cupti_flags(), *absent)
    os.environ["OPSCOPE_CUPTI_LIBRARY"] = str(folder / "cupti.so")
    with opscope.profile() as profiler:
        tensor_on(platform).neg()
        records_of_noise(platform)
    assert kernels_of(profiler) == [NEGATION]
    assert not set(NOISE) & set(counts(profiler))
    assert platform.device.calls("absent") == []


@on_simulated("cupti")
def test_a_graphs_tasks_keep_their_nodes(platform):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        platform.launch("first")
        platform.launch("copy", libraries.Kind.COPY)
    with opscope.profile() as profiler:
        graph.replay()
        platform.launch("outside")
    tasks = sorted(slices(trace_of(profiler), "kernel", "gpu_memcpy"), key=lambda task: task["ts"])
    ids = [(task["args"].get("graph id"), task["args"].get("graph node id")) for task in tasks]
    assert ids == [(1, 1 << 32), (1, 1 << 32 | 1), (None, None)]


@on_simulated("kineto")
def test_the_native_collector_and_kineto_take_turns(platform):
    """PyTorch 2.11's Kineto stays CUPTI's subscriber after its first profile."""
    for name in ("vendor", "native", "vendor", "native"):
        assert kernels_of(negate_on(platform, collector=name)) == [NEGATION], name
    assert kernels_of(negate_on(platform, torch.profiler)) == [NEGATION]
    assert kernels_of(negate_on(platform, collector="native")) == [NEGATION]


@on_simulated("kineto")
def test_another_subscriber_is_not_taken_for_kineto(platform):
    platform.device.set(cuptiSubscribe=39)
    with torch.profiler.profile():
        pass
    platform.device.reset()
    platform.device.set(cuptiSubscribe=39)
    with pytest.warns(match="CUPTI allows one user"):
        negate_on(platform, collector="native")
    assert platform.device.calls("cuptiActivity") == []


STARTING_CALLS = {
    "cupti": ("cuptiGetVersion", "cuptiSubscribe", "cuptiActivityEnable", "cuptiActivityFlushAll"),
    "mspti": ("msptiSubscribe", "msptiActivityEnable"),
    "acl": ("aclprofInit", "aclprofStart"),
}


def release(platform, function):
    platform.device.set(**{function: 0})
    del os.environ["OPSCOPE_FLUSH_SECONDS"]

    def has_flush_thread():
        for thread in Path("/proc/self/task").iterdir():
            try:
                if (thread / "comm").read_text() == "opscope flush\n":
                    return True
            except OSError:  # it has ended
                continue
        return False

    wait_until(lambda: not has_flush_thread())


@on_simulated(*STARTING_CALLS)
def test_a_start_that_hangs_is_given_up_and_undone_when_it_returns(platform):
    for function in STARTING_CALLS[platform.collector]:
        os.environ["OPSCOPE_FLUSH_SECONDS"] = "0.3"
        platform.device.set(**{function: HANG})
        opscope._problems.warn_once.cache_clear()
        with pytest.warns(match="did not start.*within 0.3 s") as caught:
            profiler = negate_on(platform)
        assert len(caught) == 1
        assert counts(profiler)["aten::neg"] == 1
        release(platform, function)
        assert kernels_of(negate_on(platform)) == [NEGATION], function


@pytest.mark.parametrize("resumes", [False, True])
@on_simulated("cupti", "mspti")
def test_a_pause_that_hangs_is_given_up(platform, resumes):
    function = f"{platform.collector}Activity{'Enable' if resumes else 'Disable'}"
    os.environ["OPSCOPE_FLUSH_SECONDS"] = "0.5"
    tensor = tensor_on(platform)
    with pytest.warns(match="within 0.5 s"), opscope.profile() as profiler:
        tensor.neg()
        assert kernels_of(profiler) == [NEGATION]
        platform.device.set(**{function: HANG})
        for is_on in (False, True):
            profiler.toggle_collection_dynamic(is_on, ["GPU"])
        tensor.relu()
    release(platform, function)
    assert counts(profiler)["aten::relu"] == 1
    assert kernels_of(profiler)[0] == NEGATION
    assert kernels_of(negate_on(platform)) == [NEGATION]


@on_simulated("cupti")
def test_a_library_that_hangs_while_its_records_are_read(platform):
    os.environ["OPSCOPE_FLUSH_SECONDS"] = "0.5"
    with pytest.warns(match="within 0.5 s"), opscope.profile() as profiler:
        platform.device.set(cuptiGetCallbackName=HANG)
        platform.call("cudaMalloc")
        tensor_on(platform).neg()
    assert counts(profiler)["aten::neg"] == 1
    release(platform, "cuptiGetCallbackName")
    assert kernels_of(negate_on(platform)) == [NEGATION]
