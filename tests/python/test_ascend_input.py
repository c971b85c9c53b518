"""Ascend captures that are damaged, partial, protected, or many."""

import csv
import io
import json
import multiprocessing
import os
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import ascend_variants as variants
import opscope
from ascend_files import Framework, Range, write_framework, write_info
from ascend_jobs import Job, install_msprof
from opscope._results.profile import analyse
from support import PROGRAM, cli, fingerprint, only, read_json, remove
from tables import OUTPUT, assert_same_table, assert_same_tables, query, read_table, table_names

OURS = Path("ours")


def job(folder="job_ascend_pt", **options):
    return Job(5).write(folder, **{"is_exported": True} | options)


def test_the_whole_set_is_written_into_the_capture():
    capture = job(rank=2)
    assert cli("analyse", capture).stdout == f"{capture / OUTPUT}\n"
    tables = "operator_details kernel_details step_trace_time op_summary op_statistic task_time"
    tables += " api_statistic operator_memory memory_record l2_cache"
    assert {path.name for path in (capture / OUTPUT).iterdir()} == {
        *(f"{stem}.csv" for stem in tables.split()),
        *("trace_view.json", "communication.json", "ascend_pytorch_profiler_2.db", "analysis.db"),
        *("opscope_health.json", "analyse.done", ".opscope_manifest"),
    }
    assert only(capture.glob("logs/*.log")).read_text().endswith("done\n")


@pytest.mark.parametrize(
    ("recorded", "flags", "suffixes"),
    [
        (["db"], [], {".db"}),
        (["db"], ["--export", "text"], {".csv"}),
        (["text"], ["--export=db"], {".db"}),
        (["db"], ["--export", "db,text"], {".csv", ".db"}),
    ],
)
def test_the_export_type_is_the_flags_or_else_the_captures(recorded, flags, suffixes):
    cli("analyse", job(exports=recorded), "-o", OURS, *flags)
    assert {path.suffix for path in OURS.iterdir()} & {".csv", ".db"} == suffixes


def test_kernels_that_drive_collectives_are_listed_but_do_not_compute():
    driven = Job(5, steps=0)
    for kernel in driven.kernels:
        kernel.name, kernel.core = "allreduceAicpuKernel", "AI_CPU"
    driven.kernels[0].name = "aclnnAdd_Kernel"
    assert not cli("analyse", driven.write("job_ascend_pt", is_exported=True), "-o", OURS).stderr
    assert len(read_table(OURS / "kernel_details.csv")) == len(driven.kernels) > 1
    computing = (driven.kernels[0].end - driven.kernels[0].start) / 1000
    assert query(OURS / "analysis.db", "SELECT computing FROM StepTraceTime") == [(computing,)]


def test_a_daemon_process_can_analyse():
    capture = job()
    daemon = multiprocessing.get_context("fork").Process(
        target=analyse, args=[capture], daemon=True
    )
    daemon.start()
    daemon.join(60)
    assert daemon.exitcode == 0 and (capture / OUTPUT / "analyse.done").exists()


def test_a_read_only_capture_of_another_owner_is_read_and_not_touched():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        capture = job(folder / "job_ascend_pt")
        before = fingerprint(capture)
        for path in [*capture.rglob("*"), capture]:
            path.chmod(0o555)
        nobody = {"user": 65534} if os.geteuid() == 0 else {}
        command = [shutil.copy(PROGRAM, folder), "analyse", capture]
        refused = subprocess.run(command, capture_output=True, text=True, **nobody)
        assert refused.returncode == 1 and f"{capture / OUTPUT}" in refused.stderr
        assert "Permission denied" in refused.stderr
        subprocess.run([*command, "-o", folder / "ours"], check=True, **nobody)
        assert read_table(folder / "ours/kernel_details.csv") and fingerprint(capture) == before


FILES = [
    *(f"FRAMEWORK/torch.{name}" for name in ("op_range", "op_mark", "memory_usage", "gc_record")),
    *(f"FRAMEWORK/torch.python_tracer_{name}" for name in ("func", "hash")),
    *(f"PROF_*/*/{name}" for name in ("msprof_1.json", "op_summary_1.csv")),
    "PROF_*/msprof_1.db",
    "profiler_info.json",
    "profiler_metadata.json",
]


@pytest.mark.parametrize("pattern", FILES)
def test_a_cut_off_file_is_named_and_the_rest_is_read(pattern):
    file = only(job().glob(pattern))
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) * 2 // 3 + 1])
    assert file.name in cli("analyse", "job_ascend_pt", "-o", OURS).stderr
    assert len(read_table(OURS / "operator_details.csv")) > 20
    assert len(read_table(OURS / "kernel_details.csv")) > 10
    assert read_json(OURS / "trace_view.json")


@pytest.mark.parametrize("pattern", FILES)
def test_no_cut_or_flipped_byte_crashes(pattern):
    file = only(job().glob(pattern))
    whole = file.read_bytes()
    for at in range(0, len(whole), len(whole) // 6 + 1):
        for damaged in (whole[:at], whole[:at] + b"\xff" * 9 + whole[at + 9 :]):
            file.write_bytes(damaged)
            cli("analyse", "job_ascend_pt", "-o", OURS)
            assert read_json(OURS / "trace_view.json")


@pytest.mark.parametrize(
    ("pattern", "said"),
    [
        ("FRAMEWORK/torch.op_range", "has no torch.op_range; operators are missing"),
        ("FRAMEWORK/torch.python_tracer_hash", "names of Python calls are missing"),
        ("FRAMEWORK/torch.python_tracer_func", "Python calls are missing"),
        ("FRAMEWORK/torch.memory_usage", "the operators' memory events are missing"),
        ("FRAMEWORK", "has no FRAMEWORK/torch.*; operators and steps are missing"),
        ("profiler_info.json", "has no profiler_info.json"),
        ("PROF_*", "has no PROF_* folder; the device's data is missing"),
    ],
)
def test_a_missing_part_is_named_with_what_was_lost(pattern, said):
    remove(job(), pattern)
    assert said in cli("analyse", "job_ascend_pt", "-o", OURS).stderr
    assert (OURS / "kernel_details.csv").read_text().count("Duration(us)") == 1


@pytest.mark.parametrize(("option", "table"), [("_l2_cache", "l2_cache"), ("_sys_io", "nic")])
def test_a_missing_system_table_is_named(option, table):
    capture = Job(5).write("job_ascend_pt", is_exported=True)
    remove(capture, "PROF_*/*/l2_cache_1.csv", "PROF_*/msprof_1.db")
    path = only(capture.glob("profiler_info*.json"))
    info = read_json(path)
    info["config"]["experimental_config"][option] = True
    path.write_text(json.dumps(info))
    assert f"has no {table}.csv" in cli("analyse", capture, "-o", OURS).stderr


def test_one_bad_rank_does_not_stop_the_others():
    for rank in range(4):
        job(f"all/rank{rank}_ascend_pt", rank=rank)
    bad = Path("all/rank1_ascend_pt")
    remove(bad, "PROF_*")
    for file in (bad / "FRAMEWORK").iterdir():
        file.write_bytes(b"\xff" * 7)
    result = cli("analyse", "all", "-o", OURS, status=1)
    good = [f"rank{rank}_ascend_pt" for rank in (0, 2, 3)]
    assert sorted(path.parent.name for path in OURS.glob("*/analyse.done")) == good
    assert "rank1_ascend_pt" in result.stderr and len(result.stdout.splitlines()) == 3
    with pytest.warns(opscope.OpscopeWarning, match="rank1_ascend_pt was not analysed"):
        analyse("all", max_process_number=2, export_type="text")
    assert sorted(path.parts[1] for path in Path("all").glob("*/*/analyse.done")) == good
    with pytest.raises(opscope.CaptureError, match="rank1_ascend_pt"):
        analyse(bad)


def test_finding_no_capture_says_what_was_looked_for():
    os.makedirs("empty/inner")
    assert "FRAMEWORK" in cli("analyse", "empty", status=1).stderr
    with pytest.raises(FileNotFoundError, match=r"PROF_\*"):
        analyse("empty")


def test_msprof_is_run_without_a_shell_when_there_is_no_export(monkeypatch):
    install_msprof(monkeypatch)
    capture = job("a b; $(touch hurt)_ascend_pt", is_exported=False)
    assert not cli("analyse", capture).stderr
    assert read_table(capture / OUTPUT / "kernel_details.csv") and not Path("hurt").exists()


def test_a_failure_of_msprof_shows_its_output(monkeypatch):
    install_msprof(monkeypatch)
    capture = job(is_exported=False)
    remove(capture, "PROF_*/prepared")
    assert "status 3, and said: [ERROR] no data in" in cli("analyse", capture).stderr
    assert read_table(capture / OUTPUT / "operator_details.csv")


def test_earlier_results_stay_whole_when_the_new_ones_cannot_be_written():
    capture = job()
    cli("analyse", capture)
    before = fingerprint(capture / OUTPUT)
    failed = subprocess.run(
        [PROGRAM, "analyse", capture],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    )
    assert failed.returncode == 1 and fingerprint(capture / OUTPUT) == before
    assert any("failed" in log.read_text() for log in capture.glob("logs/*"))


def test_partial_results_do_not_replace_the_vendors():
    capture = job()
    (capture / OUTPUT).mkdir()
    (capture / OUTPUT / "operator_details.csv").write_text("the vendor's")
    os.truncate(capture / "FRAMEWORK/torch.op_range", 1000)
    cli("analyse", capture)
    assert (capture / OUTPUT / "earlier/operator_details.csv").read_text() == "the vendor's"


@pytest.mark.parametrize("has_raw_data", [True, False])
def test_simplification_removes_only_what_raw_data_can_give_again(has_raw_data, monkeypatch):
    install_msprof(monkeypatch)
    capture = job(simplifies=True, is_exported=False)
    cann = only(capture.glob("PROF_*"))
    for side in (cann / "host", only(cann.glob("device_*"))) if has_raw_data else ():
        (side / "data").mkdir(parents=True)
        (side / "data/slice_0").write_text("raw")
    cli("summary", capture)
    before = fingerprint(capture)
    analyse(capture)
    gone = {path.parent.name for path, digest in before.items() if digest and not path.exists()}
    assert gone == ({"mindstudio_profiler_output", cann.name} if has_raw_data else set())
    assert len(list(cann.glob("*/data/*"))) == 2 * has_raw_data


def analysed_job():
    source = Job(6, steps=3)
    capture = source.write("job_ascend_pt", is_exported=True)
    variants.write_communication(source, capture)
    variants.write_cann_memory(source, capture)
    cli("analyse", capture)
    return capture


def row_counts(folder):
    counts = {path.name: len(read_table(path)) for path in folder.glob("*.csv")}
    for path in folder.glob("*.db"):
        for table in table_names(path) - {"STRING_IDS"}:
            counts[table] = only(query(path, f"SELECT count(*) FROM {table}"))[0]
    return counts


MEMORY_TABLES = [f"{OUTPUT}/operator_memory.csv", f"{OUTPUT}/memory_record.csv"]


@pytest.mark.parametrize(
    "gone",
    [
        ["PROF_*/msprof_1.db"],  # as torch_npu leaves it
        ["PROF_*/analyze", "PROF_*/*/l2_cache*", "PROF_*/*/*mem*"],
        ["FRAMEWORK/torch.memory_usage"],
        ["FRAMEWORK", "PROF_*", MEMORY_TABLES[0]],
        ["FRAMEWORK", MEMORY_TABLES[0]],
        ["PROF_*", MEMORY_TABLES[0]],
    ],
    ids=" ".join,
)
def test_analysing_again_loses_nothing_that_only_the_results_have(gone):
    capture = analysed_job()
    before = row_counts(capture / OUTPUT)
    remove(capture, *gone)
    assert all("moved to" in line for line in cli("analyse", capture).stderr.splitlines())
    assert row_counts(capture / OUTPUT) == before


def test_the_database_stands_in_for_lost_tables_and_a_cut_off_timeline():
    capture = analysed_job()
    before = row_counts(capture / OUTPUT)
    remove(capture, "FRAMEWORK", "PROF_*", *MEMORY_TABLES)
    os.truncate(capture / OUTPUT / "trace_view.json", 9000)
    assert "trace_view.json is cut off" in cli("analyse", capture).stderr
    after = row_counts(capture / OUTPUT)
    for name in ("operator_details.csv", "PYTORCH_API", "OP_MEMORY", "MEMORY_RECORD", "GC_RECORD"):
        assert after[name] == before[name]


def cut_off(path):
    """Inside a row, or inside an event."""
    os.truncate(path, path.read_bytes().index(b",", path.stat().st_size // 2))


def kernels_in(folder, *columns):
    rows = read_table(folder / "kernel_details.csv")
    return sorted([row[name] for name in ("Name", "Duration(us)", *columns)] for row in rows)


@pytest.mark.parametrize(
    "name",
    ["msprof_1.json", *(f"{n}_1.csv" for n in ("op_summary", "operator_memory", "memory_record"))],
)
def test_canns_database_stands_in_for_what_is_cut_off_in_its_export(name):
    capture = analysed_job()
    whole = (capture / OUTPUT).rename("whole")
    cut_off(only(capture.glob(f"PROF_*/*/{name}")))
    assert f"{name} is cut off" in cli("analyse", capture, "-o", OURS).stderr
    # The database also has the tasks that a collective is made of.
    assert row_counts(OURS) | {"task_time.csv": 0} == row_counts(whole) | {"task_time.csv": 0}
    assert_same_table(OURS, whole, "operator_details.csv")
    assert kernels_in(OURS) == kernels_in(whole)
    computing = [row for row in kernels_in(OURS, "Type", "Block Num") if "hcom" not in row[0]]
    assert computing and all(row[2:] == [row[0][:9], "8"] for row in computing)


def test_the_timeline_gives_the_kernels_that_a_cut_off_table_has_lost():
    capture = analysed_job()
    whole = (capture / OUTPUT).rename("whole")
    remove(capture, "PROF_*/msprof_1.db")
    summary = only(capture.glob("PROF_*/*/op_summary_1.csv"))
    cut_off(summary)
    assert "op_summary_1.csv is cut off" in cli("analyse", capture, "-o", OURS).stderr
    assert kernels_in(OURS) == kernels_in(whole)
    assert read_table(OURS / "kernel_details.csv")[0]["aic_mac_ratio"] == "0.25"
    summary.unlink()
    assert "has no op_summary_*.csv" in cli("analyse", capture, "-o", OURS).stderr
    assert kernels_in(OURS) == kernels_in(whole)


@pytest.mark.parametrize("name", ["kernel_details", "op_statistic", "task_time", "operator_memory"])
def test_a_cut_off_table_of_the_results_is_made_whole(name):
    capture = analysed_job()
    before = row_counts(capture / OUTPUT)
    remove(capture, "FRAMEWORK", "PROF_*", f"{OUTPUT}/op_summary.csv")
    cut_off(capture / OUTPUT / f"{name}.csv")
    assert f"{name}.csv is cut off" in cli("analyse", capture, "-o", OURS).stderr
    assert row_counts(OURS)[f"{name}.csv"] == before[f"{name}.csv"]


@pytest.mark.parametrize("name", ["msprof_1.json", "op_summary_1.csv"])
def test_a_missing_slice_is_named_and_the_database_stands_in(name):
    capture = analysed_job()
    whole = (capture / OUTPUT).rename("whole")
    path = only(capture.glob(f"PROF_*/*/{name}"))
    path.write_text("[]" if path.suffix == ".json" else "".join(path.read_text().splitlines(1)[:2]))
    path.rename(path.with_name(name.replace("_1.", "_slice_1_1.")))
    assert "_slice_0_* is missing" in cli("analyse", capture, "-o", OURS).stderr
    assert kernels_in(OURS) == kernels_in(whole)


def cut_after_a_row(path, less=0):
    """With `less`, inside that row's last cell."""
    os.truncate(path, path.read_bytes().index(b"\n", path.stat().st_size // 2) + 1 - less)


@pytest.mark.parametrize("less", [0, 3])
def test_a_table_of_kernels_that_only_looks_whole_is_completed_from_the_results(less):
    capture = analysed_job()
    remove(capture, "PROF_*/msprof_1.db", f"{OUTPUT}/*.db")
    cut_after_a_row(only(capture.glob("PROF_*/*/op_summary_1.csv")), less)
    assert "op_summary_1.csv is cut off" in cli("analyse", capture, "-o", OURS).stderr
    assert_same_table(OURS, capture / OUTPUT, "kernel_details.csv")


def test_a_missing_last_slice_of_the_timeline_is_named_and_its_kernels_count():
    source = Job(5)
    capture = source.write("job_ascend_pt", is_exported=True)
    cli("analyse", capture, "-o", "whole")
    remove(capture, "PROF_*/msprof_1.db")
    path = only(capture.glob("PROF_*/*/msprof_1.json"))
    path = path.rename(path.with_name("msprof_slice_0_1.json"))
    assert not cli("analyse", capture, "-o", OURS).stderr
    del source.kernels[-3:]
    path.write_text(json.dumps(list(source.timeline())))
    assert f"{path.name} seems to be missing" in cli("analyse", capture, "-o", OURS).stderr
    assert row_counts(OURS)["task_time.csv"] == row_counts(Path("whole"))["task_time.csv"]


def test_the_results_stand_in_for_a_cut_off_timeline_of_the_export():
    capture = analysed_job()
    remove(capture, "PROF_*/msprof_1.db")
    cut_off(only(capture.glob("PROF_*/*/msprof_1.json")))
    assert "msprof_1.json is cut off" in cli("analyse", capture, "-o", OURS).stderr
    for name in ("operator_details.csv", "step_trace_time.csv"):
        assert_same_table(OURS, capture / OUTPUT, name)


def test_the_table_of_operators_outlives_a_cut_off_timeline():
    capture = analysed_job()
    remove(capture, "FRAMEWORK", "PROF_*", f"{OUTPUT}/*.db")
    os.truncate(capture / OUTPUT / "trace_view.json", 9000)
    cli("analyse", capture, "-o", OURS)
    assert_same_table(OURS, capture / OUTPUT, "operator_details.csv")


@pytest.mark.parametrize("name", ["operator_memory", "memory_record"])
def test_a_missing_memory_table_is_taken_from_the_database_or_named(name):
    capture = analysed_job()
    whole = (capture / OUTPUT).rename("whole")
    remove(capture, f"PROF_*/*/{name}_1.csv")
    assert not cli("analyse", capture, "-o", OURS).stderr
    assert row_counts(OURS) == row_counts(whole)
    remove(capture, "PROF_*/msprof_1.db")
    assert f"has no {name}.csv" in cli("analyse", capture, "-o", OURS).stderr


@pytest.mark.parametrize(
    ("gone", "said"),
    [
        (["kernel_details.csv", "op_summary.csv"], "has no kernel_details.csv"),
        (["operator_memory.csv", "memory_record.csv"], "has no operator_memory.csv"),
        (["communication.json"], "has no communication.json"),
        (["communication_matrix.json"], "has no communication_matrix.json"),
        ([], ""),
    ],
    ids=str,
)
def test_a_missing_file_of_the_results_is_named(gone, said):
    capture = analysed_job()
    remove(capture, "FRAMEWORK", "PROF_*", *(f"{OUTPUT}/{name}" for name in ("*.db", *gone)))
    warnings = cli("analyse", capture, "-o", OURS).stderr
    assert said in warnings and bool(warnings) == bool(said)


def test_the_analysis_database_alone_gives_steps_and_communication():
    capture = analysed_job()
    before = row_counts(capture / OUTPUT)
    remove(capture, "FRAMEWORK", "PROF_*", f"{OUTPUT}/*.csv", f"{OUTPUT}/*.json", f"{OUTPUT}/asc*")
    assert "has no trace_view.json" in cli("analyse", capture, "-o", OURS).stderr
    for name in ("StepTraceTime", "CommAnalyzerTime", "CommAnalyzerMatrix"):
        assert row_counts(OURS)[name] == before[name]


@pytest.mark.parametrize("other", ["database", "results", None])
def test_a_cut_off_analysis_of_communication_gives_all_that_can_be_had(other):
    capture = analysed_job()
    before = row_counts(capture / OUTPUT)
    remove(capture, *[OUTPUT] * (other != "results"), *["*/analyze/*.db"] * (other != "database"))
    cut_off(only(capture.glob("PROF_*/analyze/communication.json")))
    assert "communication.json is cut off" in cli("analyse", capture, "-o", OURS).stderr
    after = row_counts(OURS)
    kept = after.pop("CommAnalyzerBandwidth") / before.pop("CommAnalyzerBandwidth")
    assert after == before and (kept == 1 if other else 0.3 < kept < 0.6)


def test_the_rows_of_several_captures_in_one_profile_count_once():
    captures = [Job(seed).write(f"job{seed}_ascend_pt", is_exported=True) for seed in (5, 6)]
    variants.write_cann_memory(Job(5), captures[0])
    remove(captures[0], "PROF_*/msprof_1.db")
    for number, capture in enumerate(captures):
        cli("analyse", capture, "-o", str(number))
    sources = tuple((os.fsencode(capture), 0, 0) for capture in captures)
    opscope.Profile(opscope._core.Profile(sources, (), False)).export_tables(OURS)
    assert kernels_in(OURS, "aic_mac_ratio") == sorted(
        kernels_in(Path("0"), "aic_mac_ratio") + kernels_in(Path("1"), "aic_mac_ratio")
    )
    ours, first = (
        [row for row in read_table(folder / "operator_memory.csv") if "cann::" in row["Name"]]
        for folder in (OURS, Path("0"))
    )
    assert ours == first != []


def test_the_losses_that_several_results_state_add_up():
    captures = [job(f"job{number}_ascend_pt") for number in range(2)]
    for capture in captures:
        os.truncate(capture / "FRAMEWORK/torch.op_range", 3000)
        cli("analyse", capture)
        remove(capture, "PROF_*", "FRAMEWORK")
    sources = tuple((os.fsencode(capture), 0, 0) for capture in captures)
    both = opscope.Profile(opscope._core.Profile(sources, (), False))
    assert both.health["damaged_parts"] == 2 * opscope.load(captures[0]).health["damaged_parts"] > 0


def test_partial_results_do_not_replace_our_whole_ones():
    capture = analysed_job()
    whole = (capture / OUTPUT / "operator_details.csv").read_bytes()
    for length in (3000, 1000):
        os.truncate(capture / "FRAMEWORK/torch.op_range", length)
        cli("analyse", capture)
        assert (capture / OUTPUT / "earlier/operator_details.csv").read_bytes() == whole


def test_a_damaged_table_that_stays_in_the_results_counts_once():
    capture = job()
    cli("analyse", capture)
    remove(capture, "PROF_*", "FRAMEWORK")
    os.truncate(capture / OUTPUT / "l2_cache.csv", 2)
    for _ in range(2):
        assert "l2_cache.csv" in cli("analyse", capture).stderr
        assert read_json(capture / OUTPUT / "opscope_health.json")["damaged_parts"] == 1


def test_of_an_export_that_was_made_twice_the_later_is_read():
    capture = job()
    cli("analyse", capture, "-o", "once")
    for path in list(capture.glob("PROF_*/mindstudio_profiler_output/*")):
        stale, fresh = (path.with_stem(path.stem[:-1] + f"2026010100{m}00") for m in (10, 15))
        path.rename(fresh)
        stale.write_text("stale")
    assert not cli("analyse", capture, "-o", "twice").stderr
    assert row_counts(Path("twice")) == row_counts(Path("once"))


def test_a_missing_file_of_queue_marks_is_named():
    capture = job()
    remove(capture, "FRAMEWORK/torch.op_mark")
    assert "torch.op_mark; kernels belong to no operator" in cli("analyse", capture).stderr


def test_ranges_that_start_together_or_overlap_in_part():
    spans = {"inner": (0, 4), "outer": (0, 10), "across": (8, 14), "next": (10, 12)}
    ranges = [Range(1000 * start, 1000 * end, name) for name, (start, end) in spans.items()]
    write_info(Path("odd_ascend_pt"))
    write_framework(Path("odd_ascend_pt"), Framework(ranges))
    cli("analyse", "odd_ascend_pt", "-o", OURS)
    rows = read_table(OURS / "operator_details.csv")
    times = [(row["Name"], float(row["Host Self Duration(us)"])) for row in rows]
    assert times == [("outer", 6), ("inner", 4), ("across", 0), ("next", 2)]


def through_spreadsheet(text, delimiter=",", **style):
    out = io.StringIO()
    rows = ([cell.strip() for cell in row] for row in csv.reader(io.StringIO(text, newline="")))
    csv.writer(out, delimiter=delimiter, **style).writerows(rows)
    return out.getvalue()


SAVED = {
    "line feeds": lambda text: text.replace("\r\n", "\n").encode(),
    "doubled returns": lambda text: text.replace("\r\n", "\r\r\n").encode(),
    "byte-order mark": lambda text: through_spreadsheet(text).encode("utf-8-sig"),
    "all quoted": lambda text: through_spreadsheet(text, quoting=csv.QUOTE_ALL).encode(),
    "semicolons": lambda text: through_spreadsheet(text, ";").encode(),
    "tabs in UTF-16": lambda text: through_spreadsheet(text, "\t").encode("utf-16"),
    "empty rows": lambda text: (text + ",,,\r\n\r\n").encode(),
}


@pytest.mark.parametrize("how", SAVED)
def test_tables_that_were_saved_again_are_read_as_the_originals(how):
    cli("analyse", job(), "-o", "first", "--export", "text")
    saved = Path(shutil.copytree("first", "saved"))
    for table in saved.glob("*.csv"):
        table.write_bytes(SAVED[how](table.read_bytes().decode()))
    assert not cli("analyse", saved, "-o", OURS).stderr
    assert_same_tables(OURS, Path("first"))


@pytest.mark.parametrize(
    ("row", "computing", "said"),
    [
        ('0,1,"2,214.72",7', "2214.72", ""),
        ("0;1;2.214,72;7", "2214.72", ""),
        ("0;1;2\u00a0214,72;7", "2214.72", ""),
        ("0,1,5,7\nTotal,,5,7", "5.0", "no number: 'Total' in row 3, column 1"),
        ("0,1,#DIV/0!,7", "0", "no number: '#DIV/0!' in row 2, column 3"),
        ("0,1,,7", "0", "no number: '' in row 2, column 3"),
        ("0,1,5", "5.0", "no number: '' in row 2, column 4"),
        ("0,,5,7", "5.0", ""),
    ],
)
def test_numbers_as_a_spreadsheet_shows_them_are_read_or_named(row, computing, said):
    header = "Device_id,Step,Computing,Free".replace(",", row[1])
    os.mkdir("results")
    Path("results/step_trace_time.csv").write_text(f"{header}\n{row}\n", encoding="utf-8")
    warnings = cli("analyse", "results", "-o", OURS).stderr
    assert said in warnings and ("no number" in warnings) == bool(said)
    assert only(read_table(OURS / "step_trace_time.csv"))["Computing"] == computing


@pytest.mark.parametrize(("cells", "column"), [(",5", 4), ("\t,5", 4), ("1736408883704100,", 5)])
def test_a_kernel_without_a_time_counts_as_damage(cells, column):
    os.mkdir("results")
    Path("results/kernel_details.csv").write_text(
        "Step Id,Name,Accelerator Core,Start Time(us),Duration(us),aic_mac_time(us)\n"
        f",a,AI_CORE,1736408883704000,5,\n,b,AI_CORE,{cells},\n"
    )
    warnings = cli("analyse", "results", "-o", OURS).stderr
    assert f"1 cell that is no number: '' in row 3, column {column}" in warnings
    assert json.loads((OURS / "opscope_health.json").read_text())["damaged_parts"] == 1


@pytest.mark.parametrize(("first", "is_named"), [(-9 * 10**15, True), (0, False)])
def test_times_too_far_apart_to_subtract_are_named(first, is_named):
    starts = [first, *range(1736408883704000, 1736408883704300, 100)]
    os.mkdir("results")
    Path("results/kernel_details.csv").write_text(
        "Step Id,Name,Type,Accelerator Core,Start Time(us),Duration(us)\n"
        + "".join(f"1,a,A,AI_CORE,{start},5\n" for start in starts)
    )
    assert ("292 years apart" in cli("summary", "results").stdout) == is_named


def test_a_table_with_other_headers_is_refused():
    os.mkdir("results")
    Path("results/step_trace_time.csv").write_text("STEP,COMPUTING\n1,5\n")
    assert "has no column 'Step'" in cli("analyse", "results", status=1).stderr


def test_any_name_stays_text_in_every_file():
    names = ["=cmd|' /C calc'!A0", 'a"b,c\nd', "'); DROP TABLE STRING_IDS; --", "bad \udcff"]
    capture = Path("names_ascend_pt")
    write_info(capture)
    write_framework(capture, Framework([Range(n * 9, n * 9 + 5, s) for n, s in enumerate(names)]))
    cli("analyse", capture, "-o", OURS)
    valid = [*names[:3], "bad \ufffd"]
    rows = read_table(OURS / "operator_details.csv")
    assert [row["Name"] for row in rows] == ["'" + valid[0], *valid[1:]]
    for file in ("trace_view.json", "ascend_pytorch_profiler.db"):
        assert [event.name for event in opscope.load(OURS / file).events()] == valid


def test_a_timeline_with_the_vendors_trailing_comma_is_repaired():
    cli("analyse", job(has_device=False), "-o", "first")
    Path("lone.json").write_text(Path("first/trace_view.json").read_text().rstrip("]\n") + ",]")
    cli("analyse", "lone.json", "-o", OURS)
    assert_same_table(OURS, Path("first"), "operator_details.csv")
