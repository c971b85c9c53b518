"""What the tests of the native CANN decoder share."""

import shutil
from decimal import Decimal
from pathlib import Path

from ascend_files import PID, Framework, QueueMark, Range, write_framework, write_info
from cann_job import Job, Operator, Stream, Tensor
from cann_records import Setup
from support import cli, read_csv, read_json
from tables import query_results

LOG = "device_0/data/stars_soc.data.0"
NO_MSPROF = {"PATH": ""}
ADD = Operator("aclnnAdd_Add", "Add", inputs=(Tensor((2, 3)),) * 2, outputs=(Tensor((2, 3)),))


class Decoded:
    """The table set that the program makes of a folder."""

    def __init__(self, capture, *options, export="text", **running):
        self.folder = Path("decoded")
        shutil.rmtree(self.folder, ignore_errors=True)
        options = options or ["--cann=native"]
        arguments = capture, "-o", self.folder, "--export", export, *options
        self.messages = cli("analyse", *arguments, **running).stderr

    def table(self, name):
        path = self.folder / f"{name}.csv"
        return read_csv(path) if path.exists() else []

    def json(self, name):
        return read_json(self.folder / f"{name}.json")

    def query(self, statement):
        return query_results(self.folder, statement)

    @property
    def kernels(self):
        return [row for row in self.table("op_summary") if row["Task Type"] != "COMMUNICATION"]

    @property
    def collectives(self):
        return [row for row in self.table("op_summary") if row["Task Type"] == "COMMUNICATION"]

    @property
    def losses(self):
        counts = self.json("opscope_health").items()
        return {
            name: count
            for name, count in counts
            if count and name not in ("cann_decoder", "unconfirmed", "unconfirmed_kinds")
        }


def write(job, slice_bytes=1 << 21):
    shutil.rmtree("raw", ignore_errors=True)
    return job.records.write(Path("raw"), slice_bytes)


def adding_job(count=20, **setup):
    job = Job(Setup(**setup))
    stream = Stream(job, 2)
    for _ in range(count):
        stream.compute(ADD)
    return job


def nanoseconds(microseconds):
    return round(Decimal(microseconds) * 1000)


def span_of(row):
    start = nanoseconds(row["Task Start Time(us)"])
    return start, start + nanoseconds(row["Task Duration(us)"])


def identify(rows):
    return sorted(
        (span_of(row), row["Op Name"], int(row["Stream ID"]), int(row["Task ID"])) for row in rows
    )


def truth(kernels):
    return sorted(
        ((each.start, each.end), each.launch.operator.name, each.stream, each.launch.task)
        for each in kernels
    )


def operators_of(job):
    """Each launch is made inside a dequeue, on behalf of an operator on another thread."""
    framework = Framework()
    for number, kernel in enumerate(job.kernels):
        launch = kernel.launch.time - job.setup.begin + job.records.UPTIME
        start = launch - 500_000
        framework.ranges.append(Range(start, start + 300, "aten::add"))
        moments = start + 100, start + 200, launch - 100, launch + 100
        framework.marks += [
            QueueMark(moment, kind, number, 100 if kind > 1 else PID, "Add")
            for kind, moment in enumerate(moments)
        ]
    return framework


def capture_with_framework():
    job = adding_job(pid=PID)
    capture = Path("job_ascend_pt")
    job.records.write(capture)
    write_info(capture, has_device=True)
    write_framework(capture, operators_of(job))
    return job, capture
