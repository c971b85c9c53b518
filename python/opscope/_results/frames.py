"""The table set as pandas frames."""

import functools
import importlib
import io
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

# Columns whose cells may look like numbers, and are not.
_TEXT_COLUMNS = ("name", "type", "types", "shapes", "formats", "stack", "component")
_MICROSECONDS = "(us)"
_GUARD = r"(?s)^'(?='*(?:[\x00- ]*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r].))"  # as in csv_needs_guard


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
        self._write = write

    @functools.cached_property
    def _files(self) -> dict[str, bytes]:
        with tempfile.TemporaryDirectory(prefix="opscope-") as folder:
            self._write(folder)
            return {path.stem: path.read_bytes() for path in sorted(Path(folder).glob("*.csv"))}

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
