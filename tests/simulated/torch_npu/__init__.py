"""The parts of torch_npu that opscope calls or replaces, with its task queue.

test_torch_npu_package.py checks the names and signatures here against the real package.
"""

import torch

from . import npu, profiler  # noqa: F401
from ._C import _profiler

__version__ = torch.__version__.partition("+")[0]


def attach(platform):
    vars(npu).update(platform._functions())
    _profiler.attach(platform)
    return npu
