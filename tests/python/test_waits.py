"""The dependency graph: which waits it finds among threads, streams and collectives."""

import pytest

import kineto_events
from runs import DOWNLOAD, LAUNCH, Run
from support import cli

STEPS = 5


def spin(run):
    while run.now < run.free_at[7]:
        run.spend(2, "cudaEventQuery", "cuda_runtime")
        run.spend(98)
    run.spend(2, "cudaEventQuery", "cuda_runtime")


def sleep(run):
    run.now = run.free_at[7] + 20


def read_unrecorded(run):
    run.spend(run.free_at[7] + 200 - run.now, "aten::_local_scalar_dense", "cpu_op")


def allocate(run):
    run.spend(run.free_at[7] + 5 - run.now, "cudaFreeHost", "cuda_runtime")


@pytest.mark.parametrize(
    "wait", [spin, sleep, read_unrecorded, allocate, lambda run: run.blocking_copy(DOWNLOAD, 5)]
)
def test_a_thread_that_waits_in_any_way_waits_for_the_kernel(wait):
    def job(device):
        return Run().steps(lambda run, _: (run.operator(device=device), wait(run)), STEPS)

    profile = job(8000).load()
    assert profile.summary()["critical_path"]["computing_us"] == 8000
    assert profile.predict({"gemm": 0.5})["after_us"] == pytest.approx(job(4000).step_time(), abs=5)


@pytest.mark.parametrize("skew", [-300, 20, 300])
@pytest.mark.parametrize("wait", [Run.synchronise, lambda run: run.blocking_copy(DOWNLOAD, 5)])
def test_a_wait_is_found_though_the_clocks_disagree(wait, skew):
    run = Run().steps(lambda run, _: (run.operator(device=8000), wait(run), run.spend(900)), STEPS)
    for event in run.events:
        event["ts"] += skew * (event["pid"] == 0)
    halved = run.load().predict({"gemm": 0.5})
    assert halved["before_us"] - halved["after_us"] == pytest.approx(4000, abs=100)


def test_the_dispatch_of_experts_waits_for_its_counts_while_other_streams_work():
    def job(device):
        def work(run, number):
            run.operator(device=device)
            ready = run.free_at[7]
            run.operator(kernel="beside", device=3000)
            with run.region("dispatch"):
                run.launch("deep_ep::internode::notify_dispatch<8>(int)", 1000, 9, after=ready)
                run.now = run.free_at[9] - 30
                run.operator(kernel="deep_ep::internode::dispatch<8>(int)", device=4000, stream=9)
            run.synchronise()

        return Run().steps(work, STEPS)

    profile = job(8000).load()
    assert profile.summary()["critical_path"]["host_us"] < 100
    assert profile.predict({"gemm": 0.5})["after_us"] == pytest.approx(job(4000).step_time(), abs=5)


@pytest.mark.parametrize("device", [9500, 5000])
def test_a_path_on_the_host_beside_a_busy_device_is_said_to_be_uncertain(device):
    run = Run().steps(lambda run, _: (run.operator(device=device), run.spend(10_000)), STEPS)
    unknowns = run.load().summary()["critical_path"]["unknowns"]
    assert ["may hide waits" in each for each in unknowns] == [True] * (device == 9500)


def test_streams_and_ranges_that_have_nothing_to_do_with_each_other_do_not_wait():
    def work(run, number):
        run.operator(kernel="side", device=500, stream=9)
        run.spend(600)
        run.operator(device=3000)
        run.spend(3004, "tokenize")

    profile = Run().steps(work, STEPS).load()
    before = profile.predict()["before_us"]
    assert profile.predict({"side": 5, "gemm": 0.1})["after_us"] == before
    assert profile.predict({"tokenize": 2})["after_us"] == before + 3004


def test_the_main_thread_works_beside_a_worker_and_then_waits_for_it():
    def work(run, number):
        run.add("user_annotation", "decode", run.now + 50, run.now + 40_000, tid=2)
        run.spend(20_000, "own")
        run.spend(20_050)

    profile = Run().steps(work, STEPS).load()
    changes = {"decode": 0.1}, {"own": 0}, {"own": 3}
    predicted = [profile.predict(each)["after_us"] for each in changes]
    assert predicted == pytest.approx([20_050, 40_000, 60_050], abs=60)


def test_launches_that_find_the_queue_full_wait_for_the_device():
    ends = []

    def work(run, number):
        for _ in range(500):
            link = {"correlation": next(run._ids)}
            with run.range("cudaLaunchKernel", "cuda_runtime", **link):
                run.now = max(run.now + LAUNCH, ends[-600] + 1 if len(ends) >= 600 else 0)
            start = max([run.now, *ends[-1:]])
            ends.append(start + 100)
            run.add("kernel", "gemm", start, ends[-1], 0, 7, device=0, stream=7, **link)

    prediction = Run().steps(work, STEPS).load().predict({"gemm": 0.5})
    assert prediction["after_us"] == pytest.approx(25_000, rel=0.01)


def test_a_recorded_wait_counts_though_it_held_nothing_up():
    def job(is_recorded):
        run = Run()
        run.operator(kernel="side", device=100, stream=9)
        record = next(run._ids)
        run.operator(device=1000)
        waited = {"wait_on_stream": 9, "wait_on_cuda_event_record_corr_id": record}
        waited |= {"cuda_sync_kind": "Stream Wait Event", "correlation": next(run._ids)}
        if is_recorded:
            run.add(
                "cuda_sync", "Stream Wait Event", run.now, run.now + 1, 0, 7, stream=7, **waited
            )
        run.operator(device=1000)
        return run.load().predict({"side": 20})["after_us"]

    assert job(True) - job(False) == pytest.approx(980, abs=5)


def test_the_main_thread_waits_for_backward():
    def work(run, number):
        run.operator(device=100)
        with run.region("learn"):
            first = len(run.events)
            run.spend(30)
            for _ in range(4):
                with run.range("autograd::engine::evaluate_function: MmBackward0"):
                    run.spend(1)
                    run.operator(device=100, host=999)
            for event in run.events[first:]:
                event["tid"] += event["cat"] != "kernel"
            run.spend(30)
        run.operator(device=100)

    profile = Run().steps(work, STEPS).load()
    host = profile.summary()["host"]
    assert (host["backward_thread_us"], host["outside_operators_us"]) == (STEPS * 4000, STEPS * 60)
    halved = profile.predict({"learn": 0.5})
    assert halved["before_us"] - halved["after_us"] == pytest.approx(2030, abs=25)


def test_a_worker_starts_when_the_main_thread_gets_there():
    def work(run, number):
        run.spend(5000, "augment")
        first = len(run.events)
        run.spend(2000, "aten::mm", "cpu_op")
        run.events[first]["tid"] = 2
        run.spend(100)

    profile = Run().steps(work, STEPS).load()
    assert profile.summary()["host"]["other_threads_us"] == STEPS * 2000
    assert profile.predict({"augment": 0, "aten::mm": 0.5})["after_us"] == 1100


def test_a_collective_that_had_just_begun_does_not_wait_for_itself():
    """As in a job that was killed, where open ranges end with the last event."""
    backend = kineto_events.HOST | {"tid": 99}
    events = [
        kineto_events.step(1, 0, 700),
        kineto_events.event("cpu_op", "c10d::allreduce_", 100, 300),
        kineto_events.event("user_annotation", "gloo:all_reduce", 700, 0, backend),
    ]
    said = cli("predict", kineto_events.write_trace(events), "--scale", "c10d::allreduce_=0.5")
    assert "from 700 us to 550 us" in said.stdout and "itself" not in said.stdout


@pytest.mark.parametrize("late", [0, 5000, 9000])
def test_a_collective_whose_end_is_noted_late_was_still_waited_for(late):
    """The caller takes the core of the backend's thread that has just woken it."""

    def work(run, number):
        run.spend(50, "c10d::allreduce_", "cpu_op")
        run.add("user_annotation", "gloo:all_reduce", run.now, run.now + 50_000 + late, tid=2)
        run.spend(50_000)
        for _ in range(3):
            run.spend(1000, "aten::mm", "cpu_op")
            run.spend(2500)

    step = Run().steps(work).load().summary()["steps"][2]
    assert step["host_communication_us"] == 50_000


def test_python_beside_a_collective_is_no_wait_for_it():
    def work(run, number):
        run.spend(50, "c10d::allreduce_", "cpu_op")
        run.add("user_annotation", "gloo:all_reduce", run.now, run.now + 10_000, tid=2)
        run.spend(6000)
        run.spend(100, "aten::mm", "cpu_op")
        run.spend(3900)
        run.spend(100, "aten::mm", "cpu_op")

    assert Run().steps(work).load().summary()["steps"][2]["host_communication_us"] == 3900
