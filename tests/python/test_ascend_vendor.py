"""Generated Ascend captures, analysed by opscope and by torch_npu's own analyser."""

import collections
import multiprocessing
import shutil
import tempfile
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import ascend_peers
import ascend_variants as variants
import opscope
from ascend_files import (
    LAYOUTS,
    PID,
    UNIX_OFFSET,
    Framework,
    QueueMark,
    Range,
    fields,
    frame,
    write_framework,
    write_info,
)
from ascend_jobs import FUNCTIONS, Job, Kernel, install_msprof
from support import cli, read_json, record, slices
from tables import (
    OUTPUT,
    assert_same_json,
    assert_same_table,
    assert_same_tables,
    columns,
    counted,
    framework_rows,
    named_rows,
    query,
    read_communication,
    read_table,
    table_names,
    timeline_events,
)


@pytest.fixture(autouse=True)
def msprof(monkeypatch):
    install_msprof(monkeypatch)


def run_vendor(capture, *arguments, **options):
    """On a copy, whose results it returns."""
    copy = shutil.copytree(capture, Path(tempfile.mkdtemp(dir="."), "vendor_ascend_pt")).resolve()
    process = multiprocessing.get_context("fork").Process(
        target=lambda: ascend_peers.load_analyser().analyse(
            str(copy), *arguments, max_process_number=1, **options
        )
    )
    process.start()
    process.join(120)
    assert process.exitcode == 0
    return copy / OUTPUT


def run_ours(capture, *options):
    folder = Path(tempfile.mkdtemp(dir="."))
    assert not cli("analyse", capture, "-o", folder, *options).stderr
    return folder


def assert_same_timeline(ours, theirs):
    our_events, our_flows = timeline_events(ours / "trace_view.json")
    their_events, their_flows = timeline_events(theirs / "trace_view.json")
    for event in our_events + their_events:
        if event.get("cat") == "GC":  # the device in its lane's number is of no account
            event["pid"] = None
    assert counted(our_events) == counted(their_events)
    # The vendor leaves out the flows from forward to backward that stay on one thread.
    assert [f for f in our_flows if f[0] != "fwdbwd" or f[2][0][2] != f[2][1][2]] == their_flows


def assert_same_database(ours, theirs):
    assert table_names(ours) >= table_names(theirs)
    for table in table_names(theirs):
        assert columns(ours, table) == columns(theirs, table)
        if table == "PYTORCH_API":
            assert framework_rows(ours) == framework_rows(theirs)
        elif table in ("OP_MEMORY", "MEMORY_RECORD"):
            assert named_rows(ours, table) == named_rows(theirs, table)
        elif table not in ("STRING_IDS", "CONNECTION_IDS", "PYTORCH_CALLCHAINS", "HOST_INFO"):
            # The vendor stores the environment of the machine that analyses.
            where = "WHERE name != 'ENV_VARIABLES'" * (table == "META_DATA")
            order = "1, 2, 3" if table == "CommAnalyzerBandwidth" else "1, 2"
            sql = f"SELECT * FROM {table} {where} ORDER BY {order}"
            assert_same_json(
                [*map(list, query(ours, sql))], [*map(list, query(theirs, sql))], table
            )


def assert_same_results(ours, theirs):
    assert (theirs / "analyse.done").exists() and len(list(theirs.iterdir())) > 1
    for file in theirs.iterdir():
        assert (ours / file.name).exists()
        if file.suffix == ".csv":
            assert list(read_table(ours / file.name)[0]) == list(read_table(file)[0])
            assert_same_table(ours, theirs, file.name)
        elif file.suffix == ".db":
            assert_same_database(ours / file.name, file)
        elif file.name.startswith("communication"):
            assert_same_json(read_communication(ours / file.name), read_communication(file))
        elif file.suffix == ".json":
            assert_same_timeline(ours, theirs)


def check_job(job, changes=(), additions=(), **options):
    for change in changes:
        change(job)
    with tempfile.TemporaryDirectory(dir=".") as folder:
        capture = job.write(Path(folder, "job_ascend_pt"), **options)
        for add in additions:
            add(job, capture)
        theirs = run_vendor(capture)
        assert_same_results(run_ours(capture), theirs)


jobs = st.builds(
    Job,
    st.integers(0, 1 << 32),
    steps=st.integers(0, 3),
    megahertz=st.sampled_from([None, 100, 48]),
)
recordings = st.fixed_dictionaries(
    {
        "has_device": st.sampled_from([True, True, False]),
        "level": st.sampled_from(["Level1", "Level0", "Level2"]),
        "exports": st.sampled_from([["text", "db"], ["text"], ["db"]]),
        "rank": st.sampled_from([None, 5]),
    }
)
UNSHRUNK = settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], phases=[Phase.generate]
)


@settings(max_examples=5, parent=UNSHRUNK)
@given(jobs, recordings)
def test_every_file_equals_the_vendors(job, recording):
    check_job(job, **recording)


@pytest.mark.slow
@settings(max_examples=150, parent=UNSHRUNK)
@given(jobs, recordings)
def test_every_file_equals_the_vendors_on_many_jobs(job, recording):
    check_job(job, **recording)


FROM_CANN = [variants.write_communication, variants.write_cann_memory]
VARIANTS = {
    "communication": {"additions": FROM_CANN[:1]},
    "memory of CANN": {"additions": FROM_CANN[1:]},
    "clock of CANN": {"additions": [variants.write_cann_clock]},
    "only a database": {
        "additions": [*FROM_CANN, variants.keep_only_the_database],
        "exports": ["db"],
    },
    "only the device": {"additions": [*FROM_CANN, variants.remove_framework], "has_host": False},
    "no level": {"level": "Level_none"},
    "streams": {"changes": [variants.spread_over_streams]},
    "devices": {"changes": [variants.spread_over_devices]},
    "details": {"changes": [variants.name_modules, variants.describe_tensors]},
    "allocators": {"changes": [variants.add_other_allocators]},
    "lost memory events": {"changes": [variants.lose_memory_events]},
    "shuffled marks": {"changes": [variants.shuffle_marks]},
    "lost marks": {"changes": [variants.lose_marks]},
}


def test_a_capture_with_everything_gives_the_vendors_files():
    changes = [change for variant in VARIANTS.values() for change in variant.get("changes", ())]
    changes.remove(variants.lose_marks)
    check_job(Job(7, steps=3, megahertz=48), changes, [*FROM_CANN, variants.write_cann_clock])


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_each_kind_of_capture_gives_the_vendors_files(variant):
    check_job(Job(6, steps=3, megahertz=48), **VARIANTS[variant])


@pytest.mark.parametrize("release", [name for name in LAYOUTS if name != "current"])
def test_older_layouts_give_what_the_current_one_does(release):
    """The vendor's analyser reads only the layout of its own release."""
    job = Job(1, has_workspace=False)
    old = run_ours(job.write("old", LAYOUTS[release], is_exported=True))
    new = run_ours(job.write("new", is_exported=True))
    if release == "5.0.0":  # its memory records have no streams, and do not say what is active
        unknown = [c for c in read_table(new / "operator_memory.csv")[0] if "Active" in c]
        assert_same_table(old, new, "operator_memory.csv", skip=[*unknown, "Stream Ptr"])
        assert_same_table(old, new, "operator_details.csv")
    else:
        assert_same_tables(old, new)
    assert timeline_events(old / "trace_view.json") == timeline_events(new / "trace_view.json")


def test_without_the_task_queue_kernels_belong_to_the_operator_around_their_launch():
    """The vendor's fallback can credit a child that starts after the launch. None does here."""
    capture = Job(2, has_queue=False).write("job_ascend_pt")
    ours, theirs = run_ours(capture), run_vendor(capture)
    for name in ("operator_details.csv", "kernel_details.csv", "step_trace_time.csv"):
        assert_same_table(ours, theirs, name)


def convert(timeline):
    """The ranges of one of our own timelines, as torch_npu would have recorded them."""
    framework = Framework()
    for event in slices(timeline, "cpu_op"):
        start, args = int(Decimal(event["ts"]) * 1000) - UNIX_OFFSET, event["args"]
        keys = ("Input type", "Input Dims", "Call stack")
        texts = [args[key].replace("\r\n", "") if key in args else None for key in keys]
        numbers = args["Sequence number"], args["Fwd thread id"]
        is_node = numbers[1] and not event["name"].startswith("autograd::engine")
        times = start, start + int(event["dur"] * 1000)
        framework.ranges.append(Range(*times, event["name"], PID, *numbers, bool(is_node), *texts))
    framework.ranges.sort(key=lambda each: (each.end, -each.start))
    return framework


def test_a_real_model_gives_the_vendors_results(train):
    record(train, record_shapes=True, with_stack="ops").export_tables("own")
    capture = Path("model_ascend_pt")
    write_info(capture, exports=["text", "db"])
    write_framework(capture, convert(read_json("own/trace_view.json")))
    theirs = run_vendor(capture)
    assert len(read_table(theirs / "operator_details.csv")) > 500
    assert_same_table(Path("own"), theirs, "operator_details.csv")
    assert_same_results(run_ours(capture), theirs)


def read_folded(path):
    """By Python stack. Ours have the operators and kernels on top, and no blanks."""
    totals = collections.Counter()
    for line in path.read_text().splitlines():
        frames, _, value = line.rpartition(" ")
        stack = [each.replace(" ", "_") for each in frames.split(";") if ".py(" in each]
        totals[";".join(reversed(stack))] += int(value)
    return totals


@pytest.mark.parametrize("metric", ["self_cpu_time_total", "self_npu_time_total"])
def test_stacks_add_up_to_the_vendors(metric):
    job = Job(3)
    for each in job.framework.ranges:  # as in real captures, a launch has its operator's stack
        each.stack = each.stack or (f"launch.py(1): {each.name}" if each.tid == PID else None)
    job.framework.ranges = [each for each in job.framework.ranges if "Step#" not in each.name]
    capture = job.write("job_ascend_pt")
    run_vendor(capture, "export_stack", str(Path("theirs.log").resolve()), metric=metric)
    opscope.load(capture).export_stacks("ours.log", metric)
    ours, theirs = (read_folded(Path(name)) for name in ("ours.log", "theirs.log"))
    lines = collections.Counter(str(each.stack).replace(" ", "_") for each in job.framework.ranges)
    assert len(theirs) > 1
    for stack, total in theirs.items():  # the vendor cuts each operator to whole microseconds
        count = lines[stack]
        assert -count / 2 <= ours[stack] - total <= count * 1.5


def capture_without_shapes():
    """With shapes, the vendor's memory timeline needs the tensors' addresses too."""
    job = Job(4)
    for each in job.framework.ranges:
        each.types = each.shapes = None
    return job, job.write("job_ascend_pt", has_device=False)


def memory_timelines(capture):
    ours, theirs = (str(Path(f"{whose}.raw.json.gz").resolve()) for whose in ("ours", "theirs"))
    run_vendor(capture, "export_memory_timeline", theirs, device="npu:0")
    opscope.load(capture).export_memory_timeline(ours, "npu:0")
    return read_json(ours), read_json(theirs)


def test_the_memory_timeline_has_the_vendors_times_and_sizes():
    _, capture = capture_without_shapes()
    ours, theirs = ([row[:3] for row in rows] for rows in memory_timelines(capture))
    assert len(theirs) > 20 and ours == theirs


def test_parameters_stand_in_the_memory_timeline_as_in_the_vendors():
    job, capture = capture_without_shapes()
    weight, gradient, average = (f"0x{n}0;0x{n}00000;float;4;8,{n};{n},1;20;0" for n in (5, 6, 7))
    entries = (f"weight){weight}){gradient}", f"{weight}){gradient})exp_avg>{average}]")
    # A record has the key of its call: that of a module, then that of an optimizer's step.
    names = list(dict.fromkeys(call.name for call in job.framework.calls))
    keys = (
        next(key for key, name in enumerate(names) if "######" in str(name)),
        names.index(FUNCTIONS[0]),
    )
    (capture / "FRAMEWORK/torch.param_tensor_info").write_bytes(
        b"".join(
            frame(5, key.to_bytes(8, "little") + fields((tag, entry)))
            for tag, (key, entry) in enumerate(zip(keys, entries, strict=True), 1)
        )
    )
    ours, theirs = (sorted(r for r in rows if r[1] == 0) for rows in memory_timelines(capture))
    assert len(theirs) == 3 and ours == theirs


def operators_of(job):
    capture = job.write("job_ascend_pt")
    return [
        {row["Name"]: row for row in read_table(folder / "operator_details.csv")}
        for folder in (run_ours(capture), run_vendor(capture))
    ]


def test_threads_that_overlap_keep_their_own_times_and_kernels():
    """One process with two devices, where the vendor's single tree goes wrong."""
    job = Job(0, steps=0)
    job.framework, job.kernels, job.stream_marks = Framework(), [], []
    for number, name in enumerate(["first", "second"]):
        start, tid = 10_000 + number * 1000, PID + number * 10
        job.framework.ranges.append(Range(start, start + 20_000, name, tid))
        for category in range(4):
            time, thread = start + 2000 + category * 4000, tid + category // 2
            job.framework.marks.append(QueueMark(time, category, number, thread, "aclnnAdd"))
        times = (job.unix(50_000 * (number + 1)), job.unix(55_000 * (number + 1)))
        job.kernels.append(
            Kernel("add", "AI_CORE", job.unix(start + 12_000), tid + 1, *times, number)
        )
    ours, theirs = operators_of(job)
    wanted = ("Host Self Duration(us)", "Device Self Duration(us)")
    assert [float(ours["first"][column]) for column in wanted] == [20, 5]
    assert [float(ours["second"][column]) for column in wanted] == [20, 10]
    assert float(theirs["first"][wanted[0]]) == 0
