"""The extension's events and text tables, for lists that a caller has edited."""

import gc
import sys

import pytest
import torch

import opscope
from support import only


def event(key, **attributes):
    made = opscope.FunctionEvent()
    vars(made).update(attributes, key=key)
    return made


def test_a_table_counts_letters_and_hides_control_characters():
    events = [event("é😀\x1b\ud800" * 5, stack=["a/long/path.py(1): f", "g"]), event("short")]
    text = opscope.EventList(events).table(max_name_column_width=9, max_src_column_width=15)
    *lines, total, _ = text.split("\n")
    assert {len(line) for line in lines} == {9 + 6 * 12 + 15 + 8 * 2}
    assert lines[3].startswith("é😀?\ud800é😀...")
    sources = [line[-17:].rstrip() for line in lines[3:-1]]
    assert sources == ["...ath.py(1): f", "g", "", "", ""]
    assert total == "Self CPU time total: 0.000us"


def test_units_follow_the_values():
    events = [
        event("a", cpu_memory_usage=-1536, flops=2500, self_cpu_time_total=2e6),
        event("b", cpu_memory_usage=3 << 30, flops=0, self_cpu_time_total=999),
        event("c", cpu_memory_usage=1023, self_cpu_time_total=1000),
    ]
    lines = opscope.EventList(events, profile_memory=True, with_flops=True).table().splitlines()
    assert lines[1].split()[-1] == "KFLOPs"
    cells = [[words[2], *words[6:8], words[-1]] for words in map(str.split, lines[3:6])]
    assert cells == [
        ["2.000s", "-1.50", "KB", "2.500"],
        ["999.000us", "3.00", "GB", "--"],
        ["1.000ms", "1023", "B", "unknown"],
    ]


@pytest.mark.parametrize(
    "name",
    ["use_device", "stack", "flops", "cpu_memory_usage", "self_cpu_time_total", "device_type"],
)
def test_an_attribute_of_the_wrong_type_raises(name):
    broken = event("a", self_device_time_total=1, **{name: object()})
    with pytest.raises((TypeError, AttributeError)):
        opscope.EventList([broken, event("b")], profile_memory=True, with_flops=True).table()


def test_results_leave_no_objects_behind():
    with opscope.profile(record_shapes=True, with_stack=True, profile_memory=True) as profiler:
        for _ in range(20):
            torch.cat([torch.ones(2, 3), torch.ones(1, 3)]).view(9, 1)

    def blocks_after_use():
        for _ in range(20):
            profile = opscope.load(profiler.capture_path)
            profile.events().table(), profile.key_averages(True, 2).table(), profile.memory_peak()
        gc.collect()
        sys._clear_type_cache()
        return sys.getallocatedblocks()

    before = blocks_after_use()
    assert blocks_after_use() - before < 20
    join = only(
        {repr(e.structured_input_shapes) for e in profiler.events() if e.key == "aten::cat"}
    )
    assert join == "[[[2, 3], [1, 3]], []]"
