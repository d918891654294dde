"""TileRun: one execution of a module over a grid. Frame: the programs that are at the same place in it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...ir import Op, Var
from ...model.options import Limits
from ..dtypes import Array
from ..events import Listener
from ..memory import Memory
from ..programs import Programs
from ..values import Value, as_run
from .lowering import Lowering
from .plan import Plan


class Schedule(NamedTuple):
    """Which async ops take effect when they are waited for, and not when they are issued."""

    late_fills: bool
    late_reads: bool


SCHEDULES = {"earliest": Schedule(False, False), "latest": Schedule(True, True), "mixed": Schedule(False, True)}


@functools.cache
def _overriding(kinds: tuple[type, ...], event: str) -> list[int]:
    return [n for n, kind in enumerate(kinds) if getattr(kind, event) is not getattr(Listener, event)]


@dataclass(eq=False)
class TileRun:
    plan: Plan
    lowering: Lowering
    grid: tuple[int, int, int]
    memory: Memory
    listeners: Sequence[Listener] = ()
    limits: Limits = field(default_factory=Limits)
    schedule: Schedule = SCHEDULES["earliest"]
    batch_size: int | None = None  # by default, what fits the cache
    only: Sequence[range] | None = None  # the programs to run; by default, all
    resident: Callable[[], int] | None = None  # how many programs the card holds at once; asked only once many wait
    output: Callable[[str], Any] = print  # receives device prints
    tick: Callable[[int], None] = lambda done: None  # hears of finished programs, and of 0 during long loops
    arguments: Sequence[Value] = ()  # the kernel's
    readings: dict[int, int] = field(default_factory=dict)  # how often each program has read a clock
    changes: int = 0  # rises whenever memory may have changed: a program that spins can do nothing until it does
    raised: bool = False  # set by NumPy when the CPU flags an overflow, a division by zero or an invalid operation
    _handlers: dict[str, list[Callable[..., None]]] = field(default_factory=dict)

    def handlers(self, event: str) -> list[Callable[..., None]]:
        """The methods of the listeners that do something at an event."""
        if (known := self._handlers.get(event)) is None:
            own = _overriding(tuple(map(type, self.listeners)), event)
            known = self._handlers[event] = [getattr(self.listeners[n], event) for n in own]
        return known


@dataclass(eq=False)
class Batch:
    first: int  # the number of its first program
    size: int
    shared: Any = None  # its shared memory, once TTGIR asks for some


class Frame(Programs):
    def __init__(self, run: TileRun, batch: Batch, rows: Array, env: dict[Var, Value], trip: int | None = None) -> None:
        super().__init__(batch.first, rows, trip)
        self.run, self.batch, self.env = run, batch, env

    def subset(self, positions: Array, needed: Iterable[Var]) -> Frame:
        chosen = as_run(positions)
        env = {var: self.env[var].take(chosen) for var in needed if var in self.env}
        return Frame(self.run, self.batch, self.rows[positions], env, self.trip)

    def announce(self, op: Op, operands: Sequence[Value], result: Value, raised: bool = False) -> Value:
        if raised or result.taint is not None:
            for handle in self.run.handlers("on_arithmetic"):
                handle(self, op, operands, result, raised)
        return result
