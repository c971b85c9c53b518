"""A thread that looks at something from time to time, and does slow work, off the job's steps."""

import contextlib
import queue
import threading

from .._problems import warn_once, warning_of
from .transitions import Action

POLL_SECONDS = 1.0  # a look costs a busy job up to a quarter of a millisecond


class Watcher:
    """Calls each of `looks` about once in `seconds`, or else POLL_SECONDS, and after each task."""

    def __init__(self, name: str, *looks: Action, seconds: float = 0) -> None:
        self._looks, self._seconds = looks, seconds
        self._tasks: queue.SimpleQueue[Action | None] = queue.SimpleQueue()
        self.thread = threading.Thread(target=self._work, name=name, daemon=True)

    def start(self) -> None:
        """For one that the job can do without. Else start its thread."""
        with warning_of("requests for captures go unanswered", warn_once):
            self.thread.start()  # which fails at the limit of threads, or as the interpreter ends

    def submit(self, task: Action) -> None:
        if self.thread.is_alive():
            self._tasks.put(task)
        else:
            self._run(task)

    def catch_up(self) -> None:
        """Waits for the tasks so far."""
        is_done = threading.Event()
        self.submit(is_done.set)
        while not is_done.wait(POLL_SECONDS) and self.thread.is_alive():
            pass

    def close(self) -> None:
        """Waits for the tasks."""
        self._tasks.put(None)
        if self.thread.is_alive() and self.thread is not threading.current_thread():
            self.thread.join()

    def _run(self, task: Action) -> None:
        with warning_of(f"a task of the thread {self.thread.name!r} failed", warn_once):
            task()

    def _work(self) -> None:
        while True:
            with contextlib.suppress(queue.Empty):
                if (task := self._tasks.get(timeout=self._seconds or POLL_SECONDS)) is None:
                    return
                self._run(task)
            for look in self._looks:
                self._run(look)
