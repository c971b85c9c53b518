"""msprof-analyze, unmodified: on our table set, and beside `opscope cluster`."""

import collections
import json
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

import ascend_peers
from ascend_jobs import Job
from cluster_jobs import cluster, numbers
from support import cli, only, real_profiles
from tables import OUTPUT, assert_same_json, assert_same_rows, query, read_table


def msprof_analyze(*arguments):
    command, environment = ascend_peers.msprof_analyze(*arguments)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 and "[ERROR]" not in done.stdout + done.stderr, done


def their_cluster(folder):
    msprof_analyze("cluster", "-d", folder, "-m", "all")
    return Path(folder, "cluster_analysis_output")


def with_our_results(source, folder, export):
    for capture in source.iterdir():
        cli("analyse", capture, "-o", Path(folder, capture.name, OUTPUT), "--export", export)
    return folder


def generated(export):
    for rank in range(2):
        Job(rank).write(f"jobs/rank{rank}_ascend_pt", rank=rank, is_exported=True)
    return with_our_results(Path("jobs"), "ours", export)


def test_cluster_reads_our_text():
    ranks = generated("text")
    rows = read_table(their_cluster(ranks) / "cluster_step_trace_time.csv")
    for rank in range(2):
        ours = read_table(Path(ranks, f"rank{rank}_ascend_pt", OUTPUT, "step_trace_time.csv"))
        found = [row for row in rows if (row["Type"], row["Index"]) == ("rank", str(rank))]
        assert_same_rows(found, ours, skip=["Device_id"])


@pytest.mark.slow
def test_cluster_reads_our_databases():
    ranks = generated("db")
    found = query(
        their_cluster(ranks) / "cluster_analysis.db",
        "SELECT step, computing FROM ClusterStepTraceTime WHERE type = 'rank' AND \"index\" = '1'",
    )
    ours = Path(ranks, "rank1_ascend_pt", OUTPUT, "analysis.db")
    assert found and sorted(found) == query(ours, "SELECT step, computing FROM StepTraceTime")


@pytest.mark.slow
@pytest.mark.parametrize("export", ["text", "db"])
def test_cluster_finds_the_same_in_our_results_as_in_the_vendors(export):
    source = real_profiles(f"ascend/{export}-level1")
    ours = their_cluster(with_our_results(source, "ours", export))
    theirs = their_cluster(shutil.copytree(source, "theirs", copy_function=shutil.copyfile))
    if export == "text":
        name = "cluster_step_trace_time.csv"
        assert_same_rows(
            *(sorted(read_table(f / name), key=lambda row: row["Index"]) for f in (ours, theirs))
        )
        name = "cluster_communication_matrix.json"
        assert_same_json(*(json.loads((f / name).read_text()) for f in (ours, theirs)))
    else:
        sql = "SELECT * FROM ClusterCommunicationMatrix ORDER BY 1, 2, 3, 4, 5"
        rows = [[*map(list, query(f / "cluster_analysis.db", sql))] for f in (ours, theirs)]
        assert rows[1]
        assert_same_json(*rows)


@pytest.mark.slow
@pytest.mark.parametrize("export", ["text", "db"])
def test_compare_reads_our_results(export):
    ranks = with_our_results(real_profiles(f"ascend/{export}-level1"), "ours", export)
    first, second = sorted(Path(ranks).iterdir())
    msprof_analyze("compare", "-d", first, "-bp", second, "-o", "compared")
    with zipfile.ZipFile(only(Path("compared").glob("*.xlsx"))) as sheet:
        texts = sheet.read("xl/sharedStrings.xml").decode()
    assert "aten::conv2d" in texts and "Conv2D" in texts


@pytest.mark.slow
@pytest.mark.parametrize("export", ["text", "db"])
def test_compare_and_cluster_read_what_we_make_of_kineto_traces(export):
    folders = [Path(f"ours/rank{rank}_ascend_pt") for rank in range(2)]
    for rank, folder in enumerate(folders):
        trace = only(real_profiles("kineto/eight-ranks").glob(f"worker{rank}_*"))
        cli("analyse", trace, "-o", folder / OUTPUT, "--export", export)
    msprof_analyze("compare", "-d", folders[0], "-bp", folders[1], "-o", "compared")
    assert only(Path("compared").glob("*.xlsx")) and any(their_cluster("ours").iterdir())


@pytest.mark.slow
def test_the_advisor_says_the_same_after_our_analysis():
    def advice(folder):
        command, environment = ascend_peers.msprof_analyze(
            "advisor", "all", "-d", "job_ascend_pt", "-l", "en", "-o", folder
        )
        subprocess.run(command, env=environment, capture_output=True, timeout=200, check=True)
        with zipfile.ZipFile(only(Path(folder).glob("log/*.xlsx"))) as sheet:
            text = sheet.read("xl/sharedStrings.xml").decode()
        # Of kernels that tie, the advisor names any one, by its address in memory.
        return re.sub(r"\w+ Op shape: \S+ dtype: \S+", "", text)

    source = real_profiles("ascend/text-level1/rank0_ascend_pt")
    shutil.copytree(source, "job_ascend_pt", copy_function=shutil.copyfile)
    before = advice("before")
    cli("analyse", "job_ascend_pt")
    assert "136.581ms" in before and advice("after") == before


TIMES = {
    "computing_us": ("Computing", "computing"),
    "exposed_communication_us": ("Communication(Not Overlapped)", "communication_not_overlapped"),
    "overlapped_us": ("Overlapped", "overlapped"),
    "communication_us": ("Communication", "communication"),
    "free_us": ("Free", "free"),
    "stage_us": ("Stage", "stage"),
}


def their_results(folder):
    """The times of each rank, and the MB and ms of each link."""
    if (folder / "cluster_analysis.db").exists():
        database = folder / "cluster_analysis.db"
        columns = ", ".join(names[1] for names in TIMES.values())
        sql = f"SELECT \"index\", {columns} FROM ClusterStepTraceTime WHERE type = 'rank'"
        links = query(
            database,
            "SELECT src_rank, dst_rank, transit_size, transit_time FROM ClusterCommunicationMatrix "
            "WHERE hccl_op_name = 'Total Op Info'",
        )
        return {int(rank): times for rank, *times in query(database, sql)}, links
    rows = read_table(folder / "cluster_step_trace_time.csv")
    matrix = json.loads((folder / "cluster_communication_matrix.json").read_text())
    links = [
        (*map(int, ends.split("-")), link["Transit Size(MB)"], link["Transit Time(ms)"])
        for steps in matrix.values()
        for operations in steps.values()
        for name, operation in operations.items()
        for ends, link in operation.items()
        if name.startswith("Total Op Info")
    ]
    ranks = [row for row in rows if row["Type"] == "rank"]
    return {int(r["Index"]): [float(r[n[0]]) for n in TIMES.values()] for r in ranks}, links


@pytest.mark.slow
@pytest.mark.parametrize("name", ["text-level1", "db-level1", "four-ranks"])
def test_times_and_matrix_are_those_of_msprof_analyze(name):
    source = real_profiles(f"ascend/{name}")
    result = cluster(source)
    copy = shutil.copytree(source, "theirs", copy_function=shutil.copyfile)
    times, links = their_results(their_cluster(copy))
    assert numbers(result) == sorted(times)
    for rank in result["ranks"]:
        # The vendor's times have been through doubles, which hold a quarter of a microsecond.
        ours = [rank["steps"][0][key] for key in TIMES]
        assert ours == pytest.approx(times[rank["rank"]], abs=0.5)
    theirs = collections.defaultdict(float)
    for source, destination, megabytes, milliseconds in links:
        theirs[source, destination, "bytes"] += megabytes * 1e6
        theirs[source, destination, "time_us"] += milliseconds * 1e3
    ours = {
        (link["source"], link["destination"], key): link[key]
        for link in result["links"]
        for key in ("bytes", "time_us")
    }
    assert ours == pytest.approx(dict(theirs), rel=1e-5)
