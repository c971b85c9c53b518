"""What the user docs show goes on working: the C, Python and command-line interfaces."""

import pytest

import interface


@pytest.mark.parametrize("name", interface.FACTS)
def test_the_lists_hold_what_the_docs_show_and_none_of_it_has_changed(name):
    promised, shown = interface.stored(name), interface.FACTS[name](interface.user_docs())
    assert interface.breaks(promised, shown) == []
    assert shown == promised, "the docs show something new; run tests/python/interface.py"


def test_a_name_is_promised_only_if_the_docs_show_it():
    docs = "`opscope_profile_rank`, `_health`, `opscope.load(path).platform`, `opscope top --once`"
    c, python, commands = (set(find(docs)) for find in interface.FACTS.values())
    assert {"function opscope_profile_health", "member opscope_health.count"} <= c
    assert not any("opscope_record" in key or "opscope_event" in key for key in c)
    assert {"opscope.load", "opscope.Profile.platform"} <= python
    assert not {"opscope.install", "opscope.Profile.metadata"} & python
    assert commands == {"top", "top --once"}


def test_the_library_exports_what_its_headers_declare_and_no_more():
    assert interface.exported_symbols() == interface.declared_functions()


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
