"""An exported trace says from when and why the device's activity is missing."""

import json
import time

import opscope
from kineto_events import JOB, write_trace
from opscope._record.collectors import kineto
from simulation import on_simulated
from support import cli, load_quietly, only


def warnings_of(path):
    return json.loads(cli("summary", path, "--json").stdout)["warnings"]


@on_simulated("kineto")
def test_a_trace_has_the_sentences_of_its_capture(platform):
    kineto.KERNELS = 1000
    platform.device.set(buffer_fill=5000)
    launch = platform.operator("kernel")
    with opscope.profile() as profiler:
        for _ in range(2000):
            launch()
        platform.device.open("libcupti.so").cuptiActivityFlushAll(0)
        while "budget was used" not in profiler.key_averages().table():
            time.sleep(0.05)
    load_quietly(profiler.capture_path).export_chrome_trace("once.json")
    load_quietly("once.json").export_chrome_trace("twice.json")
    sentence = only([each for each in warnings_of(profiler.capture_path) if "missing from" in each])
    assert "as the collector's budget was used" in sentence
    assert warnings_of("once.json") == warnings_of("twice.json")
    assert warnings_of("once.json").count(sentence) == 1


def test_what_kinetos_log_says_is_given_once():
    path = write_trace(JOB, WARNING=["Exceeded max GPU buffer count"])
    load_quietly(path).export_chrome_trace("again.json")
    assert warnings_of("again.json") == warnings_of(path)


def test_only_sentences_are_read():
    own = {"health": {"device_problems": 1}, "warnings": [3, None, "", {}, 'a "cause"']}
    assert warnings_of(write_trace(JOB, opscope=own))[1:] == ['a "cause"']
