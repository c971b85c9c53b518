"""Writes the files of a PROF_* folder, record by record. All times are Unix nanoseconds."""

import collections
import json
import struct
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

NONE = 0xFFFFFFFF
ACL, MODEL, NODE, HCCL, RUNTIME, MARKS = 20000, 15000, 10000, 5500, 5000, 20500
CUBE, VECTOR = 0, 1

# The numbers that no release has changed. Other types are numbered as they come.
FIXED_TYPES = {
    (RUNTIME, "KERNEL_AICORE"): 0,
    (RUNTIME, "KERNEL_AICPU"): 1,
    (RUNTIME, "EVENT_RECORD"): 2,
    (RUNTIME, "MEMCPY_ASYNC"): 5,
    (RUNTIME, "NOTIFY_WAIT"): 14,
    (RUNTIME, "NOTIFY_RECORD"): 15,
    (RUNTIME, "RDMA_SEND"): 16,
    (RUNTIME, "FFTS_PLUS"): 52,
    (RUNTIME, "KERNEL_AIVEC"): 66,
    (RUNTIME, "FLIP_TASK"): 98,
    (RUNTIME, "KERNEL_MIX_AIC"): 108,
    (RUNTIME, "KERNEL_MIX_AIV"): 109,
    (NODE, "launch"): 5,
    (HCCL, "master"): 65537,
    (HCCL, "slave"): 65538,
}

EVENTS = {
    "PipeUtilization": (0x8, 0xA, 0x9, 0xB, 0xC, 0xD, 0x54, 0x55),
    "PipeUtilizationExct": (0x416, 0x417, 0x9, 0x302, 0xC, 0x303, 0x54, 0x55),
    "PipelineExecuteUtilization": (0x12C, 0x49, 0x4A, 0x9, 0x302, 0xC, 0xD, 0x303),
    "ArithmeticUtilization": (0x49, 0x4A, 0x4B, 0x4C, 0x4D, 0x4E, 0x4F),
    "Memory": (0x15, 0x16, 0x31, 0x32, 0xF, 0x10, 0x12, 0x13),
    "MemoryL0": (0x1B, 0x1C, 0x21, 0x22, 0x27, 0x28, 0x29, 0x2A),
    "MemoryUB": (0x10, 0x13, 0x37, 0x38, 0x3D, 0x3E, 0x43, 0x44),
    "ResourceConflictRatio": (0x64, 0x65, 0x66),
    "L2Cache": (0x500, 0x502, 0x504, 0x506, 0x508, 0x50A),
    "MemoryAccess": (0x32, 0x3D, 0x3E, 0x206, 0x20C, 0x50C, 0x50D, 0x50E),
}
PIPES_OF_950 = (0x501, 0x301, 0x1, 0x701, 0x202, 0x203, 0x34, 0x35, 0x714)


@dataclass(frozen=True)
class Setup:
    """The machine, and what the profiler was asked for."""

    platform: int = 5
    level: int = 1
    metrics: str = "PipeUtilization"  # empty for none
    driver: int = 467731
    release: str = "8.5.0"
    wide_streams: bool = False
    host_mhz: str = "100.000000"  # empty where the host has no counter
    device_mhz: str = "50"
    core_mhz: int = 1800
    cores: tuple[int, int] = (20, 40)
    device: int = 0
    pid: int = 4242
    begin: int = 1_767_225_600_000_000_000

    @property
    def has_stars_log(self) -> bool:
        return self.platform >= 5

    @property
    def is_950(self) -> bool:
        return self.platform >= 15

    @property
    def has_two_sides(self) -> bool:
        return self.platform == 5 or self.is_950

    def group(self, side: int) -> str:
        if self.metrics != "PipeUtilization":
            return self.metrics
        if self.platform == 7:
            return "PipelineExecuteUtilization"
        return "PipeUtilizationExct" if self.platform == 5 and side == CUBE else self.metrics

    def events(self, side: int) -> tuple[int, ...]:
        return PIPES_OF_950 if self.is_950 else EVENTS.get(self.group(side), ())


@dataclass(frozen=True)
class Clock:
    anchor: int
    anchor_tick: int
    hertz: int

    def tick(self, time: int) -> int:
        return self.anchor_tick + (time - self.anchor) * self.hertz // 10**9

    def seen(self, time: int) -> int:
        """What is left of a time once it has been a tick."""
        return self.anchor + (self.tick(time) - self.anchor_tick) * 10**9 // self.hertz


class Recorder:
    UPTIME = 86_400 * 10**9
    READING_DELAY = 1500  # in host ticks, between reading the host's counter and the device's

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.end = setup.begin
        self.streams: dict[str, bytearray] = collections.defaultdict(bytearray)
        self._hashes: dict[str, int] = {}
        self._types = dict(FIXED_TYPES)
        self._sequence: collections.Counter[str] = collections.Counter()
        hertz = int(Decimal(setup.host_mhz or 1000) * 10**6)
        self.host = Clock(setup.begin, 7 * 10**12 if setup.host_mhz else self.UPTIME, hertz)
        self.device = Clock(
            setup.begin + self.READING_DELAY * 10**9 // hertz,
            3 * 10**12,
            int(Decimal(setup.device_mhz) * 10**6),
        )
        if setup.wide_streams:
            self.compact("expand_stream_spec", RUNTIME, 1, setup.begin, b"\1", is_static=True)

    def hash(self, text: str, value: int | None = None) -> int:
        if text not in self._hashes:
            self._hashes[text] = value or zlib.crc32(text.encode()) << 32 | len(self._hashes) + 1
        return self._hashes[text]

    def type(self, level: int, name: str) -> int:
        first = 5 << 16 if level == ACL else 1000
        return self._types.setdefault((level, name), first + len(self._types))

    def api(self, level: int, name: str, thread: int, start: int, end: int, item: int = 0) -> None:
        ticks = self.host.tick(start), self.host.tick(end)
        self.streams["aging.api_event.data"] += struct.pack(
            "<HHIIIQQQ", 0x5A5A, level, self.type(level, name), thread, 0, *ticks, item
        )

    def _add(self, stream: str, size: int, head: tuple[int, int, int, int], body: bytes) -> None:
        level, kind, thread, tick = head
        record = struct.pack("<HHIIIQ", 0x5A5A, level, kind, thread, len(body), tick) + body
        self.streams[stream] += record.ljust(size, b"\0")

    def compact(
        self, name: str, level: int, thread: int, time: int, body: bytes, is_static: bool = False
    ) -> None:
        head = level, self.type(level, name), thread, self.host.tick(time)
        self._add(f"{'un' * is_static}aging.compact.{name}", 64, head, body)

    def additional(
        self, name: str, level: int, thread: int, time: int, body: bytes, is_static: bool = False
    ) -> None:
        head = level, self.type(level, name), thread, self.host.tick(time)
        self._add(f"{'un' * is_static}aging.additional.{name}", 256, head, body)

    def ai_cpu(self, kind: int, time: int, body: bytes) -> None:
        self._add("aicpu.data", 256, (6000, kind, 0, self.device.tick(time)), body)

    def ids(self, stream: int, task: int, is_plain: bool = False) -> bytes:
        """The device has several ways to scramble the two."""
        if self.setup.is_950:
            return struct.pack("<I", task)
        if is_plain or task % 3 == 0:
            return struct.pack("<HH", stream, task)
        if self.setup.wide_streams:
            return struct.pack("<HH", 0x8000 | task & 0x7FFF, task & 0x8000 | stream)
        if task % 3 == 1:
            return struct.pack("<HH", 0x1000 | task & 0xE000 | stream, task & 0x1FFF)
        return struct.pack("<HH", 0x2000 | task & 0xFFF, task & 0xF000 | stream)

    def _count(self, stream: str) -> int:
        self._sequence[stream] += 1
        return (self._sequence[stream] - 1) % 16

    def stars(self, stream: str, function: int, kind: int, rest: bytes) -> None:
        size = 128 if stream == "ffts_profile.data" else 32 if self.setup.is_950 else 64
        head = struct.pack("<HH", function | self._count(stream) << 6 | kind << 10, 0x6BD3)
        self.streams[stream] += (head + rest).ljust(size, b"\0")

    def log(self, stream: int, task: int, kind: int, is_end: bool, time: int) -> None:
        self.end = max(self.end, time)
        tick = self.device.tick(time)
        if self.setup.has_stars_log:
            ids = self.ids(stream, task, self.setup.wide_streams and kind in (3, 4))
            self.stars("stars_soc.data", is_end, kind, ids + struct.pack("<Q", tick))
        elif self.setup.platform == 1 and kind == 1:
            self.scheduler(12, time, struct.pack("<HHHB", stream, task, 1, 1 + is_end))
        else:
            first = is_end | self._count("hwts.data") << 4
            self.streams["hwts.data"] += struct.pack(
                "<BBH2xHQI44x", first, min(kind, 9), 0x6BD3, task, tick, stream
            )

    def log_subtask(
        self, stream: int, task: int, context: int, kind: int, start: int, end: int
    ) -> None:
        for function, time in (34, start), (35, end):
            fields = struct.pack("<QBxHH", self.device.tick(time), kind, context, 4 << 13)
            self.stars("stars_soc.data", function, 0, self.ids(stream, task) + fields)

    def untimed_counts(self, stream: int, task: int, cycles: int, counters: list[int]) -> None:
        first = self._count("aicore.data") << 4
        self.streams["aicore.data"] += struct.pack(
            "<BxH2xH8xQ8x8QI28x", first, 0x6BD3, task, cycles, *counters, stream
        )

    def scheduler(self, tag: int, time: int, body: bytes) -> None:
        head = struct.pack("<BBH4xQ", 1, tag, 40, self.device.tick(time))
        self.streams["ts_track.data"] += (head + body).ljust(40, b"\0")

    def _metadata(self, is_device: bool) -> dict[str, Any]:
        setup = self.setup
        device = {
            "id": setup.device,
            "ai_core_num": setup.cores[CUBE],
            "aiv_num": setup.cores[VECTOR],
            "ai_cpu_core_num": 6,
            "hwts_frequency": setup.device_mhz,
            "aic_frequency": str(setup.core_mhz),
            "aiv_frequency": str(setup.core_mhz),
        }
        info = {
            "jobInfo": "NA",
            "version": "1.0",
            "hostname": "generated",
            "hostUid": "1234567890",
            "devices": str(setup.device) * is_device,
            "CPU": [{"Id": 0, "Frequency": setup.host_mhz}],
            "DeviceInfo": [device] if is_device else [],
            "platform_version": str(setup.platform),
            "pid": str(setup.pid),
            "pid_name": "python",
            "rank_id": -1,
            "drvVersion": setup.driver,
            "cannVersion": setup.release,
        }
        sample = {
            "profLevel": f"l{setup.level}",
            "devices": str(setup.device if is_device else 64),
            "dynamic": "off",
            "l2CacheTaskProfilingEvents": "0xFC,0xFB,0x9C,0x90,0x91",
        }
        for side, name in enumerate(["ai_core", "aiv"]):
            sample[f"{name}_profiling"] = "on" if setup.metrics and setup.level else "off"
            sample[f"{name}_profiling_mode"] = "task-based"
            sample[f"{name}_metrics"] = setup.group(side)
            sample[f"{name}_profiling_events"] = ",".join(map(hex, setup.events(side)))
        files: dict[str, Any] = {"info.json": info, "sample.json": sample}
        for name, key, time in (
            ("start_info", "collectionTimeBegin", setup.begin // 1000),
            ("end_info", "collectionTimeEnd", self.end // 1000 + 1000),
        ):
            monotonic = self.UPTIME + time * 1000 - setup.begin
            files[name] = {key: str(time), "clockMonotonicRaw": str(monotonic)}
        files["host_start.log"] = (
            f"[{f'Device{setup.device}' if is_device else 'Host'}]\n"
            f"clock_monotonic_raw: {self.UPTIME}\ncntvct: {self.host.anchor_tick}\n"
            f"cntvct_diff: {self.READING_DELAY * is_device}\n"
        )
        if is_device:
            files["dev_start.log"] = f"clock_monotonic_raw: 1\ncntvct: {self.device.anchor_tick}\n"
        return files

    def _dictionaries(self) -> dict[str, bytes]:
        hashes = (f"{value}:{text}\n" for text, value in self._hashes.items())
        types = (f"{level}_{value}:{name}\n" for (level, name), value in self._types.items())
        return {
            "unaging.additional.hash_dic": "".join(hashes).encode(),
            "unaging.additional.type_info_dic": "".join(types).encode(),
        }

    def write_slices(self, folder: Path, stream: str, slices: Iterable[bytes | bytearray]) -> None:
        device = self.setup.device
        is_host = "aging." in stream
        stem = f"host/data/{stream}" if is_host else f"device_{device}/data/{stream}.{device}"
        for number, data in enumerate(slices):
            Path(folder, f"{stem}.slice_{number}").write_bytes(data)
            Path(folder, f"{stem}.slice_{number}.done").write_text(f"filesize:{len(data)}\n")

    def write(self, parent: Path, slice_bytes: int = 1 << 21) -> Path:
        """The device's records straddle their slices, and the host's do not."""
        folder = parent / "PROF_000001_20260101000000000_GENERATEDCAPTURE"
        for part, suffix in ("host", ""), (f"device_{self.setup.device}", f".{self.setup.device}"):
            Path(folder, part, "data").mkdir(parents=True, exist_ok=True)
            for name, content in self._metadata(bool(suffix)).items():
                path = folder / part / (name if name == "sample.json" else name + suffix)
                path.write_text(content if isinstance(content, str) else json.dumps(content))
        for stream, text in self._dictionaries().items():
            self.write_slices(folder, stream, [text])
        for stream, data in self.streams.items():
            size = -(-slice_bytes // 1280) * 1280 if "aging." in stream else slice_bytes
            starts = range(0, len(data), size)
            self.write_slices(folder, stream, (data[at : at + size] for at in starts))
        return folder
