"""Summaries, diffs, reports and the table set, as objects for a script or a notebook."""

import functools
import html
import importlib
import io
import json
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .._paths import StrPath, write_file

_MOST_ROWS = 2**32 - 1
# Columns whose cells may look like numbers, and are not.
_TEXT_COLUMNS = ("name", "type", "types", "shapes", "formats", "stack", "component")
_MICROSECONDS = "(us)"
_GUARD = r"(?s)^'(?='*(?:[\x00- ]*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r].))"  # as in csv_needs_guard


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


def _exact_nanoseconds(cells: Any) -> Any:
    parts = cells.str.extract(r"^(\d{1,16})(?:\.(\d{0,3}))?")
    return (parts[0] + parts[1].fillna("").str.ljust(3, "0")).astype("string").astype("Int64")


def _read_frame(text: bytes) -> Any:
    try:
        pandas = importlib.import_module("pandas")
    except ImportError as error:
        raise ImportError(
            "Profile.tables needs pandas; install it, or write CSV files with export_tables()"
        ) from error
    cells = pandas.read_csv(io.BytesIO(text), dtype=str, keep_default_na=False)
    columns = {}
    for title, column in cells.items():
        known = column.mask(column.isin(("", "N/A")))
        numbers = pandas.to_numeric(known.str.rstrip("\t"), errors="coerce")
        if title.lower().endswith(_TEXT_COLUMNS) or numbers.count() < known.count():
            # The file guards these against spreadsheets.
            known = known.str.replace(_GUARD, "", regex=True)
            columns[title] = known.str.strip('"') if title.endswith("Shapes") else known
            continue
        columns[title] = numbers
        if title.endswith(_MICROSECONDS) and column.str.endswith("\t").any():
            columns[title.removesuffix(_MICROSECONDS) + "(ns)"] = _exact_nanoseconds(known)
    return pandas.DataFrame(columns)


class Tables(Mapping[str, Any]):
    """Frames by the name of their file, without ".csv". Each lookup gives a new frame.

    Empty and N/A cells are missing values. A float holds a Unix time in microseconds only to a
    quarter, so each such column is followed by an exact one in nanoseconds.
    """

    def __init__(self, write: Callable[[str], object]) -> None:
        with tempfile.TemporaryDirectory(prefix="opscope-") as folder:
            write(folder)
            paths = sorted(Path(folder).glob("*.csv"))
            self._files = {path.stem: path.read_bytes() for path in paths}

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(f"this profile has no table {name!r}; it has {', '.join(self)}")
        return _read_frame(self._files[name])

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)
