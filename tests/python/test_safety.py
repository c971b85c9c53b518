"""The job goes on, whatever happens to the profile."""

import os
import re
import shutil
import sys
import threading
import warnings
from pathlib import Path

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import opscope
from forked import run_forked
from support import (
    assert_strict_nesting,
    cli,
    counts,
    negate,
    only,
    read_csv,
    read_json,
    record,
    run_script,
    slices,
    trace_of,
)


@given(st.text(st.characters(codec="utf-8")))
@example('"\\\r\n\t\0,;')
@example("=cmd|' /C calc'!A0")
@example("-1")
@example("é" * 300_000)
def test_any_name_survives(name):
    with opscope.profile() as profiler, opscope.record_function(name):
        pass
    assert only(profiler.events()).name == name
    assert only(slices(trace_of(profiler), "user_annotation"))["name"] == name
    profiler.export_tables("tables")
    assert only(slices(read_json("tables/trace_view.json"), "cpu_op"))["name"] == name
    if "\0" in name and sys.version_info < (3, 11):
        return  # its csv module refuses NUL
    guard = "'" if re.match(r"(?s)'*([\0- ]*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r].)", name) else ""
    assert only(read_csv("tables/operator_details.csv"))["Name"] == guard + name


def test_invalid_text_is_repaired_and_counted():
    with opscope.profile() as profiler, opscope.record_function("a\udcffb"):
        pass
    assert only(slices(trace_of(profiler), "user_annotation"))["name"] == "a\ufffd\ufffd\ufffdb"
    assert profiler.health["repaired_texts"] == 1


@given(st.permutations([*range(6)] * 2))
def test_ranges_in_any_order_nest_on_their_tracks(order):
    ranges = {}
    with opscope.profile(with_stack=True) as profiler:
        for number in order:
            if number in ranges:
                ranges[number].__exit__(None, None, None)
            else:
                ranges[number] = torch.profiler.record_function(str(number)).__enter__()
    trace = trace_of(profiler)
    assert_strict_nesting(trace)
    assert len(slices(trace, "user_annotation")) == 6


def test_every_output_counts_the_drops():
    with pytest.warns(match="size limit"):
        profiler = record(lambda: negate(5000), profile_memory=True, max_capture_bytes=1 << 16)
    dropped = profiler.health["dropped_events"]
    assert dropped > 10000
    assert only(profiler.capture_path.iterdir()).stat().st_size <= 1 << 16
    assert f"{dropped} events were dropped" in profiler.key_averages().table()
    assert trace_of(profiler)["opscope"]["health"]["dropped_events"] == dropped
    assert str(dropped) in cli("analyse", profiler.capture_path, "-o", "tables").stderr
    assert read_json("tables/opscope_health.json")["dropped_events"] == dropped
    assert read_json("tables/trace_view.json")[0]["args"]["dropped_events"] == dropped
    profiler.export_stacks("stacks")
    assert f"{dropped}_events_dropped" in Path("stacks").read_text()
    with pytest.warns(match=f"{dropped} events were dropped"):
        profiler.export_memory_timeline("memory.svg")


def test_warnings_as_errors_do_not_end_the_job(caplog):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        record(lambda: negate(5000), max_capture_bytes=1 << 14)
    assert "dropped" in caplog.text


def test_no_memory_to_start_recording(monkeypatch):
    def refuse(*arguments):
        raise MemoryError("out of memory")

    monkeypatch.setattr(opscope._core, "record_start", refuse)
    with pytest.warns(opscope.OpscopeWarning, match="recorded: out of memory"), opscope.profile():
        pass


def test_full_disk():
    mount = "mount -t tmpfs -o size=256k tmpfs small"
    Path("small").mkdir()
    if os.system(f"unshare -rm {mount} 2>/dev/null"):
        pytest.skip("this user may not mount a small file system")
    result = run_script(
        f"""
        import os, sys
        if len(sys.argv) == 1:
            inside = f"{mount} && exec {{sys.executable}} script.py inside"
            os.execvp("unshare", ["unshare", "-rm", "sh", "-c", inside])
        import opscope
        handler = opscope.tensorboard_trace_handler("small")
        with opscope.profile(on_trace_ready=handler, max_capture_bytes=1 << 30) as profiler:
            for _ in range(100_000):
                with opscope.record_function("work"):
                    pass
        print(profiler.health["dropped_events"] + profiler.key_averages()[0].count)
        """
    )
    assert "events were dropped (No space left on device)" in result.stderr
    assert "the trace was not written" in result.stderr
    assert int(result.stdout) == 100_000


def test_a_forked_child_has_its_own_recording():
    with opscope.profile(with_stack=True) as profiler:
        negate()
        child = os.fork()
        if not child:
            status = 1
            try:
                negate(5)
                profiler.stop()
                status = counts(record(lambda: negate(7)))["aten::neg"]
            finally:
                os._exit(status)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        negate()
    assert counts(profiler)["aten::neg"] == 2


def test_starting_and_stopping_beside_busy_threads():
    done, has_worked = threading.Event(), threading.Event()

    def work():
        while not done.is_set():
            torch.ones(64, 64, requires_grad=True).mm(torch.ones(64, 64)).sum().backward()
            has_worked.set()

    def await_work():
        for _ in range(5):  # more than the threads can have had under way
            has_worked.clear()
            assert has_worked.wait(60)

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    try:
        for round_ in range(12):
            options = dict.fromkeys(["record_shapes", "profile_memory", "with_stack"], round_ % 2)
            assert_strict_nesting(trace_of(record(await_work, **options)))
    finally:
        done.set()
        for thread in threads:
            thread.join()


def test_export_releases_the_gil():
    """Only a Python thread empties the pipe, so an export that held the GIL would never end."""
    result = run_forked(
        """
        import faulthandler, os, threading, opscope
        with opscope.profile() as profiler:
            for _ in range(20000):
                with opscope.record_function("work"):
                    pass
        os.mkfifo("pipe")
        faulthandler.dump_traceback_later(60, exit=True)
        threading.Thread(target=lambda: print(open("pipe").read().count('"work"'))).start()
        profiler.export_chrome_trace("pipe")
        """
    )
    assert int(result.stdout) == 20000


@pytest.mark.parametrize("setting", ["OPSCOPE_CLOCK=monotonic", "OPSCOPE_BUFFERED=1"])
def test_portable_clock_and_buffered_writes(setting):
    result = run_forked(
        """
        import time, opscope
        with opscope.profile() as profiler:
            began = time.monotonic()
            with opscope.record_function("sleep"):
                time.sleep(0.05)
            print((time.monotonic() - began) * 1e6)
        print(profiler.events()[0].cpu_time_total)
        """,
        env=dict([setting.split("=")]),
    )
    around, measured = map(float, result.stdout.split())
    assert 50_000 <= measured <= around + 100


def test_a_profiler_that_is_never_stopped_leaves_its_capture():
    result = run_script("import torch, opscope; opscope.profile().start(); torch.empty(1)")
    assert "opscope analyse" in result.stderr
    assert counts(opscope.load("scratch"))["aten::empty"] == 1


def test_a_failed_start_leaves_nothing_behind():
    profiler = opscope.profile(custom_trace_id_callback=lambda: 1 / 0, follow_children=True)
    with pytest.raises(ZeroDivisionError):
        profiler.start()
    assert not os.listdir("scratch")
    profiler.custom_trace_id_callback = None
    with profiler:
        negate()
    assert counts(profiler)["aten::neg"] == 1


def test_a_folder_that_is_cleared_while_recording_does_not_end_the_job():
    schedule = opscope.schedule(wait=0, warmup=0, active=1, repeat=2)
    handler = opscope.tensorboard_trace_handler("logs")
    with opscope.profile(schedule=schedule, on_trace_ready=handler, acc_events=True) as profiler:
        negate(1)
        shutil.rmtree("logs")
        with pytest.warns(match="was removed"):
            profiler.step()
        negate(2)
        profiler.step()
    assert counts(profiler)["aten::neg"] == 2
    assert "was removed" in profiler.key_averages().table()


@pytest.mark.parametrize("module", [opscope, opscope.npu])
def test_what_the_user_saves_in_a_temporary_capture_outlives_it(module):
    with module.profile() as profiler:
        negate()
    folder = profiler.capture_path
    profiler.export_chrome_trace(folder / "mine.json")
    del profiler
    assert os.listdir(folder) == ["mine.json"]
