"""Light steps have no operators, so only the full steps can say why a rank is slow."""

import pytest

from cluster_jobs import cluster, verdict
from kineto_events import event, step, write_trace

EVERY = 4


def write_job(numbers, computing=0, other=0):
    for rank in 0, 1:
        events, now = [], 1000
        for number in numbers:
            length = 1000 + rank * (computing + other)
            events.append(step(number, now, length))
            if number % EVERY == 0:
                events.append(event("cpu_op", "aten::mm", now + 1, 800 + rank * computing))
            now += 3000
        job = {"rank": rank, "world_size": 2}
        write_trace(
            events, f"job/{rank}.json", distributedInfo=job, light_mode_operators_every=EVERY
        )
    return "job"


@pytest.mark.parametrize(
    ("numbers", "delay", "cause"),
    [
        (range(1, 10), {"computing": 900}, "computing"),
        (range(1, 10), {"other": 900}, "host"),
        (range(1, 4), {"computing": 900}, "not_recorded"),
    ],
)
def test_the_cause_comes_from_the_full_steps(numbers, delay, cause):
    result = cluster(write_job(numbers, **delay))
    assert verdict(result) == [(1, cause)]
    assert result["slow_ranks"][0]["delay_us"] == 900
    assert any("light mode" in each for each in result["warnings"])
