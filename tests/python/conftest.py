import functools
import gc
import inspect
import signal
import sys
from fractions import Fraction

import pytest
import torch
from hypothesis import settings
from torch.autograd.profiler_util import MemRecordsAcc

import opscope
from opscope._steps import flight
from simulated import libraries
from workloads import WORKLOADS

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("quick")
torch.set_num_threads(1)
# A background job ignores Ctrl-C, and the processes that the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def shared_scratch_folder(tmp_path_factory):
    """For fixtures that outlive a test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPSCOPE_DIR", str(tmp_path_factory.mktemp("scratch")))
        yield


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPSCOPE_DIR", str(tmp_path / "scratch"))
    monkeypatch.delenv("RANK", raising=False)
    opscope._problems.warn_once.cache_clear()


def pytest_sessionfinish():
    gc.unfreeze()  # extensions report what is still frozen at exit as leaks


@functools.cache
def warmed_up(name):
    step = WORKLOADS[name]()
    step()
    step()
    gc.collect()
    gc.freeze()  # or each later collection goes through all of transformers
    return step


@pytest.fixture(scope="module", params=list(WORKLOADS))
def workload(request):
    return warmed_up(request.param)


@pytest.fixture
def train():
    return warmed_up("train")


@pytest.fixture(scope="session")
def cann_home(tmp_path_factory):
    """Holds the simulated vendor libraries."""
    return libraries.build(tmp_path_factory.mktemp("cann"))


@pytest.fixture
def exact_bounds(monkeypatch):
    """Has torch.profiler look for an operator's allocations between its exact times.

    Older versions pass the bounds as microseconds in a double, which rounds Unix time to 256 ns.
    """
    in_interval = MemRecordsAcc.in_interval

    def exactly(records, *rounded):
        event = sys._getframe(1).f_locals["kineto_event"]
        bounds = event.start_ns(), event.end_ns()
        return in_interval(records, *(Fraction(bound, 1000) for bound in bounds))

    if "start_us" in inspect.signature(in_interval).parameters:
        monkeypatch.setattr(MemRecordsAcc, "in_interval", exactly)


@pytest.fixture
def clock(monkeypatch):
    """Makes each step of a flight recorder take what the test says, whatever the machine does."""

    class Clock:
        now = 0.0
        monotonic = perf_counter = staticmethod(lambda: Clock.now)

        @staticmethod
        def run(recorder, *lengths):
            for seconds in lengths:
                Clock.now += seconds
                recorder.step()
                recorder.wait_for_saves()

    monkeypatch.setattr(flight, "time", Clock)
    return Clock
