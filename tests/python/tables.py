"""Reading table sets, and comparing two of them with numbers as numbers."""

import collections
import contextlib
import csv
import io
import json
import math
import sqlite3
from decimal import Decimal, InvalidOperation
from pathlib import Path

from support import only, read_csv

OUTPUT = "ASCEND_PROFILER_OUTPUT"

# The vendor sums doubles and keeps fractions of a nanosecond; we round a sum to a whole one.
SUM_TOLERANCE = Decimal("0.001")
# It takes these from absolute times in doubles, which are 0.25 us apart at present dates.
TOLERANCES = {"Stage": Decimal("0.5"), "Preparing": Decimal("0.25")}


def read_table(path):
    """Some real files have lost their CR characters, in cells too."""
    text = path.read_bytes().decode().replace("\r\n", "\n")
    return list(csv.DictReader(io.StringIO(text, newline=""), strict=True))


def query(path, sql):
    with contextlib.closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as database:
        return database.execute(sql).fetchall()


def table(folder, name):
    return read_csv(Path(folder, f"{name}.csv"))


def table_files(profile, folder="tables"):
    """The text of each CSV file of the table set."""
    profile.export_tables(folder)
    return {path.name: path.read_text() for path in Path(folder).glob("*.csv")}


def query_results(folder, sql):
    return query(only(Path(folder).glob("ascend_pytorch_profiler*.db")), sql)


def marks_in(folder):
    """(message, domain, type, connection id or None), in order."""
    if not query_results(folder, "SELECT 1 FROM sqlite_master WHERE name = 'MSTX_EVENTS'"):
        return []
    return query_results(
        folder,
        """SELECT m.value, d.value, t.name, nullif(connectionId, 4000000000) FROM MSTX_EVENTS
           JOIN STRING_IDS m ON m.id = message JOIN STRING_IDS d ON d.id = domainId
           JOIN ENUM_MSTX_EVENT_TYPE t ON t.id = eventType ORDER BY startNs""",
    )


def same_cell(ours, theirs, tolerance):
    try:
        return ours == theirs or abs(Decimal(ours) - Decimal(theirs)) <= tolerance
    except InvalidOperation:
        return ours.strip() == theirs.strip()


def assert_same_rows(ours, theirs, *, skip=()):
    """Ours may have more columns than those of an older release."""
    assert len(ours) == len(theirs) > 0
    for number, (our_row, their_row) in enumerate(zip(ours, theirs, strict=True)):
        for column, cell in their_row.items():
            if column not in skip:
                tolerance = TOLERANCES.get(column, SUM_TOLERANCE)
                assert same_cell(our_row[column], cell, tolerance), (number, column, our_row, cell)


def assert_same_table(ours, theirs, name, **options):
    assert_same_rows(read_table(ours / name), read_table(theirs / name), **options)


def assert_same_tables(ours, theirs):
    names = [path.name for path in theirs.glob("*.csv")]
    assert names
    for name in names:
        assert_same_table(ours, theirs, name)


def assert_same_json(ours, theirs, place="", relative=1e-9):
    if isinstance(theirs, dict):
        assert set(ours) == set(theirs), place
        for key in theirs:
            assert_same_json(ours[key], theirs[key], f"{place}/{key}", relative)
    elif isinstance(theirs, list):
        assert len(ours) == len(theirs), place
        for our_item, their_item in zip(ours, theirs, strict=True):
            assert_same_json(our_item, their_item, place, relative)
    elif isinstance(theirs, str) or theirs is None:
        assert ours == theirs, place
    else:
        assert math.isclose(ours, theirs, rel_tol=relative, abs_tol=1e-9), (place, ours, theirs)


def read_communication(path):
    """Without the bandwidth of the totals, which the vendor works out and then discards."""
    steps = json.loads(path.read_bytes())
    for kinds in steps.values():
        for operations in kinds.values():
            total = operations.get("Total Op Info", {})
            for transport in total.get("Communication Bandwidth Info", {}).values():
                transport.pop("Bandwidth(GB/s)", None)
    return steps


def table_names(path):
    return {name for (name,) in query(path, "SELECT name FROM sqlite_master WHERE type='table'")}


def columns(path, table):
    return [row[1:3] for row in query(path, f"PRAGMA table_info({table})")]


def framework_rows(path, inputs="inputDtypes, inputShapes"):
    """PYTORCH_API with its ids resolved, since which id a text or a link gets is of no account."""
    names = table_names(path)
    texts = dict(query(path, "SELECT id, value FROM STRING_IDS"))
    chains, links, partners = {}, {}, {}
    if "PYTORCH_CALLCHAINS" in names:
        for chain, frame in query(
            path, "SELECT id, stack FROM PYTORCH_CALLCHAINS ORDER BY id, stackDepth"
        ):
            chains.setdefault(chain, []).append(texts[frame].strip())
    if "CONNECTION_IDS" in names:
        for key, value in query(path, "SELECT id, connectionId FROM CONNECTION_IDS"):
            links.setdefault(key, []).append(value)
    rows = query(
        path,
        "SELECT startNs + 0, endNs + 0, globalTid, type, sequenceNumber, fwdThreadId, name, "
        f"{inputs}, callchainId, connectionId FROM PYTORCH_API",
    )
    for row in rows:
        for value in links.get(row[-1], ()):
            partners.setdefault((row[3], value), []).append(row[0])
    resolved = []
    for *plain, name, types, shapes, chain, key in rows:
        groups = {value: partners[plain[3], value] for value in links.get(key, ())}
        linked = [
            (value,) if len(both) == 1 else tuple(sorted(both)) for value, both in groups.items()
        ]
        described = [texts.get(each) for each in (name, types, shapes)]
        resolved.append((*plain, *described, chains.get(chain), sorted(linked)))
    return sorted(resolved, key=repr)


def named_rows(path, table):
    """The rows of a table whose first column is a string's id."""
    texts = dict(query(path, "SELECT id, value FROM STRING_IDS"))
    rows = query(path, f"SELECT * FROM {table}")
    return sorted(((texts.get(first, ""), *rest) for first, *rest in rows), key=repr)


def counted(events):
    return collections.Counter(json.dumps(each, sort_keys=True, default=float) for each in events)


def timeline_events(path):
    """Each event but the lanes' names, as comparable text. Flows are compared as pairs of ends."""
    events, flows = [], {}
    for event in json.loads(path.read_bytes(), parse_float=Decimal):
        if event["ph"] == "M":
            continue
        for key in {"ts", "dur"} & set(event):
            event[key] = int(Decimal(event[key]) * 1000)
        if event["ph"] in "sf":
            end = (event["ph"], event["pid"], event["tid"], event["ts"])
            flows.setdefault((event["cat"], event["name"], str(event["id"])), []).append(end)
        else:
            events.append(event)
    return events, sorted((*key[:2], sorted(ends)) for key, ends in flows.items())
