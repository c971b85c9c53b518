"""Faults that users of other profilers ran into while recording and exporting."""

import os
import re
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import opscope
from forked import run_forked
from support import (
    assert_strict_nesting,
    cli,
    counts,
    named,
    negate,
    on_thread,
    only,
    read_json,
    record,
    run_script,
    slices,
    trace_of,
)


def traces_in(folder):
    return sorted(Path(folder).glob("*.pt.trace.json*"))


def test_second_stop_does_nothing():
    profiler = record(negate, on_trace_ready=opscope.tensorboard_trace_handler("logs"))
    profiler.stop()
    assert len(traces_in("logs")) == 1


def test_start_step_stop_and_export_on_different_threads():
    profiler = opscope.profile(schedule=opscope.schedule(wait=0, warmup=0, active=5))
    on_thread(profiler.start)
    negate(3)
    on_thread(profiler.step)
    negate(2)
    on_thread(profiler.stop)
    assert_strict_nesting(on_thread(lambda: trace_of(profiler)))
    assert counts(profiler)["aten::neg"] == 5
    assert counts(profiler)["ProfilerStep*"] == 2


def test_start_and_stop_on_a_pool_thread():
    profiler = opscope.profile()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(profiler.start).result()
        negate(5)
        pool.submit(profiler.stop).result()
    assert counts(profiler)["aten::neg"] == 5


def test_operators_and_memory_of_every_thread():
    with ThreadPoolExecutor(1) as older:
        older.submit(negate).result()
        with opscope.profile(profile_memory=True) as profiler:
            older.submit(negate, 2).result()
            on_thread(lambda: negate(3))
    assert [event.cpu_memory_usage for event in named(profiler, "aten::neg")] == [8] * 5
    assert len({event.thread for event in profiler.events()}) == 2


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_ranges_in_dataloader_workers(method):
    run_script(
        """
        import sys, torch, opscope

        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 2

            def __getitem__(self, index):
                with torch.profiler.record_function("load"):
                    return torch.ones(1)

        if __name__ == "__main__":
            loader = torch.utils.data.DataLoader(
                Data(), num_workers=2, multiprocessing_context=sys.argv[1]
            )
            with opscope.profile(follow_children=True) as profiler, opscope.record_function("all"):
                list(loader)
            profiler.export_chrome_trace("trace.json")
            assert opscope.load(profiler.capture_path).health["unfinished_captures"] == 0
        """,
        method,
    )
    events = slices(read_json("trace.json"))
    whole = only(event for event in events if event["name"] == "all")
    loads = [event for event in events if event["name"] == "load"]
    assert len({whole["pid"], *(load["pid"] for load in loads)}) == 3
    assert all(whole["ts"] < load["ts"] < whole["ts"] + whole["dur"] for load in loads)


def test_quotes_in_names_and_metadata():
    text = 'say "\\hello\\"'
    with opscope.profile() as profiler, torch.profiler.record_function(text):
        profiler.add_metadata(text, text)
    trace = trace_of(profiler)
    assert trace[text] == text
    assert only(slices(trace, "user_annotation"))["name"] == text


def test_export_stacks_needs_only_with_stack():
    record(lambda: negate(100), with_stack=True).export_stacks("stacks")
    assert re.search(r"\):_negate;.*;aten::neg \d+$", Path("stacks").read_text(), re.MULTILINE)


def test_stacks_annotations_and_steps_nest(train):
    schedule = opscope.schedule(wait=0, warmup=0, active=9)
    with opscope.profile(with_stack=True, schedule=schedule) as profiler:
        for _ in range(3):
            with torch.profiler.record_function("theirs"), opscope.record_function("ours"):
                train()
            profiler.step()
    assert_strict_nesting(trace_of(profiler))
    profiler.export_tables("tables")
    assert_strict_nesting(read_json("tables/trace_view.json"))


def test_export_and_averages_while_recording_are_snapshots():
    with opscope.profile() as profiler, opscope.record_function("still open"):
        negate(2)
        assert counts(profiler)["aten::neg"] == 2
        assert only(slices(trace_of(profiler), "user_annotation"))["args"]["finished"] is False
        negate(3)
    assert counts(profiler)["aten::neg"] == 5
    assert not any(profiler.health.values())


@pytest.mark.parametrize(
    ("death", "status"),
    [
        ("os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
        ("ctypes.string_at(0)", -signal.SIGSEGV),
        ("os._exit(3)", 3),
    ],
)
def test_death_inside_the_window(death, status):
    run_forked(
        f"""
        import ctypes, os, resource, signal, torch, opscope
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with opscope.profile(with_stack=True), opscope.record_function("doomed"):
            for _ in range(20000):
                torch.empty(1)
            {death}
        """,
        status=status,
    )
    result = cli("analyse", "scratch", "-o", "tables")
    assert "died" in result.stderr
    assert "1 range was still open" in result.stderr
    events = slices(read_json("tables/trace_view.json"), "cpu_op")
    assert sum(event["name"] == "aten::empty" for event in events) == 20000
    assert [event["name"] for event in events if "finished" in event["args"]] == ["doomed"]


def test_schedule_without_step_names_the_cause():
    with pytest.warns(opscope.OpscopeWarning, match=r"step\(\) was never called"):
        record(negate, schedule=opscope.schedule(wait=1, warmup=1, active=1))


@pytest.mark.parametrize("name", ["new/folder/trace.json", "new/folder/trace.json.gz"])
def test_export_creates_folders_takes_paths_and_repeats(name):
    profiler = record(negate)
    profiler.export_chrome_trace(name)
    first = read_json(name)
    profiler.export_chrome_trace(Path(name))
    assert slices(first, "cpu_op")
    assert read_json(name) == first
    assert os.listdir("new/folder") == [Path(name).name]


def test_unwritable_handler_folder_fails_at_start():
    Path("file").touch()
    profiler = opscope.profile(on_trace_ready=opscope.tensorboard_trace_handler("file/logs"))
    with pytest.raises(OSError, match="file/logs: Not a directory"):
        profiler.start()
    assert not torch.autograd.profiler._is_profiler_enabled


def test_nested_profilers_are_both_complete():
    with opscope.profile() as outer:
        negate(5)
        inner = record(lambda: negate(4), record_shapes=True)
        assert counts(inner)["aten::neg"] == 4
        negate(6)
    assert counts(outer)["aten::neg"] == 15
    assert [event.input_shapes for event in named(inner, "aten::neg")] == [[[2]]] * 4


def test_flops_of_convolution_backward_and_attention():
    def work():
        image = torch.nn.Conv2d(1, 2, 3)(torch.ones(1, 1, 8, 8))
        torch.nn.functional.scaled_dot_product_attention(image, image, image).sum().backward()

    counted = {row.key for row in record(work, with_flops=True).key_averages() if row.flops}
    assert "aten::convolution_backward" in counted
    assert sum("attention" in name for name in counted) == 2


def test_modules_of_an_eager_model():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Sequential(torch.nn.ReLU()))
    profiler = record(lambda: model(torch.ones(1, 2)).sum().backward(), with_modules=True)
    assert only(named(profiler, "aten::linear")).module_hierarchy == "Sequential.0"
    assert only(named(profiler, "aten::relu")).module_hierarchy == "Sequential.1.0"
    assert only(named(profiler, "ReluBackward0")).module_hierarchy == "Sequential.1.0"
    assert "Sequential.1.0" in profiler.key_averages(group_by_module=True).table()


def test_an_absent_npu_is_named():
    activities = [opscope.ProfilerActivity.CPU, opscope.ProfilerActivity.NPU]
    with pytest.raises(ValueError, match="no NPU device here; it sees only the CPU"):
        opscope.profile(activities=activities)


@pytest.mark.parametrize("device", ["cuda", "xpu", "npu", "device"])
def test_device_aliases(device):
    averages = record(negate).key_averages()
    averages[0].self_device_time_total = 7
    assert getattr(averages[0], f"self_{device}_time_total") == 7
    assert getattr(averages[0], f"{device}_memory_usage") == 0
    assert "aten::neg" in averages.table(sort_by=f"self_{device}_time_total")


def test_stacks_with_undecodable_names_and_gzip():
    code = compile("negate()", "caf\udce9.py", "exec")
    handler = opscope.tensorboard_trace_handler("logs", use_gzip=True)
    record(lambda: exec(code), with_stack=True, on_trace_ready=handler)
    calls = slices(read_json(only(traces_in("logs"))), "python_function")
    assert any(re.search("caf\ufffd+.py", call["name"]) for call in calls)


def test_memory_stays_bounded_in_a_long_window():
    result = run_forked(
        r"""
        import re, torch, opscope

        def resident(field):
            return int(re.search(field + r":\s+(\d+)", open("/proc/self/status").read())[1])

        tensor = torch.ones([1] * 40)
        opscope._record.bridge.load()
        before = resident("VmRSS")
        with opscope.profile(record_shapes=True, profile_memory=True, with_stack=True) as profiler:
            for index in range(500_000):
                with opscope.record_function(f"a name that never repeats {index}"):
                    tensor.neg()
        size = sum(file.stat().st_size for file in profiler.capture_path.iterdir())
        print(resident("VmHWM") - before >> 10, size >> 20)
        """
    )
    added_mib, capture_mib = map(int, result.stdout.split())
    assert added_mib < 64 < capture_mib


def test_async_export_is_off_the_step_path(monkeypatch):
    gate, export = threading.Event(), opscope.Profile.export_chrome_trace
    monkeypatch.setattr(
        opscope.Profile, "export_chrome_trace", lambda *given: gate.wait(60) and export(*given)
    )
    handler = opscope.tensorboard_trace_handler("logs", async_mode=True)
    schedule = opscope.schedule(wait=0, warmup=0, active=1, repeat=2)
    with opscope.profile(schedule=schedule, on_trace_ready=handler) as profiler:
        for times in (1, 2):
            negate(times)
            profiler.step()
    assert not traces_in("logs")
    gate.set()
    profiler.wait_for_exports()
    names = [[event["name"] for event in slices(read_json(path))] for path in traces_in("logs")]
    assert [each.count("aten::neg") for each in names] == [1, 2]


def test_death_during_export_leaves_no_half_trace():
    run_forked(
        """
        import fcntl, os, signal, opscope
        with opscope.profile(on_trace_ready=opscope.tensorboard_trace_handler("logs", None, True)):
            for _ in range(50000):
                with opscope.record_function("work"):
                    pass
            folder = os.open("logs", os.O_RDONLY)  # the first write in it kills the process
            fcntl.fcntl(folder, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(folder, fcntl.F_NOTIFY, fcntl.DN_MODIFY)
        """,
        status=-signal.SIGKILL,
    )
    assert not traces_in("logs")
    assert counts(opscope.load("logs"))["work"] == 50000


def test_rank_is_in_the_name_and_the_metadata(monkeypatch):
    monkeypatch.setenv("RANK", "3")
    record(negate, on_trace_ready=opscope.tensorboard_trace_handler("logs"))
    path = only(traces_in("logs"))
    assert "_rank3_" in path.name
    assert read_json(path)["distributedInfo"]["rank"] == 3


@pytest.mark.parametrize(("accumulates", "expected"), [(False, 3), (True, 6)])
def test_repeating_schedule_says_what_is_covered(accumulates, expected):
    schedule = opscope.schedule(wait=0, warmup=0, active=1, repeat=3)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with opscope.profile(schedule=schedule, acc_events=accumulates) as profiler:
            for times in (1, 2, 3):
                negate(times)
                profiler.step()
    assert counts(profiler)["aten::neg"] == expected
    assert ("cycle 3 of 3" in profiler.key_averages().table()) != accumulates
