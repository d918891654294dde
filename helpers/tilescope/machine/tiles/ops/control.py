"""Branches, loops and calls, where the programs of a batch may part ways; asserts, prints and barriers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....ir import Op
from ....ir.mlir.traits import PROBE
from ... import dtypes
from ...programs import Programs, program_id
from ...traps import Trap
from ...values import Value, as_run, reunited
from ..frame import Frame, TileRun
from ..interpreter import Running, decide, run_block, run_function, sides, too_many_trips
from ..table import CannotExecute, executes
from .long_loops import run_together


@executes("scf.if")
def branch(frame: Frame, op: Op, condition: Value) -> Running[list[Value]]:
    parts: list[Any] = []
    for side, chosen in sides(frame, op, condition):
        if op.regions[side]:
            inner = frame if chosen is None else frame.subset(chosen, frame.run.plan.captured[op])
            parts.append((chosen, (yield from run_block(inner, op.regions[side][0], ()))))
    return reunited(parts, len(frame.rows))


class _Loop:
    """The programs that are still in a loop, and the results of those that have left it."""

    def __init__(self, frame: Frame, op: Op) -> None:
        self.op, self.programs = op, len(frame.rows)
        self.frame = Frame(frame.run, frame.batch, frame.rows, frame.env)
        self.positions = np.arange(self.programs)
        self.finished: list[tuple[dtypes.Array, list[Value]]] = []

    def keep(self, stay: dtypes.Array, leave: dtypes.Array, values: list[Value]) -> list[Value]:
        """Lets some programs leave with `values` as their results. Returns the values of those that stay."""
        gone, kept = as_run(leave), as_run(stay)
        self.finished.append((self.positions[gone], [value.take(gone) for value in values]))
        self.frame = self.frame.subset(stay, self.frame.run.plan.captured[self.op])
        self.positions = self.positions[kept]
        return [value.take(kept) for value in values]

    def enter(self, trip: int) -> None:
        self.frame.trip = trip
        if trip & 15 == 15:
            self.frame.run.tick(0)

    def results(self, values: list[Value]) -> list[Value]:
        return reunited([*self.finished, (self.positions, values)], self.programs)


@executes("scf.for")
def for_loop(frame: Frame, op: Op, start: Value, stop: Value, step: Value, *initial: Value) -> Running[list[Value]]:
    decide(frame, op, start, stop, step)
    for handle in frame.run.handlers("on_for_loop"):
        handle(frame, op, start, stop, step)
    read = dtypes.unsigned if op.attrs.get("unsignedCmp") else np.asarray
    counter, end, stride = (read(value.data).astype(np.int64) for value in (start, stop, step))
    if (stride <= 0).any():
        _mislead(frame, op, (start, stop, step), (stride < 0) & (counter != end))
        if ((stride <= 0) & (counter < end)).any():
            raise CannotExecute("an endless loop: its step is not positive", op, "loop-step")
    trips = np.maximum(-((counter - end) // np.maximum(stride, 1)), 0)
    fewest, most = int(trips.min()), int(trips.max())
    if most > frame.run.limits.max_trips:
        raise too_many_trips(frame, op)
    for handle in frame.run.handlers("on_trip_count"):
        handle(frame, op, trips)
    loop, carried = _Loop(frame, op), list(initial)
    done = run_together(loop.frame, op, counter, stride, fewest, carried)
    counter = counter + done * stride
    for trip in range(done, most):
        if trip == fewest:
            stay, leave = (trips > trip).nonzero()[0], (trips == trip).nonzero()[0]
            if op in frame.run.plan.orderless:  # sorted, the programs that stay longer are a slice, and are not copied
                stay = stay[trips[stay].argsort(kind="stable")]
            carried = loop.keep(stay, leave, carried)
            counter, stride, trips = (a[stay] if len(a) > 1 else a for a in (counter, stride, trips))
            fewest = int(trips.min())
        loop.enter(trip)
        carried = yield from run_block(loop.frame, op.regions[0][0], [Value(counter.astype(start.dtype)), *carried])
        counter = counter + stride
    return loop.results(carried)


@executes("scf.while")
def while_loop(frame: Frame, op: Op, *initial: Value) -> Running[list[Value]]:
    run, loop, carried = frame.run, _Loop(frame, op), list(initial)
    deciding = run.plan.deciders[op].carried if _ends_by_itself(run, op) else None
    for trip in range(run.limits.max_trips + 1):
        loop.enter(trip)
        changes, before = run.changes, carried
        condition, *passed = yield from run_block(loop.frame, op.regions[0][0], carried)
        taken = sides(loop.frame, op, condition)
        for handle in run.handlers("on_trip_count") if taken[-1][0] == 1 else ():
            handle(Programs(frame.first, loop.frame.rows[~loop.frame.each(condition.data)]), op, np.array([trip]))
        if taken[0][0] == 1:
            return loop.results(passed)
        if len(taken) == 2:
            passed = loop.keep(np.flatnonzero(condition.data), np.flatnonzero(~condition.data), passed)
        carried = yield from run_block(loop.frame, op.regions[1][0], passed)
        if len(taken) == 1 and deciding is not None and all(_same(before[i], carried[i]) for i in deciding):
            raise CannotExecute(
                "an endless loop: an iteration changes nothing that its condition depends on"
                + (" (a load that polls must be volatile)" if run.plan.deciders[op].read else ""),
                op,
                "loop-condition",
            )
        same = len(taken) == 1 and changes == run.changes and all(map(_same, before, carried))
        if op in run.plan.polling:
            yield op, same
        elif same:
            raise CannotExecute(
                "an endless loop: an iteration changes nothing (a load that polls must be volatile)",
                op,
                "loop-unchanged",
            )
    raise too_many_trips(frame, op)


def _same(old: Value, new: Value) -> bool:
    return old is new or np.array_equal(old.data, new.data, equal_nan=old.dtype.kind == "f")


def _ends_by_itself(run: TileRun, loop: Op) -> bool:
    """Whether no store, of its own or of a program that it waits for, can have a say in a loop's end."""

    def allocations(roots: list[int]) -> set[Any]:
        return {run.memory.views[run.arguments[root].owner or run.memory.nowhere].allocation for root in roots}

    read, written = run.plan.deciders[loop].read, run.plan.deciders[loop].written
    if read is None or (read and (written is None or loop in run.plan.polling)):
        return False
    return allocations(read).isdisjoint(allocations(written or []))


@executes("tt.call")
def call(frame: Frame, op: Op, *arguments: Value) -> Running[list[Value]]:
    return (yield from run_function(frame, frame.run.plan.module.functions[op.attrs["callee"]], arguments))


@executes("gpu.barrier")
def barrier(frame: Frame, op: Op) -> None:
    for handle in frame.run.handlers("on_barrier"):
        handle(frame)


@executes("tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents")
def between_launches(frame: Frame, op: Op) -> None:
    """Here a launch has ended before the next one starts."""


@executes("llvm.intr.assume")
def assume(frame: Frame, op: Op, condition: Value) -> None:
    _mislead(frame, op, (condition,), condition.data == 0)


def _mislead(frame: Frame, op: Op, operands: tuple[Value, ...], programs: dtypes.Array) -> None:
    if programs.any():
        for handle in frame.run.handlers("on_broken_assumption"):
            handle(frame, op, operands, frame.each(programs))


@executes("tt.assert")
def device_assert(frame: Frame, op: Op, condition: Value) -> None:
    if not condition.data.all():
        decide(frame, op, condition)
        program = frame.programs[np.argwhere(condition.data == 0)[0][0]]
        raise Trap(f"device-side assert triggered: {op.attrs['message']}", op, int(program), "assert")


@executes("tt.print")
def device_print(frame: Frame, op: Op, *operands: Value) -> None:
    """One line for each program and lane, in the GPU's format."""
    if op.attrs["prefix"].startswith(PROBE):
        for handle in frame.run.handlers("on_probe"):
            handle(frame, op, operands)
        return
    lines = []
    signed = op.attrs.get("isSigned") or [1] * len(operands)
    for row, program in enumerate(frame.programs.tolist()):
        head = "pid ({}, {}, {})".format(*program_id(frame.run.grid, program))
        if not operands:
            lines.append(head + op.attrs["prefix"])
        for number, (var, value) in enumerate(zip(op.operands, operands)):
            shape, data = var.type.shape, value.data[min(row, len(value.data) - 1), ...]
            if op.attrs.get("hex") or var.type.element == "ptr":
                data, form = dtypes.to_bits(data, var.type.element), f"#0{2 * dtypes.itemsize(var.type.element) + 2}x"
            else:
                data = data if signed[number] or var.type.is_float else dtypes.unsigned(data)
                form = "f" if var.type.is_float else "d"
            label = op.attrs["prefix"] + (f"(operand {number}) " if len(operands) > 1 else "")
            for index, item in np.ndenumerate(np.broadcast_to(data, shape)):
                lane = ", ".join(f"{i:{len(str(size))}}" for i, size in zip(index, shape))
                lines.append(f"{head} idx ({lane}){label}{item:{form}}")
    frame.run.output("\n".join(lines))
