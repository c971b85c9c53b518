"""Small traces in Kineto's shape. Times are in microseconds."""

import json
import warnings
from pathlib import Path

import opscope

HOST = {"pid": 100, "tid": 100}
BASE_NS = 1_700_000_000_000_000_000


def event(category, name, start, length, place=HOST, **args):
    return {"ph": "X", "cat": category, "name": name, **place, "ts": start, "dur": length} | {
        "args": args
    }


def step(number, start, length):
    return event("user_annotation", f"ProfilerStep#{number}", start, length)


def launch(start, correlation, name="cudaLaunchKernel", category="cuda_runtime"):
    return event(category, name, start, 2, correlation=correlation)


def kernel(name, start, length, correlation, stream=7, category="kernel", **args):
    args |= {"device": 0, "stream": stream, "correlation": correlation}
    return event(category, name, start, length, {"pid": 0, "tid": stream}, **args)


def trace(events, **members):
    return {"schemaVersion": 1, "baseTimeNanoseconds": BASE_NS, **members, "traceEvents": events}


def write_trace(events, path="trace.json", **members):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(trace(events, **members)))
    return path


def load_quietly(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", opscope.OpscopeWarning)
        return opscope.load(path)


def losses(profile):
    return {name: count for name, count in profile.health.items() if count}


def table_files(profile, folder="tables"):
    """The text of each CSV file of the table set."""
    profile.export_tables(folder)
    return {path.name: path.read_text() for path in Path(folder).glob("*.csv")}
