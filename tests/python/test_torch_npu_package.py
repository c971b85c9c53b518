"""Our interface, and our calls into torch_npu, against the Python source of the real package."""

import ast
import importlib
import inspect
import itertools
import re
import sys
import types
import warnings

import ascend_peers
import opscope
from opscope import npu
from opscope._record.ascend_config import values_of
from simulation import in_fork
from support import ROOT

PACKAGE = ascend_peers.FOLDER / "torch_npu"


def nodes(path, kind):
    return [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kind)]


def definition(file, *names):
    body = ast.parse((PACKAGE / file).read_text()).body
    for name in names:
        node = next(node for node in body if getattr(node, "name", None) == name)
        body = node.body
    return node


def arguments_of(function):
    return [each.arg for each in [*function.args.args, *function.args.kwonlyargs]]


def assert_takes_the_same(ours, theirs):
    wanted = [name for name in arguments_of(theirs) if name not in ("self", "cls")]
    taken = [name for name in inspect.signature(ours).parameters if name != "self"]
    positional = len(wanted) - len(theirs.args.kwonlyargs)
    assert taken[:positional] == wanted[:positional]
    assert set(wanted) <= set(taken)


def test_every_public_name_and_argument():
    exported = ast.literal_eval(nodes(PACKAGE / "profiler/__init__.py", ast.Assign)[0].value)
    assert set(exported) <= set(npu.__all__)
    for name in ("tensorboard_trace_handler", "analyse"):
        assert_takes_the_same(getattr(npu, name), definition("profiler/profiler.py", name))
    for file, name, ours in [
        ("profiler/profiler.py", "profile", npu.profile),
        ("profiler/profiler.py", "_KinetoProfile", npu._KinetoProfile),
        ("profiler/scheduler.py", "Schedule", npu.schedule),
        ("profiler/experimental_config.py", "_ExperimentalConfig", npu._ExperimentalConfig),
        ("npu/mstx.py", "mstx", opscope.mstx.mstx),
        ("npu/mstx.py", "annotate", opscope.mstx.annotate),
    ]:
        for method in definition(file, name).body:
            if isinstance(method, ast.FunctionDef) and (
                method.name == "__init__" or not method.name.startswith("_")
            ):
                found = getattr(ours, method.name)
                if not isinstance(found, property):
                    assert_takes_the_same(found, method)


def calls_in(path, prefix=""):
    """The name of each private function that it calls, with its number of arguments."""
    calls = (node for node in nodes(path, ast.Call) if ast.unparse(node.func).startswith(prefix))
    return {(ast.unparse(call.func).rpartition(".")[2], len(call.args)) for call in calls}


def test_we_call_the_bindings_as_torch_npu_does():
    collector = ROOT / "python/opscope/_record/collectors/ascend.py"
    ours = calls_in(collector, ("self._bindings.", "bindings.", "interface.", "flops."))
    theirs = calls_in(PACKAGE / "profiler/profiler_interface.py")
    theirs |= calls_in(PACKAGE / "profiler/profiler.py")
    ours |= {(name, 0) for name in re.findall(r"(?:interface|flops)\.(\w+)", collector.read_text())}
    assert len(ours) > 10
    assert ours <= theirs
    followed = {"_init_profiler", "_start_profiler", "_finalize_profiler"}  # by foreign.py
    assert followed <= {name for name, _ in calls_in(PACKAGE / "profiler/profiler_interface.py")}


def load_real(name):
    """Call it in a process of its own."""
    ascend_peers.load_analyser()
    sys.modules["torch_npu"]._C = sys.modules["torch_npu._C"]
    bindings = sys.modules["torch_npu._C"]._profiler = sys.modules["torch_npu._C._profiler"]
    bindings._ExperimentalConfig = types.SimpleNamespace
    return importlib.import_module(f"torch_npu.profiler.{name}")


def test_schedules_agree():
    def compare():
        theirs = load_real("scheduler").Schedule
        warnings.simplefilter("ignore")
        for given in itertools.product([0, 2, -1], [1, 3, 0], [0, 1, "x"], [0, 2], [0, 3], [0, 1]):
            mine, real = npu.schedule(*given), theirs(*given)
            assert vars(mine) == vars(real)
            assert [mine(step) for step in range(20)] == [real(step) for step in range(20)]

    in_fork(compare)


def test_configs_agree():
    choices = {
        "profiler_level": values_of(npu.ProfilerLevel),
        "aic_metrics": [npu.AiCMetrics.Memory, npu.AiCMetrics.AiCoreNone, "wrong"],
        "l2_cache": [True, 1],
        "msprof_tx": [True],
        "mstx": [True, None],
        "data_simplification": [None, False, "no"],
        "record_op_args": [True],
        "op_attr": [True],
        "gc_detect_threshold": [0, 1.5, -1, "x"],
        "export_type": ["db", ["db", "db"], [], ["csv"], 3, None],
        "host_sys": [["cpu"], ["gpu"], "cpu"],
        "mstx_domain_include": [["a"], "a", [1]],
        "mstx_domain_exclude": [["b"]],
        "sys_io": [True],
        "sys_interconnection": [True],
    }

    def compare():
        theirs = load_real("experimental_config")
        for name in ("ProfilerLevel", "AiCMetrics", "ExportType", "HostSystem"):
            real = {k: v for k, v in vars(getattr(theirs, name)).items() if k[0] != "_"}
            assert real == {k: v for k, v in vars(getattr(npu, name)).items() if k[0] != "_"}
        for name in ("profiler_level", "ai_core_metrics", "export_type"):
            assert getattr(npu, f"supported_{name}")() == getattr(theirs, f"supported_{name}")()
        warnings.simplefilter("ignore")
        settings = [{name: value} for name, values in choices.items() for value in values]
        for first, second in itertools.combinations_with_replacement(settings, 2):
            for given in (first | second, {"mstx": True} | first | second):
                real = vars(theirs._ExperimentalConfig(**given))
                assert list(vars(npu._ExperimentalConfig(**given)).items()) == list(real.items()), (
                    given
                )

    in_fork(compare)
