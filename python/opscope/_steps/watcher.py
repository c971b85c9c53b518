"""A thread that looks at a folder from time to time, and does slow work, off the job's steps."""

import contextlib
import queue
import threading
from collections.abc import Callable

from .._problems import warn_once

POLL_SECONDS = 1.0  # a look costs a busy job up to a quarter of a millisecond


class Watcher:
    """Calls each of `looks` about once in POLL_SECONDS, and after each task."""

    def __init__(self, name: str, *looks: Callable[[], object]) -> None:
        self._looks = looks
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)

    def start(self) -> None:
        try:
            self._thread.start()
        except RuntimeError as error:  # at the limit of threads, or as the interpreter ends
            warn_once(f"requests for captures go unanswered: {error}")

    def submit(self, task: Callable[[], object]) -> None:
        if self._thread.is_alive():
            self._tasks.put(task)
        else:
            self._run(task)

    def catch_up(self) -> None:
        """Waits for the tasks so far."""
        is_done = threading.Event()
        self.submit(is_done.set)
        while not is_done.wait(POLL_SECONDS) and self._thread.is_alive():
            pass

    def close(self) -> None:
        """Waits for the tasks."""
        self._tasks.put(None)
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def _run(self, task: Callable[[], object]) -> None:
        try:
            task()
        except Exception as error:
            warn_once(f"a task of the thread {self._thread.name!r} failed: {error}")

    def _work(self) -> None:
        while True:
            with contextlib.suppress(queue.Empty):
                if (task := self._tasks.get(timeout=POLL_SECONDS)) is None:
                    return
                self._run(task)
            for look in self._looks:
                self._run(look)
