"""TTGIR: shared-memory buffers, async copies, warp-group dots, and their waits."""

from __future__ import annotations

import numpy as np

from ....ir import Op
from ....util.errors import Unsupported
from ...values import Value
from ..frame import Frame
from ..slots import Shared
from ..table import executes
from .dot import product
from .loads import read

TOKEN = Value(np.zeros(1, np.int64))


@executes("ttg.local_alloc")
def allocate(frame: Frame, op: Op, initial: Value | None = None) -> Value:
    shared = Shared.of(frame)
    desc = shared.allocate(op)
    if initial is not None:
        shared.touch(frame, op, desc, "store")
        shared.put(frame, desc, initial, op.type.shape)
    return desc


@executes("ttg.local_dealloc", "ttng.fence_async_shared", "ttng.inval_barrier", "ttng.tensormap_fenceproxy_acquire")
def housekeeping(frame: Frame, op: Op, *operands: Value) -> None:
    """These change no value."""


@executes("ttg.memdesc_index", "ttg.memdesc_subview", "ttg.memdesc_subslice")
def narrow(frame: Frame, op: Op, desc: Value, *offsets: Value) -> Value:
    """Picks one slot of a ring, or a window on a slot."""
    whole, shape = op.operands[0].type.shape, op.type.shape
    shared, picks_slot = Shared.of(frame), len(shape) < len(whole) or op.name == "ttg.memdesc_index"
    picks_slot |= op.type.element == "i64" and shape == (1,)  # one of a row of mbarriers
    if picks_slot:
        if shared.is_part(desc) or desc.data.any():
            raise Unsupported("indexing into a part of a shared-memory buffer is not modelled", "shared-part")
        desc, offsets = shared.pick(desc, offsets[0].data, whole[0]), offsets[1:]
        if shape == (1,) or shape == whole[1:]:
            return desc
    if any(var.op is None or var.op.name != "arith.constant" for var in op.operands[len(op.operands) - len(offsets) :]):
        raise Unsupported("a window on shared memory at a varying offset is not modelled", "shared-window")
    starts = op.attrs.get("offsets") or [int(offset.data[0]) for offset in offsets]
    where = (slice(None), *(slice(start, start + size) for start, size in zip(starts, shape)))
    return shared.derive(desc, op, lambda array: array[where])


@executes("ttg.memdesc_reinterpret")
def reinterpret(frame: Frame, op: Op, desc: Value) -> Value:
    return Shared.of(frame).borrow(desc, op)


@executes("ttg.local_load")
def load(frame: Frame, op: Op, desc: Value, *token: Value) -> Value:
    shared = Shared.of(frame)
    shared.touch(frame, op, desc, "read")
    return shared.get(frame, op, desc, op.type)


@executes("ttg.local_store")
def store(frame: Frame, op: Op, value: Value, desc: Value) -> None:
    shared = Shared.of(frame)
    shared.touch(frame, op, desc, "store")
    shared.put(frame, desc, value, op.operands[0].type.shape)


@executes("ttg.async_copy_global_to_local")
def copy(frame: Frame, op: Op, *operands: Value) -> Value:
    """A masked lane is still written, with zero. So even a copy that is masked off altogether overwrites its slot."""
    (pointer,), (desc,), mask, other = op.segments(operands)
    shared, tile = Shared.of(frame), op.operands[1].type

    def fetch() -> Value:
        return read(frame, op, tile, pointer, mask[0] if mask else None, other[0] if other else None)

    shared.fill(frame, op, desc, tile.shape, shared.copies, fetch)
    return TOKEN


@executes("ttg.async_commit_group")
def commit(frame: Frame, op: Op, *tokens: Value) -> Value:
    Shared.of(frame).copies.issued[frame.rows] += 1
    return TOKEN


@executes("ttg.async_wait")
def wait_for_copies(frame: Frame, op: Op, *tokens: Value) -> list[Value]:
    shared = Shared.of(frame)
    shared.wait(frame, shared.copies, shared.copies.issued[frame.rows] - op.attrs["num"])
    return [TOKEN]


@executes("ttng.warp_group_dot")
def warp_group_dot(frame: Frame, op: Op, *operands: Value) -> Value:
    return Shared.of(frame).dot(frame, op, operands, product)


@executes("ttng.warp_group_dot_wait")
def wait_for_dots(frame: Frame, op: Op, *operands: Value) -> list[Value]:
    shared = Shared.of(frame)
    shared.wait(frame, shared.dots, shared.dots.issued[frame.rows] - op.attrs["pendings"])
    return list(operands)
