"""torch_npu's own profiler calls the bindings by these names."""

from .._C._profiler import (  # noqa: F401
    _finalize_profiler,
    _init_profiler,
    _start_profiler,
    _stop_profiler,
)
