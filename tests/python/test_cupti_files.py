"""The rules for reading the SQLite files of nvprof and Nsight Systems, on generated ones."""

import contextlib
import re
import sqlite3
import struct
import sys
from pathlib import Path

import pytest

import opscope
from kineto_events import load_quietly, losses, table_files
from support import cli, named, only

CUPTI = "CUPTI_ACTIVITY_KIND_"
UNIX_NS = 1_600_000_000_000_000_000
PRODUCT = "aten::mm, seq = 5, op_id = 9, sizes = [[2, 3], [], [3, 4]], input_op_ids = [(8,0)]"
GEOMETRY = dict.fromkeys(
    ["gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ", "registersPerThread"], 2
) | {"staticSharedMemory": 1, "dynamicSharedMemory": 2}


def write_database(tables, path="profile"):
    Path(path).unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        for name, rows in tables.items():
            columns = list({column: None for row in rows for column in row})
            database.execute(f"CREATE TABLE {name} ({', '.join(columns)})")
            database.executemany(
                f"INSERT INTO {name} VALUES ({', '.join('?' * len(columns))})",
                [[row.get(column) for column in columns] for row in rows],
            )
    return path


def work(start, end, correlation, **more):
    place = {"deviceId": 0, "contextId": 1, "streamId": 7}
    return {"start": start, "end": end, "correlationId": correlation} | place | more


def nvprof_tables():
    def marker(flags, time, number, name=0, thread=-5):
        owner = struct.pack("<iii", 40, thread, 0)
        return {"flags": flags, "timestamp": UNIX_NS + time, "id": number} | {
            "objectId": owner,
            "name": name,
        }

    def call(number, start, correlation, thread=-5):
        times = {"start": UNIX_NS + start, "end": UNIX_NS + start + 1000}
        return (
            times
            | {"cbid": number, "correlationId": correlation, "processId": 40}
            | {"threadId": thread}
        )

    def task(start, length, correlation, **more):
        return work(UNIX_NS + start, UNIX_NS + start + length, correlation, **more)

    strings = ["-- null --", "forward", PRODUCT, "_Z4gemmIfEvPT_", "here", "aten::mm, seq = 5"]
    return {
        "StringTable": [{"_id_": at, "value": text} for at, text in enumerate(strings)],
        CUPTI + "MARKER": [
            *(marker(2, 1000, 71, 1), marker(2, 2000, 72, 2), marker(2, 2500, 73, 5)),
            *(marker(4, 8500, 73), marker(4, 9000, 72), marker(1, 9500, 74, 4)),
            marker(4, 20_000, 71),
        ],
        CUPTI + "RUNTIME": [
            *(call(211, 3000, 1), call(13, 5000, 2), call(41, 10_000, 4), call(51, 12_000, 5)),
            call(211, 3000, 6, thread=8),
        ],
        CUPTI + "DRIVER": [call(307, 7000, 3)],
        CUPTI + "CONCURRENT_KERNEL": [
            task(10_000 * number, 1500, number, name=3, **GEOMETRY) for number in (1, 2, 3, 6)
        ],
        CUPTI + "MEMCPY": [task(40_000, 100, 4, bytes=8, copyKind=1, srcKind=2, dstKind=3)],
        CUPTI + "MEMSET": [task(50_000, 10, 5, bytes=4, memoryKind=3)],
    }


def test_nvprof_ranges_have_their_kernels():
    forward, product, inner = opscope.parse_nvprof_trace(Path(write_database(nvprof_tables())))
    assert (forward.name, forward.id, forward.cpu_time_total) == ("forward", 71, 19)
    assert (product.name, product.sequence_nr, product.cpu_parent) == ("aten::mm", 5, forward)
    assert product.input_shapes == [[2, 3], [], [3, 4]]
    # One from each launch call. As in torch, that of the other thread is listed too.
    assert inner.kernels == [("void gemm<float>(float*)", 0, 1.5)] * 4
    assert inner.device_time_total == 4.5
    assert forward.kernels == product.kernels == inner.kernels
    averages = opscope.load_nvprof("profile").key_averages()
    assert [(row.key, row.count) for row in averages] == [("forward", 1), ("aten::mm", 2)]
    assert "Self CUDA time total: 4.610us" in averages.table()


def test_nvprof_calls_copies_fills_and_marks():
    profile = opscope.load(write_database(nvprof_tables()))
    assert {row.key for row in profile.key_averages()} >= {
        *("cudaLaunchKernel", "cudaLaunch", "cuLaunchKernel", "cudaMemcpyAsync"),
        *("Memcpy HtoD (Pinned -> Device)", "Memset (Device)"),
    }
    assert named(profile, "void gemm<float>(float*)")[0].args["shared memory"] == 3
    profile.export_chrome_trace("trace.json")
    assert '"here"' in Path("trace.json").read_text()


def test_nvprof_call_names_are_those_of_cuptis_headers():
    patterns = ("nvidia/*/include", "triton/backends/nvidia/include")
    folders = [f for root in sys.path for pattern in patterns for f in Path(root).glob(pattern)]
    folders = [folder for folder in folders if (folder / "cupti_driver_cbid.h").exists()]
    if not folders:
        pytest.skip("this PyTorch came without CUPTI's headers")
    for kind in ("runtime", "driver"):
        header = (folders[0] / f"cupti_{kind}_cbid.h").read_text()
        pairs = re.findall(r"CBID_(cu\w+?)(?:_v\d{4,})? *= *(\d+)", header)
        tables = nvprof_tables()
        call = tables[CUPTI + "DRIVER"][0]
        tables[CUPTI + kind.upper()] = [
            call | {"cbid": int(number), "correlationId": 100 + int(number)} for _, number in pairs
        ]
        events = load_quietly(write_database(tables)).events()
        ours = {event.correlation_id: event.name for event in events}
        wrong = {name for name, number in pairs if ours[100 + int(number)] != name}
        unnamed = {name for name, n in pairs if ours[100 + int(n)] == f"CUDA {kind} call {n}"}
        assert wrong == unnamed
        assert len(unnamed) < len(pairs) / 2
        assert not {name for name, n in pairs if "Launch" in name and int(n) < 480} & {
            name for name in unnamed if "cu64" not in name
        }


def test_a_duplicate_raises():
    unique = opscope.EnforceUnique()
    unique.see(1, 2)
    unique.see(1)
    with pytest.raises(RuntimeError, match=r"duplicate key: \(1, 2\)"):
        unique.see(1, 2)
    tables = nvprof_tables()
    tables[CUPTI + "MARKER"] *= 2
    with pytest.raises(RuntimeError, match="duplicate key"), pytest.warns(opscope.OpscopeWarning):
        opscope.parse_nvprof_trace(write_database(tables))


def test_a_missing_file_is_not_created():
    with pytest.raises(FileNotFoundError):
        opscope.load_nvprof("missing.sql")
    assert not Path("missing.sql").exists()


def nsys_tables(schema=3):
    """Two processes, which use the same correlation ids and each see their GPU as 0."""
    strings = ["cudaLaunchKernel_v7000", "void gemm<float>()", "cuGraphLaunch", "ncclAllReduce"]
    tables = {
        "StringIds": [{"id": at, "value": text} for at, text in enumerate(strings)],
        "META_DATA_EXPORT" if schema == 3 else "EXPORT_META_DATA": [{"name": "", "value": ""}],
        "TARGET_INFO_SESSION_START_TIME": [{"utcEpochNs": UNIX_NS}],
    }
    for gpu, pid in enumerate((40, 41)):
        process = 1 << 48 | pid << 24
        own, thread = {"globalPid": process}, {"globalTid": process | pid}
        rows = {
            "TARGET_INFO_CUDA_DEVICE": [{"pid": pid, "cudaId": 0, "gpuId": gpu}],
            "NVTX_EVENTS": [
                {"eventType": 59, "start": 500, "end": 90_000, "text": "ProfilerStep#3"} | thread,
                {"eventType": 59, "start": 1000, "end": 9000, "text": f"op{pid}, op_id = 4"}
                | thread,
            ],
            CUPTI + "RUNTIME": [work(2000, 3000, 1, nameId=0, **thread)],
            CUPTI + "KERNEL": [
                work(4000, 4000 + pid * 1000, 1, demangledName=1, **GEOMETRY, **own)
            ],
            CUPTI + "MEMCPY": [work(50_000, 51_000, 2, bytes=8, copyKind=2, **own)],
        }
        if schema == 3:
            rows[CUPTI + "MEMCPY"][0] |= {"srcKind": 2, "dstKind": 0}
            rows["NVTX_EVENTS"] += [
                {"eventType": 75, "start": 1, "text": "NCCL", "domainId": 1} | thread,
                {"eventType": 60, "start": 9500, "end": 9600, "textId": 3, "domainId": 1} | thread,
            ]
        for name, more in rows.items():
            tables[name] = tables.get(name, []) + more
    return tables


@pytest.mark.parametrize("schema", [2, 3])
def test_nsys_processes_and_devices_are_kept_apart(schema):
    profile = opscope.load(write_database(nsys_tables(schema)))
    assert losses(profile) == {}
    for gpu, pid in enumerate((40, 41)):
        assert only(named(profile, f"op{pid}")).kernels == [("void gemm<float>()", gpu, pid)]
    times = profile.tables["step_trace_time"]
    assert times[["Device_id", "Step", "Computing"]].values.tolist() == [[0, 3, 40], [1, 3, 41]]
    assert profile.tables["kernel_details"]["Start Time(ns)"][0] == UNIX_NS + 4000
    assert len(named(profile, "cudaLaunchKernel")) == 2
    if schema == 3:
        assert named(profile, "ncclAllReduce")[0].args == {"Domain": "NCCL"}
        assert named(profile, "Memcpy DtoH (Device -> Pageable)")


def test_a_kernel_is_in_the_step_of_its_own_process():
    tables = nsys_tables(2)
    first = tables["NVTX_EVENTS"][0]
    tables["NVTX_EVENTS"].append(first | {"start": 1000, "text": "ProfilerStep#4"})
    first["end"] = 900
    kernels = opscope.load(write_database(tables)).tables["kernel_details"]
    assert kernels[["Device_id", "Step Id"]].values.tolist() == [[0, 4], [1, 3]]


def test_nsys_own_doubts_are_passed_on():
    doubt = "Not all CUDA events might have been collected."
    said_of = [(40, doubt), (99, doubt), (41, "No cuDNN events collected.")]
    rows = [{"text": text, "globalPid": 1 << 48 | pid << 24} for pid, text in said_of]
    with pytest.warns(opscope.OpscopeWarning) as said:
        opscope.load(write_database(nsys_tables() | {"DIAGNOSTIC_EVENT": rows}))
    assert str(only(said.list).message).endswith(f"process 40: {doubt}")


def test_nsys_whole_graphs_and_open_ranges():
    tables = nsys_tables()
    tables["NVTX_EVENTS"][1]["end"] = None
    del tables["NVTX_EVENTS"][0]
    kernel = tables[CUPTI + "KERNEL"].pop(0)
    tables[CUPTI + "GRAPH_TRACE"] = [kernel | {"graphId": 6}]
    with pytest.warns(opscope.OpscopeWarning) as said:
        profile = opscope.load(write_database(tables))
    assert "--cuda-graph-trace=node" in str(said[0].message)
    assert losses(profile) == {"open_ranges": 1}
    operator = only(named(profile, "op40"))
    assert (operator.kernels, operator.cpu_time_total) == ([("CUDA graph 6", 0, 40)], 89)


@pytest.mark.parametrize("make", [nvprof_tables, nsys_tables])
def test_the_export_gives_the_same_tables(make):
    profile = opscope.load(write_database(make()))
    profile.export_chrome_trace("trace.json")
    assert table_files(opscope.load("trace.json"), "second") == table_files(profile, "first")


@pytest.mark.parametrize(
    ("make", "lost"),
    [
        (nvprof_tables, "StringTable"),
        (nvprof_tables, CUPTI + "MARKER"),
        (nvprof_tables, CUPTI + "CONCURRENT_KERNEL"),
        (nsys_tables, "StringIds"),
    ],
)
def test_a_missing_table_is_named(make, lost):
    path = write_database({name: rows for name, rows in make().items() if name != lost})
    assert f"lacks the table {lost}" in only(cli("analyse", path, status=1).stderr.splitlines())


def test_other_and_damaged_databases():
    write_database({"people": [{"name": "A"}]})
    assert "SQLite file but not a profile" in cli("analyse", "profile", status=1).stderr
    whole = Path(write_database(nsys_tables())).read_bytes()
    Path("profile").write_bytes(whole[: len(whole) // 2])
    assert "malformed; copy or export it again" in cli("analyse", "profile", status=1).stderr


def test_a_folder_with_only_a_report_gets_the_command():
    Path("report.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report 2025@1")
    assert re.search("nsys export --type sqlite .*-rep`", cli("analyse", ".", status=1).stderr)
    write_database(nsys_tables(), "report.sqlite")
    assert opscope.load(".").platform == "cuda"


def test_the_input_is_not_touched():
    with contextlib.closing(sqlite3.connect(write_database(nsys_tables()))) as database:
        database.execute("PRAGMA journal_mode = WAL")
    before = Path("profile").read_bytes(), sorted(Path().iterdir())
    opscope.load("profile")
    assert (Path("profile").read_bytes(), sorted(Path().iterdir())) == before
