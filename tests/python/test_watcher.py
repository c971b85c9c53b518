"""The thread that looks for requests, and saves rings."""

import threading

import pytest

import opscope
from opscope._record.watcher import Watcher


def thread_of_a_task(watcher):
    threads = []
    watcher.start()
    watcher.submit(lambda: threads.append(threading.current_thread().name))
    watcher.catch_up()
    watcher.close()
    return threads


def test_tasks_are_off_the_steps():
    assert thread_of_a_task(Watcher("watcher", int)) == ["watcher"]
    assert "watcher" not in [each.name for each in threading.enumerate()]


def test_tasks_are_done_even_if_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.warns(opscope.OpscopeWarning, match="go unanswered"):
        assert thread_of_a_task(Watcher("watcher", int)) == [threading.current_thread().name]
