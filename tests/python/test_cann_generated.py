"""The native CANN decoder on generated captures, whose content is known."""

import collections
import itertools
import math
import os
import shutil
import statistics
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import cann
import opscope
from ascend_files import write_info
from cann_job import Collective, Job, Operator, Stream, enclosed, random_operator, ring_steps
from cann_plays import ACTIONS, CHIPS, play, sample_network, wrap
from cann_records import CUBE, EVENTS, NONE, VECTOR, Setup
from cann_support import (
    ADD,
    Decoded,
    adding_job,
    capture_with_framework,
    identify,
    nanoseconds,
    span_of,
    truth,
    write,
)
from support import CPU, fingerprint, only, slices, trace_of

few = settings(max_examples=6, phases=[Phase.generate], suppress_health_check=list(HealthCheck))


def tensor_cells(tensors):
    shapes = ";".join(",".join(map(str, each.shape)) for each in tensors)
    types, formats = (";".join(getattr(t, key) for t in tensors) for key in ("type", "format"))
    return [f'"{shapes}"' if tensors else "N/A", types or "N/A", formats or "N/A"]


def assert_described(row, kernel, setup):
    operator = kernel.launch.operator
    expected = {
        "OP Type": operator.type,
        "Task Type": operator.core,
        "Model ID": kernel.launch.model,
        "OP State": "dynamic" if kernel.launch.model == NONE else "static",
        "Block Num": operator.blocks,
        "Mix Block Num": operator.blocks * operator.mix_ratio,
        "HF32 Eligible": "YES" if operator.hf32 else "NO",
        "Context ID": 0 if operator.is_mix and not setup.is_950 else "N/A",
    }
    for role, tensors in ("Input", operator.inputs), ("Output", operator.outputs):
        headers = [f"{role} {part}" for part in ("Shapes", "Data Types", "Formats")]
        expected.update(zip(headers, tensor_cells(tensors), strict=True))
    columns = ["aic_total_cycles", "aiv_total_cycles"] if setup.has_two_sides else ["total_cycles"]
    for side, column in enumerate(columns):
        if column in row or kernel.readings:
            idle = 0 if kernel.readings else "N/A"
            expected[column] = kernel.readings[side].cycles if side in kernel.readings else idle
    assert {key: row[key] for key in expected} == {k: str(v) for k, v in expected.items()}


def assert_collectives(decoded, job):
    counts, expected = collections.Counter(), []
    for each in job.collectives:
        stem = f"{each.name}_{str(job.records.hash(each.group))[-3:]}_{counts[each.group]}"
        expected += [(span, f"{stem}_{at + 1}") for at, span in enumerate(each.spans)]
        counts[each.group] += 1
    assert [(span_of(row), row["Op Name"]) for row in decoded.collectives] == sorted(expected)


def assert_calls(decoded, job):
    durations = collections.defaultdict(list)
    for name, start, end in job.calls:
        durations[name].append(end - start)
    rows = {row["API Name"]: row for row in decoded.table("api_statistic")}
    assert rows.keys() == durations.keys()
    for name, times in durations.items():
        row = rows[name]
        figures = [nanoseconds(row[f"{key}(us)"]) for key in ("Time", "Min", "Max")]
        assert (int(row["Count"]), *figures) == (len(times), sum(times), min(times), max(times))
        assert float(row["Variance"]) == pytest.approx(statistics.pvariance(times) / 1e6, abs=1e-3)


def slice_spans(events, name):
    starts = [(nanoseconds(e["ts"]), e) for e in events if e["name"] == name]
    return [(start, start + nanoseconds(event["dur"])) for start, event in starts]


@pytest.mark.parametrize("chip", CHIPS)
@few
@given(
    seed=st.integers(0, 10**6),
    actions=st.lists(st.sampled_from(ACTIONS), min_size=12, max_size=30),
    slice_bytes=st.sampled_from([3001, 1 << 21]),
)
def test_any_job_is_decoded_exactly(chip, seed, actions, slice_bytes):
    setup = Setup(**CHIPS[chip])
    job = play(setup, seed, actions)
    decoded = Decoded(write(job, slice_bytes))
    assert not decoded.losses, decoded.messages
    assert identify(decoded.kernels) == truth(job.kernels)
    kernels = {(each.start, each.stream): each for each in job.kernels}
    for row in decoded.kernels:
        assert_described(row, kernels[span_of(row)[0], int(row["Stream ID"])], setup)
    assert_collectives(decoded, job)
    assert_calls(decoded, job)
    events = slices(decoded.json("trace_view"))
    for mark in job.marks:
        assert {(mark.start, mark.end), mark.on_device or (mark.start, mark.end)} <= set(
            slice_spans(events, mark.message)
        )


@few
@given(seed=st.integers(0, 10**6), actions=st.lists(st.sampled_from(ACTIONS), min_size=8))
def test_level_0_has_names_and_times(seed, actions):
    job = play(Setup(level=0), seed, actions)
    decoded = Decoded(write(job))
    assert not decoded.losses, decoded.messages
    assert identify(decoded.kernels) == truth(job.kernels)
    assert {row["OP Type"] for row in decoded.kernels} == {"N/A"}
    assert "Input Shapes" not in decoded.table("kernel_details")[0]
    assert_collectives(decoded, job)


@pytest.mark.parametrize("losses", [{"host"}, {"device"}, {"host", "device"}])
@few
@given(seed=st.integers(0, 10**6), lost=st.integers(0, 2))
def test_a_lost_wrap_shifts_no_kernel(losses, seed, lost):
    job = Job(Setup(), seed)
    stream = Stream(job, 2)
    for batch in range(4):
        stream.lost_wraps = losses if batch == lost else set()
        for _ in range(6):
            stream.compute(random_operator(job.random, job.setup))
        wrap(stream, random_operator(job.random, job.setup))
    decoded = Decoded(write(job))
    assert identify(decoded.kernels) == truth(job.kernels)
    assert decoded.losses == {"lost_wraps": len(losses)}
    assert "wrap of task ids on stream 2" in decoded.messages


def test_a_large_capture_gives_the_same_files_on_one_core_and_on_several():
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("there is only one core")
    capture, results = cann.write_capture(Path("large_ascend_pt"), 2 * cann.KERNELS_PER_STEP), []
    cores = os.sched_getaffinity(0)
    for allowed in {min(cores)}, cores:
        os.sched_setaffinity(0, allowed)
        try:
            decoded = Decoded(capture)
        finally:
            os.sched_setaffinity(0, cores)
        assert not decoded.losses
        files = fingerprint(decoded.folder).items()
        tables = set(decoded.folder.glob("[!.]*"))  # the manifest has the files' times
        results.append({path: digest for path, digest in files if path in tables})
    assert results[0] == results[1]
    assert (decoded.folder / "op_summary.csv").read_bytes().count(b",dynamic,") == 20_000
    trace = (decoded.folder / "trace_view.json").stat()
    assert trace.st_blocks * 512 < trace.st_size + (1 << 20), "reserved disk space is given back"


def test_ids_that_really_wrap():
    job = Job(Setup(level=0))
    stream = Stream(job, 2)
    for at in range(66_000):
        if at % 1000 < 2:
            stream.compute(Operator(f"kernel{at}", "Add"))
        else:
            stream.prepare()
    assert identify(Decoded(write(job)).kernels) == truth(job.kernels)


def pipe(*events):
    return "pipe", dict.fromkeys(events, 1)


# Of the 910B, by side. A bandwidth's weights are bits.
METRICS = {
    "PipeUtilization": {
        "aic_mac": pipe(0x416, 0x417),
        "aic_scalar": pipe(0x9),
        "aic_mte1": pipe(0x302),
        "aic_mte2": pipe(0xC),
        "aic_fixpipe": pipe(0x303),
        "aiv_vec": pipe(0x8),
        "aiv_mte3": pipe(0xD),
    },
    "ArithmeticUtilization": {
        "aic_mac_fp16_ratio": ("ratio", {0x49: 1}),
        "aic_cube_fops": ("sum", {0x49: 8192, 0x4A: 16384}),
        "aiv_vec_fp16_ratio": ("ratio", {0x4C: 1, 0x4D: 1}),
        "aiv_vector_fops": ("sum", {0x4B: 64, 0x4C: 128, 0x4D: 64, 0x4E: 64, 0x4F: 32}),
    },
    "Memory": {
        "aic_l1_read_bw(GB/s)": ("bandwidth", {0x31: 4096}),
        "aic_l1_write_bw(GB/s)": ("bandwidth", {0x32: 1024}),
        "aiv_main_mem_read_bw(GB/s)": ("bandwidth", {0x12: 64}),
        "aiv_l2_write_bw(GB/s)": ("bandwidth", {0x10: 2048}),
    },
    "MemoryL0": {
        "aic_l0b_read_bw(GB/s)": ("bandwidth", {0x21: 4096}),
        "aic_l0c_write_bw_cube(GB/s)": ("bandwidth", {0x2A: 8192}),
        "aiv_l0c_read_bw(GB/s)": ("bandwidth", {0x27: 2048}),
    },
    "MemoryUB": {
        "aic_ub_read_bw_scalar(GB/s)": ("bandwidth", {0x37: 128}),
        "aiv_ub_write_bw_vector(GB/s)": ("bandwidth", {0x44: 256}),
    },
    "ResourceConflictRatio": {"aiv_vec_bank_cflt_ratio": ("ratio", {0x65: 1})},
    "L2Cache": {"aiv_r1_read_cache_hit": ("sum", {0x508: 1})},
    "MemoryAccess": {
        "aic_GM_to_L1_datas(KB)": ("sum", {0x32: 1 / 4, 0x206: -1 / 4}),
        "aiv_read_main_memory_datas(KB)": ("sum", {0x50D: 1 / 8, 0x50E: 1 / 8}),
    },
}


def expected_cells(kernel, setup, column, kind, weights):
    operator, side = kernel.launch.operator, VECTOR if column.startswith("aiv") else CUBE
    reading = kernel.readings.get(side)
    if not reading:
        return {f"{column}_ratio" if kind == "pipe" else column: 0}
    counts = dict(zip(setup.events(side), reading.counters, strict=False))
    total = sum(counts[event] * weight for event, weight in weights.items())
    ratio = total / reading.cycles
    if kind != "pipe":
        bandwidth = ratio * setup.core_mhz * 1e6 / 2**33
        return {column: {"sum": total, "ratio": ratio, "bandwidth": bandwidth}[kind]}
    blocks = operator.blocks * (1 if side == operator.leading_side else operator.mix_ratio)
    time = reading.cycles / kernel.megahertz / blocks * math.ceil(blocks / setup.cores[side])
    return {f"{column}_ratio": ratio, f"{column}_time(us)": ratio * time}


@pytest.mark.parametrize("group", METRICS)
def test_each_group_of_counters_across_a_change_of_frequency(group):
    assert group in EVENTS
    job = Job(Setup(metrics=group), seed=3)
    stream = Stream(job, 2)
    for at in range(40):
        stream.compute(random_operator(job.random, job.setup))
        if at == 20:
            job.change_frequency(stream.idle + 200, 800)
    decoded = Decoded(write(job))
    for row, kernel in zip(decoded.kernels, job.kernels, strict=True):
        for column, metric in METRICS[group].items() if kernel.readings else []:
            expected = expected_cells(kernel, job.setup, column, *metric)
            assert {key: float(row[key]) for key in expected} == pytest.approx(expected, abs=5.1e-4)
    assert "changes of frequency" in decoded.json("opscope_health")["unconfirmed"]
    assert ("other than the pipes" in decoded.messages) == (group != "PipeUtilization")


def test_a_replayed_graph_keeps_its_operators_and_numbers_its_collectives():
    job = Job(Setup())
    graph = Stream(job, 20)
    graph.begin_capture(7)
    launches = [graph.launch(ADD), graph.launch_captured(Operator("late", "Cast", blocks=3))]
    collective = graph.issue(Collective("hcom_allGather_", "all", ring_steps(job.random, 2)))
    for _ in range(3):
        for launch in launches:
            graph.run(launch)
        graph.communicate(collective)
    decoded = Decoded(write(job))
    assert identify(decoded.kernels) == truth(job.kernels)
    for row, kernel in zip(decoded.kernels, job.kernels, strict=True):
        assert_described(row, kernel, job.setup)
    assert_collectives(decoded, job)
    assert "graph replay" in decoded.json("opscope_health")["unconfirmed"]


def assert_traffic(entry, collective):
    for transport, link in ("HCCS", "HCCS"), ("PCIE", "PCIE"), ("RDMA", "ROCE"):
        steps = [s for s in collective.steps if s.link == link and (link != "ROCE" or s.is_payload)]
        size = entry["Communication Bandwidth Info"][transport]["Transit Size(MB)"]
        assert float(size) == pytest.approx(sum(step.size for step in steps) / 1e6)


def analysed_collectives(decoded):
    entries = decoded.json("communication")["step"]["collective"]
    return [entry for name, entry in entries.items() if not name.startswith("Total")]


@few
@given(seed=st.integers(0, 10**6), has_subtasks=st.booleans())
def test_where_the_time_of_a_collective_went(seed, has_subtasks):
    job = Job(Setup(), seed)
    stream, collective = Stream(job, 5), Collective("hcom_allReduce_", "all", [])
    collective.steps = steps = ring_steps(job.random, 3)
    stream.communicate(stream.issue(collective, [] if has_subtasks else [Stream(job, 6)] * 2))
    decoded = Decoded(write(job))
    entry = only(analysed_collectives(decoded))
    assert_traffic(entry, collective)
    wait, *moves = [step for step in steps if not step.plane]
    end = moves[-1].offset + moves[-1].duration
    transit = end - moves[0].offset if moves[0].is_payload else sum(s.duration for s in moves)
    times = entry["Communication Time Info"]
    figures = [times[f"{key} Time(ms)"] * 10**6 for key in ("Elapse", "Transit", "Wait", "Idle")]
    expected = [end, transit, wait.duration, end - transit - wait.duration]
    assert list(map(float, figures)) == pytest.approx(expected)

    trace = decoded.json("trace_view")
    lane = only(e["pid"] for e in trace if e.get("args", {}).get("name") == "Communication"
                and e["name"] == "process_name")  # fmt: skip
    lines = {
        e["tid"]: e["args"]["name"] for e in trace if (e["pid"], e["name"]) == (lane, "thread_name")
    }
    drawn = collections.Counter(lines[e["tid"]] for e in slices(trace) if e["pid"] == lane)
    assert drawn == {"Group all Communication": 1} | collections.Counter(
        f"Plane {step.plane}" for step in steps
    )


@pytest.mark.parametrize("is_fused", [False, True])
def test_collectives_that_an_ai_cpu_expands(is_fused):
    job = Job(Setup(), seed=5)
    stream, launcher = Stream(job, 2), Stream(job, 30)
    lanes = [Stream(job, 40 + plane) for plane in range(3)]
    for _ in range(3):
        steps = enclosed(ring_steps(job.random, 3))
        stream.expand(Collective("hcom_broadcast_", "all", steps), launcher, lanes, is_fused)
    decoded = Decoded(write(job))
    assert not decoded.losses
    assert list(map(span_of, decoded.collectives)) == [only(c.spans) for c in job.collectives]
    for entry, collective in zip(analysed_collectives(decoded), job.collectives, strict=True):
        assert_traffic(entry, collective)
    assert [row["Op Name"] for row in decoded.kernels] == ["hcom_broadcastAicpuKernel"] * 3
    assert only(decoded.table("step_trace_time"))["Computing"] == "0"


def test_overlap_divides_the_time_from_the_first_copy_to_the_last_kernel():
    job = Job(Setup())
    computer, talker = Stream(job, 2), Stream(job, 5, thread=101)
    computer.copy(10, 10)
    origin = computer.idle - 2000
    collective = talker.issue(Collective("hcom_allReduce_", "all", ring_steps(job.random, 2)))
    talker.communicate(collective, origin + 100_000)
    start, end = only(collective.spans)
    computer.run(computer.launch(ADD), 10_000, origin + 90_200)
    last = computer.run(computer.launch(ADD), 1000, origin + 900_000)
    row = only(Decoded(write(job)).table("step_trace_time"))
    times = [nanoseconds(row[key]) for key in ("Computing", "Communication", "Overlapped", "Stage")]
    assert times == [11_000, end - start, 200, 901_000]
    assert nanoseconds(row["Free"]) == last.end - (start - 100_000) - 10_800 - (end - start)


def test_the_warm_up_is_left_out():
    job = Job(Setup())
    job.clocks[100] = job.setup.begin - 200_000
    stream = Stream(job, 2)
    for _ in range(40):
        stream.compute(ADD)
    kept = [kernel for kernel in job.kernels if kernel.end >= job.setup.begin]
    assert 0 < len(kept) < 40
    assert identify(Decoded(write(job)).kernels) == truth(kept)


def test_several_devices():
    jobs = [adding_job(3 + device, device=device) for device in (0, 11)]
    track = "aging.compact.task_track"
    for stream in jobs[0].records.streams:
        if "aging." in stream and stream != track:
            jobs[0].records.streams[stream] = jobs[1].records.streams[stream]
    jobs[0].records.streams[track] += jobs[1].records.streams[track]
    other = shutil.move(write(jobs[1]) / "device_11", "device_11")
    shutil.move(other, folder := write(jobs[0]))
    rows = Decoded(folder).kernels
    assert [row["Device_id"] for row in rows] == ["0"] * 3 + ["11"] * 14
    assert identify(rows) == truth(jobs[0].kernels + jobs[1].kernels)


def test_devices_that_are_32_apart_have_lanes_of_their_own():
    jobs = [Job(Setup(device=device)) for device in (1, 33, 65)]
    for job in jobs:
        stream = Stream(job, 2)
        stream.compute(ADD)
        job.change_frequency(stream.idle + 200, 800)
        stream.sample_memory(3 << 20)
    os.mkdir("others")
    for job in jobs[1:]:
        shutil.move(write(job) / f"device_{job.setup.device}", "others")
    shutil.copytree("others", folder := write(jobs[0]), dirs_exist_ok=True)
    events = Decoded(folder).json("trace_view")
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    labels = {e["pid"]: e["args"]["labels"] for e in events if e["name"] == "process_labels"}
    lanes = {(names[pid], label): pid for pid, label in labels.items()}
    for name in "Ascend Hardware", "AI Core Freq", "NPU MEM":
        assert all(lanes[name, f"NPU {device}"] < 2**31 for device in (1, 33, 65))
    assert lanes["NPU MEM", "NPU 1"] == jobs[0].setup.pid << 10 | 17 << 5 | 1


def test_memory_the_cache_and_the_ai_cpu():
    job = Job(Setup())
    stream = Stream(job, 2)
    stream.allocate("block", 4096, 2048, 2048)
    stream.count_cache(stream.compute(ADD).launch, 400, 100)
    stream.detail_ai_cpu(stream.compute(Operator("sort", "Sort", "AI_CPU", 0)), 3, 1)
    stream.sample_memory(3 << 20)
    stream.allocate("block", 4096, -2048, 0)
    decoded = Decoded(write(job))

    def cells(table, *columns):
        return [[row[column] for column in columns] for row in decoded.table(table)]

    assert cells("l2_cache", "Op Name", "Victim Rate") == [[ADD.name, "0.25"]]
    assert cells("data_preprocess", "Node", "Compute_time(us)") == [["sort", "3.000"]]
    assert cells("npu_module_mem", "Component", "Total Reserved(MB)") == [["RUNTIME", "3.0"]]
    assert cells("operator_memory", "Name", "Size(KB)") == [["cann::block", "2.0"]]
    assert only(decoded.table("operator_memory"))["Release Time(us)"]
    assert ["APP", "3.0"] in cells("memory_record", "Component", "Total Reserved(MB)")


def test_the_counters_of_the_network_become_increases_and_rates():
    names = ["macTxPfcPkt", "macRxPfcPkt", "macTxByte", "macRxByte", "macTxBadByte", "macRxBadByte"]
    names += [f"roce{side}{kind}Pkt" for kind in ("", "Err", "Cnp") for side in ("Tx", "Rx")]
    names += ["roceNewPktRty", "nicTxByte", "nicRxByte"]
    rates = [f"{layer}{side}Bandwidth" for layer in ("mac", "nic") for side in ("Tx", "Rx")]
    job = adding_job(device=3)
    sample_network(job, -40, [0] * 15)
    sample_network(job, -10, [100] * 15)  # before the capture, so it only opens an interval
    after_reset = sample_network(job, 30, [50] * 15)
    first = sample_network(job, 10, range(101, 116))
    sample_network(job, 10, range(101, 116))
    decoded = Decoded(write(job, slice_bytes=128), export="db")
    sql = f"SELECT deviceId, timestampNs, {', '.join(names + rates)} FROM NETDEV_STATS"
    expected = [(3, first, *range(1, 16), 150, 200, 700, 750), (3, after_reset, *[0] * 19)]
    assert decoded.query(sql) == expected
    assert not decoded.losses
    assert "counters of the network" in decoded.json("opscope_health")["unconfirmed"]
    database = shutil.copy(only(decoded.folder.glob("ascend*.db")), ".")
    assert Decoded(database, "--cann=auto", export="db").query(sql) == expected


def test_a_release_closes_the_block_of_its_own_operator_and_address():
    job = Job(Setup())
    stream = Stream(job, 2)
    stream.compute(ADD)
    stream.allocate("first", 4096, 1024, 1024)
    stream.allocate("second", 4096, 2048, 3072)
    stream.allocate("first", 8192, 4096, 7168)
    stream.allocate("first", 4096, -1024, 6144)
    stream.allocate("third", 8192, -4096, 2048)
    rows = Decoded(write(job)).table("operator_memory")
    assert sorted(
        (r["Name"], r["Size(KB)"], bool(r["Release Time(us)"].strip())) for r in rows
    ) == [
        ("cann::first", "1.0", True),
        ("cann::first", "4.0", False),
        ("cann::second", "2.0", False),
    ]


def test_the_database_has_the_tables_of_cann():
    job = play(Setup(), 1, ["collective", "copy", "mark", "replay"] * 2)
    decoded = Decoded(write(job), export="db")
    assert truth(job.kernels) == sorted(
        ((start, end), *rest)
        for start, end, *rest in decoded.query(
            "SELECT startNs, endNs, value, streamId, taskId FROM TASK "
            "JOIN COMPUTE_TASK_INFO USING (globalTaskId) JOIN STRING_IDS ON id = name"
        )
    )
    assert decoded.query("SELECT startNs, endNs FROM COMMUNICATION_OP ORDER BY 1") == [
        only(each.spans) for each in job.collectives
    ]
    steps = decoded.query(
        "SELECT value, planeId, size, endNs - startNs FROM COMMUNICATION_TASK_INFO AS step "
        "JOIN TASK USING (globalTaskId) JOIN STRING_IDS ON id = step.taskType"
    )
    assert sorted(steps) == sorted(
        (step.name, step.plane, step.size, step.duration)
        for step in itertools.chain(*(each.steps for each in job.collectives))
    )
    copies = "SELECT size FROM MEMCPY_INFO JOIN TASK USING (globalTaskId) ORDER BY startNs"
    assert sorted(decoded.query(copies)) == sorted([(2048,), (2048,), (904,)] * 2)
    assert decoded.query("SELECT startNs, endNs FROM MSTX_EVENTS ORDER BY 1") == sorted(
        (mark.start, mark.end) for mark in job.marks
    )
    assert decoded.query("SELECT count(*) FROM CANN_API") == [(len(job.calls),)]
    assert decoded.query("SELECT count(DISTINCT globalTaskId) FROM TASK_PMU_INFO") == [
        (sum(bool(kernel.readings) for kernel in job.kernels),)
    ]
    assert decoded.query("SELECT * FROM NPU_INFO") == [(0, "Ascend910B")]


def test_names_stay_text():
    name = '=SUM(1,"2")\\ :é'
    job = Job(Setup())
    Stream(job, 2).compute(Operator(name, "Add"))
    folder = write(job)
    assert only(Decoded(folder).kernels)["Op Name"] == "'" + name
    assert name in [event.name for event in opscope.load(folder, cann="native").events()]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("msprof"), reason="needs CANN's msprof on PATH")
@pytest.mark.parametrize("chip", ["910B", "910B, wide streams", "310B", "310P", "910A", "950"])
def test_msprof_reads_generated_captures_as_we_do(chip):
    """It knows no captured graphs on two chips, and breaks a letter that two records share."""
    left_out = ["destroy", "replay"] if chip in ("310B", "910A") else ["destroy"]
    actions = [action for action in ACTIONS * 2 if action not in left_out]
    decoded = Decoded(write(play(Setup(**CHIPS[chip]), 1, actions, "e")), "--cann=check")
    assert "agrees with msprof" in decoded.messages and "not compared" not in decoded.messages


def test_kernels_are_joined_to_the_frameworks_operators():
    job, capture = capture_with_framework()
    rows = Decoded(capture).table("operator_details")
    times = [round(float(row["Device Self Duration(us)"]) * 1000) for row in rows]
    assert times == [kernel.end - kernel.start for kernel in job.kernels]


def test_kernels_are_joined_to_the_operators_of_our_own_capture():
    with opscope.profile(activities=CPU) as profiler, opscope.record_function("layer"):
        time.sleep(0.002)
    capture = Path("job_ascend_pt")
    shutil.copytree(profiler.capture_path, capture / "FRAMEWORK")
    trace = trace_of(profiler)
    start = only(event for event in slices(trace) if event["name"] == "layer")
    origin = trace.get("baseTimeNanoseconds", 0) + int(start["ts"] * 1000)
    job = Job(Setup(pid=os.getpid(), begin=origin // 1000 * 1000 - 999_000))
    kernel = Stream(job, 2, start["tid"]).compute(ADD)
    job.records.write(capture)
    write_info(capture, has_device=True)
    joined = only(e for e in opscope.load(capture, cann="native").events() if e.name == "layer")
    assert joined.device_time_total == pytest.approx((kernel.end - kernel.start) / 1000)
