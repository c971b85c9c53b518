"""Prints docs/columns.md from the tables' declarations: `columns.py PROGRAM`."""

import itertools
import json
import subprocess
import sys

OPENING = """# Tables and columns

These are the tables that [SQL and Arrow](queries.md) give.
`make format` writes this page from their declarations.
"""


def page(program: str) -> str:
    listing = json.loads(subprocess.check_output([program, "query", "--json"]))
    lines = [OPENING]
    for (table, meaning), columns in itertools.groupby(
        listing, lambda c: (c["table"], c["each_row"])
    ):
        lines += [f"## {table}\n", f"Each row is {meaning[0].lower()}{meaning[1:]}\n"]
        lines += ["| Column | Type | Meaning |", "|---|---|---|"]
        for column in columns:
            target = column["refers_to"]
            kind = (
                f"id in [{target}](#{target})"
                if target
                else column["unit"] or column["type"].lower()
            )
            lines.append(f"| `{column['column']}` | {kind} | {column['meaning']} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(sys.argv[1]), end="")
