"""The simulated CUDA platform: torch.cuda reports four devices, which cudart.c and cupti.c play.

The Kineto inside PyTorch's CUDA builds is real. It records this platform, for torch.profiler and
for opscope, in a process that loaded the simulated libraries before it imported PyTorch:

    @on_simulated("kineto")  # in a test
    def test_it(platform): ...

    environment = libraries.cuda_environment(libraries.build(home))  # for any command
    subprocess.run(["opscope", "run", "job.py"], env=os.environ | environment)

    PYTHONPATH=tests python -m simulated opscope run job.py  # from a shell

Such a job finds the platform with `simulated.cuda.current()`, and starts with no context.

    launch = platform.operator()  # an operator that launches one kernel, in about 4 us
    launch()
    platform.operator("triton_add", function="cuLaunchKernel_ptsz", name="add")()
    torch.empty(4, 4, device=platform.tensor_device).neg()  # launches "neg_kernel"
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        launch()
    graph.replay()
    platform.device.set(cudaDeviceSynchronize=HANG, cuptiActivityEnable=35)

`platform.started` is the set of devices that have a context, and `platform.openers` says who opened
each. Two things are among `platform.device.violations()`: a context that the job did not open, and
a wait for a device on which any thread captures a graph. That wait also breaks the capture.
"""

import collections.abc
import contextlib
import ctypes
import functools
import pathlib
import sys
import types

import torch

from .libraries import Kind
from .platforms import Platform

DEVICES = range(4)
ALL_REDUCE = "_Z39ncclDevKernel_AllReduce_Sum_f32_RING_LL24ncclDevKernelArgsStorageILm4096EE"
_USUAL_FUNCTIONS = {
    Kind.KERNEL: "cudaLaunchKernel",
    Kind.COLLECTIVE: "cuLaunchKernelEx",
    Kind.COPY: "cudaMemcpyAsync",
    Kind.FILL: "cudaMemsetAsync",
}
_current = None


def current():
    assert _current, "this process is not on the simulated CUDA platform"
    return _current


def mangled(functor):
    """The symbol of PyTorch's elementwise kernel for a functor of that name."""
    template = f"ILi4ENS0_{len(functor)}{functor}IfEESt5arrayIPcLm2EEEE"
    return f"_ZN2at6native29vectorized_elementwise_kernel{template}viT0_T1_"


def _caller():
    """Whose is the innermost frame that is neither in PyTorch nor in the simulation."""
    frame = sys._getframe()
    while frame:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("torch", "simulated", "contextlib"):
            return "opscope" if package == "opscope" else "job"
        frame = frame.f_back
    return "job"


def _check(code):
    if code:
        raise RuntimeError(f"CUDA error: the simulated runtime returned {code}")


class _Contexts(collections.abc.MutableSet):
    def __init__(self, runtime):
        self._runtime = runtime

    def __contains__(self, device):
        return self._runtime.sim_cuda_opener(device) is not None

    def __iter__(self):
        return (device for device in DEVICES if device in self)

    def __len__(self):
        return sum(device in self for device in DEVICES)

    def __repr__(self):
        return repr(set(self))

    def add(self, device):
        if device not in self:
            self._runtime.sim_cuda_open(device, _caller().encode())

    def discard(self, device):
        self._runtime.sim_cuda_open(device, None)


class CudaPlatform(Platform):
    def __init__(self, device):
        super().__init__(device, "simulated")
        self._runtime = runtime = device.open("libsimcudart.so")
        runtime.sim_cuda_opener.restype = ctypes.c_char_p
        runtime.sim_cuda_is_capturing.restype = ctypes.c_bool
        runtime.sim_cuda_describe.restype = runtime.sim_cuda_begin_capture.restype = ctypes.c_void_p
        runtime.sim_cuda_launch.argtypes = [ctypes.c_void_p]
        runtime.sim_cuda_replay.argtypes = [ctypes.c_void_p, ctypes.c_char_p]
        self.started = _Contexts(runtime)
        self.submit = self._launch_for_tensors
        self._tensors_device = 0  # all are on the device that any thread chose last
        self.mangles = False  # whether the kernels of aten's operators have C++ symbols
        self.history = []  # of the allocator's recording
        self._describe = functools.cache(self._describe)
        self._define = functools.cache(self._define)

    @property
    def openers(self):
        """For each context: "job", "opscope", or the function of the runtime that C++ called."""
        return {each: self._runtime.sim_cuda_opener(each).decode() for each in self.started}

    def current_device(self):
        self.module._lazy_init()
        return self._runtime.sim_cuda_chosen()

    def set_device(self, device):
        self.module._lazy_init()
        self._runtime.sim_cuda_choose(device)
        self.started.add(device)
        self._tensors_device = device

    @contextlib.contextmanager
    def _on_device(self, device):
        before = self.current_device()
        self._runtime.sim_cuda_choose(device)
        yield
        self._runtime.sim_cuda_choose(before)

    def synchronize(self, device=None):
        device = getattr(device, "index", device)
        device = self.current_device() if device is None else device
        self.synchronised.append(device)
        self.started.add(device)
        with self._on_device(device):
            code = self._runtime.cudaDeviceSynchronize()
        _check(code)

    def _describe(self, kernel, kind, function, stream, ns):
        function = function or _USUAL_FUNCTIONS[kind]
        return self._runtime.sim_cuda_describe(
            kernel.encode(), int(kind), function.encode(), stream, ctypes.c_int64(ns)
        )

    def launch(self, kernel, kind=Kind.KERNEL, function=None, stream=7, ns=5000):
        """On this thread's device, or into its graph. cupti.c lists the functions."""
        self.module._lazy_init()
        self._runtime.sim_cuda_launch(self._describe(kernel, kind, function, stream, ns))

    def _launch_for_tensors(self, *arguments, **options):
        with self._on_device(self._tensors_device):
            self.launch(*arguments, **options)

    def call(self, function):
        """One that launches nothing."""
        self._runtime.sim_cuda_call(function.encode())

    def _launch(self, name):
        kernel = f"{name}_kernel{self.label}"
        self.launched.append(mangled(kernel) if self.mangles else kernel)
        self.submit(self.launched[-1])

    def _define(self, name):
        """Its kernel is in C, through PyTorch's stable interface, and runs without the GIL."""
        libtorch = ctypes.CDLL(str(pathlib.Path(torch.__file__).parent / "lib/libtorch_cpu.so"))
        torch.library.define(f"launches::{name}", "(int described) -> ()")
        library, place = ctypes.c_void_p(), (b"cuda.py", 1)
        failed = libtorch.aoti_torch_library_init_impl(
            b"launches", b"CompositeExplicitAutograd", *place, ctypes.byref(library)
        ) or libtorch.aoti_torch_library_impl(
            library, name.encode(), self._runtime.sim_cuda_operator
        )
        assert not failed
        return getattr(torch.ops.launches, name).default._op

    def operator(
        self, kernel=None, kind=Kind.KERNEL, function=None, stream=7, ns=1000, name="launch"
    ):
        """A function that runs the operator launches::NAME, which does as `launch`."""
        self.module._lazy_init()
        described = self._describe(kernel or mangled("AddFunctor"), kind, function, stream, ns)
        return functools.partial(self._define(name), described)

    def replay(self, graph, function="cudaGraphLaunch"):
        self._runtime.sim_cuda_replay(graph.simulated, function.encode())

    def _simulate_graphs(self):
        """Only the C++ class is replaced, so PyTorch's Python around it runs, with its hooks."""

        def begin(graph, *arguments, **options):
            self.module._lazy_init()
            graph.simulated = self._runtime.sim_cuda_begin_capture()

        def end(graph):
            _check(self._runtime.sim_cuda_end_capture())
            graph.has_ended = True

        def pool(graph):
            if not hasattr(graph, "has_ended"):
                raise RuntimeError("a graph has no pool until its capture has ended")
            return 0, 1

        def ignore(*arguments, **options):
            return None

        methods = {"capture_begin": begin, "capture_end": end, "capture_end_pre": end, "pool": pool}
        methods["replay"] = lambda graph: self.replay(graph)
        ignored = ("__init__", "capture_end_post", "instantiate", "reset", "_get_rng_state_buffers")
        for name, method in (methods | dict.fromkeys(ignored, ignore)).items():
            setattr(torch._C._CUDAGraph, name, method)
        torch._C._CUDAGraph._has_graph_exec = True
        if (metaclass := type(torch.cuda.CUDAGraph)) is not type:
            # pybind11's refuses an object whose C++ constructor did not run.
            unchecked = type("Unchecked", (metaclass,), {"__call__": type.__call__})
            torch.cuda.CUDAGraph.__class__ = unchecked

        def is_capturing():
            return self._runtime.sim_cuda_is_capturing()

        torch.cuda.graphs._cuda_isCurrentStreamCapturing = is_capturing
        torch._C._cuda_isCurrentStreamCapturing = is_capturing
        torch.cuda.graph.default_capture_stream = self.module.current_stream()
        torch.cuda.stream = lambda stream: contextlib.nullcontext()
        torch.cuda.empty_cache = lambda: None
        torch._C._host_emptyCache = lambda: None


def set_up(device, hip=None, is_started=True):
    """torch.cuda reports the device, and its tensors are on one named "simulated"."""
    global _current
    _current = platform = CudaPlatform(device)
    platform.is_initialised = is_started
    if is_started:
        platform.started.add(0)
    module = types.ModuleType("simulated")
    vars(module).update(platform._functions(), is_available=lambda: False)
    platform._add_backend(module)
    platform._register_operators(torch.cuda)
    vars(torch.cuda).update(
        platform._functions(),
        memory_summary=lambda: "summary",
        _sleep=lambda cycles: platform.launch("spin_kernel", ns=cycles // 2),
    )
    platform._simulate_graphs()
    torch.version.hip = hip
    torch._C._cuda_hasPrimaryContext = lambda device: device in platform.started
    torch._C._cuda_isHistoryEnabled = lambda: bool(platform.history and platform.history[-1])
    vars(torch.cuda.memory).update(
        _record_memory_history=lambda enabled="all", **options: platform.history.append(enabled),
        _snapshot=lambda **options: platform.history,
    )
    return platform
