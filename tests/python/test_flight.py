"""The flight recorder."""

import ctypes
import gc
import os
import queue
import random
import signal
import stat
import statistics
import threading
import time
import warnings
from pathlib import Path

import pytest
import torch

import opscope
from forked import run_forked
from opscope._steps import flight, flight_leftovers
from support import (
    assert_strict_nesting,
    cli,
    counts,
    load_quietly,
    losses,
    named,
    negate,
    on_thread,
    only,
    steps_of,
    trace_of,
    write_script,
)

MIB = 1 << 20


pytestmark = pytest.mark.filterwarnings("ignore:.*(range|process)\\(e?s\\)")


def ballast(size):
    """A range that fills the ring, so that it wraps with few events for the test to go through."""
    return opscope.record_function("ballast", "x" * size)


def facts_of(folder):
    return load_quietly(folder).metadata["flight_recorder"]


@pytest.fixture
def clock(monkeypatch):
    """Makes each step take what the test says, whatever the machine does."""

    class Clock:
        now = 0.0
        monotonic = perf_counter = staticmethod(lambda: Clock.now)

        @staticmethod
        def run(recorder, *lengths):
            for seconds in lengths:
                Clock.now += seconds
                recorder.step()
                recorder.wait_for_saves()

    monkeypatch.setattr(flight, "time", Clock)
    return Clock


def test_one_slow_step_among_500_is_saved_with_its_cause(clock):
    with (
        pytest.warns(opscope.OpscopeWarning, match="step 400 took"),
        opscope.flight_recorder("out", ring_bytes=MIB) as recorder,
    ):
        for step in range(500):
            with ballast(6000):
                pass
            negate(10)
            if step == 400:
                with opscope.record_function("stalled read"):
                    time.sleep(0.01)
            clock.run(recorder, 4 if step == 400 else 1)
    saved = only(recorder.saves)
    assert list(Path("out").iterdir()) == [Path("out", saved.name)]
    assert "_slow_step400_" in saved.name
    profile = opscope.load(saved)
    steps = steps_of(profile)
    assert steps[0] > 0, "the ring has wrapped"
    assert steps == list(range(steps[0], 401))
    cause = only(named(profile, "stalled read"))
    assert cause.cpu_parent.trace_name == "ProfilerStep#400"
    assert cause.cpu_time_total >= 9000
    for step in (steps[0], 400):
        children = only(named(profile, f"ProfilerStep#{step}")).cpu_children
        assert sum(child.name == "aten::neg" for child in children) == 10
    trace = trace_of(profile)
    assert_strict_nesting(trace)
    assert trace["flight_recorder"]["seconds"] == 4
    assert losses(profile).keys() <= {"cut_ranges"}
    assert stat.S_IMODE(saved.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in saved.iterdir()} == {0o600}
    cli("analyse", saved)


@pytest.mark.filterwarnings("ignore::opscope.OpscopeWarning")
def test_steps_are_timed_by_the_real_clock():
    with opscope.flight_recorder("out", ring_bytes=MIB, save_interval=0) as recorder:
        for _ in range(20):
            recorder.step()
        time.sleep(0.1)
        recorder.step()
    facts = facts_of(recorder.saves[-1])
    assert facts["step"] == 20 and facts["seconds"] >= 0.1


@pytest.mark.parametrize("light", [False, True])
def test_a_steady_run_saves_nothing(clock, light):
    """With the default limits: a slow start, jitter, and later steps that only seem slow."""
    jitter = random.Random(0).uniform
    lengths = [30, 2, 0.5, *(jitter(0.06, 0.2) for _ in range(700))]
    lengths += [jitter(0.001, 0.002) for _ in range(150)] + [0.019]
    with opscope.flight_recorder("out", light=light) as recorder:
        clock.run(recorder, *lengths)
        assert stat.S_IMODE(recorder.ring_path.stat().st_mode) == 0o700
    assert not list(Path("out").iterdir())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::opscope.OpscopeWarning")
def test_a_real_steady_run_saves_nothing(train):
    """The steps are above the floor. A run that the machine has made unsteady is repeated."""
    for attempt in range(10):
        lengths = []
        with opscope.flight_recorder(f"out{attempt}") as recorder:
            for _ in range(40):
                began = time.perf_counter()
                train()
                time.sleep(0.05)
                recorder.step()
                lengths.append(time.perf_counter() - began)
        if max(lengths) < 2.5 * min(statistics.median(lengths[:end]) for end in range(5, 40)):
            assert not list(recorder.dir.iterdir())
            return
    pytest.skip("the machine is too busy for a steady run")


@pytest.mark.filterwarnings("ignore::opscope.OpscopeWarning")
def test_what_counts_as_slow(clock):
    def saved_steps(lengths, **options):
        with opscope.flight_recorder("out", ring_bytes=MIB, **options) as recorder:
            clock.run(recorder, *lengths)
        return [facts_of(folder)["step"] for folder in recorder.saves]

    steady = [1] * 10
    assert saved_steps([50, 1, 20, *steady, 2.9, 1, 3.1]) == [15]
    assert saved_steps([*steady, 2.9], slow_factor=2) == [10]
    assert saved_steps([0.001] * 10 + [0.01]) == []
    # The median follows the job.
    assert saved_steps([*steady, *[2.5] * 101, 7]) == []
    # One in an interval, unless it is twice as slow as the last.
    assert saved_steps([*steady, 4, 5, 9, *[1] * 60, 4]) == [10, 12, 73]
    assert saved_steps([*steady, 4, 4, 4, 4], save_interval=0, max_saves=2) == [12, 13]
    assert len(list(Path("out").glob("*_step1[01]_*"))) == 2, "those of the earlier recorders"


def test_restarts_do_not_fill_the_folder():
    run_forked(
        """
        import os, opscope

        def start(rank):
            os.environ["RANK"] = str(rank)
            recorder = opscope.flight_recorder("out", ring_bytes=1 << 20, max_saves=3)
            recorder.start()
            return recorder

        def live_and_die(rank, step):
            if child := os.fork():
                return os.waitpid(child, 0)
            recorder = start(rank)
            for _ in range(step):
                recorder.step()
            recorder.dump()
            os._exit(0)

        opscope._record.bridge.load()
        os.makedirs("out/notes_rank0_1_20200101000000_opscope")
        live_and_die(1, 0)
        neighbour = start(0)  # another job, which is running
        neighbour.dump()
        for step in range(1, 6):
            live_and_die(0, step)
        assert neighbour.ring_path.exists()
        """
    )
    names = [path.name for path in Path("out").iterdir()]
    assert sum("_rank1_" in name for name in names) == 2
    steps = [name.split("_")[-3] for name in names if "_rank0_" in name and "_dump_" in name]
    assert sorted(steps) == ["step0", "step4", "step5"]
    assert sum("_rank0_" in name and "_ring_" in name for name in names) == 3
    assert sum(name.startswith("notes") for name in names) == 1


def run_job(dumps, max_saves=1):
    with opscope.flight_recorder("out", ring_bytes=MIB, max_saves=max_saves) as recorder:
        return [recorder.dump() for _ in range(dumps)]


def make_old(*folders, age=9000):
    for file in (file for folder in folders for file in folder.iterdir()):
        os.utime(file, (time.time() - age,) * 2)


def test_a_job_loses_nothing_to_a_neighbour_just_after_its_end(monkeypatch):
    with opscope.flight_recorder("out", ring_bytes=MIB, max_saves=3) as recorder:
        saves = [recorder.dump() for _ in range(3)]
        make_old(*saves)
    neighbours = run_job(1) + run_job(1)
    monkeypatch.setattr("sys.argv", ["another.py"])
    neighbours += run_job(1, max_saves=3)
    run_job(0)
    assert [each.exists() for each in saves + neighbours] == [True] * 3 + [False, True, True]
    make_old(*saves)
    run_job(0)
    assert [each.exists() for each in saves] == [False, False, True], "its own limit holds"


def test_only_a_recorders_own_output_is_removed():
    (renamed,) = run_job(1)
    renamed = renamed.rename(renamed.with_name(f"keep_{renamed.name}"))
    with opscope.flight_recorder("out", ring_bytes=MIB, max_saves=1) as recorder:
        annotated = recorder.dump()
        (annotated / "notes.txt").touch()
        analysed = recorder.dump()
    cli("analyse", analysed)
    lookalike = Path("out/vm_7_dump_step1_20200101000000_opscope").absolute()
    lookalike.mkdir()
    (lookalike / "7.opscope").touch()
    (damaged,) = run_job(1)
    (damaged / flight_leftovers.LABEL).write_text('{"max_saves": "')
    make_old(renamed, annotated, lookalike, damaged)
    kept = [renamed, annotated, lookalike, damaged, *run_job(1)]
    run_job(0)
    assert sorted(recorder.dir.iterdir()) == sorted(kept)


def test_a_ring_on_another_host_lives_while_it_is_written(monkeypatch):
    """Locks may not reach there."""

    def leave(name, ring):
        folder = Path("out", f"far_7_{name}_20200101000000_opscope")
        folder.mkdir(parents=True)
        (folder / "7.opscope").touch()
        with monkeypatch.context() as patch:
            patch.setattr("socket.gethostname", lambda: "far")
            flight_leftovers.label(folder, ring or folder, 1)
        return folder

    ring = leave("ring", None)
    save = leave("slow_step5", ring)
    make_old(save)
    run_job(1)
    run_job(0)
    assert (ring.exists(), save.exists()) == (True, True)
    make_old(ring, age=200)
    run_job(0)
    assert (ring.exists(), save.exists()) == (False, False)


@pytest.mark.filterwarnings("ignore::opscope.OpscopeWarning")
def test_light_and_full_steps_are_judged_apart(clock):
    options = {"light": True, "operators_every": 4, "save_interval": 0}
    with opscope.flight_recorder("out", ring_bytes=MIB, **options) as recorder:
        clock.run(recorder, *[10, 1, 1, 1] * 7)
        assert not recorder.saves
        clock.run(recorder, 31, 4)
    assert [facts_of(folder)["step"] for folder in recorder.saves] == [28, 29]


def test_a_step_that_is_larger_than_the_ring():
    with opscope.flight_recorder("out", ring_bytes=MIB) as recorder:
        for _ in range(20_000):
            with ballast(100):
                pass
        profile = opscope.load(recorder.dump())
    assert steps_of(profile) == []
    assert len(only(named(profile, "ProfilerStep#0 (cut)")).cpu_children) > 5000
    assert profile.health["cut_ranges"] >= 1


@pytest.mark.parametrize("with_stack", [True, "ops"])
def test_names_stacks_and_shapes_outlast_the_wraps(with_stack):
    layer, batch = torch.nn.Linear(3, 5), torch.ones(2, 3)

    def predict():
        for _ in range(20):
            with ballast(1000):
                layer(batch)

    options = {"with_stack": with_stack, "record_shapes": True, "profile_memory": True}
    with opscope.flight_recorder("out", ring_bytes=MIB, slow_floor=60, **options) as recorder:
        for _ in range(120):
            predict()
            recorder.step()
        profile = opscope.load(recorder.dump())
    assert steps_of(profile)[0] > 60
    events = named(profile, "aten::linear")[1:]  # the first may be cut
    assert len(events) > 100
    for event in events:
        assert event.input_shapes == [[2, 3], [5, 3], [5]]
        assert any(frame.endswith(": predict") for frame in event.stack)
        assert any(frame.endswith("outlast_the_wraps") for frame in event.stack)
        assert not any("<unknown>" in frame for frame in event.stack)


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


def test_an_exception_is_saved_and_an_exit_is_not():
    with (
        pytest.warns(opscope.OpscopeWarning, match="step 1 raised RuntimeError"),
        pytest.raises(RuntimeError, match="size"),
        opscope.flight_recorder("out") as recorder,
    ):
        recorder.step()
        torch.ones(2) + torch.ones(3)
    assert "must match the size" in facts_of(only(recorder.saves))["exception"]
    assert counts(opscope.load("out"))["aten::add"] == 1
    with pytest.raises(SystemExit), opscope.flight_recorder("exit"):
        raise SystemExit(3)
    assert not list(Path("exit").iterdir())


@pytest.mark.filterwarnings("ignore::opscope.OpscopeWarning")
def test_out_of_memory_is_saved_even_if_it_is_caught():
    with opscope.flight_recorder("caught", profile_memory=True) as recorder:
        for _ in range(3):
            with pytest.raises(RuntimeError, match="allocate"):
                torch.empty(1 << 60, dtype=torch.uint8)
            recorder.step()
    assert facts_of(only(recorder.saves)) == {"reason": "out_of_memory", "step": 0}
    with pytest.raises(RuntimeError), opscope.flight_recorder("uncaught") as recorder:
        torch.empty(1 << 60, dtype=torch.uint8)
    assert facts_of(only(recorder.saves))["reason"] == "out_of_memory"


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


def test_uncaught_exceptions_of_threads_and_a_forked_child():
    run_forked(
        """
        import os, threading, torch, opscope

        recorder = opscope.flight_recorder("out")
        recorder.start()
        if not (child := os.fork()):
            recorder.step()
            recorder.stop()
            os._exit(0)
        os.waitpid(child, 0)
        for _ in range(3):
            thread = threading.Thread(target=lambda: torch.ones(1).neg()[5])
            thread.start()
            thread.join()
        """
    )
    assert facts_of(only(Path("out").iterdir()))["exception"].startswith("IndexError")


def test_a_profile_inside_loses_nothing_to_the_ring(clock):
    with opscope.flight_recorder("out", ring_bytes=MIB, light=True) as recorder:
        clock.run(recorder, *[1] * 10)
        with opscope.profile() as profiler:
            negate(3)
            assert counts(profiler)["aten::neg"] == 3
            with opscope.profile() as inner:
                negate(2)
            for _ in range(20_000):
                with ballast(100):
                    pass
            clock.run(recorder, 50)
        clock.run(recorder, 50, 1)
        assert steps_of(opscope.load(recorder.dump())) == [12, 13]
    assert len(recorder.saves) == 1, "the profiled steps are not judged"
    assert counts(inner)["aten::neg"] == 2
    for results in (profiler, opscope.load(profiler.capture_path)):
        assert (counts(results)["aten::neg"], counts(results)["ballast"]) == (5, 20_000)
        assert not any(results.health.values())


def test_it_may_overlap_a_profile_at_either_end():
    recorder, profiler = opscope.flight_recorder("out"), opscope.profile()
    with profiler, pytest.warns(opscope.OpscopeWarning, match="after the running profile"):
        recorder.start()
    recorder.step()
    assert steps_of(opscope.load(recorder.dump())) == [1]
    with profiler:
        recorder.stop()
        negate()
    assert counts(profiler)["aten::neg"] == 1
    assert [path.absolute() for path in Path("out").iterdir()] == recorder.saves


def test_any_thread_may_step_and_dump():
    def work():
        for _ in range(20):
            negate()
            recorder.step()
        recorder.dump(wait=False)

    with opscope.flight_recorder("out", ring_bytes=MIB, slow_floor=60) as recorder:
        threads = [threading.Thread(target=work) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        last = recorder.dump()
    assert len(recorder.saves) == 4
    assert sorted(steps_of(opscope.load(last))) == list(range(61))


def test_wrong_use():
    for options in ({"ring_bytes": 10}, {"slow_factor": 0.5}, {"max_saves": 1.5}):
        with pytest.raises(ValueError, match=only(options)):
            opscope.flight_recorder("out", **options)
    Path("file").touch()
    with pytest.raises(OSError, match="choose another folder"):
        opscope.flight_recorder("file/out").start()
    with pytest.raises(RuntimeError, match="not running"):
        opscope.flight_recorder("out").dump()
    with opscope.flight_recorder("out"), pytest.raises(RuntimeError, match="already"):
        opscope.flight_recorder("other").start()
    assert "1M" in cli("run", "--flight", "--max-size", "10K", "file", status=2).stderr


def test_trouble_never_reaches_the_job():
    with (
        pytest.warns(opscope.OpscopeWarning, match="records nothing"),
        opscope.flight_recorder("full", ring_bytes=1 << 61) as recorder,
    ):
        recorder.step()
    assert not list(Path("full").iterdir())
    with pytest.warns(match="was removed"), opscope.flight_recorder("out") as recorder:
        os.rename("out", "moved")
        Path("out").touch()
        with pytest.warns(opscope.OpscopeWarning, match="was not saved"):
            assert recorder.dump() is None


UNCHANGED = """
    import os, sys, torch

    weight = torch.ones(2, requires_grad=True)
    first, second = torch.optim.SGD([weight]), torch.optim.SGD([weight])
    for step in range(5):
        weight.neg().sum().backward()
        first.step()
        second.step()
    if sys.argv[1] == "kill":
        os.kill(os.getpid(), 9)
    sys.excepthook = lambda *error: None
    1 / (sys.argv[1] == "end")
    """


def test_run_leaves_the_ring_of_a_killed_program():
    script = write_script(UNCHANGED)
    result = cli("run", "--light", "-o", "out", script, "kill", status=-signal.SIGKILL)
    assert "Optimizer.step#SGD.step" in result.stdout
    profile = opscope.load(only(Path("out").glob("*_ring_*")))
    assert steps_of(profile) == list(range(6))
    assert counts(profile)["NegBackward0"] == 1
    assert all(event.cpu_parent for event in named(profile, "Optimizer.step#SGD.step"))


@pytest.mark.slow
def test_run_saves_an_exception_and_nothing_else():
    script = write_script(UNCHANGED)
    cli("run", "--flight", "-o", "out", script, "end")
    assert not list(Path("out").iterdir())
    assert "step 5 raised" in cli("run", "--flight", "-o", "out", script, "raise", status=1).stderr
    assert counts(opscope.load("out"))["NegBackward0"] == 5


@pytest.mark.parametrize("module", [opscope, torch.profiler])
@pytest.mark.parametrize("is_recorder_first", [False, True])
def test_a_waiting_profilers_steps_are_not_counted_as_well(module, is_recorder_first):
    schedule = module.schedule(wait=100, warmup=1, active=1)
    with (
        warnings.catch_warnings(),
        opscope.flight_recorder("out") as recorder,
        module.profile(schedule=schedule) as profiler,
    ):
        warnings.simplefilter("ignore")
        for _ in range(5):
            for each in (recorder, profiler) if is_recorder_first else (profiler, recorder):
                time.sleep(0.001)
                each.step()
        saved = opscope.load(recorder.dump())
    steps = saved.summary()["steps"]
    assert [step["step"] for step in steps] in ([0, 1, 2, 3, 4], [0, 1, 2, 3, 4, 5])
