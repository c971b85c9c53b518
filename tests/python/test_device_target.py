"""The runner of `make test-device`, which must not waste its one visit to a machine."""

import os
import signal
import sys
import tarfile
from pathlib import Path

import pytest

from device import offline_build
from device.run import Run
from support import write_script


def test_the_log_has_each_verdict_after_failures_and_hangs():
    run = Run(Path("results").absolute(), Path("work").absolute(), is_rehearsal=True)
    items = {
        "fails": ("print('a figure'); exit(1)", 60),
        "crashes": (f"import os; os.kill(os.getpid(), {signal.SIGKILL:d})", 60),
        "hangs": ("import signal; signal.pause()", 0.2),
        "passes": ("import os; os.makedirs('kept/small')", 60),
    }
    for name, (source, seconds) in items.items():
        run.item(name, [sys.executable, "-c", source], seconds, run.work / name, os.environ)
    headings = [line for line in run.log.read_text().splitlines() if line[:1].isupper()]
    assert [line.split()[:2] for line in headings] == [
        *(["FAIL", "fails"], ["FAIL", "crashes"], ["TIMEOUT", "hangs"], ["PASS", "passes"])
    ]
    assert all(line.endswith("SIMULATED)") for line in headings)
    assert "    a figure\n" in run.log.read_text()
    assert "ended by SIGKILL" in run.log.read_text()
    with tarfile.open("results/captures.tar.gz") as archive:
        assert archive.getnames() == ["simulated/passes/small"]


def test_missing_headers_can_be_brought_along(monkeypatch):
    monkeypatch.setattr(offline_build, "ROOT", Path.cwd())
    monkeypatch.setattr(offline_build, "BROUGHT", brought := Path("brought").absolute())
    monkeypatch.setattr(sys, "base_prefix", "nowhere")
    assert offline_build.library_settings() == {}
    with monkeypatch.context() as without_headers:
        os.chmod(write_script('#!/bin/sh\nexec cc -nostdinc "$@"\n', "bare-cc"), 0o700)
        without_headers.setenv("CC", "./bare-cc")
        with pytest.raises(offline_build.BuildError, match=r"no zlib\.h.*make test-device-headers"):
            offline_build.library_settings()
    offline_build.bring_headers()
    monkeypatch.setenv("CC", "./bare-cc")
    settings = offline_build.library_settings()
    assert settings["SQLite3_INCLUDE_DIR"] == brought / "SQLite3"
    assert (settings["ZLIB_INCLUDE_DIR"] / "zconf.h").exists()
    assert brought not in settings["SQLite3_LIBRARY"].parents  # the machine's own comes first
