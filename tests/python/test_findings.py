"""Each rule finds its fault where it is planted, and is silent on the nearest sound run."""

import gc
import time

import pytest
import torch

import opscope
from kineto_events import event, write_trace
from runs import DOWNLOAD, LOADER, START, UPLOAD, Run, ascend_kernels, healthy
from support import CPU, cli, load_quietly, only, real_profiles

STEPS = 6


def findings(profile):
    return {finding["rule"]: finding for finding in profile.summary()["findings"]}


def generated(work):
    return findings(Run().steps(work, STEPS).load())


def recorded(work, **options):
    schedule = opscope.schedule(wait=0, warmup=1, active=STEPS, repeat=1)
    with opscope.profile(activities=CPU, schedule=schedule, **options) as profiler:
        for number in range(STEPS + 1):
            work(number)
            profiler.step()
    # Named, or a first step that happens to be slow would be set apart as warm-up.
    summary = profiler.summary(steps=(1, STEPS))
    return {finding["rule"]: finding for finding in summary["findings"]}


def assert_only(found, rule, saving, place=None):
    """The saving is for each step, within what launching a kernel takes."""
    assert list(found) == [rule]
    assert found[rule]["saving_us"] / STEPS == pytest.approx(saving, abs=40)
    assert found[rule]["evidence"] and found[rule]["remedy"]
    assert place is None or found[rule]["places"][0]["name"] == place


def test_a_healthy_run_has_none():
    assert generated(healthy) == {}


STALLS = {
    "data_loading": (LOADER, "user_annotation"),
    "garbage_collection": ("Python GC", "python_function"),
    "recompilation": ("_compile.compile_inner (dynamo_timed)", "user_annotation"),
}


@pytest.mark.parametrize("rule", STALLS)
def test_a_stall_that_starves_the_device(rule):
    def work(run, number):
        run.spend(6000 if number == 3 else 1, *STALLS[rule])
        healthy(run)

    assert_only(generated(work), rule, 1000)


@pytest.mark.parametrize("rule", STALLS)
def test_a_stall_behind_a_busy_device_costs_nothing(rule):
    def work(run, number):
        run.operator(device=10000)
        run.spend(6000, *STALLS[rule])
        run.synchronise()

    assert generated(work) == {}


def test_the_first_compilation_is_no_recompilation():
    def work(run, number):
        run.spend(6000 if number == 0 else 0, *STALLS["recompilation"])
        healthy(run)

    assert generated(work) == {}


def test_launch_bound():
    def work(run, number):
        for _ in range(50):
            run.operator("aten::add", "elementwise", device=20, host=60)

    assert_only(generated(work), "launch_bound", 50 * 40, "aten::add")


def test_host_bound():
    def work(run, number):
        run.spend(8000, "aten::unique", "cpu_op")
        run.operator(device=1000)
        run.spend(1000)

    assert_only(generated(work), "host_bound", 8000, "aten::unique")


def test_one_long_wait_among_many_launches_is_put_down_to_its_call():
    def work(run, number):
        with run.range("train.py(1): step", "python_function"):
            with run.range("train.py(9): preprocess", "python_function"):
                run.spend(6000, "<built-in function resize>", "python_function")
                run.spend(2000)
            for _ in range(50):
                run.operator(device=100)
            run.now = run.free_at[7]

    found = generated(work)
    assert_only(found, "host_bound", 8000)
    assert found["host_bound"]["places"][0]["source"] == "train.py(9): preprocess"


def test_a_real_wait_for_preprocessing():
    found = findings(load_quietly(real_profiles("kineto/h100/facebook/trace.json.gz")))
    assert list(found) == ["host_bound", "unfused_attention", "misaligned_shapes"]
    assert found["host_bound"]["places"][0]["source"].endswith("preprocess")


def test_a_free_waits_only_while_the_device_works():
    def work(run, number):
        run.operator(device=10)
        run.spend(100)
        run.spend(9000, "cudaFree", "cuda_runtime")
        run.operator(device=3000)
        run.spend(3002, "cudaFree", "cuda_runtime")

    profile = Run().steps(work, STEPS).load()
    assert findings(profile)["host_bound"]["places"][0]["name"] == "cudaFree"
    assert profile.summary()["host"]["synchronisation_us"] == STEPS * 3002


def launch_and_wait(run, waits):
    for _ in range(10):
        run.operator(device=1000, host=300)
        if waits:
            run.synchronise("aten::nonzero")


def test_synchronisation():
    found = generated(lambda run, _: launch_and_wait(run, True))
    assert_only(found, "synchronisation", 10 * 302 - 50, "aten::nonzero")
    assert generated(lambda run, _: launch_and_wait(run, False)) == {}


@pytest.mark.parametrize(("in_a_row", "is_found"), [(200, True), (5, False)])
def test_tiny_kernels(in_a_row, is_found):
    def work(run, number):
        for _ in range(200 // in_a_row):
            run.operator(device=4000 * in_a_row // 200)
            for _ in range(in_a_row):
                run.operator("aten::add_", "elementwise", device=3, host=5)
        run.synchronise()

    if is_found:
        assert_only(generated(work), "tiny_kernels", 199 * 3, "aten::add_")
    else:
        assert generated(work) == {}


def communicate(run, overlaps):
    run.operator(device=5000)
    after = 0 if overlaps else run.free_at[7]
    run.operator("c10d::allreduce_", "ncclDevKernel_AllReduce", 3000, stream=9, after=after)
    run.synchronise()


def test_exposed_communication():
    found = generated(lambda run, _: communicate(run, False))
    assert_only(found, "exposed_communication", 3000, "ncclDevKernel_AllReduce")
    assert generated(lambda run, _: communicate(run, True)) == {}


@pytest.mark.parametrize(("duration", "is_found"), [(900, True), (20, False)])
def test_format_conversion_on_a_gpu(duration, is_found):
    def work(run, number):
        run.operator("aten::conv2d", "void cudnn::nchwToNhwcKernel<float>()", duration)
        healthy(run)

    if is_found:
        assert_only(generated(work), "format_conversion", 900, "aten::conv2d")
    else:
        assert generated(work) == {}


SOUND_KERNELS = [("MatMulV2", "AI_CORE", 6000, 92.5), ("Add", "AI_VECTOR_CORE", 1000, 0)]


@pytest.mark.parametrize(
    ("rule", "kernel", "saving"),
    [
        ("ai_cpu", ("IndexPut", "AI_CPU", 700, 0), 700),
        ("format_conversion", ("TransData", "AI_VECTOR_CORE", 500, 0), 500),
        ("low_cube_use", ("BatchMatMul", "AI_CORE", 2000, 20.0), 1500),
    ],
)
def test_ascend_rules(rule, kernel, saving):
    found = only(findings(ascend_kernels([*SOUND_KERNELS, kernel])).values())
    assert (found["rule"], found["saving_us"]) == (rule, saving)
    assert only(found["places"])["name"] == kernel[0]
    assert findings(ascend_kernels([*SOUND_KERNELS, ("Mul", "AI_CORE", kernel[2], 75)])) == {}


def test_findings_are_ranked_by_saving():
    def work(run, number):
        run.spend(2000, *STALLS["garbage_collection"])
        run.spend(4000, *STALLS["data_loading"])
        run.operator("aten::conv2d", "nchwToNhwcKernel", 3000)
        healthy(run)

    assert list(generated(work)) == ["data_loading", "format_conversion", "garbage_collection"]


# Real runs, on the CPU.


def compute():
    matrix = torch.ones(64, 64)
    until = time.perf_counter() + 0.004
    while time.perf_counter() < until:
        matrix @ matrix


class SlowData(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        time.sleep(0.004)
        return torch.ones(1)


def test_a_real_slow_dataset():
    batches = iter(torch.utils.data.DataLoader(SlowData()))
    found = recorded(lambda _: (next(batches), compute()))["data_loading"]
    assert found["saving_us"] >= STEPS * 4000
    assert "6 batches" in found["evidence"] and "no workers" in found["evidence"]
    assert "data_loading" not in recorded(lambda _: compute())


def test_real_collections():
    def collect(number):
        cycles = [[] for _ in range(30000)]
        gc.collect(0)
        del cycles

    gc.disable()
    try:
        assert "6 collections" in recorded(collect)["garbage_collection"]["evidence"]
        assert "garbage_collection" not in recorded(lambda _: compute())
    finally:
        gc.enable()


@pytest.mark.parametrize("most_kept", [100, 1])
def test_a_real_leak(most_kept):
    kept = []

    def work(number):
        kept.append(torch.ones(1 << 18).neg())
        del kept[:-most_kept]

    found = recorded(work, profile_memory=True, with_stack=True).get("memory_growth")
    if most_kept == 1:
        assert found is None
    else:
        assert "1.00 MiB a step" in found["evidence"]
        assert found["places"][0]["name"] == "aten::neg"
        assert "test_findings.py" in found["places"][0]["source"]


@pytest.mark.slow
@pytest.mark.parametrize("varies", [True, False])
def test_a_real_recompilation(varies):
    torch.compiler.reset()
    function = torch.compile(lambda x: x.sin() + 1, backend="eager", dynamic=False)
    found = recorded(lambda number: function(torch.ones(2 + number * varies)))
    assert ("recompilation" in found) == varies
    assert not varies or found["recompilation"]["places"][0]["name"].startswith("Torch-Compiled")


def test_the_2021_pair():
    folder = real_profiles("kineto/format-2021")
    before, after = (load_quietly(folder / f"num_workers_{count}.json.gz") for count in (0, 4))
    assert next(iter(findings(before))) == "data_loading"
    assert "data_loading" not in findings(after)
    diff = before.diff(after)
    parts = [each for each in diff["measures"] if each["name"].startswith("host_")]
    largest = min(parts, key=lambda each: each["change_us"])
    assert (largest["name"], largest["verdict"]) == ("host_data_loading", "changed")
    assert diff["operators"][0]["name"] == LOADER
    assert "No longer found: Bound by data loading" in str(diff)


def test_a_long_start_up_hides_no_finding():
    events = [event("cpu_op", "aten::empty", 0, 1)]
    events += [event("cpu_op", "aten::mm", start, 100) for start in (8_000_000, 9_000_000)]
    events += [event("user_annotation", "enumerate(DataLoader)#_Iter.__next__", 8_100_000, 200_000)]
    findings = opscope.load(write_trace(events)).summary()["findings"]
    assert "data_loading" in [each["rule"] for each in findings]


def test_launching_is_put_down_to_source_lines():
    def work(run, number):
        with run.range("model.py(3): forward", "python_function"):
            run.spend(1)
            for _ in range(50):
                run.operator("aten::add", "elementwise", device=20, host=60)
            run.spend(1)

    place = generated(work)["launch_bound"]["places"][0]
    assert (place["name"], place["source"]) == ("aten::add", "model.py(3): forward")


@pytest.mark.parametrize(
    ("alone", "share", "remedy"), [(2, "20.0%", "more"), (8, "80.0%", "workers")]
)
def test_the_remedy_is_for_the_loader_that_costs_most(alone, share, remedy):
    def work(run, number):
        run.spend(1000 * alone, LOADER)
        run.spend(1000 * (10 - alone), LOADER.replace("SingleProcess", "MultiProcessing"))
        healthy(run)

    found = generated(work)["data_loading"]
    assert f"A DataLoader without workers caused {share} of the wait" in found["evidence"]
    assert found["remedy"].startswith(f"Give the DataLoader {remedy}")


def test_a_finding_without_a_saving_is_not_denied_by_predict():
    def work(run, number):
        run.allocate(1 << 20, (number + 1) << 20)
        healthy(run)

    grows, sound = (
        cli("predict", Run().steps(each).save(), "--without", "memory_growth").stdout
        for each in (work, healthy)
    )
    assert "there is none" in sound and "there is none" not in grows


def test_a_pause_at_one_place_in_most_steps_is_slow_code():
    def work(run, number):
        run.spend(5000, "aten::mm", "cpu_op")
        run.spend(3000, "logging")
        run.spend(2000, "aten::add", "cpu_op")

    found = generated(work)["slow_code"]
    assert found["saving_us"] == 6 * 3000 and found["places"][0]["name"] == "logging"
    assert "came before aten::add" in found["evidence"] and "--stack" in found["remedy"]


@pytest.mark.parametrize("cause", ["anywhere", "another thread", "a loader"])
def test_other_pauses_are_no_slow_code(cause):
    def work(run, number):
        for place in range(6):
            run.spend(1000, "aten::add", "cpu_op")
            if place != (number % 5 if cause == "anywhere" else 2):
                continue
            if cause == "another thread":
                run.add("cpu_op", "aten::mm", run.now + 10, run.now + 3000, tid=2)
            run.spend(8000, LOADER if cause == "a loader" else None)

    assert "slow_code" not in generated(work)


def test_pageable_uploads_and_blocking_downloads():
    def job(name):
        def work(run, number):
            run.blocking_copy(name, 4000, 40_000_000)
            run.operator(device=6000)

        return generated(work)

    uploads, downloads = job(UPLOAD), job(DOWNLOAD)
    assert "blocking_downloads" not in uploads and "10.0 GB/s" in uploads["copy_bound"]["evidence"]
    savings = uploads["copy_bound"], uploads["pageable_memory"], downloads["blocking_downloads"]
    assert [each["saving_us"] / STEPS for each in savings] == pytest.approx(
        [4000, 2000, 4000], abs=30
    )
    assert f"{STEPS} pageable transfers took" in uploads["pageable_memory"]["evidence"]
    assert "Upload" in uploads["copy_bound"]["remedy"]
    assert "Download" in downloads["copy_bound"]["remedy"]


def test_only_a_convolution_gets_advice_on_convolutions():
    def remedy(operator):
        def work(run, number):
            run.operator("aten::contiguous", "nchwToNhwcKernel", 900)
            run.operator(operator, device=5000)

        return generated(work)["format_conversion"]["remedy"]

    assert "channels_last" in remedy("aten::cudnn_convolution")
    assert "channels_last" not in remedy("aten::mm")


def test_a_collective_that_is_slower_than_a_larger_one_has_waited():
    def job(operation):
        def work(run, number):
            for size, device in (1000, 5000), (1_000_000, 500):
                run.operator(f"nccl:{operation}", "ncclKernel_Generic", device, shapes=[[size]])
            run.synchronise()

        return generated(work)

    assert job("all_reduce")["waiting_for_peers"]["saving_us"] == pytest.approx(STEPS * 4500, abs=5)
    assert "waiting_for_peers" not in job("all_to_all")  # the other ranks may have had more


def test_a_remedy_fits_the_calls_of_the_runtime_that_took_the_time():
    def job(wait):
        def work(run, number):
            run.operator(device=3000)
            with run.range("aten::conv2d"):
                wait(run)
            run.spend(1000)

        return generated(work)

    loading = job(lambda run: run.spend(20_000, "cuModuleLoadData", "cuda_driver"))["host_bound"]
    assert "17.0 ms a step of that time inside cuModuleLoadData" in loading["evidence"]
    assert "first use" in loading["remedy"]
    assert "first use" not in job(lambda run: run.spend(20_000))["host_bound"]["remedy"]
    freeing = job(lambda run: run.spend(3010, "cudaFree", "cuda_runtime"))["synchronisation"]
    assert "empty_cache()" in freeing["remedy"]
    assert "empty_cache()" not in job(Run.synchronise)["synchronisation"]["remedy"]


def test_a_wait_for_work_from_before_the_steps_is_called_that():
    run = Run()
    run.free_at[7] = START + 50_000
    run.add("kernel", "gemm", START, START + 50_000, 0, 7, device=0, stream=7, correlation=0)
    run.steps(lambda run, _: (run.synchronise(), run.spend(900), run.operator()), 1)
    evidence = findings(run.load())["synchronisation"]["evidence"]
    assert "50.0 ms was for work from before the steps" in evidence


def test_ascends_waits_are_told_from_transit():
    found = findings(load_quietly(real_profiles("ascend/text-level1/rank0_ascend_pt")))
    assert "102 ms of that was waiting" in found["waiting_for_peers"]["evidence"]
    assert "exposed_communication" not in found


def test_a_blocking_operator_is_a_synchronisation_without_its_call():
    def advice(name):
        summary = load_quietly(real_profiles(f"ascend/{name}/rank0_ascend_pt")).summary()
        return only(f for f in summary["findings"] if f["rule"] == "synchronisation")

    without, with_calls = advice("text-level0"), advice("text-level1")
    assert without["saving_us"] == pytest.approx(with_calls["saving_us"], rel=0.05)
    assert [place["name"] for place in without["places"]] == ["aten::to", "aten::item"]
