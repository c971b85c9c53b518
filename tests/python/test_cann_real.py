"""The native CANN decoder against what the vendor's analyser made of real captures."""

import collections
import dataclasses
import functools
import itertools
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

from cann_job import Collective, Job, Operator, Reading, Step, Stream, Tensor
from cann_records import CUBE, VECTOR, Setup
from cann_support import NO_MSPROF, Decoded, nanoseconds, span_of, write
from support import fingerprint, only, read_csv, read_json, real_profiles, slices
from tables import assert_same_json

# The last letters of their folders' names.
WHOLE = ["IIDC", "NBIA", "IENB", "LDJB", "RMEC", "JAEC", "JAEB", "FEQA", "EKDC", "AKMC", "ICHA"]
WITHOUT_KERNELS = ["DKLC"]
WITH_A_HUNG_KERNEL = ["DFJA", "KRIB", "CQFB"]
KILLED = ["KLMC", "ADPA"]

assert_close = functools.partial(assert_same_json, relative=2e-4)


def real_capture(ending):
    return only(real_profiles("ascend-raw").glob(f"*/PROF_*{ending}"))


def decode_real(ending):
    original = real_capture(ending)
    ignored = shutil.ignore_patterns("mindstudio_profiler_output")
    copy = Path(shutil.copytree(original, original.name, ignore=ignored))
    before = fingerprint(copy)
    decoded = Decoded(copy, "--cann=auto", export="text,db", env=NO_MSPROF)
    assert fingerprint(copy) == before
    assert decoded.json("opscope_health")["cann_decoder"] == "native"
    return decoded, original / "mindstudio_profiler_output"


def exported(folder, stem):
    return [row for path in folder.glob(f"{stem}_2*.csv") for row in read_csv(path)]


def assert_same_cells(ours, theirs, slack):
    """`slack` has the differences that are allowed, by column."""
    for header, cell in theirs.items():
        header = header.replace("Block Dim", "Block Num")
        if cell[:1].isdigit() and header != "Input Shapes":
            assert abs(Decimal(ours[header]) - Decimal(cell)) <= slack.get(header, 0), header
        else:
            assert ours[header] == cell.replace("FORMAT_", ""), header


def timeline_spans(events, key):
    chosen = [e for e in slices(events) if key in e.get("args", {})]
    return sorted((nanoseconds(e["ts"]), nanoseconds(e["dur"]), e["name"]) for e in chosen)


def test_every_real_capture_is_listed():
    endings = [path.name[-4:] for path in real_profiles("ascend-raw").glob("*/PROF_*")]
    assert sorted(endings) == sorted(WHOLE + WITHOUT_KERNELS + WITH_A_HUNG_KERNEL + KILLED)


@pytest.mark.parametrize("ending", WHOLE + WITHOUT_KERNELS + WITH_A_HUNG_KERNEL)
def test_a_real_capture_gives_the_vendors_export(ending):
    decoded, export = decode_real(ending)
    # With no operator, the analyser of 2024 lists the device's housekeeping under the name N/A.
    kernels = [row for row in exported(export, "op_summary") if row["Op Name"] != "N/A"]
    assert len(kernels) == (ending in WHOLE)
    slack = {"Task Start Time(us)": Decimal("0.25"), "Task Duration(us)": Decimal("0.002")}
    for ours, theirs in zip(decoded.kernels, kernels, strict=True):
        assert_same_cells(ours, theirs, slack)

    # That analyser also takes a call with no start for one that began when the machine did.
    calls = {
        row["API Name"]: row
        for row in exported(export, "api_statistic")
        if row["API Name"] != "aclrtSetDevice"
    }
    rows = {row["API Name"]: row for row in decoded.table("api_statistic")}
    assert rows.keys() == calls.keys()
    for name, theirs in calls.items():
        del theirs["Device_id"]
        slack = dict.fromkeys(["Avg(us)", "Min(us)", "Max(us)"], Decimal("0.002"))
        slack["Time(us)"] = Decimal("0.002") * int(theirs["Count"])
        slack["Variance"] = Decimal("0.001") + Decimal("0.004") * Decimal(theirs["Variance"]).sqrt()
        assert_same_cells(rows[name], theirs, slack)

    timeline = read_json(only(export.glob("msprof_*.json")))
    for key in "level", "Task Type":
        pairs = (timeline_spans(each, key) for each in (decoded.json("trace_view"), timeline))
        for ours, theirs in zip(*pairs, strict=True):
            assert abs(ours[0] - theirs[0]) <= 250
            assert abs(ours[1] - theirs[1]) <= 2
            assert ours[2] == theirs[2]

    hung = {"half_logged_tasks": 1, "launches_without_kernels": 1}
    assert decoded.losses == (hung if ending in WITH_A_HUNG_KERNEL else {})
    assert "unconfirmed" not in decoded.json("opscope_health")


@pytest.mark.parametrize("ending", KILLED)
def test_a_killed_capture_gives_its_calls_and_a_warning(ending):
    decoded, _ = decode_real(ending)
    records = sum(p.stat().st_size for p in real_capture(ending).glob("host/data/*api_*_?")) // 40
    # The first call has no start.
    assert sum(int(row["Count"]) for row in decoded.table("api_statistic")) == records - 1
    for cause in "was aborted", "type_info_dic is missing", "has no task log":
        assert cause in decoded.messages


def is_kernel(row):
    return row["Accelerator Core"].startswith(("AI_", "MIX_"))


def tensors_of(row, role):
    cells = [row[f"{role} {part}"] for part in ("Shapes", "Data Types", "Formats")]
    if cells[1] == "N/A":
        return ()
    return tuple(
        Tensor(
            tuple(int(size) for size in shape.split(",") if size),
            kind,
            layout.replace("FORMAT_", ""),
        )
        for shape, kind, layout in zip(*(cell.strip('"').split(";") for cell in cells), strict=True)
    )


def reading_of(row, side):
    """The counts are worked back from the pipes' times, which have more digits than the ratios."""
    prefix, time = ("aic", "aicore_time(us)") if side == CUBE else ("aiv", "aiv_time(us)")
    pipes = ["mac", "", "scalar", "mte1", "mte2", "fixpipe"]
    if side == VECTOR:
        pipes = ["vec", "", "scalar", "", "mte2", "mte3"]
    cycles = int(row[f"{prefix}_total_cycles"])
    counts = [float(row.get(f"{prefix}_{pipe}_time(us)", 0)) / float(row[time]) for pipe in pipes]
    misses = round(float(row[f"{prefix}_icache_miss_rate"]) * 1000)
    return Reading(cycles, [*(round(cycles * share) for share in counts), 1000, misses])


def replay_kernel(stream, row):
    blocks, mix_blocks = (
        int(row.get(f"{k} Dim") or row[f"{k} Num"]) for k in ("Block", "Mix Block")
    )
    described = (
        row["Name"],
        row["Type"],
        row["Accelerator Core"],
        blocks,
        mix_blocks // (blocks or 1),
    )
    tensors = tensors_of(row, "Input"), tensors_of(row, "Output")
    readings = {
        side: reading_of(row, side)
        for side, column in enumerate(["aic_total_cycles", "aiv_total_cycles"])
        if row[column] not in ("N/A", "0")
    }
    launch = stream.launch(Operator(*described, *tensors, row["HF32 Eligible"] == "YES"))
    start = nanoseconds(row["Start Time(us)"])
    stream.run(launch, nanoseconds(row["Duration(us)"]), start, readings)


@pytest.mark.parametrize(
    ("capture", "megahertz", "cores"),
    [
        ("text-level1/rank0*", 1800, 24),
        ("both-layers/*", 1800, 20),
        ("four-ranks/rank_2*", 1650, 20),
    ],
)
def test_the_formulas_give_the_vendors_kernel_table(capture, megahertz, cores):
    """Raw records are made from a real table's counts and times. All else must follow from them."""
    results = only(real_profiles("ascend").glob(f"{capture}/ASCEND_PROFILER_OUTPUT"))
    table = read_csv(results / "kernel_details.csv")
    rows = list(filter(is_kernel, table))
    begin = nanoseconds(rows[0]["Start Time(us)"]) // 10**9 * 10**9 - 10**9
    job = Job(Setup(begin=begin, core_mhz=megahertz, cores=(cores, 2 * cores), device_mhz="1000"))
    streams = {number: Stream(job, int(number)) for number in {row["Stream ID"] for row in rows}}
    for row in rows:
        replay_kernel(streams[row["Stream ID"]], row)
    decoded = Decoded(write(job))
    assert len(rows) > 30
    after_kernel = {id(row) for before, row in itertools.pairwise(table) if is_kernel(before)}
    for ours, theirs in zip(decoded.table("kernel_details"), rows, strict=True):
        slack = {key: Decimal("0.0011") for key in theirs if key.startswith("ai")}
        slack |= {"aicore_time(us)": 0, "aiv_time(us)": 0, "cube_utilization(%)": Decimal("0.02")}
        # The vendor takes waits from starts that a double has rounded.
        slack["Wait Time(us)"] = Decimal("0.25") if id(theirs) in after_kernel else Decimal("Inf")
        own = {"Step Id", "Device_id", "Task ID", "OP State"}
        assert_same_cells(ours, {key: theirs[key] for key in theirs if key not in own}, slack)

    theirs = {(r["OP Type"], r["Core Type"]): r for r in read_csv(results / "op_statistic.csv")}
    assert decoded.table("op_statistic")
    for ours in decoded.table("op_statistic"):
        row = theirs[ours["OP Type"], ours["Core Type"]]
        slack = dict.fromkeys(row, Decimal("0.002")) | {"Count": 0, "Device_id": 8}
        slack["Total Time(us)"] = Decimal("0.001") * int(row["Count"])
        assert_same_cells(ours, row, slack | {"Ratio(%)": Decimal("0.1")})


def steps_of(collective, events):
    start, end = collective["ts"], collective["ts"] + collective["dur"]
    return [
        Step(
            event["name"],
            event["tid"] - 1,
            nanoseconds(event["ts"] - start),
            nanoseconds(event["dur"]),
            event["args"]["size(Byte)"],
            (event["args"]["src rank"], event["args"]["dst rank"]),
            event["args"]["link type"],
            event["args"]["transport type"],
        )
        for event in events
        if "notify_id" in event["args"] and start <= event["ts"] <= end
    ]


def replay_collectives(group, executions):
    job = Job(Setup(begin=int(executions[0][0]["ts"]) * 1000 - 10**9, device_mhz="1000"))
    job.records.hash("0", group)
    stream = Stream(job, 4)
    for event, steps in executions:
        collective = stream.issue(Collective("hcom_allReduce_", "0", steps))
        stream.communicate(collective, nanoseconds(event["ts"]))
    return Decoded(write(job))


@pytest.mark.parametrize("rank", [0, 1])
def test_the_formulas_give_the_vendors_communication_files(rank):
    """Raw records are made from the steps that a real timeline draws."""
    results = real_profiles(f"ascend/text-level1/rank{rank}_ascend_pt/ASCEND_PROFILER_OUTPUT")
    events = [e | {"ts": Decimal(e["ts"])} for e in slices(read_json(results / "trace_view.json"))]
    events = sorted((e for e in events if "args" in e), key=lambda event: event["ts"])
    vendors = only(read_json(results / "communication.json").values())["collective"]
    del vendors["Total Op Info"]
    issued = [event for event in events if "alg_type" in event["args"]]
    group = int(next(iter(vendors)).split("@")[1])
    decoded = replay_collectives(group, [(each, steps_of(each, events)) for each in issued])

    assert len(issued) == 4
    for row, event in zip(decoded.collectives, issued, strict=True):
        start, end = span_of(row)
        assert (row["Op Name"], start) == (event["name"], nanoseconds(event["ts"]))
        assert abs(end - start - nanoseconds(event["dur"])) <= 2
    rates = collections.defaultdict(list)
    for each in events, slices(decoded.json("trace_view")):
        for event in each:
            if "notify_id" in event["args"]:
                rates[Decimal(event["ts"]), event["tid"]].append(event["args"]["bandwidth(GB/s)"])
    assert len(rates) > 250
    for theirs, ours in rates.values():
        assert float(ours) == pytest.approx(float(theirs), rel=1e-3, abs=1e-6)

    ours = decoded.json("communication")["step"]["collective"]
    for name, theirs in vendors.items():
        assert_close(*(e["Communication Bandwidth Info"] for e in (ours[name], theirs)), name)
    matrices = (
        decoded.json("communication_matrix"),
        read_json(results / "communication_matrix.json"),
    )
    assert_close(*(only(matrix.values()) for matrix in matrices))

    # This release timed plane 1. Later ones time the master's plane, which is 0.
    def plane_1_as_master(event):
        steps = [step for step in steps_of(event, events) if step.plane == 1]
        return event, [dataclasses.replace(step, plane=0) for step in steps]

    decoded = replay_collectives(group, list(map(plane_1_as_master, issued)))
    timed = decoded.json("communication")["step"]["collective"]
    for name, theirs in vendors.items():
        for key, source in {
            "Elapse": ours,
            "Transit": timed,
            "Wait": timed,
            "Synchronization": timed,
        }.items():
            entries = source[name], theirs
            assert_close(*(e["Communication Time Info"][f"{key} Time(ms)"] for e in entries), key)
