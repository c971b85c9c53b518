"""An export clears away what killed exports left in its folder, and nothing else."""

import fcntl
import os
from pathlib import Path

from kineto_events import JOB, write_trace
from support import cli


def make(path, content="", is_old=True):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content)
    if is_old:
        os.utime(path, (1e9, 1e9))
    return Path(path).name


def test_only_abandoned_drafts_go():
    make("out/.opscope-41-0.tmp")
    make("out/.opscope-0af3.tmp")
    make("out/.opscope-Ab12Cd/.lock", "\n", is_old=False)
    make("out/.opscope-Ab12Cd/trial.json")
    kept = {
        make("out/.opscope-42-0.tmp", is_old=False),
        make("out/.opscope-43-0.tmp"),
        make("out/.opscope-notes.tmp"),
        make("out/mine.tmp"),
    }
    with open("out/.opscope-43-0.tmp", "r+") as in_use:
        fcntl.lockf(in_use, fcntl.LOCK_EX)
        cli("export", write_trace(JOB), "-o", "out/new.json")
    assert set(os.listdir("out")) == kept | {"new.json"}
