"""`opscope cluster` on simulated jobs, whose truth is known."""

import contextlib
import gzip
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpu_trace
import opscope
from ascend_jobs import Job as AscendJob
from cluster_jobs import COMPUTE_US, ELEMENTS, TRANSFER_US, Job, cluster, numbers, verdict
from kineto_events import event, kernel, launch, write_trace
from support import (
    PROGRAM,
    assert_strict_nesting,
    cli,
    losses,
    named,
    only,
    read_json,
    real_profiles,
    slices,
)

CAUSES = ["computing", "data_loading", "garbage_collection", "host"]
# Eight ranks: two tensor-parallel groups, and four data-parallel ones across them.
GRID = [[(0, 1, 2, 3), (4, 5, 6, 7)], [(0, 4), (1, 5), (2, 6), (3, 7)]]


@pytest.mark.parametrize("cause", CAUSES)
def test_the_slow_rank_and_its_cause(cause):
    result = cluster(Job(delays={(2, cause): 1500}).write())
    assert verdict(result) == [(2, cause)]
    slow = result["slow_ranks"][0]
    assert slow["delay_us"] == pytest.approx(1500, abs=60)
    assert (slow["host"], slow["late_steps"], slow["steps"]) == ("node1", 6, 6)
    assert result["ranks"][2]["total"][f"{cause}_us"] > result["ranks"][0]["total"][f"{cause}_us"]
    assert ("gemm takes" in slow["evidence"]) == (cause == "computing")
    assert result["warnings"] == result["missing_ranks"] == result["skipped"] == []
    assert "Rank 2 on node1" in cli("cluster", "job").stdout


@settings(max_examples=25)
@given(st.integers(2, 9), st.integers(3, 12), st.sampled_from([40, 1000, 4000]), st.integers())
def test_an_even_job_accuses_nobody(ranks, steps, noise, seed):
    shutil.rmtree("job", ignore_errors=True)
    job = Job(ranks, range(steps if noise == 40 else steps + 5), noise=noise, seed=seed)
    assert verdict(cluster(job.write())) == []


def test_chosen_steps_neither_use_nor_replace_the_kept_summaries():
    job = Job(steps=range(1, 13), delays={(2, "host"): 1500}, delayed_steps=range(7, 13)).write()
    whole = cluster(job, "-o", "out")
    assert verdict(cluster(job, "--steps", "1-6", "-o", "out")) == []
    slow = only(cluster(job, "--steps", "8-", "-o", "out")["slow_ranks"])
    assert (slow["rank"], slow["late_steps"], slow["steps"]) == (2, 5, 5)
    assert cluster(job, "-o", "out")["ranks"] == whole["ranks"]
    assert "cover all steps" in cli("cluster", job, "--steps=3", "--ray=local", status=2).stderr


def test_the_worst_comes_first():
    delays = {(1, "host"): 900, (6, "garbage_collection"): 2000}
    assert verdict(cluster(Job(8, delays=delays).write())) == [
        (6, "garbage_collection"),
        (1, "host"),
    ]


def test_those_who_wait_in_one_group_are_not_blamed_in_the_next():
    result = cluster(Job(8, phases=GRID, delays={(3, "data_loading"): 3000}).write())
    assert verdict(result) == [(3, "data_loading")]
    assert {tuple(group["ranks"]) for group in result["groups"]} == {*GRID[0], *GRID[1]}


@pytest.mark.parametrize(
    ("cause", "steps", "is_named"),
    [("garbage_collection", (4,), True), ("host", (4,), False), ("host", (2, 5, 9), True)],
)
def test_a_rank_that_is_late_now_and_then(cause, steps, is_named):
    job = Job(steps=range(12), delays={(1, cause): 20_000}, delayed_steps=steps)
    assert verdict(cluster(job.write())) == [(1, cause)] * is_named


def test_slow_groups_point_to_the_rank_that_they_share():
    slow = {(4, 5, 6, 7): 2500, (1, 5): 2500}
    result = cluster(Job(8, phases=GRID, transfers=slow).write())
    assert verdict(result) == [(5, "link")]


@pytest.mark.parametrize("described", [Job.described, ("Process Group Name",), ()])
def test_collectives_are_split_into_waiting_and_transfer(described):
    result = cluster(Job(noise=0, delays={(0, "computing"): 1000}, described=described).write())
    assert (result["matched_collectives"], result["unmatched_collectives"]) == (24, 0)
    for rank in result["ranks"]:
        is_slow = rank["rank"] == 0
        assert [step["step"] for step in rank["steps"]] == [1, 2, 3, 4, 5, 6]
        for step in rank["steps"]:
            assert (step["waiting_us"], step["transfer_us"]) == (1000 * (not is_slow), TRANSFER_US)
            assert step["computing_us"] == COMPUTE_US + 1000 * is_slow
    size = only(result["message_sizes"])
    assert (size["operation"], size["up_to_bytes"], size["count"]) == ("allreduce", 4 * ELEMENTS, 6)
    assert size["bytes_per_s"] == pytest.approx(4 * ELEMENTS / TRANSFER_US * 1e6)
    assert [row[0] for row in result["waiting_matrix"]["waited_us"]] == [0, 6000, 6000, 6000]


@pytest.mark.parametrize("described", [Job.described, ()])
def test_a_rank_that_began_recording_a_step_late_is_still_matched(described):
    Job(noise=0, described=described).write()
    trace = json.loads(Path("job/rank1.json").read_text())
    second = next(each for each in trace["traceEvents"] if each["name"] == "ProfilerStep#2")
    trace["traceEvents"] = [each for each in trace["traceEvents"] if each["ts"] >= second["ts"]]
    Path("job/rank1.json").write_text(json.dumps(trace))
    result = cluster("job")
    assert [rank["clock_offset_us"] for rank in result["ranks"]] == [0] * 4
    assert result["matched_collectives"] == 23
    assert "1 collective may lack a member" in only(result["warnings"])


@settings(max_examples=15)
@given(st.lists(st.integers(-(10**8), 10**8) | st.integers(-9000, 9000), min_size=3, max_size=3))
def test_clock_offsets_are_recovered(given_offsets):
    offsets = {f"node{at}": offset for at, offset in enumerate([0, *given_offsets])}
    job = Job(8, phases=GRID, offsets=offsets, delays={(6, "computing"): 2000})
    result = cluster(job.write())
    assert verdict(result) == [(6, "computing")]
    assert [clock["ranks"] for clock in result["clocks"]] == [[0, 1], [2, 3], [4, 5], [6, 7]]
    for clock in result["clocks"]:
        error = abs(clock["offset_us"] - offsets[clock["host"]])
        assert error <= min(clock["uncertainty_us"], 20)
        assert clock["uncertainty_us"] < 3 * TRANSFER_US


def test_any_mix_of_formats():
    Job(delays={(3, "computing"): 2000}).write("plain")
    Path("mixed/deep").mkdir(parents=True)
    shutil.copy("plain/rank0.json", "mixed/deep/a")
    Path("mixed/b.gz").write_bytes(gzip.compress(Path("plain/rank1.json").read_bytes()))
    cli("export", "plain/rank2.json", "-o", "mixed/c.json")
    Path("mixed/d.json").write_text(Path("plain/rank3.json").read_text(), encoding="utf-16")
    results = [cluster(folder) for folder in ("plain", "mixed")]
    for key in ("slow_ranks", "groups", "clocks"):
        assert results[0][key] == results[1][key]


def ascend_links(slow=()):
    for rank in range(4):
        AscendJob(rank).write(f"raw/rank{rank}_ascend_pt", rank=rank, is_exported=True)
        output = Path(f"job/rank{rank}_ascend_pt/ASCEND_PROFILER_OUTPUT")
        cli("analyse", f"raw/rank{rank}_ascend_pt", "-o", output, "--export", "text")
        # Within the group, the ranks are in reverse order.
        links = {
            f"{3 - rank}-{3 - peer}": {
                "Transport Type": "LOCAL" if peer == rank else "HCCS",
                "Transit Size(MB)": 100,
                "Transit Time(ms)": 50 if (rank, peer) in slow else 5,
            }
            for peer in range(4)
        }
        matrix = {"step1": {"collective": {"allreduce-total@77": links}}}
        (output / "communication_matrix.json").write_text(json.dumps(matrix))
        (output / "analysis.db").unlink(missing_ok=True)
    return "job"


def test_measured_links_and_the_rank_behind_the_slow_ones():
    result = cluster(ascend_links(slow=[(1, 0), (1, 3)]))
    rates = {(k["source"], k["destination"]): k["bytes_per_s"] for k in result["links"]}
    assert len(rates) == 16
    assert {ends for ends, rate in rates.items() if rate != 20e9} == {(1, 0), (1, 3)}
    assert [each for each in verdict(result) if each[1] == "link"] == [(1, "link")]


def test_links_that_slow_all_ranks_alike_name_none():
    result = cluster(ascend_links(slow=[(0, 1), (1, 0), (2, 3), (3, 2)]))
    assert "link" not in {cause for _, cause in verdict(result)}


def test_damaged_missing_and_duplicated_ranks_are_named():
    Job(8, delays={(7, "computing"): 2000}).write(only=[0, 1, 2, 3, 5, 7])
    Path("job/rank1.json").write_bytes(b"\0" * 100)
    whole = Path("job/rank2.json").read_bytes()
    Path("job/rank2.json").write_bytes(whole[: len(whole) // 2])
    packed = bytearray(gzip.compress(Path("job/rank3.json").read_bytes()))
    packed[-6] ^= 1
    Path("job/rank3.json").write_bytes(packed)
    shutil.copy("job/rank5.json", "job/rank5_copy.json")
    done = cli("cluster", "job", "--json")
    result = json.loads(done.stdout)
    assert (numbers(result), result["missing_ranks"]) == ([0, 2, 5, 7], [1, 3, 4, 6])
    assert verdict(result) == [(7, "computing")]
    assert {Path(each["path"]).name for each in result["skipped"]} == {
        *("rank1.json", "rank3.json", "rank5_copy.json")
    }
    assert result["ranks"][1]["health"]["cut_off_files"] == 1
    for said in ("missing ranks: 1, 3-4, 6", "duplicate of rank 5", "rank 2: damaged, cut off"):
        assert said in done.stderr
        assert said in cli("cluster", "job").stdout


@pytest.mark.parametrize(
    ("other", "members"),
    [
        ({"steps": range(11, 17), "start": 1_000_100_000}, {}),  # the next cycle
        ({"start": 2_000_000_000}, {}),  # the same job again
        ({"ranks": 5}, {}),  # another job at the same time
        ({}, {"job_id": "other"}),
    ],
)
def test_jobs_and_cycles_are_told_apart(other, members):
    Job(delays={(1, "garbage_collection"): 2000}).write(
        name="a{}.json", job_id="first" if members else ""
    )
    second = Job(delays={(2, "host"): 2000}, **other)
    second.write(name="b{}.json", only=[0, 2, 3], **{"job_id": ""} | members)
    result = cluster("job")
    assert (verdict(result), [run["ranks"] for run in result["runs"]]) == (
        [(1, "garbage_collection")],
        [4, 3],
    )
    assert "there are 2 runs here" in result["warnings"][0]
    assert verdict(cluster("job", "--run", "2")) == [(2, "host")]
    assert "no run 3" in cli("cluster", "job", "--run", "3", status=1).stderr


def test_parts_of_two_runs_do_not_make_one():
    Job().write(only=[0, 2])
    Job(start=2_000_000_000).write(only=[1, 3])
    assert [run["ranks"] for run in cluster("job")["runs"]] == [2, 2]


@pytest.mark.parametrize("members", [{}, {"host_name": "node0"}])
def test_a_long_profile_does_not_bridge_two_runs(members):
    Job().write(only=[0, 2])
    Job(start=1_010_000_000).write(only=[1, 3])
    write_trace([event("cpu_op", "aten::mm", 999_000_000, 20_000_000)], "job/all.json", **members)
    assert [numbers(cluster("job", "--run", run)) for run in "12"] == [[0, 2], [1, 3]]


def test_a_short_profile_does_not_split_a_run():
    Job().write(only=[0, 2])
    Job(start=1_000_000_500).write(only=[1, 3])
    write_trace([event("cpu_op", "aten::mm", 1_000_000_100, 5)], "job/a.json", host_name="node0")
    assert numbers(cluster("job")) == [0, 1, 2, 3]


def test_jobs_without_ids_at_the_same_time():
    # By their names, the files of the two jobs take turns.
    for host, names, delays in ("A", "adeh", {}), ("B", "cbgf", {(2, "garbage_collection"): 3000}):
        for rank, name in enumerate(names):
            Job(delays=delays).write(name=f"{name}.json", only=[rank], host_name=host)
    first, second = (cluster("job", "--run", run) for run in "12")
    assert [rank["host"] for rank in first["ranks"] + second["ranks"]] == [*"AAAABBBB"]
    assert (verdict(first), verdict(second), second["skipped"]) == (
        [],
        [(2, "garbage_collection")],
        [],
    )
    assert "there are 2 runs here" in only(second["warnings"])
    Job().write("wide")
    for host, ranks in ("A", [0, 1]), ("B", [2, 3]):
        Job().write("wide", "x{}.json", only=ranks, host_name=host)
    result = cluster("wide")
    assert [run["ranks"] for run in result["runs"]] == [4, 4]
    assert "may have hosts of another" in result["warnings"][1]


@pytest.mark.parametrize("folders", [("job", "job"), ("job/one", "job/two")])
@pytest.mark.parametrize("members", [{}, {"host_name": ""}])
def test_jobs_without_ids_on_the_same_hosts(folders, members):
    jobs = Job(), Job(delays={(2, "garbage_collection"): 3000}, start=1_000_000_020)
    for job, folder, names in zip(jobs, folders, ("adeh", "cbgf"), strict=True):
        for rank, name in enumerate(names):
            job.write(folder, f"{name}.json", only=[rank], **members)
    shutil.copy(f"{folders[0]}/a.json", f"{folders[0]}/copy.json")
    first, second = (cluster("job", "--run", run) for run in "12")
    assert [Path(rank["path"]).stem for rank in first["ranks"] + second["ranks"]] == [*"adehcbgf"]
    assert (verdict(first), verdict(second)) == ([], [(2, "garbage_collection")])
    assert [run["ranks"] for run in first["runs"]] == [4, 4]
    assert "ran at the same time" in second["warnings"][1]


def test_ranks_that_share_few_steps_are_warned_about():
    Job().write(only=[0, 1])
    Job(steps=range(6, 12)).write(only=[2, 3])
    assert "different steps between 1 and 11" in cluster("job")["warnings"][0]


@pytest.mark.parametrize("name", ["n{0}/rank{0}.json", "a/n{0}/rank{0}.json"])
def test_a_damaged_file_in_a_subfolder_is_named(name):
    Job().write(name=name, distributedInfo={})
    Path("job", name.format(3)).write_text("")
    result = cluster("job")
    assert only(result["skipped"])["path"] == f"job/{name.format(3)}"
    assert result["missing_ranks"] == [3]


def test_bandwidth_without_the_slow_rank_is_warned_about():
    result = cluster(Job(delays={(2, "computing"): 3000}).write(only=[0, 1, 3]))
    assert "6 collectives may lack a member" in result["warnings"][1]


def test_links_show_that_ranks_are_missing():
    ascend_links()
    for rank in (2, 3):
        shutil.rmtree(f"job/rank{rank}_ascend_pt")
    result = cluster("job")
    assert (result["world_size"], result["missing_ranks"]) == (None, [2, 3])


def test_ranks_whose_collectives_do_not_line_up_are_named():
    Job().write(only=[0, 1, 2])
    Job(delays={(0, "host"): 3000}).write(only=[3])
    assert "rank 3: no clock offset" in " ".join(cluster("job")["warnings"])


def test_ranks_without_a_number():
    Job().write(name="report_rank_{}.json", distributedInfo={})
    assert (numbers(cluster("job")), cluster("job")["warnings"]) == ([0, 1, 2, 3], [])
    Job(12).write("bare", "{}.json", distributedInfo={})
    result = cluster("bare")
    assert [rank["path"] for rank in result["ranks"]] == [f"bare/{n}.json" for n in range(12)]
    assert "name no ranks" in only(result["warnings"])
    assert "no two ranks to compare" in cli("cluster", "bare/0.json").stdout


@pytest.mark.parametrize("rank", [None, "0"])
def test_a_capture_and_its_trace_are_one_though_all_runs_have_one_id(rank, monkeypatch):
    if rank:
        monkeypatch.setenv("RANK", rank)
    for is_kept in False, True:
        handler = opscope.tensorboard_trace_handler("job")
        profiler = opscope.profile(on_trace_ready=handler, custom_trace_id_callback=lambda: "id")
        with profiler, opscope.record_function("work"):
            pass
        if not is_kept:
            shutil.rmtree(profiler.capture_path)
    result = cluster("job")
    assert ([run["ranks"] for run in result["runs"]], result["skipped"]) == ([1, 1], [])
    assert Path(only(result["ranks"])["path"]).is_dir()


@pytest.mark.parametrize(("kind", "size"), [("ComplexFloat", 8), ("Float4_e2m1fn_x2", 1)])
def test_the_size_of_a_message_follows_its_type(kind, size):
    for path in Path(Job().write()).iterdir():
        path.write_text(path.read_text().replace('"Float"', f'"{kind}"'))
    assert only(cluster("job")["message_sizes"])["up_to_bytes"] == size * ELEMENTS


def test_nothing_to_read_and_wrong_usage():
    Path("job").mkdir()
    assert "no capture in job" in cli("cluster", "job", status=1).stderr
    Path("job/rank0.json").write_text('{"traceEvents": []}')
    assert "rank0.json is empty" in only(cli("cluster", "job", status=1).stderr.splitlines())
    for wrong in (["--max-memory", "lots"], ["--run", "0"], ["-j", "x"], ["again"]):
        cli("cluster", "job", *wrong, status=2)


def test_kept_summaries_stand_for_unchanged_profiles():
    first = cluster(Job().write(), "-o", "out")
    assert json.loads(Path("out/cluster.json").read_text()) == first
    summaries = sorted(Path("out/summaries").iterdir())
    assert len(summaries) == 4
    assert max(path.stat().st_size for path in summaries) < 2000
    # As after an interruption: one is missing, and one is cut off.
    summaries[0].unlink()
    summaries[1].write_bytes(summaries[1].read_bytes()[:300])
    # This would change the result, if it were read again.
    profile = Path("job/rank2.json")
    status = profile.stat()
    profile.write_text(profile.read_text().replace("node1", "nodeX"))
    os.utime(profile, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert cluster("job", "-o", "out") | {"warnings": []} == first
    profile.touch()
    assert cluster("job", "-o", "out")["ranks"][2]["host"] == "nodeX"


def test_a_summary_is_made_again_for_another_decoder(monkeypatch):
    def kept(*options):
        cluster("job", "-o", "out", *options)
        return min(Path("out/summaries").iterdir()).read_text()

    Job().write()
    usual = kept()
    monkeypatch.setenv("OPSCOPE_CANN", "native")
    assert usual != kept() == kept("--cann", "native")


def test_an_unsound_summary_is_made_again():
    first = cluster(Job().write(), "-o", "out")
    path = min(Path("out/summaries").iterdir())
    sound = path.read_text()
    summary = json.loads(sound)
    rank = only(summary["ranks"])
    facts, most = only(rank["facts"]), 2**63 - 1
    changes = [
        {"collectives": rank["collectives"] * 1000},
        {"collectives": [["g", "allreduce", 1, 1, most, -most, 1, 0, 0]] * 6},
        {"steps": [[1] + [most] * 11] * 6},
        {"facts": [[*facts[:4], most, *facts[5:]]]},
        {"whole": [["text"]]},
    ]
    for ranks in [], [{}], *([rank | change] for change in changes):
        path.write_text(json.dumps(summary | {"ranks": ranks}, separators=(",", ":")))
        assert cluster("job", "-o", "out") | {"warnings": []} == first
        assert path.read_text() == sound


def most_in_flight(*options):
    """The most profiles that the program has open at once, and its result."""
    with open("result", "w") as result:
        process = subprocess.Popen([PROGRAM, "cluster", "job", "--json", *options], stdout=result)
    most = 0
    while process.poll() is None:
        with contextlib.suppress(OSError):
            files = [*Path(f"/proc/{process.pid}/fd").iterdir()]
            # One that is still open afterwards was open at the same moment as the others.
            first, second = ({os.readlink(file) for file in files} for _ in range(2))
            most = max(most, sum("/job/" in name for name in first & second))
        time.sleep(0.001)
    return most, json.loads(Path("result").read_text())


def test_max_memory_limits_the_ranks_in_flight():
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("one core has one rank in flight anyway")
    Path("job").mkdir()
    for rank in range(2):
        gpu_trace.write_trace(Path(f"job/{rank}.json"), 40e6, rank, 2, is_slow=rank == 1)
    # Whether polling catches both files open depends on scheduling.
    for _ in range(20):
        most, result = most_in_flight("--max-memory", "1G")
        if most == 2:
            break
    assert (most, verdict(result)) == (2, [(1, "computing")])
    for limit in ("--max-memory", "30M"), ("-j", "1"):
        most, limited = most_in_flight(*limit)
        assert most <= 1 and limited == result


def test_a_long_profile_stays_small_and_says_so():
    result = cluster(Job(2, range(1100), phases=[[(0, 1)]] * 4, described=()).write(), "-o", "out")
    assert "first 4,096 collectives" in result["warnings"][0]
    assert "first 1,024 steps" in result["warnings"][1]
    rank = result["ranks"][0]
    assert (rank["step_count"], len(rank["steps"])) == (1100, 1024)
    assert rank["total"]["computing_us"] >= 1100 * 4 * COMPUTE_US
    assert max(path.stat().st_size for path in Path("out/summaries").iterdir()) < 500_000


def test_export_puts_chosen_ranks_on_one_clock():
    Job(offsets={"node1": -7_654_321}, noise=0, delays={(3, "garbage_collection"): 700}).write()
    cli("export", "job", "--ranks", "0,3", "-o", "both.json")
    trace = read_json("both.json")
    assert_strict_nesting(trace)
    names = [e["args"]["name"] for e in trace["traceEvents"] if e["name"] == "process_name"]
    assert {"rank 0", "rank 3"} <= set(names)
    ends = {}
    for each in slices(trace, "kernel"):
        if "nccl" in each["name"]:
            ends.setdefault(each["args"]["Seq"], []).append(each["ts"] + each["dur"])
    assert [(len(pair), len(set(pair))) for pair in ends.values()] == [(2, 1)] * 6
    merged = opscope.load("both.json")
    assert losses(merged) == {}
    assert [each.device_time_total for each in named(merged, "aten::mm")] == [COMPUTE_US] * 12
    assert sorted(set(merged.tables["kernel_details"]["Device_id"])) == [0, 3]
    cli("export", "job", "--ranks", "0-3", "--steps", "2", "-o", "part.json")
    assert len(slices(read_json("part.json"), "kernel")) == 8
    cli("export", "job", "--ranks", "1", "-o", "one.pftrace")
    assert "no rank 4" in cli("export", "job", "--ranks", "4", "-o", "x.json", status=1).stderr
    cli("export", "job", "--ranks", "3-1", "-o", "x.json", status=2)


def test_an_export_of_ranks_keeps_their_warnings_and_arguments():
    Job().write()
    whole = read_json("job/rank1.json")
    first = min(each["ts"] for each in slices(whole, "cpu_op"))
    whole["traceEvents"].insert(0, event("python_function", "a.py(1): f", first, 1, note="kept"))
    Path("job/rank1.json").write_text(json.dumps(whole)[:-100])
    assert "rank1.json is cut off" in cli("export", "job", "--ranks", "1", "-o", "one.json").stderr
    calls = {
        each["name"]: each["args"] for each in slices(read_json("one.json"), "python_function")
    }
    assert calls["a.py(1): f"]["note"] == "kept"


def test_a_lone_process_gets_its_own_report_whatever_its_name():
    for start in 1_000_000_000, 2_000_000_000:
        Job(1, start=start).write(name=os.fsdecode(b"\xff%d.json" % start))
    done = subprocess.run([PROGRAM, "report", "job", "-o", "page.html"], capture_output=True)
    assert b"the report of job/\xff2000000000.json" in done.stderr


def test_texts_of_a_profile_stay_text():
    hostile = "\x1b[2J</script><img src=x>"
    Job(delays={(1, "garbage_collection"): 2000}).write(host_name=hostile)
    assert "\x1b" not in cli("cluster", "job", "-o", "out").stdout
    assert cluster("job")["slow_ranks"][0]["host"] == hostile
    assert Path("out/cluster.html").read_text().count("</script>") == 2


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [4, 130])
def test_the_report_has_a_heat_map_and_a_matrix(ranks):
    from browser import chromium

    trace = read_json(
        Path(Job(ranks, delays={(2, "garbage_collection"): 2000}).write(), "rank0.json")
    )
    trace["traceEvents"].append(kernel("gemm", Job.start - 100, 10, 99_999))
    Path("job/rank0.json").write_text(json.dumps(trace))
    cli("report", "job", "-o", "report.html")
    with chromium() as browser:
        page, errors = browser.new_page(), []
        page.on("pageerror", errors.append)
        page.goto(Path("report.html").absolute().as_uri())
        assert page.inner_text(".finding h3") == "Rank 2 on node1: garbage collection"
        assert "unlinked kernels: 1" in page.inner_text("#rank-steps")
        for button in page.query_selector_all("main .tabs button"):
            button.click()
        page.click("#heat-map >> text=GC")
        canvas = page.locator("#heat-map canvas")
        canvas.scroll_into_view_if_needed()
        canvas.hover(position={"x": 80, "y": 22 + 2.5 * min(26, 560 / ranks)})
        assert page.inner_text("#tooltip").split("\n") == ["Rank 2 on node1, step 1", "2.00 ms"]
        assert page.locator("#matrix canvas").is_visible()
        assert errors == []


@pytest.mark.slow
def test_the_gap_between_stages_is_shown_as_no_saving():
    from browser import chromium

    cli("report", real_profiles("ascend/four-ranks"), "-o", "report.html")
    with chromium() as browser:
        page = browser.new_page()
        page.goto(Path("report.html").absolute().as_uri())
        assert page.inner_text(".finding h3") == "The pipeline's stages are uneven"
        assert not any(character.isdigit() for character in page.inner_text(".finding .saving"))


def test_work_outside_the_steps_is_in_no_mean_step():
    folder = Job(ranks=2, noise=0).write()
    before = cli("cluster", folder).stdout
    path = Path(folder, "rank1.json")
    trace = read_json(path)
    start = Job.start - 90_000
    trace["traceEvents"] += [launch(start, 99_999), kernel("gemm", start + 5, 60_000, 99_999)]
    path.write_text(json.dumps(trace))
    assert cli("cluster", folder).stdout == before
    rank = cluster(folder)["ranks"][1]
    assert rank["in_steps"]["computing_us"] == 6 * COMPUTE_US
    assert rank["total"]["computing_us"] == 6 * COMPUTE_US + 60_000


def test_the_warm_up_counts_on_no_rank():
    job = Job(steps=range(8), delays={(1, "data_loading"): 500_000}, delayed_steps=(0,)).write()
    result = cluster(job)
    assert (verdict(result), result["warm_up_step_count"], result["omitted_steps"]) == ([], 1, [])
    for rank in result["ranks"]:
        assert [step["step"] for step in rank["steps"]] == list(range(1, 8))
        assert rank["total"]["duration_us"] < 7 * 1.1 * (COMPUTE_US + TRANSFER_US)
    assert "4 ranks, 7 steps\n  Left out: the warm-up in step 0." in cli("cluster", job).stdout


def test_figures_have_their_units():
    text = " ".join(cli("cluster", Job(delays={(1, "host"): 2000}).write()).stdout.split())
    assert "late in 6 of 6 steps." in text and "transfer wait/rank" in text
