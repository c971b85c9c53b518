"""Checks that includes point one way: down the table in docs/architecture.md, and in no circle."""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# All may use the public headers, and all of src may use base.
MAY_USE = {
    "include": set[str](),
    "bridge": set(),
    "base": set(),
    "codec": set(),
    "capture": set(),
    "record": {"capture"},
    "device": {"record"},
    "model": {"codec"},
    "read": {"codec", "capture", "model"},
    "analyse": {"codec", "model"},
    "cluster": {"codec", "model", "read", "analyse"},
    "write": {"codec", "model", "analyse", "cluster"},
    "query": {"codec", "model", "analyse"},
    "api": {"codec", "capture", "model", "read", "analyse", "cluster", "write", "query"},
    "cli": {"codec", "read", "analyse", "write", "query", "api"},
    "python": set(),
}
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^">]+)', re.MULTILINE)


def part_of(path: Path) -> str:
    return path.parts[1] if path.parts[0] == "src" else path.parts[0]


def read_includes(root: Path) -> dict[Path, list[Path]]:
    """The project's own headers that each file includes."""
    includes = {}
    for top in ("include", "src", "bridge"):
        for file in sorted((root / top).rglob("*")):
            if file.suffix in (".c", ".h", ".cpp"):
                places = (file.parent, root / "include", root / "src")
                found = (p / name for name in INCLUDE.findall(file.read_text()) for p in places)
                includes[file.relative_to(root)] = [
                    header.resolve().relative_to(root) for header in found if header.is_file()
                ]
    return includes


def find_faults(root: Path) -> Iterator[str]:
    includes = read_includes(root)
    for file, headers in includes.items():
        part = part_of(file)
        if part not in MAY_USE:
            yield f"{file}: add its folder to MAY_USE in scripts/includes.py"
            continue
        allowed = (
            MAY_USE[part] | {part, "include"} | ({"base"} if file.parts[0] == "src" else set())
        )
        for header in headers:
            if part_of(header) not in allowed:
                yield f"{file} includes {header}, but {part} may not use {part_of(header)}"
    for graph in (MAY_USE, includes):
        try:
            graphlib.TopologicalSorter[object](graph).prepare()
        except graphlib.CycleError as error:
            yield "These include each other: " + " > ".join(map(str, error.args[1]))


if __name__ == "__main__":
    faults = list(find_faults(Path(sys.argv[1] if sys.argv[1:] else ".").resolve()))
    sys.exit("\n".join(faults) or None)
