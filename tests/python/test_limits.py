"""Inputs past a limit are refused at once, and deep call trees need no stack."""

import contextlib
import gzip
import json
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import opscope
from ascend_jobs import Job
from cann_support import adding_job, write
from cupti_tables import nsys_tables, nvprof_tables, write_database
from kineto_events import JOB, MEMORY, event, kernel, launch, step, write_trace
from support import PROGRAM, cli

NESTING, STRING, THREADS, DEVICES, DECOMPRESSED = (
    f"OPSCOPE_MAX_{name}"
    for name in ("NESTING", "STRING_BYTES", "THREADS", "DEVICES", "DECOMPRESSED_BYTES")
)
LONG = "x" * 100_000


def run_capped(*command, seconds=10, stack=8 << 20, memory=1 << 30, **limits):
    caps = {resource.RLIMIT_AS: memory, resource.RLIMIT_CPU: seconds, resource.RLIMIT_STACK: stack}
    return subprocess.run(
        command,
        preexec_fn=lambda: [resource.setrlimit(kind, (cap, cap)) for kind, cap in caps.items()],
        env=os.environ | {"MALLOC_ARENA_MAX": "1"} | limits,
        capture_output=True,
        text=True,
        check=False,
    )


def assert_refused(path, variable, **limits):
    done = run_capped(PROGRAM, "summary", "--salvage", path, **limits)
    assert done.returncode == 1, done.stderr
    assert str(path) in done.stderr and f"set {variable} higher" in done.stderr


def write_run(path, before, byte, mebibytes):
    """A small gzip file, as its members may repeat."""
    Path(path).write_bytes(gzip.compress(before) + gzip.compress(byte * (1 << 20)) * mebibytes)
    return path


def ascend_with(pattern, change):
    capture = Job(1).write("capture", is_exported=True)
    change(next(capture.rglob(pattern)))
    return capture


@pytest.mark.parametrize(
    ("variable", "before", "byte"),
    [
        (NESTING, b'{"traceEvents": [{"ph": "X", "args": {"a": ', b"["),
        (NESTING, b'{"traceEvents": [], "a": ', b"["),
        (STRING, b'{"traceEvents": [{"ph": "X", "name": "', b"x"),
        (STRING, b'{"traceEvents": [], "a": "', b"x"),
        (DECOMPRESSED, b'{"traceEvents": [', b" "),
    ],
)
def test_a_trace_that_expands_to_16_gib(variable, before, byte):
    assert_refused(write_run("trace.json.gz", before, byte, 16 << 10), variable)


def test_a_table_that_expands_to_16_gib():
    capture = ascend_with("op_summary*", lambda path: write_run(path, b"a,b\n", b"\n", 16 << 10))
    assert_refused(capture, DECOMPRESSED)


def test_a_trace_with_a_thread_for_each_event():
    line = '{"ph": "X", "cat": "cpu_op", "name": "a", "pid": 1, "tid": %d, "ts": 1, "dur": 1},'
    Path("trace.json").write_text("[" + "".join(line % tid for tid in range((1 << 18) + 1)))
    assert_refused("trace.json", THREADS)


def own_capture(name="range"):
    with opscope.profile() as profiler, opscope.record_function(name):
        pass
    return shutil.copytree(profiler.capture_path, "capture")


def long_framework_name():
    job = Job(1)
    job.framework.ranges[0].name = LONG
    return job.write("capture", has_device=False)


def long_cann_name():
    folder = write(adding_job(2))
    with next(folder.rglob("*hash_dic.slice_0")).open("a") as dictionary:
        dictionary.write(f"5:{LONG}\n")
    return folder


def long_nvprof_name():
    tables = nvprof_tables()
    tables["StringTable"][1]["value"] = LONG
    return write_database(tables)


def long_cell(path):
    path.write_text(path.read_text().replace("aclnnAdd_Kernel", LONG))


def nest(path):
    deep = json.loads("[" * 300 + "]" * 300)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"deep": deep}))


def nested_cann_info():
    folder = write(adding_job(2))
    nest(folder / "device_0/info.json.0")
    return folder


def nested_trace():
    nest(Path(write_trace(JOB)))
    return "trace.json"


def compress(path):
    path.write_bytes(gzip.compress(path.read_bytes()))


def compressed_trace():
    compress(Path(write_trace(JOB)))
    return "trace.json"


def allocation(time, device=0):
    place = {"Device Id": device}
    return event("cpu_instant_event", "[memory]", time, 0, **MEMORY | place) | {"ph": "i"}


PAST_A_LIMIT = {
    (NESTING, "256", "400"): {
        "Kineto": nested_trace,
        "Ascend's info": lambda: ascend_with("profiler_info.json", nest),
        "CANN's info": nested_cann_info,
    },
    (STRING, "64K", "1M"): {
        "capture": lambda: own_capture(LONG),
        "Kineto name": lambda: write_trace([event("cpu_op", LONG, 1, 1)]),
        "Kineto argument": lambda: write_trace([event("cpu_op", "a", 1, 1, note=LONG)]),
        "framework": long_framework_name,
        "CSV": lambda: ascend_with("l2_cache*", long_cell),
        "CANN": long_cann_name,
        "nvprof": long_nvprof_name,
    },
    (THREADS, "1", "100"): {
        "Kineto": lambda: write_trace(JOB),
        "framework": lambda: Job(1).write("capture", has_device=False),
        "CANN": lambda: write(adding_job(2)),
        "nsys": lambda: write_database(nsys_tables()),
    },
    (DEVICES, "1", "2"): {
        "tasks": lambda: write_database(nsys_tables()),
        "memory": lambda: write_trace([allocation(1, device) for device in (0, 1)]),
    },
    (DECOMPRESSED, "1K", "1G"): {
        "Kineto": compressed_trace,
        "CANN's timeline": lambda: ascend_with("msprof_1.json", compress),
    },
}


@pytest.mark.parametrize(
    ("variable", "low", "high", "make"),
    [
        pytest.param(*limit, make, id=f"{limit[0]}, {name}")
        for limit, makers in PAST_A_LIMIT.items()
        for name, make in makers.items()
    ],
)
def test_each_reader_has_the_limit_that_is_set(variable, low, high, make):
    path = make()
    assert_refused(path, variable, **{variable: low})
    done = run_capped(PROGRAM, "summary", path, **{variable: high})
    assert done.returncode == 0 and "limit" not in done.stderr, done.stderr


@pytest.mark.parametrize("value", ["0", "-1", "many", "1.5", "5000", "99999999999T"])
def test_a_wrong_limit_is_named(value, monkeypatch):
    monkeypatch.setenv(NESTING, value)
    with pytest.raises(ValueError, match=f"{NESTING} is '{value}'; set it to .* 1 to 4096"):
        opscope.load(write_trace(JOB))


def test_a_view_in_a_database_is_not_run():
    cli("analyse", Job(1).write("capture", has_device=False), "-o", "tables", "--export", "db")
    path = "tables/ascend_pytorch_profiler.db"
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(
            "DROP TABLE CONNECTION_IDS; CREATE VIEW CONNECTION_IDS AS WITH RECURSIVE "
            "n(x) AS (SELECT 9 UNION ALL SELECT x + 1 FROM n) SELECT x id, x connectionId FROM n"
        )
    done = run_capped(PROGRAM, "summary", path, seconds=3)
    assert done.returncode == 0, done.stderr


def test_a_database_that_cannot_be_added_to_is_named():
    capture = Job(1).write("capture", is_exported=True)
    path = next(capture.rglob("msprof_1.db"))
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript("DROP TABLE IF EXISTS META_DATA; CREATE TABLE META_DATA (other)")
    said = cli("analyse", capture, "-o", "tables", status=1).stderr
    assert str(path) in said and "export text alone" in said
    cli("analyse", capture, "-o", "tables", "--export", "text")


def deep_trace(levels, category):
    """Each level has a nanosecond to itself, so that only the innermost has a folded stack."""
    line = json.dumps(event(category, "level%d", 7.5, 7.5)).replace("7.5", "%.3f") + ",\n"
    middle, length = 1000 + levels / 1000, 2 * levels / 1000 + 100
    inside = [
        event("cpu_op", "aten::mm", middle + 1, 50),
        launch(middle + 3, 1),
        allocation(middle + 2),
    ]
    rest = [step(1, 900, length + 200), *inside, kernel("gemm", middle + 9, 5, 1)]
    with open("deep.json", "w") as file:
        file.write("[")
        file.writelines(line % (n % 3, 1000 + n / 1000, length - n / 500) for n in range(levels))
        file.write(json.dumps(rest)[1:])
    return "deep.json"


def deep_capture(levels, category):
    """Of a job that died at the bottom, so that `top` shows it too."""
    script = f"""
import os, opscope
opscope.profile(on_trace_ready=opscope.tensorboard_trace_handler("deep")).start()
ranges = [opscope.record_function(f"level{{n % 3}}") for n in range({levels})]
for each in ranges:
    each.__enter__()
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    return "deep"


USE_FROM_PYTHON = """
import sys, opscope
profile = opscope.load(sys.argv[1])
events = profile.events()
repr(events[-1]), events.table(top_level_events_only=True), events.total_average()
rows = profile.key_averages(True, 5, include_python_functions=True, group_by_module=True)
assert sum(row.count for row in rows) >= int(sys.argv[2]) and rows.table()
some = opscope.autograd.EventList(events[1:])
some.key_averages(), some.export_chrome_trace("some.json")
del profile, events, rows, some
"""


@pytest.mark.parametrize("levels", [20_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("make", "category"),
    [(deep_trace, "cpu_op"), (deep_trace, "python_function"), (deep_capture, "user_annotation")],
)
def test_a_deep_call_tree_needs_no_stack(make, category, levels):
    path = make(levels, category)
    # Too little for a frame of 16 bytes, the smallest, on each level.
    caps = {"stack": 256 << 10, "seconds": 10 + levels // 20_000, "memory": 8 << 30}
    verbs = [("summary", path), ("diff", path, path), ("cluster", path, "-o", "ranks")]
    verbs += [("analyse", path, "-o", "tables"), ("report", path, "-o", "report.html")]
    verbs += [("export", path, "-o", f"out.{suffix}") for suffix in ("json", "pftrace")]
    verbs += [("export", path, "-o", "part.json", "--min-duration", "10us")]
    verbs += [
        ("top", path, "--once") if make is deep_capture else ("export", path, "-o", "a.folded")
    ]
    for arguments in verbs:
        done = run_capped(PROGRAM, *arguments, **caps)
        assert done.returncode == 0, (arguments, done.stderr)
    done = run_capped(sys.executable, "-c", USE_FROM_PYTHON, path, str(levels), **caps)
    assert done.returncode == 0, done.stderr
