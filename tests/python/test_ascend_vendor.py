"""Generated Ascend captures, analysed by opscope and by torch_npu's own analyser."""

import collections
import json
import multiprocessing
import shutil
import tempfile
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ascend_peers
from ascend_files import LAYOUTS, PID, UNIX_OFFSET, Framework, QueueMark, Range, write_framework, write_info
from ascend_jobs import Job, Kernel, install_msprof
from support import cli, read_json, record, slices
from tables import (
    OUTPUT,
    assert_same_json,
    assert_same_rows,
    assert_same_table,
    columns,
    framework_rows,
    named_rows,
    query,
    read_table,
    table_names,
    timeline_events,
)

MAIN = "ascend_pytorch_profiler.db"


def run_vendor(capture, *arguments, **options):
    """On a copy, whose results it returns."""
    copy = shutil.copytree(capture, Path(tempfile.mkdtemp(dir="."), "vendor_ascend_pt")).resolve()
    process = multiprocessing.get_context("fork").Process(
        target=lambda: ascend_peers.load_analyser().analyse(
            str(copy), *arguments, max_process_number=1, **options
        )
    )
    process.start()
    process.join(120)
    assert process.exitcode == 0
    return copy / OUTPUT


def run_ours(capture, *options):
    folder = Path(tempfile.mkdtemp(dir="."))
    assert not cli("analyse", capture, "-o", folder, *options).stderr
    return folder


def counted(events):
    return collections.Counter(json.dumps(each, sort_keys=True, default=float) for each in events)


def assert_same_timeline(ours, theirs):
    our_events, our_flows = timeline_events(ours / "trace_view.json")
    their_events, their_flows = timeline_events(theirs / "trace_view.json")
    for event in our_events + their_events:
        if event.get("cat") == "GC":  # the device in its lane's number is of no account
            event["pid"] = None
    assert counted(our_events) == counted(their_events)
    # The vendor leaves out the flows from forward to backward that stay on one thread.
    assert [f for f in our_flows if f[0] != "fwdbwd" or f[2][0][2] != f[2][1][2]] == their_flows


def assert_same_database(ours, theirs):
    assert table_names(ours) == table_names(theirs)
    for table in table_names(theirs):
        assert columns(ours, table) == columns(theirs, table)
        if table == "PYTORCH_API":
            assert framework_rows(ours) == framework_rows(theirs)
        elif table in ("OP_MEMORY", "MEMORY_RECORD"):
            assert named_rows(ours, table) == named_rows(theirs, table)
        elif table not in ("STRING_IDS", "CONNECTION_IDS", "PYTORCH_CALLCHAINS", "HOST_INFO"):
            # The vendor stores the environment of the machine that analyses.
            where = "WHERE name != 'ENV_VARIABLES'" * (table == "META_DATA")
            sql = f"SELECT * FROM {table} {where} ORDER BY 1, 2"
            assert_same_json([*map(list, query(ours, sql))], [*map(list, query(theirs, sql))], table)


def assert_same_results(ours, theirs):
    assert (theirs / "analyse.done").exists() and len(list(theirs.iterdir())) > 1
    for file in theirs.iterdir():
        assert (ours / file.name).exists()
        if file.suffix == ".csv":
            assert list(read_table(ours / file.name)[0]) == list(read_table(file)[0])
            assert_same_table(ours, theirs, file.name)
        elif file.suffix == ".db":
            assert_same_database(ours / file.name, file)
        elif file.suffix == ".json":
            assert_same_timeline(ours, theirs)


def check_job(job, **options):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        capture = job.write(Path(folder, "job_ascend_pt"), **options)
        theirs = run_vendor(capture)
        assert_same_results(run_ours(capture), theirs)


jobs = st.builds(
    Job,
    st.integers(0, 1 << 32),
    steps=st.integers(0, 3),
    megahertz=st.sampled_from([None, 100, 48]),
)
recordings = st.fixed_dictionaries(
    {
        "has_device": st.sampled_from([True, True, False]),
        "level": st.sampled_from(["Level1", "Level0", "Level2"]),
        "exports": st.sampled_from([["text", "db"], ["text"], ["db"]]),
        "rank": st.sampled_from([None, 5]),
    }
)
SHARED_FOLDER = [HealthCheck.function_scoped_fixture]


@settings(max_examples=8, suppress_health_check=SHARED_FOLDER)
@given(jobs, recordings)
def test_every_file_equals_the_vendors(monkeypatch, job, recording):
    install_msprof(monkeypatch)
    check_job(job, **recording)


@pytest.mark.slow
@settings(max_examples=150, suppress_health_check=SHARED_FOLDER)
@given(jobs, recordings)
def test_every_file_equals_the_vendors_on_many_jobs(monkeypatch, job, recording):
    install_msprof(monkeypatch)
    check_job(job, **recording)
