"""Real profiles from NVIDIA, AMD and MTIA devices, against what other programs find in them."""

import collections
import contextlib
import re
import shutil
import sqlite3
import warnings
from decimal import Decimal

import pytest
import torch

import opscope
from support import load_quietly, losses, only, read_csv, read_json, real_profiles, slices
from tables import table_files

KERNEL_TOTALS = {
    "nvprof/emit-nvtx/net.sql": (284, 8_270_633),
    "nvprof/no-markers/timeline.nvprof": (27, 2_649_927),
    "nsys/two-gpus/mfu_2gpu_before.sqlite": (4010, 535_200_650),
    "nsys/two-gpus/mfu_2gpu_after.sqlite": (3587, 488_835_406),
    "nsys/manual-nvtx/result.sqlite": (17_032, 1_733_804_486),
}
SMALL = ["alexnet", "cpu-only", "device-only", "mi250", "mtia", "multi-stream", "no-rank", "triton"]
TRACES = [
    *(f"small/{name}" for name in SMALL),
    *(f"h100/{name}/trace" for name in ("facebook", "falconsai", "qwen")),
    *("format-2021/num_workers_0", "format-2021/num_workers_4", "format-early/resnet50"),
    *("graph-replay/capture", "graph-replay/replay", "nccl/a100", "nccl/rank0-of-128"),
    *(f"eight-ranks/worker{rank}_*" for rank in range(8)),
]


def kernel_totals(folder):
    path = folder / "kernel_details.csv"
    durations = [Decimal(row["Duration(us)"]) for row in (read_csv(path) if path.exists() else [])]
    return len(durations), sum(durations) * 1000


def assert_export_reads_back(profile, tables):
    profile.export_chrome_trace("again.json")
    again = table_files(load_quietly("again.json"), "again")
    assert again.keys() == tables.keys()
    assert [name for name in tables if again[name] != tables[name]] == []


@pytest.mark.parametrize("name", KERNEL_TOTALS)
def test_kernel_totals_of_sqlite_files(name, tmp_path):
    profile = load_quietly(real_profiles(name))
    assert_export_reads_back(profile, table_files(profile))
    assert kernel_totals(tmp_path / "tables") == KERNEL_TOTALS[name]


@pytest.mark.parametrize("name", TRACES)
def test_traces_have_the_kernels_that_pythons_parser_finds(name, tmp_path):
    path = only(real_profiles("kineto").glob(f"{name}.json.gz"))
    profile = load_quietly(path)
    assert_export_reads_back(profile, table_files(profile))
    kernels = [
        event["dur"]
        for event in slices(read_json(path), "kernel", "Kernel", "mtia_ccp_events")
        if not event["name"].startswith(("event_", "dma_"))
    ]
    assert kernel_totals(tmp_path / "tables") == (len(kernels), sum(kernels) * 1000)


def test_the_empty_capture_says_so():
    with pytest.warns(opscope.OpscopeWarning, match="net.sql is empty"):
        assert opscope.parse_nvprof_trace(real_profiles("nvprof/empty/net.sql")) == []


@pytest.mark.parametrize("name", ["facebook", "falconsai", "qwen"])
def test_device_time_of_operators_is_that_of_tracelens(name):
    folder = real_profiles(f"kineto/h100/{name}")
    ours = {row.key: row for row in load_quietly(folder / "trace.json.gz").key_averages()}
    theirs = read_csv(folder / "ops_summary.csv")
    assert len(theirs) > 8
    for row in theirs:
        # TraceLens subtracts times that it holds as floats.
        expected = pytest.approx(float(row["total_direct_kernel_time_sum"]), abs=0.1)
        assert ours[row["name"]].self_device_time_total == expected, row["name"]


def test_unlinked_kernels_explain_the_difference_from_tracelens():
    profile = load_quietly(real_profiles("kineto/h100/qwen/trace.json.gz"))
    assert losses(profile) == {"unlinked_kernels": 436}
    assert round(profile.tables["step_trace_time"]["Computing"].sum()) == 45_433
    linked = [e for e in profile.events() if e.activity_type == "kernel" and e.launched_by]
    assert len(linked) == 1465 - 436
    assert round(sum(event.device_time_total for event in linked)) == 31_760


def test_a_graph_replay_is_classified():
    profile = load_quietly(real_profiles("kineto/graph-replay/replay.json.gz"))
    assert (profile.platform, losses(profile)) == ("rocm", {})
    kernels = profile.tables["kernel_details"]
    assert kernels["Type"].notna().all()
    assert not kernels["Type"].str.startswith("_Z").any()
    times = profile.tables["step_trace_time"]
    assert len(kernels) == 425
    assert times["Computing"].sum() + times["Communication(Not Overlapped)"].sum() == pytest.approx(
        kernels["Duration(us)"].sum(), rel=0.05
    )


def test_nvprof_kernels_are_those_of_pyprof():
    folder = real_profiles("nvprof/emit-nvtx")
    kernels = [e for e in opscope.load(folder / "net.sql").events() if e.activity_type == "kernel"]
    theirs = read_csv(folder / "lm.csv")
    assert len(kernels) == len(theirs)
    for kernel, row in zip(kernels, theirs, strict=True):
        assert row["Kernel"] in kernel.name
        assert round(kernel.device_time_total * 1000) == int(row["Sil(ns)"])
        assert ",".join(map(str, kernel.args["grid"])) == row["Grid"]


def test_nvprof_ranges_and_kernels_are_those_of_torch():
    path = shutil.copy(real_profiles("nvprof/emit-nvtx/net.sql"), "net.sql")
    parse = getattr(torch.autograd.profiler, "parse_nvprof_trace", None)
    if parse is None:
        pytest.skip("this PyTorch no longer reads nvprof's files")
    with warnings.catch_warnings(), contextlib.closing(sqlite3.connect(path)) as database:
        warnings.simplefilter("ignore", FutureWarning)
        strings = dict(database.execute("SELECT _id_, value FROM StringTable"))
        theirs = parse(path)
    ours = opscope.parse_nvprof_trace(path)
    assert [event.id for event in ours] == [event.id for event in theirs]
    assert len(ours) == 1195
    for our, their in zip(ours, theirs, strict=True):
        name, sequence = re.fullmatch(r"(.*?)(?:, seq = (\d+))?", their.name).groups()
        assert (our.name, our.sequence_nr) == (name, int(sequence or -1))
        assert round(our.cpu_time_total * 1000) == their.cpu_time_total
        assert collections.Counter((k.name, round(k.duration * 1000)) for k in our.kernels) == (
            collections.Counter(
                (torch._C._demangle(strings[k.name]), k.duration) for k in their.kernels
            )
        )
