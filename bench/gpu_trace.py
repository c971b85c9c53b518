"""Generates one rank's trace of a data-parallel job on GPUs, laid out as Kineto writes it."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy

LAYERS = 24
BASE_NS = 1_711_964_646_000_000_000
_FIRST_US = 4_458_676_000_000
STEPS = 10  # as in real traces; HolisticTraceAnalysis would slow down with each further one
_LAYER_US = 2000
_BATCH_US = LAYERS * _LAYER_US + 500

# These stand in a micro-batch's text for the numbers that differ from one to the next.
_TIME, _ID, _SEQUENCE = "\1", "\2", "\3"

_ELEMENTWISE = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::{0}Functor<c10::BFloat16>, "
    "std::array<char*, 3ul> >(int, at::native::{0}Functor<c10::BFloat16>, std::array<char*, 3ul>)"
)
_GEMM = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x{}x64_warpgroupsize1x1x1_cublas"
_ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
# The nested operators around each kernel, from the outermost.
_OPERATORS = [
    (("aten::linear", "aten::matmul", "aten::mm"), _GEMM.format(128)),
    (("aten::to", "aten::_to_copy", "aten::copy_"), _ELEMENTWISE.format("Copy")),
    (("aten::mul",), _ELEMENTWISE.format("Mul")),
    (("aten::linear", "aten::addmm"), _GEMM.format(256)),
    (("aten::reshape", "aten::view", "aten::as_strided"), ""),
    (("aten::silu",), _ELEMENTWISE.format("Silu")),
    (("aten::transpose", "aten::as_strided"), ""),
    (("aten::add",), _ELEMENTWISE.format("Add")),
] * 2


@dataclass
class _Batch:
    """The text of a micro-batch, and what to put into it."""

    rank: int
    world_size: int
    kernel_us: int
    pieces: list[str] = field(default_factory=list)
    ids: int = 0

    def _new_id(self) -> str:
        self.ids += 1
        return f"{_ID}{self.ids}{_ID}"

    def _slice(self, category: str, name: str, start: int, length: int, args: str) -> None:
        self.pieces.append(
            f'  {{\n    "ph": "X", "cat": "{category}", "name": "{name}", {self._place(category)},'
            f'\n    "ts": {_TIME}{start}{_TIME}.{start * 37 % 1000:03}, "dur": {length}.125,\n'
            f'    "args": {{\n      {args}\n    }}\n  }},\n'
        )

    def _place(self, category: str) -> str:
        if category == "kernel":
            return f'"pid": {self.rank % 8}, "tid": 7'
        return f'"pid": {4000 + self.rank}, "tid": {4000 + self.rank}'

    def _flow(self, phase: str, category: str, number: str, start: int) -> None:
        self.pieces.append(
            f'  {{\n    "ph": "{phase}", "id": {number}, {self._place(category)}, "ts": {_TIME}'
            f'{start}{_TIME}.{start * 37 % 1000:03},\n    "cat": "ac2g", "name": "ac2g"\n  }},\n'
        )

    def _operator(self, name: str, start: int, length: int, width: int, more: str = "") -> str:
        number = self._new_id()
        args = (
            f'"External id": {number},"Record function id": 0, "Concrete Inputs": ["", "", "1"], '
            f'"Input type": ["c10::BFloat16", "c10::BFloat16", "Scalar"], "Input Strides": '
            f'[[{512 * width}, {width}, 1], [{width}, 1], []], "Input Dims": [[8, 512, {width}], '
            f'[{width}, {width}], []], {more}"Ev Idx": {number}'
        )
        self._slice("cpu_op", name, start, length, args)
        return number

    def _kernel(self, name: str, owner: str, launch: int, length: int, more: str = "") -> None:
        number = self._new_id()
        ids = f'"External id": {owner}, "correlation": {number}'
        self._slice("cuda_runtime", "cudaLaunchKernel", launch, 5, f'{ids}, "cbid": 211')
        self._flow("s", "cuda_runtime", number, launch)
        args = (
            f'{ids}, "queued": 0, "device": {self.rank % 8}, "context": 1, "stream": 7,\n      '
            '"registers per thread": 32, "shared memory": 0, "blocks per SM": 135.515152, '
            '"warps per SM": 542.060608,\n      "grid": [17888, 1, 1], "block": [128, 1, 1], '
            f'{more}"est. achieved occupancy %": 100'
        )
        self._slice("kernel", name, launch + 10, length, args)
        self._flow("f", "kernel", number, launch + 10)

    def _layer(self, layer: int) -> None:
        time, width = layer * _LAYER_US + 10, 1024 + 64 * layer
        for names, kernel in _OPERATORS:
            for depth, name in enumerate(names):
                owner = self._operator(name, time + 2 * depth, 24 - 4 * depth, width)
            if kernel:
                self._kernel(kernel, owner, time + 8, self.kernel_us)
            time += self.kernel_us + 2 if kernel else 30
        collective = (
            f'"Collective name": "allreduce", "dtype": "Float", "In msg nelems": {width * width}, '
            f'"Out msg nelems": {width * width}, "Group size": {self.world_size}, '
            f'"Process Group Name": "0", "Seq": {_SEQUENCE}{layer}{_SEQUENCE}, '
        )
        owner = self._operator("record_param_comms", time, 24, width, collective)
        # All ranks leave a collective together, so the early ones wait inside it.
        self._kernel(_ALL_REDUCE, owner, time + 8, (layer + 1) * _LAYER_US - time - 20, collective)

    def template(self) -> tuple[str, numpy.ndarray, numpy.ndarray]:
        """A format, and each of its numbers' value in the first batch and growth per batch."""
        for layer in range(LAYERS):
            self._layer(layer)
        growth = {_TIME: _BATCH_US, _ID: self.ids, _SEQUENCE: LAYERS}
        parts = re.split("([\1-\3])([0-9]+)[\1-\3]", "".join(self.pieces).replace("%", "%%"))
        numbers = zip(parts[1::3], parts[2::3], strict=True)
        firsts = [int(number) + (_FIRST_US if kind == _TIME else 0) for kind, number in numbers]
        rates = [growth[kind] for kind in parts[1::3]]
        return "%d".join(parts[::3]), numpy.array(firsts), numpy.array(rates)


def write_trace(
    path: Path, size: float, rank: int = 0, world_size: int = 1, is_slow: bool = False
) -> int:
    """Writes whole steps of about `size` bytes in all, and returns how many."""
    text, firsts, rates = _Batch(rank, world_size, 130 if is_slow else 100).template()
    batches = max(1, round(size / (len(text) + 6 * len(firsts))))
    steps = min(STEPS, batches)
    with open(path, "w") as file:
        file.write(
            '{\n  "schemaVersion": 1,\n  "deviceProperties": [{"id": 0, "name": "Generated"}],\n'
            f'  "distributedInfo": {{"backend": "nccl", "rank": {rank}, "world_size": '
            f'{world_size}}},\n  "host_name": "node{rank // 8}",\n  "record_shapes": 1,\n'
            f'  "baseTimeNanoseconds": {BASE_NS},\n  "traceEvents": [\n'
        )
        for step in range(steps):
            first, end = step * batches // steps, (step + 1) * batches // steps
            file.write(
                f'  {{"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#{step + 1}", '
                f'"pid": {4000 + rank}, "tid": {4000 + rank}, "ts": {_FIRST_US + first * _BATCH_US}'
                f', "dur": {(end - first) * _BATCH_US - 2}, "args": {{"External id": 0}}}},\n'
            )
            for batch in range(first, end):
                file.write(text % tuple((firsts + batch * rates).tolist()))
        file.write(
            '  {"name": "Record Window End", "ph": "i", "s": "g", "pid": "", "tid": "", '
            f'"ts": {_FIRST_US + batches * _BATCH_US}}}\n  ]\n}}\n'
        )
    return steps
