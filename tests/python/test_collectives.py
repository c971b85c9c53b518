"""Collectives, on two gloo ranks that meet through a file."""

from forked import run_forked
from support import read_json, slices


def test_size_group_and_order():
    run_forked(
        """
        import os, torch, opscope
        import torch.distributed as dist

        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        child = os.fork()
        rank = int(child == 0)
        store = "file://" + os.path.abspath("store")
        dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
        other = dist.new_group([0, 1])
        with opscope.profile() as profiler:
            total = torch.ones(10)
            dist.all_reduce(total)
            dist.broadcast(torch.ones(3, dtype=torch.int64), 0, group=other)
            dist.all_gather([torch.empty(4), torch.empty(4)], torch.ones(4))
        assert total[0] == 2
        profiler.export_chrome_trace(f"rank{rank}.json")
        dist.destroy_process_group()
        assert not child or os.waitpid(child, 0)[1] == 0
        """
    )
    keys = ("Collective name", "Process Group Name", "Seq", "bytes", "Out msg nelems", "Group size")
    for rank in (0, 1):
        trace = read_json(f"rank{rank}.json")
        assert trace["distributedInfo"]["rank"] == rank
        found = [event["args"] for event in slices(trace) if "Seq" in event["args"]]
        assert [tuple(arguments[key] for key in keys) for arguments in found] == [
            ("allreduce", "0", 1, 40, 10, 2),
            ("broadcast", "1", 1, 24, 3, 2),
            ("allgather", "0", 2, 16, 8, 2),
        ]
        assert "gloo:all_reduce" in {event["name"] for event in slices(trace)}
