"""Summaries, diffs and reports, as `opscope summary`, `diff` and `report` give them."""

import functools
import html
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._paths import StrPath, write_file

_MOST_ROWS = 2**32 - 1


class Answer(Mapping[str, Any]):
    """Prints as the command line's text, and reads as its JSON: `summary["findings"]`."""

    def __init__(self, ask: Callable[..., str], rows: int | None) -> None:
        if rows is not None and rows < 1:
            raise ValueError(f"rows must be 1 or more, not {rows}")
        self._ask = functools.partial(ask, rows=min(rows or 0, _MOST_ROWS))

    @functools.cached_property
    def _members(self) -> dict[str, Any]:
        return dict(json.loads(self._ask(as_json=True)))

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

    def __init__(self, page: str, inputs: tuple[bytes, ...]) -> None:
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
