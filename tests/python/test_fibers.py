"""Ranges and stacks of asyncio tasks, generators and greenlets that take turns on one thread."""

import asyncio
import contextlib
import contextvars
import ctypes
import itertools
import random
import sys
from pathlib import Path

import pytest
import torch
from greenlet import getcurrent, greenlet

import opscope
from kineto_events import event, kernel, launch, step, write_trace
from simulation import on_simulated
from support import (
    assert_strict_nesting,
    cli,
    load_quietly,
    losses,
    named,
    on_thread,
    only,
    record,
    slices,
    trace_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*(range|process)\\(e?s\\)")
RANGES = [opscope.record_function, torch.profiler.record_function]
DETAILS = [{}, {"with_modules": True}, {"with_stack": "ops"}, {"with_stack": True}]
ONE = torch.ones(1)


def ancestors(event):
    """Outermost first."""
    return [*ancestors(event.cpu_parent), event.cpu_parent.trace_name] if event.cpu_parent else []


def found(profile):
    return [ancestors(event) for event in named(profile, "aten::neg")]


def exported(profile):
    assert_strict_nesting(trace_of(profile))
    return load_quietly("trace.json")


class Script:
    """Random nested ranges. `expected` gets the ranges that each operator is truly in."""

    def __init__(self, make_range, outer=()):
        self.random, self.make_range = random.Random(5), make_range
        self.outer, self.expected = list(outer), []

    def moves(self, path):
        for number in range(4):
            move = self.random.choice(["wait", "wait", "work", "work", "range"])
            if move == "work":
                self.expected.append(self.outer + path[1:])
                ONE.neg()
            elif move == "wait":
                yield None
            elif len(path) < 4:
                yield [*path, f"{path[-1]}.{number}"]

    async def as_task(self, path):
        for inner in self.moves(path):
            if inner is None:
                await asyncio.sleep(0)
            else:
                with self.make_range(inner[-1]):
                    await self.as_task(inner)

    def as_generator(self, path):
        for inner in self.moves(path):
            if inner is None:
                yield
            else:
                with self.make_range(inner[-1]):
                    for _ in self.as_generator(inner):
                        yield

    def as_greenlet(self, path):
        for inner in self.moves(path):
            if inner is None:
                getcurrent().parent.switch()
            else:
                with self.make_range(inner[-1]):
                    self.as_greenlet(inner)

    def run_tasks(self, count=40):
        async def main():
            await asyncio.gather(*(self.as_task([str(number)]) for number in range(count)))

        asyncio.run(main())

    def run_generators(self):
        alive = [self.as_generator([str(number)]) for number in range(40)]
        while alive := [each for each in alive if next(each, "done") is None]:
            pass

    def run_greenlets(self):
        alive = [greenlet(lambda n=n: self.as_greenlet([str(n)])) for n in range(40)]
        while alive := [each for each in alive if not each.dead]:
            self.random.choice(alive).switch()


@pytest.mark.parametrize("detail", [{}, {"with_stack": True}])
@pytest.mark.parametrize("make_range", RANGES)
@pytest.mark.parametrize("kind", ["tasks", "generators", "greenlets"])
def test_each_operator_is_in_its_own_ranges(kind, make_range, detail):
    # Only a loop runs its fibers inside the range around it: a greenlet has a stack of its own.
    script = Script(make_range, ["ProfilerStep#0"] + ["all"] * (kind != "greenlets"))
    schedule = opscope.schedule(wait=0, warmup=0, active=1)
    with opscope.profile(schedule=schedule, **detail) as profiler, make_range("all"):
        getattr(script, f"run_{kind}")()
    assert max(map(len, script.expected)) > 3
    for profile in (profiler, exported(profiler)):
        assert found(profile) == script.expected
        events = profile.events()
        assert losses(profile) == {"suspended_ranges": sum(each.is_async for each in events)}
        assert min(each.self_cpu_time_total for each in events) >= 0
        whole = only(named(profile, "ProfilerStep#0")).cpu_time_total
        assert sum(each.self_cpu_time_total for each in events) == pytest.approx(whole)


def on_native_thread(work):
    """Python has no state for it before the call, and none after it."""
    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    start = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: work())
    assert libc.pthread_create(ctypes.byref(thread), None, start, None) == 0
    libc.pthread_join(thread, None)


@pytest.mark.parametrize("on", [lambda work: work(), on_thread, on_native_thread])
def test_ranges_that_nest_in_time_and_a_task_with_no_range(on):
    async def request(name, turns):
        with opscope.record_function(name):
            for _ in range(turns):
                await asyncio.sleep(0)
            ONE.neg()

    async def bare():
        ONE.neg()

    async def main():
        ONE.neg()  # a name that is known takes a shorter path
        await asyncio.gather(request("outer", 2), request("inner", 1), bare())

    profiler = record(lambda: on(lambda: asyncio.run(main())))
    assert found(profiler) == [[], [], ["inner"], ["outer"]]
    assert ancestors(only(named(profiler, "inner"))) == []


def test_folded_stacks_and_parts_keep_the_parents():
    script = Script(opscope.record_function)
    profiler = record(script.run_tasks)
    profiler.export_stacks("stacks.folded")
    lines = [line.rpartition(" ")[0] for line in Path("stacks.folded").read_text().splitlines()]
    paths = {line for line in lines if line.endswith("aten::neg")}
    assert {";".join([*path, "aten::neg"]) for path in script.expected} >= paths
    assert any(";" in path for path in paths)

    operators = named(profiler, "aten::neg")
    half = len(operators) // 2
    span = f"{operators[half].time_range.start:.3f}us-1000s"
    cli("export", profiler.capture_path, "-o", "part.json", "--time", span)
    part = found(load_quietly("part.json"))
    assert 0 < len(part) < len(operators)
    assert part == script.expected[-len(part) :]


def test_a_range_that_nothing_interrupts_is_an_ordinary_one():
    @contextlib.contextmanager
    def region(name):
        with opscope.record_function(name):
            yield

    @contextlib.asynccontextmanager
    async def async_region(name):
        with region(name):
            yield

    async def main():
        async with async_region("a"):
            with region("b"), contextlib.ExitStack() as stack:
                tuple(stack.enter_context(opscope.record_function(name)) for name in "c")
                await asyncio.sleep(0)
                contextvars.copy_context().run(ONE.neg)
                sum(ONE.neg() for _ in range(1))

    profiler = record(lambda: asyncio.run(main()))
    assert found(profiler) == [["a", "b", "c"]] * 2
    assert not losses(profiler)


def stream(make_range):
    with make_range("stream"):
        yield ONE.neg()
        yield ONE.neg()


@pytest.mark.parametrize("make_range", RANGES)
def test_a_generator_that_a_context_manager_starts_keeps_to_itself(make_range):
    @contextlib.contextmanager
    def prefetched():
        next(items := stream(make_range))
        yield items

    class Prefetched(contextlib.AbstractContextManager):
        def __enter__(self):
            next(items := stream(make_range))
            return items

        def __exit__(self, *exception):
            pass

    for manager in prefetched, Prefetched:
        with opscope.profile() as profiler, manager() as items:
            ONE.neg()
            list(items)
        assert found(profiler) == [["stream"], [], ["stream"]]
        assert losses(profiler) == {"suspended_ranges": 1}


@pytest.mark.parametrize("make_range", RANGES)
def test_a_generator_that_ends_on_another_thread(make_range):
    with opscope.profile() as profiler:
        next(items := stream(make_range))
        ONE.neg()
        on_thread(lambda: list(items))
    for profile in (profiler, exported(profiler)):
        assert found(profile) == [["stream"], [], []]
        assert losses(profile) == {"suspended_ranges": 1}


def test_streams_cancellation_and_steps_inside_tasks():
    async def stream():
        with opscope.record_function("stream"):
            for _ in range(2):
                yield ONE.neg()

    async def request():
        with opscope.record_function("request"):
            async for _ in stream():
                ONE.neg()
            try:
                await asyncio.Event().wait()
            finally:
                ONE.neg()

    async def step_once():
        profiler.step()

    async def main():
        await asyncio.create_task(step_once())
        task = asyncio.create_task(request())
        await asyncio.sleep(0)
        ONE.neg()
        task.cancel()
        await asyncio.wait([task])

    with opscope.profile(schedule=opscope.schedule(wait=0, warmup=0, active=3)) as profiler:
        asyncio.run(main())
    paths = [["request", "stream"], ["request"]] * 2 + [[], ["request"]]
    assert found(profiler) == [["ProfilerStep#1", *path] for path in paths]


class Waits(torch.nn.Module):
    def forward(self, expected):
        for _ in range(3):
            getcurrent().parent.switch()
            expected.append(type(self).__name__)
            _ = -ONE  # no call, so no event comes between the switch and the operator


@pytest.mark.parametrize("detail", DETAILS[1:])
def test_each_greenlet_has_its_own_stack_and_module(detail):
    expected = []
    modules = [type(name, (Waits,), {})() for name in ("First", "Second", "Third")]

    def work():
        alive = [greenlet(module) for module in modules]
        for each in alive:
            each.switch(expected)
        while alive := [each for each in alive if not each.dead]:
            for each in alive:
                each.switch()
                expected.append("")
                _ = -ONE

    profiler = record(work, **detail)
    for profile in (profiler, exported(profiler)):
        operators = named(profile, "aten::neg")
        assert [each.module_hierarchy for each in operators] == expected
        assert not losses(profile)
        for each in operators if "with_stack" in detail else []:
            assert each.stack[0].endswith(": forward" if each.module_hierarchy else ": work")
            assert any(": work" in frame for frame in each.stack) != bool(each.module_hierarchy)


@pytest.mark.parametrize("detail", DETAILS[1:])
def test_a_greenlet_that_is_older_than_the_profile(detail):
    older = greenlet(lambda: (Waits()([]), ONE.neg()))
    older.switch()
    profiler = record(lambda: [older.switch() for _ in range(3)], **detail)
    *inside, after = named(profiler, "aten::neg")
    lacking = [each for each in inside if each.module_hierarchy != "Waits"]
    assert not after.module_hierarchy
    assert not any(each.stack for each in lacking)
    assert len(lacking) <= profiler.health["missing_stacks"] <= len(lacking) + 1
    assert sys.version_info >= (3, 12) or not lacking


def test_a_greenlet_switches_inside_an_operator():
    class Switching(torch.autograd.Function):
        @staticmethod
        def forward(context, tensor):
            getcurrent().parent.switch()
            return tensor.neg()

    def work():
        other = greenlet(lambda: Switching.apply(ONE))
        other.switch()
        ONE.neg()
        other.switch()

    assert found(record(work)) == [[], ["Switching"]]


def test_a_ring_that_has_wrapped():
    expected = []

    async def request(name):
        with opscope.record_function(name):
            for _ in range(60):
                for _ in range(3):  # so that chunks begin between two switches
                    with opscope.record_function("ballast", "x" * 6000):
                        expected.append([name, "ballast"])
                        ONE.neg()
                await asyncio.sleep(0)

    async def main():
        await asyncio.gather(*map(request, "ABC"))

    with opscope.flight_recorder("out", ring_bytes=1 << 20) as recorder:
        asyncio.run(main())
        recorder.dump()
    profile = load_quietly(only(recorder.saves))
    paths = [path[-2:] for path in found(profile)]
    assert 10 < len(paths) < len(expected)
    assert paths == expected[-len(paths) :]
    assert [len(ancestors(only(named(profile, name)))) for name in "ABC"] in ([0] * 3, [1] * 3)


def test_top_does_not_nest_a_range_in_a_suspended_one():
    def wait():
        with opscope.record_function("waiting"):
            yield

    with opscope.flight_recorder("out", ring_bytes=1 << 20):
        waiting = wait()
        next(waiting)
        with opscope.record_function("running"):
            screen = cli("top", "--once", "out").stdout
        waiting.close()
    assert "waiting (asynchronous)\n" in screen
    assert "running\n" in screen


def test_a_suspended_range_has_its_own_kernels_only():
    def request(name, start, length, number):
        return event("user_annotation", name, start, length, **{"Suspended id": number})

    events = [step(1, 0, 200), request("A", 10, 100, 1), request("B", 20, 50, 2)]
    for number, (start, holder) in enumerate([(30, 1), (40, 2), (50, 0)], 1):
        link = {"Suspended parent id": holder} if holder else {}
        events += [event("cpu_op", "aten::mm", start, 5, **link), launch(start + 1, number)]
        events.append(kernel("gemm", start + 5, number, number))
    profile = opscope.load(write_trace(events, "input.json"))
    totals = [only(named(profile, name)).device_time_total for name in ("A", "B", "ProfilerStep#1")]
    assert totals == [1, 2, 6]
    spans = {each["name"]: each["dur"] for each in slices(trace_of(profile), "gpu_user_annotation")}
    assert spans == {"A": 1, "B": 2, "ProfilerStep#1": 3}


def test_a_suspended_range_has_its_own_memory_only():
    def allocate(name, size):
        with opscope.record_function(name):
            yield
            yield torch.empty(size, dtype=torch.uint8)

    def work():
        kept.extend(zip(allocate("A", 1024), allocate("B", 4096), strict=True))

    kept = []
    profiler = record(work, profile_memory=True)
    assert [only(named(profiler, name)).cpu_memory_usage for name in "AB"] == [1024, 4096]


def wait_in_a_task(work):
    async def wait():
        await asyncio.sleep(0)

    async def request(make_range):
        with make_range("waiting"):
            await wait()

    async def other():
        work()

    async def main(make_range):
        await asyncio.gather(request(make_range), other())

    return lambda make_range: asyncio.run(main(make_range))


def wait_in_the_main_greenlet(work):
    def request(make_range):
        with make_range("waiting"):
            greenlet(work).switch()

    return request


def wait_in_another_greenlet(work):
    return lambda make_range: greenlet(wait_in_the_main_greenlet(work)).switch(make_range)


def wait_in_a_generator(work):
    def request(make_range):
        with make_range("waiting"):
            yield

    return lambda make_range: [work() for _ in request(make_range)]


WAITS = [wait_in_a_task, wait_in_the_main_greenlet, wait_in_another_greenlet]


@pytest.mark.parametrize("make_range", RANGES)
@pytest.mark.parametrize("wait", [*WAITS, wait_in_a_generator])
def test_memory_of_a_fiber_that_runs_no_operator(wait, make_range):
    kept = []
    request = wait(lambda: kept.append(torch.UntypedStorage(4096)))
    profiler = record(lambda: request(make_range), profile_memory=True)
    assert profiler.memory_peak().bytes >= 4096
    for profile in (profiler, exported(profiler)):
        assert only(named(profile, "waiting")).cpu_memory_usage == 0
        assert losses(profile) == {"suspended_ranges": 1}


@pytest.mark.parametrize("with_stack", [False, True])
@on_simulated("cupti", "kineto")
def test_a_kernel_of_a_fiber_that_runs_no_operator(platform, with_stack):
    async def own():
        with opscope.record_function("own"):
            ONE.neg()
            platform.launch("own")
            ONE.neg()
            await asyncio.sleep(0)

    for wait, make_range in itertools.product(WAITS, RANGES):
        schedule = opscope.schedule(wait=0, warmup=0, active=1)
        with opscope.profile(schedule=schedule, with_stack=with_stack) as profiler:
            wait(lambda: platform.launch("other"))(make_range)
            asyncio.run(own())
        for profile in (profiler, exported(profiler)):
            kernels = {
                each.trace_name: [kernel.name for kernel in each.kernels]
                for each in profile.events()
                if each.kernels
            }
            assert kernels == {"ProfilerStep#0": ["other"], "own": ["own"]}
            assert losses(profile) == {"suspended_ranges": 1}


def generators(make_range, launch):
    """Each launches in its range, and says whether that range can be open at a yield."""

    @contextlib.contextmanager
    def region():
        with make_range("range"):
            yield

    def called():
        with make_range("range"):
            launch()

    def yields_after():
        for _ in range(2):
            with make_range("range"), contextlib.suppress(ValueError):
                launch()
            with contextlib.nullcontext():
                yield

    def yields_after_a_call():
        yield called()

    def yields_after_a_region():
        with region():
            launch()
        yield

    def yields_inside():
        with make_range("range"):
            launch()
            yield

    def yields_in_a_handler():
        with make_range("range"):
            try:
                launch()
                raise ValueError
            except ValueError:
                with contextlib.nullcontext():
                    yield from [1]

    def yields_in_a_region():
        with region():
            launch()
            yield

    def yields_in_a_stack():
        with contextlib.ExitStack() as stack:
            stack.enter_context(make_range("range"))
            launch()
            yield

    def awaits_with_no_loop():
        async def inner():
            with make_range("range"):
                launch()
                await asyncio.sleep(0)

        async def outer():
            await inner()

        return outer().__await__()

    plain = [yields_after, yields_after_a_call, yields_after_a_region]
    waiting = [yields_inside, yields_in_a_handler, yields_in_a_region, yields_in_a_stack]
    waiting.append(awaits_with_no_loop)
    return dict.fromkeys(plain, False) | dict.fromkeys(waiting, True)


@pytest.mark.parametrize("with_stack", [False, True])
@on_simulated("cupti", "kineto")
def test_a_generators_range_has_no_kernel_of_its_caller(platform, with_stack):
    def kernels_in_range(generator, consume):
        with opscope.profile(with_stack=with_stack) as profiler, opscope.record_function("all"):
            for _ in generator():
                consume()
        ranges = named(profiler, "range")
        assert profiler.health["suspended_ranges"] == sum(each.is_async for each in ranges)
        return {kernel.name for each in ranges for kernel in each.kernels}, ranges[0].is_async

    def in_an_operator():
        with opscope.record_function("inner"):
            platform.launch("own")

    for make_range in RANGES:
        for generator, can_wait in generators(make_range, lambda: platform.launch("own")).items():
            found = kernels_in_range(generator, lambda: platform.launch("other"))
            assert found == ((set(), True) if can_wait else ({"own"}, False)), generator
        for generator in generators(make_range, in_an_operator):
            assert kernels_in_range(generator, lambda: None) == (set(), False), generator


@on_simulated("cupti")
def test_an_asynchronous_generators_range_has_no_kernel_of_its_caller(platform):
    async def stream():
        with opscope.record_function("stream"):
            yield

    async def request():
        with opscope.record_function("request"):
            async for _ in stream():
                platform.launch("own")

    with opscope.profile() as profiler:
        asyncio.run(request())
    assert {each.name for each in profiler.events() if each.kernels} == {"request"}
    assert losses(profiler) == {"suspended_ranges": 1}


@pytest.mark.parametrize("make_range", RANGES)
@pytest.mark.parametrize("kind", ["task", "greenlet"])
@pytest.mark.parametrize("ended_by", ["nobody", "the caller", "the last"])
def test_a_range_that_outlives_its_fiber_adopts_no_later_one(ended_by, kind, make_range):
    """A later fiber with the same code is likely to have the same address."""
    left_open = make_range("left open")

    def work(number):
        if number == 0:
            left_open.__enter__()
        ONE.neg()
        if number == 8 and ended_by == "the last":
            left_open.__exit__(None, None, None)

    async def request(number):
        work(number)

    with opscope.profile() as profiler, contextlib.closing(asyncio.new_event_loop()) as loop:
        for number in range(9):
            if kind == "task":
                loop.run_until_complete(request(number))
            else:
                greenlet(work).switch(number)
        if ended_by == "the caller":
            left_open.__exit__(None, None, None)
    if ended_by == "nobody":
        left_open.__exit__(None, None, None)
    assert found(profiler) == [["left open"]] + [[]] * 8
    assert profiler.health["suspended_ranges"] == 1


def test_a_task_pops_its_own_mstx_range():
    shared = opscope.mstx.annotate("shared")

    async def request(name):
        opscope.mstx.range_push(name)
        with shared:
            await asyncio.sleep(0)
        opscope.mstx.range_pop()

    async def main():
        await asyncio.gather(request("A"), request("B"))

    events = trace_of(record(lambda: asyncio.run(main())))["traceEvents"]
    begins, ends = (
        [each["id"] for each in sorted(events, key=lambda each: each["ts"]) if each["ph"] == phase]
        for phase in "be"
    )
    assert len(begins) == 4
    assert ends == [begins[1], begins[0], begins[3], begins[2]]
