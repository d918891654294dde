"""TTGIR: Hopper's bulk copies through tensor descriptors, and the mbarriers that complete them."""

from __future__ import annotations

import numpy as np

from ....ir import Op
from ....util.errors import Unsupported
from ... import dtypes
from ...values import Value
from ..barriers import barriers, in_cluster, stuck
from ..frame import Frame
from ..interpreter import Running
from ..slots import Shared
from ..table import executes
from .descriptors import descriptor, padding, put, window
from .loads import read


@executes("ttg.global_scratch_alloc")
def scratch(frame: Frame, op: Op) -> Value:
    """Scratch holds only descriptors, so its addresses are just their names."""
    return Value(np.array([op.number << 32]), owner=frame.run.memory.nowhere)


@executes("ttng.tensormap_create")
def create(frame: Frame, op: Op, *operands: Value) -> None:
    """The hardware's axes run from the innermost, whose stride is implied. The other strides are in bytes."""
    (place,), (base,), _, lengths, strides, _ = op.segments(operands)
    pointee = op.operands[1].type.pointee
    assert pointee is not None
    steps = [stride.data // dtypes.itemsize(pointee.element) for stride in reversed(strides)]
    made = descriptor(base, [*(length.data for length in reversed(lengths)), *steps, np.ones(1)], op.attrs["fill_mode"])
    owners = np.broadcast_to(np.reshape(made.owner, (-1, 1)), (len(made.data), 1))
    table = np.broadcast_to(np.hstack([made.data, owners]), (len(frame.rows), made.data.shape[1] + 1))
    shared, places = Shared.of(frame), frame.each(place.data)
    for name in np.unique(places).tolist():
        kept = shared.descriptors.setdefault(name, np.zeros((shared.programs, table.shape[1]), np.int64))
        kept[frame.rows[places == name]] = table[places == name]


@executes("ttng.reinterpret_tensor_descriptor")
def reinterpret(frame: Frame, op: Op, place: Value) -> Value:
    known = Shared.of(frame).descriptors
    places = frame.each(place.data).tolist()
    if not set(places) <= known.keys():
        raise Unsupported("a tensor descriptor that was built as raw bytes is not modelled", "raw-descriptor")
    table = np.stack([known[name][row] for name, row in zip(places, frame.rows)])
    if op.type.nibbles:
        table[:, table.shape[1] // 2] //= 2  # the length of the last axis
    return Value(table[:, :-1], owner=table[:, -1:])


@executes("ttng.init_barrier")
def initialise(frame: Frame, op: Op, desc: Value) -> None:
    for part, barrier, _ in barriers(frame, desc, None, fresh=True):
        barrier.reset(part, op.attrs["count"])


@executes("ttng.barrier_expect")
def expect(frame: Frame, op: Op, desc: Value, predicate: Value) -> None:
    """In a cluster no bytes are counted: the phase stays open until it is waited for."""
    for part, barrier, _ in barriers(frame, desc, predicate):
        barrier.arrive(part, 1, 1 if in_cluster(frame) else op.attrs["size"])


@executes("ttng.arrive_barrier")
def arrive(frame: Frame, op: Op, desc: Value, predicate: Value | None = None) -> None:
    if in_cluster(frame):
        raise Unsupported("an arrival on the mbarriers of a cluster of blocks is not modelled", "cluster-arrival")
    for part, barrier, _ in barriers(frame, desc, predicate):
        barrier.arrive(part, op.attrs["count"])


@executes("ttng.wait_barrier")
def wait(frame: Frame, op: Op, desc: Value, parity: Value, *rest: Value) -> Running[None]:
    predicate = rest[0] if rest and op.operands[2].type.element == "i1" else None
    for part, barrier, (wanted,) in barriers(frame, desc, predicate, parity):
        while (blocked := barrier.blocks(part, wanted)).any():
            late = part.subset(np.flatnonzero(blocked), ())
            if in_cluster(frame) and barrier.bytes[late.rows].all():
                barrier.arrive(late, 0, -1)
            elif Shared.of(frame).specialised:
                yield op, True
            else:
                raise stuck(frame, op, int(late.programs[0]))
        barrier.observe(part)


@executes("ttng.async_tma_copy_global_to_local", "ttng.async_tma_gather")
def copy_in(frame: Frame, op: Op, *operands: Value) -> None:
    tile = op.operands[-2].type
    *source, signalled, target, predicate = operands
    for part, barrier, (desc, *corner, slot) in barriers(frame, signalled, predicate, *source, target):
        if op.operands[0].type.nibbles and frame.run.lowering.nibble_columns:
            corner[-1] = Value(corner[-1].data // 2, corner[-1].taint)

        def fetch(part: Frame = part, desc: Value = desc, corner: list[Value] = corner) -> Value:
            return read(part, op, tile, *window(part, op, desc, corner, tile), padding(desc, tile))

        Shared.of(frame).fill(part, op, slot, tile.shape, barrier, fetch)
        if not in_cluster(frame):
            barrier.arrive(part, 0, -tile.size * dtypes.itemsize(tile.element))


@executes("ttng.async_tma_copy_local_to_global", "ttng.async_tma_reduce", "ttng.async_tma_scatter")
def copy_out(frame: Frame, op: Op, desc: Value, *rest: Value) -> None:
    *corner, slot = rest
    shared, tile = Shared.of(frame), op.operands[-1].type
    flights = shared.touch(frame, op, slot, "begin-read", shared.stores)
    shared.stores.issued[frame.rows] += 1

    def deliver() -> None:
        put(frame, op, tile, desc, corner, shared.get(frame, op, slot, tile), op.attrs.get("kind"))

    if frame.run.schedule.late_reads:
        flights[0].finish = deliver
    else:
        deliver()


@executes("ttng.async_tma_store_wait")
def wait_for_stores(frame: Frame, op: Op) -> None:
    shared = Shared.of(frame)
    shared.wait(frame, shared.stores, shared.stores.issued[frame.rows] - op.attrs["pendings"])
