"""Kineto as the collector of device activity, beside our own recorder of the host.

It really runs here, with its CPU activity in the place of a device's.
"""

import collections
import ctypes
import json
import os
import threading
import time
from decimal import Decimal
from pathlib import Path

import pytest
import torch

import opscope
from forked import run_forked
from opscope._accelerator import Accelerator
from opscope._collectors.kineto import KinetoCollector
from support import (
    CPU,
    counts,
    named,
    negate,
    on_thread,
    only,
    read_json,
    real_profiles,
    record,
    slices,
    without_compiler,
)

STAND_IN = Accelerator("stand-in", "cpu", opscope.ProfilerActivity.PrivateUse1)


@pytest.fixture
def on_stand_in(monkeypatch):
    monkeypatch.setattr(opscope._accelerator, "find", lambda: STAND_IN)
    monkeypatch.setattr(Accelerator, "_threads_device", lambda self: None)
    monkeypatch.setattr(KinetoCollector, "_device_activities", lambda self: CPU)


@pytest.fixture
def new_profiler(on_stand_in, monkeypatch):
    """As it does with a device, Kineto sees the work of all threads from its own."""
    try:
        config = torch._C._profiler._ExperimentalConfig(profile_all_threads=True)
    except TypeError:
        pytest.skip("this Kineto sees only its own thread")
    return lambda **options: opscope.profile(experimental_config=config, **options)


def companion_of(profiler):
    return only(profiler.capture_path.glob("*.kineto.json"))


def rewrite_as_device(profiler, tid_of=lambda tid: tid):
    """Each aten::neg that Kineto saw becomes a launch at its middle, and a kernel."""
    trace = read_json(companion_of(profiler))
    seen = [event for event in slices(trace) if event["name"] == "aten::neg"]
    trace["traceEvents"] = []
    for number, event in enumerate(seen, 1):
        common = {"ph": "X", "ts": float(event["ts"] + Decimal(event["dur"]) / 2), "dur": 0.001}
        trace["traceEvents"] += [
            common | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": event["pid"]}
            | {"tid": tid_of(event["tid"]), "args": {"correlation": number}},
            common | {"cat": "kernel", "name": f"kernel{number}", "pid": 0, "tid": 7}
            | {"args": {"correlation": number, "device": 0, "stream": 7}},
        ]  # fmt: skip
    companion_of(profiler).write_text(json.dumps(trace, default=float))


def test_the_clocks_agree(new_profiler):
    tensor = torch.ones(300_000)
    with new_profiler() as profiler:
        for _ in range(50):
            tensor.neg()
            tensor.abs()
    rewrite_as_device(profiler)
    kernels = [[kernel.name for kernel in event.kernels] for event in named(profiler, "aten::neg")]
    # A thread that is descheduled between the two profilers' callbacks moves a middle out.
    assert sum(names == [f"kernel{number}"] for number, names in enumerate(kernels, 1)) >= 45


def test_launches_name_their_threads_as_cupti_does(new_profiler):
    """Without operators, Kineto leaves the low half of pthread_t, and drops its sign."""
    tensor, handles = torch.ones(30_000), {}

    def work():
        handles[threading.get_native_id()] = abs(ctypes.c_int32(threading.get_ident()).value)
        with opscope.record_function("work"):  # holds all of Kineto's event, whenever that is taken
            time.sleep(0.001)
            tensor.neg()
            time.sleep(0.001)

    with new_profiler() as profiler:
        work()
        for _ in range(3):  # each is likely to get the handle of the one before
            on_thread(work)
    rewrite_as_device(profiler, handles.get)
    assert [event.device_time_total for event in named(profiler, "work")] == [0.001] * 4


def test_memory_events_while_kineto_runs(new_profiler):
    def allocations(profiler):
        return [event.self_cpu_memory_usage for event in named(profiler, "aten::empty")]

    def work():
        return torch.empty(1000), torch.empty(3)

    with new_profiler(profile_memory=True) as profiler:
        work()
    rewrite_as_device(profiler)
    assert allocations(profiler) == [4000, 12]
    assert allocations(record(work, torch.profiler, profile_memory=True)) == [4000, 12]


def test_a_stop_from_another_thread_after_the_starter_has_gone(new_profiler):
    profiler = new_profiler()
    for work in (profiler.start, lambda: negate(3), profiler.stop):
        on_thread(work)
    names = [event["name"] for event in slices(read_json(companion_of(profiler)))]
    assert names.count("aten::neg") == 3
    assert not [thread for thread in threading.enumerate() if "opscope" in thread.name]
    assert counts(record(negate, torch.profiler))["aten::neg"] == 1


def test_a_cycle_that_only_warms_up_leaves_kineto_usable(new_profiler):
    with pytest.warns(match="recorded nothing"), new_profiler(schedule=lambda step: "warmup"):
        negate()
    assert counts(record(negate, torch.profiler))["aten::neg"] == 1


def test_torch_profiler_keeps_kineto(on_stand_in):
    with torch.profiler.profile(activities=CPU) as theirs:  # noqa: SIM117
        with pytest.warns(match="torch.profiler is running"), opscope.profile() as ours:
            negate()
    assert counts(ours)["aten::neg"] == counts(theirs)["aten::neg"] == 1


@pytest.mark.parametrize("warmup", [0, 1])
def test_a_later_torch_profiler_gets_kineto(on_stand_in, warmup):
    schedule = opscope.schedule(wait=0, warmup=warmup, active=3)
    with opscope.profile(schedule=schedule) as ours:
        with pytest.warns(match="torch.profiler was started"):
            theirs = record(negate, torch.profiler)
        ours.step()
        negate()
    assert (counts(ours)["aten::neg"], counts(theirs)["aten::neg"]) == (2 - warmup, 1)
    assert ours.health["device_problems"] == 1


def test_torch_profiler_keeps_kineto_in_its_warm_up(on_stand_in):
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=1, repeat=1)
    with torch.profiler.profile(activities=CPU, schedule=schedule) as theirs:
        with pytest.warns(match="torch.profiler is running"), opscope.profile():
            negate()
        theirs.step()
        negate()
    assert counts(theirs)["aten::neg"] == 1


def test_marking_for_another_tool_does_not_take_kineto(new_profiler):
    with new_profiler() as profiler:
        torch.autograd.profiler._run_on_profiler_start()  # as emit_nvtx does
        torch.autograd.profiler._run_on_profiler_stop()
    assert companion_of(profiler).exists()


def test_full_buffers_are_reported(new_profiler, monkeypatch):
    monkeypatch.setattr(torch.autograd, "_is_kineto_stopped", lambda: True, raising=False)
    with pytest.warns(match="its buffers filled up"), new_profiler() as profiler:
        negate()
    assert companion_of(profiler).exists()
    assert profiler.health["device_problems"] == 1


def test_kineto_is_stopped_after_an_error_of_the_device(new_profiler, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("an illegal memory access was encountered")

    with pytest.warns(match="illegal memory access"), new_profiler() as profiler:
        negate()
        profiler._recording._device._collector._profiler.profiler.use_device = "cpu"
        monkeypatch.setattr(torch.cpu, "synchronize", fail)
        monkeypatch.setattr(Accelerator, "select", fail)
    assert "aten::neg" in companion_of(profiler).read_text()


def test_a_snapshot_says_that_the_device_is_still_to_come(new_profiler):
    with new_profiler() as profiler:
        negate()
        assert "Kineto writes it at the stop" in profiler.key_averages().table()


def test_a_tracer_that_came_too_late_is_reported(on_stand_in, monkeypatch):
    rocm = Accelerator("rocm", "cpu", opscope.ProfilerActivity.CUDA)
    monkeypatch.setattr(opscope._accelerator, "find", lambda: rocm)
    with opscope.profile() as profiler:
        negate()
    with pytest.warns(match="ROCm's tracer came too late"):
        assert counts(profiler)["aten::neg"] == 1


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
