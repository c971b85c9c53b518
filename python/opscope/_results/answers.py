"""Summaries, diffs and reports, as `opscope summary`, `diff` and `report` give them."""

from __future__ import annotations

import functools
import html
import json
from collections.abc import Iterator, Mapping
from typing import Any

from .. import _core
from .._files import write_file
from .._paths import StrPath

_MOST_ROWS = 2**32 - 1


class Answer(Mapping[str, Any]):
    """Prints as the command line's text, and reads as its JSON: `summary["findings"]`."""

    def __init__(self, profile: Answers, before: Answers | None, rows: int | None) -> None:
        if rows is not None and rows < 1:
            raise ValueError(f"rows must be 1 or more, not {rows}")
        self._ask = functools.partial(profile._ask, before, min(rows or 0, _MOST_ROWS))

    @functools.cached_property
    def _members(self) -> dict[str, Any]:
        members: dict[str, Any] = json.loads(self._ask(as_json=True))
        return members

    def __getitem__(self, key: str) -> Any:
        return self._members[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __repr__(self) -> str:
        return self._ask().rstrip("\n")


class Report:
    """One HTML page that needs no network. A notebook shows it inline."""

    html: str

    def __init__(self, page: str, inputs: list[bytes]) -> None:
        self.html, self._inputs = page, inputs

    def save(self, path: StrPath) -> None:
        write_file(path, self.html.encode(), self._inputs)

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles and scripts apart from the notebook's.
        page = html.escape(self.html, quote=False).replace("'", "&#39;")
        return (
            "<iframe title='opscope' sandbox='allow-scripts' "
            f"style='width: 100%; height: 800px; border: 0' srcdoc='{page}'></iframe>"
        )


def _check_profile(other: object) -> Answers:
    if not isinstance(other, Answers):
        raise TypeError(f"compare with a profile from opscope.load(), not with {other!r}")
    return other


class Answers:
    """The part of `Profile` that gives answers."""

    _core: _core.Profile
    _name = b""

    def _ask(
        self, before: Answers | None, rows: int, as_json: bool = False, as_page: bool = False
    ) -> str:
        earlier, its_name = (before._core, before._name) if before else (None, b"")
        return _core.answer(self._core, self._name, earlier, its_name, as_page, as_json, rows)

    def summary(self, *, rows: int | None = None) -> Answer:
        """Health, how the steps were spent, findings, and the top `rows` of each table."""
        return Answer(self, None, rows)

    def diff(self, after: Answers, *, rows: int | None = None) -> Answer:
        """What changed from this profile to a later one."""
        return Answer(_check_profile(after), self, rows)

    def report(self, *, before: Answers | None = None) -> Report:
        """With `before`, the page also shows what changed since that profile."""
        earlier = None if before is None else _check_profile(before)
        inputs = self._core.files() + (earlier._core.files() if earlier else [])
        return Report(self._ask(earlier, 0, as_page=True), inputs)
