"""A pipeline receive is Bubble, whatever the platform and the input."""

import pytest

from kineto_events import event, kernel, launch, step, write_trace
from support import cli, only, read_json
from tables import query, table

SEND_RECV = "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)"
GENERIC = "ncclDevKernel_Generic(ncclDevComm*, unsigned long, ncclWork*)"


def operator(name, start, length=8, **args):
    return event("cpu_op", name, start, length, **args)


def user_range(name, start, length=6):
    return event("user_annotation", name, start, length)


def described(operation, start, length=7):
    details = {"Collective name": operation, "In msg nelems": 4, "Group size": 2, "dtype": "Half"}
    return operator("record_param_comms", start, length, **details)


def analysed(*events):
    work = [step(1, 0, 1000), launch(5, 1), kernel("gemm", 10, 10, 1), *events]
    cli("analyse", write_trace(work), "-o", "tables")
    return only(table("tables", "step_trace_time"))


# What surrounds or precedes a launch at 53, and whether its kernel receives.
HOSTS = {
    "nothing": ([], False),
    "operator": ([operator("c10d::recv_", 50)], True),
    "backend's range": ([user_range("nccl:recv 1<-0", 51)], True),
    "XPU's range": ([user_range("xccl:recv 1<-0", 51)], True),
    "library's range": ([user_range("ncclRecv", 51)], True),
    "send": ([operator("c10d::send", 50), user_range("nccl:send 0->1", 51)], False),
    "user's range": ([user_range("recv_forward", 51)], False),
    "batch": (
        [
            operator("c10d::recv_", 30),
            operator("c10d::send", 40),
            user_range("nccl:coalesced", 51),
        ],
        True,
    ),
    "batch of sends": ([operator("c10d::send", 40), user_range("nccl:coalesced", 51)], False),
    "library's batch": ([user_range("ncclRecv", 40), user_range("ncclGroupEnd", 51)], True),
    "all-to-all": ([user_range("nccl:all_to_all", 30, 30), user_range("ncclRecv", 40)], False),
    "bare all-to-all": ([user_range("ncclSend", 30), user_range("ncclRecv", 40)], False),
    "after a receive on the host": (
        [operator("c10d::recv_", 30), user_range("gloo:recv", 31), operator("c10d::send", 50)],
        False,
    ),
    "after another thread's receive": ([operator("c10d::recv_", 30) | {"tid": 101}], False),
    "after a receive with no kernel": (
        [operator("c10d::recv_", 30), operator("c10d::alltoall_", 50)],
        False,
    ),
    "described": ([described("recv", 50)], True),
    "described as a send": ([described("send", 50)], False),
}


@pytest.mark.parametrize("host", HOSTS)
def test_the_host_tells_what_a_kernel_does(host):
    ranges, receives = HOSTS[host]
    row = analysed(*ranges, launch(53, 2), kernel(GENERIC, 100, 300, 2, stream=20))
    assert float(row["Bubble"]) == (300 if receives else 0)
    assert float(row["Stage"]) == (90 if receives else 390)


def test_a_send_after_a_receive_is_no_bubble():
    row = analysed(
        *(operator("c10d::recv_", 30), launch(33, 2), kernel(SEND_RECV, 100, 300, 2, stream=20)),
        *(operator("c10d::send", 50), launch(53, 3), kernel(SEND_RECV, 500, 70, 3, stream=20)),
    )
    assert float(row["Bubble"]) == 300
    assert float(row["Communication(Not Overlapped and Exclude Receive)"]) == 70


def receive(start, length, correlation, stream):
    return [
        launch(50 + 5 * correlation, correlation),
        kernel(SEND_RECV, start, length, correlation, stream, **{"Collective name": "recv"}),
    ]


def test_receives_that_overlap_count_once():
    row = analysed(*receive(100, 300, 2, stream=20), *receive(200, 300, 3, stream=21))
    assert (float(row["Bubble"]), float(row["Stage"])) == (400, 90)


def test_every_output_and_input_has_the_bubble():
    analysed(*receive(100, 300, 2, stream=20))
    assert query("tables/analysis.db", "SELECT bubble FROM StepTraceTime") == [(300,)]
    assert "recv__0@" in read_json("tables/communication.json")["step1"]["p2p"]
    cli("export", "trace.json", "-o", "exported.json")
    inputs = ("exported.json", "tables/trace_view.json", "tables/ascend_pytorch_profiler.db")
    for number, path in enumerate(inputs):
        cli("analyse", path, "-o", f"again{number}")
        assert float(only(table(f"again{number}", "step_trace_time"))["Bubble"]) == 300, path
