"""The fork server of the tests that need the real Kineto over the simulated CUPTI.

Kineto binds to CUPTI as PyTorch is imported, and decides once whether there is a GPU. So these
tests are forked from a process that has loaded the simulated libraries first, and runs no profiler.
"""

import functools
import importlib
import inspect
import multiprocessing
import os
import subprocess
import sys
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path

import pytest


@functools.cache
def _server(home):
    """It ends when the connection does."""
    ours, theirs = multiprocessing.Pipe()
    environment = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    process = subprocess.Popen(
        [sys.executable, __file__, str(home), str(theirs.fileno())],
        pass_fds=[theirs.fileno()],
        cwd=home,
        env=os.environ | environment | {"PYTEST_ADDOPTS": ""},
    )
    theirs.close()
    return ours, process


def run(home, test, arguments):
    """The server finds the test by its name, and gets the arguments as a pickle."""
    connection, process = _server(home)
    try:
        connection.send((test.__module__, test.__name__, arguments, os.getcwd(), dict(os.environ)))
        for descriptor in (1, 2):
            send_handle(connection, descriptor, process.pid)
        failure = connection.recv()
    except BaseException:
        _server.cache_clear()
        process.kill()
        process.wait()
        raise
    if failure:
        pytest.fail(failure, pytrace=False)


def _become_test(home, module, name, arguments, folder, environment):
    import simulation

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    test = inspect.unwrap(getattr(importlib.import_module(module), name))
    simulation.run_on_platform(home, "kineto", test, arguments)


class _Serving:
    """A plugin, so that pytest explains the tests' failed assertions."""

    def __init__(self, home, connection):
        self._home, self._connection = home, connection

    def pytest_cmdline_main(self):
        from simulated import libraries

        libraries.load_under_kineto(self._home)
        import torch
        import torch._inductor.config  # or each first torch.profiler would, for a second

        import simulation
        from opscope._record.collectors import kineto_bridge

        torch.set_num_threads(1)
        kineto_bridge.load()  # while the cache is still the user's
        while True:
            try:
                request = self._connection.recv()
            except EOFError:
                os._exit(0)
            for descriptor in (1, 2):
                os.dup2(received := recv_handle(self._connection), descriptor)
                os.close(received)
            try:
                simulation.in_fork(functools.partial(_become_test, self._home, *request))
            except (AssertionError, pytest.fail.Exception) as failure:
                self._connection.send(str(failure))
            else:
                self._connection.send("")


if __name__ == "__main__":
    serving = _Serving(Path(sys.argv[1]), Connection(int(sys.argv[2])))
    pytest.main(["--noconftest", "--capture=no", "-p", "no:cacheprovider"], plugins=[serving])
