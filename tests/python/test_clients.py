"""Unmodified packages from PyPI."""

import importlib
import os
import sys
import types
from pathlib import Path

import pytest
import torch

import ascend_peers
import opscope
from forked import run_forked
from simulation import kernels_of, on_simulated, tensor_on
from support import counts, negate, only, read_json, slices
from tables import OUTPUT

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("install_first", [True, False])
def test_lightning(install_first):
    run_forked(
        f"""
        import torch, opscope
        if {install_first}:
            opscope.install()
        import lightning
        from lightning.pytorch.profilers import PyTorchProfiler
        opscope.install()

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(4, 2)

            def training_step(self, batch, index):
                return self.layer(batch).sum()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())

        profiler = PyTorchProfiler("logs", "run", True, record_shapes=True, with_stack=True)
        lightning.Trainer(
            profiler=profiler, max_epochs=1, logger=False, enable_checkpointing=False,
            accelerator="cpu", num_sanity_val_steps=0,
        ).fit(Model(), torch.utils.data.DataLoader(torch.ones(8, 4)))
        """
    )
    trace = read_json(only(Path("logs").glob("*.pt.trace.json")))
    assert "opscope" in trace
    assert sum(event["name"] == "aten::linear" for event in slices(trace)) == 3
    summary = Path("logs/fit-run.txt").read_text()
    assert "ProfilerStep*" in summary
    assert "Input Shapes" in summary


def test_accelerate():
    from accelerate import Accelerator, ProfileKwargs

    options = ProfileKwargs(
        activities=["cpu"],
        schedule_option={"wait": 1, "warmup": 1, "active": 2, "repeat": 1},
        record_shapes=True,
        output_trace_dir="logs",
    )
    opscope.install()
    try:
        with Accelerator(cpu=True, kwargs_handlers=[options]).profile() as profiler:
            for _ in range(5):
                negate()
                profiler.step()
    finally:
        opscope.uninstall()
    assert counts(profiler)["aten::neg"] == 2
    assert "opscope" in read_json("logs/profile_0.json")


def test_holistic_trace_analysis(train):
    from hta.trace_analysis import TraceAnalysis

    def names(library):
        schedule = library.schedule(wait=0, warmup=1, active=3, repeat=1)
        handler = library.tensorboard_trace_handler(library.__name__, use_gzip=True)
        with library.profile(schedule=schedule, on_trace_ready=handler) as profiler:
            for _ in range(4):
                train()
                profiler.step()
        trace = TraceAnalysis(trace_dir=library.__name__).t
        symbols, frame = trace.symbol_table.get_sym_table(), trace.get_trace(0)
        return sorted(name for name in (symbols[each] for each in frame["name"]) if "::" in name)

    ours = names(opscope)
    assert len(ours) > 1000
    assert ours == names(torch.profiler)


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
