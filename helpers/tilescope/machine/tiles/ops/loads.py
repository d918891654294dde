"""Loads and stores through pointers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ....ir import Op, Type
from ....util.errors import Unsupported
from ... import dtypes
from ...access import Access
from ...dtypes import Array
from ...memory import Memory
from ...values import Value, all_of, combined, either, everywhere, tidy
from ...wide_loops import chosen
from ..frame import Frame
from ..table import executes


def accesses(
    frame: Frame, op: Op, kind: str, tile: Type, pointer: Value, guard: Value | None, value: Value | None = None
) -> Iterator[Access]:
    """One Access for each tensor that the pointer's lanes lead to, announced to the listeners."""
    memory = frame.run.memory
    for access in by_tensor(frame, op, kind, tile, pointer, guard, value):
        if access.outside is not None and access.outside.any():
            memory.overrun.add(op)
        for handle in frame.run.handlers("on_access"):
            handle(access)
        if kind != "load":
            memory.about_to_write(access.view.allocation, *access.byte_bounds, access.byte_offsets)
        yield access


def by_tensor(
    frame: Frame, op: Op, kind: str, tile: Type, pointer: Value, guard: Value | None, value: Value | None
) -> Iterator[Access]:
    """Makes the accesses, and tells nobody of them."""
    memory, mask = frame.run.memory, everywhere(len(tile.shape)) if guard is None else guard.data
    owners = pointer.owner
    if isinstance(owners, int) and owners != memory.nowhere:
        groups = [(owners, mask)]
    else:
        owners = np.array(memory.nowhere) if owners is None else np.maximum(owners, memory.nowhere)
        if (lost := (owners == memory.nowhere) & mask).any():
            owners = np.where(
                lost, memory.owners(np.where(lost, pointer.data, 0), dtypes.itemsize(tile.element)), owners
            )
        groups = [(owner, mask & (owners == owner)) for owner in np.unique(owners).tolist()]

    def access_to(owner: int, lanes: Array) -> Access:
        return Access(frame, op, kind, memory.views[owner], tile.element, tile.shape, pointer, lanes)

    for group in groups:
        whole = access_to(*group)
        for access in (whole,) if whole.outside is None else _followed(whole, memory, access_to):
            access.guard, access.value = guard, value
            yield access


def _followed(access: Access, memory: Memory, access_to: Callable[[int, Array], Access]) -> list[Access]:
    """Splits off the lanes that leave their tensor for another on purpose."""
    if not (meant := memory.meant(access.view, access.op.operands[0])):
        return [access]
    others = np.unique(memory.owners(np.array(meant), access.itemsize)).tolist()
    owners, addresses = [memory.views.index(access.view), *others], access.pointer.data
    spans = [memory.views[owner].allocation for owner in owners]
    gaps = [np.maximum(span.address - addresses, addresses - (span.address + span.size - 1)) for span in spans]
    nearest, tried = np.argmin(gaps, 0), access.tile(access.tried)  # so an overrun is laid at the right tensor's door
    return [access_to(owner, lanes) for i, owner in enumerate(owners) if (lanes := tried & (nearest == i)).any()]


def received(frame: Frame, parts: Sequence[tuple[Access, Array]], other: Value | None) -> Value:
    """The value of a load or an atomic, from the words that each of its accesses read."""
    result = other
    for access, words in parts:
        data = dtypes.from_bits(words, access.element)
        reached = access.mask
        if access.outside is not None:
            reached = reached | access.outside
            if data.dtype.kind == "f":  # there is no right value, so give one that shows
                data = np.where(access.outside, data.dtype.type("nan"), data)
        reached = access.tile(reached)
        value = Value(access.tile(data))
        if access.pointer.taint is not None:
            value.taint = tidy(access.pointer.taint * reached)
        for handle in frame.run.handlers("on_load"):
            handle(access, value)
        if result is not None and not _is_plain_zero(result) and not all_of(reached):
            value = _overlaid(value, result, reached)
        result = value
    assert result is not None
    guard = parts[0][0].guard
    if guard is not None and guard.taint is not None:
        result.taint = either(result.taint, guard.taint)
    return result


def _is_plain_zero(value: Value) -> bool:
    return value.taint is None and value.data.size == 1 and not any(value.data.tobytes())


def _overlaid(top: Value, below: Value, lanes: Array) -> Value:
    return combined([top, below], lambda arrays: chosen(lanes, *arrays))


def read(frame: Frame, op: Op, tile: Type, pointer: Value, guard: Value | None, other: Value | None) -> Value:
    """Masked lanes with no `other` hold zero, as they do in practice on NVIDIA's GPUs."""
    found = accesses(frame, op, "load", tile, pointer, guard)
    return received(frame, [(access, access.gather(access.words)) for access in found], other)


def write(frame: Frame, op: Op, tile: Type, pointer: Value, guard: Value | None, value: Value) -> None:
    for access in accesses(frame, op, "store", tile, pointer, guard, value):
        access.scatter(access.words, access.bits)
    frame.run.changes += 1


def _require_plain_pointer(op: Op) -> None:
    pointee = op.operands[0].type.pointee
    if pointee is None or pointee.shape:
        raise Unsupported("block pointers that the compiler has not lowered are not modelled", "block-pointer")


@executes("tt.load", "tt.atomic_load")
def load(frame: Frame, op: Op, pointer: Value, mask: Value | None = None, other: Value | None = None) -> Value:
    _require_plain_pointer(op)
    return read(frame, op, op.type, pointer, mask, other)


@executes("tt.store", "tt.atomic_store")
def store(frame: Frame, op: Op, pointer: Value, value: Value, mask: Value | None = None) -> None:
    _require_plain_pointer(op)
    write(frame, op, op.operands[1].type, pointer, mask, value)
