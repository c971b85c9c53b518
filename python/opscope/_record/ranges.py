"""User ranges."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from .. import _core

if TYPE_CHECKING:
    from torch.futures import Future

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class _CompiledAway:
    """torch.compile leaves ranges out of its graphs, unless it is set to capture them."""

    def __enter__(self) -> "_CompiledAway":
        return self

    def __exit__(self, *exception: object) -> None:
        return None

    def __call__(self, function: _Result) -> _Result:
        return function


class record_function(_core.Range):
    """Names a block of code in the profile, as a context manager or a decorator.

    Inside a region compiled by torch.compile it behaves as PyTorch's own record_function.
    """

    __slots__ = ()

    if not TYPE_CHECKING:
        # The interpreter builds these objects in C and never comes here, except for subclasses.
        # torch.compile traces this method, and gets a range that it knows.
        def __new__(cls, *arguments, **keywords):
            if cls is record_function:
                import torch

                if torch.compiler.is_dynamo_compiling():
                    if getattr(torch._dynamo.config, "capture_profiler_record_function", False):
                        return torch.autograd.profiler.record_function(*arguments, **keywords)
                    return _CompiledAway()
            return _core.Range.__new__(cls)

    def __call__(self, function: Callable[_Arguments, _Result], /) -> Callable[_Arguments, _Result]:
        name, args = self.name, self.args

        @functools.wraps(function)
        def in_range(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
            with record_function(name, args):
                return function(*arguments, **keywords)

        return in_range

    def __reduce__(self) -> tuple[Any, ...]:
        return record_function, (self.name, self.args)

    def _call_end_callbacks_on_future(self, future: "Future[_Result]") -> "Future[_Result]":
        """Ends the range when `future` completes, and not with the block."""
        heir = self._hand_over()

        def end(completed: "Future[_Result]") -> _Result:
            heir.__exit__(None, None, None)
            return completed.value()

        return future.then(end)


_core.construct_directly(record_function)
