"""Finding the accelerator, naming activities, `doctor`, `run`, and clients under install()."""

import importlib
import os
import pickle
import shutil
import sys
import types
from pathlib import Path

import pytest
import torch

import ascend_peers
import opscope
from opscope import ProfilerActivity
from simulation import kernels_of, on_simulated, tensor_on
from support import cli, counts, negate, only, read_json, slices
from tables import OUTPUT, table


@pytest.mark.parametrize(
    ("available", "hip", "platform", "names"),
    [
        ("cuda", None, "cuda", ["cuda", "GPU", torch.profiler.ProfilerActivity.CUDA]),
        ("cuda", "6.2", "rocm", ["CUDA", "ROCm", "hip", "gpu"]),
        ("xpu", None, "xpu", ["XPU", "Gpu", ProfilerActivity.XPU]),
        ("privateuseone", None, "privateuseone", ["privateuseone", "PrivateUse1", "gpu"]),
    ],
)
def test_each_platform_and_its_names(monkeypatch, available, hip, platform, names):
    module = types.SimpleNamespace(is_available=lambda: True)
    monkeypatch.setattr(torch, available, module, raising=False)
    monkeypatch.setattr(torch.version, "hip", hip)
    accelerator = opscope._accelerator.find()
    assert accelerator.platform == platform
    assert opscope.profile().activities == {ProfilerActivity.CPU, accelerator.activity}
    for name in names:
        assert opscope.profile(activities=[name]).activities == {accelerator.activity}
    with pytest.raises(ValueError, match=f"no NPU device here; the accelerator is {platform}"):
        opscope.profile(activities=["npu"])
    assert "torch_npu" not in sys.modules


def test_gpu_without_one_records_the_host_and_warns_once(recwarn):
    for _ in range(2):
        with opscope.profile(activities=["gpu", "mem"]) as profiler:
            negate()
    assert "only the host is recorded" in str(only(recwarn).message)
    assert counts(profiler)["aten::neg"] == 1
    assert profiler.memory_peak().bytes
    profiler.export_tables("tables")
    assert table("tables", "kernel_details") == table("tables", "step_trace_time") == []


def test_the_older_interface_on_the_host():
    with opscope.autograd.profile(record_shapes=True) as profiler:
        negate(2)
    events = [event for event in profiler.function_events if event.name == "aten::neg"]
    assert [(event.cpu_time > 0, event.device_time) for event in events] == [(True, 0)] * 2
    assert counts(profiler)["aten::neg"] == 2
    assert profiler.key_averages(include_python_functions=True)
    assert "aten::neg" in profiler.table(sort_by="cpu_time_total")
    with pytest.raises(ValueError, match="no NPU device"):
        opscope.autograd.profile(use_device="npu")


def test_trace_path_of_a_handler(monkeypatch):
    monkeypatch.setenv("RANK", "2")
    with opscope.profile(on_trace_ready=opscope.tensorboard_trace_handler("logs")) as profiler:
        assert profiler.trace_path is None
    assert profiler.trace_path == only(Path("logs").absolute().glob("*_rank2_*.pt.trace.json"))


@on_simulated("cupti")
def test_the_memory_snapshot(platform):
    handler = opscope.tensorboard_trace_handler("logs", "w")
    options = {"activities": ["GPU", "MEM"], "on_trace_ready": handler}
    with opscope.profile(**options, memory_snapshot=True) as profiler:
        pass
    assert profiler.memory_snapshot_path == only(Path("logs").absolute().glob("w.*.memory.pickle"))
    assert pickle.loads(profiler.memory_snapshot_path.read_bytes()) == ["all"]
    with opscope.profile(**options):
        assert platform.history == ["all", None]


def cache_dit_profiler():
    """Its package would import diffusers, which the profiler does not use."""
    package = sys.modules["cache_dit"] = types.ModuleType("cache_dit")
    package.__path__ = [str(ascend_peers.FOLDER / "cache_dit")]
    return importlib.import_module("cache_dit.profiler")


@on_simulated("torch_npu", "cupti")
def test_cache_dit(platform):
    os.environ["CACHE_DIT_NPU_PROFILER_LEVEL"] = "1"
    opscope.install()
    tensor = tensor_on(platform)
    context = cache_dit_profiler().ProfilerContext(True, ["CPU", "GPU", "MEM"], "out", "flux.1")
    with context:
        tensor.neg()
    assert isinstance(context.profiler, opscope.profile)
    assert kernels_of(context.profiler) == [("neg_kernel", "aten::neg")]
    if platform.collector == "cupti":
        assert only(slices(read_json("out/flux.1.trace.json.gz"), "kernel"))["name"] == "neg_kernel"
        return
    assert context.trace_path.match("out/flux_1_*_ascend_pt")
    promised = {"kernel_details.csv", "step_trace_time.csv", "trace_view.json", "op_summary.csv"}
    assert promised <= set(os.listdir(context.trace_path / OUTPUT))
    assert all(any(context.trace_path.glob(part)) for part in ("PROF_*", "FRAMEWORK", "logs"))


@on_simulated("torch_npu")
def test_install_on_an_npu(platform):
    import torch_npu

    original, config = torch_npu.profiler.profile, torch_npu.profiler._ExperimentalConfig("Level1")
    torch.profiler.schedule = torch_npu.profiler.schedule  # as transfer_to_npu does
    opscope.install()
    assert torch.profiler.schedule is torch_npu.profiler.schedule is opscope.npu.schedule
    assert torch_npu.npu.mstx.mark is opscope.mstx.mark
    kinds, tensor = torch.profiler.ProfilerActivity, tensor_on(platform)
    kinds.CUDA = torch_npu.profiler.ProfilerActivity.NPU  # as SGLang does
    with pytest.warns(match="no CUDA device here; the accelerator is npu, so that is profiled"):
        profiler = torch.profiler.profile(
            activities=[kinds.CPU, kinds.CUDA], experimental_config=config
        )
    with profiler:
        tensor.neg()
    assert kernels_of(profiler) == [("neg_kernel", "aten::neg")]
    assert platform.device.calls("aclprofCreate") == ["aclprofCreateConfig 0 255 0x27"]
    opscope.uninstall()
    assert torch_npu.profiler.profile is original


@on_simulated("acl")
def test_data_simplification(platform):
    def add_derived_files(profiler):
        cann = only(profiler.capture_path.glob("PROF_*"))
        for name in ("host/data/raw", "device_0/data/raw", "device_0/sqlite/task.db"):
            (cann / name).parent.mkdir(parents=True)
            (cann / name).touch()
        profiler.prof_if.analyse()

    for simplifies in (False, True):
        config = opscope.npu._ExperimentalConfig(data_simplification=simplifies)
        with opscope.npu.profile(
            on_trace_ready=add_derived_files, experimental_config=config
        ) as done:
            tensor_on(platform).neg()
        assert only(table(done.trace_path / OUTPUT, "kernel_details"))["Name"] == "neg_kernel"
        assert any(done.trace_path.glob("PROF_*/device_0/sqlite")) != simplifies
        assert any(done.trace_path.glob("PROF_*/device_0/data/raw"))


@on_simulated("torch_npu", "mspti")
def test_run_records_the_device_from_its_first_use(platform):
    from opscope._run import _WholeRun

    platform.is_initialised = False
    whole_run = _WholeRun(Path("capture").absolute(), [], 0)
    whole_run.start()
    negate()
    assert platform.device.calls() == []
    tensor_on(platform).relu()
    whole_run.stop()
    cli("analyse", "capture")
    assert only(table(f"capture/{OUTPUT}", "kernel_details"))["Name"] == "relu_kernel"
    rows = table(f"capture/{OUTPUT}", "operator_details")
    times = {row["Name"]: float(row["Device Self Duration(us)"]) for row in rows}
    assert (times["aten::neg"], times["aten::relu"]) == (0, 5)


@on_simulated("torch_npu", "cupti")
def test_run_leaves_the_other_ranks_devices_alone(platform):
    from opscope._run import _WholeRun

    platform.is_initialised = False
    platform.started.clear()
    whole_run = _WholeRun(Path("capture").absolute(), [], 0)
    whole_run.start()
    platform.module.set_device(3)
    tensor_on(platform).relu()
    whole_run.stop()
    assert platform.started == {3}
    if platform.collector == "torch_npu":
        assert only(platform.device.calls("aclprofCreate")).startswith("aclprofCreateConfig 3 ")
    assert kernels_of(opscope.load("capture")) == [("relu_kernel", "aten::relu")]


@on_simulated("torch_npu")
def test_doctor_on_an_npu(platform):
    from opscope._doctor import lines

    sys.modules["torch_npu"].__version__ = "2.1.0.post8"
    del os.environ["OPSCOPE_COLLECTOR"]
    found = dict(lines())
    assert found["Collector"] == "torch_npu: the vendor's collector is the default"
    assert "CANN 9.9.SIM" in found["Versions"]
    assert found["Trial"] == "aten::neg ran neg_kernel"
    assert "torch_npu 2.1.0.post8 is not made for PyTorch" in found["Warning"]
    assert found["Native acl"] == found["Native mspti"] == "ready"


def test_doctor(cann_home):
    without_python = {"OPSCOPE_PYTHON": "absent", "ASCEND_HOME_PATH": str(cann_home)}
    with opscope.profile() as running:
        shutil.copytree(running.capture_path, "scratch/dead_opscope")
        only(Path("scratch/dead_opscope").iterdir()).rename("scratch/dead_opscope/99999999.opscope")
        report = cli("doctor", env=without_python).stdout
    assert f"Left behind     {Path('scratch/dead_opscope').absolute()}\n" in report
    assert running.capture_path.name not in report
    assert "not checked: cannot start absent" in report
    assert "Native mspti    ready" in report


def test_doctor_with_pytorch_and_its_own_cupti():
    report = cli("doctor").stdout
    assert "Bridge          ready" in report
    assert "Native cupti" in report
    assert "not checked" not in report
