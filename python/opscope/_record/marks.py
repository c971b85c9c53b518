"""Where a mark goes: into our capture, and to a vendor's tool if one listens."""

import enum
import itertools
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from .. import _core
from .._problems import warn_once
from .session import session


class Kind(enum.IntEnum):
    """Mirrors enum opscope_mark_kind."""

    INSTANT = 0
    PUSH = 1
    START = 2
    END = 3


class Tool(NamedTuple):
    """The first two take a message, a stream and a domain, and the third an id and a domain."""

    mark: Callable[[str, Any, str], object]
    start: Callable[[str, Any, str], int]
    end: Callable[[int, str], object]
    comes_back: bool = True  # its copy of a mark may be read together with our capture


def _nvtx(function: str, message: str, stream: Any, domain: str) -> Any:
    """NVTX is only headers, so this uses PyTorch's copy of it, which has no domains."""
    named = message if domain == "default" else f"{domain}:{message}"
    return getattr(sys.modules["torch"].cuda.nvtx, function)(named)


MSTX_LIBRARY = Tool(_core.mstx_mark, _core.mstx_range_start, _core.mstx_range_end)
_NVTX = Tool(
    partial(_nvtx, "mark"),
    partial(_nvtx, "range_start"),
    lambda range_id, domain: sys.modules["torch"].cuda.nvtx.range_end(range_id),
    comes_back=False,
)
_collectors_tool: Tool | None = None
_ids = itertools.count(1)


def use_tool(tool: Tool | None) -> None:
    """While a collector of ours takes marks, it gets those that the capture does."""
    global _collectors_tool
    _collectors_tool = tool


def _listener(is_recorded: bool) -> Tool | None:
    if _collectors_tool:
        return _collectors_tool if is_recorded else None
    if _core.mstx_is_heard():
        return MSTX_LIBRARY
    # This is how Nsight and other tools attach to NVTX.
    return _NVTX if os.environ.get("NVTX_INJECTION64_PATH") and "torch" in sys.modules else None


def is_heard() -> bool:
    """Whether a vendor's tool would get a mark that the capture takes."""
    return _listener(True) is not None


def _give_up(error: Exception) -> None:
    warn_once(f"marks do not reach the vendor's tool: {error}")


class OpenRange(NamedTuple):
    id: int
    domain: str
    is_recorded: bool
    tool: Tool | None
    tools_id: int

    def end(self) -> None:
        try:
            if self.tool:
                self.tool.end(self.tools_id, self.domain)
        except Exception as error:
            _give_up(error)
        if self.is_recorded:
            _core.record_mark(Kind.END, self.id, "", "", False)


def emit(
    kind: Kind, message: str, stream: Any, domain: str, may_be_recorded: bool = True
) -> OpenRange | None:
    """Returns the range that it began, unless it is an instant or nobody takes it."""
    is_recorded = may_be_recorded and session.takes_marks(domain)
    tool = _listener(is_recorded)
    if not (is_recorded or tool):
        return None
    number, tools_id = 0 if kind is Kind.INSTANT else next(_ids), 0
    if is_recorded:
        is_copied = tool is not None and tool.comes_back
        _core.record_mark(kind, number, message, domain, is_copied)
    try:
        if tool and kind is Kind.INSTANT:
            tool.mark(message, stream, domain)
        elif tool:
            tools_id = tool.start(message, stream, domain) or 0
    except Exception as error:
        tool = None
        _give_up(error)
    return OpenRange(number, domain, is_recorded, tool, tools_id) if number else None
