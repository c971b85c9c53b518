"""Running a test on a simulated platform, which needs a process of its own.

`on_simulated("kineto")` runs PyTorch's real Kineto over the simulated CUPTI, as simulated/cuda.py
describes. Such a test is a function of its module, and its other arguments must be picklable.
`kineto_environment` does the same for a whole command:

    cli("run", write_script(source), env=kineto_environment(cann_home))
"""

import contextlib
import functools
import inspect
import multiprocessing
import os
import signal
import traceback
import warnings
from pathlib import Path

import pytest
import torch

import kineto_server
import opscope
from simulated import cann, cuda, libraries, platforms


def in_fork(work, ends_by=0):
    """Its failure is the test's. So is any warning of opscope's that it does not expect."""
    opscope._record.bridge.load()
    reading, writing = multiprocessing.Pipe(duplex=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        failure = ""
        try:
            signal.alarm(120)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", opscope.OpscopeWarning)
                work()
            unexpected = [str(each.message) for each in caught if "opscope" in str(each.message)]
            assert not unexpected, unexpected
        except BaseException:
            failure = traceback.format_exc()
        writing.send(failure)
        os._exit(0)
    writing.close()
    with contextlib.suppress(EOFError):
        if failure := reading.recv():
            os.waitpid(child, 0)
            pytest.fail(failure, pytrace=False)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == ends_by, f"the test's process ended with {status}"


def needs_torch_npu(collector):
    """Besides its own collector, "torch_npu/acl" and the like are native ones in a job on it."""
    return collector.startswith("torch_npu")


def set_up(home, collector):
    """The platform that the collector is for."""
    # Tests that run side by side would otherwise find each other's claim on the NPU.
    os.environ["XDG_CACHE_HOME"] = str(Path("cache").absolute())
    if needs_torch_npu(collector):
        if collector != "torch_npu":
            os.environ["TASK_QUEUE_ENABLE"] = "0"
        return cann.Platform(libraries.Device(cann.load(home)))
    device = libraries.Device(home)
    if collector in ("cupti", "kineto"):
        return cuda.set_up(device)
    return platforms.set_up_npu(device)


def skip_unless_simulated(home, collector):
    if needs_torch_npu(collector):
        if not cann.has_torch_npu():
            pytest.skip("it needs the real torch_npu; run make test-ascend")
        cann.load(home)
    elif not platforms.CAN_BE_SET_UP:
        pytest.skip("this PyTorch has no PrivateUse1 backends in Python")
    if collector in ("cupti", "kineto") and not (home / "lib64/libcupti.so").exists():
        pytest.skip("CUPTI's headers were not found")
    if collector == "kineto" and not torch.version.cuda:
        pytest.skip("this PyTorch's Kineto was built without CUPTI")


def kineto_environment(home):
    skip_unless_simulated(home, "kineto")
    return libraries.cuda_environment(home)


def run_on_platform(home, collector, test, arguments):
    platform = set_up(home, collector)
    platform.collector = os.environ["OPSCOPE_COLLECTOR"] = collector.split("/")[-1]
    test(platform, **arguments)
    assert not (violations := platform.device.violations()), violations
    assert platform.device.buffers_out() == 0, "the vendor's library still has a buffer"


def on_simulated(*collectors):
    """The test runs once for each, and gets a `platform` on which that collector is the default.

    It fails if the vendor's rules were broken, or a buffer is still out.
    """

    ascend = pytest.mark.ascend
    cases = [pytest.param(each, marks=[ascend] * needs_torch_npu(each)) for each in collectors]

    def decorate(test):
        @pytest.mark.parametrize("collector", cases)
        @functools.wraps(test)
        def run(cann_home, collector, **arguments):
            skip_unless_simulated(cann_home, collector)
            if collector == "kineto":
                kineto_server.run(cann_home, test, arguments)
            else:
                in_fork(lambda: run_on_platform(cann_home, collector, test, arguments))

        names = ["cann_home", "collector", *list(inspect.signature(test).parameters)[1:]]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        run.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
        return run

    return decorate


def tensor_on(platform):
    return torch.empty(4, 4, device=platform.tensor_device)


def kernels_of(profiler):
    """Each kernel's name, with its operator's."""
    events = profiler.events()
    return [(kernel.name, operator_of(event).name) for event in events for kernel in event.kernels]


def operator_of(event):
    """torch_npu puts a range with the name of CANN's function between the two."""
    return event.cpu_parent if event.name.startswith("aclnn") else event
