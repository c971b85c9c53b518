"""Results of the native CANN decoder that are read again, without their raw data."""

import json
import os
import shutil
from pathlib import Path

import pytest

from cann_job import Collective, Job, Operator, Stream, enclosed, ring_steps
from cann_records import Setup
from cann_support import (
    ADD,
    LOG,
    Decoded,
    adding_job,
    identify,
    nanoseconds,
    truth,
    write,
)
from support import only, read_json, remove

TIMELINE, DATABASE, TABLE = "trace_view.json", "ascend_pytorch_profiler.db", "kernel_details.csv"


@pytest.mark.parametrize(("export", "part"), [("db", ""), ("text", "trace_view.json")])
def test_results_keep_their_decoder_and_its_losses_when_they_are_read_again(export, part):
    folder = write(adding_job(level=0))
    (folder / "device_0/data/unheard_of.data.0.slice_0").write_bytes(bytes(64))
    first = Decoded(folder, export=export)
    health = first.json("opscope_health")
    assert health["unconfirmed"] and health["undecoded_streams"]
    again = Decoded(first.folder.rename("earlier") / part, "--cann=auto")
    assert again.json("opscope_health") == health


@pytest.mark.parametrize(("export", "part"), [("db", ""), ("text", "trace_view.json")])
def test_results_of_an_aborted_capture_do_not_look_whole_when_they_are_read_again(export, part):
    folder = write(adding_job())
    remove(folder, "*/end_info*")
    os.truncate(folder / f"{LOG}.slice_0", 128 * 15)
    first = Decoded(folder, export=export)
    losses = first.losses
    assert losses.keys() >= {"damaged_parts", "unfinished_captures", "launches_without_kernels"}
    health = first.folder / "opscope_health.json"
    health.write_text(json.dumps(read_json(health), indent=1, separators=(",", ":")))
    assert Decoded(first.folder.rename("earlier") / part, "--cann=auto").losses == losses


def test_a_marker_on_a_stream_is_no_kernel_when_results_are_read_again():
    job = Job(Setup())
    stream = Stream(job, 2)
    with stream.mark("forward", on_device=True):
        stream.compute(ADD)
    again = Decoded(Decoded(write(job)).folder.rename("earlier") / "trace_view.json", "--cann=auto")
    assert identify(again.kernels) == truth(job.kernels)
    assert not again.losses


def read_alone(decoded, name, export="text"):
    folder = Path("earlier/ASCEND_PROFILER_OUTPUT")
    folder.mkdir(parents=True, exist_ok=True)
    alone = shutil.move(decoded.folder / name, folder / name)
    return Decoded(folder if name == TABLE else alone, "--cann=auto", export=export)


def through(job, *files):
    """The text tables of a job that was decoded, and then read from each of these files alone."""
    exports = ["db" if name == DATABASE else "text" for name in files] + ["text"]
    decoded = Decoded(write(job), export=exports[0])
    for name, export in zip(files, exports[1:], strict=True):
        decoded = read_alone(decoded, name, export)
    return decoded


@pytest.mark.parametrize(
    "files",
    [[], [TIMELINE], [DATABASE], [TIMELINE, DATABASE], [DATABASE, TIMELINE], [TABLE]],
    ids=" to ".join,
)
def test_kernels_that_serve_collectives_stay_listed_and_do_not_compute(files):
    job = Job(Setup())
    stream, lanes = Stream(job, 2), [Stream(job, 40 + plane) for plane in range(2)]
    added = stream.compute(ADD)
    stream.compute(Operator("allGatherAivKernel", "AllGather"))
    steps = enclosed(ring_steps(job.random, 2))
    stream.expand(Collective("hcom_broadcast_", "all", steps), Stream(job, 30), lanes, False)
    decoded = through(job, *files)
    assert not decoded.losses
    assert [(row["Op Name"], row["Task Type"]) for row in decoded.kernels] == [
        (ADD.name, "AI_VECTOR_CORE"),
        ("allGatherAivKernel", "AI_VECTOR_CORE"),
        ("hcom_broadcastAicpuKernel", "AI_CPU"),
    ]
    assert len(decoded.table("kernel_details")) == 4
    computing = only(decoded.table("step_trace_time"))["Computing"]
    assert nanoseconds(computing) == added.end - added.start


@pytest.mark.parametrize(("name", "copies_count"), [(TIMELINE, True), (DATABASE, False)])
def test_only_kernels_bound_the_free_time_of_a_database(name, copies_count):
    """As in torch_npu's analysis.db. Its CSV file follows the timeline's overlap analysis."""
    job = Job(Setup())
    stream = Stream(job, 2)
    stream.copy(10, 10)
    copied = job.records.device.seen(stream.idle - 2000)
    first, last = stream.compute(ADD), stream.compute(ADD)
    before = first.start - copied if copies_count else 0
    free = only(through(job, name).table("step_trace_time"))["Free"]
    assert nanoseconds(free) == before + last.start - first.end


def test_a_database_keeps_newer_data_types_and_the_levels_of_calls():
    job = Job(Setup())
    stream = Stream(job, 2)
    collective = Collective("hcom_allReduce_", "all", ring_steps(job.random, 2), data_type=15)
    stream.communicate(stream.issue(collective, [Stream(job, 6)]))
    calls = through(job).table("api_statistic")
    assert "communication" in {row["Level"] for row in calls}
    for files in [DATABASE], [TIMELINE, DATABASE]:
        decoded = through(job, *files)
        types = {event.get("args", {}).get("data_type") for event in decoded.json("trace_view")}
        assert types == {None, "FP8E4M3"}
        assert decoded.table("api_statistic") == calls
