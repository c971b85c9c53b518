"""What a light flight recorder records."""

import ctypes
import gc
import queue
import threading

import pytest
import torch

import opscope
from flights import MIB, facts_of
from forked import run_forked
from support import (
    counts,
    named,
    negate,
    on_thread,
    steps_of,
    trace_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*(range|process)\\(e?s\\)")


@pytest.mark.filterwarnings("ignore::opscope.OpscopeWarning")
def test_light_and_full_steps_are_judged_apart(clock):
    options = {"light": True, "operators_every": 4, "save_interval": 0}
    with opscope.flight_recorder("out", ring_bytes=MIB, **options) as recorder:
        clock.run(recorder, *[10, 1, 1, 1] * 7)
        assert not recorder.saves
        clock.run(recorder, 31, 4)
    assert [facts_of(folder)["step"] for folder in recorder.saves] == [28, 29]


def test_light_mode():
    with opscope.flight_recorder("out", light=True, operators_every=4, slow_floor=60) as recorder:
        for _ in range(9):
            with opscope.record_function("ours"), torch.profiler.record_function("theirs"):
                negate()
            gc.collect(0)
            recorder.step()
        profile = opscope.load(recorder.dump())
    assert steps_of(profile) == list(range(10))
    assert counts(profile)["ours"] == counts(profile)["theirs"] == 9
    roots = [
        event.cpu_parent.cpu_parent.cpu_parent.trace_name for event in named(profile, "aten::neg")
    ]
    assert roots == ["ProfilerStep#0", "ProfilerStep#4", "ProfilerStep#8"]
    assert sum("GC" in event["name"] for event in trace_of(profile)["traceEvents"]) >= 9


def has_callbacks():
    """Whether libtorch has one for all threads, and one for this thread."""
    libtorch = ctypes.CDLL("libtorch_cpu.so")
    symbols = "_ZN2at18hasGlobalCallbacksEv", "_ZN2at23hasThreadLocalCallbacksEv"
    return [ctypes.CFUNCTYPE(ctypes.c_bool)((symbol, libtorch))() for symbol in symbols]


def test_light_steps_have_all_user_ranges_and_no_callback():
    class Named(torch.autograd.Function):
        forward = staticmethod(lambda context, tensor: tensor.clone())
        backward = staticmethod(torch.profiler.record_function("backward")(lambda _, grad: grad))

    weight, future = torch.ones(1, requires_grad=True), torch.futures.Future()
    optimizer = torch.optim.SGD([weight])
    with opscope.flight_recorder("out", light=True, operators_every=3, slow_floor=60) as recorder:
        with torch.profiler.record_function("from a full step"):
            assert has_callbacks() == [True, False]
            recorder.step()
        with torch.profiler.record_function("to a future") as handed_over:
            assert has_callbacks() == [False, False]
            handed_over._call_end_callbacks_on_future(future)
        future.set_result(0)
        torch.ops.profiler._record_function_exit(torch.ops.profiler._record_function_enter("old"))
        Named.apply(weight).backward()
        optimizer.step()
        on_thread(torch.profiler.record_function("thread")(negate))
        recorder.step()
        with torch.profiler.record_function("to a full step"):
            recorder.step()
        profile = opscope.load(recorder.dump())
    names = ["from a full step", "to a future", "old", "backward", "Optimizer.step#SGD.step"]
    names += ["thread", "to a full step"]
    assert counts(profile) == dict.fromkeys(names, 1) | {"ProfilerStep*": 4}
    assert profile.health["open_ranges"] == 1


def test_another_thread_loses_no_range_as_light_and_full_steps_alternate():
    done = queue.Queue(2)  # so the thread runs on through each change, but not past the next

    def work():
        for _ in range(2000):
            with torch.profiler.record_function("once"):
                negate()
            done.put(None)

    thread = threading.Thread(target=work)
    with opscope.flight_recorder("out", light=True, operators_every=2, slow_floor=60) as recorder:
        thread.start()
        for _ in range(400):
            for _ in range(5):
                done.get(timeout=60)
            recorder.step()
        thread.join()
        seen = counts(opscope.load(recorder.dump()))
    assert seen["once"] == 2000
    assert 0 < seen["aten::neg"] < 2000


def test_light_steps_have_a_collective_of_the_backward_pass_once():
    run_forked(
        """
        import os, torch, opscope
        import torch.distributed as dist

        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = "file://" + os.path.abspath("store")
        dist.init_process_group("gloo", init_method=store, rank=0, world_size=1)
        weight = torch.ones(2, requires_grad=True)
        weight.register_hook(lambda grad: dist.all_reduce(grad.clone()))
        with opscope.flight_recorder("out", light=True, operators_every=3, slow_floor=60) as ring:
            for _ in range(5):
                weight.sum().backward()
                ring.step()
            ring.dump()
        dist.destroy_process_group()
        """
    )
    profile = opscope.load("out")
    assert counts(profile)["c10d::allreduce_"] == counts(profile)["gloo:all_reduce"] == 5
    assert counts(profile)["aten::sum"] == 2


@pytest.mark.filterwarnings("ignore::opscope.OpscopeWarning")
@pytest.mark.parametrize("has_accelerator", [False, True])
def test_light_steps_watch_the_allocator_only_of_an_accelerator(monkeypatch, has_accelerator):
    """The test makes the call with which such an allocator tells of its failure."""
    symbol = "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE", ctypes.CDLL("libc10.so")
    report = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3, ctypes.c_int16)(symbol)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: has_accelerator)
    with opscope.flight_recorder("out", light=True, ring_bytes=MIB) as recorder:
        recorder.step()
        assert has_callbacks() == [False, False]
        report(1 << 40, 0, 0, 1)
        recorder.step()
    saved = [{"reason": "out_of_memory", "step": 1}] * has_accelerator
    assert list(map(facts_of, recorder.saves)) == saved
