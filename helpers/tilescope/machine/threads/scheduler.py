"""Runs a batch of threads. Those that are earliest in the code go first, so warps that parted rejoin where they can."""

from __future__ import annotations

import enum
import functools
from typing import Any

import numpy as np

from ...ir.ptx.model import Instruction, Kernel
from ...model.options import flag
from ...util.errors import Unsupported
from ..dtypes import Array
from . import meetings
from .events import Fault
from .operands import reader
from .state import ThreadRun, Threads
from .table import decoded

_IDLE_ROUNDS = 4
_NESTED_TRIPS = 16  # branches back are counted over all loops together, so they get this many times the limit
_THREADS_IN_A_UNIT = 1024  # up to about this many, an instruction's cost is Python's and not NumPy's
Paths = dict[int, Array]  # the threads at each place


class Turn(enum.Enum):
    """What an action may return, besides the number of an instruction, or an array of those."""

    EXIT = enum.auto()
    BARRIER = enum.auto()


class OverBudget(Unsupported):
    pass


class Refused(Unsupported):
    def __init__(self, error: Unsupported, instruction: Instruction) -> None:
        super().__init__(str(error), error.cause)
        self.instruction = instruction


@functools.lru_cache(maxsize=32)
def _steps(kernel: Kernel) -> list[Any]:
    """Filled as instructions are reached, so what never runs need not be modelled."""
    return [None] * len(kernel.instructions)


def _join(paths: Paths, place: int, threads: Array) -> None:
    if threads.any():
        paths[place] = paths[place] | threads if place in paths else threads


class Scheduler:
    def __init__(self, t: Threads) -> None:
        self._t, self._trips = t, 0
        self._ready: Paths = {0: t.alive}
        self._waiting: Paths = {}  # at a barrier
        self._spinning: Paths = {}  # in a loop that polls; they go on when no others can

    def run(self) -> None:
        t, idle, changes = self._t, 0, -1
        try:
            while self._ready or self._spinning:
                if not self._ready:
                    idle, changes = idle + 1 if changes == t.changes else 0, t.changes
                    if idle > _IDLE_ROUNDS:
                        break
                    self._ready, self._spinning = self._spinning, {}
                place = min(self._ready)
                self._follow(place, self._ready.pop(place))
                for place, threads in list(self._waiting.items()):
                    if not t.blocked[threads].all():
                        _join(self._ready, place, threads & ~t.blocked)
                        _join(self._waiting, place, self._waiting.pop(place) & t.blocked)
        except Unsupported as error:
            raise error if isinstance(error, Fault | OverBudget) else Refused(error, t.instruction) from None
        for place, threads in [*self._spinning.items(), *((n - 1, each) for n, each in self._waiting.items())]:
            t.instruction = t.run.kernel.instructions[place]
            raise t.fault("deadlock: it waits at a barrier that nothing can complete", np.argmax(threads))

    def _follow(self, place: int, threads: Array) -> None:
        """Executes until these threads part, wait, or catch up with others."""
        t = self._t
        code, steps, stop = t.run.kernel.instructions, _steps(t.run.kernel), min(self._ready, default=1 << 62)
        on = None if threads.all() else threads
        partly = on is not None and bool((on != t.alive).any())
        t.polled, cost = False, 0
        while place < stop:
            i = t.instruction = code[place]
            t.on, t.partly = on, partly
            place += 1
            if i.guard is not None:
                truth = reader(i.guard, "pred")(t)
                chosen = np.count_nonzero(truth if on is None else truth & on)
                if not chosen:
                    continue
                if chosen < (len(truth) if on is None else np.count_nonzero(on)):
                    t.on, t.partly = truth & threads, True
            if (step := steps[place - 1]) is None:
                step = steps[place - 1] = decoded(i)
            cost += step[1]
            if (turn := step[0](t)) is None or (turn is Turn.BARRIER and not t.barriers and not self._waiting):
                continue
            if isinstance(turn, int) and t.on is on and not (turn < place and t.polled):
                cost = self._looping(cost) if turn < place else cost
                place = turn
                continue
            self._part(place, threads, turn)
            break
        else:
            _join(self._ready, place, threads)
        t.run.spent += cost * (1 + t.count / _THREADS_IN_A_UNIT) + 10

    def _part(self, place: int, threads: Array, turn: Any) -> None:
        t, taking = self._t, self._t.mask
        _join(self._ready, place, threads & ~taking)
        if turn is Turn.EXIT:
            t.alive = t.alive & ~taking
            for name in list(t.barriers):
                meetings.release(t, name)
        elif turn is Turn.BARRIER:
            _join(self._waiting, place, taking)
        else:
            targets = t.each(np.atleast_1d(turn))
            for target in np.unique(targets[taking]).tolist():
                if target < place:
                    self._looping(0)
                _join(
                    self._spinning if target < place and t.polled else self._ready, target, taking & (targets == target)
                )

    def _looping(self, cost: int) -> int:
        t, run = self._t, self._t.run
        run.spent += cost * (1 + t.count / _THREADS_IN_A_UNIT)
        self._trips += 1
        _require_budget(run)
        if self._trips > _NESTED_TRIPS * run.max_trips:
            raise Unsupported(f"its PTX loops too often; if it is not endless, raise {flag('max_trips')}", "max_trips")
        if not self._trips % 256:
            run.tick(0)
        for listener in run.listeners:
            listener.on_back_edge()
        return 0


def _require_budget(run: ThreadRun) -> None:
    if run.spent > run.budget:
        raise OverBudget("its PTX runs too long for a sample", "ptx-budget")


def execute(t: Threads) -> None:
    _require_budget(t.run)
    for listener in t.run.listeners:
        listener.on_batch_start(t.geometry)
    try:
        with np.errstate(all="ignore"):
            Scheduler(t).run()
    finally:
        for listener in t.run.listeners:
            listener.on_batch_end()
