"""Perfetto's format, read with Perfetto's own protos; and cutting a profile down."""

import collections
import gzip
import json
import random
from pathlib import Path

import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

from runs import START, Run, healthy
from support import (
    assert_strict_nesting,
    cli,
    load_quietly,
    only,
    read_json,
    real_profiles,
    record,
    slices,
)

Slice = collections.namedtuple("Slice", "name start end track flows arguments")


class Perfetto:
    """Follows each sequence's clock, defaults and interned texts, as Perfetto's importer does."""

    def __init__(self, content):
        self.tracks, self.slices, self.counters = {}, [], collections.defaultdict(list)
        self._now, self._track = {}, {}
        self._texts, self._open = {}, collections.defaultdict(list)
        for packet in Trace.FromString(content).packet:
            self._read(packet, packet.trusted_packet_sequence_id)
        assert not any(self._open.values())

    def _read(self, packet, sequence):
        if packet.HasField("track_descriptor"):
            self.tracks[packet.track_descriptor.uuid] = packet.track_descriptor
        if packet.sequence_flags & packet.SEQ_INCREMENTAL_STATE_CLEARED:
            defaults = packet.trace_packet_defaults
            clock = only(clock for clock in packet.clock_snapshot.clocks if clock.is_incremental)
            assert clock.clock_id == defaults.timestamp_clock_id
            self._now[sequence] = clock.timestamp
            self._track[sequence] = defaults.track_event_defaults.track_uuid
        for field, entries in packet.interned_data.ListFields():
            for entry in entries:
                assert (sequence, field.name, entry.iid) not in self._texts
                text = entry.name if hasattr(entry, "name") else entry.str.decode()
                self._texts[sequence, field.name, entry.iid] = text
        if packet.HasField("track_event"):
            self._now[sequence] += packet.timestamp
            self._read_event(packet.track_event, sequence, self._now[sequence])

    def _read_event(self, event, sequence, now):
        track = self.tracks[self._track[sequence]]
        if event.type == TrackEvent.TYPE_COUNTER:
            self.counters[track.name].append((now, event.counter_value))
        elif event.type == TrackEvent.TYPE_SLICE_END:
            self.slices.append(self._open[sequence].pop()._replace(end=now))
        elif event.type == TrackEvent.TYPE_SLICE_BEGIN:
            arguments = {
                self._texts[sequence, "debug_annotation_names", each.name_iid]: self._texts[
                    sequence, "debug_annotation_string_values", each.string_value_iid
                ]
                for each in event.debug_annotations
            }
            name = self._texts[sequence, "event_names", event.name_iid]
            self._open[sequence].append(Slice(name, now, None, track, [*event.flow_ids], arguments))

    def spans(self):
        """Those of the input's own events."""
        given = [each for each in self.slices if "annotations" not in each.track.name]
        return collections.Counter((each.name, each.start, each.end) for each in given)


def as_perfetto(profile, **part):
    profile.export("trace.pftrace", **part)
    return Perfetto(Path("trace.pftrace").read_bytes())


def spans_of(events, base=0):
    starts = [base + int(event["ts"] * 1000) for event in events]
    return collections.Counter(
        (event["name"], start, start + int(event["dur"] * 1000))
        for event, start in zip(events, starts, strict=True)
    )


def with_memory(run, number):
    run.allocate(4096, 16)
    healthy(run)
    run.allocate(-4096, 16)


def test_slices_flows_and_counters():
    run = Run().steps(with_memory, 3)
    trace = as_perfetto(run.load())
    assert trace.spans() == spans_of(slices(run.events))
    launches = {only(each.flows): each for each in trace.slices if each.name == "cudaLaunchKernel"}
    kernels = [each for each in trace.slices if each.name == "gemm"]
    assert [launches[only(each.flows)].start for each in kernels] == [
        1000 * event["ts"] for event in slices(run.events, "cuda_runtime") if event["args"]
    ]
    assert trace.tracks[kernels[0].track.parent_uuid].name == "GPU 0"
    operator = next(each for each in trace.slices if each.name == "aten::mm")
    assert operator.arguments == {"inputs": "float[512,256], float[256,128]"}
    assert (operator.track.thread.pid, operator.track.thread.tid) == (1, 1)
    assert [value for _, value in trace.counters["cuda:0 memory allocated"]] == [4096, 0] * 3
    assert Path("trace.pftrace").read_bytes().count(b"cudaLaunchKernel") == 1


def test_overlapping_slices_keep_their_times():
    run, chance = Run(), random.Random(0)
    for number in range(200):
        start = START + chance.randrange(1000)
        run.add("cpu_op", f"é{number}" * 50, start, start + chance.randrange(200))
        run.add("kernel", "kernel", start, start + chance.randrange(200), 0, 7, device=0, stream=7)
    cli("export", run.save(), "-o", "trace.pftrace.gz")
    trace = Perfetto(gzip.decompress(Path("trace.pftrace.gz").read_bytes()))
    assert trace.spans() == spans_of(run.events)


def test_a_real_trace_keeps_its_events_in_a_fifth_of_the_size():
    path = real_profiles("kineto/h100/falconsai/trace.json.gz")
    original = read_json(path)
    trace = as_perfetto(load_quietly(path))
    events = slices(original, "cpu_op", "kernel", "cuda_runtime", "gpu_memcpy")
    assert not spans_of(events, original["baseTimeNanoseconds"]) - trace.spans()
    launches = [each.arguments["launch"] for each in trace.slices if "launch" in each.arguments]
    assert len(set(launches)) < len(launches) / 4 and any("grid: [" in each for each in launches)
    load_quietly(path).export("trace.json")
    assert Path("trace.pftrace").stat().st_size < Path("trace.json").stat().st_size / 5


def test_an_empty_profile():
    assert as_perfetto(record(lambda: None)).slices == []


def lagging(run, number):
    """The device falls ever further behind, so that its kernels run during later steps."""
    run.operator(kernel=f"kernel{number}", device=300, host=100)
    run.spend(5, "short")


def cut(*options):
    result = cli("export", Run().steps(lagging).save(), "-o", "part.json", *options)
    trace = read_json("part.json")
    assert_strict_nesting(trace)
    assert f"kept {trace['opscope_cut']['events']:,} of" in result.stderr
    return slices(trace, "cpu_op", "user_annotation", "cuda_runtime", "kernel")


def names(events, prefix):
    return sorted(event["name"] for event in events if event["name"].startswith(prefix))


@pytest.mark.parametrize(("steps", "kept"), [("2", [2]), ("1-2", [1, 2]), ("4-", [4, 5])])
def test_steps_come_with_their_kernels(steps, kept):
    events = cut("--steps", steps)
    assert names(events, "ProfilerStep") == [f"ProfilerStep#{number}" for number in kept]
    assert names(events, "kernel") == [f"kernel{number}" for number in kept]
    assert {event["dur"] for event in events if event["cat"] == "kernel"} == {300}
    assert len(events) == 5 * len(kept)


def test_a_span_of_time_is_clipped():
    trace = as_perfetto(Run().steps(lagging).load(), time=(150, 260))
    assert min(each.start for each in trace.slices) == 1000 * (START + 150)
    assert max(each.end for each in trace.slices) == 1000 * (START + 260)
    events = cut("--time", "150us-0.26ms")
    assert names(events, "ProfilerStep") == ["ProfilerStep#1", "ProfilerStep#2"]
    assert len(events) == len(trace.slices)


def test_short_events_go_but_launches_stay():
    events = cut("--min-duration", "50us")
    assert not names(events, "short") and len(names(events, "cudaLaunchKernel")) == 6


def test_stacks_can_be_cut_too():
    path = Run().steps(lagging).save()
    cli("export", path, "-o", "part.folded", "--steps", "3", "--device-time")
    assert Path("part.folded").read_text() == "aten::mm;kernel3 300\n"


@pytest.mark.parametrize("suffix", [".json", ".json.gz", ".pftrace"])
def test_a_size_is_met_by_leaving_out_the_shortest(suffix):
    chance = random.Random(0)
    run = Run().steps(
        lambda run, _: [run.spend(chance.randrange(1, 9999), "work") for _ in range(1000)]
    )
    path = Path("out", f"part{suffix}")
    result = cli("export", run.save(), "-o", path, "--max-size", "32K")
    assert 0.8 * 32768 < path.stat().st_size <= 32768 and "did not fit" in result.stderr
    assert list(path.parent.iterdir()) == [path]
    if suffix != ".pftrace":
        trace = read_json(path)
        least = trace["opscope_cut"]["min_duration_ns"] / 1000
        expected = [event["dur"] for event in slices(run.events) if event["dur"] >= least]
        assert sorted(event["dur"] for event in slices(trace, "user_annotation")) == sorted(
            expected
        )


def test_a_profile_that_fits_is_whole():
    assert len(cut("--max-size", "1M")) == 30


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--steps", "9"], 1, "no such step; it has 0 to 5"),
        (["--steps", "3-1"], 2, "is not steps"),
        (["--time", "5s-6s"], 1, "before that time"),
        (["--time", "1-2"], 2, "is not a span"),
        (["--steps", "0", "--time", "400us-"], 1, "not within that time"),
        (["--min-duration", "-1us"], 2, "is not a time"),
        (["--max-size", "100"], 1, "the steps and the metadata alone"),
    ],
)
def test_a_part_that_cannot_be_had(options, status, message):
    path = Run().steps(lagging).save()
    Path("part.json").write_text("[]")
    assert message in cli("export", path, "-o", "part.json", *options, status=status).stderr
    assert json.loads(Path("part.json").read_text()) == []
    assert {each.name for each in Path().iterdir()} == {path.name, "part.json"}


def test_wrong_parts_in_python():
    profile = Run().steps(lagging).load()
    for part in {"steps": 9}, {"time": (5, 2)}, {"time": (0, 0)}, {"max_size": 0}:
        with pytest.raises(ValueError):
            profile.export("part.json", **part)


def test_a_real_ascend_profile_can_be_cut():
    profile = load_quietly(only(real_profiles("ascend/both-layers").iterdir()))
    profile.export("part.json", steps=(4, 5))
    device = only(load_quietly("part.json").summary()["devices"])
    whole = only(profile.summary()["devices"])["steps"][1:3]
    assert device["computing_us"] == pytest.approx(sum(s["computing_us"] for s in whole), abs=0.01)
