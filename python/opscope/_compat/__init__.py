"""The faces of torch.profiler and torch.autograd.profiler, and install()."""
