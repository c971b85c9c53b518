"""Results of a light flight recorder say which steps have no operators."""

import json
from pathlib import Path

import opscope
from support import cli, load_quietly, negate, read_json

SAID = "light mode recorded operators in only one step of 4"


def save(folder, steps=12, first=0, **options):
    recorder = opscope.flight_recorder(folder, slow_floor=1e9, operators_every=4, **options)
    recorder.step_num = first
    with recorder:
        for _ in range(steps):
            negate(50)
            recorder.step()
        negate(50)
        return recorder.dump()


def test_every_result_says_so():
    saved = save("out", light=True)
    profile = load_quietly(saved)
    assert SAID in profile.key_averages().table()
    assert "operators not recorded" in cli("summary", saved).stdout
    cli("report", saved, "-o", "report.html")
    cli("export", saved, "-o", "trace.json")
    assert any(SAID in each for each in read_json("trace.json")["opscope"]["warnings"])
    assert Path("report.html").exists()
    for summary in profile.summary(), load_quietly("trace.json").summary():
        assert sum(SAID in each for each in summary["warnings"]) == 1
        for step in summary["steps"]:
            is_full = step["step"] % 4 == 0
            assert (step["outside_operators_us"] > 0) == is_full
            assert (step["operators_not_recorded_us"] > 0) != is_full
        assert summary["critical_path"]["step"] % 4 == 0


def test_light_steps_alone_give_no_path():
    summary = load_quietly(save("out", steps=2, first=1, light=True)).summary()
    assert (summary["host"]["outside_operators_us"], summary["critical_path"]) == (0, None)


def test_a_diff_counts_operators_by_the_full_steps():
    paths = save("light", light=True), save("full")
    diff = json.loads(cli("diff", *paths, "--json", "--rows", "100").stdout)
    row = next(row for row in diff["operators"] if row["name"] == "aten::neg")
    assert row["before_count"] == row["after_count"] == 50


def test_top_says_so_and_a_profile_inside_is_not_light():
    with opscope.flight_recorder("out", light=True) as recorder:
        recorder.step()
        assert "light mode" in cli("top", "out", "--once").stdout
        with opscope.profile() as profiler:
            negate()
    assert "light" not in profiler.key_averages().table()
    assert not load_quietly(save("full")).summary()["host"]["operators_not_recorded_us"]
