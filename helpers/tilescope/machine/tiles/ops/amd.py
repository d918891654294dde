"""AMD's own ops. Its buffer ops, for tensors under 2 GiB, take one base pointer and a tile of offsets."""

from __future__ import annotations

import numpy as np

from ....ir import Op, Type
from ....ir.mlir.traits import is_elementwise
from ....util.errors import Unsupported
from ... import dtypes
from ...values import Value, widened
from ..frame import Frame
from ..slots import Shared
from ..table import executes
from .atomics import swap, update, updating
from .integers import advanced
from .loads import read, write
from .shared import TOKEN


def _pointers(tile: Type, base: Value, offsets: Value) -> Value:
    spread = base.reshaped(lambda array: array.reshape(-1, *[1] * len(tile.shape)))
    return advanced(spread, offsets, dtypes.itemsize(tile.element))


@executes("amdg.buffer_load")
def load(frame: Frame, op: Op, *operands: Value) -> Value:
    (base,), (offsets,), *_, mask, other = op.segments(operands)
    pointers = _pointers(op.type, base, offsets)
    return read(frame, op, op.type, pointers, mask[0] if mask else None, other[0] if other else None)


@executes("amdg.buffer_load_to_local")
def copy(frame: Frame, op: Op, *operands: Value) -> Value:
    (base,), (desc,), (offsets,), mask, other, *_ = op.segments(operands)
    shared, tile = Shared.of(frame), op.operands[1].type

    def fetch() -> Value:
        pointers = _pointers(tile, base, offsets)
        return read(frame, op, tile, pointers, mask[0] if mask else None, other[0] if other else None)

    shared.fill(frame, op, desc, tile.shape, shared.copies, fetch)
    return TOKEN


@executes("amdg.buffer_store")
def store(frame: Frame, op: Op, *operands: Value) -> None:
    (base,), (value,), (offsets,), *_, mask = op.segments(operands)
    tile = op.operands[1].type
    write(frame, op, tile, _pointers(tile, base, offsets), mask[0] if mask else None, value)


@executes("amdg.buffer_atomic_rmw")
def read_modify_write(frame: Frame, op: Op, *operands: Value) -> Value:
    (base,), (offsets,), (value,), *_, mask = op.segments(operands)
    pointers, change = _pointers(op.type, base, offsets), updating(op.attrs["atomic_rmw_op"], op.type)
    return update(frame, op, op.type, pointers, mask[0] if mask else None, change, value)


@executes("amdg.buffer_atomic_cas")
def compare_and_swap(
    frame: Frame, op: Op, base: Value, offsets: Value, expected: Value, value: Value, *stride: Value
) -> Value:
    return update(frame, op, op.type, _pointers(op.type, base, offsets), None, swap, expected, value)


@executes("amdg.in_thread_transpose")
def transpose_registers(frame: Frame, op: Op, value: Value) -> Value:
    """Despite its name it changes only the layout."""
    return value


@executes("amdg.extract_slice")
def extract(frame: Frame, op: Op, value: Value) -> Value:
    starts, whole = op.attrs["static_offsets"], op.operands[0].type.shape
    where = (slice(None), *(slice(start, start + size) for start, size in zip(starts, op.type.shape)))
    return value.reshaped(lambda array: widened(array, whole)[where])


@executes(
    "amdg.cond_barrier",
    "amdg.instruction_sched_hint",
    "amdg.memory_counter_wait",
    "rocdl.iglp.opt",
    "rocdl.s.barrier",
    "rocdl.s.setprio",
    "rocdl.s.waitcnt",
    "rocdl.sched.barrier",
    "rocdl.sched.group.barrier",
    "ttg.local_barrier",
)
def schedule(frame: Frame, op: Op, *operands: Value) -> None:
    """These pace instructions and warps. Here a program's warps move as one."""


@executes("rocdl.workitem.id.x", "ttg.warp_id")
def thread_number(frame: Frame, op: Op) -> Value:
    """The ping-pong schedule asks for it, to hold back half of the warps. No value may depend on it."""
    if not _only_paces(op):
        raise Unsupported("a value that depends on the number of its thread or warp is not modelled", "thread-id")
    return Value(np.zeros(1, dtypes.held_as(op.type.element)))


def _only_paces(op: Op) -> bool:
    users = (user for var in op.results for user in var.users)
    return all(user.name == "amdg.cond_barrier" or (is_elementwise(user.name) and _only_paces(user)) for user in users)
