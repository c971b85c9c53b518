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


@pytest.mark.parametrize(
    "question",
    [
        'text_is(model_text(model,\n model->run.platform), "npu")',
        'strcmp(name, "rocm") == 0',
        "model_is_npu(model)",
        "model->run.level == LEVEL_0",
        'text_starts_with(name, "hcom_")',
    ],
)
def test_only_readers_and_ascends_export_ask_for_the_vendor(question):
    for folder in ("read", "write/ascend", "analyse"):
        Path("src", folder).mkdir(parents=True)
        Path("src", folder, "a.c").write_text(f"/* {question} */ ;\n\n\nbool asks = {question};\n")
    said = run(sys.executable, ROOT / "scripts/includes.py", status=1).stderr
    assert said.startswith("src/analyse/a.c:")
    assert said.count("asks for the vendor") == 1
