"""The check that includes point one way."""

import sys
from pathlib import Path

import pytest

from support import ROOT, run


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"src/model/a.c": "read/b.h", "src/read/b.h": "stdio.h"}, "model may not use read"),
        ({"bridge/a.cpp": "base/b.h", "src/base/b.h": "stdio.h"}, "bridge may not use base"),
        ({"src/base/a.h": "base/b.h", "src/base/b.h": "a.h"}, "These include each other"),
        ({"src/new/a.c": "stdio.h"}, "add its folder"),
    ],
)
def test_a_wrong_include_is_named(files, said):
    for name, header in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f'#include "{header}"\n')
    assert said in run(sys.executable, ROOT / "scripts/includes.py", status=1).stderr
