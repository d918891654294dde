"""AMD's buffer ops, which its back end uses for tensors under 2 GiB: one base pointer, and a tile of offsets."""

from __future__ import annotations

from ....ir import Op, Type
from ... import dtypes
from ...values import Value
from ..frame import Frame
from ..table import executes
from .integers import advanced
from .loads import read, write


def _pointers(tile: Type, base: Value, offsets: Value) -> Value:
    spread = base.reshaped(lambda array: array.reshape(-1, *[1] * len(tile.shape)))
    return advanced(spread, offsets, dtypes.itemsize(tile.element))


@executes("amdg.buffer_load", "amdgpu.buffer_load")
def load(frame: Frame, op: Op, *operands: Value) -> Value:
    (base,), (offsets,), *_, mask, other = op.segments(operands)
    pointers = _pointers(op.type, base, offsets)
    return read(frame, op, op.type, pointers, mask[0] if mask else None, other[0] if other else None)


@executes("amdg.buffer_store", "amdgpu.buffer_store")
def store(frame: Frame, op: Op, *operands: Value) -> None:
    (value,), (base,), (offsets,), *_, mask = op.segments(operands)
    tile = op.operands[0].type
    write(frame, op, tile, _pointers(tile, base, offsets), mask[0] if mask else None, value)


@executes("rocdl.s.setprio", "rocdl.sched.barrier")
def schedule(frame: Frame, op: Op) -> None:
    """Hints to the instruction scheduler."""
