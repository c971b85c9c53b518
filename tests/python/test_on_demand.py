"""Captures on demand: profiler_config.json, PROF_CONFIG_PATH and opscope trigger."""

import json
import os
import re
import stat
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import opscope
from forked import run_forked
from opscope._record import watcher
from opscope._steps import control, on_demand
from opscope.npu import dynamic_profile
from simulation import kernels_of, on_simulated, tensor_on
from support import PROGRAM, cli, counts, named, negate, only, read_json, steps_of

CONFIG = Path("watched/profiler_config.json")


def steps_in(folder):
    return steps_of(opscope.load(folder))


def captures(folder="."):
    return sorted(Path(folder).glob("*_ascend_pt"))


def step(times):
    for _ in range(times):
        negate()
        dynamic_profile.step()


@pytest.fixture
def look(monkeypatch):
    """Starts watching, and returns what the watching thread would call from time to time."""
    monkeypatch.setattr(watcher, "POLL_SECONDS", 3600)
    dynamic_profile.init("watched")
    yield dynamic_profile._captures.poll
    dynamic_profile._close()


def save(**changes):
    draft = Path("draft")
    draft.write_text(json.dumps({"activities": ["cpu"]} | changes, indent=4))
    draft.chmod(0o600)
    draft.replace(CONFIG)


def said(action, times=1):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(times):
            action()
    return [str(warning.message) for warning in caught]


def test_the_template_is_private_and_starts_nothing(look):
    assert stat.S_IMODE(CONFIG.stat().st_mode) == 0o600
    assert stat.S_IMODE(CONFIG.parent.stat().st_mode) == 0o700
    assert os.listdir("watched") == [CONFIG.name]
    look()
    assert not said(lambda: step(3))
    CONFIG.write_text(CONFIG.read_text() + "\n")
    assert not said(look)
    assert "capture from 0 is dropped" in only(said(lambda: step(3)))
    assert not captures()


def test_the_steps_and_options_that_are_asked_for(look):
    experimental = {"profiler_level": "Level1", "aic_metrics": "PipeUtilization", "mstx": True}
    options = {"analyse": True, "record_shapes": True, "metadata": {"job": {"size": 7}}}
    save(start_step=3, warmup=1, active=2, experimental_config=experimental, **options)
    look()
    step(10)
    capture = only(captures())
    assert steps_in(capture) == [4, 5]
    assert stat.S_IMODE(capture.stat().st_mode) == 0o700
    assert [event.input_shapes for event in named(opscope.load(capture), "aten::neg")] == [
        [[2]]
    ] * 2
    assert read_json(capture / "profiler_metadata.json")["job"] == {"size": 7}
    assert "ACL_AICORE_PIPE_UTILIZATION" in only(capture.glob("profiler_info*")).read_text()
    timeline = read_json(capture / "ASCEND_PROFILER_OUTPUT/trace_view.json")
    marks = [event["name"] for event in timeline if event["name"].startswith("step ")]
    assert marks == ["step 4", "step 5"]


def test_saves_within_one_second_each_count(look):
    for _ in range(3):
        save(start_step=-1, prof_dir="out")
        look()
        look()
        step(2)
    assert [steps_in(capture) for capture in captures("out")] == [[1], [3], [5]]


def test_a_config_waits_for_the_running_capture_and_replaces_a_waiting_one(look):
    save(start_step=-1, active=3)
    look()
    step(1)
    save(start_step=8)
    look()
    save(start_step=-1)
    look()
    step(10)
    assert [steps_in(capture) for capture in captures()] == [[1, 2, 3], [4]]


def test_the_rank_filter(look, monkeypatch):
    monkeypatch.setenv("RANK", "2")
    for ranks in ([0, 1], [2]):
        save(start_step=-1, is_rank=True, rank_list=ranks, analyse=True)
        look()
        step(2)
    assert steps_in(only(captures())) == [3]
    assert not (captures()[0] / "ASCEND_PROFILER_OUTPUT").exists()


def test_start_and_set_state(look):
    dynamic_profile.set_state({"cur_step": 100})
    assert "integer from 0" in only(said(lambda: dynamic_profile.set_state({"cur_step": -1})))
    assert "called before" in only(said(lambda: dynamic_profile.init("other")))
    save(start_step=5, active=2, is_rank=True, rank_list=[9])
    assert "is not a file" in only(said(lambda: dynamic_profile.start("missing.json")))
    assert "is running" in only(said(dynamic_profile.start))
    step(3)
    assert steps_in(only(captures())) == [100, 101]


@pytest.mark.parametrize("start_step", [-1, 2, None])
def test_a_capture_that_is_due_inside_a_profile_follows_it(look, start_step):
    save(start_step=start_step or 0, active=2)
    with opscope.profile() as outer:
        ask_for_it = look if start_step else dynamic_profile.start
        assert "waits for" in only(said(lambda: (ask_for_it(), step(3))))
    assert counts(outer)["aten::neg"] == 3
    assert not captures()
    said(lambda: step(5))
    assert steps_in(only(captures())) == [4, 5]


@pytest.mark.parametrize("is_step_first", [False, True])
def test_explicit_steps_take_over_from_the_optimizer(look, is_step_first):
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
    dynamic_profile._follow_optimizer()
    calls = [optimizer.step, dynamic_profile.step]
    try:
        for call in (calls[::-1] if is_step_first else calls) * 3:
            call()
    finally:
        opscope._steps.optimizer.ignore(dynamic_profile._step_with_optimizer)
    assert dynamic_profile._captures.step_number == 3


def test_a_capture_ends_with_the_job(look):
    save(start_step=-1, active=5)
    look()
    step(2)
    assert "3 steps early" in only(said(dynamic_profile._close))
    assert steps_in(only(captures())) == [1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n"active": 2,\n"start_st', "line 3: it ends too early"),
        (b"", "line 1: it ends too early"),
        (b'{\n"active": 2\n"warmup": 1}', "line 3: Expecting ',' delimiter"),
        (b'{\n"analyse": True}', "line 2: Expecting value"),
        (b'{\n\n"prof_dir": "caf\xe9"}', "line 3: it is not in UTF-8"),
        (b"[]", "line 1: it is not a JSON object"),
        (b"[" * 100_000, "nested too deeply"),
        (b" " * 2_000_000, "over 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_config_is_reported_once(look, content, message):
    CONFIG.write_bytes(content)
    assert not said(look), "it may still be being saved"
    report = only(said(look, 5))
    assert message in report
    assert str(CONFIG) in report
    step(2)
    save(start_step=-1)
    look()
    step(2)
    assert steps_in(only(captures())) == [3]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_from_windows(look, encoding):
    CONFIG.write_bytes('{\r\n"start_step": -1, "prof_dir": "é"}\r\n'.encode(encoding))
    look()
    said(lambda: step(2))
    assert steps_in(only(captures("é"))) == [1]


def test_wrong_values_are_reported_with_their_lines_and_replaced(look):
    save(activities=["CPU", 7], start_step=-1, active="2", with_stak=True, prof_dir="s3://bucket")
    reports = said(look, 3)
    assert [re.search(r"line (\d+)", report)[1] for report in reports] == ["2", "7", "8", "9"]
    step(3)
    assert steps_in(only(captures())) == [1]
    Path("file").touch()
    save(start_step=-1, prof_dir="file/out")
    look()
    assert "choose another folder" in only(said(lambda: step(3)))


def test_a_config_that_others_can_write_is_refused(look, monkeypatch):
    for mode in (0o620, 0o602):
        save(start_step=-1)
        CONFIG.chmod(mode)
        assert "other users can write it" in only(said(look, 4))
        assert "other users can write it" in only(said(dynamic_profile.start))
    save(start_step=-1)
    with monkeypatch.context() as patch:
        if os.geteuid() == 0:
            os.chown(CONFIG, 12345, -1)
        else:
            patch.setattr(os, "geteuid", lambda: 12345)
        assert "belongs to another user" in only(said(look, 4))
    CONFIG.unlink()
    os.mkfifo(CONFIG, 0o600)
    assert "not a regular file" in only(said(look, 4))
    step(2)
    assert not captures()


def ask(*options, status=0):
    result = cli("trigger", "out", "--steps", "2", "--timeout", "120s", *options, status=status)
    return result.stdout + result.stderr


def test_a_flight_recorder_answers_triggers(monkeypatch):
    monkeypatch.setattr(watcher, "POLL_SECONDS", 0.01)
    with opscope.flight_recorder("out", light=True, slow_floor=600) as recorder:
        recorder.step()
        assert "it is at step 1, and step 2 is the next" in ask("--start", "0", status=1)
        answer = ask("--start", "3", "--shapes")
        assert answer == f"Steps 3 to 4 will be recorded into {recorder.dir}\n"
        assert {stat.S_IMODE(path.stat().st_mode) for path in Path("out").glob("*.json")} == {0o600}
        recorder.wait_for_saves()
        for _ in range(6):
            negate()
            recorder.step()
        assert steps_in(recorder.dump()) == list(range(8))
    capture = only(captures("out"))
    assert steps_in(capture) == [3, 4]
    assert [event.input_shapes for event in named(opscope.load(capture), "aten::neg")] == [
        [[2]]
    ] * 2


@pytest.mark.filterwarnings("ignore::opscope.OpscopeWarning")
def test_a_trigger_during_a_profile_is_served_after_it(monkeypatch):
    monkeypatch.setattr(watcher, "POLL_SECONDS", 0.01)
    with opscope.flight_recorder("out", slow_floor=600) as recorder:
        recorder.step()
        with opscope.profile():
            for start in "24":
                assert "Another profiler is recording" in ask("--start", start)
                recorder.wait_for_saves()
            for _ in range(4):
                recorder.step()
        for _ in range(6):
            recorder.step()
    assert [steps_in(capture) for capture in captures("out")] == [[6, 7], [8, 9]]


@on_simulated("cupti", "torch_npu", "mspti")
def test_a_triggered_capture_has_the_device(platform):
    watcher.POLL_SECONDS, watcher.is_single_threaded = 0.01, lambda: False
    tensor = tensor_on(platform)
    with opscope.flight_recorder("out", light=True, slow_floor=600) as recorder:
        recorder.step()
        ask("--start", "2")
        recorder.wait_for_saves()
        for _ in range(4):
            tensor.neg()
            recorder.step()
    kernels = kernels_of(opscope.load(only(captures("out"))))
    assert [operator for _, operator in kernels] == ["aten::neg"] * 2


def answer_a_trigger(monkeypatch, first_step, moments):
    """A job steps and looks at each moment, and at the last it finds the request."""
    job = on_demand.OnDemand(Path.cwd(), follows_config=False)
    job.step_number = first_step
    with monkeypatch.context() as patch:
        patch.setattr(on_demand, "_taken_triggers", {})
        for moment in moments:
            patch.setattr(on_demand, "time", SimpleNamespace(monotonic=lambda now=moment: now))
            job.step()
            job.poll()
        job._take_trigger(control.Document(Path("request"), "", {"id": "1", "start_step": -1}))
    return only(job._queue).start_step


def test_lone_jobs_in_one_folder_choose_their_own_steps(monkeypatch):
    for first_step, host, process in ((0, "a", 1), (1000, "a", 2), (2000, "b", 2)):
        with monkeypatch.context() as patch:
            patch.setattr("socket.gethostname", lambda name=host: name)
            patch.setattr(os, "getpid", lambda number=process: number)
            assert answer_a_trigger(patch, first_step, [0, 1]) == first_step + 4


def test_looks_in_quick_succession_do_not_set_the_pace(monkeypatch):
    assert answer_a_trigger(monkeypatch, 0, [0, 1, 1.001, 2]) == 6


def test_a_trigger_that_nobody_answers():
    assert "withdrawn" in cli("trigger", ".", "--steps", "1", "--timeout", "50ms", status=1).stderr
    assert not list(Path().glob("*.json"))
    assert "missing" in cli("trigger", "missing", "--steps", "1", status=1).stderr
    for options in ([], ["--steps", "0"], ["--steps", "1", "--ranks", "3-1"], ["--ranks", "0,"]):
        cli("trigger", ".", *options, status=2)


def test_a_trigger_reaches_its_ranks_and_no_other_job():
    """Three gloo ranks and another job, all with no call of opscope's."""
    output = run_forked(
        """
        import os, subprocess, sys, time, torch
        import torch.distributed as dist

        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        weight = torch.ones(2, requires_grad=True)
        optimizer = torch.optim.SGD([weight])

        def work(folder, rank, world_size):
            os.environ["PROF_CONFIG_PATH"] = folder
            import opscope

            store = "file://" + os.path.abspath(folder + ".store")
            dist.init_process_group("gloo", init_method=store, rank=rank, world_size=world_size)
            is_over = torch.zeros(1)
            while not is_over:
                time.sleep(0.02)
                is_over[0] = os.path.exists("over")
                dist.all_reduce(is_over)
                optimizer.step()
                open(f"{folder}{rank}.stepped", "w").close()

        children = []
        for arguments in (("a", 0, 3), ("a", 1, 3), ("a", 2, 3), ("b", 0, 1)):
            if not (child := os.fork()):
                try:
                    work(*arguments)
                    os._exit(0)
                finally:
                    os._exit(1)
            children.append(child)

        def wait_until(is_true):
            deadline = time.monotonic() + 120
            while not is_true():
                assert time.monotonic() < deadline
                time.sleep(0.05)

        try:
            from glob import glob

            wait_until(lambda: len(glob("*.stepped")) == 4)
            options = "--steps", "3", "--ranks", "0,2", "--timeout", "120s"
            subprocess.run([sys.argv[1], "trigger", "a", *options], check=True)
            wait_until(lambda: len(glob("a/*/profiler_metadata.json")) == 2)
        finally:
            open("over", "w").close()
            assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
        """,
        PROGRAM,
    )
    first, last = map(int, re.search(r"Steps (\d+) to (\d+) will", output.stdout).groups())
    assert [re.search(r"_rank(\d)_", path.name)[1] for path in captures("a")] == ["0", "2"]
    for capture in captures("a"):
        assert steps_in(capture) == [first, first + 1, last]
        seen = counts(opscope.load(capture))
        assert seen["c10d::allreduce_"] == seen["Optimizer.step#SGD.step"] == 3
    assert os.listdir("b") == [CONFIG.name]
    assert not captures()


def test_steps_follow_the_leading_optimizer():
    class Wrapped(torch.optim.SGD):
        def step(self):
            super().step()

    weight, ends = torch.ones(1, requires_grad=True), []
    optimizers = {"a": torch.optim.SGD([weight]), "b": Wrapped([weight])}

    def note_end():
        ends.append(index)

    opscope._steps.optimizer.listen(note_end)
    try:
        for index, name in enumerate("ababbbab"):  # noqa: B007
            optimizers[name].step()
    finally:
        opscope._steps.optimizer.ignore(note_end)
    assert ends == [0, 2, 4, 5, 7]
