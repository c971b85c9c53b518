"""Predictions for a folder of ranks, which wait for each other."""

import json
from pathlib import Path

import pytest

import kineto_events
from cluster_jobs import Job
from runs import Run
from support import cli, load_quietly, only

STEPS = 5


def write_rank(run, rank, world_size):
    events = [event | {"pid": event["pid"] and 1 + 100 * rank} for event in run.events]
    job = {"rank": rank, "world_size": world_size}
    kineto_events.write_trace(events, f"ranks/{rank}.json", distributedInfo=job)


def predict(change):
    return json.loads(cli("predict", "ranks", "--scale", change, "--json").stdout)


def saving(change):
    answer = predict(change)
    assert answer["unknowns"] == []
    return answer["before_us"] - answer["after_us"]


def write_ranks(delays):
    """The ranks compute, and then meet in an all-reduce whose transit takes 1 ms."""
    for rank, delay in enumerate(delays):

        def work(run, number, delay=delay):
            start = run.now
            run.spend(delay, "augment")
            run.operator(device=5000)
            entry = run.free_at[7]
            run.operator(
                "nccl:all_reduce", "ncclKernel_AllReduce", start + max(delays) + 6022 - entry
            )
            run.synchronise()

        write_rank(Run().steps(work, STEPS), rank, len(delays))


def test_ranks_wait_for_the_last_to_enter_a_collective():
    write_ranks([100, 4000, 1000])

    assert saving("augment=0.5") == pytest.approx(2000, abs=5)
    assert saving("communication=0.5") == pytest.approx(500, abs=5)
    assert "late rank" in cli("predict", "ranks", "--without=waiting_for_peers", status=1).stderr
    assert "other ranks" in only(load_quietly("ranks/0.json").predict()["unknowns"])


def test_only_a_missing_rank_is_said_to_be_missing():
    Job(ranks=3).write("ranks")
    for path in Path("ranks").iterdir():  # a broadcast does not make the ranks meet
        path.write_text(path.read_text().replace("allreduce", "broadcast"))

    assert "other ranks" not in cli("predict", "ranks").stdout
    Path("ranks/rank2.json").unlink()
    assert "other ranks that are not in this profile" in cli("predict", "ranks").stdout


def test_collectives_that_no_other_rank_has_are_counted():
    for rank, extra in enumerate((2, 0)):

        def work(run, number, extra=extra):
            for _ in range(1 + extra * (number == STEPS - 1)):
                run.operator("nccl:all_reduce", "ncclKernel_AllReduce")
            run.synchronise()

        write_rank(Run().steps(work, STEPS), rank, 2)
    unknown = only(predict("communication=0.5")["unknowns"])
    assert unknown.startswith("For 2 collectives the part on the other ranks was not found")


@pytest.mark.parametrize("is_buffered", [False, True])
def test_a_receive_waits_for_its_send(is_buffered):
    """Rank 0 sends after 4 ms. Rank 1 is ready after 1 ms, or after 6 ms for a buffered send."""
    delays = 4000, 6000 if is_buffered else 1000
    for rank, operation in enumerate(("send", "recv")):

        def work(run, number, rank=rank, operation=operation):
            run.spend(delays[rank], f"stage{rank}")
            wait = 0 if is_buffered else 4000 - delays[rank]
            run.operator(f"nccl:{operation}", "ncclKernel_SendRecv", 500 + wait)
            run.synchronise()
            run.spend(2000 * (is_buffered and not rank))

        write_rank(Run().steps(work, STEPS), rank, 2)

    if is_buffered:
        assert saving("stage1=0") == pytest.approx(0, abs=5)
    else:
        assert saving("stage0=0.5") == pytest.approx(2000, abs=5)
        assert saving("stage1=2") == pytest.approx(0, abs=5)


def test_the_step_of_a_job_does_not_count_the_skew_of_its_ranks():
    """Each rank takes 10 ms for a step, and rank 1 is always 3 ms behind."""
    for rank in range(2):
        run = Run()
        run.spend(3000 * rank)
        run.steps(lambda run, _: run.spend(10_000, "aten::mm", "cpu_op"), 10)
        write_rank(run, rank, 2)
    answer = predict("aten::mm=1")
    assert answer["before_us"] == answer["after_us"] == (10 * 10_000 + 3000) / 10
