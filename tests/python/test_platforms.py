"""Finding the accelerator, naming its activities, and what differs from one platform to another."""

import pickle
import sys
import types
from pathlib import Path

import pytest
import torch

import opscope
from ascend_jobs import install_msprof
from opscope import ProfilerActivity
from simulation import kernels_of, on_simulated, tensor_on
from support import counts, negate, only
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
    accelerator = opscope._record.accelerators.find()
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
    assert platform.device.calls("aclprofCreate") == ["aclprofCreateConfig 0 1 0x27"]
    opscope.uninstall()
    assert torch_npu.profiler.profile is original


@on_simulated("acl")
def test_data_simplification(platform):
    install_msprof(pytest.MonkeyPatch())

    def add_derived_files(profiler):
        cann = only(profiler.capture_path.glob("PROF_*"))
        for name in ("host/data/raw", "device_0/data/raw", "prepared/device_0/sqlite/task.db"):
            (cann / name).parent.mkdir(parents=True)
            (cann / name).touch()
        (cann / "mindstudio_profiler_output").rename(cann / "prepared/mindstudio_profiler_output")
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

    platform.device.set(aclprofFinalize=500005)
    with pytest.warns(match="aclprofFinalize failed"):  # noqa: SIM117
        with opscope.npu.profile(on_trace_ready=add_derived_files) as done:
            tensor_on(platform).neg()
    assert (done.trace_path / OUTPUT / "analyse.done").exists()
    assert any(done.trace_path.glob("PROF_*/device_0/sqlite"))
