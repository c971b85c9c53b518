"""The inside of `opscope cluster --ray`: summarises profiles as Ray tasks.

Arguments: ADDRESS LIST MAX_JOBS MAX_MEMORY [OPTION...]. A limit of 0 is none. LIST holds, for each
profile, its path, where its summary goes, and a guess at the memory that reading it takes.
"""

import collections
import contextlib
import importlib
import logging
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from .._paths import PACKAGE, write_file
from .._record import patches

_RETRIES = 3  # of a task whose worker or node dies


class _Work(NamedTuple):
    profile: str
    summary: str
    memory: int


def _say(message: str) -> None:
    text = "".join(letter if letter.isprintable() else "?" for letter in message)
    print(f"opscope: {text}", file=sys.stderr)


def _read_list(path: str) -> list[_Work]:
    fields = map(os.fsdecode, Path(path).read_bytes().split(b"\0")[:-1])
    return [
        _Work(os.path.abspath(profile), summary, int(memory))
        for profile, summary, memory in zip(fields, fields, fields, strict=True)
    ]


def summarise(profile: str, options: list[str]) -> bytes:
    """Runs on a worker, in a process of its own so that its memory goes back at once."""
    command = [str(PACKAGE / "bin" / "opscope"), "cluster", "--rank-summary", *options, profile]
    done = subprocess.run(command, capture_output=True)
    if done.returncode < 0:
        raise ChildProcessError(f"reading {profile} was ended by signal {-done.returncode}")
    if done.returncode:
        raise ValueError(done.stderr.decode(errors="replace").removeprefix("opscope: ").strip())
    return done.stdout


def _run_tasks(ray: Any, work: list[_Work], jobs: int, memory: int, options: list[str]) -> None:
    # By its name, and not as this script's, so that each node runs its own installation's.
    function = importlib.import_module("opscope._cli.ray").summarise
    task = ray.remote(max_retries=_RETRIES, retry_exceptions=[ChildProcessError])(function)
    waiting, failures = collections.deque(work), []
    running: dict[Any, _Work] = {}
    taken = 0
    while waiting or running:
        is_full = 0 < jobs <= len(running) or (waiting and 0 < memory < taken + waiting[0].memory)
        if waiting and not (running and is_full):
            each = waiting.popleft()
            running[task.remote(each.profile, options)] = each
            taken += each.memory
            continue
        (reference,), _ = ray.wait(list(running))
        each = running.pop(reference)
        taken -= each.memory
        try:
            write_file(each.summary, ray.get(reference))
        except ray.exceptions.RayError as error:
            failures.append(str(getattr(error, "cause", error)).partition("\n")[0])
    if failures:
        _say(
            f"warning: Ray could not read {len(failures)} of {len(work)} profiles, so this "
            f"machine tries them; the first failed with: {failures[0]}"
        )


def import_for_local_use() -> Any:
    """Imports Ray so that a cluster which it starts stays on loopback, and reports to nobody."""
    # Despite its name, it applies on Linux too.
    os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # With the dashboard and the statistics off, their process would still ask each cloud's metadata
    # service where it runs. Tasks need nothing from it.
    services = importlib.import_module("ray._private.services")
    patches.replace("ray", services, "start_api_server", lambda *arguments, **keywords: ("", None))
    return importlib.import_module("ray")


def main() -> int:
    address, path, jobs, memory, *options = sys.argv[1:]
    try:
        ray = import_for_local_use() if address == "local" else importlib.import_module("ray")
    except ImportError:
        _say(f"--ray needs Ray in {sys.executable}; install it with: pip install 'opscope[ray]'")
        return 1
    own = {"include_dashboard": False} if address == "local" else {}
    os.dup2(2, 1)  # the results alone go to stdout
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False, **own)
        _run_tasks(ray, _read_list(path), int(jobs), int(memory), options)
    except (OSError, ValueError, RuntimeError) as error:
        _say(f"Ray at {address} failed: {error}")
        return 1
    finally:
        ray.shutdown()
    return 0


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        sys.exit(main())
    sys.exit(1)
