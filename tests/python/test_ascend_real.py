"""Real Ascend captures, against the results that the vendor made of them."""

import json
import shutil
from pathlib import Path

import pytest

from support import cli, only, real_profiles
from tables import (
    OUTPUT,
    assert_same_json,
    assert_same_rows,
    assert_same_table,
    assert_same_tables,
    columns,
    counted,
    framework_rows,
    named_rows,
    query,
    read_communication,
    read_table,
    table_names,
    timeline_events,
)

OURS = Path("ours")
BOTH = "both-layers/worker_59186_20260601142437309_ascend_pt"
TEXT = [f"text-level{level}/rank{rank}_ascend_pt" for level in (0, 1) for rank in (0, 1)]
DATABASES = [name.replace("text", "db") for name in TEXT]
FOUR_RANKS = [f"four-ranks/rank_{rank}_ascend_pt" for rank in range(4)]


def capture(name):
    return real_profiles(f"ascend/{name}")


@pytest.mark.parametrize("name", [*TEXT, BOTH])
def test_the_timeline_alone_gives_the_vendors_tables(name):
    theirs = capture(name) / OUTPUT
    assert not cli("analyse", shutil.copy(theirs / "trace_view.json", "any"), "-o", OURS).stderr
    assert_same_table(OURS, theirs, "operator_details.csv")
    assert_same_table(OURS, theirs, "step_trace_time.csv")


@pytest.mark.parametrize("name", [*TEXT, BOTH])
def test_the_timeline_keeps_every_event_and_flow(name):
    cli("analyse", capture(name), "-o", OURS, "--export", "text")
    our_events, our_flows = timeline_events(OURS / "trace_view.json")
    their_events, their_flows = timeline_events(capture(name) / OUTPUT / "trace_view.json")

    assert counted(our_events) == counted(their_events)
    assert our_flows == their_flows


@pytest.mark.parametrize("name", [*TEXT, BOTH, *FOUR_RANKS])
def test_results_give_every_table_again(name):
    theirs = capture(name) / OUTPUT
    cli("analyse", capture(name), "-o", OURS)
    assert_same_tables(OURS, theirs)
    for file in theirs.glob("communication*.json"):
        assert_same_json(read_communication(OURS / file.name), read_communication(file))
    assert (OURS / "analyse.done").exists()


@pytest.mark.parametrize("name", [TEXT[0], TEXT[2], BOTH, DATABASES[2], FOUR_RANKS[0]])
def test_our_results_give_the_same_tables_again(name):
    shutil.copytree(capture(name), "copy_ascend_pt", copy_function=shutil.copyfile)
    cli("analyse", "copy_ascend_pt", "--export", "text,db")
    first = Path(shutil.copytree(f"copy_ascend_pt/{OUTPUT}", "first"))
    cli("analyse", "copy_ascend_pt", "--export", "text,db")
    assert_same_tables(Path("copy_ascend_pt", OUTPUT), first)


def without_device_results(folder):
    """The capture as it was before the vendor joined its layers: operators, and CANN's export."""
    shutil.copytree(capture(BOTH), folder, copy_function=shutil.copyfile)
    for table in (folder / OUTPUT).glob("*.csv"):
        table.unlink()
    return only(folder.glob("PROF_*/mindstudio_profiler_output"))


def test_the_export_gives_the_vendors_kernels_and_statistics():
    without_device_results(Path("capture"))
    cli("analyse", "capture", "-o", OURS)
    for table in (capture(BOTH) / OUTPUT).glob("*.csv"):
        assert list(read_table(OURS / table.name)[0]) == list(read_table(table)[0])
    assert_same_tables(OURS, capture(BOTH) / OUTPUT)


def test_statistics_are_derived_when_the_export_lacks_them():
    for table in without_device_results(Path("capture")).glob("*_statistic_*.csv"):
        table.unlink()
    cli("analyse", "capture", "-o", OURS)
    theirs = capture(BOTH) / OUTPUT
    assert_same_table(OURS, theirs, "op_statistic.csv")
    ours, theirs = (
        sorted(read_table(folder / "api_statistic.csv"), key=lambda row: row["API Name"])
        for folder in (OURS, theirs)
    )
    assert_same_rows(ours, theirs)


def test_all_slices_of_an_export_are_read_in_order():
    export = without_device_results(Path("capture"))
    summary, timeline = only(export.glob("op_summary_*")), only(export.glob("msprof_*.json"))
    header, *rows = summary.read_text().splitlines(keepends=True)
    events = json.loads(timeline.read_text())
    for part in range(12):
        text = header + "".join(rows[part * 3 : part * 3 + 3])
        (export / f"op_summary_slice_{part}_1.csv").write_text(text)
        (export / f"msprof_slice_{part}_1.json").write_text(json.dumps(events[part::12]))
    summary.unlink()
    timeline.unlink()
    cli("analyse", "capture", "-o", OURS)
    for name in ("kernel_details.csv", "operator_details.csv", "step_trace_time.csv"):
        assert_same_table(OURS, capture(BOTH) / OUTPUT, name)


@pytest.mark.parametrize("name", DATABASES)
def test_a_database_gives_the_vendors_database_again(name):
    theirs = only((capture(name) / OUTPUT).glob("ascend*.db"))
    cli("analyse", capture(name), "-o", OURS, "--export", "text,db")
    ours = OURS / theirs.name
    assert table_names(theirs) - table_names(ours) <= {"status_info"}
    # This release has the types and the shapes in each other's columns.
    assert framework_rows(ours) == framework_rows(theirs, inputs="inputShapes, inputDtypes")
    for table in ("OP_MEMORY", "MEMORY_RECORD"):
        assert named_rows(ours, table) == named_rows(theirs, table)
    for table in ("TASK", "CANN_API", "COMPUTE_TASK_INFO", "COMMUNICATION_OP", "STEP_TIME"):
        assert query(ours, f"SELECT * FROM {table}") == query(theirs, f"SELECT * FROM {table}")
    ((kernels,),) = query(
        theirs,
        "SELECT (SELECT count(*) FROM COMPUTE_TASK_INFO) + (SELECT count(*) FROM COMMUNICATION_OP)",
    )
    assert len(read_table(OURS / "kernel_details.csv")) == kernels


@pytest.mark.parametrize("name", [*DATABASES, *FOUR_RANKS])
def test_the_analysis_database_equals_the_vendors(name):
    theirs = capture(name) / OUTPUT / "analysis.db"
    cli("analyse", capture(name), "-o", OURS, "--export", "db")
    assert not list(OURS.glob("*.csv"))
    for table in table_names(theirs):
        names = ", ".join(column for column, _ in columns(theirs, table))
        our_rows, their_rows = (
            query(path, f"SELECT {names} FROM {table} ORDER BY {names}")
            for path in (OURS / "analysis.db", theirs)
        )
        assert_same_json([*map(list, our_rows)], [*map(list, their_rows)], table)


def test_an_export_without_a_framework_is_read():
    export = capture("msprof-export/mindstudio_profiler_output")
    cli("analyse", export.parent, "-o", OURS)
    for stem in ("op_summary", "op_statistic", "api_statistic", "task_time"):
        assert_same_rows(
            read_table(OURS / f"{stem}.csv"), read_table(only(export.glob(f"{stem}_*")))
        )
    assert float(only(read_table(OURS / "step_trace_time.csv"))["Computing"]) > 0


def test_marks_of_a_cann_database_reach_the_timeline():
    database = capture("msprof-db/msprof_0.db")
    cli("analyse", database, "-o", OURS)
    marks = query(
        database, "SELECT value, startNs FROM MSTX_EVENTS JOIN STRING_IDS ON message = id"
    )
    events, _ = timeline_events(OURS / "trace_view.json")
    assert marks and set(marks) <= {(event["name"], event["ts"]) for event in events}
