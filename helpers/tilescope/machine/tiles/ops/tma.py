"""TTGIR: Hopper's bulk copies through tensor descriptors, and the mbarriers that complete them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ....core.errors import Unsupported
from ....ir import Op
from ... import dtypes
from ...values import Value
from ..frame import Frame
from ..slots import Queue, Shared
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
        raise Unsupported("a tensor descriptor that was built as raw bytes is not modelled")
    table = np.stack([known[name][row] for name, row in zip(places, frame.rows)])
    return Value(table[:, :-1], owner=table[:, -1:])


def _barriers(
    frame: Frame, desc: Value, predicate: Value | None, *values: Value
) -> Iterator[tuple[Frame, Queue, list[Value]]]:
    """The programs for which `predicate` holds, grouped by the mbarrier that they name."""
    shared = Shared.of(frame)
    for slot, positions in shared.slots(frame, desc):
        slot.barrier = slot.barrier or Queue(shared.programs)
        if predicate is not None:
            positions = positions[frame.each(predicate.data)[positions]]
        if positions.size:
            yield frame.subset(positions, ()), slot.barrier, [value.take(positions) for value in values]


@executes("ttng.init_barrier")
def initialise(frame: Frame, op: Op, desc: Value) -> None:
    """A fresh barrier is in phase 0. Tickets only rise, so move on to an even count."""
    for part, queue, _ in _barriers(frame, desc, None):
        even = (queue.issued[part.rows] + 2) // 2 * 2
        Shared.of(frame).wait(part, queue, even)
        queue.issued[part.rows] = even


@executes("ttng.barrier_expect")
def expect(frame: Frame, op: Op, desc: Value, predicate: Value) -> None:
    """Opens a phase: the copies that follow hold the ticket after the last completed one."""
    for part, queue, _ in _barriers(frame, desc, predicate):
        queue.issued[part.rows] = queue.done[part.rows]


@executes("ttng.wait_barrier")
def wait(frame: Frame, op: Op, desc: Value, parity: Value, *rest: Value) -> None:
    """Waits for the current phase if it has this parity. Otherwise it means the last one, and returns at once."""
    predicate = rest[0] if rest and op.operands[2].type.element == "i1" else None
    for part, queue, (wanted,) in _barriers(frame, desc, predicate, parity):
        done = queue.done[part.rows]
        Shared.of(frame).wait(part, queue, done + (done % 2 == wanted.data))


@executes("ttng.async_tma_copy_global_to_local")
def copy_in(frame: Frame, op: Op, *operands: Value) -> None:
    tile = op.operands[-2].type
    *source, barrier, target, predicate = operands
    for part, queue, (desc, *corner, slot) in _barriers(frame, barrier, predicate, *source, target):

        def fetch(part: Frame = part, desc: Value = desc, corner: list[Value] = corner) -> Value:
            return read(part, op, tile, *window(part, op, desc, corner, tile), padding(desc, tile))

        Shared.of(frame).fill(part, op, slot, tile.shape, queue, fetch)


@executes("ttng.async_tma_copy_local_to_global", "ttng.async_tma_reduce")
def copy_out(frame: Frame, op: Op, desc: Value, *rest: Value) -> None:
    *corner, slot = rest
    shared, tile = Shared.of(frame), op.operands[-1].type
    flights = shared.touch(frame, op, slot, "begin-read", shared.stores)
    shared.stores.issued[frame.rows] += 1

    def deliver() -> None:
        put(frame, op, tile, desc, corner, shared.get(frame, slot, tile.element, tile.shape), op.attrs.get("kind"))

    if frame.run.schedule.late_reads:
        flights[0].finish = deliver
    else:
        deliver()


@executes("ttng.async_tma_store_wait")
def wait_for_stores(frame: Frame, op: Op) -> None:
    shared = Shared.of(frame)
    shared.wait(frame, shared.stores, shared.stores.issued[frame.rows] - op.attrs["pendings"])
