"""An item's lines in the log, and a profile's kernels beside those of torch.profiler."""

import collections
import contextlib
import gzip
import json
import shutil
import statistics
import traceback
from pathlib import Path
from typing import NamedTuple

import torch

import opscope

TASKS = ("kernel", "gpu_memcpy", "gpu_memset")
KEPT = Path("kept")  # run.py packs what is here
failures = []


def check(is_true, claim, otherwise=""):
    print(f"ok: {claim}" if is_true else f"FAILED: {claim}; {otherwise}".removesuffix("; "))
    if not is_true:
        failures.append(claim)


def check_equal(found, expected, claim):
    check(found == expected, f"{claim} ({expected})", f"found {found}")


@contextlib.contextmanager
def part(title):
    """The item goes on after an exception in one of its parts."""
    print(f"-- {title}")
    try:
        yield
    except Exception:
        check(False, title, traceback.format_exc())


def losses(profile):
    return {name: count for name, count in profile.health.items() if count}


def check_health(profile):
    check(not losses(profile), "nothing is lost, unlinked or without its kernel", losses(profile))


def keep(profiler, name):
    shutil.copytree(profiler.capture_path, KEPT / name)


class Task(NamedTuple):
    operator: str
    thread: object  # the operator's
    name: str
    microseconds: float


def trace_of(profiler, name):
    KEPT.mkdir(exist_ok=True)
    profiler.export_chrome_trace(str(path := KEPT / f"{name}.json.gz"))
    with gzip.open(path, "rt", errors="replace") as file:
        events = json.load(file, strict=False)["traceEvents"]
    return [event for event in events if event.get("ph") == "X"]


def our_profile(work, name, **options):
    with opscope.profile(**options) as profiler:
        work()
    keep(profiler, name)
    check_health(profiler)
    return profiler


def torchs_trace(work, name):
    with torch.profiler.profile() as profiler:
        work()
    return trace_of(profiler, f"{name}.torch")


def our_tasks(profiler):
    """In the order of their operators. A user's range is no operator to Kineto."""
    tasks = []
    for event in profiler.events():
        operator = event
        while operator.is_user_annotation and operator.cpu_parent:
            operator = operator.cpu_parent
        tasks += [
            Task(operator.trace_name, event.thread, k.name, k.duration) for k in event.kernels
        ]
    return tasks


def torchs_tasks(trace):
    """By Kineto's ids, as `events()` also gives kernels to runtime calls whose ids collide."""
    operators = {e["args"]["External id"]: e for e in trace if e.get("cat") == "cpu_op"}
    found = []
    for task in (event for event in trace if event.get("cat") in TASKS):
        operator = operators.get(task["args"].get("External id"), {"name": "", "tid": 0, "ts": 0})
        found.append(
            (operator["ts"], Task(operator["name"], operator["tid"], task["name"], task["dur"]))
        )
    return [task for _, task in sorted(found)]


def replayed(trace):
    """How often each kernel ran from a graph."""
    launches = {e["args"]["correlation"] for e in trace if "GraphLaunch" in e["name"]}
    kernels = (event for event in trace if event.get("cat") == "kernel")
    return collections.Counter(e["name"] for e in kernels if e["args"]["correlation"] in launches)


def check_same_counts(ours, theirs, claim):
    extra, missing = ours - theirs, theirs - ours
    lines = [f"\n  only ours: {count} of {key}" for key, count in extra.items()]
    lines += [f"\n  only torch's: {count} of {key}" for key, count in missing.items()]
    check(
        ours == theirs and ours, f"{claim} ({theirs.total()})", "".join(lines) or "there are none"
    )


def check_same_tasks(ours, theirs):
    # Kineto leaves very long symbols mangled, and then only their number can be compared.
    names = {task.name for task in theirs if not task.name.startswith("_Z")}
    has_mangled = any(task.name not in names for task in theirs)

    def count(tasks):
        return collections.Counter(
            (task.operator, "long" if has_mangled and task.name not in names else task.name)
            for task in tasks
        )

    def median(tasks, name):
        return statistics.median(task.microseconds for task in tasks if task.name == name)

    check_same_counts(count(ours), count(theirs), "each operator has torch.profiler's kernels")
    shared = names & {task.name for task in ours}
    ratios = [median(ours, name) / median(theirs, name) for name in shared if median(theirs, name)]
    ratio = statistics.median(ratios) if ratios else 0
    check(0.75 < ratio < 1.33, f"a kernel's time is {ratio:.3f} of that in torch.profiler's run")
