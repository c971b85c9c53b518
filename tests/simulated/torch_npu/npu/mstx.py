import ctypes

from .._C._profiler import state


def _begin(edge, message, stream, domain):
    if not (state.config and state.config.experimental.msprof_tx):
        return 0
    handle = stream.npu_stream if stream else 0
    device = state.device.open("libsimdevice.so")
    return device.sim_mark(edge, ctypes.c_uint64(0), message.encode(), domain.encode(), handle)


class mstx:
    @staticmethod
    def mark(message, stream=None, domain="default"):
        _begin(0, message, stream, domain)

    @staticmethod
    def range_start(message, stream=None, domain="default"):
        return _begin(1, message, stream, domain)

    @staticmethod
    def range_end(range_id, domain="default"):
        state.device.open("libsimdevice.so").sim_mark(2, ctypes.c_uint64(range_id), b"", b"", 0)
