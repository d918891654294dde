"""Runs blocks, and schedules the batches of a grid."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Generator, Sequence
from typing import TypeVar

import numpy as np

from ...core.errors import Unsupported
from ...core.limits import flag
from ...ir import Block, Op
from ..paging import keep_freed_memory
from ..traps import Trap
from ..values import Value, reunited
from .frame import Batch, Frame, Run
from .plan import Step
from .table import CannotExecute

T = TypeVar("T")
# Yields a polling loop's op, and whether its last pass left the program just as it was.
Running = Generator[tuple[Op, bool], None, T]


def execute(run: Run, arguments: Sequence[Value]) -> None:
    """Runs every program of the grid to its end."""
    programs, plan = math.prod(run.grid), run.plan
    for limit, size, what in (
        ("max_programs", programs, "a grid of {:,} programs"),
        ("max_tile", plan.largest_tile, "a tile of {:,} elements"),
    ):
        if size > getattr(run.limits, limit):
            raise Unsupported(
                f"{what.format(size)} is over the limit of {getattr(run.limits, limit):,}; raise {flag(limit)}"
            )
    # Programs in lockstep would deadlock on a lock, so those that may wait for each other go one at a time.
    alone = bool(plan.polling) or plan.specialised or any(run.schedule)
    size = 1 if alone else run.batch_size or plan.batch_size

    def raised(kind: str, flags: int) -> None:
        run.raised = True

    keep_freed_memory()
    run.arguments = arguments
    waiting: deque[tuple[Running[list[Value]], int]] = deque()
    with np.errstate(all="call", under="ignore", call=raised):
        chosen = run.only or range(programs)
        for first in chosen[::size]:
            batch = Batch(first, min(size, chosen.stop - first))
            frame = Frame(run, batch, np.arange(batch.size), {})
            task = run_function(frame, plan.module.kernel, arguments)
            if next(task, None) is None:
                run.tick(batch.size)
            else:
                waiting.append((task, batch.size))
                run.waited |= bool(plan.polling)
        idle = 0
        while waiting:
            task, count = waiting.popleft()
            changes = run.changes
            paused = next(task, None)
            if paused is None:
                idle = 0
                run.tick(count)
                continue
            waiting.append((task, count))
            idle = idle + 1 if paused[1] and changes == run.changes else 0
            if idle > 2 * len(waiting):
                who = f"{len(waiting)} programs wait" if len(waiting) > 1 else "a program waits"
                raise CannotExecute(
                    f"deadlock: {who} in this loop for memory that no running program will change", paused[0]
                )


def run_block(frame: Frame, block: Block, arguments: Sequence[Value]) -> Running[list[Value]]:
    """Runs a block up to its terminator, and returns the terminator's operands."""
    frame.env.update(zip(block.args, arguments))
    yield from run_steps(frame, frame.run.plan.steps[block])
    return [frame.env[var] for var in block.ops[-1].operands]


def run_steps(frame: Frame, steps: Sequence[Step]) -> Running[None]:
    env, value_of = frame.env, frame.env.__getitem__
    for op, handler, waits, dead in steps:
        try:
            result = handler(frame, op, *map(value_of, op.operands))
            if waits:
                result = yield from result
        except (CannotExecute, Trap):
            raise
        except Unsupported as error:
            raise CannotExecute(str(error), op) from None
        if isinstance(result, Value):
            env[op.results[0]] = result
        elif result is not None:
            env.update(zip(op.results, result))
        for var in dead:
            del env[var]


def run_function(frame: Frame, function: Op, arguments: Sequence[Value]) -> Running[list[Value]]:
    """Follows the branches between the blocks of a function or a region, which is how an early `return` appears."""
    programs = len(frame.rows)
    callee = frame if function.name != "tt.func" else Frame(frame.run, frame.batch, frame.rows, {}, frame.trip)
    paths = [(callee, np.arange(programs), function.regions[0][0], list(arguments))]
    returned = []
    jumps = 0
    while paths:
        frame, positions, block, values = paths.pop()
        values = yield from run_block(frame, block, values)
        end = block.ops[-1]
        jumps += 1
        if jumps > frame.run.limits.max_trips:
            raise too_many_trips(frame, end)
        if end.name.endswith(".return"):
            returned.append((positions, values))
        elif end.name == "cf.br":
            paths.append((frame, positions, end.successors[0], values))
        elif end.name == "cf.cond_br":
            (condition,), *handed = end.segments(values)
            for side, chosen in reversed(sides(frame, end, condition)):
                if chosen is None:
                    paths.append((frame, positions, end.successors[side], handed[side]))
                else:
                    taken = [value.take(chosen) for value in handed[side]]
                    paths.append((frame.subset(chosen, frame.env), positions[chosen], end.successors[side], taken))
        else:
            raise CannotExecute(f"the op {end.name} is not modelled", end)
    return reunited(returned, programs)


def sides(frame: Frame, op: Op, condition: Value) -> list[tuple[int, np.ndarray | None]]:
    """The sides taken (0 for true), each with the positions of its programs, or None if all take it."""
    decide(frame, op, condition)
    truth = condition.data
    if truth.all():
        return [(0, None)]
    if not truth.any():
        return [(1, None)]
    return [(0, np.flatnonzero(truth)), (1, np.flatnonzero(~truth))]


def decide(frame: Frame, op: Op, *deciders: Value) -> None:
    for value in deciders:
        if value.taint is not None:
            for hear in frame.run.hearers("branching"):
                hear(frame, op, value)


def too_many_trips(frame: Frame, op: Op) -> CannotExecute:
    limit = frame.run.limits.max_trips
    return CannotExecute(f"a loop runs more than {limit:,} times; if it is not endless, raise {flag('max_trips')}", op)
