"""One rank moves its device records, and the others wait for it."""

from dataclasses import dataclass, field

import pytest

from cluster_jobs import COMPUTE_US, TRANSFER_US, Job, cluster, verdict
from kineto_events import HOST, event
from support import cli

MOVE_US = 800_000
STEP_US = COMPUTE_US + TRANSFER_US + 112


@dataclass
class MovingJob(Job):
    ranks: int = 2
    steps: range = range(10)
    noise: int = 0
    moves: dict = field(default_factory=dict)  # by rank, the steps at whose end it moves
    is_marked: bool = True

    def _step(self, number):
        super()._step(number)
        for rank, events in self.events.items():
            start = self.now[rank]
            if not self.is_marked:
                events.pop()
            if number in self.moves.get(rank, ()):
                args = {"Domain": "opscope", "Duration (ns)": MOVE_US * 1000}
                move = {"ph": "b", "cat": "mark", "name": "Moving device records", "args": args}
                events.append(move | HOST | {"ts": start})
                self.now[rank] += MOVE_US
            if not self.is_marked:
                self.now[rank] += 1
                length = self.now[rank] - start
                events.append(event("user_annotation", "Optimizer.step#SGD.step", start, length))


def assert_undisturbed(result, count, before_steps=0):
    for rank in result["ranks"]:
        assert rank["step_count"] == len(rank["steps"]) == count
        assert max(step["duration_us"] for step in rank["steps"]) < 1.05 * STEP_US
        assert rank["total"]["waiting_us"] < 10
    assert [(group["count"], group["waiting_us"] < 10) for group in result["groups"]] == [
        (before_steps + count, True)
    ]
    assert verdict(result) == []


@pytest.mark.parametrize("described", [Job.described, ()])
def test_a_step_that_one_rank_leaves_out_counts_on_none(described):
    result = cluster(MovingJob(3, moves={0: (2, 5), 2: (5, 7)}, described=described).write())
    assert_undisturbed(result, 7)
    assert result["omitted_steps"] == [3, 6, 8]
    for rank in result["ranks"]:
        assert [step["step"] for step in rank["steps"]] == [0, 1, 2, 4, 5, 7, 9]
        assert rank["total"]["duration_us"] == pytest.approx(7 * STEP_US, rel=0.01)
        assert rank["total"]["computing_us"] == pytest.approx(7 * COMPUTE_US)
    assert result["warnings"] == [
        "ranks 0, 2: device records were moved or are missing, so 3 steps are left out on all "
        "ranks, the first being 3"
    ]
    assert (result["runs"][0]["last_step"], result["unmatched_collectives"]) == (9, 0)
    assert max(map(max, result["waiting_matrix"]["waited_us"])) < 10
    assert "3 ranks, 7 steps" in cli("cluster", "job").stdout


def test_kept_summaries_give_the_same():
    MovingJob(moves={0: (2,)}).write()
    assert cluster("job", "-o", "out") == cluster("job", "-o", "out") == cluster("job")


def test_a_slow_rank_is_still_named():
    job = MovingJob(moves={0: (2, 5)}, delays={(1, "computing"): 1500})
    assert verdict(cluster(job.write())) == [(1, "computing")]


def test_a_move_within_an_inferred_step_disturbs_the_next_too():
    result = cluster(MovingJob(moves={0: (0, 4)}, is_marked=False).write())
    assert result["omitted_steps"] == [1, 4, 5]
    assert_undisturbed(result, 6, before_steps=1)


def test_all_steps_are_kept_if_none_would_be_left():
    job = MovingJob(steps=range(5), moves={0: (1,), 1: (3,)}, is_marked=False)
    result = cluster(job.write())
    assert (result["omitted_steps"], [rank["step_count"] for rank in result["ranks"]]) == (
        [],
        [4, 4],
    )
    assert result["warnings"] == [
        "ranks 0-1: moved or missing device records disturb every step, so none is left out, and "
        "waiting includes the time of any moves"
    ]


def test_a_rank_with_no_sound_step_says_so():
    result = cluster(MovingJob(steps=range(3), moves={0: (0, 1)}, is_marked=False).write())
    assert result["omitted_steps"] == []
    assert result["warnings"] == [
        "rank 0: device records were moved and no step is free of that, so the others' waiting "
        "includes the time of the moves"
    ]


def test_a_move_after_the_steps_that_a_summary_keeps():
    result = cluster(MovingJob(steps=range(1100), moves={0: (5, 1050)}).write())
    assert_undisturbed(result, 1023)
    assert result["omitted_steps"] == [6]
    assert "no figure covers the steps after 1023" in result["warnings"][1]
    for rank in result["ranks"]:
        assert rank["total"]["duration_us"] == pytest.approx(1023 * STEP_US, rel=0.01)


def test_an_early_move_leaves_the_totals_of_a_long_profile_whole():
    for rank in cluster(MovingJob(steps=range(1100), moves={0: (5,)}).write())["ranks"]:
        assert rank["step_count"] == 1099
        assert rank["total"]["duration_us"] == pytest.approx(1099 * STEP_US, rel=0.01)
