"""`opscope cluster --ray`, on clusters that these tests start on loopback."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import gpu_trace
from cluster_jobs import Job, cluster, verdict
from opscope._cli import ray
from support import PROGRAM, cli

# Ray then gives its nodes the loopback address, and has no other to listen on.
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


def test_without_ray_the_message_names_the_extra():
    Path("hidden").mkdir()
    Path("hidden/ray.py").write_text("raise ImportError")
    environment = {"PYTHONPATH": str(Path("hidden").absolute()), "TMPDIR": str(Path.cwd())}
    done = cli("cluster", Job().write(), "--ray", "local", status=1, env=environment)
    assert "pip install 'opscope[ray]'" in done.stderr
    assert not list(Path().glob("opscope-*"))


@pytest.fixture
def loopback(monkeypatch):
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.fixture
def two_nodes(loopback):
    ray.import_for_local_use()
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
    nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        assert "dashboard" not in nodes.head_node.all_processes
        nodes.add_node(**node)
        yield nodes
    finally:
        nodes.shutdown()


def children(pid):
    try:
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:  # it has just ended
        return []
    return [int(child) for text in lists for child in text.split()]


def busy_workers(node):
    """The node's workers that are reading a profile."""
    raylet = node.all_processes["raylet"][0].process.pid
    for worker in children(raylet):
        for child in children(worker):
            try:
                if b"--rank-summary" in Path(f"/proc/{child}/cmdline").read_bytes():
                    yield worker
            except OSError:
                continue


@pytest.mark.slow
def test_two_nodes_give_the_same_result_though_a_worker_is_killed(two_nodes):
    Path("job").mkdir()
    for rank in range(12):
        gpu_trace.write_trace(Path(f"job/{rank}.json"), 40e6, rank, 12, is_slow=rank == 5)
    command = [PROGRAM, "cluster", "job", "--json", "-o", "out", "--ray", two_nodes.address]
    nodes, seen, killed = two_nodes.list_all_nodes(), set(), None
    with open("result", "w") as result, open("said", "w") as said:
        process = subprocess.Popen(command, stdout=result, stderr=said)
    deadline = time.monotonic() + 200
    while process.poll() is None and time.monotonic() < deadline:
        for index, node in enumerate(nodes):
            for worker in busy_workers(node):
                seen.add(index)
                if not killed and len([*Path("out/summaries").glob("*.summary")]) >= 2:
                    os.kill(killed := worker, signal.SIGKILL)
        time.sleep(0.005)
    process.kill()
    assert process.wait() == 0, Path("said").read_text()
    assert killed and seen == {0, 1}
    assert "could not read" not in Path("said").read_text()
    assert json.loads(Path("result").read_text()) == cluster("job")
    assert verdict(cluster("job")) == [(5, "computing")]


@pytest.mark.slow
def test_ray_local_names_a_damaged_rank_as_threads_do(loopback):
    Job(delays={(1, "garbage_collection"): 2000}).write()
    Path("job/rank2.json").write_text('{"distributedInfo": {"rank": 2}}')
    done = cli("cluster", "job", "--json", "--ray", "local", "--max-memory", "1M")
    assert "Ray could not read 1 of 4" in done.stderr
    assert json.loads(done.stdout) == cluster("job")
