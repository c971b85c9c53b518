"""Text in UTF-16 gives what it gives in UTF-8, or a message that names the cause."""

import gzip
import json
from pathlib import Path

import pytest

from support import cli

NAME = "aten::\u00e9\u4e2d\U0001f600"


def trace(count=1):
    event = {"ph": "X", "cat": "cpu_op", "name": NAME, "pid": 1, "tid": 1, "dur": 5}
    events = [event | {"ts": 1000 + 10 * at} for at in range(count)]
    return json.dumps({"traceEvents": events}, ensure_ascii=False)


def events_in(content):
    Path("trace.json").write_bytes(content)
    cli("export", "trace.json", "-o", "out.json")
    events = json.loads(Path("out.json").read_bytes())["traceEvents"]
    return [(event["name"], event["ts"]) for event in events if event.get("cat") == "cpu_op"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_long_trace_in_utf16(encoding, pack):
    text = trace(20_000)
    events = events_in(pack(("\ufeff" + text).encode(encoding)))
    assert len(events) == 20_000
    assert events == events_in(text.encode())


def test_utf16_that_is_cut_inside_a_character_keeps_its_whole_events():
    content = trace(3).encode("utf-16")
    assert len(events_in(content[: content.rindex(b"\x3d\xd8") + 3])) == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (trace().encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        (trace().encode("utf-16-be"), "UTF-16 without a byte-order mark"),
        (trace().replace(NAME, "\ud800").encode("utf-16", "surrogatepass"), "invalid UTF-16"),
    ],
    ids=["little", "big", "half a pair"],
)
def test_other_utf16_is_refused_with_its_cause(content, cause):
    Path("trace.json").write_bytes(content)
    said = cli("summary", "trace.json", status=1).stderr
    assert "trace.json" in said
    assert cause in said
    assert "save it as UTF-8" in said


def test_a_table_without_a_byte_order_mark_is_named():
    Path("tables").mkdir()
    Path("tables/step_trace_time.csv").write_text("Step,Computing\n1,5\n", encoding="utf-16-le")
    assert "UTF-16 without a byte-order mark" in cli("summary", "tables", status=1).stderr
