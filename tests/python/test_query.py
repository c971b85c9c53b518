"""SQL on the tables: what it gives, what it refuses, and the exported database."""

import contextlib
import csv
import io
import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import opscope
from kineto_events import BASE_NS, JOB, event, kernel, launch, step, write_trace
from manual_inputs import MAKERS
from support import PROGRAM, ROOT, cli, fingerprint, load_quietly, real_profiles, record, run

FIXED = {
    "operators": "id parent_id name kind pid tid start_ns duration_ns self_ns device_ns step phase "
    "module module_class source shapes dtypes flops bytes",
    "kernels": "id name kind class device stream start_ns duration_ns step phase replayed "
    "operator_id operator module module_class source shapes",
    "steps": "step kind batch_size tokens start_ns duration_ns",
    "collectives": "operation group group_size bytes duration_ns algorithm_bytes_per_s "
    "bus_bytes_per_s",
    "roofline": "operator shapes dtypes count flops bytes device_ns bound efficiency saving_ns",
}
ENDLESS = "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n"


@pytest.fixture
def job():
    return opscope.load(write_trace(JOB))


def rows(source, sql):
    return list(source.query(sql))


def listing():
    return json.loads(cli("query", "--json").stdout)


def table_names():
    return sorted({column["table"] for column in listing()})


def write_ranks(count=3, folder="ranks"):
    """Each has the same correlation ids, and one operator more than the last."""
    for rank in range(count):
        events = [step(1, 0, 1000)]
        for at in range(rank + 1):
            events += [event("cpu_op", f"op{rank}", 10 + 20 * at, 10), launch(12 + 20 * at, at + 1)]
            events += [kernel(f"kernel{rank}", 100 + 20 * at, 10, at + 1)]
        write_trace(
            events,
            f"{folder}/{count - rank}.json",
            distributedInfo={"rank": rank, "world_size": count},
        )
    return folder


def test_kernels(job):
    columns = "kind, class, stream, start_ns, duration_ns, step, operator, source, shapes, bytes"
    forward, shapes = "train.py(7): forward", "[[2, 3], [3, 4]]"
    assert rows(job, f"select {columns} from kernels limit 3") == [
        (
            "compute",
            "matrix multiplication",
            7,
            BASE_NS + 1_010_000,
            100_001,
            1,
            "aten::mm",
            forward,
            shapes,
            None,
        ),
        (
            "communication",
            "communication",
            20,
            BASE_NS + 1_080_001,
            50_000,
            1,
            "record_param_comms",
            None,
            None,
            None,
        ),
        (
            "copy",
            "copies and fills",
            7,
            BASE_NS + 1_140_000,
            5000,
            2,
            "aten::copy_",
            None,
            None,
            64,
        ),
    ]


def test_operators_and_their_links(job):
    assert rows(
        job,
        """select o.name, o.kind, p.name, o.self_ns, o.device_ns, o.self_device_ns, o.dtypes
        from operators o left join operators p on p.id = o.parent_id limit 3""",
    ) == [
        ("ProfilerStep#1", "step", None, 60_000, 150_001, 0, None),
        ("aten::linear", "operator", "ProfilerStep#1", 10_000, 100_001, 0, None),
        ("aten::mm", "operator", "aten::linear", 20_000, 100_001, 100_001, '["float", "float"]'),
    ]
    assert rows(
        job,
        """select o.name, a.value from arguments a join operators o on o.id = a.operator_id
        where a.name = 'mine'""",
    ) == [("aten::mm", '{"a":[1,"\\u00e9"]}')]
    assert rows(job, "select device, bytes, operator, duration_ns from allocations") == [
        ("cuda:0", 512, "aten::mm", None)
    ]


def test_a_range_is_no_operator_and_a_replay_is_told_apart():
    profile = load_quietly(
        write_trace(
            [
                step(1, 0, 100),
                event("cpu_op", "Outer", 1, 30),
                event("user_annotation", "mine", 2, 20),
                launch(3, 1),
                kernel("a", 10, 1, 1),
                launch(50, 2, "cudaGraphLaunch"),
                kernel("b", 60, 1, 2),
                kernel("c", 70, 1, 9),
            ]
        )
    )
    assert rows(profile, "select name, operator, range_name, replayed from kernels") == [
        ("a", "Outer", "mine", 0),
        ("b", None, None, 1),
        ("c", None, None, None),
    ]


def test_a_profiler_has_what_torch_counts():
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU())

    def work():
        model(torch.ones(2, 4)).sum().backward()

    work()
    ours, theirs = (
        record(work, record_shapes=True),
        record(work, torch.profiler, record_shapes=True),
    )
    expected = {(row.key, str(row.input_shapes)): row.count for row in theirs.key_averages(True)}
    found = rows(
        ours,
        "select name, coalesce(shapes, '[]'), count(*) "
        "from operators where not merged group by 1, 2",
    )
    assert {(name, shapes): count for name, shapes, count in found} == expected


def test_the_fixed_columns_are_there(job):
    for table, columns in FIXED.items():
        assert {"rank", *columns.split()} <= set(job.arrow(table).columns), table
    for table in table_names():
        columns = job.arrow(table).columns
        assert columns[0] == "rank" and len(columns) <= 64  # MOST_SHOWN_COLUMNS


def test_the_reference_page_is_current():
    page = run(sys.executable, ROOT / "scripts/columns.py", PROGRAM).stdout
    assert page == (ROOT / "docs/columns.md").read_text(), "run `make format`"
    assert all(column["meaning"].endswith(".") for column in listing())


@pytest.mark.parametrize(
    "name",
    [
        "rank0.pt.trace.json",
        "report.sqlite",
        "profile.nvprof",
        "worker_1_ascend_pt",
        "PROF_000001_20260101_ABCD",
    ],
)
def test_sql_arrow_and_the_database_agree_on_every_format(name):
    MAKERS[name](Path(name))
    profile = load_quietly(name)
    cli("export", name, "-o", "out.sqlite")
    assert len(profile.arrow("kernels")) > 0
    with contextlib.closing(sqlite3.connect("out.sqlite")) as database:
        for table in table_names():
            whole = list(profile.arrow(table))
            assert rows(profile, f"select * from {table}") == whole
            assert database.execute(f"select * from {table}").fetchall() == whole
        for column in listing():
            if column["refers_to"]:
                dangling = (
                    "select count(*) from {table} "
                    "where {column} is not null and {column} not in (select id from {refers_to})"
                )
                assert database.execute(dangling.format(**column)).fetchone() == (0,), column
        indexes = "select 1 from pragma_index_list('kernels') where name like '%operator_id'"
        assert database.execute(indexes).fetchall()


@pytest.fixture(scope="module")
def both_engines(tmp_path_factory):
    """The virtual tables, and the same rows in ordinary ones."""
    folder = tmp_path_factory.mktemp("ranks")
    ranks = opscope.load_ranks(write_ranks(folder=folder))
    ranks.export(folder / "all.sqlite")
    with contextlib.closing(sqlite3.connect(folder / "all.sqlite")) as database:
        yield ranks, database


VALUES = [
    "1",
    "2.0",
    "2.5",
    "'2'",
    "'2.0'",
    "-1",
    "1e30",
    "null",
    "'op1'",
    "'OP1' collate nocase",
    "x'32'",
]
VALUES += [f"k.{name}" for name in ("operator_id", "operator", "rank", "id", "step", "phase")]
CONDITIONS = st.builds(
    "o.{} {} {}".format,
    st.sampled_from(["id", "parent_id", "name", "rank", "step"]),
    st.sampled_from(["=", "is"]),
    st.sampled_from(VALUES),
)


@given(st.lists(CONDITIONS, min_size=1, max_size=3), st.sampled_from([" and ", " or "]))
def test_searches_find_what_an_ordinary_table_gives(both_engines, conditions, between):
    ranks, database = both_engines
    for chosen in (between.join(conditions), *conditions):
        sql = f"select k.id, o.id from kernels k left join operators o on {chosen} order by 1, 2"
        assert rows(ranks, sql) == database.execute(sql).fetchall(), sql


def test_joins_are_not_quadratic():
    """With a scan for each row, one of these would take hours."""
    events = []
    for at in range(60_000):
        events += [
            event("cpu_op", "op", 10 * at, 8),
            launch(10 * at + 1, at + 1),
            kernel("k", 10 * at, 5, at + 1),
        ]
    write_trace(events)
    joins = [
        "kernels k join operators o on o.id = k.operator_id and o.rank = k.rank",
        "operators o left join kernels k on k.operator_id = o.id where k.kind = 'compute'",
        "runtime_calls c where exists (select 1 from kernels k where k.runtime_call_id = c.id)",
        "kernels k, runtime_calls c, operators o where k.kind = 'compute' and o.name = 'op' "
        "and c.id = k.runtime_call_id and c.operator_id = o.id",
        "kernels k left join operators o on o.id is k.operator_id",
        "operators o cross join kernels k on k.start_ns = o.start_ns",
    ]
    sql = "select " + ", ".join(f"(select count(*) from {join})" for join in joins)
    assert cli("query", "trace.json", sql, "--csv", timeout=60).stdout.splitlines()[-1] == ",".join(
        ["60000"] * 6
    )


def test_a_folder_holds_all_ranks_and_no_link_crosses():
    sql = """select k.rank, k.name, o.rank as its_rank, o.name, count(*) as n
        from kernels k join operators o on o.id = k.operator_id group by 1, 2, 3, 4"""
    expected = [(rank, f"kernel{rank}", rank, f"op{rank}", rank + 1) for rank in range(3)]
    assert rows(opscope.load_ranks(write_ranks()), sql) == expected
    assert rows(opscope.load_ranks("ranks", ranks=[2]), sql) == expected[2:]
    cli("export", "ranks", "-o", "all.sqlite", "--ranks", "0,1")
    for path, count in (("ranks", 3), ("all.sqlite", 2)):
        found = json.loads(cli("query", path, sql, "--json").stdout)
        assert [tuple(row.values()) for row in found] == expected[:count]
    assert "has no rank 7" in cli("query", "ranks", sql, "--ranks", "7", status=1).stderr


def test_a_file_with_several_ranks_counts_once():
    counts = "select rank, count(*) from kernels group by 1"
    cli("export", write_ranks(), "--ranks", "1,2", "-o", "both.json")
    cli("export", "ranks", "--ranks", "2", "-o", "one.json")
    assert rows(opscope.load_ranks("both.json"), counts) == [(1, 2), (2, 3)]
    assert rows(opscope.load("both.json"), "select distinct rank from health") == [(None,)]
    for path in ("both.json", "one.json"):
        chosen = opscope.load_ranks(path, ranks=[2])
        assert rows(chosen, counts) == [(2, 3)] and len(chosen.arrow("kernels")) == 3
    assert rows(opscope.load("one.json"), "select distinct rank from health") == [(2,)]


@pytest.mark.filterwarnings("ignore::opscope.OpscopeWarning")
def test_real_folders():
    kernels = "select count(*), count(distinct rank) from kernels where kind like 'com%'"
    folder = real_profiles("nsys/two-gpus")
    ((count, ranks),) = rows(opscope.load_ranks(folder), kernels)
    assert count in (3587, 4010) and ranks == 2
    assert sum(rows(opscope.load_ranks(folder, ranks=[r]), kernels)[0][0] for r in (0, 1)) == count
    ranks = opscope.load_ranks(real_profiles("ascend/four-ranks"))
    assert rows(ranks, "select distinct rank from steps where start_ns is null") == [(1,), (3,)]
    assert rows(ranks, "select * from steps where duration_ns = 0") == []


def test_a_gpus_table_set_keeps_its_blocks_and_its_devices_name(job):
    job.export_tables("tables")
    again = load_quietly("tables")
    sql = "select device, bytes, operator from allocations"
    assert [row[1:] for row in again.query(sql)] == [(512, "aten::mm")]
    for number, count in ((1, 1), (2, 0)):
        again.export("part.sqlite", steps=number)
        assert len(json.loads(cli("query", "part.sqlite", sql, "--json").stdout)) == count
    again.export("again.json")
    assert not re.search("Ascend|CANN|NPU", Path("again.json").read_text())
    links = "select name, operator from kernels"
    assert rows(load_quietly("again.json"), links) == rows(job, links)


def test_a_changed_list_of_events_keeps_the_links_through_a_task_queue():
    MAKERS["worker_1_ascend_pt"](Path("capture_ascend_pt"))
    profile = load_quietly("capture_ascend_pt")
    sql = "select name, operator from kernels where operator is not null order by 1, 2"
    events = profile.events()
    events.sort(key=lambda each: each.name)
    events.export_chrome_trace("sorted.json")
    events.remove(next(each for each in events if each.activity_type.endswith("runtime")))
    events.export_chrome_trace("fewer.json")
    for path in ("sorted.json", "fewer.json"):
        assert rows(load_quietly(path), sql) == rows(profile, sql) != []


def test_a_folder_that_is_too_large_is_refused_unread():
    write_ranks()
    for path in Path("ranks").iterdir():
        os.truncate(path, 1 << 42)
    for command in (["query", "ranks", "select 1"], ["export", "ranks", "-o", "all.sqlite"]):
        assert re.search(
            "3 profiles in ranks need about .* --ranks", cli(*command, status=1, timeout=20).stderr
        )
    with pytest.raises(MemoryError, match="--ranks"):
        opscope.load_ranks("ranks")


@pytest.mark.parametrize(
    "sql",
    [
        "delete from kernels",
        "update kernels set name = 'a'",
        "insert into steps (step) values (1)",
        "drop table kernels",
        "create table mine (a)",
        "create temp view v as select 1",
        "attach 'other.db' as other",
        "vacuum into 'other.db'",
        "select load_extension('./x')",
        "pragma writable_schema = on",
        "pragma temp_store_directory = '.'",
        "update sqlite_master set sql = ''",
        "select 1; attach 'other.db' as other",
        "begin",
        "analyze",
        "alter table steps rename to s",
    ],
)
def test_sql_can_only_read(job, sql):
    before = fingerprint(Path())
    with pytest.raises(ValueError, match="can only read"):
        job.query(sql)
    assert fingerprint(Path()) == before
    assert len(job.query("select * from kernels")) == 5


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("select dur from kernels", "no such column: dur; the nearest are duration_ns"),
        (
            'select k."opertor" from kernels k',
            "no such column: k.opertor; the nearest are operator,",
        ),
        ('select "nme" from kernels', "; the nearest are name,"),
        ("select * from ops", "no such table: ops; the nearest are operators"),
        ("selec 1", 'near "selec": syntax error'),
        ("select group from collectives", 'write it as "group"'),
        ("select 1; select 2", "give one statement"),
        ("/* nothing */", "give one statement"),
        ("select abs(-9223372036854775807 - 1)", "integer overflow"),
    ],
)
def test_mistakes(job, sql, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        job.query(sql)
    result = cli("query", "trace.json", "--json", "--", sql, status=1)
    assert message in result.stderr and not result.stdout


def test_an_unknown_table(job):
    with pytest.raises(ValueError, match="the nearest are kernels"):
        job.arrow("kernel")


@pytest.mark.parametrize(
    "command",
    [
        [PROGRAM, "query", "trace.json", ENDLESS],
        [sys.executable, "-c", f"import opscope; opscope.load('trace.json').query({ENDLESS!r})"],
    ],
    ids=["program", "python"],
)
def test_ctrl_c_ends_a_long_query(job, command):
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            while int(Path(f"/proc/{process.pid}/stat").read_text().split()[13]) < 70:
                assert process.poll() is None
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            assert re.search(b"(?i)interrupt", process.communicate(timeout=30)[1])
        finally:
            process.kill()
    assert process.returncode == -signal.SIGINT


def test_names_stay_text():
    names = ["=1+1", "-2", 'a,"b"\nc', "\x1b[2J", "007", "'); drop table kernels; --", "核\0x"]
    write_trace([event("cpu_op", name, at, 1) for at, name in enumerate(names)])
    sql = 'select name as "=n" from operators'
    assert [row[0] for row in opscope.load("trace.json").query(sql)] == names
    assert json.loads(cli("query", "trace.json", sql, "--json").stdout) == [
        {"=n": name} for name in names
    ]
    cells = [
        row[0] for row in csv.reader(io.StringIO(cli("query", "trace.json", sql, "--csv").stdout))
    ]
    assert cells == ["'=n", "'=1+1", "'-2", *names[2:]]
    assert cli("query", "trace.json", sql).stdout.splitlines()[3:5] == ['a,"b"?c', "?[2J"]
    cli("export", "trace.json", "-o", "out.sqlite")
    with contextlib.closing(sqlite3.connect("out.sqlite")) as database:
        assert [name for (name,) in database.execute(sql)] == names


def test_each_form_of_output(job):
    sql = (
        "select 'é' as a, -5 as number, null as a, 0.1 as real "
        "union all select 'long', 12, 'x', 1e999"
    )
    assert cli("query", "trace.json", sql).stdout.splitlines() == [
        "a     number  a:1  real",
        "é         -5        0.1",
        "long      12  x     inf",
    ]
    assert json.loads(cli("query", "trace.json", sql, "--json").stdout) == [
        {"a": "é", "number": -5, "a:1": None, "real": 0.1},
        {"a": "long", "number": 12, "a:1": "x", "real": None},
    ]
    assert cli("query", "trace.json", sql, "--csv").stdout.splitlines()[:2] == [
        "a,number,a:1,real",
        "é,-5,,0.1",
    ]
    assert cli("query", "trace.json", "select 1 where 0", "--json").stdout == "[]\n"
    commented = "-- first\n--second\nselect 1 'a:1', 2 a, 3 a"
    assert cli("query", "trace.json", commented).stdout.split()[:3] == ["a:1", "a", "a:2"]
    counting = ENDLESS.replace("count(*)", "i") + " limit 2500"
    assert cli("query", "trace.json", counting).stdout.split() == ["i", *map(str, range(1, 2501))]


def test_the_database_replaces_its_file_and_never_the_input():
    MAKERS["report.sqlite"](Path("report.sqlite"))
    Path("out.sqlite").write_text("earlier")
    Path("out.sqlite").chmod(0o600)
    load_quietly("report.sqlite").export("out.sqlite")
    assert Path("out.sqlite").stat().st_mode & 0o777 == 0o600
    assert "opscope query" in cli("summary", "out.sqlite", status=1).stderr
    before = fingerprint(Path())
    assert (
        "report.sqlite" in cli("export", "report.sqlite", "-o", "./report.sqlite", status=1).stderr
    )
    assert fingerprint(Path()) == before


def test_a_part_keeps_its_links(job):
    job.export("part.sqlite", steps=2)
    sql = (
        "select k.name, k.operator, o.name from kernels k join operators o on o.id = k.operator_id"
    )
    with contextlib.closing(sqlite3.connect("part.sqlite")) as database:
        assert database.execute(sql).fetchall() == rows(job, sql + " where k.step = 2") != []


@pytest.mark.parametrize("name", ["qwen", "facebook", "falconsai"])
def test_against_tracelens(name):
    """It drops the kernels with no launch."""
    folder = real_profiles("kineto/h100") / name
    with open(folder / "ops_summary.csv") as file:
        theirs = {
            row["name"]: float(row["total_direct_kernel_time_sum"]) for row in csv.DictReader(file)
        }
    ours = rows(
        load_quietly(folder / "trace.json.gz"),
        "select operator, sum(duration_ns) / 1e3 from kernels "
        "where runtime_call_id is not null group by 1",
    )
    assert dict(ours) == pytest.approx(theirs, rel=1e-4)
