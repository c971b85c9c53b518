"""Events make their attributes when they are read, and behave as if they had always had them."""

import copy
import gc
import pickle
import tracemalloc
import weakref

import pytest

import opscope
from kineto_events import JOB, event, write_trace
from support import only

LINKS = {"cpu_parent", "cpu_children", "launched_by"}


@pytest.fixture
def events():
    return opscope.load(write_trace(JOB)).events()


def named(events, name):
    return only([each for each in events if each.name == name])


def details(each, without=()):
    return {key: value for key, value in vars(each).items() if key not in {*LINKS, *without}}


def test_reading_the_names_makes_no_details():
    shapes = ({"Input Dims": [[at, 3]], "Input type": ["float"], "mine": at} for at in range(5000))
    rows = [event("cpu_op", "aten::neg", 10 * at, 5, **args) for at, args in enumerate(shapes)]
    profile = opscope.load(write_trace(rows))
    tracemalloc.start()
    try:
        assert {each.name for each in profile.events()} == {"aten::neg"}
        assert tracemalloc.get_traced_memory()[1] < 200 * len(rows)
    finally:
        tracemalloc.stop()


def test_an_event_outlives_its_list_and_its_profile_and_is_then_freed():
    mm = named(opscope.load(write_trace(JOB)).events(), "aten::mm")
    gc.collect()
    assert (mm.input_shapes, mm.args) == ([[2, 3], [3, 4]], {"mine": {"a": [1, "é"]}})
    assert [kernel.name for kernel in mm.kernels] == ["void at::gemm<float>(int)"]
    assert mm.cpu_parent.cpu_parent.trace_name == "ProfilerStep#1"
    parent = weakref.ref(mm.cpu_parent)
    del mm
    gc.collect()
    assert parent() is None


def test_links_lead_to_the_objects_of_the_list(events):
    mm, copying = named(events, "aten::mm"), named(events, "aten::copy_")
    assert mm.cpu_parent is named(events, "aten::linear")
    assert only(mm.cpu_parent.cpu_children) is mm
    gemm = named(events, "void at::gemm<float>(int)")
    assert (gemm.launched_by, gemm.cpu_parent, mm.launched_by) == (mm, None, None)
    calls = [child.name for child in copying.cpu_children]
    assert calls == ["cudaMemcpyAsync", "cudaMemsetAsync", "cudaLaunchKernel"]
    assert [kernel.duration for kernel in copying.kernels] == [5, 1, 10]


def test_what_is_assigned_or_edited_stays(events):
    mm = named(events, "aten::mm")
    mm.name, mm.cpu_parent, mm.note = "renamed", None, 1
    mm.cpu_time_total += 1
    mm.kernels.clear()
    mm.cpu_children.append(mm)
    mm.input_shapes.append([])
    vars(mm)["step"] = 7
    assert (mm.key, mm.cpu_parent, mm.note, mm.cpu_time, mm.step) == ("renamed", None, 1, 21, 7)
    assert (mm.kernels, mm.cpu_children[-1], len(mm.input_shapes)) == ([], mm, 3)
    assert "renamed" in events.table()


@pytest.mark.parametrize("protocol", [None, 2, pickle.HIGHEST_PROTOCOL])
def test_copies_and_pickles_have_every_detail(events, protocol):
    events[0].note = "mine"
    if protocol is None:
        copies = copy.deepcopy(events)
    else:
        copies = pickle.loads(pickle.dumps(events, protocol))
    assert list(map(details, copies)) == list(map(details, events))
    assert (copies[0].note, copies.table()) == ("mine", events.table())
    assert named(copies, "aten::mm").cpu_parent is named(copies, "aten::linear")


def test_a_shallow_copy_shares_the_links_and_not_the_assignments(events):
    mm = named(events, "aten::mm")
    other = copy.copy(mm)
    other.name = "other"
    assert (other.cpu_parent, other.input_shapes) == (mm.cpu_parent, [[2, 3], [3, 4]])
    assert mm.name == "aten::mm"


def test_sorting_slicing_and_exporting_keep_the_details():
    stated = {"Call stack": "a.py(1): f;b.py(2): g", "Module Hierarchy": "Net.0"}
    stated |= {"Sequence number": 4, "Fwd thread id": 1, "Input Dims": [[[2], [3]], [], []]}
    stated |= {"Input type": ["TensorList", "Scalar", "ScalarList"]}
    stated |= {"Concrete Inputs": ["", "True", "[1, 2]"]}
    path = write_trace([*JOB, event("cpu_op", "aten::cat", 1160, 5, **stated)])
    expected = {each.id: details(each) for each in opscope.load(path).events()}
    events = opscope.load(path).events()
    assert isinstance(events, list)
    events.sort(key=lambda each: each.name, reverse=True)
    assert all(details(each) == expected[each.id] for each in events[::2])

    events.remove(named(events, "aten::linear"))  # so it is no longer the whole profile
    events.export_chrome_trace("sorted.json")
    again = opscope.load("sorted.json").events()
    # The list has no Python calls and no allocations, and its trace numbers the operators.
    others = ["id", "_arguments", *(key for key in vars(events[0]) if "memory" in key)]
    for name in ["aten::cat", "record_param_comms", "aten::copy_", "fill"]:
        assert details(named(again, name), others) == details(named(events, name), others)
    mm, gemm = named(again, "aten::mm"), named(again, "void at::gemm<float>(int)")
    assert (mm.input_shapes, mm.args["mine"]) == ([[2, 3], [3, 4]], {"a": [1, "é"]})
    assert (gemm.launched_by, gemm.args["grid"]) == (mm, [2, 3, 1])
