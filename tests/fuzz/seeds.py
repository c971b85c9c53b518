"""Writes each target's seeds, with the generators of the tests. bundle.h describes their form.

Usage: seeds.py OPSCOPE RECORD_SEEDS FOLDER
"""

import contextlib
import gzip
import json
import os
import re
import shutil
import sqlite3
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "bench"), str(ROOT / "tests/python")]

import ascend_jobs  # noqa: E402
import ascend_variants as variants  # noqa: E402
import cann_job  # noqa: E402
import cluster_jobs  # noqa: E402
import cupti_tables  # noqa: E402
import graph_traces  # noqa: E402
import kineto_events  # noqa: E402
import traces  # noqa: E402
from ascend_files import LAYOUTS  # noqa: E402
from cann_plays import CHIPS, play, sample_network  # noqa: E402
from cann_records import Setup  # noqa: E402

PROGRAM, RECORD_SEEDS, OUTPUT = (Path(each).resolve() for each in sys.argv[1:])
PAGE, CAPTURE_HEADER, CHUNK_HEADER = 4096, 264, 64


def opscope(*arguments):
    done = subprocess.run([PROGRAM, *arguments], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()


def one_event_a_line(text):
    """The mutator drops and repeats lines."""
    return text.replace(b"}, {", b"},\n{")


def script_of(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return "\n".join(line.replace("\n", " ") for line in database.iterdump()).encode()


def first_records(records, most):
    at = 0
    while at < min(len(records), most):
        is_long = records[at + 1] == 255
        at += 6 + struct.unpack_from("<I", records, at + 2)[0] if is_long else 2 + records[at + 1]
    return records[:at]


def chunks_of(capture, most=900):
    """Of a ring's many chunks, the latest two of each stream."""
    chunks = {}
    for at in range(PAGE, len(capture), PAGE):
        if capture.startswith(b"CHNK", at):
            stream, index = struct.unpack_from("<II", capture, at + 8)
            (committed,) = struct.unpack_from("<I", capture, at + 52)
            records = capture[at + CHUNK_HEADER : at + CHUNK_HEADER + committed]
            chunks[stream, index] = capture[at : at + CHUNK_HEADER] + first_records(records, most)
    kept = [chunk for (stream, index), chunk in chunks.items() if (stream, index + 2) not in chunks]
    return capture[:CAPTURE_HEADER] + b"".join(kept)


def members_of(folder, leave_out="^$"):
    members = {}
    for path in sorted(Path(folder).rglob("*")):
        name = str(path.relative_to(folder))
        if re.search(leave_out, name):
            continue
        if path.is_dir():
            members |= {} if any(path.iterdir()) else {f"{name}/": b""}
        elif path.suffix == ".db":
            members[f"{name}.sql"] = script_of(path)
        elif path.suffix == ".opscope":
            members["1.opscope.chunks"] = chunks_of(path.read_bytes())
        elif path.suffix == ".json":
            members[name] = one_event_a_line(path.read_bytes())
        else:
            members[name] = path.read_bytes()
    return members


def seed(target, name, members, mutable=""):
    """The members whose names have the pattern `mutable` in them get changed."""
    (OUTPUT / target).mkdir(parents=True, exist_ok=True)
    with open(OUTPUT / target / re.sub(r"\W+", "-", name), "wb") as file:
        for member, content in members.items():
            mark = "=?>" if re.search(mutable, member) else "==>"
            file.write(f"\n{mark} {member}\n".encode() + content)


def kineto_trace():
    event, host = kineto_events.event, kineto_events.HOST
    described = {"Input Strides": [[3, 1], [4, 1]], "Concrete Inputs": ["", "[1, 2]"]}
    described |= {"Sequence number": 4, "Fwd thread id": 0, "Call stack": "a.py(1): f;b.py(2): g"}
    more = [
        event("cpu_op", "aten::addmm", 1060, 9, **kineto_events.SHAPES, **described),
        event("cpu_op", "MmBackward0", 1135, 4, **{"Sequence number": 4, "Fwd thread id": 1}),
        event("python_function", "nn.Module: Linear_0", 1059, 12, **{"Python id": 2}),
        event("Trace", "PyTorch Profiler (0)", 990, 300),
        {"ph": "M", "name": "thread_name", **host, "args": {"name": "thread 12 (python)"}},
        {"ph": "B", "name": "pair", **host, "ts": 1170},
        {"ph": "E", "name": "pair", **host, "ts": 1171},
        {"ph": "s", "cat": "ac2g", "name": "ac2g", "id": 1, **host, "ts": 1005},
    ]
    job = {"distributedInfo": {"rank": 0, "world_size": 2}, "INFO": ["] Dropped 2"]}
    trace = kineto_events.trace(kineto_events.JOB + more, **job)
    return one_event_a_line(json.dumps(trace).encode())


def seed_captures():
    subprocess.run([RECORD_SEEDS], check=True)
    for name in "finished", "ring", "saved":
        seed("capture", name, members_of(name))
    finished = members_of("finished")
    seed("capture", "with Kineto", finished | {"trace.json": kineto_trace()}, "opscope")
    for name in "marked", "unmarked", "graph":
        capture = next(Path(name).iterdir()).read_bytes()
        seed("capture", name, {"1.opscope.chunks": chunks_of(capture, len(capture))})
    seed("capture", "as stored", {"1.opscope": next(Path("finished").iterdir()).read_bytes()})


def seed_kineto():
    trace = kineto_trace()
    seed("json", "Kineto", {"trace.json": trace})
    seed("json", "gzip", {"trace.json.gz": gzip.compress(trace[:900]) + gzip.compress(trace[900:])})
    seed("json", "UTF-16", {"trace.json": trace.decode().encode("utf-16")})
    opscope("export", "finished", "-o", "ours/trace.json")
    seed("json", "our export", members_of("ours"))
    layers = graph_traces.layer(0), graph_traces.layer(1)
    graphs = (
        graph_traces.Trace().capture(*layers, label=True).iteration("step[DECODE bs=7]", *layers)
    )
    opscope("export", kineto_events.write_trace(graphs.events, "graphs.json"), "-o", "joined.json")
    for name in "graphs", "joined":
        seed("json", name, {"trace.json": one_event_a_line(Path(f"{name}.json").read_bytes())})
    try:
        opscope("export", "finished", "-o", "zstd/trace.json.zst")
    except AssertionError as error:
        assert "libzstd" in str(error), error  # a build may lack it
    else:
        seed("json", "zstd", members_of("zstd"))


def short_trace(events):
    trace = kineto_events.trace(events, deviceProperties=[{"id": 0, "name": "NVIDIA H100 PCIe"}])
    return json.dumps(trace, separators=",:").replace('{"ph"', '\n{"ph"').encode()


def seed_analyses():
    for name, events in traces.traces():
        seed("json", name, {"trace.json": short_trace(events)})
    works = graph_traces.layer()[:2]
    captured = graph_traces.Trace(hip=False).eager(works).capture(works)
    replayed = graph_traces.Trace(hip=False).replay(works, graph=1).replay(works, order=[1, 0])
    files = {"trace.json": replayed, "capture_traces/bs_8_rank0.json": captured}
    seed("json", "graphs apart", {name: short_trace(each.events) for name, each in files.items()})


def small_ascend_job(**options):
    job = ascend_jobs.Job(SMALL_JOB, steps=1, **options)
    for change in variants.name_modules, variants.describe_tensors, variants.add_other_allocators:
        change(job)
    return job


SMALL_JOB = min(
    (n for n in range(40) if any("hcom" in k.name for k in ascend_jobs.Job(n, steps=1).kernels)),
    key=lambda number: len(ascend_jobs.Job(number, steps=1).framework.ranges),
)


def seed_ascend():
    for name, layout in LAYOUTS.items():
        capture = small_ascend_job().write(f"framework {name}", layout, has_device=False)
        seed("framework", name, members_of(capture), "FRAMEWORK")

    job = small_ascend_job(megahertz=48)
    capture = job.write("exported", is_exported=True, rank=0)
    for add in variants.write_communication, variants.write_cann_memory, variants.write_cann_clock:
        add(job, capture)
    text = members_of(capture, r"\.db$")
    seed("framework", "with a device", text, "FRAMEWORK")
    seed("json", "CANN's export", text, r"\.json$|start")
    seed("csv", "CANN's export", text, r"\.csv$")
    seed("sqlite", "CANN's export", members_of(capture, r"_output|analyze.*json"), r"\.sql$")

    opscope("analyse", capture, "-o", "results/ASCEND_PROFILER_OUTPUT", "--export", "text,db")
    seed("json", "results", members_of("results", r"\.db$"), r"\.json$")
    seed("csv", "results", members_of("results", r"\.db$"), r"\.csv$")
    tables = members_of("results", r"\.db$|\.json$")
    seed("csv", "tables alone", tables)
    seed("csv", "semicolons", {name: rows.replace(b",", b";") for name, rows in tables.items()})
    seed("sqlite", "results", members_of("results", r"\.csv$|\.json$"))


def cann_jobs():
    for chip, setup in CHIPS.items():
        yield chip, play(Setup(**setup), 1, ["mark", "collective" if "," not in chip else "event"])
    yield "graph", play(Setup(level=0), 2, ["replay", "wrap", "destroy"])
    job = cann_job.Job(Setup(metrics="Memory"))
    stream = cann_job.Stream(job, 2)
    stream.allocate("block", 4096, 2048, 2048)
    stream.count_cache(stream.compute(cann_job.Operator("add", "Add")).launch, 400, 100)
    job.change_frequency(stream.idle, 800)
    stream.detail_ai_cpu(stream.compute(cann_job.Operator("sort", "Sort", "AI_CPU", 0)), 3, 1)
    stream.sample_memory(3 << 20)
    stream.copy(5000, 2048)
    stream.allocate("block", 4096, -2048, 0)
    for milliseconds in range(3):
        sample_network(job, milliseconds, [1000 * milliseconds] * 15)
    yield "memory", job
    for is_fused in False, True:
        job = cann_job.Job(Setup())
        stream, launcher, *lanes = (cann_job.Stream(job, number) for number in (2, 30, 40, 41))
        steps = cann_job.enclosed(cann_job.ring_steps(job.random, 2))
        collective = cann_job.Collective("hcom_broadcast_", "all", steps)
        stream.expand(collective, launcher, lanes, is_fused)
        yield "fused" if is_fused else "expanded", job


def seed_cann():
    for name, job in cann_jobs():
        folder = job.records.write(Path("raw", name))
        seed("cann", name, members_of(folder, "^$" if name == "memory" else r"\.done$"))
        if name == "910B":
            opscope("analyse", folder, "-o", "decoded", "--export", "text,db")
            seed("sqlite", "decoded", members_of("decoded", r"\.csv$|\.json$"))
            seed("csv", "decoded", members_of("decoded", r"\.db$|\.json$"))
            seed("json", "decoded", members_of("decoded", r"\.db$|\.csv$"))


def seed_cupti_files():
    files = {"nvprof": cupti_tables.nvprof_tables()}
    files |= {f"nsys {schema}": cupti_tables.nsys_tables(schema) for schema in (2, 3)}
    for name, tables in files.items():
        path = cupti_tables.write_database(tables)
        seed("sqlite", name, {"profile.sql": script_of(path)})
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.executescript("PRAGMA page_size = 512; VACUUM")
        seed("sqlite", f"pages of {name}", {"profile": Path(path).read_bytes()})


def mspti_records():
    now = 1_700_000_000_000_000_000
    yield b"default\nrange\naclnnAdd\nKERNEL_AIVEC\nhcom_allReduce_\n_Z4gemmv\0"
    for flag, is_on_device in (1, 0), (2, 0), (16, 1), (4, 0), (32, 1):
        yield struct.pack("<3I2Q2I2Q4x", 1, flag, is_on_device, now + flag, 7, 0, 2, 2, 1)
    for number, kind in enumerate((3, 10, 11, 12), 1):
        yield struct.pack("<I2Q2I2Q4x", kind, now + number, now + 90, 40, 41, number, 3)
    yield struct.pack("<I2Q2I3Q4x", 2, now + 100, now + 900, 0, 2, 1, 4, 3)
    for kind in 6, 7:
        yield struct.pack("<2I3Q2IQB7x", kind, 2, 64, now + 900, now + 990, 0, 2, 4, 1)
    yield struct.pack("<2IQ2I6Q", 9, 4, 1024, 0, 3, now + 500, now + 2000, 2, 5, 1, 3)


def summaries_of(job):
    opscope("cluster", job, "-o", f"{job} compared")
    ranks = {
        f"{path.name.split('.')[0]}.json.summary": path.read_bytes().split(b'"ranks":[', 1)[1]
        for path in sorted(Path(f"{job} compared/summaries").iterdir())
    }
    return {name: text.replace(b"],[", b"],\n[") for name, text in ranks.items()}


def seed_records():
    seed("records", "MSPTI", {"capture.mspti": b"".join(mspti_records())})
    if sample := Path("records.cupti").read_bytes():
        seed("records", "CUPTI", {"capture.cupti": sample})
    job = cluster_jobs.Job(3, range(1, 5), delays={(1, "computing"): 900}, offsets={"node1": 50})
    for name, each in ("ranks", job), *traces.jobs_of_ranks():
        seed("records", name, summaries_of(each.write(name)))
    pair = cluster_jobs.Job(2, range(1, 3), delays={(1, "host"): 900}).write("pair/ranks")
    seed("records", "traces of ranks", members_of(Path(pair).parent))


shutil.rmtree(OUTPUT, ignore_errors=True)
with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    seed_captures()
    seed_kineto()
    seed_analyses()
    seed_ascend()
    seed_cann()
    seed_cupti_files()
    seed_records()
