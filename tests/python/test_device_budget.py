"""The bound on what Kineto holds: moves at the ends of steps, and gaps where none is possible."""

import json
import os
import re
import signal
import threading
import time
from pathlib import Path

import pytest
import torch

import opscope
from opscope._record.collectors import kineto
from simulated.libraries import HANG
from simulation import in_fork, kernels_of, kineto_environment, on_simulated, tensor_on
from support import cli, counts, load_quietly, losses, only, trace_of, write_script
from tables import OUTPUT, table

MOVE, LOSS = "Moving device records", "Device activity is missing"


def with_small_budget(platform):
    """Kernels are counted as CUPTI's buffers fill, so those are small too."""
    kineto.KERNELS = 1000
    platform.device.set(buffer_fill=5000)
    return platform.operator("kernel")


def launch_many(platform, launch, count):
    """Full buffers come on other threads, and a flush waits for them."""
    flush = platform.device.open("libcupti.so").cuptiActivityFlushAll
    for done in range(1, count + 1):
        launch()
        if done == count or (kineto.KERNELS < 2000 and done % 100 == 0):
            flush(0)


def train(platform, launch, steps, kernels, **options):
    with opscope.profile(schedule=lambda step: "record", **options) as profiler:
        for _ in range(steps):
            launch_many(platform, launch, kernels)
            profiler.step()
    return profiler


def marks(profiler, name):
    events = trace_of(profiler)["traceEvents"]
    return [event for event in events if event["name"] == name and event["ph"] == "b"]


def summary_of(path):
    return json.loads(cli("summary", path, "--json").stdout)


def wait_for_gap(profiler):
    while "budget was used" not in profiler.key_averages().table():
        time.sleep(0.05)


@on_simulated("kineto")
def test_a_profile_under_the_budget_gets_no_added_wait(platform):
    profiler = train(platform, platform.operator("kernel"), 20, 12_000)
    assert platform.synchronised == [0, 0]
    assert (counts(profiler)["kernel"], losses(profiler)) == (240_000, {})


@on_simulated("kineto")
def test_moves_lose_nothing_and_their_steps_are_left_out(platform):
    profiler = train(platform, with_small_budget(platform), 10, 400)
    assert kernels_of(profiler) == [("kernel", "launches::launch")] * 4000
    assert (len(platform.synchronised), len(marks(profiler, MOVE))) == (2 + 3, 3)
    assert losses(profiler) == {}
    for path in (profiler.capture_path, "trace.json"):
        summary = summary_of(path)
        assert summary["step_time"]["omitted_steps"] == [3, 6, 9]
        assert [step["step"] for step in summary["steps"]] == [0, 1, 2, 4, 5, 7, 8]
        assert only(summary["devices"])["computing_us"] == pytest.approx(7 * 400, rel=0.01)
    assert "3 steps are left out, the first being 3" in str(profiler.summary())


@pytest.mark.parametrize("launches", [False, True])
@on_simulated("kineto")
def test_what_other_threads_launch_during_a_move_is_told(platform, launches):
    launch, is_done = with_small_budget(platform), threading.Event()
    work = platform.operator("side", name="side") if launches else torch.ones(1).neg

    def serve():
        while not is_done.wait(0.0005):
            work()

    with opscope.profile(schedule=lambda step: "record") as profiler:
        (thread := threading.Thread(target=serve)).start()
        for _ in range(6):
            launch_many(platform, launch, 1200)
            profiler.step()
        is_done.set()
        thread.join()
    if not launches:
        assert losses(profiler) == {}
        return
    with pytest.warns(match="other threads ran them") as caught:
        lost = counts(profiler)["launches::side"] - counts(profiler)["side"]
    told = int(re.search(r"of (\d+) operator", str(caught[0].message))[1])
    assert told > 0 and told >= lost / 2
    assert losses(profiler)["device_problems"] == 1


@on_simulated("kineto")
def test_ctrl_c_during_a_move_loses_nothing(platform):
    launch = with_small_budget(platform)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), opscope.profile(schedule=lambda _: "record") as profiler:
        launch_many(platform, launch, 1200)
        platform.device.set(cuptiActivityFlushAll=HANG)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        threading.Timer(1, platform.device.set, (), {"cuptiActivityFlushAll": 0}).start()
        profiler.step()
    assert (counts(profiler)["kernel"], losses(profiler)) == (1200, {})


@on_simulated("kineto")
def test_a_move_does_not_shut_cupti_down(platform):
    os.environ["TEARDOWN_CUPTI"] = "1"
    with opscope.profile(schedule=lambda step: "record") as profiler:
        launch = with_small_budget(platform)
        for _ in range(3):
            launch_many(platform, launch, 1200)
            profiler.step()
            time.sleep(0.1)
        assert os.environ.pop("TEARDOWN_CUPTI") == "1"
    assert (counts(profiler)["kernel"], losses(profiler)) == (3600, {})


@on_simulated("kineto")
def test_the_kernels_of_graphs_count_and_a_capture_defers_the_move(platform):
    launch = with_small_budget(platform)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        launch_many(platform, launch, 600)
    with opscope.profile(activities=["GPU"], schedule=lambda step: "record") as profiler:
        launch_many(platform, graph.replay, 2)
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            profiler.step()
        for _ in range(2):
            graph.replay()
            profiler.step()
    assert (counts(profiler)["kernel"], losses(profiler)) == (2400, {})
    assert 2 in summary_of(profiler.capture_path)["step_time"]["omitted_steps"]


@on_simulated("kineto")
def test_a_long_warm_up_does_not_use_the_budget(platform):
    launch = with_small_budget(platform)
    with opscope.profile(schedule=opscope.schedule(wait=0, warmup=1, active=2)) as profiler:
        for count in (5000, 300, 300):
            launch_many(platform, launch, count)
            profiler.step()
    assert (counts(profiler)["kernel"], losses(profiler), marks(profiler, MOVE)) == (600, {}, [])


@on_simulated("kineto")
def test_without_steps_the_device_stops_and_the_host_goes_on(platform):
    launch = with_small_budget(platform)
    with opscope.profile() as profiler:
        for _ in range(50):
            launch_many(platform, launch, 100)
            time.sleep(0.002)
    with pytest.warns(match="missing from .* until its end, as the collector's budget") as caught:
        kept = len(kernels_of(profiler))
    assert 950 <= kept <= 1200
    assert (counts(profiler)["launches::launch"], losses(profiler)) == (
        5000,
        {"device_problems": 1},
    )
    assert len(platform.synchronised) == 2

    operators = [event for event in profiler.events() if event.name == "launches::launch"]
    assert all(event.kernels for event in operators[:kept])
    stated_us = float(re.search(r"from ([\d.]+) s", str(caught[0].message))[1]) * 1e6
    assert stated_us == pytest.approx(operators[kept].time_range.start, abs=1000)
    assert summary_of(profiler.capture_path)["critical_path"] is None
    with torch.profiler.profile() as theirs:  # it finds none of our buffers in CUPTI
        tensor_on(platform).neg()
    assert kernels_of(theirs) == [("neg_kernel", "aten::neg")]


@on_simulated("kineto")
def test_collection_resumes_at_the_end_of_a_step_that_was_too_long(platform):
    launch = with_small_budget(platform)
    with opscope.profile(schedule=lambda step: "record") as profiler:
        for count in (100, 4000, 100, 100):
            launch_many(platform, launch, count)
            if count == 4000:
                wait_for_gap(profiler)
            profiler.step()
    with pytest.warns(match=r"missing from [\d.]+ s into the profile until [\d.]+ s"):
        steps = [event.step for event in profiler.events() if event.kernels]
    assert [steps.count(step) for step in (0, 2, 3)] == [100] * 3
    assert 1850 <= steps.count(1) <= 2200
    assert summary_of(profiler.capture_path)["step_time"]["omitted_steps"] == [1, 2]


@on_simulated("kineto")
def test_the_device_is_not_called_idle_in_a_gap(platform):
    launch = with_small_budget(platform)
    with opscope.profile() as profiler:
        launch_many(platform, launch, 2000)
        wait_for_gap(profiler)
        profiler.step()
        launch()
    profile = load_quietly(profiler.capture_path)
    gap_us = only(marks(profile, LOSS))["args"]["Duration (ns)"] / 1000
    kernels = [event.time_range for event in profile.events() if event.name == "kernel"]
    unwatched = kernels[-1].end - kernels[0].start - len(kernels) - gap_us
    profile.export_tables("tables")
    idle = only(summary_of(profiler.capture_path)["devices"])["idle_us"]
    assert idle == pytest.approx(unwatched, abs=1000)
    assert float(only(table("tables", "step_trace_time"))["Free"]) == pytest.approx(idle, abs=1)


@on_simulated("kineto")
def test_a_device_that_cannot_be_waited_for_holds_up_one_move(platform):
    launch = with_small_budget(platform)
    os.environ["OPSCOPE_FLUSH_SECONDS"] = "1"
    with opscope.profile(schedule=lambda step: "record") as profiler:
        platform.device.set(cudaDeviceSynchronize=HANG)
        with pytest.warns(match="device did not answer"):
            for _ in range(3):
                launch_many(platform, launch, 1200)
                profiler.step()
        assert len(platform.synchronised) == 2
        platform.device.set(cudaDeviceSynchronize=0)
    assert 3000 < counts(load_quietly(profiler.capture_path))["kernel"] <= 3600
    summary = cli("summary", profiler.capture_path).stdout
    assert "still busy" in " ".join(summary.split()) and "budget" not in summary


@on_simulated("kineto")
def test_where_kineto_does_not_tell_the_kernels_are_estimated(platform):
    """Only CUPTI's buffers are counted. The first move comes late, and the later ones on time."""
    torch.version.hip = "6.2"
    profiler = train(platform, with_small_budget(platform), 8, 500)
    assert (counts(profiler)["kernel"], losses(profiler)) == (4000, {})
    assert summary_of(profiler.capture_path)["step_time"]["omitted_steps"] == [4, 6]


@on_simulated("kineto")
def test_a_killed_job_keeps_what_was_moved(platform):
    def work():
        launch = with_small_budget(platform)
        handler = opscope.tensorboard_trace_handler("logs")
        with opscope.profile(schedule=lambda step: "record", on_trace_ready=handler) as profiler:
            for _ in range(5):
                launch_many(platform, launch, 400)
                profiler.step()
            os.kill(os.getpid(), signal.SIGKILL)

    in_fork(work, ends_by=-signal.SIGKILL)
    assert "had not handed it over" in cli("analyse", "logs", "-o", "tables").stderr
    assert len(table("tables", "kernel_details")) == 1200
    assert [step["step"] for step in summary_of("logs")["steps"]] == [0, 1, 2]


@pytest.mark.parametrize("replays", [False, True])
@on_simulated("kineto")
def test_the_size_limit_covers_the_device(platform, replays):
    """Graphs make device records alone, and operators fill the file before any are moved."""
    work = launch = platform.operator("kernel")
    if replays:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            launch_many(platform, launch, 100)
        work = graph.replay
    with pytest.warns(match="size limit"), opscope.profile(max_capture_bytes=1 << 20) as profiler:
        launch_many(platform, work, 2000 if replays else 100_000)
    assert only(profiler.capture_path.iterdir()).stat().st_size <= 1 << 20
    profile = load_quietly(profiler.capture_path)
    assert "as the capture reached its size limit" in cli("analyse", profiler.capture_path).stderr
    assert counts(profile)["kernel"] > 10_000
    assert not profile.health["unlinked_kernels"]


def test_run_moves_records_at_the_optimizers_steps(cann_home):
    source = """
        import torch, simulated.cuda, opscope._record.collectors.kineto as kineto
        kineto.KERNELS = 1000
        platform = simulated.cuda.current()
        platform.device.set(buffer_fill=5000)
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
        launch = platform.operator("kernel")
        for _ in range(20):
            for _ in range(200):
                launch()
            platform.device.open("libcupti.so").cuptiActivityFlushAll(0)
            optimizer.step()
        """
    result = cli("run", "--tables", write_script(source), env=kineto_environment(cann_home))
    assert result.stderr == ""
    capture = only(Path("opscope-profile").iterdir())
    assert len(table(capture / OUTPUT, "kernel_details")) == 4000
    assert len(marks(opscope.load(capture), MOVE)) >= 3
