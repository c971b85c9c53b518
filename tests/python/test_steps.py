"""Inferred steps, warm-up, outliers, phases, and the choice of steps."""

import contextlib
import copy
import json
import sqlite3
import threading
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import opscope
from cluster_jobs import Job, verdict
from runs import LOADER, START, Run
from support import cli, load_quietly, only, real_profiles
from test_report import data_of


class Net(nn.Module):
    def __init__(self, depth=3, reentrant=None):
        super().__init__()
        block = lambda: nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 8), nn.Tanh())  # noqa: E731
        self.layers = nn.ModuleList(block() for _ in range(depth))
        self.head, self.reentrant = nn.Linear(8, 2), reentrant

    def forward(self, x):
        for layer in self.layers:
            is_plain = self.reentrant is None
            x = layer(x) if is_plain else checkpoint(layer, x, use_reentrant=self.reentrant)
        return self.head(x)


def profile_of(work, **options):
    with opscope.profile(**options) as profiler:
        work()
    return opscope.load(profiler.capture_path)


def rows(profile, sql):
    return [tuple(row) for row in profile.query(sql)]


def source_and_count(profile):
    time = profile.summary()["step_time"]
    return time and (time["source"], time["all_steps"])


def train(steps=5, accumulated=1, closure=False, **options):
    net = Net(**options)
    optimizer = torch.optim.Adam(net.parameters())
    batches = iter(DataLoader(torch.ones(steps * accumulated, 8)))

    def passes():
        for _ in range(accumulated):
            net(next(batches).requires_grad_()).sum().backward()

    for _ in range(steps):
        optimizer.step(passes if closure else passes())
        optimizer.zero_grad()


def gan(critics):
    maker, critic = nn.Linear(8, 8), Net()
    for_maker, for_critic = (torch.optim.Adam(net.parameters()) for net in (maker, critic))
    for _ in range(5):
        for _ in range(critics):
            critic(maker(torch.randn(8)).detach()).sum().backward()
            for_critic.step()
        critic(maker(torch.randn(8))).sum().backward()
        for_maker.step()


def two_optimizers():
    net = Net()
    optimizers = [torch.optim.SGD(part.parameters()) for part in (net.layers, net.head)]
    for _ in range(5):
        net(torch.ones(8)).sum().backward()
        for optimizer in optimizers:
            optimizer.step()


def infer(inputs=None, around=torch.no_grad):
    net = Net()
    for x in inputs or [torch.ones(8)] * 5:
        with around():
            net(x)


@pytest.mark.parametrize(
    ("work", "options", "source"),
    [
        (train, {}, "optimizer"),
        (lambda: train(accumulated=3), {}, "optimizer"),
        (lambda: train(closure=True), {}, "optimizer"),
        (lambda: gan(1), {}, "optimizer"),
        (lambda: gan(3), {}, "optimizer"),
        (two_optimizers, {}, "optimizer"),
        (lambda: infer(DataLoader(torch.ones(5, 8))), {}, "data_loader"),
        (infer, {"with_stack": True}, "module"),
        (lambda: infer(around=lambda: opscope.record_function("request")), {}, "range"),
        (infer, {}, "operators"),
    ],
)
def test_steps_are_those_that_the_job_counts(work, options, source):
    profile = profile_of(work, **options)
    assert source_and_count(profile) == (source, 5)
    calls = rows(
        profile, "SELECT step, COUNT(*) FROM operators WHERE name = 'aten::linear' GROUP BY step"
    )
    assert calls == [(step, calls[0][1]) for step in range(5)]
    assert rows(profile, "SELECT DISTINCT step FROM operators WHERE name = 'aten::uniform_'") == [
        (None,)
    ]


@pytest.mark.parametrize("options", [{}, {"with_modules": True}, {"with_stack": True}])
def test_the_layers_of_one_call_are_no_steps(options):
    assert source_and_count(profile_of(lambda: Net(8)(torch.ones(8)), **options)) is None


def stack(width=1):
    return nn.Sequential(*(each for _ in range(6) for each in (*layers(width), nn.ReLU())))


def layers(count):
    return [nn.Linear(8, 8) for _ in range(count)]


def test_one_pass_through_equal_layers_is_no_loop():
    thin, wide, x = stack(), stack(2), torch.ones(8)
    for work in lambda: thin(x), lambda: wide(x).sum().backward(), lambda: stack(2)(x):
        assert source_and_count(profile_of(work)) is None


class Block(nn.Module):
    def __init__(self, attends):
        super().__init__()
        self.attends, self.norm, self.parts = attends, nn.RMSNorm(8), nn.ModuleList(layers(5))

    def forward(self, x):
        query, key, gate, up, down = self.parts
        if self.attends:
            x = x + (query(x) @ key(x).T).softmax(-1) @ x
        inner = self.norm(x)
        return x + down(nn.functional.silu(gate(inner)) * up(inner))


def products():
    x = torch.randn(8, 8)
    for weight in [torch.randn(8, 8) for _ in range(6)]:
        x = (x @ weight).relu()


def test_equal_blocks_are_no_loop_however_their_weights_were_made():
    def copies():
        block = Block(False)
        return nn.Sequential(*(copy.deepcopy(block) for _ in range(6)))

    x, models = torch.ones(2, 8), [stack(2), copies()]
    models.append(nn.Sequential(*(Block(True) for _ in range(6))))
    for work in products, lambda: copies()(x), *(lambda each=each: each(x) for each in models):
        assert source_and_count(profile_of(work)) is None


def test_a_loop_has_steps_although_its_weights_were_made_earlier():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8)), torch.ones(8, 8)
    for turn in lambda: model(x), lambda: (x @ x).relu():
        profile = profile_of(lambda turn=turn: [turn() for _ in range(6)])
        assert source_and_count(profile) == ("operators", 6)


@pytest.mark.parametrize("width", [1, 2])
def test_a_loop_over_the_same_weights_has_steps(width):
    def work():
        model, x = nn.Sequential(*layers(width), nn.ReLU()), torch.ones(8)
        for _ in range(6):
            model(x)

    assert source_and_count(profile_of(work)) == ("operators", 6)


def test_the_report_of_ranks_covers_the_chosen_steps():
    def ranks(folder, *options):
        cli("report", folder, "-o", "page.html", *options)
        return data_of(Path("page.html").read_text())["cluster"]

    delays = {(2, "computing"): 4000}
    whole = Job(steps=range(1, 13), delays=delays, delayed_steps=range(7, 13), noise=0).write()
    assert verdict(ranks(whole, "--steps", "1-6")) == []
    chosen = ranks(whole, "--steps", "7-")
    assert verdict(chosen) == [(2, "computing")]
    alone = ranks(Job(steps=range(7, 13), delays=delays, noise=0).write("alone"))
    for result in chosen, alone:
        for rank in result["ranks"]:
            del rank["path"]
    for key in "ranks", "slow_ranks", "groups":
        assert chosen[key] == alone[key]
    refusal = cli("report", whole, "--steps", "20", "-o", "page.html", status=1).stderr
    assert "it has 1 to 12" in refusal


def test_each_request_on_a_thread_of_its_own():
    def serve():
        net, release = Net(), threading.Event()
        for _ in range(5):  # The threads stay, so that no two have the same id.
            done = threading.Event()
            work = lambda done=done: (net(torch.ones(8)), done.set(), release.wait())  # noqa: E731
            threading.Thread(target=work).start()
            done.wait()
        release.set()

    profile = profile_of(serve)
    summary = profile.summary(steps=(0, 4))
    for step in summary["steps"]:
        assert only(each for each in step["phases"] if each["name"] == "forward")["host_us"] > 0
    sql = "SELECT SUM(self_ns) / 1000.0 FROM operators WHERE step >= 0"
    assert summary["host"]["operators_us"] == pytest.approx(only(rows(profile, sql))[0])
    assert "aten::linear" in str(profile.summary(steps=3)["critical_path"])
    halved, steady = profile.predict({"aten::linear": 0.5}), profile.summary()["steps"]
    sql = "SELECT SUM(duration_ns) / 2000.0 FROM operators WHERE name = 'aten::linear' AND step >= "
    (saving,) = only(rows(profile, sql + str(steady[0]["step"])))
    assert halved["before_us"] - halved["after_us"] == pytest.approx(saving / len(steady), rel=0.01)


@pytest.mark.parametrize("name", ["request", None])
def test_the_time_between_a_models_calls_is_not_forward(name):
    run = Run()
    for _ in range(5):
        with run.region(name) if name else contextlib.nullcontext():
            for operator in "aten::linear", "aten::relu", "aten::linear":
                run.operator(operator, host=100)
        run.spend(5000, "Python GC", "python_function")
    for step in run.load().summary()["steps"]:
        forward = only(each["host_us"] for each in step["phases"] if each["name"] == "forward")
        assert 300 <= forward < 400


def test_a_short_hold_up_does_not_end_the_last_step():
    run = Run()
    for step in range(4):
        run.spend(50, LOADER)
        run.spend(20_000 * (step == 3), "Python GC", "python_function")
        run.operator("aten::linear", device=10)
    sql = "SELECT step FROM operators WHERE name = 'aten::linear' ORDER BY start_ns"
    assert rows(run.load(), sql) == [(0,), (1,), (2,), (3,)]


def update(run, forward=1000, wait=0):
    run.spend(50 + wait, LOADER)
    run.operator("aten::to", "copy", 30, category="gpu_memcpy")
    run.operator("aten::linear", device=forward)
    run.operator("aten::relu", device=100)
    with run.range("autograd::engine::evaluate_function: MmBackward0"):
        run.operator(device=2000)
    run.operator("aten::norm", device=7)
    run.synchronise()
    with run.region("Optimizer.step#SGD.step"):
        run.operator("aten::add_", device=300)
        run.synchronise()


def job(odd=lambda step: {}, start_up=10):
    run = Run()
    run.operator("aten::uniform_", "initialise", device=start_up)
    run.synchronise()
    run.spend(90_000, "Python GC", "python_function")
    for step in range(8):
        update(run, **odd(step))
    return run


def test_start_up_and_warm_up_make_no_finding_and_no_total():
    summary = job(lambda step: {"wait": 50_000 * (step == 0)}).load().summary()
    time = summary["step_time"]
    assert (time["warm_up_steps"], time["count"], time["outliers"]) == ([0], 7, [])
    assert time["start_up_us"] == pytest.approx(90_000, rel=0.01)
    assert {"data_loading", "garbage_collection"}.isdisjoint(
        finding["rule"] for finding in summary["findings"]
    )
    counts = {row["name"]: row["count"] for row in summary["operators"] + summary["kernels"]}
    assert counts["aten::linear"] == 7 and {"aten::uniform_", "initialise"}.isdisjoint(counts)
    assert "inferred from the optimizer" in str(summary) and "warm-up in step 0" in str(summary)


def test_steps_that_leave_out_most_of_the_device_are_not_taken():
    assert source_and_count(job(start_up=100_000).load()) is None


def test_kernels_and_launches_alone_give_no_steps():
    run = Run()
    for _ in range(10):
        for kernel in "abcd":
            run.launch(kernel, 100)
    assert source_and_count(run.load()) is None


def test_an_outlier_says_what_differed():
    odd = {3: {"wait": 20_000}, 6: {"forward": 9000}}
    summary = job(lambda step: odd.get(step, {})).load().summary()
    evidence = {each["step"]: each["evidence"] for each in summary["step_time"]["outliers"]}
    assert list(evidence) == [3, 6]
    assert evidence[3] == "20.0 ms more in data loading"
    assert "8.00 ms more on the device in gemm" in evidence[6]


def test_an_outlier_names_the_python_function_that_took_longer():
    def work(run, step):
        run.operator()
        run.spend(100 + 50_000 * (step == 3), "train.py(7): save", "python_function")

    (outlier,) = Run().steps(work).load().summary()["step_time"]["outliers"]
    assert "50.0 ms more in train.py(7): save" in outlier["evidence"]


def test_phases_on_the_device():
    profile = job().load()
    phases = profile.summary()["phases"]
    expected = {"data": 30, "forward": 1100, "backward": 2000, "optimizer": 300, "other": 7}
    assert {row["name"]: row["device_us"] / 8 for row in phases} == expected | {"recompute": 0}
    assert sum(row["host_us"] for row in phases) == pytest.approx(
        profile.summary()["host"]["duration_us"], rel=0.01
    )
    sql = "SELECT phase, SUM(duration_ns) / 8000 FROM kernels WHERE step >= 0 GROUP BY phase"
    assert dict(rows(profile, sql)) == expected
    changes = profile.diff(job(lambda _: {"forward": 1500}).load())["phases"]
    on_device = {row["name"]: row["change_us"] for row in changes if row["part"] == "device"}
    assert on_device == dict.fromkeys(expected, 0) | {"forward": 500}


@pytest.mark.parametrize("options", [{"reentrant": True}, {"reentrant": False}, {"closure": True}])
def test_phases_of_operators(options):
    profile = profile_of(lambda: train(**options))
    sql = "SELECT phase, COUNT(*) / 5 FROM operators WHERE name = '{}' GROUP BY phase"
    again = {"recompute": 3} if "reentrant" in options else {}
    assert dict(rows(profile, sql.format("aten::linear"))) == {"forward": 4} | again
    assert dict(rows(profile, sql.format("aten::tanh_backward"))) == {"backward": 3}
    assert dict(rows(profile, sql.format("aten::addcdiv_"))) == {"optimizer": 14}
    assert dict(rows(profile, sql.format("aten::stack"))) == {"data": 1}


def test_a_gradient_penalty_is_not_recomputed():
    def penalise():
        x = torch.ones(8, requires_grad=True)
        (slope,) = torch.autograd.grad(Net()(x).sum(), x, create_graph=True)
        slope.square().sum().backward()

    assert ("recompute",) not in rows(profile_of(penalise), "SELECT DISTINCT phase FROM operators")


def test_inferred_steps_stay_out_of_traces_events_and_the_vendors_folder():
    path = job().save()
    assert {event.step for event in load_quietly(path).events()} == {None}
    cli("export", path, "-o", "out.json")
    assert "ProfilerStep" not in Path("out.json").read_text()
    assert source_and_count(load_quietly("out.json")) == ("optimizer", 8)
    cli("analyse", path, "-o", "tables")
    assert "Step Id" not in only(Path("tables").rglob("kernel_details.csv")).read_text()
    assert len(only(Path("tables").rglob("step_trace_time.csv")).read_text().splitlines()) == 2
    database = sqlite3.connect(only(Path("tables").rglob("analysis.db")))
    assert database.execute("SELECT step FROM StepTraceTime").fetchall() == [(None,)]


def test_choosing_steps():
    path = job(lambda step: {"forward": 1000 + 100 * step}).save()
    summary = json.loads(cli("summary", path, "--steps", "2-4", "--json").stdout)
    assert [step["step"] for step in summary["steps"]] == [2, 3, 4]
    by_name = {row["name"]: row["device_us"] for row in summary["device_operators"]}
    assert by_name["aten::linear"] == 1200 + 1300 + 1400
    profile = load_quietly(path)
    assert profile.summary(steps=(2, 4))["phases"] == summary["phases"]
    assert profile.diff(profile, steps=5)["before"]["steps"] == 1
    assert "3 steps" in cli("diff", path, path, "--steps", "5-").stdout
    cli("report", path, "--steps", "2-4", "-o", "page.html")
    for page in Path("page.html").read_text(), profile.report(steps=(2, 4)).html:
        assert (
            '"step_time":{"count":3' in page and "aten::uniform_" not in page.split('"flames"')[1]
        )
    assert "it has 0 to 7" in cli("summary", path, "--steps", "9-12", status=1).stderr
    assert "no steps" in cli("summary", Run().save(), "--steps", "1", status=1).stderr
    with pytest.raises(ValueError, match="the first and the last"):
        profile.summary(steps=(4, 2))


def test_the_tree_of_modules_adds_up_their_operators():
    profile = profile_of(train, with_modules=True)
    summary = profile.summary(steps=(0, 4))
    groups = {(row["name"], row["class"]): row for row in summary["module_groups"]}
    classes = {row["name"]: row for row in summary["module_classes"]}
    sql = "SELECT SUM(self_ns) / 1000.0 FROM operators WHERE phase = '{}' AND {}"
    for row, instances, condition in [
        (groups["Net", "Net"], 1, "module IS NOT NULL"),
        (groups["Net.layers.*", "Sequential"], 3, "module LIKE 'Net.layers.%'"),
        (groups["Net.layers.*.*", "Linear"], 3, "module LIKE 'Net.layers._.1'"),
        (classes["Linear"], 4, "module_class = 'Linear'"),
    ]:
        assert row["instances"] == instances
        for phase in "forward", "backward":
            (expected,) = only(rows(profile, sql.format(phase, condition)))
            assert row[f"{phase}_host_us"] == pytest.approx(expected)
    names = [row["name"] for row in summary["module_tree"]]
    assert all(
        row["parent"] in [None, *names[:at]] for at, row in enumerate(summary["module_tree"])
    )
    assert rows(profile, "SELECT parent, pattern FROM modules WHERE name = 'Net.layers.2'") == [
        ("Net.layers", "Net.layers.*")
    ]
    assert "* (Sequential)" in str(profile.summary(full=True))


def test_modules_and_ranges_of_a_trace_in_the_diff():
    def save(inner):
        def work(run, _):
            with run.region("mine"), run.range("nn.Module: Model_0", "python_function"):
                for layer in range(2):
                    block = run.range(f"nn.Module: Block_{layer}", "python_function")
                    with run.region("mine"), block:
                        run.operator(device=inner, host=inner)
                run.operator(device=50, host=50)
            run.synchronise()

        return Run().steps(work).load()

    before, after = save(100), save(300)
    mine = {"name": "mine", "count": 18, "host_us": 1500, "device_us": 1500}
    assert before.summary()["ranges"] == [mine]
    assert rows(before, "SELECT count, device_ns FROM ranges") == [(18, 1_500_000)]
    tree = [(row["name"], row["forward_device_us"]) for row in before.summary()["module_groups"]]
    assert tree == [("Model", 1500), ("Model.Block", 1200)]
    diff = before.diff(after)
    assert [(row["name"], row["change_us"]) for row in diff["module_classes"]] == [
        ("Block", 400),
        ("Model", 400),
    ]
    assert only(diff["host_ranges"])["change_us"] == 400
    assert "forward, device: Model.Block" in str(diff)


@pytest.mark.parametrize(
    ("last", "count"),
    [(["aten::ones", "aten::mm"], 2), (["aten::ones"], 1), (["aten::mm"], 1), ([], 1)],
)
def test_a_fast_last_step_is_finished_if_it_does_the_work_of_the_one_before(last, count):
    def work(run, number):
        run.spend(10)
        for name in last if number else ["aten::ones", "aten::empty", "aten::mm"]:
            run.spend(20 if number else 1000, name, "cpu_op")

    time = Run().steps(work, 2).load().summary()["step_time"]
    assert (time["count"], time["omits_unfinished_step"]) == (count, count == 1)


def test_a_long_download_beside_the_steps_ends_none_of_them():
    def work(run, number):
        if number == 1:
            run.launch("Memcpy DtoH", 25_000, 9, "cudaMemcpyAsync", "gpu_memcpy")
        run.operator(device=10_000)
        run.spend(10_100)

    summary = Run().steps(work, 5).load().summary()
    assert summary["step_time"]["max_us"] < 10_200


def test_the_device_work_of_the_last_step_is_not_after_the_steps():
    run = Run()
    for _ in range(8):
        run.operator(device=1000)
        run.spend(100, "Optimizer.step#SGD.step")
    assert run.load().summary()["step_time"]["after_steps_us"] == 0


@pytest.mark.parametrize(("interval", "count"), [(3000, 8), (700, None)])
def test_requests_that_share_the_device_are_no_steps(interval, count):
    run = Run()
    for number in range(8):
        first, run.now = len(run.events), START + number * interval
        with run.region("serve"):
            run.operator(device=600)
            run.spend(2500)
        for event in run.events[first:]:
            event["tid"] += number * (event["cat"] != "kernel")
    steps = run.load().summary()["step_time"]
    assert (steps and steps["count"]) == count


@pytest.mark.parametrize(("name", "count"), [("predict", 8), ("computing attention scores", None)])
def test_a_range_around_a_part_of_the_model_is_no_step(name, count):
    run = Run()
    for _ in range(8):
        with run.region(name):
            run.launch("gemm", 600)
            run.spend(1000)
    steps = run.load().summary()["step_time"]
    assert (steps and steps["count"]) == count


def test_real_ascend_steps_with_few_calls_or_a_slow_first_copy():
    level0 = load_quietly(real_profiles("ascend/text-level0/rank1_ascend_pt")).summary()
    assert level0["critical_path"]["communication_us"] > 60_000
    step = only(load_quietly(real_profiles("ascend/db-level1/rank1_ascend_pt")).summary()["steps"])
    assert step["duration_us"] == step["host_duration_us"]


def test_real_steps_as_the_device_saw_them():
    summary = load_quietly(real_profiles("kineto/host-ahead/trace.json.gz")).summary()
    device = only(summary["devices"])
    figures = [summary["step_time"]["mean_us"], device["computing_us"] / 3]
    assert figures == pytest.approx([19_000, 6400], rel=0.01)
    assert device["exposed_communication_us"] / 3 == pytest.approx(11_800, rel=0.01)
    path = load_quietly(real_profiles("kineto/h100/facebook/trace.json.gz")).summary()[
        "critical_path"
    ]
    assert path["computing_us"] == pytest.approx(152_000, rel=0.01)


def test_steps_with_most_of_the_work_are_no_warm_up():
    summary = load_quietly(real_profiles("nsys/manual-nvtx/result.sqlite")).summary()
    backward = only(row for row in summary["operators"] if row["name"] == "Backward")
    assert summary["step_time"]["count"] == 15
    assert backward["device_total_us"] == pytest.approx(761_000, rel=0.01)
    phase = only(row for row in summary["phases"] if row["name"] == "backward")
    assert phase["device_us"] == pytest.approx(761_000, rel=0.01)
