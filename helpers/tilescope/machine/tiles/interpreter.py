"""Runs blocks, and schedules the batches of a grid."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Generator, Sequence
from typing import TypeVar

import numpy as np

from ...ir import Block, Op
from ...model.options import flag
from ...util.errors import Unsupported
from ..paging import keep_freed_memory
from ..programs import Programs
from ..traps import Trap
from ..values import Value, reunited
from .frame import Batch, Frame, TileRun
from .plan import Step
from .table import CannotExecute

_FEWEST_RESIDENT = 16  # programs, on any card
_PATIENCE = 32  # turns for each program on a full card. A loop that counts its trips or stores never looks idle
T = TypeVar("T")
# Yields a polling loop's op, and whether its last pass left the program just as it was.
Running = Generator[tuple[Op, bool], None, T]


def execute(run: TileRun, arguments: Sequence[Value]) -> None:
    """Runs every program of the grid to its end."""
    programs, plan = math.prod(run.grid), run.plan
    for limit, size, what in (
        ("max_programs", programs, "a grid of {:,} programs"),
        ("max_tile", plan.largest_tile, "a tile of {:,} elements"),
    ):
        if size > getattr(run.limits, limit):
            raise Unsupported(
                f"{what.format(size)} is over the limit of {getattr(run.limits, limit):,}; raise {flag(limit)}", limit
            )
    # Programs in lockstep would deadlock on a lock, so those that may wait for each other go one at a time.
    alone = bool(plan.polling) or plan.specialised or any(run.schedule)
    size = 1 if alone else run.batch_size or plan.batch_size

    def raised(kind: str, flags: int) -> None:
        run.raised = True

    keep_freed_memory()
    run.arguments = arguments
    waiting = _Waiting(run)
    with np.errstate(all="call", under="ignore", call=raised):
        for chosen in run.only or [range(programs)]:
            for first in chosen[::size]:
                waiting.make_room()
                waiting.start(Batch(first, min(size, chosen.stop - first)))
        waiting.finish()


class _Waiting:
    """Holds the batches that have started and wait for others, and gives them turns."""

    def __init__(self, run: TileRun) -> None:
        self._run, self._tasks = run, deque[tuple[Running[list[Value]], Programs]]()
        self._bounded = run.resident is not None and bool(run.plan.polling)

    def start(self, batch: Batch) -> None:
        run, rows = self._run, np.arange(batch.size)
        programs = Programs(batch.first, rows)
        for handle in run.handlers("on_batch_start"):
            handle(programs)
        self._advance(run_function(Frame(run, batch, rows, {}), run.plan.module.kernel, run.arguments), programs)

    def make_room(self) -> None:
        """A full card starts a program only once another has ended. If none does, the rest all start at once."""
        run, count = self._run, len(self._tasks)
        if self._bounded and run.resident and count >= _FEWEST_RESIDENT and count >= run.resident():
            if (loop := self._take_turns(_PATIENCE * count)) is not None:
                for handle in run.handlers("on_stall"):
                    handle(loop, count)
            self._bounded = len(self._tasks) < count

    def finish(self) -> None:
        while self._tasks:
            if (loop := self._take_turns(math.inf)) is not None:
                who = f"{len(self._tasks)} programs wait" if len(self._tasks) > 1 else "a program waits"
                raise CannotExecute(
                    f"deadlock: {who} in this loop for memory that no running program will change", loop, "deadlock"
                )

    def _take_turns(self, most: float) -> Op | None:
        """Goes on until a batch ends, or for `most` turns. If none can ever end, gives a loop that waits."""
        idle = turns = 0
        while turns < most:
            changes, turns = self._run.changes, turns + 1
            if (paused := self._advance(*self._tasks.popleft())) is None:
                break
            idle = idle + 1 if paused[1] and changes == self._run.changes else 0
            if idle > 2 * len(self._tasks):
                return paused[0]
        return None

    def _advance(self, task: Running[list[Value]], programs: Programs) -> tuple[Op, bool] | None:
        if (paused := next(task, None)) is not None:
            self._tasks.append((task, programs))
            return paused
        for handle in self._run.handlers("on_batch_end"):
            handle(programs)
        self._run.tick(len(programs.rows))
        return None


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
            raise CannotExecute(str(error), op, error.cause) from None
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
            raise CannotExecute(f"the op {end.name} is not modelled", end, f"op:{end.name}")
    return reunited(returned, programs)


def sides(frame: Frame, op: Op, condition: Value) -> list[tuple[int, np.ndarray | None]]:
    """The sides taken (0 for true), each with the positions of its programs, or None if all take it."""
    decide(frame, op, condition)
    truth = condition.data
    for handle in frame.run.handlers("on_branch"):
        handle(frame, op, truth)
    if truth.all():
        return [(0, None)]
    if not truth.any():
        return [(1, None)]
    return [(0, np.flatnonzero(truth)), (1, np.flatnonzero(~truth))]


def decide(frame: Frame, op: Op, *deciders: Value) -> None:
    for value in deciders:
        if value.taint is not None:
            for handle in frame.run.handlers("on_tainted_branch"):
                handle(frame, op, value)


def too_many_trips(frame: Frame, op: Op) -> CannotExecute:
    limit = frame.run.limits.max_trips
    return CannotExecute(
        f"a loop runs more than {limit:,} times; if it is not endless, raise {flag('max_trips')}", op, "max_trips"
    )
