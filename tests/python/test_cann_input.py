"""What the native CANN decoder does with bad input."""

import json
import os
import re
import struct
from pathlib import Path

import pytest

from cann_job import Collective, Job, Operator, Stream, enclosed, ring_steps
from cann_plays import sample_network
from cann_records import RUNTIME, Setup
from cann_support import (
    ADD,
    LOG,
    NO_MSPROF,
    Decoded,
    adding_job,
    identify,
    nanoseconds,
    span_of,
    truth,
    write,
)
from support import cli, fingerprint, only, read_csv, read_json, remove


@pytest.mark.parametrize(
    ("number", "cause"), [(0, "aged out under the storage limit"), (2, "is missing")]
)
def test_a_slice_of_the_log_is_lost(number, cause):
    job = adding_job(60)
    folder = write(job, 1000)
    remove(folder, f"{LOG}.slice_{number}*")
    decoded = Decoded(folder)
    first, end = 1000 * number, 1000 * number + 1000
    intact = [k for at, k in enumerate(job.kernels) if at * 128 + 128 <= first or at * 128 >= end]
    assert identify(decoded.kernels) == truth(intact)
    assert f"before {folder}/{LOG}.slice_{number + 1} {cause}" in decoded.messages
    assert decoded.losses["damaged_parts"] == 1
    assert decoded.losses["launches_without_kernels"] == 60 - len(intact)
    assert "lost_device_records" not in decoded.losses


def test_the_oldest_slices_of_the_host_have_aged_out_with_a_wrap():
    job = Job(Setup())
    stream = Stream(job, 2)
    for task in 1, 30_000, 65_530, 30_000, 65_530:
        stream.skip_to(task)
        for _ in range(12):
            stream.compute(ADD)
    folder = write(job, 1280)
    remove(folder, "host/data/aging.compact.task_track.slice_[01]*")
    decoded = Decoded(folder)
    assert identify(decoded.kernels) == truth(job.kernels[39:])  # the wrap was one of the 40
    assert decoded.losses["undescribed_kernels"] == 39


@pytest.mark.parametrize(
    ("pattern", "first"), [("slice_[2-9]", 2), ("slice_?", 0), ("slice_[023]", 2)]
)
def test_only_the_done_files_of_the_last_slices_are_left(pattern, first):
    folder = write(adding_job(), 1280)
    stream = "host/data/aging.additional.tensor_info"
    remove(folder, f"{stream}.{pattern}")
    decoded = Decoded(folder)
    assert (
        f"{4 - first} slice{'s' * (first < 3)} from {folder}/{stream}.slice_{first} on"
        in decoded.messages
    )
    assert decoded.losses == {"damaged_parts": 4 - len(list(folder.glob(f"{stream}.slice_?")))}


@pytest.mark.parametrize(
    ("stream", "kept", "cause", "losses"),
    [
        (
            "aging.api_event.data",
            15 * 80,
            "data lacks the records of 5 op",
            {"unlinked_kernels": 5},
        ),
        ("aging.compact.node_basic_info", 15 * 64, "records of 5 kernel", {"damaged_parts": 1}),
        ("ffts_profile.data", 15 * 128, "counters of 5 kernels", {"lost_device_records": 5}),
    ],
)
def test_the_end_of_a_stream_is_lost_without_a_trace(stream, kept, cause, losses):
    job = adding_job()
    del job.records.streams[stream][kept:]
    decoded = Decoded(write(job))
    assert len(decoded.kernels) == 20
    assert cause in decoded.messages
    assert decoded.losses == losses


@pytest.mark.parametrize("has_done_file", [True, False])
def test_the_log_is_cut_off(has_done_file):
    job = adding_job()
    folder = write(job)
    os.truncate(folder / f"{LOG}.slice_0", 128 * 15 + 64 + 9)
    if not has_done_file:
        remove(folder, f"{LOG}.slice_0.done")
    decoded = Decoded(folder)
    assert identify(decoded.kernels) == truth(job.kernels[:15])
    assert f"{LOG}.slice_0 is cut off" in decoded.messages
    assert decoded.losses == {
        "damaged_parts": 1,
        "half_logged_tasks": 1,
        "launches_without_kernels": 5,
        "unmatched_counters": 5,
    }


@pytest.mark.parametrize(("platform", "log"), [(5, "stars_soc"), (4, "hwts"), (15, "stars_soc")])
def test_the_device_drops_records_of_its_log(platform, log):
    job = adding_job(platform=platform)
    records = job.records.streams[f"{log}.data"]
    size = len(records) // 20
    del records[size * 7 : size * 10], records[size * 2 : size * 3]
    decoded = Decoded(write(job))
    assert identify(decoded.kernels) == truth(job.kernels[:2] + job.kernels[3:7] + job.kernels[10:])
    assert decoded.losses == {
        "lost_device_records": 8,
        "launches_without_kernels": 4,
        "unmatched_counters": 4,
    }
    assert f"{log}.data.0.slice_0 has 2 gaps in its sequence numbers" in decoded.messages
    assert "has 4 records of counters that match no task" in decoded.messages


@pytest.mark.parametrize(("platform", "name"), [(5, "ffts_profile"), (4, "aicore")])
def test_the_device_drops_counters_between_two_slices(platform, name):
    job = adding_job(platform=platform)
    del job.records.streams[f"{name}.data"][1280 : 1280 + 3 * 128]
    decoded = Decoded(write(job, 1280))
    counted = [row["aicore_time(us)"] != "N/A" for row in decoded.kernels]
    assert counted == [True] * 10 + [False] * 3 + [True] * 7
    assert decoded.losses == {"lost_device_records": 3}
    assert f"{name}.data.0.slice_1 has 1 gap in" in decoded.messages


@pytest.mark.parametrize(
    ("lost", "counted"),
    [
        ([], range(30)),
        (["aicore.data.0.slice_0"], range(5, 30)),
        (["hwts.data.0.slice_0"], range(5, 30)),
        (["hwts.data.0.slice_0", "aicore.data.0.slice_[01]"], range(10, 30)),
        (["aicore.data.0.slice_5"], range(25)),
        (["aicore.data.0.slice_1"], [0, *range(10, 30, 2)]),
        (["hwts.data.0.slice_1"], [0, *range(10, 30, 2)]),
        (["hwts.data.0.slice_2", "aicore.data.0.slice_4"], [0, 16, 18, 26, 28]),
        # As many records as runs are left, but they are not each other's.
        (["hwts.data.0.slice_0", "aicore.data.0.slice_1"], [*range(10, 30, 2)]),
    ],
)
def test_counters_with_no_times_never_move_to_another_replay(lost, counted):
    job = Job(Setup(platform=4))
    graph = Stream(job, 20)
    graph.begin_capture(7)
    replayed = graph.launch(ADD)
    for at in range(30):
        is_unique = at == 0 or (at >= 10 and at % 2 == 0)
        graph.run(graph.launch(ADD) if is_unique else replayed)
    folder = write(job, 5 * 128)
    for name in lost:
        remove(folder, f"device_0/data/{name}*")
    cycles = {span_of(row)[0]: row["total_cycles"] for row in Decoded(folder).kernels}
    assert {start: cell for start, cell in cycles.items() if cell != "N/A"} == {
        job.kernels[at].start: str(only(job.kernels[at].readings.values()).cycles) for at in counted
    }


def eventful_job():
    job = Job(Setup())
    stream = Stream(job, 2)
    with stream.mark("range", on_device=True):
        stream.compute(ADD)
    stream.detail_ai_cpu(stream.compute(Operator("Sort", "Sort", "AI_CPU")), 1, 1)
    stream.allocate("block", 4096, 512, 512)
    stream.sample_memory(1 << 20)
    job.change_frequency(stream.idle, 800)
    return job


@pytest.mark.parametrize(
    ("name", "offset", "tick"),
    [
        ("stars_soc.data", 8, 0),
        ("stars_soc.data", 64 + 8, 1 << 45),
        ("stars_soc.data", 64 + 8, 3 * 10**12 + (1 << 63)),  # overflows to a likely time
        ("ffts_profile.data", 120, 1 << 45),
        ("ts_track.data", 40 + 8, 1 << 45),
        ("aicpu.data", 80, 1 << 45),
        ("lpmFreqConv.data", 8, 1 << 45),
        ("npu_mem.app", 0, 1 << 31),
        ("npu_module_mem.data", 8, 1 << 45),
        ("aging.api_event.data", 16, 1 << 45),
        ("aging.api_event.data", 24, 1 << 45),
        ("aging.compact.task_track", 16, 1 << 45),
        ("aging.compact.node_basic_info", 16, 1 << 45),
        ("aging.additional.msproftx", 72, 1 << 45),
        ("aging.additional.task_memory_info", 16, 1 << 45),
    ],
)
def test_an_impossible_time_is_not_believed(name, offset, tick):
    job = eventful_job()
    struct.pack_into("<Q", job.records.streams[name], offset, tick)
    decoded = Decoded(write(job))
    assert decoded.losses["impossible_times"] == 1
    assert re.search(rf"{name}[.0]*.slice_0 has 1 record whose time is", decoded.messages)
    assert "Sort" in [row["Op Name"] for row in decoded.kernels]
    for event in decoded.json("trace_view"):
        if event["ph"] != "M":
            start = (nanoseconds(event["ts"]) - job.setup.begin) // 1000
            assert -1 <= start <= start + event.get("dur", 0) < 10_000


@pytest.mark.parametrize(("kind", "offset"), [(10, 16), (12, 16), (13, 24 + 48)])
def test_an_impossible_time_in_a_collective_that_an_ai_cpu_expands(kind, offset):
    job = Job(Setup())
    collective = Collective("hcom_broadcast_", "all", enclosed(ring_steps(job.random, 1)))
    Stream(job, 2).expand(collective, Stream(job, 30), [Stream(job, 40)], is_fused=False)
    records = job.records.streams["aicpu.data"]
    struct.pack_into("<Q", records, records[4::256].index(kind) * 256 + offset, 1 << 45)
    decoded = Decoded(write(job))
    assert decoded.losses == {"impossible_times": 1}
    assert "aicpu.data.0.slice_0 has 1 record whose time is" in decoded.messages


def test_a_marker_that_ends_before_it_starts():
    job = eventful_job()
    before = job.records.host.tick(job.setup.begin)
    struct.pack_into("<Q", job.records.streams["aging.additional.msproftx"], 72, before)
    assert Decoded(write(job)).losses == {"impossible_times": 1}


def test_times_are_believed_when_the_wall_clock_was_set_back():
    job = adding_job(1)
    stream = Stream(job, 3)
    stream.tick(3600 * 10**9)
    stream.compute(ADD)
    folder = write(job)
    for path in folder.glob("*/end_info*"):
        ending = read_json(path) | {"collectionTimeEnd": str(job.setup.begin // 1000 + 1)}
        path.write_text(json.dumps(ending))
    assert identify(Decoded(folder).kernels) == truth(job.kernels)


def test_records_that_only_msprof_uses_are_counted_and_named():
    job = adding_job(platform=15)
    for function in 22, 23, 36, 37, 36, 28:
        job.records.stars("stars_soc.data", function, 0, bytes(12))
    job.records.stars("ffts_profile.data", 41, 0, bytes(12))
    job.records.ai_cpu(4, job.setup.begin, b"")
    decoded = Decoded(write(job))
    assert identify(decoded.kernels) == truth(job.kernels)
    assert decoded.losses == {"undecoded_streams": 5}
    for part in (
        "stars_soc.data has 2 records of the parts of fused tasks",
        "stars_soc.data has 3 records of single blocks",
        "stars_soc.data has 1 record of samples",
        "ffts_profile.data has 1 record of single blocks",
        "aicpu.data has 1 record of data loading or the rounds",
    ):
        assert part in decoded.messages


def test_the_streams_of_a_logical_one_share_its_line():
    job = Job(Setup())
    for number in 2, 3, 4:
        Stream(job, number).compute(ADD)
    streams = struct.pack("<4I", 0, 2, 2, 4)
    job.records.additional("logic_stream_info", RUNTIME, 100, job.setup.begin, streams, True)
    decoded = Decoded(write(job))
    assert identify(decoded.kernels) == truth(job.kernels)
    events = decoded.json("trace_view")
    tasks = [event for event in events if event["name"] == ADD.name]
    assert {e["args"]["Physic Stream Id"]: e["tid"] for e in tasks} == {2: 0, 3: 3, 4: 0}
    pid = only({event["pid"] for event in tasks})
    lines = [e["args"]["name"] for e in events if (e["name"], e["pid"]) == ("thread_name", pid)]
    assert lines == ["Stream 0", "Stream 3"]
    assert decoded.json("opscope_health")["unconfirmed"] == "logical stream ids"


def test_unconfirmed_kinds_of_record_are_marked():
    decoded = Decoded(write(eventful_job()))
    kinds = "markers, memory records, AI CPU records, changes of frequency"
    assert decoded.json("opscope_health")["unconfirmed"] == kinds
    assert f"not been confirmed on real raw data for {kinds}" in decoded.messages
    assert not decoded.losses


def test_counters_of_an_unknown_group_of_pipes_are_marked():
    folder = write(adding_job())
    path = folder / "device_0/sample.json"
    path.write_text(json.dumps(read_json(path) | {"aiv_metrics": "PipeStalls"}))
    decoded = Decoded(folder)
    assert "aiv_r8" in decoded.kernels[0]
    assert decoded.json("opscope_health")["unconfirmed"] == "counters other than the pipes'"


def test_the_device_knows_the_level_too():
    folder = write(adding_job(level=0))
    remove(folder, "host/sample.json")
    assert Decoded(folder).json("opscope_health")["unconfirmed"] == "Level0"


def test_a_kernel_of_an_unknown_type_on_the_host():
    job = adding_job()
    struct.pack_into("<Q", job.records.streams["aging.compact.task_track"], 32, 777)
    decoded = Decoded(write(job))
    assert identify(decoded.kernels) == truth(job.kernels[1:])
    assert decoded.losses == {"unknown_records": 1}
    assert "task_track has 1 record of the unknown type 777" in decoded.messages


def test_a_kernel_with_neither_a_call_nor_the_name_of_a_binary():
    job = adding_job(level=0)
    del job.records.streams["aging.api_event.data"][-80:]
    job.records.streams["aging.compact.task_track"][-24:] = bytes(24)
    decoded = Decoded(write(job))
    assert identify(decoded.kernels) == truth(job.kernels[:-1])
    assert decoded.losses == {"undescribed_kernels": 1}


def test_damaged_samples_of_the_network_are_left_out():
    job = adding_job()
    sample_network(job, 0, [0] * 15)
    for totals in [1] * 14, [1] * 16, [-1] * 15, ["x"] * 15, [1 << 64] * 15:
        sample_network(job, 1, totals)
    sample_network(job, 10**9, [1] * 15)
    sample_network(job, 2, [8] * 15)
    sample_network(job, 3, [99] * 15)
    del job.records.streams["netdev_stats.data"][-2:]
    decoded = Decoded(write(job), export="db")
    assert decoded.query("SELECT nicRxByte, nicRxBandwidth FROM NETDEV_STATS") == [(8, 4000)]
    assert decoded.losses == {"damaged_parts": 7}
    assert "netdev_stats.data has 7 damaged lines" in decoded.messages


def test_records_of_unknown_types_and_streams():
    job = adding_job()
    job.records.stars("stars_soc.data", 50, 0, bytes(12))
    job.records.stars("stars_soc.data", 0, 60, bytes(12))
    job.records.scheduler(99, job.setup.begin, b"")
    job.records.streams["hbm.data"] += bytes(64)
    job.records.streams["stars_soc.data"] += bytes(64)
    decoded = Decoded(write(job))
    assert identify(decoded.kernels) == truth(job.kernels)
    assert decoded.losses == {"unknown_records": 3, "undecoded_streams": 1, "damaged_parts": 1}
    for part in "stars_soc.data has 2 records of an unknown type", "type 99", "read: hbm.data":
        assert part in decoded.messages


@pytest.mark.parametrize(
    ("pattern", "cause", "name"),
    [
        ("host/data/*hash_dic*", "hash_dic is missing", None),
        ("host/data/*type_info_dic*", "type_info_dic is missing", ADD.name),
        ("host/data/*node_basic_info*", "node_basic_info is missing", ADD.name),
        ("host/data/*_info.slice*", "node_basic_info is missing", ADD.name),
        ("host/data/*api_event*", "api_event.data is missing", "Add_binary"),
        ("host/start_info", "start_info", ADD.name),
        ("*/end_info*", "was aborted", ADD.name),
        ("*/sample.json", "sample.json", ADD.name),
        ("device_0/data/ffts*", "ffts_profile.data is missing", ADD.name),
    ],
)
def test_the_rest_is_decoded_when_a_file_is_missing(pattern, cause, name):
    job = adding_job()
    folder = write(job)
    remove(folder, pattern)
    decoded = Decoded(folder)
    assert [row[0] for row in identify(decoded.kernels)] == [row[0] for row in truth(job.kernels)]
    assert {row["Op Name"] for row in decoded.kernels} == {name or str(job.records.hash(ADD.name))}
    assert cause in decoded.messages
    assert decoded.losses


@pytest.mark.parametrize("stream", ["hash_dic", "api_event.data"])
def test_a_file_is_missed_at_level_0_too(stream):
    folder = write(adding_job(level=0))
    remove(folder, f"host/data/*{stream}*")
    decoded = Decoded(folder)
    assert f"{stream} is missing" in decoded.messages
    assert decoded.losses["damaged_parts"] == 1
    assert decoded.json("opscope_health")["unconfirmed"] == "Level0"


def test_a_name_that_the_dictionary_lacks():
    folder = write(adding_job())
    remove(folder, "host/data/*hash_dic*.done")
    only(folder.glob("host/data/*hash_dic*")).write_text("1:other\n")
    assert "lacks some operators' names" in Decoded(folder).messages


@pytest.mark.parametrize("pattern", ["device_0/dev_start.log.0", "device_0/data/stars*"])
def test_the_host_is_decoded_without_the_device(pattern):
    folder = write(adding_job())
    remove(folder, pattern)
    decoded = Decoded(folder)
    assert not decoded.kernels
    assert [row["Count"] for row in decoded.table("api_statistic")] == ["20", "20"]
    assert "device's work is missing" in decoded.messages


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: data.replace(b"\n", b" \t\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.rstrip() + b"\n\n",
    ],
)
def test_text_files_that_an_editor_has_saved(resave):
    job = adding_job()
    folder = write(job)
    for pattern in "*/*info*", "*/*.log*", "*/sample.json", "host/data/*_dic.slice_0":
        for path in folder.glob(pattern):
            path.write_bytes(resave(path.read_bytes()))
    decoded = Decoded(folder)
    assert identify(decoded.kernels) == truth(job.kernels)
    assert not decoded.losses


@pytest.mark.parametrize(("platform", "name"), [(0, "Ascend 310"), (77, "platform_version 77")])
@pytest.mark.parametrize("choice", ["auto", "native"])
def test_an_unknown_chip_is_refused(platform, name, choice):
    messages = Decoded(
        write(adding_job(platform=platform)), f"--cann={choice}", status=1, env=NO_MSPROF
    ).messages
    assert name in messages and "--cann=msprof" in messages
    assert not Path("decoded/kernel_details.csv").exists()


@pytest.mark.parametrize("platform", [1, 2, 3, 4, 8, 11, 15, 16])
def test_an_unconfirmed_chip_is_decoded_and_marked(platform):
    job = adding_job(platform=platform)
    decoded = Decoded(write(job))
    assert identify(decoded.kernels) == truth(job.kernels) and not decoded.losses
    health = decoded.json("opscope_health")
    assert health["unconfirmed"] == f"the chip (platform {platform})"
    assert health["unconfirmed_kinds"] == 1


def test_nothing_is_written_into_the_raw_folder():
    folder = write(adding_job())
    before = fingerprint(folder)
    Path("link").symlink_to(folder)
    for path in folder, "link":
        output = Path(cli("analyse", path, env=NO_MSPROF).stdout.strip())
        assert len(read_csv(output / "kernel_details.csv")) == 20
        assert fingerprint(folder) == before
