"""When a flight recorder saves its ring."""

import random
import stat
import statistics
import time
from pathlib import Path

import pytest
import torch

import opscope
from flights import MIB, ballast, facts_of
from forked import run_forked
from support import (
    assert_strict_nesting,
    cli,
    counts,
    losses,
    named,
    negate,
    only,
    steps_of,
    trace_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*(range|process)\\(e?s\\)")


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


@pytest.mark.parametrize("call", ["stop", "wait_for_saves", "dump"])
def test_a_signals_handler_may_call_the_recorder_during_a_dump(call):
    run_forked(
        """
        import signal, sys, opscope

        recorder, ring_save = opscope.flight_recorder("out"), opscope._core.ring_save

        def interrupted(*arguments):
            opscope._core.ring_save = ring_save
            recorder.dump(wait=False)  # the recorder's thread now waits for its turn to save
            signal.raise_signal(signal.SIGUSR1)
            ring_save(*arguments)

        signal.signal(signal.SIGUSR1, lambda *_: getattr(recorder, sys.argv[1])())
        recorder.start()
        signal.alarm(20)
        opscope._core.ring_save = interrupted
        assert recorder.dump()
        assert (recorder.ring_path is None) == (sys.argv[1] == "stop")
        recorder.stop()
        assert len(recorder.saves) == 2 + (sys.argv[1] == "dump")
        """,
        call,
    )
