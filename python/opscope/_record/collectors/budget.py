"""How many kernels a vendor's collector may hold in its memory, and how many it does."""

from ... import _core

KERNELS = 250_000  # about 150 MiB of Kineto's memory while it stops


class Budget:
    """For one stretch of collection. Where the vendor does not tell, the kernels are estimated."""

    def __init__(self, has_steps: bool) -> None:
        self.has_steps = has_steps
        # Guesses for eager code and for graphs, until there is a stretch to learn from.
        self._per_operator, self._per_step = 1 / 8, 250.0
        self.restart()

    @property
    def limit(self) -> int:
        """The step that passes the budget may go on to its end."""
        return 2 * KERNELS if self.has_steps else KERNELS

    def restart(self) -> None:
        self._first_operator, self._steps = _core.record_range_count(), 0

    def count_step(self) -> None:
        self.has_steps = True
        self._steps += 1

    def _operators(self) -> int:
        return _core.record_range_count() - self._first_operator

    def estimate(self) -> int:
        return int(max(self._operators() * self._per_operator, self._steps * self._per_step))

    def learn(self, kernels: int) -> None:
        """A short or quiet stretch says little of the next, so the rates fall only slowly."""
        if self.estimate() < KERNELS and kernels < KERNELS:
            return
        if operators := self._operators():
            self._per_operator = max(min(kernels / operators, 1), self._per_operator / 16)
        if self._steps:
            self._per_step = max(kernels / self._steps, self._per_step / 16)
