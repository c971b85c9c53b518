"""msprof-analyze, unmodified, on our table set."""

import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

import ascend_peers
from ascend_jobs import Job
from support import cli, only, real_profiles
from tables import OUTPUT, assert_same_json, assert_same_rows, query, read_table


def msprof_analyze(*arguments):
    command, environment = ascend_peers.msprof_analyze(*arguments)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 and "[ERROR]" not in done.stdout + done.stderr, done


def cluster(folder):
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
    rows = read_table(cluster(ranks) / "cluster_step_trace_time.csv")
    for rank in range(2):
        ours = read_table(Path(ranks, f"rank{rank}_ascend_pt", OUTPUT, "step_trace_time.csv"))
        found = [row for row in rows if (row["Type"], row["Index"]) == ("rank", str(rank))]
        assert_same_rows(found, ours, skip=["Device_id"])


def test_cluster_reads_our_databases():
    ranks = generated("db")
    found = query(
        cluster(ranks) / "cluster_analysis.db",
        "SELECT step, computing FROM ClusterStepTraceTime WHERE type = 'rank' AND \"index\" = '1'",
    )
    ours = Path(ranks, "rank1_ascend_pt", OUTPUT, "analysis.db")
    assert found and sorted(found) == query(ours, "SELECT step, computing FROM StepTraceTime")


@pytest.mark.slow
@pytest.mark.parametrize("export", ["text", "db"])
def test_cluster_finds_the_same_in_our_results_as_in_the_vendors(export):
    source = real_profiles(f"ascend/{export}-level1")
    ours = cluster(with_our_results(source, "ours", export))
    theirs = cluster(shutil.copytree(source, "theirs", copy_function=shutil.copyfile))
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
    assert only(Path("compared").glob("*.xlsx")) and any(cluster("ours").iterdir())
