"""What Ascend's tools read in a database that is made from text, and whose kernels are whose."""

import json
import shutil
from pathlib import Path

import pytest

import kineto_events
import opscope
from support import cli, load_quietly, only, real_profiles
from tables import OUTPUT, query, query_results, table, table_names

START = 1_700_000_000_000_000  # us
PID, QUEUE = 5000, 5001
HEADER = "Name,Type,Accelerator Core,Start Time(us),Duration(us)\r\n"


def lane(order, process=PID, device=3):
    return process << 10 | order << 5 | device


def event(phase, name, pid, tid, start=None, duration=None, **others):
    times = {} if start is None else {"ts": f"{START + start}.000"}
    times |= {} if duration is None else {"dur": duration}
    return {"ph": phase, "name": name, "pid": pid, "tid": tid, **times, **others}


def named(kind, name, pid, tid=0):
    return event("M", f"{kind}_name", pid, tid, args={"name": name})


def task(name, kind, start, number, pid=None, stream=2, **others):
    arguments = {"Task Type": kind, "Physic Stream Id": stream, "Task Id": number}
    return event("X", name, pid or lane(14), stream, start, 5, args=arguments | others)


def flow(category, number, source, target):
    return [
        event(phase, category, *place, cat=category, id=number)
        for phase, place in zip("sf", (source, target), strict=True)
    ]


def launching(api, hardware, overlap, thread=QUEUE):
    """An operator whose kernel is launched through the task queue."""
    queued = {"args": {"correlation_id": 1}}
    return [
        event("X", "aten::add", PID, PID, 10, 10, cat="cpu_op", args={"Fwd thread id": 0}),
        event("X", "Enqueue@add", PID, PID, 12, 2, cat="enqueue", **queued),
        event("X", "Dequeue@add", PID, QUEUE, 22, 6, cat="dequeue", **queued),
        named("process", "Ascend Hardware", hardware),
        event("X", "Node@launch", api, thread, 23, 2, args={"level": "node", "connection_id": 7}),
        task("add_kernel", "AI_CORE", 30, 1, hardware, connection_id=7),
        event("X", "Computing", overlap, 0, 30, 5),
        *flow("HostToDevice", "7", (api, thread, 24), (hardware, 2, 30)),
    ]


def write_results(events):
    folder = Path("job_ascend_pt", OUTPUT)
    folder.mkdir(parents=True)
    (folder / "trace_view.json").write_text(json.dumps(events))
    (folder / "kernel_details.csv").write_text(
        f"{HEADER}add_kernel,Add,AI_VECTOR_CORE,{START + 30}.000\t,5.0\r\n", newline=""
    )
    return folder


@pytest.mark.parametrize(
    "events",
    [
        launching(lane(7, 77), lane(14, 77), lane(31, 77)),
        launching(PID * 100 + 2, 803, PID * 10000 + 1103),
        launching(lane(7, 77), lane(14, 77), lane(31, 77), thread=78)
        + flow("async_npu", 9, (PID, PID, 10), (lane(14, 77), 2, 30)),
    ],
    ids=["another pid", "decimal lanes", "other threads too"],
)
def test_a_kernel_keeps_its_operator_and_device_whatever_ids_cann_has(events):
    folder = write_results(events)
    operator = only(row for row in opscope.load(folder).key_averages() if row.key == "aten::add")
    assert operator.device_time_total == 5
    cli("analyse", folder.parent, "-o", "out", "--export", "text,db")
    assert {row["Device_id"] for row in table("out", "step_trace_time")} == {"3"}
    assert query_results("out", "SELECT count(*) FROM CANN_API WHERE connectionId = 7") == [(1,)]


def test_a_task_queue_works_for_the_operator_that_filled_it():
    queued = {"args": {"correlation_id": 1}}
    folder = write_results(
        [
            event(
                "X", "ProfilerStep#1", PID, PID, 0, 1000, cat="cpu_op", args={"Fwd thread id": 0}
            ),
            event("X", "aten::add", PID, PID, 0, 10, cat="cpu_op"),
            event("X", "Enqueue@add", PID, PID, 2, 2, cat="enqueue", **queued),
            event("X", "aten::item", PID, PID, 20, 975, cat="cpu_op"),
            event("X", "aclrtSynchronizeStream", lane(7), PID, 982, 10, args={"level": "acl"}),
            event("X", "Dequeue@add", PID, QUEUE, 5, 975, cat="dequeue", **queued),
            event("X", "Node@launch", lane(7), QUEUE, 975, 2, args={"level": "node"}),
            task("add_kernel", "AI_CORE", 985, 1),
            *flow("HostToDevice", "7", (lane(7), QUEUE, 975), (lane(14), 2, 985)),
        ]
    )
    (folder / "kernel_details.csv").unlink()
    summary = load_quietly(folder).summary()
    launching = only(f for f in summary["findings"] if f["rule"] == "launch_bound")
    for first in (summary["critical_path"]["contributors"][0], launching["places"][0]):
        assert (first["name"], first["time_us"]) == ("aten::add", pytest.approx(975, abs=10))


def test_ranks_that_have_only_tables_keep_their_steps_together():
    for rank in range(2):
        folder = Path(f"job/rank{rank}_ascend_pt", OUTPUT)
        folder.mkdir(parents=True)
        (folder.parent / f"profiler_info_{rank}.json").write_text(json.dumps({"rank_id": rank}))
        rows = [f"{n},add,Add,AI_CORE,{START + 100 * n}.001\t,100.0\r\n" for n in (4, 5, 6)]
        (folder / "kernel_details.csv").write_text(f"Step Id,{HEADER}{''.join(rows)}", newline="")
    predicted = json.loads(cli("predict", "job", "--scale", "Add=0.5", "--json").stdout)
    assert (predicted["before_us"], predicted["after_us"]) == (100, 50)


def test_an_export_of_an_aborted_capture_says_so():
    folder = Path("PROF_1/mindstudio_profiler_output")
    folder.mkdir(parents=True)
    (folder / "msprof_1.json").write_text(json.dumps([task("add_kernel", "AI_CORE", 30, 1)]))
    Path("PROF_1/host").mkdir()
    for name, aborted in (("start_info", 1), ("end_info", 0)):
        Path("PROF_1/host", name).write_text("{}")
        assert load_quietly("PROF_1").summary()["health"]["unfinished_captures"] == aborted


def test_an_export_whose_only_kernel_never_ended_says_so():
    folder = Path("PROF_1/mindstudio_profiler_output")
    folder.mkdir(parents=True)
    launch = event("X", "Node@launch", lane(7), PID, 23, 2, args={"level": "node"})
    (folder / "msprof_1.json").write_text(json.dumps([launch]))
    assert load_quietly("PROF_1").health["launches_without_kernels"] == 1


def test_a_rank_with_only_totals_is_not_called_free_of_findings():
    folder = Path("job_ascend_pt", OUTPUT)
    folder.mkdir(parents=True)
    (folder / "step_trace_time.csv").write_text(
        "Device_id,Step,Computing,Communication(Not Overlapped),Overlapped,Communication,Free,"
        "Stage,Bubble\n0,1,100,800,0,800,100,1000,0\n"
    )
    text = " ".join(cli("summary", folder.parent).stdout.split())
    assert "this profile has only totals" in text and "No findings" not in text


def test_results_that_are_only_text_get_a_database_only_on_request():
    folder = write_results(launching(lane(7), lane(14), lane(31)))
    for _ in range(2):
        cli("analyse", folder.parent)
        assert not list(folder.glob("*.db"))
    cli("analyse", folder.parent, "--export", "text,db")
    cli("analyse", folder.parent, "-o", "again")
    assert len(list(Path("again").glob("*.db"))) == 2


def test_the_database_has_what_the_timeline_draws():
    hccl, memory, cache = lane(16), lane(17), lane(18)
    step = {"notify_id": "9", "stream id": 4, "task id": 8, "src rank": 0, "dst rank": 1}
    step |= {"transport type": "SDMA", "link type": "HCCS", "size(Byte)": 64}
    events = [
        *launching(lane(7), lane(14), lane(31)),
        task("PROFILING_ENABLE", "PLACE_HOLDER_SQE", 0, 0),
        task("MEMCPY_ASYNC", "SDMA_SQE", 1, 5, **{"size(B)": 32, "operation": "device to host"}),
        task("EVENT_WAIT", "EVENT_WAIT_SQE", 1, 99),
        *(named("process", n, p) for n, p in (("NPU MEM", memory), ("LLC", cache))),
        event("C", "APP/DDR", memory, 0, 3, args={"KB": 1.0}),
        event("C", "APP/HBM", memory, 0, 3, args={"KB": 2.0}),
        event("C", "LLC 1 Write/Hit Rate", cache, 0, 3, args={"Hit Rate(%)": 0.5}),
        event("C", "AI Core Freq", lane(15), 0, 3, args={"MHz": 1650}),
    ]
    # The two groups work at the same time, so only the lanes tell whose step is whose.
    for tid, group, context in ((0, "tp", 1), (2, "dp", 2)):
        events += [
            named("thread", f"Group {group} Communication", hccl, tid),
            named("thread", "Plane 0", hccl, tid + 1),
            event("X", f"hcom_{group}__1_0_1", hccl, tid, 40, 20, args={"alg_type": "RING"}),
            task("SDMA", "SDMA", 45, 8, stream=4, **{"Subtask Id": context}),
            event("X", "Memcpy", hccl, tid + 1, 45, 5, args=step | {"context id": context}),
        ]
    cli("analyse", write_results(events).parent, "-o", "out", "--export", "db")

    def rows(columns, tables):
        """A column with a leading $ holds the id of a string."""
        chosen = [
            f"(SELECT value FROM STRING_IDS WHERE id = {c[1:]})" if c[0] == "$" else c
            for c in columns.split()
        ]
        return sorted(query_results("out", f"SELECT {', '.join(chosen)} FROM {tables}"))

    assert rows("id", "NPU_INFO") == [(3,)]
    assert rows("value", "META_DATA WHERE name = 'SCHEMA_VERSION_MAJOR'") == [("1",)]
    assert rows("$taskType", "COMPUTE_TASK_INFO") == [("AI_VECTOR_CORE",)]
    assert rows("$taskType", "TASK WHERE taskId = 0") == [("PROFILING_ENABLE",)]
    assert {("MEMCPY_ASYNC",), ("EVENT_WAIT",)} <= set(rows("$taskType", "TASK"))
    events = load_quietly("out").events()
    assert [each.name for each in events if each.activity_type == "gpu_memcpy"] == ["MEMCPY_ASYNC"]
    assert rows("size name", "MEMCPY_INFO JOIN ENUM_MEMCPY_OPERATION ON id = memcpyOperation") == [
        (32, "device to host")
    ]
    assert rows("deviceId $type ddr hbm", "NPU_MEM") == [(3, "app", 1024, 2048)]
    assert rows("llcId $mode hitRate", "LLC") == [(1, "write", 50)]
    assert rows("deviceId freq", "AICORE_FREQ") == [(3, 1650)]
    assert rows(
        "$o.groupName $opType contextId $s.taskType l.name size",
        "COMMUNICATION_TASK_INFO s JOIN COMMUNICATION_OP o USING (opId) "
        "JOIN TASK USING (globalTaskId) JOIN ENUM_HCCL_LINK_TYPE l ON l.id = linkType",
    ) == [("dp", "hcom_dp_", 2, "Memcpy", "HCCS", 64), ("tp", "hcom_tp_", 1, "Memcpy", "HCCS", 64)]


def test_the_database_has_the_samples_of_links_and_of_the_host():
    names = ["NIC", "RoCE", "HCCS", "Pcie", "AI Core Utilization", "CCU", "OS Runtime API"]
    names += ["CPU Usage", "Memory Usage", "Disk Usage", "Network Usage"]
    pids = {name: lane(17 + at) for at, name in enumerate(names)}

    def counter(of, name, series):
        return event("C", name, pids[of], 0, 3, args=series)

    instruction = {"Physic Stream Id": 2, "Task Id": 9, "Instruction ID": 4}
    events = [
        *launching(lane(7), lane(14), lane(31)),
        *(named("process", name, pid) for name, pid in pids.items()),
        counter("NIC", "Port 1/Rx", {"Rx Dropped Rate": 0.5, "Rx Packets": 7}),
        counter("NIC", "Port 1/Tx", {"Tx Dropped Rate": 0.5, "Tx Packets": 8}),
        counter("RoCE", "Port 0/Tx", {"Tx Packets": 9}),
        counter("HCCS", "Rx", {"Rx(MB/s)": 1.0}),
        counter("HCCS", "Tx", {"Tx(MB/s)": 2.0}),
        counter("Pcie", "PCIe_post", {"Rx": 1.0, "Tx": 2.0}),
        counter("Pcie", "PCIe_nonpost", {"Rx": 3.0, "Tx": 4.0}),
        counter("Pcie", "PCIe_nonpost_latency", {"Rx": 0, "Tx": 1.5}),
        *(counter("AI Core Utilization", n, {"Utilization(%)": 60}) for n in ("Core 5", "Average")),
        *(counter("CPU Usage", name, {"Usage(%)": 10.5}) for name in ("CPU 12", "CPU Avg")),
        *(counter(name, name, {"Usage(%)": at}) for at, name in enumerate(names[-3:], 20)),
        event("X", "futex", pids["OS Runtime API"], QUEUE, 4, 2),
        event("X", "LoopGroup", pids["CCU"], 0, 40, 3, args=instruction),
    ]
    cli("analyse", write_results(events).parent, "-o", "out", "--export", "db")
    mib, at = 1 << 20, START * 1000
    text = "(SELECT value FROM STRING_IDS WHERE id = {})".format
    expected = {
        "deviceId, funcId, rxPacketRate, txPacketRate, rxErrors FROM NIC": (3, 1, 7, 8, None),
        "funcId, txPacketRate FROM ROCE": (0, 9),
        "timestampNs, rxThroughput, txThroughput FROM HCCS": (at + 3000, mib, 2 * mib),
        "rxPostAvg, txNonpostAvg, txNonpostLatencyAvg, txPostMax FROM PCIE": (
            mib,
            4 * mib,
            1500,
            None,
        ),
        f"coreId, {text('coreType')}, usage FROM SAMPLE_PMU_TIMELINE": (5, "AIC", 60),
        "timestampNs, cpuId, usage FROM CPU_USAGE": (at + 3000, 12, 10.5),
        "usage FROM HOST_MEM_USAGE": (20,),
        "usage FROM HOST_DISK_USAGE": (21,),
        "usage FROM HOST_NETWORK_USAGE": (22,),
        f"{text('name')}, globalTid, endNs FROM OSRT_API": ("futex", PID << 32 | QUEUE, at + 6000),
        f"{text('name')}, deviceId, startNs FROM CCU": ("LoopGroup", 3, at + 40000),
        "count(*) FROM TASK": (1,),
    }
    for sql, row in expected.items():
        assert query_results("out", f"SELECT {sql}") == [row], sql
    assert json.loads(query_results("out", f"SELECT {text('args')} FROM CCU")[0][0]) == instruction


def gpu_database(*events):
    cli("analyse", kineto_events.write_trace(list(events)), "-o", "out", "--export", "db")
    return only(Path("out").glob("ascend*.db"))


@pytest.mark.parametrize("correlation", [1, None])
def test_a_mark_on_the_host_hides_no_task_from_insight(correlation):
    mark = kineto_events.event("mark", "here", 1, 0, Domain="default") | {"ph": "i"}
    database = gpu_database(mark, kineto_events.kernel("add", 10, 5, correlation))
    marks = "SELECT connectionId FROM MSTX_EVENTS"
    assert len(query(database, marks)) == 1
    assert len(query(database, f"SELECT * FROM TASK WHERE connectionId NOT IN ({marks})")) == 1


def test_each_call_has_a_connection_of_its_own_that_is_its_rowid():
    large = (1 << 33) + 1
    database = gpu_database(
        kineto_events.launch(4, 7),
        kineto_events.launch(5, 7, "cuLaunchKernel", "cuda_driver"),
        kineto_events.launch(7, None, "cudaMalloc"),
        kineto_events.launch(10, large, "cudaFree"),
        kineto_events.kernel("add", 20, 5, 7),
    )
    named = "SELECT value, connectionId FROM CANN_API c JOIN STRING_IDS ON id = name"
    calls = dict(query(database, f"{named} WHERE c.rowid = connectionId"))
    assert len(calls) == 4
    assert (calls["cudaLaunchKernel"], calls["cudaFree"]) == (7, large)


@pytest.mark.parametrize("kernels", [[], [kineto_events.kernel("add", 20, 5, 7)]])
def test_the_tables_that_insight_takes_for_granted_are_there(kernels):
    database = gpu_database(kineto_events.launch(4, 7), *kernels)
    for name in "MEMCPY_OPERATION", "HCCL_LINK_TYPE", "HCCL_TRANSPORT_TYPE", "MSTX_EVENT_TYPE":
        assert query(database, f"SELECT id, name FROM ENUM_{name}")
    start, _ = only(query(database, "SELECT startTimeNs, endTimeNs FROM SESSION_TIME_INFO"))
    assert start == kineto_events.BASE_NS + 4000


def test_a_database_from_real_text_has_the_tables_of_the_vendors_for_that_job():
    cli(
        "analyse",
        real_profiles("ascend/text-level1/rank0_ascend_pt"),
        "-o",
        "out",
        "--export",
        "db",
    )
    ours = only(Path("out").glob("ascend*.db"))
    theirs = only(real_profiles("ascend/db-level1/rank0_ascend_pt").glob("*/ascend*.db"))
    of_insight = {"OVERLAP_ANALYSIS", "connectionCats", "status_info", "sqlite_sequence"}
    # The text lacks the addresses of the graph engine's blocks. Insight reads them in OP_MEMORY.
    assert table_names(theirs) - table_names(ours) - of_insight == {"NPU_OP_MEM"}
    for name in ("COMPUTE_TASK_INFO", "COMMUNICATION_TASK_INFO"):
        sql = f"SELECT value, count(*) FROM {name} JOIN STRING_IDS ON id = taskType GROUP BY 1"
        assert query(ours, sql) == query(theirs, sql)


def test_every_kernel_of_an_early_trace_is_linked_as_its_flows_say():
    path = shutil.copy(real_profiles("ascend/trace-2024") / "trace_view.json", ".")
    events = json.loads(Path(path).read_text())
    ends = {e["ts"] for e in events if e.get("cat") == "async_npu" and e["ph"] == "f"}
    expected = sum(e["dur"] for e in events if "Task Id" in e.get("args", ()) and e["ts"] in ends)
    cli("analyse", path, "-o", "out")
    own = sum(float(row["Device Self Duration(us)"]) for row in table("out", "operator_details"))
    assert own == pytest.approx(expected, abs=0.3)
    assert {row["Device_id"] for row in table("out", "step_trace_time")} == {"0"}
