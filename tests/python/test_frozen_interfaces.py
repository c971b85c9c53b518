"""What has been released goes on working: the C, Python and command-line interfaces."""

import pytest

import interface


@pytest.mark.parametrize("name", interface.FACTS)
def test_nothing_public_is_gone_or_changed(name):
    promised, present = interface.stored(name), interface.FACTS[name]()
    assert interface.breaks(promised, present) == []
    assert present == promised, "if it is to be public for good, run tests/python/interface.py"


def test_the_library_exports_what_its_headers_declare_and_no_more():
    declared = {key.split()[1] for key in interface.stored("c") if key.startswith("function ")}
    assert interface.exported_symbols() == declared


SIGNATURE = "(path, metric='cpu', *, rows=None)"


@pytest.mark.parametrize(
    ("old", "new", "is_break"),
    [
        (SIGNATURE, "(path, metric='cpu', more=(1, 2), *, other=0, rows=None)", False),
        (SIGNATURE, "(path, metric='cpu', rows=None)", False),
        (SIGNATURE, "(path, more=1, metric='cpu', *, rows=None)", True),
        (SIGNATURE, "(file, metric='cpu', *, rows=None)", True),
        (SIGNATURE, "(path, metric='gpu', *, rows=None)", True),
        (SIGNATURE, "(path, *, metric='cpu', rows=None)", True),
        (SIGNATURE, "(path, metric='cpu', *, rows=None, needed)", True),
        (SIGNATURE, "(path, metric='cpu')", True),
        ("16 or more bytes", "24 or more bytes", False),
        ("16 or more bytes", "8 or more bytes", True),
        ("16 bytes", "24 bytes", True),
    ],
)
def test_which_changes_are_breaks(old, new, is_break):
    assert bool(interface.breaks({"name": old}, {"name": new})) == is_break


def test_a_new_member_may_not_lie_in_old_padding():
    old = {"struct options": "16 or more bytes"}
    assert interface.breaks(old, old | {"member options.new": "at 12, int"})
    assert not interface.breaks(old, old | {"member options.new": "at 16, int"})
    assert interface.breaks(old, {}) == ["struct options is gone"]
