"""The manual's Python examples run, and its links lead somewhere.

A page's examples run in order and share their variables. One that needs what the tests lack has
`<!-- not run: REASON -->` on the line before it, and is only compiled.
"""

import re

import pytest

import opscope
from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^(<!-- not run: .+ -->\n)?```python\n((?s:.*?))^```$", re.MULTILINE)
LINK = re.compile(r"\]\((?!\w+:)([^)#]*)(?:#([^)]+))?\)")


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@each([page for page in PAGES if "```python" in page.read_text()])
def test_examples(page):
    text, variables = page.read_text(), {"__name__": "__main__"}
    examples = list(EXAMPLE.finditer(text))
    assert len(examples) == text.count("```python"), "an example is indented or not closed"
    try:
        for example in examples:
            lines_above = "\n" * text.count("\n", 0, example.start(2))
            code = compile(lines_above + example[2], page, "exec")
            if not example[1]:
                exec(code, variables)
    finally:
        opscope.uninstall()
        opscope.npu.dynamic_profile._close()


@each(PAGES)
def test_links(page):
    for path, anchor in LINK.findall(page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
