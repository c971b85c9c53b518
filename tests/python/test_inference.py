"""The iterations of vLLM, SGLang and generate()."""

import pytest
import torch

import opscope
from runs import Run
from support import cli, only, real_profiles, write_script
from test_steps import profile_of, rows

STEPS = "SELECT kind, batch_size, tokens FROM steps"


def serve(*iterations, gap=200):
    """Each iteration is the name of the engine's range, and its time on the device."""
    run = Run()
    for name, device in iterations:
        with run.region(name):
            run.operator("aten::linear", device=device)
        run.operator("aten::argmax", "sample", device=10)
        run.synchronise()
        run.spend(gap)
    return run


def decode(batch, time):
    return f"step[DECODE bs={batch}]", time


def prefill(tokens, time):
    return f"step[EXTEND bs=1 toks={tokens}]", time


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("execute_context_2(900)_generation_0(0)", ("prefill", 2, 900)),
        ("execute_context_0(0)_generation_7(7)", ("decode", 7, 7)),
        (
            "execute_53_context_1(sq50sk50sqsq9sqsk9)_generation_3(sq3sk8sqsq3sqsk8)",
            ("mixed", 4, 53),
        ),
        ("execute_new_2_cached_0", ("prefill", 2, None)),
        ("execute_new_0_cached_5", (None, 5, None)),
        ("step[EXTEND bs=15 toks=15360]", ("prefill", 15, 15360)),
        ("step[DECODE bs=4]", ("decode", 4, 4)),
        ("step[TARGET_VERIFY bs=4]", ("decode", 4, None)),
        ("step[VERIFY bs=4 g_sq=16 g_sqsq=64 g_sqsk=800 g_sk=200 forward_id=7]", ("decode", 4, 16)),
        ("step[MIXED bs=9]", ("mixed", 9, None)),
        ("step[MIXED bs=3 c=1 g=2 c_sq=50 c_sk=50 c_sqsq=9 g_sq=2 g_sk=8]", ("mixed", 3, 52)),
    ],
)
def test_the_engines_marks(name, expected):
    assert rows(serve((name, 1000), (name, 1000)).load(), STEPS) == [expected] * 2


def test_marked_steps_get_the_kind_of_their_iteration():
    def work(run, number):
        with run.region((decode(3, 0) if number else prefill(40, 0))[0]):
            run.operator()

    assert rows(Run().steps(work, 2).load(), STEPS) == [("prefill", 1, 40), ("decode", 3, 3)]


def test_prefill_and_decode_are_apart():
    iterations = [prefill(500, 50_000), *[decode(2, 1000)] * 9, decode(2, 1400)]
    summary = serve(*iterations, *[decode(8, 2000)] * 4).load().summary()
    groups = {(row["kind"], row["batch_size"]): row for row in summary["iterations"]}
    assert [(*key, row["count"], row["tokens"]) for key, row in groups.items()] == [
        ("prefill", None, 1, 500),
        ("prefill", 1, 1, 500),
        ("decode", None, 14, 52),
        ("decode", 2, 10, 20),
        ("decode", 8, 4, 32),
    ]
    small = groups["decode", 2]
    assert small["p99_us"] - small["median_us"] == 400 and small["p90_us"] == small["median_us"]
    assert small["median_us"] == pytest.approx(1232) and small["host_gap_us"] == 220
    assert small["per_token_us"] == pytest.approx(1272 / 2)
    assert summary["step_time"]["warm_up_steps"] == summary["step_time"]["outliers"] == []


def test_a_wait_for_requests_is_in_no_iteration():
    summary = serve(*[decode(1, 1000)] * 3, gap=500_000).load().summary()
    assert summary["iterations"][0]["p99_us"] < 1100


@pytest.mark.parametrize("folder", ["graph-piecewise", "sglang-prefill"])
def test_the_first_iteration_does_not_hold_the_devices_earlier_work(folder):
    path = only(real_profiles(f"kineto/{folder}").glob("*.json.gz"))
    summary = opscope.load(path).summary()
    iteration = summary["iterations"][0]
    assert iteration["median_us"] == pytest.approx(iteration["device_us"], rel=0.01)


def test_another_mix_of_iterations_is_no_change():
    def mix(prefills, time=1000):
        return serve(*[prefill(500, 9000)] * prefills, *[decode(4, time)] * 20).save()

    cli("diff", mix(2), mix(15), "--fail-above", 5)
    slower = cli("diff", mix(15), mix(2, 1500), "--fail-above", 5, status=1).stdout
    assert "+500 us" in only(line for line in slower.splitlines() if "decode, batch 4" in line)


def savings(run):
    summary = run.load().summary()
    return {finding["rule"]: finding["saving_us"] for finding in summary["findings"]}


def test_a_device_that_waits_between_iterations():
    slow, quick = (serve(*[decode(4, 5000)] * 10, gap=gap) for gap in (1500, 10))
    assert savings(slow)["between_iterations"] == pytest.approx(9 * 1500, rel=0.05)
    assert "between_iterations" not in savings(quick)


@pytest.mark.parametrize(("rule", "unit"), [("host_bound", 1000), ("launch_bound", 100)])
def test_idle_time_between_iterations_counts_once(rule, unit):
    run = Run()
    for number in range(10):
        if number:
            run.spend(8 * unit, "aten::sort", "cpu_op")
        with run.region("step[DECODE bs=4]"):
            run.spend(3 * unit, "aten::index", "cpu_op")
            run.operator("aten::linear", device=10)
            run.spend(unit, "aten::index", "cpu_op")
    found = {finding["rule"]: finding for finding in run.load().summary()["findings"]}
    between, within = found["between_iterations"], found[rule]
    assert between["saving_us"] == pytest.approx(9 * 8 * unit, abs=400)
    assert within["saving_us"] == pytest.approx((10 * 3 + 9) * unit, abs=400)
    assert "in 9 gaps" in between["evidence"]
    assert only(between["places"])["name"] == "aten::sort"
    assert "aten::sort" not in [place["name"] for place in within["places"]]


def test_prefill_that_stalls_decoding():
    def with_prompt(batch_after):
        after = [decode(batch_after, 1000)] * 5
        return savings(serve(*[decode(4, 1000)] * 5, prefill(900, 30_000), *after))

    assert with_prompt(5)["prefill_stalls_decode"] == pytest.approx(30_000, rel=0.05)
    assert "prefill_stalls_decode" not in with_prompt(1)  # the earlier requests had finished


def test_prefill_stalls_a_server_that_never_only_decodes():
    def with_long_prompt(time):
        short = [("execute_context_1(2)_generation_30(30)", 1000)] * 5
        return savings(serve(*short, ("execute_context_9(8155)_generation_37(37)", time), *short))

    assert with_long_prompt(30_000)["prefill_stalls_decode"] == pytest.approx(29_000, rel=0.05)
    assert "prefill_stalls_decode" not in with_long_prompt(1500)


@pytest.mark.parametrize("record_shapes", [False, True])
def test_a_loop_that_generates_tokens(record_shapes):
    embed, head = torch.nn.Embedding(20, 8), torch.nn.Linear(8, 20)

    @torch.no_grad()
    def generate():
        for batch, length, count in (2, 6, 4), (3, 5, 3):
            made = fed = torch.randint(20, (batch, length))
            for _ in range(count):
                fed = head(embed(fed))[:, -1:].argmax(-1)
                made = torch.cat([made, fed], 1)

    expected = [("prefill", 2, 12), *[("decode", 2, 2)] * 3, ("prefill", 3, 15)]
    expected += [("decode", 3, 3)] * 2
    if not record_shapes:
        expected = [(kind, None, None) for kind, _, _ in expected]
    assert rows(profile_of(generate, record_shapes=record_shapes), STEPS) == expected


@pytest.mark.slow
def test_the_steps_of_generate_are_the_tokens_that_it_made():
    pytest.importorskip("transformers")
    script = write_script("""
        import torch, transformers as t
        sizes = {"vocab_size": 99, "num_hidden_layers": 2, "num_attention_heads": 2}
        llama = t.LlamaForCausalLM(t.LlamaConfig(hidden_size=16, intermediate_size=32, **sizes))
        t5 = t.T5ForConditionalGeneration(
            t.T5Config(vocab_size=99, d_model=16, d_ff=32, num_layers=2, decoder_start_token_id=0))
        for model, new, beams in (llama, 7, 1), (llama, 4, 3), (t5, 3, 1):
            made = model.eval().generate(torch.randint(3, 99, (2, 11)), max_new_tokens=new,
                                         min_new_tokens=new, num_beams=beams, pad_token_id=0)
            print("made", made.shape[1] - (1 if model is t5 else 11))
    """)
    lines = cli("run", "-o", "out", script).stdout.splitlines()
    made = [int(line.split()[1]) for line in lines if line.startswith("made ")]
    expected = []
    for count, batch in zip(made, (2, 6, 2), strict=True):
        expected += [("prefill", batch, batch * 11), *[("decode", batch, batch)] * (count - 1)]
    assert rows(opscope.load("out"), STEPS) == expected
