"""The public names are placeholders: code that works with them has got opscope's."""

from .._C._profiler import ProfilerActivity  # noqa: F401
from . import profiler_interface  # noqa: F401
from .experimental_config import _ExperimentalConfig  # noqa: F401

profile, schedule, tensorboard_trace_handler = object(), object(), object()
ProfilerLevel, AiCMetrics, ExportType = object(), object(), object()
