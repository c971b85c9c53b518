"""Puts a process on the simulated CUDA platform as it imports PyTorch. See cuda.py."""

import importlib.machinery
import os
import sys


class _Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name) if name == "torch" else None
        if spec:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: _import_torch(execute, module)
        return spec


def _import_torch(execute, module):
    from pathlib import Path

    from simulated import libraries

    home = Path(os.environ["OPSCOPE_CUPTI_LIBRARY"]).parents[1]
    libraries.load_under_kineto(home)
    execute(module)
    from simulated import cuda

    platform, empty = cuda.set_up(libraries.Device(home), is_started=False), module.empty

    def empty_on_platform(*size, device=None, **options):
        """For `opscope doctor`, which asks for a tensor on "cuda"."""
        device = platform.tensor_device if device == "cuda" else device
        return empty(*size, device=device, **options)

    if any("opscope._cli.doctor" in argument for argument in sys.orig_argv):
        module.empty = empty_on_platform


sys.meta_path.insert(0, _Finder)
