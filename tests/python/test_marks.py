"""opscope.mstx: marks in our capture, and on their way to the vendors' tools."""

import os
import shutil
from pathlib import Path

import pytest
import torch

import opscope
from opscope import mstx, npu
from simulated import libraries
from simulation import on_simulated, tensor_on
from support import on_thread, only, trace_of
from tables import marks_in, query_results

MSTX_CALLS = ("mark", "start", "end")


def marks_of(profiler):
    shutil.rmtree("tables", ignore_errors=True)
    profiler.export_tables("tables")
    return marks_in("tables")


def configured(**options):
    return npu.profile(experimental_config=npu._ExperimentalConfig(**options))


def test_every_form_reaches_the_trace_and_the_database():
    @mstx.mstx_range("decorated")
    def fail():
        raise KeyError

    @mstx.annotate(domain="d")
    def unnamed():
        pass

    with opscope.profile() as profiler:
        mstx.mark('a "mark"')
        assert [mstx.range_push("outer"), mstx.range_push("inner")] == [0, 1]
        assert [mstx.range_pop(), mstx.range_pop(), mstx.range_pop()] == [1, 0, -1]
        far = mstx.range_start("far", domain="d")
        on_thread(lambda: mstx.range_end(far))
        with pytest.raises(KeyError):
            fail()
        unnamed()
    assert marks_of(profiler) == [
        ('a "mark"', "default", "marker", None),
        ("outer", "default", "push/pop", None),
        ("inner", "default", "push/pop", None),
        ("far", "d", "start/end", None),
        ("decorated", "default", "start/end", None),
        ("unnamed", "d", "start/end", None),
    ]
    assert query_results(
        "tables", "SELECT count() FROM MSTX_EVENTS WHERE globalTid != endGlobalTid"
    ) == [(1,)]
    assert profiler.health["open_ranges"] == 0
    events = [event for event in trace_of(profiler)["traceEvents"] if event.get("cat") == "mark"]
    assert [(e["ph"], e["name"]) for e in sorted(events, key=lambda e: e["ts"])][:5] == [
        *(("i", 'a "mark"'), ("b", "outer"), ("b", "inner"), ("e", "inner"), ("e", "outer"))
    ]


def test_unheard_and_wrong_marks_do_nothing():
    assert (mstx.range_start("a"), mstx.range_push("before")) == (0, -1)
    with opscope.profile() as profiler:
        for arguments in ([""], [3], ["a", "stream"], ["a", None, ""]):
            with pytest.warns(opscope.OpscopeWarning, match="an mstx"):
                assert mstx.range_start(*arguments) == 0
        mstx.range_end(12345)
        assert mstx.range_pop() == -1
    assert marks_of(profiler) == []


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"mstx": False}, []),
        ({"mstx": True}, ["default", "a", "ab"]),
        ({"mstx": True, "mstx_domain_include": ["a"]}, ["a"]),
        ({"mstx": True, "mstx_domain_exclude": ["a", "default"]}, ["ab"]),
    ],
)
def test_domains(options, expected):
    with configured(**options) as profiler:
        for domain in ("default", "a", "ab"):
            mstx.mark("m", domain=domain)
    assert [domain for _, domain, *_ in marks_of(profiler)] == expected


@on_simulated("mspti", "acl", "torch_npu")
def test_a_collector_gets_the_marks_and_none_shows_twice(platform):
    tensor_on(platform)
    with configured(mstx=True, mstx_domain_exclude=["hidden"]) as profiler:
        for _ in range(2):
            mstx.mark("host", domain="d")
            mstx.mark("no", domain="hidden")
            with mstx.annotate("on stream", platform.module.current_stream()):
                platform.device.launch("kernel")
    marks = marks_of(profiler)
    assert [mark[:2] for mark in marks] == [("host", "d"), ("on stream", "default")] * 2
    calls = ["mark d 0 host", "start default 7 on stream", "end default"] * 2
    if platform.collector == "torch_npu":  # where marks with a stream wait in the task queue
        assert sorted(platform.device.calls(*MSTX_CALLS)) == sorted(calls)
    else:
        assert platform.device.calls(*MSTX_CALLS) == calls
    if platform.collector == "mspti":
        assert [mark[3] is None for mark in marks] == [True, False] * 2
        linked = "SELECT count() FROM TASK JOIN MSTX_EVENTS USING (connectionId)"
        assert query_results("tables", linked) == [(2,)]


@on_simulated("mspti")
def test_steps_are_marked_on_the_current_stream(platform):
    with opscope.profile(activities=["NPU"], schedule=npu.schedule(0, 9)) as profiler:
        profiler.step()
    assert platform.device.calls("start") == [f"start default 7 ProfilerStep#{n}" for n in (0, 1)]
    assert [(m, link is not None) for m, _, _, link in marks_of(profiler)] == [
        (f"ProfilerStep#{n}", True) for n in (0, 1)
    ]


def is_heard(platform):
    platform.device.reset()
    mstx.mark("m")
    return bool(platform.device.calls("mark"))


@on_simulated("mspti")
def test_mspti_is_asked_each_time_whether_it_listens(platform):
    assert not is_heard(platform)
    os.environ["LD_PRELOAD"] = "/opt/libother.so:/opt/libmspti.so"
    assert is_heard(platform)
    del os.environ["LD_PRELOAD"]
    tool = platform.device.open("libmspti.so")
    assert not is_heard(platform)
    tool.sim_mspti_set_enabled(1, True)
    assert is_heard(platform)
    with npu.profile(activities=["CPU"], schedule=npu.schedule(1, 1)) as profiler:
        profiler.step()
    assert len(platform.device.calls("start")) == len(platform.device.calls("end")) == 2
    tool.sim_mspti_set_enabled(1, False)
    assert not is_heard(platform)


@on_simulated("mspti")
def test_older_libraries(platform):
    """MSPTI cannot say whether it listens, and MSTX has no domains."""
    folder = Path("older/lib64").absolute()
    folder.mkdir(parents=True)
    (folder / "libsimdevice.so").symlink_to(platform.device.home / "lib64/libsimdevice.so")
    libraries.compile_library("mspti.c", folder / "libmspti.so", "-DmsptiActivityIsEnabled=absent")
    libraries.compile_library("mstx.c", folder / "libms_tools_ext.so", "-DmstxDomainCreateA=absent")
    platform.device = libraries.Device(folder.parent)
    platform.device.open("libmspti.so").sim_mspti_set_enabled(1, True)
    assert not is_heard(platform)
    os.environ["LD_PRELOAD"] = "libmspti.so"
    mstx.mark("m", domain="d")
    assert only(platform.device.calls("mark")) == "mark default 0 m"


def test_nvtx_gets_marks_and_steps_while_a_tool_is_attached(monkeypatch):
    calls = []
    for name in ("mark", "range_start", "range_end"):
        monkeypatch.setattr(torch.cuda.nvtx, name, lambda given: calls.append(given) or 9)
    mstx.mark("unheard")
    monkeypatch.setenv("NVTX_INJECTION64_PATH", "tool.so")
    with opscope.profile(schedule=npu.schedule(0, 1)) as profiler:
        mstx.mark("m", domain="d")
    assert calls == ["ProfilerStep#0", "d:m", 9]
    assert [message for message, *_ in marks_of(profiler)] == ["m"]
