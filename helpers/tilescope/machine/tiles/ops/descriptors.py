"""Tensor descriptors. A descriptor's data is one row for each program: base, NaN padding or not, shape, strides."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ....ir import Op, Type
from ....util.errors import Unsupported
from ... import dtypes
from ...dtypes import Array
from ...values import Value, either
from ..frame import Frame
from ..table import executes
from .atomics import take_turns, update, updating
from .integers import advanced
from .loads import by_tensor, read, write

BULK_BYTES = 16  # the hardware copies whole pieces of this size
_PAD_NAN = 2
_REDUCTIONS = {1: 4, 2: 7, 3: 6, 6: 1, 7: 2, 8: 3}  # as the kinds of `tt.atomic_rmw`
_UNSIGNED_REDUCTIONS = {**_REDUCTIONS, 2: 9, 3: 8}


def descriptor(base: Value, geometry: Sequence[Array], pad_nan: bool) -> Value:
    columns = np.broadcast_arrays(base.data, np.array([pad_nan]), *geometry)
    owner = base.owner[:, None] if isinstance(base.owner, np.ndarray) else base.owner
    return Value(np.stack(columns, 1).astype(np.int64), None if base.taint is None else base.taint[:, None], owner)


@executes("tt.make_tensor_descriptor")
def make(frame: Frame, op: Op, base: Value, *geometry: Value) -> Value:
    return descriptor(base, [value.data for value in geometry], op.attrs.get("padding") == _PAD_NAN)


def window(frame: Frame, op: Op, desc: Value, corner: Sequence[Value], tile: Type) -> tuple[Value, Value]:
    """The pointers of a tile at `corner`, and which of them lie inside the described tensor.

    A coordinate that is itself a vector lists the rows of a gather or a scatter.
    """
    if desc.data.ndim != 2 or desc.data.shape[1] != 2 + 2 * len(corner):
        raise Unsupported("a tensor descriptor that was built as raw bytes is not modelled", "raw-descriptor")
    for handle in frame.run.handlers("on_descriptor_access"):
        handle(frame, op, desc, corner[-1])
    return _window(desc, corner, tile)


def _window(desc: Value, corner: Sequence[Value], tile: Type) -> tuple[Value, Value]:
    rank, axes = len(corner), len(tile.shape)

    def scalar(array: Array) -> Array:
        return array.reshape(-1, *[1] * axes)

    pointer = desc.reshaped(lambda array: scalar(array[:, 0]))
    inside = np.ones((1,) * (axes + 1), np.bool_)
    for i, start in enumerate(corner):
        axis = i - (rank - axes)  # leading axes of length 1 may have been dropped from the tile
        lanes = [tile.shape[axis] if a == axis else 1 for a in range(axes)]
        if start.data.ndim > 1:
            position, taint = (
                start.data[..., None].astype(np.int64),
                None if start.taint is None else start.taint[..., None],
            )
        else:
            position = scalar(start.data).astype(np.int64) + np.arange(max(lanes)).reshape(1, *lanes)
            taint = None if start.taint is None else scalar(start.taint)
        length, stride = (scalar(desc.data[:, 2 + i + offset]) for offset in (0, rank))
        fits = (position >= 0) & (position < length)
        inside = inside if fits.all() else inside & fits
        pointer = advanced(pointer, Value(position * stride), dtypes.itemsize(tile.element))
        pointer.taint = either(pointer.taint, taint)
    return pointer, Value(inside)


def padding(desc: Value, tile: Type) -> Value:
    fill = np.where(desc.data[:, 1], np.nan, 0) if tile.is_float else np.zeros(1)
    return Value(fill.astype(dtypes.held_as(tile.element)).reshape(-1, *[1] * len(tile.shape)))


def put(frame: Frame, op: Op, tile: Type, desc: Value, corner: Sequence[Value], value: Value, kind: int | None) -> None:
    """A store, or with `kind` an atomic reduction."""
    pointer, inside = window(frame, op, desc, corner, tile)
    change = None
    if kind is None:
        write(frame, op, tile, pointer, inside, value)
    elif kind in _REDUCTIONS:
        change = updating((_UNSIGNED_REDUCTIONS if op.operands[0].type.unsigned else _REDUCTIONS)[kind], tile)
        update(frame, op, tile, pointer, inside, change, value)
    else:
        raise Unsupported(f"{op.name} of kind {kind} is not modelled", f"op:{op.name}:{kind}")
    if frame.run.lowering.bulk_copies and (padded := _with_whole_pieces(desc, tile)) is not None:
        lanes = _window(padded, corner, tile)[1].data & ~inside.data
        if lanes.any():
            _spill(frame, op, tile, pointer, Value(lanes), value, change)


def _with_whole_pieces(desc: Value, tile: Type) -> Value | None:
    """Lengthens the rows to what a bulk store writes. Gives None if they are that long, or a stride is illegal."""
    size, last = dtypes.itemsize(tile.element), desc.data.shape[1] // 2
    spare = -desc.data[:, last] * size % BULK_BYTES // size
    if not spare.any() or (desc.data[:, last + 1 : -1] * (desc.data[:, 2:last] > 1) * size % BULK_BYTES).any():
        return None
    data = desc.data.copy()
    data[:, last] += spare
    return Value(data, desc.taint, desc.owner)


def _spill(
    frame: Frame, op: Op, tile: Type, pointer: Value, lanes: Value, value: Value, change: Callable[..., Array] | None
) -> None:
    """Writes the lanes between a row's end and the end of its piece. Past an allocation they fall in its padding."""
    for access in by_tensor(frame, op, "atomic" if change else "store", tile, pointer, lanes, value):
        old, new = dtypes.from_bits(access.gather(access.words), tile.element), access.flat(value.data)
        new = dtypes.rounded(change(old, new), tile.element)[0] if change else new
        for handle in frame.run.handlers("on_row_overrun"):
            handle(access, access.mask & (old != new) & ((old == old) | (new == new)))
        frame.run.memory.about_to_write(access.view.allocation, *access.byte_bounds, access.byte_offsets)
        if change:
            take_turns(frame, access, change, (value,))
        else:
            access.scatter(access.words, access.bits)


@executes("tt.descriptor_load", "tt.descriptor_gather")
def load(frame: Frame, op: Op, desc: Value, *corner: Value) -> Value:
    return read(frame, op, op.type, *window(frame, op, desc, corner, op.type), padding(desc, op.type))


@executes("tt.descriptor_store", "tt.descriptor_reduce")
def store(frame: Frame, op: Op, desc: Value, value: Value, *corner: Value) -> None:
    put(frame, op, op.operands[1].type, desc, corner, value, op.attrs.get("kind"))


@executes("tt.descriptor_scatter")
def scatter(frame: Frame, op: Op, desc: Value, rows: Value, column: Value, value: Value) -> None:
    put(frame, op, op.operands[3].type, desc, (rows, column), value, None)
