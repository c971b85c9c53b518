"""The dependency graph: its predictions against runs that are generated again with the change."""

import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as some

from runs import DOWNLOAD, LOADER, START, Run, healthy
from support import PROFILES, cli, load_quietly, only, real_profiles, record

STEPS = 5
DEVICE_PARTS = "computing", "exposed_communication", "copies", "idle"
PATH_PARTS = "host", "computing", "communication", "copies", "waiting", "earlier_step"


def total(times, parts):
    return sum(times[f"{part}_us"] for part in parts)


def check_laws(profile):
    summary, same = profile.summary(), profile.predict()
    steps = summary["step_time"]
    count = steps["count"] if steps else 1
    mean = steps["mean_us"] if steps else summary["profile"]["duration_us"]
    assert same["before_us"] == same["after_us"] == pytest.approx(mean)
    for device in summary["devices"]:
        for step, time in zip(summary["steps"], device["steps"], strict=True):
            assert total(time, DEVICE_PARTS) == pytest.approx(step["duration_us"])
        assert sum(device["idle_causes"].values()) == pytest.approx(device["idle_us"])
        assert min(device["idle_causes"].values()) >= 0
    if path := summary["critical_path"]:
        lengths = {step["step"]: step["duration_us"] for step in summary["steps"]}
        assert path["duration_us"] == lengths.get(path["step"], mean)
        assert total(path, PATH_PARTS) == pytest.approx(path["duration_us"])
    for finding in summary["findings"]:
        after = profile.predict(without=finding["rule"])["after_us"]
        assert finding["saving_us"] == pytest.approx((mean - after) * count, abs=0.01)
        assert 0 <= finding["saving_us"] <= mean * count


def play(scripts, factors=None, waits=True):
    def work(run, number):
        run.operator(device=50)
        for action, time in scripts[number]:
            time = round(time * (factors or {}).get(action, 1))
            if action in ("slow", "other"):
                run.operator(kernel=action, device=time)
            elif action == "augment":
                run.spend(time, action)
            elif action == "download":
                run.blocking_copy(DOWNLOAD, time)
            elif waits:
                run.synchronise()
        run.operator(device=50)

    return Run().steps(work, len(scripts))


ACTIONS = some.sampled_from(["slow", "other", "augment", "wait", "download"])
# No stretch is long enough to be taken for a sleep that ends with a kernel.
SCRIPTS = some.lists(
    some.lists(some.tuples(ACTIONS, some.integers(10, 110).map(lambda n: 4 * n)), max_size=8),
    min_size=1,
    max_size=4,
)


@given(SCRIPTS, some.sampled_from(["slow", "augment"]), some.sampled_from([0.25, 0.5, 3]))
def test_a_prediction_is_what_the_changed_run_takes(scripts, name, factor):
    scripts = [[*script, ("slow", 40), ("augment", 40)] for script in scripts]
    profile = play(scripts).load()
    check_laws(profile)
    predicted = profile.predict({name: factor})["after_us"]
    assert predicted == pytest.approx(play(scripts, {name: factor}).step_time(), abs=12)


@pytest.mark.parametrize("seed", range(25))
def test_the_laws_hold_with_streams_lost_launches_and_skewed_clocks(seed):
    choose = random.Random(seed)

    def work(run, number):
        for _ in range(30):
            kernel = choose.choice(["gemm", "add", "ncclKernel_AllReduce"])
            after = choose.choice([0, *run.free_at.values()])
            run.operator(
                kernel=kernel,
                device=choose.randint(1, 900),
                stream=choose.randint(7, 9),
                after=after,
            )
            choose.choice(
                [run.synchronise, lambda: run.spend(choose.randint(1, 900), LOADER), int]
            )()

    run = Run().steps(work, 3)
    skew = choose.choice([0, 0, -700, 700])
    for event in run.events:
        event["ts"] += skew * (event["cat"] == "kernel")
        if event["cat"] == "kernel" and choose.random() < 0.03:
            event["args"]["correlation"] = choose.randint(1, 200)
    run.events = [
        each for each in run.events if choose.random() > 0.03 or each["cat"] != "cuda_runtime"
    ]
    profile = run.load()
    check_laws(profile)
    if skew < 0:
        assert any("clocks" in sentence for sentence in profile.predict()["unknowns"])


def real_paths():
    patterns = "kineto/**/*.json.gz", "ns*/*/*.sqlite", "nvprof/*/*.sql", "ascend/*/*_ascend_pt"
    return sorted(
        str(path.relative_to(PROFILES)) for each in patterns for path in PROFILES.glob(each)
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", real_paths())
def test_the_laws_hold_on_real_profiles(name):
    check_laws(load_quietly(real_profiles(name)))


def test_the_host_that_runs_ahead_does_not_set_the_step_time():
    run = Run()
    run.free_at[7] = START + 2500
    run.add("kernel", "gemm", START, START + 2500, 0, 7, device=0, stream=7, correlation=0)
    profile = run.steps(lambda run, _: run.operator(device=1000, host=300), STEPS).load()
    summary = profile.summary()
    assert {(each["duration_us"], each["host_duration_us"]) for each in summary["steps"]} == {
        (1000, 300)
    }
    assert [row[0] for row in profile.query("SELECT step FROM kernels")] == [None, *range(STEPS)]
    assert {row[0] for row in profile.query("SELECT duration_ns FROM steps")} == {1_000_000}
    faster = profile.predict({"gemm": 0.1})
    assert (faster["after_us"], faster["bottleneck"]["kind"]) == (300, "host")


def test_earlier_work_that_the_profile_lacks_is_in_no_step():
    run = Run()
    run.free_at[7] = START + 50_000
    profile = run.steps(lambda run, _: run.operator(device=1000, host=300), STEPS).load()
    assert profile.summary()["step_time"]["max_us"] == 1000
    assert profile.predict({"gemm": 2})["after_us"] == 2000


def test_the_path_and_the_main_thread_agree_on_the_time_outside_operators():
    summary = Run().steps(lambda run, _: run.spend(900, "augment"), 1).load().summary()
    outside = only(summary["critical_path"]["contributors"])
    assert (outside["name"], outside["time_us"]) == (None, summary["host"]["outside_operators_us"])


def test_inferred_steps_are_predicted_too():
    run = Run()
    for _ in range(8):
        run.operator(device=1000)
        run.spend(100, "Optimizer.step#SGD.step")
        run.synchronise()
    check_laws(profile := run.load())
    assert profile.predict({"gemm": 2})["after_us"] == pytest.approx(2022, abs=30)


def test_workers_that_fall_behind_keep_their_pace():
    def work(run, number):
        run.spend(6000, LOADER.replace("SingleProcess", "MultiProcessing"))
        run.spend(4000, "aten::mm", "cpu_op")

    profile = Run().steps(work, 40).load()
    assert profile.predict({"aten::mm": 0.5})["after_us"] == pytest.approx(10_000, rel=0.01)
    assert profile.predict({"aten::mm": 2})["after_us"] == pytest.approx(10_000, rel=0.02)
    assert profile.predict(without="data_loading")["after_us"] == 4000


def test_a_change_is_said_in_words():
    profile = Run().steps(lambda run, _: run.operator(), 2).load()
    assert "Without the operator aten::mm (2 calls" in str(profile.predict({"aten::mm": 0}))
    assert "With the kernel gemm taking 0.5 times as long" in str(profile.predict({"gemm": 0.5}))


def test_wrong_names_and_factors():
    run = Run().steps(healthy, STEPS)
    profile, path = run.load(), run.save()
    with pytest.raises(ValueError, match="the nearest are aten::mm"):
        profile.predict({"aten::mn": 0.5})
    with pytest.raises(ValueError, match="the nearest are data_loading"):
        profile.predict(without=["loading"])
    for factor in -1, float("nan"), float("inf"):
        with pytest.raises(ValueError, match="must be from 0"):
            profile.predict({"gemm": factor})
    assert "gemm" in cli("predict", path, "--scale", "gem=2", status=1).stderr
    assert "NAME=FACTOR" in cli("predict", path, "--scale", "gemm", status=2).stderr
    assert "of which there is none" in cli("predict", path, "--without", "data_loading").stdout
    assert (
        str(profile.predict({"gemm": 2})) == cli("predict", path, "--scale=gemm=2").stdout.strip()
    )


def test_starting_and_stopping_workers_sets_no_pace():
    loader = LOADER.replace("SingleProcess", "MultiProcessing")

    def work(run, number):
        if number % 10 == 0:
            run.spend(1, "aten::random_", "cpu_op")
            run.spend(1, "aten::item", "cpu_op")
        run.spend(50_000 if number % 10 < 2 else 100, loader)
        run.spend(4000, "aten::mm", "cpu_op")
        if number % 10 == 9:
            run.spend(50_000, loader)

    prediction = Run().steps(work, 30).load().predict({"aten::mm": 0.5})
    # Steps 0 and 1 are the warm-up. Later epochs wait again for their second batch.
    assert prediction["before_us"] - prediction["after_us"] == pytest.approx(2000 * 26 / 28, abs=1)


def test_a_module_takes_the_engines_work_for_its_backward_nodes_along():
    class Gate(torch.nn.Module):
        def forward(self, rows):
            return torch.stack([row.sigmoid() for row in rows])

    model = torch.nn.Sequential(torch.nn.Linear(4, 4), Gate())
    profiler = record(lambda: model(torch.ones(50, 4)).sum().backward(), with_stack=True)
    path = profiler.predict({"Gate": 0}, rows=100)["critical_path"]
    names = " ".join(str(each["name"]) for each in path["contributors"] if each["time_us"])
    assert "AddmmBackward" in names and "SigmoidBackward" not in names


def test_a_missing_module_names_the_option_that_records_it():
    assert (
        "--stack" in cli("predict", Run().steps(healthy).save(), "--scale=Gate=0", status=1).stderr
    )
