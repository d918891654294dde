"""Run: one execution of a module over a grid. Frame: the programs that are at the same place in it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..ir import Op, Var
from ..limits import Limits
from .dtypes import Array
from .events import Listener
from .memory import Memory
from .values import Value

if TYPE_CHECKING:
    from .plan import Plan


class Schedule(NamedTuple):
    """Which async ops take effect when they are waited for, and not when they are issued."""

    late_fills: bool
    late_reads: bool


SCHEDULES = {"earliest": Schedule(False, False), "latest": Schedule(True, True), "mixed": Schedule(False, True)}


@dataclass(eq=False)
class Run:
    plan: Plan
    grid: tuple[int, int, int]
    memory: Memory
    listeners: Sequence[Listener] = ()
    limits: Limits = field(default_factory=Limits)
    schedule: Schedule = SCHEDULES["earliest"]
    batch_size: int | None = None  # by default, what fits the cache
    output: Callable[[str], Any] = print  # receives device prints
    tick: Callable[[int], None] = lambda done: None  # hears of finished programs, and of 0 during long loops
    changes: int = 0  # rises whenever memory may have changed: a program that spins can do nothing until it does
    raised: bool = False  # set by NumPy when the CPU flags an overflow, a division by zero or an invalid operation

    def program_id(self, program: Any) -> tuple[Any, Any, Any]:
        x, y, _ = self.grid
        return program % x, program // x % y, program // (x * y)


@dataclass(eq=False)
class Batch:
    first: int  # the number of its first program
    size: int
    shared: Any = None  # its shared memory, once TTGIR asks for some


@dataclass(eq=False)
class Frame:
    run: Run
    batch: Batch
    rows: Array  # which programs of the batch
    env: dict[Var, Value]
    trip: int | None = None  # the iteration of the innermost loop

    @property
    def programs(self) -> Array:
        return self.rows + self.batch.first

    def subset(self, positions: Array, needed: Iterable[Var]) -> Frame:
        env = {var: self.env[var].take(positions) for var in needed if var in self.env}
        return Frame(self.run, self.batch, self.rows[positions], env, self.trip)

    def each(self, array: Array) -> Array:
        """A scalar for every program."""
        return np.broadcast_to(array, self.rows.shape)

    def announce(self, op: Op, operands: Sequence[Value], result: Value, raised: bool = False) -> Value:
        if raised or result.marks is not None:
            for listener in self.run.listeners:
                listener.computed(self, op, operands, result, raised)
        return result
