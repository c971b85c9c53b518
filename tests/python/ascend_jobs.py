"""Random jobs on a simulated NPU: what torch_npu would record, and what msprof would export."""

import contextlib
import csv
import json
import os
import random
import sqlite3
from dataclasses import dataclass
from pathlib import Path

from ascend_files import (
    CURRENT,
    PID,
    UNIX_OFFSET,
    Call,
    Framework,
    MemoryEvent,
    QueueMark,
    Range,
    write_framework,
    write_info,
)

BACKWARD_TID, CONSUMER_TID = PID + 1, PID + 2
DEVICE = 3
OPERATORS = {
    "aten::add": ("float;float;Scalar", "2,3;2,3;"),
    "aten::mm": ("c10::Half;c10::Half", "8,16;16,1024"),
    "aten::cat": ("TensorList;Scalar", ";"),
    "aten::empty": ("ScalarList;None;None", ";;"),
    "aten::item": ("long int", ""),
    'npu::say "é", twice': (None, None),
}
STACKS = [None, "model.py(7): forward;train.py(40): <module>", "数据.py(1): f"]
FUNCTIONS = ["train.py(3): step", "<built-in function len>", "Linear######10", "Linear######20"]


@dataclass
class Kernel:
    name: str
    core: str
    launched: int
    tid: int
    start: int
    end: int
    correlation: int
    device: int = DEVICE
    stream: int = 2


class Job:
    """Only one thread runs operators at a time, which the vendor's single tree needs."""

    def __init__(self, seed, *, steps=2, has_queue=True, has_workspace=True, megahertz=None):
        self.random = random.Random(seed)
        self.has_queue, self.has_workspace, self.megahertz = has_queue, has_workspace, megahertz
        self.framework = Framework()
        self.kernels, self.stream_marks = [], []
        self.now = self.device_free = 10**9
        self.sequence = self.enqueues = 0
        self.blocks = {}
        for step in range(steps or 1):
            start = self.tick()
            self.run_step()
            self.now = max(self.now, self.device_free) if self.random.random() < 0.5 else self.now
            if steps:
                name = f"ProfilerStep#{step + 8}"
                self.framework.ranges.append(Range(start, self.tick(), name, scope=7))

    def tick(self):
        self.now += self.random.randint(1, 3000)
        return self.now

    def unix(self, raw):
        return UNIX_OFFSET + (int(raw * (1000.0 / self.megahertz)) if self.megahertz else raw)

    def run_step(self):
        first = self.sequence
        for _ in range(self.random.randint(2, 5)):
            self.framework.calls.append(Call(self.tick(), PID, self.random.choice(FUNCTIONS)))
            self.run_operator(PID, 0, self.sequence)
            self.sequence += 1
            self.framework.calls.append(Call(self.tick(), PID, None))
        self.framework.collections.append((self.tick(), self.tick()))
        for sequence in reversed(range(first, self.sequence)):
            start = self.tick()
            self.run_operator(BACKWARD_TID, 1)
            node = Range(start, self.tick(), "AddBackward0", BACKWARD_TID, sequence, 1, 1)
            self.framework.ranges.append(node)
        if self.has_queue:
            start = self.tick()
            self.through_queue(PID, "mstx", lambda: self.stream_marks.append(self.tick()))
            self.framework.ranges.append(Range(start, self.tick(), "mstx_mark_op"))

    def run_operator(self, tid, depth, sequence=-1):
        name = self.random.choice(list(OPERATORS))
        start = self.tick()
        self.touch_memory(tid)
        for _ in range(self.random.randint(0, 2) if depth < 3 else 0):
            self.run_operator(tid, depth + 1, self.random.choice([sequence, -1]))
        if depth == 0 or self.random.random() < 0.5:
            self.run_launch(tid)
        stack = self.random.choice(STACKS) if tid == PID else None
        types, shapes = OPERATORS[name]
        self.framework.ranges.append(
            Range(start, self.tick(), name, tid, sequence, types=types, shapes=shapes, stack=stack)
        )

    def run_launch(self, tid):
        name = self.random.choice(["aclnnAdd", "aclnnMatmul", "HcclAllreduce", "HcclRecv"])
        start = self.tick()
        if self.has_queue:
            self.through_queue(tid, name, lambda: self.launch(CONSUMER_TID, name))
        else:
            self.launch(tid, name)
        self.framework.ranges.append(Range(start, self.tick(), name, tid))

    def through_queue(self, tid, name, work):
        marks = self.framework.marks
        for category in range(3):
            thread = tid if category < 2 else CONSUMER_TID
            marks.append(QueueMark(self.tick(), category, self.enqueues, thread, name))
        work()
        marks.append(QueueMark(self.tick(), 3, self.enqueues, CONSUMER_TID, name))
        self.enqueues += 1

    def launch(self, tid, name):
        if self.has_workspace:
            self.touch_memory(tid, is_workspace=True)
        for _ in range(self.random.choice([1, 1, 2])):
            number = len(self.kernels)
            collective = {"HcclAllreduce": "allReduce", "HcclRecv": "receive"}.get(name)
            core = self.random.choice(["AI_CORE", "AI_VECTOR_CORE", "MIX_AIC"])
            launched = self.tick()
            start = max(self.tick(), self.device_free + 1000)
            self.device_free = start + self.random.randint(1000, 9000)
            shown = f"hcom_{collective}__1_{number}_1" if collective else f"{name}_Kernel"
            self.kernels.append(
                Kernel(
                    shown,
                    "COMMUNICATION" if collective else core,
                    self.unix(launched),
                    tid,
                    self.unix(start),
                    self.unix(self.device_free),
                    100 + number,
                )
            )

    def touch_memory(self, tid, is_workspace=False):
        """Few addresses, so that each is used again."""
        address = 0x1000 * self.random.randint(1, 4) + 0x100000 * is_workspace
        size = self.blocks.pop(address, None)
        if size is None:
            size = self.blocks[address] = 512 * self.random.randint(1, 5000)
            events = [(0, size)]
        else:
            events = [(1, -size)] if is_workspace else [(2, -size), (1, -size)]
        for event, change in events:
            total = sum(self.blocks.values())
            self.framework.memory.append(
                MemoryEvent(self.tick(), address, change, total, 1 << 25, tid, event, is_workspace)
            )

    def write(self, capture, layout=CURRENT, *, has_device=True, is_exported=False, **info):
        """Unless it `is_exported`, the export waits for the msprof of `install_msprof`."""
        capture = Path(capture)
        info.setdefault("has_details", bool(self.framework.memory and self.framework.calls))
        write_info(capture, has_device=has_device, megahertz=self.megahertz, **info)
        write_framework(capture, self.framework, layout)
        (capture / "profiler_metadata.json").write_text('{"note": "a \\"test\\""}')
        if has_device:
            cann = capture / "PROF_000001_20260101000000000_SIMULATED"
            for device in {DEVICE, *(each.device for each in self.kernels)}:
                (cann / f"device_{device}").mkdir(parents=True)
            export = cann if is_exported else cann / "prepared"
            (export / "mindstudio_profiler_output").mkdir(parents=True)
            self.write_text_export(export / "mindstudio_profiler_output")
            self.write_database(export / "msprof_1.db")
        return capture

    def timeline(self):
        for device in sorted({DEVICE, *(each.device for each in self.kernels)}):
            yield from device_timeline(device, [k for k in self.kernels if k.device == device])

    def write_text_export(self, folder):
        (folder / "msprof_1.json").write_text(json.dumps(list(self.timeline())))
        with open(folder / "op_summary_1.csv", "w", newline="") as file:
            file.write(
                "Device_id,Task ID,Op Name,OP Type,Task Type,Task Start Time(us),"
                "Task Duration(us),Task Wait Time(us),Block Num,Input Shapes,aic_mac_ratio\r\n"
            )
            writer = csv.writer(file)
            for each in self.kernels:
                named = (each.device, each.correlation, each.name, each.name[:9], each.core)
                times = (microseconds(each.start) + "\t", microseconds(each.end - each.start), 0)
                writer.writerow([*named, *times, 8, '"2,3;2,3"', 0.25])
        (folder / "l2_cache_1.csv").write_text(
            "Device_id,Hit Rate,Op Name\n3,0.5,aclnnAdd_Kernel\n"
        )

    def write_database(self, path):
        texts = {"group": 0, "launch": 1}

        def text(value):
            return texts.setdefault(value, len(texts))

        rows = {name: [] for name in CANN_TABLES}
        for each in self.kernels:
            number, times = each.correlation, (each.start, each.end)
            call = (each.launched, each.launched + 1, 10000, PID << 32 | each.tid, number, 1)
            rows["CANN_API"].append(call)
            placed = (each.device, number, number, text(each.core), None, each.stream, number, 0)
            rows["TASK"].append((*times, *placed))
            if each.core == "COMMUNICATION":
                rows["COMMUNICATION_OP"].append((text(each.name), *times, number, 0, each.device))
            else:
                described = (text(each.name), number, 8, 0, text(each.core), text(each.name[:9]))
                rows["COMPUTE_TASK_INFO"].append(described + (text(""),) * 6)
        for number, raw in enumerate(self.stream_marks, 9000):
            tid, time = PID << 32 | CONSUMER_TID, self.unix(raw)
            rows["MSTX_EVENTS"].append((time, time, 0, text("mark"), tid, tid, text(""), number))
        rows["STRING_IDS"] = [(key, value) for value, key in texts.items()]
        add_tables(path, {f"{name} ({CANN_TABLES[name]})": rows[name] for name in rows})


def add_tables(path, tables):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        for definition, rows in tables.items():
            database.execute(f"CREATE TABLE IF NOT EXISTS {definition}")
            for row in rows:
                blanks = ",".join("?" * len(row))
                database.execute(f"INSERT INTO {definition.split()[0]} VALUES ({blanks})", row)


def device_timeline(device, kernels):
    api = (PID << 10) | (7 << 5) | DEVICE
    hardware, overlap = ((PID << 10) | (lane << 5) | device for lane in (13, 30))

    def event(phase, name, pid, tid, start, end=None, **rest):
        times = {"ts": microseconds(start)} | ({"dur": (end - start) / 1000} if end else {})
        return {"name": name, "pid": pid, "tid": tid, "ph": phase} | times | rest

    for pid, label in ((api, "CPU"), (hardware, f"NPU {device}"), (overlap, f"NPU {device}")):
        args = {"labels": label}
        yield {"name": "process_labels", "pid": pid, "tid": 0, "ph": "M", "args": args}
    for before, each in zip([None, *kernels], kernels, strict=False):
        is_collective = each.core == "COMMUNICATION"
        link = {"connection_id": each.correlation}
        flow = {"cat": "HostToDevice", "id": str(each.correlation)}
        times, lane = (each.start, each.end), each.stream + is_collective
        args = {"Task Type": each.core, "Physic Stream Id": lane, "Task Id": each.correlation}
        args = {"alg_type": "MESH"} if is_collective else args
        yield event("X", each.name, hardware, lane, *times, args=args | link)
        yield event("f", "HostToDevice", hardware, lane, each.start, **flow)
        yield event("s", "HostToDevice", api, each.tid, each.launched, **flow)
        call = (each.tid, each.launched, each.launched + 1)
        yield event("X", "Node@launch", api, *call, args={"level": "node"} | link)
        kinds = ["Communication", "Communication(Not Overlapped)"]
        for kind in kinds if is_collective else ["Computing"]:
            yield event("X", kind, overlap, len(kind), *times, args={})
        if before:
            yield event("X", "Free", overlap, 0, before.end, each.start, args={})


CANN_TABLES = {
    "STRING_IDS": "id INTEGER PRIMARY KEY, value TEXT",
    "ENUM_API_TYPE": "id INTEGER PRIMARY KEY, name TEXT",
    "CANN_API": "startNs, endNs, type, globalTid, connectionId, name",
    "TASK": "startNs, endNs, deviceId, connectionId, globalTaskId, taskType, contextId, streamId, "
    "taskId, modelId",
    "COMPUTE_TASK_INFO": "name, globalTaskId, blockNum, mixBlockNum, taskType, opType, "
    "inputFormats, inputDataTypes, inputShapes, outputFormats, outputDataTypes, outputShapes",
    "COMMUNICATION_OP": "opName, startNs, endNs, connectionId, groupName, deviceId",
    "MSTX_EVENTS": "startNs, endNs, eventType, message, globalTid, endGlobalTid, domainId, "
    "connectionId",
}

MSPROF = """#!/bin/sh
case "$1" in --help) echo "--type: text(which will also export the database), db"; exit;; esac
for last; do :; done
cann=${last#--output=}
test -d "$cann/prepared" || { echo "[ERROR] no data in $cann"; exit 3; }
# torch_npu loses its later stages if the export ends before it has seen the files.
case "$1" in --export=on) cp -r "$cann/prepared/." "$cann"; sleep 0.4;; esac
"""


def install_msprof(monkeypatch):
    """Puts a stand-in on PATH, in the folders that torch_npu expects around it."""
    root = Path("toolkit/tools/profiler").resolve()
    script = root / "profiler_tool/analysis/msprof/msprof.py"
    script.parent.mkdir(parents=True, exist_ok=True)
    script.touch()
    (root / "msprof").write_text(MSPROF)
    (root / "msprof").chmod(0o755)
    monkeypatch.setenv("PATH", str(root), prepend=os.pathsep)


def microseconds(ns):
    return f"{ns // 1000}.{ns % 1000:03}"
