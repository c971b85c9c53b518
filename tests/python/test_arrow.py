"""The results of queries, in Python and in other people's libraries."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pandas
import polars
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opscope
from kineto_events import BASE_NS, JOB, write_trace

TAKERS = {
    "pyarrow": lambda rows: [tuple(row.values()) for row in pyarrow.table(rows).to_pylist()],
    "polars": lambda rows: polars.DataFrame(rows).rows(),
    "duckdb": lambda rows: duckdb.sql("select * from rows").fetchall(),
    "pandas": lambda rows: of_frame(rows.to_pandas()),
}


def of_frame(frame):
    columns = [[None if pandas.isna(cell) else cell for cell in frame[name]] for name in frame]
    return list(zip(*columns, strict=True))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return opscope.load(write_trace(JOB, tmp_path_factory.mktemp("job") / "trace.json"))


@pytest.mark.parametrize("take", TAKERS.values(), ids=TAKERS)
def test_each_library_takes_tables_and_queries(job, take):
    for table in ("kernels", "operators", "marks"):
        assert take(job.arrow(table)) == list(job.arrow(table))
    rows = job.query(
        "select operator, sum(duration_ns) / 1e3, min(iif(step = 2, start_ns + 1, null)) "
        "from kernels group by 1"
    )
    for _ in range(2):
        assert take(rows) == [
            ("aten::copy_", 16.0, BASE_NS + 1_140_001),
            ("aten::mm", 100.001, None),
            ("record_param_comms", 50.0, None),
        ]


def test_pandas_takes_them_itself_and_needs_no_pyarrow(job, monkeypatch):
    kernels = job.arrow("kernels")
    assert pandas.DataFrame.from_arrow(kernels)["duration_ns"].sum() == 166_001
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pandas.option_context("mode.string_storage", "python"):
        assert of_frame(kernels.to_pandas()) == list(kernels)


def test_a_frame_can_be_changed(job):
    frame = job.arrow("kernels").to_pandas()
    frame.loc[0, "duration_ns"] = 1
    assert frame.groupby("step")["duration_ns"].sum().to_dict() == {1: 50_001, 2: 16_000}


def test_an_empty_column_keeps_its_type(job):
    for rows in (job.arrow("kernels"), job.query("select * from kernels where 0")):
        schema = pyarrow.table(rows).schema
        assert (schema.field("phase").type, schema.field("bytes").type) == (
            pyarrow.large_string(),
            pyarrow.int64(),
        )


def test_a_column_outlives_all_that_it_came_from():
    names = pyarrow.table(opscope.load(write_trace(JOB)).arrow("kernels"))["kind"]
    gc.collect()
    assert names.to_pylist() == ["compute", "communication", "copy", "fill", "compute"]


@given(
    st.lists(
        st.none() | st.integers(-99, 99) | st.just(0.5) | st.sampled_from(["", "é"]),
        min_size=1,
        max_size=80,
    )
)
def test_a_column_takes_the_widest_type_of_its_values(job, values):
    rows = job.query(
        "values " + ", ".join("(null)" if each is None else f"({each!r})" for each in values)
    )
    widest = next((kind for kind in (str, float) if kind in map(type, values)), int)
    table = pyarrow.table(rows)
    table.validate(full=True)
    expected = [each if each is None else widest(each) for each in values]
    assert repr(table[0].to_pylist()) == repr([row[0] for row in rows]) == repr(expected)


def test_rows_are_tuples_with_names(job):
    rows = job.query("select step, count(*) as count from kernels group by 1")
    assert (len(rows), rows.columns, rows[-1], rows[:1]) == (2, ["step", "count"], (2, 3), [(1, 2)])
    assert (rows[0]["count"], dict(rows[0])) == (2, {"step": 1, "count": 2})
    assert repr(rows) == "('step', 'count')\n(1, 2)\n(2, 3)"
    with pytest.raises(IndexError):
        rows[2]


def test_threads_may_share_a_profile(job):
    sql = "select count(*) from arguments a join kernels k on k.id = a.kernel_id"
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: job.query(sql)[0], range(40))) == {job.query(sql)[0]}
