"""`opscope diff`: what changed, what is noise, and the gate."""

import json
import random
from pathlib import Path

import pytest
import torch

from cluster_jobs import Job
from runs import Run, healthy
from support import cli, load_quietly, only, real_profiles, record


def jittered(seed, extra=0, count=12):
    """Steps of about 10 ms, which vary by some 3%."""
    chance = random.Random(seed)

    def work(run, number):
        run.operator("aten::relu", "elementwise", 100, host=50 + extra, shapes=[[8, 16]])
        healthy(run, device=round(chance.gauss(1000, 30)))
        run.spend(extra)

    return Run().steps(work, count)


def named(rows, name):
    return only(row for row in rows if row["name"] == name)


def test_a_change_is_told_from_noise():
    diff = jittered(1).load().diff(jittered(2, extra=500, count=20).load())
    first = diff["operators"][0]
    assert (first["name"], first["before_us"], first["after_us"]) == ("aten::relu", 50, 550)
    assert (first["verdict"], first["before_count"], first["after_count"]) == ("changed", 1, 1)
    assert (diff["shapes"][0]["name"], diff["shapes"][0]["shapes"]) == ("aten::relu", "[8,16]")
    assert named(diff["operators"], "aten::mm")["verdict"] == "same"
    assert named(diff["kernels"], "gemm")["verdict"] == "noise"
    assert named(diff["measures"], "step_time")["verdict"] == "changed"
    sizes = [abs(row["after_us"] - row["before_us"]) for row in diff["operators"]]
    assert sizes == sorted(sizes, reverse=True)


def test_the_noise_is_the_baselines():
    def lasting(times):
        def work(run, number):
            run.spend(times[number], "work")
            run.spend(1)

        return Run().steps(work, len(times)).load()

    diff = lasting([1000, 1100, 1200, 1300]).diff(lasting([1000, 2100, 2200, 9300]))
    # Its variance is 50000 / 3; there are 3 degrees of freedom, for which tables give 3.182.
    expected = 3.182 * (2 * 50000 / 3 / 4) ** 0.5
    assert named(diff["operators"], "work")["noise_us"] == pytest.approx(expected, rel=0.002)


def test_noise_is_seldom_called_change():
    profiles = [jittered(seed, count=8).load() for seed in range(40)]
    diffs = [
        before.diff(after) for before, after in zip(profiles[::2], profiles[1::2], strict=True)
    ]
    assert sum(diff["measures"][0]["verdict"] == "changed" for diff in diffs) <= 3


@pytest.mark.parametrize(
    ("extra", "limit", "status"), [(500, "5", 1), (500, "15%", 0), (0, "0", 0)]
)
def test_the_gate(extra, limit, status):
    paths = jittered(1).save(), jittered(2, extra).save()
    result = cli("diff", *paths, "--json", "--fail-above", limit, status=status)
    assert json.loads(result.stdout) == dict(load_quietly(paths[0]).diff(load_quietly(paths[1])))
    assert ("above the limit of 5%" in result.stderr) == bool(status)
    cli("diff", *reversed(paths), "--fail-above", limit)


def test_the_gate_cannot_judge_steps_against_none():
    endless = Run()
    for _ in range(200):
        endless.operator()
    result = cli("diff", endless.save(), jittered(1).save(), "--fail-above", 5, status=1)
    assert "Only one profile has steps" in result.stdout and "cannot be judged" in result.stderr


def test_the_median_of_three_steps_is_seldom_called_changed():
    chance = random.Random(0)
    profiles = [
        Run().steps(lambda run, _: run.spend(round(chance.gauss(1e5, 3e3))), 3).load()
        for _ in range(150)
    ]
    verdicts = [
        named(profiles[at].diff(profiles[at - apart])["measures"], "median_step_time")["verdict"]
        for at in range(150)
        for apart in range(1, 11)
    ]
    assert verdicts.count("changed") < 0.07 * len(verdicts)


def test_a_device_is_compared_with_itself():
    def on_two(times):
        run = Run()
        for device, time in enumerate(times):
            run.operator(device=time, stream=device)
            kernel = only(event for event in run.events[-3:] if event["cat"] == "kernel")
            kernel["pid"] = kernel["args"]["device"] = device
        return run.load()

    for before, device, time in ([1000, 900], 1, 900), ([1000, 10], 0, 1000):
        diff = on_two(before).diff(on_two([800, 950]))
        assert (diff["before"]["device"], diff["after"]["device"]) == (device, 1)
        computing = named(diff["measures"], "computing")
        assert (computing["before_us"], computing["after_us"]) == (time, 950)


def test_fewer_calls_are_told_from_faster_ones():
    def calling(count):
        return Run().steps(lambda run, _: [run.operator() for _ in range(count)]).load()

    assert "count 4 -> 3, each 1.00 ms -> 1.00 ms" in str(calling(4).diff(calling(3)))
    assert "count" not in str(calling(4).diff(calling(4)))


def test_by_module():
    def profile_of(batch):
        model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(256, 256))
        record(lambda: model(torch.ones(batch, 256)), with_modules=True).export_chrome_trace(
            "t.json"
        )
        return load_quietly("t.json")

    diff = profile_of(1).diff(profile_of(4096))
    row = named(diff["modules"], "Sequential.1")
    assert row["after_us"] > 0 and row["before_us"] > 0 and row["verdict"] == "untested"
    assert not diff["per_step"] and row["noise_us"] is None


def test_nothing_in_common():
    other = Run().steps(lambda run, _: run.operator("aten::sort", "radix")).save()
    paths = jittered(1).save(), other
    assert "These profiles have nothing in common" in cli("diff", *paths).stdout
    assert "nothing in common" in cli("diff", *paths, "--fail-above", 50, status=1).stderr
    diff = load_quietly(paths[0]).diff(load_quietly(paths[1]))
    assert diff["nothing_in_common"]
    assert {row["verdict"] for row in diff["operators"]} == {"added", "removed"}
    assert load_quietly(other).diff(record(lambda: None)._results())["nothing_in_common"]


def test_only_profiles_are_compared():
    with pytest.raises(TypeError, match=r"opscope\.load"):
        jittered(1).load().diff("trace.json")


def test_the_change_in_kernel_time_is_accounted_for():
    folder = real_profiles("nsys/two-gpus")
    before, after = (
        load_quietly(folder / f"mfu_2gpu_{side}.sqlite") for side in ("before", "after")
    )
    diff = before.diff(after)
    total = named(diff["measures"], "kernel_time")
    assert (total["before_us"], total["after_us"]) == (535_200.650, 488_835.406)
    assert sum(row["change_us"] for row in diff["kernels"]) == pytest.approx(total["change_us"])
    assert sum(row["before_count"] for row in diff["kernels"]) == 4010
    assert sum(row["after_count"] for row in diff["kernels"]) == 3587
    assert "flash_fwd_kernel" in diff["kernels"][0]["name"]


def test_a_gpu_against_an_npu():
    gpu = load_quietly(real_profiles("kineto/format-2021/num_workers_4.json.gz"))
    diff = gpu.diff(load_quietly(real_profiles("ascend/text-level1/rank0_ascend_pt")))
    assert (diff["before"]["platform"], diff["after"]["platform"]) == ("cuda", "npu")
    assert diff["per_step"] and not diff["nothing_in_common"]
    for table, name in ("device_operators", "aten::conv2d"), ("kernel_classes", "convolution"):
        row = named(diff[table], name)
        assert row["before_us"] > 0 and row["after_us"] > 0


def test_the_median_of_a_few_steps_is_hardly_noisier_than_their_mean():
    before, after = (
        Run().steps(lambda run, at, times=times: run.spend(1000 * times[at], "work")).load()
        for times in ([188, 175, 180, 175, 182, 166], [182, 126, 127, 123, 163, 124])
    )
    mean, median = before.diff(after)["measures"][:2]
    assert (mean["verdict"], median["verdict"]) == ("changed", "changed")
    assert median["noise_us"] == pytest.approx(1.2533 * mean["noise_us"], rel=1e-3)


def test_options_that_only_one_side_has_are_named():
    choices = {}, {"with_stack": True}, {"record_shapes": True}
    profilers = [record(lambda: torch.ones(1), **options) for options in choices]
    plain, stacks, shapes = (load_quietly(each.capture_path) for each in profilers)
    assert not plain.diff(plain)["unlike_options"] and not stacks.diff(stacks)["unlike_options"]
    assert "Only the later profile was recorded with Python stacks, so" in str(plain.diff(stacks))
    assert stacks.diff(shapes)["unlike_options"].startswith(
        "Only the earlier profile was recorded with Python stacks, and only the later one"
    )


def test_the_report_compares_the_same_rank_of_two_folders():
    slow, fast = Job(delays={(2, "data_loading"): 3000}).write("slow"), Job().write("fast")
    said = cli("report", fast, "--before", slow, "-o", "jobs.html").stdout
    assert said.startswith("This compares rank 2 of both jobs")
    cli("report", "fast/rank2.json", "--before", "slow/rank2.json", "-o", "ranks.html")
    assert Path("jobs.html").read_text() == Path("ranks.html").read_text()


def test_folders_of_ranks_are_compared_by_the_rank_that_was_slow():
    slow, fast = Job(delays={(2, "data_loading"): 3000}).write("slow"), Job().write("fast")
    assert cli("diff", slow, fast).stdout.startswith("This compares rank 2 of both jobs, as")
    diff = json.loads(cli("diff", slow, fast, "--json", "--fail-above", 5).stdout)
    assert (diff["before"]["name"], diff["after"]["name"]) == ("slow/rank2.json", "fast/rank2.json")
    assert named(diff["measures"], "host_data_loading")["change_us"] == -3000
    worse = cli("diff", fast, slow, "--fail-above", 5, status=1)
    assert (
        worse.stdout.startswith("This compares rank 0 of both jobs.") and "slower" in worse.stderr
    )
    part = Job().write("part", only=[0, 1, 3])
    assert "part has no rank 2" in cli("diff", slow, part, status=1).stderr
    assert "ranks is missing" in cli("diff", fast, part, "--fail-above", 5, status=1).stderr
