"""The manual's ten queries, on a job of four ranks whose answers are known."""

import pytest

import opscope
from kineto_events import COLLECTIVE, MEMORY, NCCL, event, kernel, launch, step, write_trace
from support import ROOT
from test_docs import runnable

LAYER = "Model.layers.12.mlp"
BACKWARD = "autograd::engine::evaluate_function: MmBackward0"


def product(start, side, length, number, module):
    inputs = {"Input Dims": [[side, side]] * 2, "Input type": ["float"] * 2}
    known = {"Module Hierarchy": module, "Sequence number": number, "Fwd thread id": 0}
    operator = event("cpu_op", "aten::mm", start, 8, **inputs, **known)
    return [operator, launch(start + 1, number), kernel("gemm", start + 5, length, number)]


def events_of(rank):
    """Rank 3 comes late to the all-reduce, and step 3 of rank 0 is long."""
    late = 90 * (rank == 3)
    node = {"Sequence number": 1, "Fwd thread id": 1}
    return [
        step(1, 0, 1000),
        step(2, 1000, 1000),
        step(3, 2000, 1000 + 2000 * (rank == 0)),
        *product(10, 64, 30 + rank, 1, LAYER),
        *product(100, 8, 4, 2, LAYER),
        *product(200, 64, 9, 3, "Model.layers.120"),
        event("cpu_instant_event", "[memory]", 12, 0, **MEMORY) | {"ph": "i"},
        event("cpu_op", BACKWARD, 1100, 20, **node),
        event("cpu_op", "MmBackward0", 1101, 18, **node),
        launch(1102, 4),
        kernel("gemm", 1109, 60, 4),
        event("cpu_op", "record_param_comms", 1200 + late, 8, **COLLECTIVE),
        launch(1201 + late, 5),
        kernel(NCCL, 1204 + late, 100 - late, 5, stream=20, **COLLECTIVE),
        event("python_function", "train.py(7): log", 2100, 60),
        event("cpu_op", "aten::item", 2101, 50),
        event("cuda_runtime", "cudaStreamSynchronize", 2102, 40, correlation=6),
    ]


ANSWERS = [
    [("record_param_comms", 4, 310.0), ("MmBackward0", 4, 240.0), ("aten::mm", 12, 178.0)],
    [("[[64, 64], [64, 64]]", 1, 33.0), ("[[8, 8], [8, 8]]", 1, 4.0)],
    [(1, "compute", 178.0), (2, "communication", 310.0), (2, "compute", 240.0)],
    [(0, 3, 3000.0)],
    [("train.py(7): log", "aten::item", 4, 160.0)],
    [*((rank, "MmBackward0", 895.0) for rank in range(4)), (0, "aten::mm", 96.0)],
    [(1, 4.0), (2, 5.0)],
    [(LAYER, 240.0)],
    [("cuda:0", "aten::mm", 2048)],
    [("allreduce", 3, 10.0), *(("allreduce", rank, 100.0) for rank in range(3))],
]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    for rank in range(4):
        write_trace(
            events_of(rank),
            folder / f"{rank}.json",
            distributedInfo={"rank": rank, "world_size": 4},
        )
    return opscope.load_ranks(folder)


QUERIES = list(zip(runnable(ROOT / "docs/queries.md", "sql"), ANSWERS, strict=True))


@pytest.mark.parametrize(("sql", "answer"), QUERIES, ids=range(len(QUERIES)))
def test_query(ranks, sql, answer):
    assert list(ranks.query(sql)) == answer
