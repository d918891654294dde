"""Runs many trips of a long loop on small tiles at once, with trips standing in for programs.

Only what feeds the next trip must go trip by trip. What needs no earlier trip is done ahead, and the rest behind. That
moves loads before stores, so the loop must not load from a tensor that it stores to, nor order itself with others.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....ir import Op, Var
from ....ir.mlir.traits import SPREADING
from ...dtypes import Array, held_as, itemsize
from ...values import Value, combined
from ..frame import Frame
from ..interpreter import run_steps
from ..plan import Plan, Step, is_plain
from .integers import advanced

_FEWEST_TRIPS, _LANES = 32, 1 << 16
_SAME_POINTER = SPREADING | {"tt.addptr"}


@dataclass(frozen=True)
class _Split:
    ahead: list[Step]
    serial: list[Step]
    behind: list[Step]
    walking: dict[Var, Var]  # carried pointers, and what each trip adds to them
    roots: list[tuple[Var, bool]]  # for each access, the pointer from outside that it comes from, and if it stores
    lanes: int


@functools.lru_cache(maxsize=256)
def _split(plan: Plan, loop: Op) -> _Split | None:
    body = loop.regions[0][0]
    yielded = body.ops[-1].operands
    steps = [Step(op, handler, waits, []) for op, handler, waits, _ in plan.steps[body]]  # in another order, none dies
    if plan.polling or not is_plain(loop, stores=True):
        return None
    own = {*body.args, *(var for op in body.ops for var in op.results)}
    if any(plan.captured[op] & own for op in body.ops):
        return None
    walking = {
        arg: new.op.operands[1]
        for arg, new in zip(body.args[1:], yielded)
        if new.op and new.op.name == "tt.addptr" and new.op.operands[0] is arg and new.op.operands[1] not in own
    }
    late = set(body.args[1:]) - set(walking)  # what needs an earlier trip
    for step in steps:
        late.update(step.op.results if late.intersection(step.op.operands) else ())
    needed, roots = set(yielded), []
    for step in reversed(steps):
        needed.update(step.op.operands if needed.intersection(step.op.results) else ())
    for op in (op for op in body.ops if op.name in ("tt.load", "tt.store")):
        var = op.operands[0]
        while var in own and var.op is not None and var.op.name in _SAME_POINTER:
            var = var.op.operands[0]
        if var in own and var not in walking:
            return None
        roots.append((var, op.name == "tt.store"))
    ahead = [step for step in steps if step.op.name != "tt.store" and late.isdisjoint(step.op.operands)]
    serial = [step for step in steps if step not in ahead and needed.intersection(step.op.results)]
    behind = [step for step in steps if step not in ahead and step not in serial]
    return _Split(ahead, serial, behind, walking, roots, max(var.type.size for var in own))


def run_together(frame: Frame, loop: Op, start: Array, stride: Array, trips: int, carried: list[Value]) -> int:
    """Executes the first `trips` trips, or none, and says which. `carried` is changed to what they leave."""
    split = _split(frame.run.plan, loop) if trips >= _FEWEST_TRIPS else None
    if split is None or (most := _LANES // (split.lanes * len(frame.rows))) < _FEWEST_TRIPS // 4:
        return 0
    given = dict(zip(loop.regions[0][0].args[1:], carried))
    owners = [((given[var] if var in given else frame.env[var]).owner, stores) for var, stores in split.roots]
    if not all(isinstance(owner, int) and owner != frame.run.memory.nowhere for owner, _ in owners):
        return 0
    tensors = [frame.run.memory.views[owner].allocation for owner, _ in owners]
    if any(stores and tensors.count(tensor) > 1 for tensor, (_, stores) in zip(tensors, owners)):
        return 0
    for first in range(0, trips, most):
        carried[:] = _stretch(frame, loop, split, start + first * stride, stride, min(most, trips - first), carried)
        frame.run.tick(0)
    return trips


def _stretch(
    frame: Frame, loop: Op, split: _Split, start: Array, stride: Array, trips: int, carried: list[Value]
) -> list[Value]:
    body, programs = loop.regions[0][0], len(frame.rows)
    counter, *args = body.args
    rows, numbers = np.tile(np.arange(programs), trips), np.repeat(np.arange(trips), programs)
    wide = frame.subset(rows, frame.run.plan.captured[loop])
    wide.env[counter] = Value(
        (frame.each(start)[rows] + numbers * frame.each(stride)[rows]).astype(held_as(counter.type.element))
    )
    for arg, value in zip(args, carried):
        if arg in split.walking and arg.type.pointee is not None:
            step = wide.env[split.walking[arg]]
            offset = Value(step.data * numbers.reshape(-1, *[1] * len(arg.type.shape)), step.taint)
            wide.env[arg] = advanced(value.take(rows), offset, itemsize(arg.type.pointee.element))
    _run(wide, split.ahead)
    early, yielded = set(wide.env) - frame.run.plan.captured[loop], body.ops[-1].operands
    moving = [(arg, new) for arg, new in zip(args, yielded) if arg not in split.walking]
    taken = early & {*(var for step in split.serial for var in step.op.operands), *(new for _, new in moving)}
    late = {*args, *(var for step in split.serial for var in step.op.results)} - early
    kept = {var: list[Value]() for step in split.behind for var in step.op.operands if var in late}
    env = frame.env
    env.update(zip(args, carried))
    for trip in range(trips if moving else 0):
        now = slice(trip * programs, (trip + 1) * programs)
        for var in taken:
            env[var] = wide.env[var].take(now)
        _run(frame, split.serial)
        for var, values in kept.items():
            values.append(env[var])
        env.update([(arg, env[new]) for arg, new in moving])
    for var, values in kept.items():
        wide.env[var] = combined(values, functools.partial(_stacked, (programs, *var.type.shape)))
    _run(wide, split.behind)
    last = slice((trips - 1) * programs, None)
    return [wide.env[new].take(last) if arg in split.walking else env[arg] for arg, new in zip(args, yielded)]


def _stacked(shape: tuple[int, ...], arrays: list[Array]) -> Array:
    return np.concatenate([array if array.shape == shape else np.broadcast_to(array, shape) for array in arrays])


def _run(frame: Frame, steps: Sequence[Step]) -> None:
    next(run_steps(frame, steps), None)  # none of these ops waits
