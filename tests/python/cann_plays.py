"""Random jobs that leave raw CANN data, on each chip."""

from cann_job import Collective, Job, Stream, random_operator, ring_steps

CHIPS = {
    "910B": {},
    "910B, wide streams": {"wide_streams": True},
    "910B, no host counter": {"host_mhz": ""},
    "910B, old driver": {"driver": 466701},
    "310B": {"platform": 7, "cores": (1, 1), "host_mhz": "47.999001", "device_mhz": "47.999001"},
    "310P": {"platform": 4, "cores": (8, 7), "device_mhz": "38.4"},
    "910A": {"platform": 1, "cores": (32, 0), "device_mhz": "100"},
    "950": {"platform": 15, "cores": (32, 64), "device_mhz": "1000"},
}
ACTIONS = ["compute"] * 4 + ["wrap", "destroy", "copy", "event", "mark", "collective", "replay"]


def wrap(stream, operator):
    for task in 30_000, 65_532:
        stream.skip_to(task)
        stream.compute(operator)
    for _ in range(6):
        stream.compute(operator)


def play(setup, seed, actions, letter="é"):
    job = Job(setup, seed)
    chance = job.random
    operators = [random_operator(chance, setup) for _ in range(8)]
    streams = [Stream(job, 2), Stream(job, 30_000 if setup.wide_streams else 2047, thread=101)]
    talker, planes, graph = Stream(job, 5), [Stream(job, 6), Stream(job, 7)], Stream(job, 20)
    graph.begin_capture(3)
    captured = [graph.launch(operator) for operator in operators[:3]]
    for action in actions:
        stream = chance.choice(streams)
        if action == "wrap" and not setup.is_950:
            stream.wrap_id = chance.choice([0, 0, 2])
            wrap(stream, chance.choice(operators))
        elif action == "destroy" and not setup.is_950:
            stream.synchronise()
            stream.flip(stream.next_task, 0xFFFF)
            stream.skip_to(1)
        elif action == "copy":
            stream.copy(5000, 2048)
        elif action == "event":
            stream.record_event()
        elif action == "mark":
            with stream.mark(letter * chance.randint(1, 200), chance.random() < 0.5):
                stream.compute(chance.choice(operators))
        elif action == "collective":
            has_subtasks = setup.platform == 5 and chance.random() < 0.5
            collective = Collective("hcom_allReduce_", chance.choice("ab"), ring_steps(chance, 3))
            talker.communicate(talker.issue(collective, [] if has_subtasks else planes))
        elif action == "replay":
            for launch in captured:
                graph.run(launch)
        for _ in range(chance.randint(1, 6)):
            stream.compute(chance.choice(operators))
    return job


def sample_network(job, milliseconds, totals):
    """Gives the Unix time of the sample."""
    since = milliseconds * 10**6
    line = " ".join(map(str, [job.records.UPTIME + since, *totals]))
    job.records.streams["netdev_stats.data"] += f"{line}\n".encode()
    return job.setup.begin + since
