"""Stacks beside other profilers and debuggers, and a tracer whose set-up is interrupted."""

import contextlib
import cProfile
import gc
import itertools
import profile
import sys
import threading

import pytest
import torch

import opscope
from opscope._record import tracing
from support import losses, named, on_thread, only, record, slices, trace_of

pytestmark = pytest.mark.filterwarnings("ignore:.*(range has|ranges have) no stack")
SHARES_HOOK = sys.version_info < (3, 12)
ONE = torch.ones(1)


@pytest.fixture(autouse=True)
def no_collections():
    """A collection gives the tracer a chance to take an empty hook, which changes the counts."""
    gc.disable()
    yield
    gc.enable()


class Outer(torch.nn.Module):
    def forward(self, work):
        return work()


def first():
    ONE.neg()


def second():
    ONE.sin()


def innermost(event):
    return next((frame.rpartition(": ")[2] for frame in event.stack if "): " in frame), None)


@contextlib.contextmanager
def profile_function(restores=False, passes_on=False):
    earlier, seen = sys.getprofile(), []

    def hook(frame, event, argument):
        seen.append(frame.f_code.co_name)
        if passes_on and earlier:
            earlier(frame, event, argument)

    sys.setprofile(hook)
    yield
    assert sys.getprofile() is hook
    sys.setprofile(earlier if restores else None)
    assert "first" in seen


@contextlib.contextmanager
def c_profile():
    with cProfile.Profile() as other:
        yield
    assert any(entry.code is first.__code__ for entry in other.getstats())


TOOLS = {
    "cProfile": c_profile,
    "setprofile": profile_function,
    "restoring": lambda: profile_function(restores=True),
    "chaining": lambda: profile_function(restores=True, passes_on=True),
}


@pytest.mark.parametrize("on", [lambda work: work(), on_thread])
@pytest.mark.parametrize("detail", [{"with_stack": True}, {"with_modules": True}])
@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_takes_the_hook_for_a_while(tool, detail, on):
    def work():
        with contextlib.ExitStack() as stack:
            Outer()(lambda: stack.enter_context(TOOLS[tool]()))
            first()
        first()
        Outer()(second)

    profiler = record(lambda: on(work), **detail)
    *during, after = named(profiler, "aten::neg") + named(profiler, "aten::sin")
    assert [event.module_hierarchy for event in during] == ["", ""]
    assert after.module_hierarchy == "Outer"
    missing = 0 if not SHARES_HOOK else 1 if tool in ("restoring", "chaining") else 2
    assert profiler.health["missing_stacks"] == missing
    if "with_stack" in detail:
        assert list(map(innermost, during)) == [None] * missing + ["first"] * (2 - missing)
        assert innermost(after) == "second"
    assert sys.getprofile() is None


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_is_there_first_or_last(tool):
    profiler = opscope.profile(with_stack=True)
    with TOOLS[tool]():
        profiler.start()
        first()
    second()
    second()
    with TOOLS[tool]():
        profiler.stop()
        first()
    assert innermost(only(named(profiler, "aten::neg"))) == (None if SHARES_HOOK else "first")
    assert innermost(named(profiler, "aten::sin")[-1]) == "second"
    assert losses(profiler) == ({"missing_stacks": 2} if SHARES_HOOK else {})
    assert sys.getprofile() is None


def test_a_tool_gets_no_return_without_its_call():
    other = profile.Profile()

    def work():
        with pytest.raises(TypeError):
            sys.setprofile()
        other.runcall(first)

    record(work, with_stack=True)
    other.create_stats()
    assert "first" in {name for _, _, name in other.stats}


def test_a_tool_has_the_hook_of_new_threads():
    seen = []

    def hook(frame, event, argument):
        seen.append(frame.f_code.co_name)

    with opscope.profile(with_stack=True) as profiler:
        threading.setprofile(hook)
        on_thread(first)
    kept = threading.getprofile()
    threading.setprofile(None)
    assert kept is hook
    assert "first" in seen
    assert profiler.health["missing_stacks"] == SHARES_HOOK


def test_calls_end_when_their_thread_loses_the_hook():
    def take():
        sys.setprofile(lambda *event: None)

    def work():
        on_thread(take)
        first()

    calls = slices(trace_of(record(work, with_stack=True)), "python_function")
    taking, later = (only(c for c in calls if c["name"].endswith(n)) for n in (": take", ": first"))
    assert taking["ts"] + taking["dur"] < later["ts"]


def test_a_debugger_runs_an_operator():
    def debugger(frame, event, argument):
        if frame.f_code is first.__code__:
            second()

    def work():
        earlier = sys.gettrace()
        sys.settrace(debugger)
        first()
        sys.settrace(earlier)

    profiler = record(work, with_stack=True)
    assert innermost(only(named(profiler, "aten::neg"))) == "first"
    assert not only(named(profiler, "aten::sin")).stack
    assert losses(profiler) == {"missing_stacks": 1}


def test_a_finalizer_runs_an_operator_in_a_collection():
    class Cycle:
        def __del__(self):
            second()

    def work():
        cycle = Cycle()
        cycle.own = cycle
        del cycle
        gc.collect()
        first()

    profiler = record(work, with_stack=True)
    assert "Python GC" in only(named(profiler, "aten::sin")).stack
    assert "Python GC" not in only(named(profiler, "aten::neg")).stack
    assert not losses(profiler)


def interrupt_at(line, work):
    """Whether `work` got as far as that line of the module."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace if frame.f_code.co_filename == tracing.__file__ else None

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(earlier)
    return False


def hooks():
    if SHARES_HOOK:
        return [sys.getprofile() is not None, threading.getprofile() is not None]
    tools = [tool for tool in range(6) if sys.monitoring.get_tool(tool) == "opscope"]
    return [len(tools) == 1, any(map(sys.monitoring.get_events, tools))]


@pytest.mark.parametrize(
    ("before", "tried", "wanted"),
    list(itertools.product([tracing.Detail.OFF, tracing.Detail.CALLS], repeat=3)),
)
def test_an_interrupted_change_is_completed_or_undone(before, tried, wanted):
    tracer = tracing.Tracer()
    for line in itertools.count():
        tracer.configure(before)
        was_interrupted = interrupt_at(line, lambda: tracer.configure(tried))
        tracer.configure(wanted)
        state = hooks()
        tracer.configure(tracing.Detail.OFF)
        assert state == [bool(wanted)] * 2
        if not was_interrupted:
            break
    assert hooks() == [False] * 2


def test_collections_are_watched_once():
    callbacks = list(gc.callbacks)
    for change in [tracing.watch_collections] * 2 + [tracing.ignore_collections]:
        change()
    assert gc.callbacks == callbacks
    tracing.ignore_collections()
