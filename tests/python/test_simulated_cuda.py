"""The simulated CUDA platform, as PyTorch's own profiler sees it. Other tests rely on all this."""

import collections
import json

import pytest
import torch

import opscope
from simulated import cuda
from simulated.libraries import Kind
from simulation import kineto_environment, on_simulated
from support import cli, on_thread, only, slices, trace_of, write_script


@on_simulated("kineto")
def test_kineto_records_kernels_with_their_operators_and_times(platform):
    unrecorded = ("cuLaunchCooperativeKernel", "cuLaunchKernel_ptsz")
    with torch.profiler.profile() as profiler:
        platform.operator(ns=3_000_000, name="add")()
        platform.operator(cuda.ALL_REDUCE, Kind.COLLECTIVE, stream=20, name="reduce")()
        for function in unrecorded:
            platform.operator("triton", function=function, name=function)()
    found = {
        event.name: (kernel.name[:40], kernel.duration)
        for event in profiler.events()
        for kernel in event.kernels
    }
    one = pytest.approx(1, abs=0.01)
    assert found == {
        "launches::add": (
            "void at::native::vectorized_elementwise_",
            pytest.approx(3000, rel=1e-3),
        ),
        "launches::reduce": ("ncclDevKernel_AllReduce_Sum_f32_RING_LL(", one),
        **{f"launches::{function}": ("triton", one) for function in unrecorded},
    }
    trace = trace_of(profiler)
    calls = {event["name"]: event for event in slices(trace, "cuda_runtime", "cuda_driver")}
    assert set(calls) == {"cudaLaunchKernel", "cuLaunchKernelEx", "cudaDeviceSynchronize"}
    launch = calls["cudaLaunchKernel"]
    operator = only(each for each in slices(trace, "cpu_op") if each["name"] == "launches::add")
    assert operator["ts"] < launch["ts"] < operator["ts"] + operator["dur"] - launch["dur"]


@on_simulated("kineto")
def test_a_graph_replays_what_its_thread_launched(platform):
    graph, launch = torch.cuda.CUDAGraph(), platform.operator()
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        assert not on_thread(torch.cuda.is_current_stream_capturing)
        on_thread(launch)
        for _ in range(300):
            launch()
    with torch.profiler.profile() as profiler:
        graph.replay()
        platform.replay(graph, "cuGraphLaunch")
    kernels = slices(trace_of(profiler), "kernel")
    assert (
        list(collections.Counter(k["args"]["correlation"] for k in kernels).values()) == [300] * 2
    )
    if "graph id" in kernels[0]["args"]:  # in newer versions
        nodes = {(k["args"]["graph id"], k["args"]["graph node id"]) for k in kernels}
        assert nodes == {(1, 1 << 32 | node) for node in range(300)}


@on_simulated("cupti")
def test_a_wait_on_any_thread_breaks_a_capture(platform):
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    with pytest.raises(RuntimeError, match="900"):
        on_thread(torch.cuda.synchronize)
    with pytest.raises(RuntimeError, match="901"):
        graph.capture_end()
    assert platform.device.violations() == ["nobody waits for a device during a graph's capture"]
    platform.device.reset()


@on_simulated("cupti")
def test_each_context_has_its_opener(platform):
    platform.started.clear()
    on_thread(platform.device.open("libsimcudart.so").cudaDeviceSynchronize)
    torch.cuda.synchronize(1)
    opscope._record.accelerators.find().select(2)
    assert platform.openers == {0: "cudaDeviceSynchronize", 1: "job", 2: "opscope"}
    assert platform.device.violations() == ["only the job opens a context"] * 2
    platform.device.reset()


def test_a_whole_command_runs_on_the_platform(cann_home):
    source = """
        import torch
        from simulated import cuda

        assert not torch.cuda.is_initialized() and not cuda.current().started
        weight = torch.ones(2, requires_grad=True)
        launch, optimizer = cuda.current().operator("gemm"), torch.optim.SGD([weight])
        for _ in range(3):
            launch()
            weight.sum().backward()
            optimizer.step()
    """
    cli("run", "-o", "capture", write_script(source), env=kineto_environment(cann_home))
    cli("export", "capture", "-o", "trace.json")
    with open("trace.json") as file:
        assert [each["name"] for each in slices(json.load(file), "kernel")] == ["gemm"] * 3
