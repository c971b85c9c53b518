"""Kineto, PyTorch's own collector, for the device alone. The bridge takes its records from memory.

Kineto hands them over only when it stops. So a move, a pause and the end of the budget each stop
it, and it is then started again.
"""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from ... import _core
from ..._enums import ProfilerActivity
from .. import bridge as _bridge
from .. import foreign
from ..options import Options
from . import budget
from .base import Collector, CollectorError, State
from .kineto_bridge import KinetoBridge, Written
from .owner import Owner

# In the capture, with room to spare. Only CUDA's records are stored without their JSON.
_BYTES_PER_CUDA_KERNEL, _BYTES_PER_KERNEL, _BYTES_OF_NAMES = 64, 512, 2 << 20
_WITHOUT_CALLS = {
    "cuda": "CUPTI failed or another tool took it; stop Nsight and other profilers, and run "
    "`opscope doctor`",
    "rocm": "ROCm's tracer came too late, or not at all; start the first profile before the job "
    "uses the device",
}


def new_profiler(options: Options, **host: Any) -> Any:
    """PyTorch knows which of Kineto's activities and settings belong to a device."""
    import torch

    if _bridge.is_torch_profiling():
        raise CollectorError("torch.profiler is running, and has Kineto; stop it first")
    accelerator = options.activities.accelerator
    if accelerator:
        is_custom = accelerator.activity is ProfilerActivity.NPU
        name = "PrivateUse1" if is_custom else accelerator.activity.name
        if all(each.name != name for each in torch._C._autograd._supported_activities()):
            raise CollectorError(f"this PyTorch has no tracer for {accelerator.platform}")
    return torch.autograd.profiler.profile(
        use_device=accelerator.device_type if accelerator else None,
        use_cpu=bool(host),
        use_kineto=True,
        **{"experimental_config": options.torch_config} | host,
    )


def check_not_full() -> None:
    import torch

    if getattr(torch.autograd, "_is_kineto_stopped", bool)():
        raise CollectorError(
            "its buffers filled up, and it dropped all that came later; record fewer steps, "
            'or on CUDA use collector="native"'
        )


class KinetoCollector(Collector):
    needs_monitor = True
    rival = foreign.TORCH
    usual_seconds = 60.0

    def __init__(self, options: Options, folder: Path, bridge: KinetoBridge) -> None:
        super().__init__(options, folder)
        assert options.activities.accelerator
        self._platform = options.activities.accelerator.platform
        self._bridge = bridge
        self._budget = budget.Budget(options.has_schedule)
        self._state = State.ENDED
        self._is_paused = self._is_ending = False
        self._is_prepared = False  # only the worker uses this
        self._facts: str | None = None
        self._has_recorded_facts = False
        self._calls = 0

    # On the worker's thread

    def _prepare(self) -> None:
        self._bridge.claim()
        self._bridge.limit(self._budget.limit)
        self._profiler._prepare_trace()
        self._is_prepared = True
        if self._platform == "cuda":
            self._bridge.tap()

    def _start(self) -> None:
        if (self._bridge.held() or 0) > budget.KERNELS // 10:  # a long warm-up used the budget
            self._release()
        if not self._is_prepared:
            self._prepare()
        self._bridge.start()

    def _stop(self) -> None:
        if not self._is_prepared:
            return
        self._is_prepared = False
        # Kineto would shut CUPTI down in the background, beneath the start that follows.
        defers_teardown = not self._is_ending and os.environ.get("TEARDOWN_CUPTI") == "1"
        if defers_teardown:
            os.environ["TEARDOWN_CUPTI"] = "0"
        try:
            self._bridge.stop()
        finally:
            if defers_teardown:
                os.environ["TEARDOWN_CUPTI"] = "1"

    def _write(self, has_waited: bool) -> Written:
        written = self._bridge.write(has_waited)
        self._facts = self._facts or self._bridge.describe()
        self._bridge.discard()
        return written

    def _release(self) -> None:
        try:
            self._stop()
        finally:
            self._bridge.discard()

    # On the caller's

    def prepare(self) -> None:
        self._profiler = new_profiler(self.options)
        self._owner = Owner(self.options, self.usual_seconds)
        try:
            self._owner.run(self._prepare)
        except BaseException:
            self._close()
            raise

    def _close(self) -> None:
        with contextlib.suppress(CollectorError):  # the first failure is the one to tell
            self._owner.finish(self._release)

    def start(self) -> None:
        self._owner.run(self._start)

    def _enter(self, state: State, moment: int) -> None:
        self._state = state
        _core.record_collector_state(state, moment)

    def attach(self) -> None:
        self._budget.restart()
        self._since = _core.record_moment()
        self._enter(State.HOLDING, self._since)

    def _resume(self) -> None:
        try:
            self.start()
        except BaseException:
            self._enter(State.FAILED, _core.record_moment())
            raise
        self.attach()

    def _hand_over(self, state: State, has_waited: bool = True) -> None:
        """Stops Kineto, and has its records written into the capture."""
        if self._state is not State.HOLDING:
            return
        moment, is_over_budget = _core.record_moment(), self._held() >= self._budget.limit
        try:
            self._owner.run(self._stop)
            # This is mostly our own work, which a short limit for the vendor must not cut off.
            written = self._owner.run(lambda: self._write(has_waited), self.usual_seconds)
        except BaseException:
            self._enter(State.FAILED, self._since)
            raise
        self._budget.learn(written.tasks)
        self._calls += written.calls
        if written.is_out_of_space:
            state = State.OUT_OF_SPACE
        elif written.missing_from and state is not State.OUT_OF_SPACE:
            is_unwaited = state is State.MOVING and not has_waited and not is_over_budget
            state = State.MOVING_UNWAITED if is_unwaited else State.OVER_BUDGET
        self._enter(state, max(written.missing_from or moment, self._since))
        self._record_facts()
        check_not_full()

    def _held(self) -> int:
        held = self._bridge.held()
        return self._budget.estimate() if held is None else held

    def end_step(self) -> bool:
        self._budget.count_step()
        self._bridge.limit(self._budget.limit)
        if self._state is State.HOLDING:
            return self._held() >= budget.KERNELS
        return self._state is State.OVER_BUDGET and not self._is_paused

    def move(self, has_waited: bool) -> None:
        try:
            self._hand_over(State.MOVING, has_waited)
        finally:
            if self._state in (State.MOVING, State.MOVING_UNWAITED, State.OVER_BUDGET):
                self._resume()

    def bytes_to_set_aside(self, limit: int) -> int:
        held = self._held() if self._state is State.HOLDING else 0
        each = _BYTES_PER_CUDA_KERNEL if self._platform == "cuda" else _BYTES_PER_KERNEL
        return min(limit // 2, _BYTES_OF_NAMES + held * each)

    def check(self, has_space: bool) -> State | None:
        if not has_space:
            self._hand_over(State.OUT_OF_SPACE, has_waited=False)
        elif self._state is State.HOLDING and self._held() >= self._budget.limit:
            self._hand_over(State.OVER_BUDGET, has_waited=False)
        return None

    def pause(self, paused: bool) -> None:
        self._is_paused = paused
        if paused:
            self._hand_over(State.ENDED)
        elif self._state in (State.ENDED, State.OVER_BUDGET):
            self._resume()

    def _record_facts(self) -> None:
        if self._has_recorded_facts:
            return
        self._has_recorded_facts = True
        with contextlib.suppress(ValueError):
            for key, value in json.loads(self._facts or "{}").items():
                if key != "trace_id":
                    _core.record_metadata(key, json.dumps(value))

    def stop(self, records: Path | None) -> None:
        self._is_ending = True
        try:
            if records:
                self._hand_over(State.ENDED)
        finally:
            self._close()
        # The wait was such a call.
        is_blind = self.has_seen_wait and not self._calls and self._state is State.ENDED
        if records and is_blind and (cause := _WITHOUT_CALLS.get(self._platform)):
            raise CollectorError(f"it saw no call of the runtime, so {cause}")
