"""Changes of state that complete or roll back, whatever interrupts them.

Ctrl-C can raise at any line, and a signal's handler or a finaliser can call us between any two. So
each resource is noted before it is taken and forgotten after it is released, and each release may
be repeated. A transition that was interrupted is then mended by one more call.
"""

import enum
import threading
from collections.abc import Callable

Action = Callable[[], object]


class State(enum.Enum):
    """Of a recording. It only moves forward, and may go to DONE from any other."""

    IDLE = enum.auto()
    PREPARED = enum.auto()
    ACTIVE = enum.auto()
    DONE = enum.auto()


def complete(action: Action, recover: Action | None = None) -> None:
    """If the action raises, `recover` or else the action itself runs before the error goes on."""
    try:
        action()
    except BaseException:
        (recover or action)()
        raise


class _Deferred(threading.local):
    def __init__(self) -> None:
        self.calls: list[tuple[Transitions, Action, Action | None]] = []


class Transitions:
    """Those of one object, one at a time.

    Another thread's call waits. One that arrives on the thread of a running transition, from a
    handler of the user's or of a signal, is deferred until that transition has ended. So is one
    that arrives during a transition of an `inner`, as the thread that it waits for may need that.
    """

    def __init__(self, *inner: "Transitions") -> None:
        self._inner = inner
        self.reset()

    def reset(self) -> None:
        """For a forked child, in which the thread that holds the lock may be missing."""
        self._lock = threading.RLock()
        self._is_owned: Callable[[], bool] = self._lock._is_owned  # type: ignore[attr-defined]
        self._deferred = _Deferred()

    def run(self, action: Action, recover: Action | None = None) -> None:
        """As `complete`."""
        for running in (self, *self._inner):
            if running._is_owned():
                running._deferred.calls.append((self, action, recover))
                return
        deferred = self._deferred.calls
        try:
            with self._lock:
                complete(action, recover)
        finally:
            if self._is_owned():  # an exception came between the block and its exit
                self._lock.release()
            if deferred:
                Transitions.run(*deferred.pop(0))

    def is_deferred(self, action: Action) -> bool:
        return any(each == action for _, each, _ in self._deferred.calls)
