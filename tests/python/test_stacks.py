"""Python calls and stacks."""

import contextlib
import cProfile
import gc
import os
import sys
import threading

import pytest
import torch

import opscope
from support import assert_strict_nesting, named, negate, only, record, slices, trace_of


def functions(event):
    """Outermost first, without built-ins."""
    return [frame.rpartition(": ")[2] for frame in reversed(event.stack) if "): " in frame]


def true_stack():
    frame, names = sys._getframe(1), []
    while frame:
        frame, names = frame.f_back, [frame.f_code.co_name, *names]
    return names


@pytest.mark.parametrize("detail", [True, "ops"])
def test_stacks_equal_the_interpreters(detail):
    expected, tensor = [], torch.ones(1)

    def probe():
        expected.append(true_stack())
        tensor.neg()

    def generate():
        try:
            yield probe()
            yield probe()
        finally:
            probe()

    def fail(depth):
        probe()
        return fail(depth - 1) if depth else int("not a number")

    async def wait():
        probe()

    def start():
        profiler.start()
        probe()

    older = generate()
    next(older)
    expected.clear()
    profiler = opscope.profile(with_stack=detail)
    start()
    list(older)
    thrown = generate()
    next(thrown)
    for work in (lambda: thrown.throw(ValueError), lambda: fail(3), lambda: wait().send(None)):
        with contextlib.suppress(ValueError, StopIteration):
            work()
        probe()
    sorted([1], key=lambda _: probe())
    profiler.stop()

    assert [functions(event) for event in named(profiler, "aten::neg")] == expected
    trace = trace_of(profiler)
    assert_strict_nesting(trace)
    calls = [call for call in slices(trace, "python_function") if call["name"].endswith(": probe")]
    assert len(calls) == (len(expected) if detail is True else 0)


def test_threads_old_and_new():
    go = threading.Event()

    def older():
        go.wait()
        negate()

    def newer():
        negate()

    threads = [threading.Thread(target=work) for work in (older, newer)]
    threads[0].start()
    with opscope.profile(with_stack=True) as profiler:
        go.set()
        threads[0].join()
        threads[1].start()
        threads[1].join()
    found = [functions(event)[-3:] for event in named(profiler, "aten::neg")]
    assert found == [["run", "older", "negate"], ["run", "newer", "negate"]]


@pytest.mark.parametrize("library", [opscope, opscope.npu])
def test_the_profilers_own_work_is_left_out(library):
    schedule = library.schedule(wait=0, warmup=0, active=3)
    with library.profile(with_stack=True, schedule=schedule) as profiler:
        negate()
        profiler.step()
        own_thread = threading.Thread(target=os.getcwd, name="opscope monitor")
        own_thread.start()
        own_thread.join()
        negate()
    calls = slices(trace_of(profiler), "python_function")
    names = [call["name"] for call in calls]
    assert sum(name.endswith(": negate") for name in names) == 2
    assert not [name for name in names if "opscope/" in name or "contextlib" in name]
    assert {call["tid"] for call in calls}.isdisjoint({own_thread.native_id})


def test_no_hook_is_left_after_stop():
    callbacks = list(gc.callbacks)
    record(negate, with_stack=True, profile_memory=True)
    assert gc.callbacks == callbacks
    assert sys.getprofile() is None
    assert threading.getprofile() is None
    assert sys.version_info < (3, 12) or not any(map(sys.monitoring.get_tool, range(6)))
    assert not torch.autograd.profiler._is_profiler_enabled


def test_another_python_profiler_keeps_its_hook():
    with cProfile.Profile() as other:
        record(negate, with_stack=True)
        negate()
    calls = (entry for entry in other.getstats() if entry.code is negate.__code__)
    assert only(calls).callcount == 2


def test_garbage_collections_are_on_the_timeline():
    profiler = record(gc.collect)
    assert "Python GC" in {event["name"] for event in slices(trace_of(profiler))}


def test_python_calls_can_be_averaged():
    profiler = record(lambda: [negate() for _ in range(3)], with_stack=True)
    rows = profiler.key_averages(include_python_functions=True)
    assert only(row.count for row in rows if row.key.endswith(": negate")) == 3
