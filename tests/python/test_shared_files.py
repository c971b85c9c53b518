"""What people pass on carries no exception's text, and no formula."""

import csv
import json
from pathlib import Path

import pytest

import opscope
from kineto_events import JOB, event, write_trace
from support import cli, load_quietly, negate, only

SECRET = "hunter2"


def write_all_forms(source):
    for name in ("a.json", "a.pftrace", "a.folded"):
        cli("export", source, "-o", f"shared/{name}")
    cli("export", source, "-o", "shared/part.json", "--max-size", "1M")
    cli("report", source, "-o", "shared/a.html", "--before", source)
    cli("analyse", source, "-o", "shared/tables")
    files = [path for path in Path("shared").rglob("*") if path.is_file()]
    return [path.name for path in files if SECRET.encode() in path.read_bytes()]


@pytest.mark.filterwarnings("ignore:.*raised KeyError")
def test_only_the_type_of_the_jobs_exception_leaves_the_capture():
    with pytest.raises(KeyError), opscope.flight_recorder("f", ring_bytes=1 << 20) as recorder:
        negate()
        raise KeyError(f'password: "{SECRET}"')
    saved = only(recorder.saves)
    assert write_all_forms(saved) == []
    facts = load_quietly(saved).metadata["flight_recorder"]
    assert SECRET in facts["exception"]
    shared = load_quietly("shared/a.json").metadata["flight_recorder"]
    assert shared == facts | {"exception": "KeyError"}


def test_a_recorded_problem_loses_the_exception_that_it_quotes():
    lost = "device activity is missing, as the kineto collector did not stop: "
    sentences = [f"{lost}Preempted: token {SECRET}", f"{lost}it is stuck: raise the limit"]
    source = write_trace(JOB, opscope={"health": {"device_problems": 2}, "warnings": sentences})
    assert write_all_forms(source) == []
    assert SECRET in cli("summary", source).stdout
    shared = json.loads(Path("shared/a.json").read_text())["opscope"]["warnings"]
    assert shared == [f"{lost}Preempted", sentences[1]]


FORMULAS = ["=1+1", "+A1", "-A1", "@A1", " =A1", "\t=A1", "\r=A1", "\n@A1", "\tA1", '=A1,"x"']
FORMULAS += ["\uff1dA1", "'=A1", "a;=A1", "a\t=A1"]


def assert_no_formula(folder):
    for path in Path(folder).glob("*.csv"):
        text = path.read_bytes().decode()
        assert ",a;=" not in text and "\na;=" not in text and "\na\t=" not in text
        with open(path, newline="", encoding="utf-8") as file:
            for cell in (cell for row in csv.reader(file) for cell in row):
                runs = cell.lstrip().startswith(tuple("=+-@\uff1d")) or cell[:1] in ("\t", "\r")
                assert not runs or float(cell) < 0, (path, cell)


def test_no_name_runs_as_a_formula_and_each_is_read_back():
    events = [event("cpu_op", name, 2000 + 10 * at, 5) for at, name in enumerate(FORMULAS)]
    profile = load_quietly(write_trace(events))
    profile.export_tables("out")
    assert_no_formula("out")
    assert list(profile.tables["operator_details"]["Name"]) == FORMULAS


def test_nor_does_a_cell_or_a_header_of_a_vendors_table():
    Path("results").mkdir()
    headers = ["Name", "Type", "Accelerator Core", "Start Time(us)", "Duration(us)", "\t=A1"]
    rows = [[name, name, "AI_CORE", f"{10 + at}\t", 1, name] for at, name in enumerate(FORMULAS)]
    for name in ("kernel_details", "l2_cache"):
        with open(f"results/{name}.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([headers, *rows])
    cli("analyse", "results", "-o", "once")
    cli("analyse", "once", "-o", "twice")
    assert_no_formula("once")
    assert Path("once/l2_cache.csv").read_bytes() == Path("twice/l2_cache.csv").read_bytes()
