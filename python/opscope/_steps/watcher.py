"""Looking at a folder from time to time, and doing slow work, off the job's steps.

A process's second thread makes glibc and libstdc++ take locks for good, which slows operators by
some 0.4%. So in a job that has only one, and whose folder is local, the steps themselves look. The
thread starts as soon as there is work for it, the job has another, or the steps are far apart.
"""

from __future__ import annotations

import ctypes
import functools
import os
import queue
import threading
from collections.abc import Callable
from pathlib import Path
from time import monotonic

from .._problems import warn_once

POLL_SECONDS = 1.0  # a look costs a busy job up to a quarter of a millisecond
_LOCAL_FILE_SYSTEMS = {"btrfs", "ext4", "f2fs", "overlay", "tmpfs", "xfs"}
_MOST_LATE_LOOKS = 2  # in a row; the first step of a job is often long


@functools.cache
def _single_thread_flag() -> ctypes.c_bool:
    try:
        return ctypes.c_bool.in_dll(ctypes.CDLL(None), "__libc_single_threaded")
    except ValueError:  # before glibc 2.32
        return ctypes.c_bool(False)


def is_single_threaded() -> bool:
    """Whether the process has never had a second thread."""
    return _single_thread_flag().value


def _is_local(folder: Path) -> bool:
    try:
        device = folder.stat().st_dev
        mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    except OSError:
        return False
    numbers = f"{os.major(device)}:{os.minor(device)}"
    return any(
        line.partition(" - ")[2].partition(" ")[0] in _LOCAL_FILE_SYSTEMS
        for line in mounts
        if line.split(" ")[2:3] == [numbers]
    )


class Watcher:
    """Calls `look` about once in POLL_SECONDS, and after each task."""

    def __init__(self, name: str, folder: Path, look: Callable[[], None]) -> None:
        self._name, self._look = name, look
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._starting = threading.RLock()
        self._thread: threading.Thread | None = None
        self._is_closed = False
        self._due, self._late_looks = monotonic() + POLL_SECONDS, 0
        if not is_single_threaded() or not _is_local(folder):
            self.use_thread()

    def use_thread(self) -> bool:
        """Returns whether there is one. If none can be started, the steps go on looking."""
        with self._starting:
            if self._thread is None and not self._is_closed:
                thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                try:
                    thread.start()
                except RuntimeError:  # at the limit of threads, or as the interpreter ends
                    return False
                self._thread = thread
            return self._thread is not None

    def step(self) -> None:
        if self._thread or (now := monotonic()) < self._due:
            return
        self._late_looks = self._late_looks + 1 if now > self._due + POLL_SECONDS else 0
        self._due = now + POLL_SECONDS
        self._look()
        if self._late_looks >= _MOST_LATE_LOOKS or not is_single_threaded():
            self.use_thread()

    def submit(self, task: Callable[[], object]) -> None:
        if self.use_thread():
            self._tasks.put(task)
        else:
            self._run(task)

    def catch_up(self) -> threading.Event:
        """The result is set when the tasks so far are done."""
        is_done = threading.Event()
        if self._thread:
            self._tasks.put(is_done.set)
        else:
            is_done.set()
        return is_done

    def close(self) -> None:
        """Waits for the tasks."""
        with self._starting:
            self._is_closed = True
        if self._thread:
            self._tasks.put(None)
            self._thread.join()

    def _run(self, task: Callable[[], object]) -> None:
        try:
            task()
        except Exception as error:
            warn_once(f"a task of the thread {self._name!r} failed: {error}")

    def _work(self) -> None:
        while True:
            try:
                task = self._tasks.get(timeout=POLL_SECONDS)
            except queue.Empty:
                pass
            else:
                if task is None:
                    return
                self._run(task)
            self._look()
