"""A profiler as an object: subclasses, handlers that raise, and what keeps it alive."""

import ast
import gc
import gzip
import os
import sys
import types
import weakref
from pathlib import Path

import pytest
import torch

import opscope
from opscope import npu
from opscope._cli import ray
from opscope._record import patches
from opscope._record.session import session
from simulation import on_simulated, tensor_on
from support import counts, negate, record, run_script

EVERY_STEP = opscope.schedule(wait=0, warmup=0, active=1)


def test_a_handler_that_ends_the_job_gets_no_empty_cycle_after_its_own():
    def handle(profiler):
        seen.append(counts(profiler)["aten::neg"])
        sys.exit()

    seen = []
    profiler = opscope.profile(schedule=EVERY_STEP, on_trace_ready=handle)
    with pytest.raises(SystemExit), profiler:
        negate()
        profiler.step()
    assert (seen, counts(profiler)["aten::neg"]) == ([1], 1)


def test_the_schedule_goes_on_at_the_step_after_a_handler_that_raised():
    def handle(profiler):
        seen.append(counts(profiler)["aten::neg"])
        if len(seen) == 1:
            raise LookupError

    seen = []
    with opscope.profile(schedule=EVERY_STEP, on_trace_ready=handle) as profiler:
        with pytest.raises(LookupError):
            profiler.step()
        profiler.step()
        negate()
    assert seen == [0, 1]


@pytest.mark.parametrize("base", [opscope.profile, npu.profile, opscope.autograd.profile])
def test_a_subclass_may_have_attributes_with_everyday_names(base):
    class Own(base):
        def __init__(self):
            self.label = "before the base's"
            super().__init__()
            self._run = self._start = self._step = self._stop = self._active = self._latest = 0

    with Own() as profiler:
        negate()
        getattr(profiler, "step", int)()
    assert counts(profiler)["aten::neg"] == 1


def test_a_subclass_sees_each_trace_begin_and_end_as_with_torch_profiler():
    class Own(opscope.profile):
        def prepare_trace(self):
            calls.append("prepare")
            super().prepare_trace()

        def start_trace(self):
            super().start_trace()
            calls.append(("start", session.is_recording))

        def stop_trace(self):
            super().stop_trace()
            calls.append(("stop", counts(self)["aten::neg"], session.is_recording))

    calls = []
    schedule = opscope.schedule(wait=0, warmup=1, active=2, repeat=1)
    with Own(schedule=schedule, on_trace_ready=lambda _: calls.append("handler")) as profiler:
        for _ in range(4):
            negate()
            profiler.step()
    assert calls == ["prepare", ("start", True), ("stop", 2, False), "handler"]


def test_the_exit_does_not_stop_an_npu_profiler_again():
    script = """
        from opscope import npu

        class Own(npu.profile):
            def stop(self):
                super().stop()
                with open("stops", "a") as file:
                    file.write("once")

        with Own() as profiler:
            pass
        """
    run_script(script)
    assert Path("stops").read_text() == "once"


@on_simulated("kineto", "torch_npu")
def test_a_profiler_and_its_capture_go_with_their_owner_and_need_no_collection(platform):
    class Trainer:
        def schedule(self, step):
            return opscope.ProfilerAction.RECORD

    trainer = Trainer()
    gc.disable()
    with opscope.profile(schedule=trainer.schedule) as profiler:
        tensor_on(platform).neg()
    capture, reference = profiler.capture_path, weakref.ref(trainer)
    del profiler, trainer
    assert (capture.exists(), reference()) == (False, None)


def test_a_signals_handler_may_stop_a_profiler_for_which_another_thread_waits():
    """The handler runs inside one profiler's start, and the other thread is in another's step."""
    script = """
        import signal, threading, opscope

        def schedule(step):
            if step:
                is_in_step.set()
            return opscope.ProfilerAction.RECORD if step else opscope.ProfilerAction.NONE

        def record_start(*arguments):
            opscope._core.record_start = original
            thread.start()
            is_in_step.wait()
            signal.raise_signal(signal.SIGUSR1)
            original(*arguments)

        is_in_step, stepped = threading.Event(), opscope.profile(schedule=schedule)
        thread = threading.Thread(target=stepped.step)
        signal.signal(signal.SIGUSR1, lambda *arguments: stepped.stop())
        stepped.start()
        signal.alarm(30)
        original, opscope._core.record_start = opscope._core.record_start, record_start
        with opscope.profile():
            thread.join()
        assert not opscope._record.session.session.is_recording
        """
    run_script(script)


def test_a_second_install_replaces_a_name_that_was_set_back():
    original = torch.profiler.profile
    try:
        opscope.install()
        torch.profiler.profile = original
        opscope.install()
        assert torch.profiler.profile is opscope.profile
    finally:
        opscope.uninstall()
    assert torch.profiler.profile is original


def test_what_python_writes_is_compressed_by_its_suffix_as_the_exports_are():
    events = opscope.EventList(record(negate).events())
    events.export_chrome_trace("new/trace.json.gz")
    assert b"aten::neg" in gzip.decompress(Path("new/trace.json.gz").read_bytes())
    opscope.EventList().export_stacks("empty.folded")
    assert Path("empty.folded").read_bytes() == b""


def test_the_change_to_ray_can_be_undone(monkeypatch):
    services = types.ModuleType("ray._private.services")
    services.start_api_server = int
    monkeypatch.setitem(sys.modules, services.__name__, services)
    monkeypatch.setitem(sys.modules, "ray", types.ModuleType("ray"))
    monkeypatch.setattr(os, "environ", dict(os.environ))
    ray.import_for_local_use()
    assert services.start_api_server() == ("", None)
    patches.undo("ray")
    assert services.start_api_server is int


def test_the_core_imports_no_face():
    package, faces = Path(opscope.__file__).parent, {"_compat", "_cli", "npu", "autograd", "mstx"}
    for folder in ("_record", "_steps", "_results"):
        for path in (package / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ImportFrom) and node.level:
                    names = node.module.split(".") if node.module else [n.name for n in node.names]
                    assert not faces.intersection(names), path
