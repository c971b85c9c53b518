"""A made-up job on an Ascend device. It leaves CANN's raw records, and knows what it did."""

import random
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from cann_records import ACL, CUBE, HCCL, MARKS, NODE, NONE, RUNTIME, VECTOR, Recorder, Setup

DATA_TYPES = {"FLOAT": 0, "FLOAT16": 1, "INT8": 2, "INT32": 3, "UINT8": 4, "INT64": 9, "BOOL": 12}
DATA_TYPES |= {"UINT16": 7, "DOUBLE": 11, "DT_BF16": 27, "DT_UNDEFINED": 28, "UNDEFINED": NONE}
FORMATS = {"NCHW": 0, "ND": 2, "NC1HWC0": 3, "FRACTAL_Z": 4, "FRACTAL_NZ": 29, "NCDHW": 30}
FORMATS |= {"NULL": 42, "NCL": 47, "NC1HWC0:1": 0x103, "UNDEFINED": NONE}
LINKS = {"ON_CHIP": 0, "HCCS": 1, "PCIE": 2, "ROCE": 3, "SIO": 4, "INVALID_TYPE": NONE}
TRANSPORTS = {"SDMA": 0, "RDMA": 1, "LOCAL": 2}

# The number of each core type, and the type of its tasks on the host.
CORES = {
    "AI_CORE": (0, "KERNEL_AICORE"),
    "AI_CPU": (1, "KERNEL_AICPU"),
    "AI_VECTOR_CORE": (2, "KERNEL_AIVEC"),
    "MIX_AIC": (4, "KERNEL_MIX_AIC"),
    "MIX_AIV": (5, "KERNEL_MIX_AIV"),
}
# A collective's steps as tasks: their type on the host, in the log, and as a sub-task.
STEP_TYPES = {
    "Notify_Record": ("NOTIFY_RECORD", 6, 5),
    "Notify_Wait": ("NOTIFY_WAIT", 7, 3),
    "Memcpy": ("MEMCPY_ASYNC", 11, 8),
    "Reduce_Inline": ("MEMCPY_ASYNC", 11, 8),
    "RDMASend": ("RDMA_SEND", 8, 5),
}


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    type: str = "FLOAT"
    format: str = "ND"


@dataclass(frozen=True)
class Operator:
    name: str
    type: str
    core: str = "AI_VECTOR_CORE"
    blocks: int = 40
    mix_ratio: int = 0
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    hf32: bool = False

    @property
    def is_mix(self) -> bool:
        return self.core.startswith("MIX")

    @property
    def leading_side(self) -> int:
        return CUBE if self.core in ("AI_CORE", "MIX_AIC") else VECTOR


@dataclass(frozen=True)
class Reading:
    cycles: int
    counters: list[int]


@dataclass(frozen=True)
class Launch:
    operator: Operator
    task: int
    model: int
    time: int


@dataclass(frozen=True)
class Kernel:
    launch: Launch
    stream: int
    start: int
    end: int
    readings: dict[int, Reading]
    megahertz: int


@dataclass(frozen=True)
class Step:
    """A task of a collective. It starts `offset` after the collective does."""

    name: str
    plane: int
    offset: int
    duration: int
    size: int = 0
    ranks: tuple[int, int] = (0, 1)
    link: str = "INVALID_TYPE"
    transport: str = "SDMA"
    is_payload: bool = False

    @property
    def codes(self) -> tuple[int, int, int]:
        return LINKS[self.link], TRANSPORTS[self.transport], 1 if self.is_payload else NONE


@dataclass
class Collective:
    name: str
    group: str
    steps: Sequence[Step]
    data_type: int = 4  # FP32
    tasks: list[tuple["Stream", int]] = field(default_factory=list)  # one, if they are sub-tasks
    spans: list[tuple[int, int]] = field(default_factory=list)  # one for each execution


@dataclass(frozen=True)
class Mark:
    message: str
    start: int
    end: int
    on_device: tuple[int, int] | None


class Job:
    def __init__(self, setup: Setup, seed: int = 0) -> None:
        self.setup, self.records, self.random = setup, Recorder(setup), random.Random(seed)
        self.kernels: list[Kernel] = []
        self.collectives: list[Collective] = []
        self.marks: list[Mark] = []
        self.calls: list[tuple[str, int, int]] = []
        self.clocks: dict[int, int] = {}  # by thread
        self.rates = [(0, setup.core_mhz)]
        self.long_ids = iter(range(70_000, 1 << 32))

    def change_frequency(self, time: int, megahertz: int) -> None:
        self.rates.append((self.records.device.seen(time), megahertz))
        entry = struct.pack("<I4xQI", 1, self.records.device.tick(time), megahertz)
        self.records.streams["lpmFreqConv.data"] += entry.ljust(888, b"\0")


class Stream:
    """A stream, and the host thread that feeds it."""

    def __init__(self, job: Job, number: int, thread: int = 100) -> None:
        self.job, self.records, self.setup = job, job.records, job.setup
        self.number, self.thread = number, thread
        self.next_task = 1
        self.idle = 0  # when the device is done with its tasks
        self.model = NONE  # of the graph that is being captured
        self.lost_wraps: set[str] = set()  # "host" or "device"
        self.wrap_id = 0  # above 0, as many tasks get their ids before the wrap's record does
        self._wrap_is_due = False
        job.clocks.setdefault(thread, job.setup.begin + 1_000_000)

    def tick(self, least: int = 200) -> int:
        self.job.clocks[self.thread] += least + int(self.job.random.random() * least)
        return self.job.clocks[self.thread]

    def synchronise(self) -> None:
        self.job.clocks[self.thread] = max(self.tick(), self.idle)

    def skip_to(self, task: int) -> None:
        """Stands for the time that the tasks up to that id would have taken."""
        self.synchronise()
        self.tick(60_000_000)
        self.next_task = task

    @contextmanager
    def call(self, level: int, name: str, item: str = "") -> Iterator[int]:
        start = self.tick()
        yield self.records.host.seen(start)
        end = self.tick()
        self.records.api(
            level, name, self.thread, start, end, (item and self.records.hash(item)) or 0
        )
        seen = self.records.host.seen
        self.job.calls.append((item if level == HCCL else name, seen(start), seen(end)))

    def _compact(self, name: str, level: int, body: bytes, time: int = 0) -> None:
        self.records.compact(
            name, level, self.thread, time or self.tick(), body, self.model != NONE
        )

    def _additional(self, name: str, level: int, body: bytes, time: int = 0) -> None:
        is_static = self.model != NONE
        self.records.additional(name, level, self.thread, time or self.tick(), body, is_static)

    def _track(self, kind: str, task: int, binary: int = 0, time: int = 0) -> None:
        numbers = self.setup.device, self.number, task, self.records.type(RUNTIME, kind), binary
        self._compact("task_track", RUNTIME, struct.pack("<HHIQQ", *numbers), time)

    def flip(self, task: int, number: int) -> None:
        """The record of a wrap, or with the number 0xFFFF that of the stream's destruction."""
        if self.setup.driver < 0x072211:
            return
        if "host" not in self.lost_wraps:
            self._track("FLIP_TASK", task | number << 16)
        start, _ = self.occupy(100)
        if "device" not in self.lost_wraps:
            self.records.scheduler(14, start, struct.pack("<HH2xH", self.number, number, task))

    def prepare(self) -> int:
        """The next task id."""
        if self.setup.is_950:
            return next(self.job.long_ids)
        if self.next_task >= 0xFFFF:
            self.next_task, self._wrap_is_due = 0, True
        if self._wrap_is_due and self.next_task >= self.wrap_id:
            self.flip(self.next_task, 1)
            self._wrap_is_due = False
            self.next_task += 1
        self.next_task += 1
        return self.next_task - 1

    def occupy(self, duration: int, start: int = 0) -> tuple[int, int]:
        start = start or max(self.idle + 500, self.job.clocks[self.thread] + 5000)
        self.idle = start + duration
        return start, self.idle

    def log(self, task: int, kind: int, start: int, end: int) -> None:
        self.records.log(self.number, task, kind, False, start)
        self.records.log(self.number, task, kind, True, end)

    def _describe(self, operator: Operator, core: int) -> None:
        name, kind = self.records.hash(operator.name), self.records.hash(operator.type)
        blocks = operator.blocks | operator.mix_ratio << 16
        basics = struct.pack("<QIQII", name, core, kind, blocks, operator.hf32)
        self._compact("node_basic_info", NODE, basics)
        tensors, time = pack_tensors(operator), self.tick()
        for first in range(0, len(tensors), 5):
            part = tensors[first : first + 5]
            body = struct.pack("<QI", name, len(part)) + b"".join(part)
            self._additional("tensor_info", NODE, body, time)

    def launch(self, operator: Operator) -> Launch:
        task, (core, kind) = self.prepare(), CORES[operator.core]
        with (
            self.call(ACL, "aclnn" + operator.type),
            self.call(NODE, "launch", operator.name) as time,
        ):
            self._track(kind, task, self.records.hash(operator.type + "_binary"))
            if operator.is_mix and not self.setup.is_950:
                contexts = struct.pack("<QII", self.records.hash(operator.name), 1, 0)
                self._additional("context_id_info", NODE, contexts)
            if self.setup.level:
                self._describe(operator, core)
        return Launch(operator, task, self.model, time)

    def launch_captured(self, operator: Operator) -> Launch:
        """A graph's kernel that has no call around it, as when profiling starts after capture."""
        task, (core, kind) = self.prepare(), CORES[operator.core]
        self._track(kind, task)
        place = self.model, self.setup.device, self.number, task
        names = self.records.hash(operator.name), self.records.hash(operator.type)
        blocks, tensors = operator.blocks | operator.mix_ratio << 16, pack_tensors(operator)
        body = struct.pack("<6IQQ16xII", *place, core, blocks, *names, operator.hf32, len(tensors))
        self._additional("capture_op_info", RUNTIME, body + b"".join(tensors))
        return Launch(operator, task, self.model, 0)

    def begin_capture(self, model: int) -> None:
        self.model = model
        created = struct.pack("<5H", 0, self.number, 2, model, self.setup.device)
        self._compact("capture_stream_info", RUNTIME, created)

    def _invent_readings(self, operator: Operator, duration: int) -> dict[int, Reading]:
        readings, chance = {}, self.job.random.random
        for side in {operator.leading_side, *[CUBE, VECTOR] * bool(operator.mix_ratio)}:
            blocks = operator.blocks * (1 if side == operator.leading_side else operator.mix_ratio)
            busy = min(blocks, self.setup.cores[side])
            cycles = int(duration * self.setup.core_mhz * busy * (0.5 + chance() / 2) / 1000) + 1
            counters = [int(cycles * chance() / 2) for _ in range(10 if self.setup.is_950 else 8)]
            readings[side] = Reading(cycles, counters)
        return readings

    def _count(self, launch: Launch, side: int, reading: Reading, start: int, end: int) -> None:
        operator, records = launch.operator, self.records
        ids = records.ids(self.number, launch.task)
        ticks = records.device.tick(start), records.device.tick(end)
        leads = side == operator.leading_side
        if not self.setup.has_stars_log:
            records.untimed_counts(self.number, launch.task, reading.cycles, reading.counters)
        elif self.setup.is_950:
            flags = leads | operator.is_mix << 1
            values = reading.cycles, flags, side, *reading.counters, *ticks
            records.stars("ffts_profile.data", 42, 0, ids + struct.pack("<QxB2xB11x12Q", *values))
        else:
            kinds = (6 + operator.leading_side, 4) if operator.is_mix else (side, side)
            count = 1 if leads else operator.blocks * operator.mix_ratio
            for block in range(count):
                shares = [(n + block) // count for n in (reading.cycles, *reading.counters)]
                head = struct.pack("<8xB3xBB8xH", kinds[0], side, kinds[1] << 5, block)
                rest = ids + head + struct.pack("<Q8x10Q", *shares, *ticks)
                records.stars("ffts_profile.data", 40 if leads else 41, 0, rest)

    def run(
        self,
        launch: Launch,
        duration: int = 0,
        start: int = 0,
        readings: dict[int, Reading] | None = None,
    ) -> Kernel:
        operator, seen = launch.operator, self.records.device.seen
        start, end = self.occupy(duration or 1500 + int(self.job.random.random() * 20_000), start)
        if operator.is_mix and not self.setup.is_950:
            self.log(launch.task, 0, start - 100, end + 100)
            kind = 6 + operator.leading_side
            self.records.log_subtask(self.number, launch.task, 0, kind, start, end)
        else:
            on_ai_cpu = 5 if self.setup.is_950 else 1
            self.log(launch.task, on_ai_cpu * (operator.core == "AI_CPU"), start, end)
        if operator.core == "AI_CPU" or not (self.setup.metrics and self.setup.level):
            readings = {}
        elif readings is None:
            readings = self._invent_readings(operator, end - start)
        for side in sorted(readings, key=lambda side: side != operator.leading_side):
            self._count(launch, side, readings[side], start, end)
        rate = [megahertz for time, megahertz in self.job.rates if time <= seen(end)][-1]
        self.job.kernels.append(Kernel(launch, self.number, seen(start), seen(end), readings, rate))
        return self.job.kernels[-1]

    def compute(self, operator: Operator) -> Kernel:
        return self.run(self.launch(operator))

    def copy(self, size: int, most: int) -> None:
        """From the host to the device, in tasks of at most `most` bytes."""
        tasks = [self.prepare() for _ in range(0, size, most)]
        with self.call(ACL, "aclrtMemcpyAsync"):
            time = self.tick()
            self._compact("memcpy_info", RUNTIME, struct.pack("<QQH", size, most, 1), time)
            for task in tasks:
                self._track("MEMCPY_ASYNC", task, time=time)
        for task in tasks:
            self.log(task, 11, *self.occupy(2000))

    def allocate(self, name: str, address: int, size: int, total: int) -> None:
        """By the graph engine. A negative size releases."""
        fields = address, size, self.records.hash(name), total, 1 << 30, self.setup.device, 0
        self._additional("task_memory_info", NODE, struct.pack("<QqQQQII", *fields))

    def sample_memory(self, size: int) -> None:
        """Of the process, and of CANN's runtime."""
        time, streams = self.tick(1000), self.records.streams
        since = (time - self.records.device.anchor) // 1000
        streams["npu_mem.app"] += struct.pack("<II8xQQ", since, 0, 0, size)
        streams["npu_module_mem.data"] += struct.pack(
            "<I4xQQ", 7, self.records.host.tick(time), size
        )

    def count_cache(self, launch: Launch, requests: int, victims: int) -> None:
        fields = self.number, launch.task, requests - 1, 1, victims
        self.records.streams["l2_cache.data"] += struct.pack("<2xHH2x3Q40x", *fields)

    def detail_ai_cpu(self, kernel: Kernel, compute_us: int, copy_us: int) -> None:
        start, end = (self.records.device.tick(time) for time in (kernel.start, kernel.end))
        body = self.records.ids(self.number, kernel.launch.task) + bytes(12)
        body += struct.pack(
            "<4Q8xQ", start + 1, 50, 50 + compute_us, 50 + compute_us + copy_us, end
        )
        self.records.ai_cpu(0, kernel.end, body + struct.pack("<8xQ16xQ4xI", start, end, 2))

    def record_event(self) -> None:
        task = self.prepare()
        with self.call(ACL, "aclrtRecordEvent"):
            self._track("EVENT_RECORD", task)
        self.log(task, 6 if self.setup.is_950 else 4, *self.occupy(20))

    def _trace_point(self, index: int, tag: int) -> int:
        task, (time, _) = self.prepare(), self.occupy(100)
        head = struct.pack("<QQ", index, NONE)
        if self.setup.is_950:
            self.records.scheduler(10, time, head + struct.pack("<HHI", tag, self.number, task))
        else:
            self.records.scheduler(10, time, head + struct.pack("<HHH", self.number, task, tag))
        return self.records.device.seen(time)

    @contextmanager
    def mark(self, message: str, on_device: bool) -> Iterator[None]:
        """An mstx range."""
        start = self.tick()
        first = self._trace_point(start, 12) if on_device else 0
        yield
        span = (first, self._trace_point(start, 12)) if on_device else None
        end, clock, text = self.tick(), self.records.host, message.encode()
        for segment, at in enumerate(range(0, len(text), 155)):
            body = struct.pack("<HH8x5I", 1, segment, self.setup.pid, self.thread, 0, 2, 0)
            body += struct.pack("<8x3Q", clock.tick(start), clock.tick(end), start)
            body += struct.pack("<Qi", self.records.hash("default"), 0) + text[at : at + 155]
            self._additional("msproftx", MARKS, body, end)
        self.job.marks.append(Mark(message, clock.seen(start), clock.seen(end), span))

    def _describe_step(self, group: str, step: Step, context: int) -> None:
        if not self.setup.level:
            return
        body = struct.pack("<Q8xQ", self.records.hash(step.name), self.records.hash(group))
        body += struct.pack("<6IQ8xd16x", *step.ranks, 8, 0, step.plane, context, 7, 1.5)
        body += struct.pack("<Q5I", step.size, 0, 4, *step.codes)
        self._additional("hccl_info", HCCL, body)

    def _describe_collective(self, collective: Collective) -> None:
        if self.setup.level:
            self._describe(Operator(collective.name, collective.name, blocks=0), 9)
        algorithm, group = self.records.hash("MESH-RING"), self.records.hash(collective.group)
        fields = 0, collective.data_type, algorithm, 64, group
        self._compact("hccl_op_info", NODE, struct.pack("<BBQQQ", *fields))

    def issue(self, collective: Collective, others: Sequence["Stream"] = ()) -> Collective:
        """With `others`, each further plane has a stream. Else the steps are sub-tasks of one."""
        name, group, steps = collective.name, collective.group, collective.steps
        lanes = [[self, *others][step.plane] for step in steps] if others else [self]
        collective.tasks = [(lane, lane.prepare()) for lane in lanes]
        with self.call(NODE, "launch", name):
            if others:
                for step, (lane, task) in zip(steps, collective.tasks, strict=True):
                    with self.call(HCCL, "slave" if step.plane else "master", name):
                        lane._track(STEP_TYPES[step.name][0], task)
                        self._describe_step(group, step, NONE)
            else:
                with self.call(HCCL, "master", name):
                    self._track("FFTS_PLUS", collective.tasks[0][1])
                    contexts = struct.pack("<QIII", 0, 2, 0, len(steps) - 1)
                    self._additional("context_id_info", HCCL, contexts)
                    for context, step in enumerate(steps):
                        self._describe_step(group, step, context)
            self._describe_collective(collective)
        self.job.collectives.append(collective)
        return collective

    def communicate(self, collective: Collective, start: int = 0) -> None:
        steps, tasks = collective.steps, collective.tasks
        self.idle = max(self.idle, *(lane.idle for lane, _ in tasks))
        start, end = self.occupy(max(step.offset + step.duration for step in steps), start)
        has_subtasks = len(tasks) == 1
        if has_subtasks:
            self.log(tasks[0][1], 0, start - 100, end + 100)
        masters: list[int] = []
        for at, step in enumerate(steps):
            span = start + step.offset, start + step.offset + step.duration
            lane, task = tasks[0 if has_subtasks else at]
            if has_subtasks:
                self.records.log_subtask(self.number, task, at, STEP_TYPES[step.name][2], *span)
            else:
                lane.log(task, STEP_TYPES[step.name][1], *span)
                lane.idle = end
            if has_subtasks or not step.plane:
                masters += map(self.records.device.seen, span)
        collective.spans.append((min(masters), max(masters)))

    def _feed(self, collective: Collective, lanes: Sequence["Stream"], is_fused: bool) -> None:
        """What the AI CPU kernel that this stream has just been given does, up to its own end."""
        records, (start, _) = self.records, self.occupy(1000)
        group, entries, tasks = records.hash(collective.group), [], []
        for at, step in enumerate(collective.steps):
            lane = lanes[step.plane]
            tasks.append(records.ids(lane.number, task := lane.prepare(), is_plain=True))
            span = start + 5000 + step.offset, start + 5000 + step.offset + step.duration
            lane.log(task, 20 if is_fused and not at else STEP_TYPES[step.name][1], *span)
            self.idle = max(self.idle, span[1] + 100)
            fields = records.hash(step.name), group, *step.ranks, 8, records.device.tick(start + 99)
            codes = (code & 0xFF for code in step.codes)
            entry = struct.pack("<Q8xQ3I12xQ24x", *fields)
            entries.append(
                entry + struct.pack("<QI4xH2x5B11x", step.size, task, lane.number, 0, 4, *codes)
            )
        for at in range(0, len(entries), 2):
            records.ai_cpu(13, start + 100, b"".join(entries[at : at + 2]))
        own = records.ids(self.number, self.next_task - 1, is_plain=True)
        if not is_fused:
            described = struct.pack("<BBQQQI", 0, 4, records.hash("NHR"), 64, group, 8)
            records.ai_cpu(10, start + 200, described + own)
            for kind, at in enumerate([0, -1]):
                records.ai_cpu(12, start + 300 + 100 * kind, own + tasks[at] + bytes([kind, 0]))
        self.log(self.next_task - 1, 1, start, self.idle)
        seen, masters = records.device.seen, [step for step in collective.steps if not step.plane]
        end = start + 5000 + masters[-1].offset + masters[-1].duration
        collective.spans += [(seen(start + 5000), seen(end))] * is_fused

    def expand(
        self, collective: Collective, launcher: "Stream", lanes: Sequence["Stream"], is_fused: bool
    ) -> None:
        """A collective whose steps an AI CPU kernel on `launcher` submits to `lanes`. Its first and
        last steps are on plane 0, and span the others."""
        name, group = collective.name, collective.group
        if not launcher.idle:
            streams = [lane.number for lane in lanes]
            numbers = self.records.hash(group), 8, 0, 0, launcher.number, len(streams), *streams
            self._additional("mc2_comm_info", NODE, struct.pack(f"<Q{5 + len(lanes)}I", *numbers))
        kernel = Operator(name.strip("_") + "AicpuKernel", name + "AicpuKernel", "AI_CPU", 0)
        self.job.collectives.append(collective)
        if is_fused:
            launcher.launch(kernel)
            launcher._feed(collective, lanes, True)
            return
        wait = Step("Notify_Wait", 0, 0, 0, transport="LOCAL")
        with self.call(NODE, "launch", name):
            with self.call(NODE, "launch", kernel.name):
                launcher._track("KERNEL_AICPU", launcher.prepare())
                self._describe(kernel, 1)
            with self.call(HCCL, "master", name):
                self._track("NOTIFY_WAIT", task := self.prepare())
                self._describe_step(group, wait, NONE)
            self._describe_collective(collective)
        start, _ = self.occupy(0)
        launcher.idle = max(launcher.idle, start)
        launcher._feed(collective, lanes, False)
        self.idle = launcher.idle + 100
        self.log(task, 7, start, self.idle)
        collective.spans.append(
            (self.records.device.seen(start), self.records.device.seen(self.idle))
        )


def pack_tensors(operator: Operator) -> list[bytes]:
    return [
        struct.pack(
            "<11I", role, FORMATS[each.format], DATA_TYPES[each.type], *(*each.shape, *[0] * 8)[:8]
        )
        for role, tensors in enumerate([operator.inputs, operator.outputs])
        for each in tensors
    ]


def random_operator(chance: random.Random, setup: Setup) -> Operator:
    def tensors(most: int) -> tuple[Tensor, ...]:
        return tuple(
            Tensor(
                tuple(chance.choice([1, 3, 64, 4096]) for _ in range(chance.choice([0, 1, 2, 8]))),
                chance.choice(list(DATA_TYPES)),
                chance.choice(list(FORMATS)),
            )
            for _ in range(chance.randrange(most + 1))
        )

    core = chance.choice(list(CORES) if setup.has_two_sides else ["AI_CORE", "AI_CORE", "AI_CPU"])
    kind = f"{core.title().replace('_', '')}{chance.randrange(4)}"
    return Operator(
        f"aclnn{kind}_{chance.randrange(100)}",
        kind,
        core,
        blocks=chance.randint(1, 50) * (core != "AI_CPU"),
        mix_ratio=chance.randint(1, 2) if core == "MIX_AIC" else 0,
        inputs=tensors(9),
        outputs=tensors(3),
        hf32=chance.random() < 0.2,
    )


def ring_steps(chance: random.Random, planes: int) -> list[Step]:
    """On each plane: a wait, then two copies or RDMA payloads with their closing steps."""
    steps = []
    for plane in range(planes):
        size, link = chance.choice([4096, 40_000_000]), chance.choice(["HCCS", "PCIE", "ROCE"])
        moves = [("Memcpy", size, False), ("Reduce_Inline", size // 2, False)]
        if link == "ROCE":
            moves = [("RDMASend", size, True)] * chance.randint(1, 3)
            moves += [("RDMASend", 4, False), ("Notify_Wait", 0, False)] * 2
        offset = 100 * plane
        for name, moved, is_payload in [("Notify_Wait", 0, False), *moves]:
            duration = 20 * chance.randint(10, 500)
            way = (
                (link, "RDMA" if link == "ROCE" else "SDMA") if moved else ("INVALID_TYPE", "LOCAL")
            )
            steps.append(
                Step(name, plane, offset, duration, moved, (0, plane + 1), *way, is_payload)
            )
            offset += duration + 200
    return steps


def enclosed(steps: list[Step]) -> list[Step]:
    """With a wait before them all and a signal after, as an AI CPU expands a collective."""
    end = max(step.offset + step.duration for step in steps) + 400
    later = [replace(step, offset=step.offset + 200) for step in steps]
    wait = Step("Notify_Wait", 0, 0, 100, transport="LOCAL")
    return [wait, *later, Step("Notify_Record", 0, end, 100)]
