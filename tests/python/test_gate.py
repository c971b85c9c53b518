"""What `diff --fail-above` must fail, and what it must pass."""

import contextlib
import random
from pathlib import Path

import pytest
import torch

import opscope
from runs import Run
from support import cli, load_quietly, run_script, write_script


def lasting(times):
    return Run().steps(lambda run, at: run.spend(times[at], "work"), len(times)).save()


def gate(before, after, status):
    return cli("diff", before, after, "--fail-above", 10, status=status).stderr


STEADY = [1000, 1004, 998, 1002, 996, 1001, 999, 1003]


@pytest.mark.parametrize("times", [[*STEADY[1:], 50_000], [2000, 9000, 40_000, 3000]])
def test_stalls_do_not_hide_in_their_own_variance(times):
    assert "slower" in gate(lasting(STEADY), lasting(times), 1)


def test_a_stall_in_the_baseline_does_not_hide_slower_steps():
    gate(lasting([20_000, *STEADY]), lasting([20_000] + [time * 1.3 for time in STEADY]), 1)


def test_noisy_runs_of_one_job_pass_and_slower_ones_fail():
    chance = random.Random(3)

    def slowdown(factor):
        before, after = (
            load_quietly(lasting([round(chance.gauss(1e4, 1e3) * each) for _ in range(15)]))
            for each in (1, factor)
        )
        return before.diff(after)["slowdown_percent"]

    assert sum(slowdown(1) > 10 for _ in range(20)) <= 1
    assert all(slowdown(1.3) > 10 for _ in range(20))


def test_a_cut_off_or_short_candidate_fails():
    cut = lasting(STEADY)
    cut.write_text(cut.read_text()[:-200])
    assert "cut off" in gate(lasting(STEADY), cut, 1)
    assert "half as many steps" in gate(lasting(STEADY), lasting(STEADY[:3]), 1)
    gate(lasting(STEADY), lasting(STEADY[:4]), 0)


def handled(folder, fails=False, **options):
    handler = opscope.tensorboard_trace_handler(folder, use_gzip=options.pop("use_gzip", False))
    with contextlib.suppress(KeyError), opscope.profile(on_trace_ready=handler, **options):
        torch.ones(4).sum()
        if fails:
            raise KeyError
    return folder


@pytest.mark.parametrize("use_gzip", [False, True])
def test_a_handlers_folder_is_one_capture(use_gzip):
    folder = handled("one", use_gzip=use_gzip)
    gate(folder, folder, 0)
    assert cli("summary", folder, "--json").stdout.count("\n") == 1
    assert "holds 2 captures" in gate(handled(folder), folder, 1)


def test_much_metadata_does_not_hide_that_a_trace_is_its_captures():
    profiler = opscope.profile(on_trace_ready=opscope.tensorboard_trace_handler("one"))
    for number in range(20):
        profiler.preset_metadata_json(f"note {number}", f'"{"x" * 500}"')
    with profiler:
        torch.ones(4).sum()
    gate("one", "one", 0)


def test_a_trace_beside_another_cycles_capture_counts():
    for trace in Path(handled("mixed")).glob("*.json"):
        trace.unlink()
    for trace in Path(handled("other")).glob("*.json"):
        trace.rename(Path("mixed", trace.name))
    assert "holds 2 captures" in gate("mixed", "other", 1)


def test_a_candidate_that_raised_fails():
    assert "an exception ended it" in gate(handled("whole"), handled("raised", fails=True), 1)


@pytest.mark.slow
def test_a_run_that_raised_fails():
    script = write_script("import torch; torch.ones(4).sum(); raise KeyError")
    cli("run", "-o", "raised", script, status=1)
    assert "an exception ended it" in gate(handled("whole"), "raised", 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "ending", "cause"), [(None, "os._exit(0)", "died"), (1 << 20, "pass", "dropped")]
)
def test_a_candidate_that_died_or_lost_events_fails(limit, ending, cause):
    run_script(f"""
        import os, opscope
        handler = opscope.tensorboard_trace_handler("candidate")
        with opscope.profile(on_trace_ready=handler, max_capture_bytes={limit}):
            for _ in range(500_000):
                with opscope.record_function("work"):
                    pass
            {ending}
        """)
    assert cause in gate(handled("whole"), "candidate", 1)


def test_the_gate_fails_few_steps_that_are_all_much_slower():
    paths = [
        Run().steps(lambda run, at, times=times: run.spend(times[at], "work", "cpu_op"), 2).save()
        for times in ((10_000, 14_000), (30_000, 34_000))
    ]
    cli("diff", *paths, "--fail-above", "10", status=1)
