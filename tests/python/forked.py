"""Running a script in a process of its own without paying for the import of PyTorch.

The process is forked from a server that has imported PyTorch and nothing of opscope. A test whose
subject is the start or the end of the interpreter needs support.run_script instead.
"""

import atexit
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["torch"])


def _become_script(arguments, environment, outputs):
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = arguments
    try:
        runpy.run_path(arguments[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()


def run_forked(source, *arguments, status=0, env=None):
    """As support.run_script, except that PyTorch's import has not seen `env`."""
    Path("script.py").write_text(textwrap.dedent(source))
    command = ["script.py", *map(str, arguments)]
    with tempfile.NamedTemporaryFile() as out, tempfile.NamedTemporaryFile() as err:
        given = command, os.environ | (env or {}), (out.name, err.name)
        process = _context.Process(target=_become_script, args=given)
        process.start()
        process.join(300)
        if process.exitcode is None:
            process.kill()
        texts = [file.read().decode(errors="replace") for file in (out, err)]
    assert process.exitcode == status, "".join(texts)
    return subprocess.CompletedProcess(command, status, *texts)
