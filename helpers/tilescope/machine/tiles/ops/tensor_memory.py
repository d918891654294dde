"""TTGIR: Blackwell's tensor memory, and the products that accumulate in it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence

from ....ir import Op, Type, Var
from ....util.errors import Unsupported
from ... import dtypes
from ...dtypes import Array
from ...values import Value, widened
from ..barriers import barriers, where
from ..frame import Frame
from ..slots import Shared, kept
from ..table import executes
from .dot import product, scaled_dot
from .shared import TOKEN, allocate, load


@executes("ttng.tmem_alloc")
def allocate_columns(frame: Frame, op: Op, *initial: Value) -> list[Value]:
    return [allocate(frame, op, *initial), TOKEN]


@executes("ttng.tmem_load")
def load_columns(frame: Frame, op: Op, desc: Value, *token: Value) -> list[Value]:
    if "redOp" in op.attrs:
        raise Unsupported("a load from tensor memory that also reduces is not modelled", "tmem-reduce")
    return [load(frame, op, desc), TOKEN]


@executes("ttng.tmem_store")
def store_columns(frame: Frame, op: Op, desc: Value, *rest: Value) -> list[Value]:
    shared = Shared.of(frame)
    for part, (target, value) in where(frame, rest[-1], desc, rest[-2]):
        shared.touch(part, op, target, "store")
        shared.put(part, target, value, op.operands[0].type.shape)
    return [TOKEN]


@executes("ttng.tmem_wait")
def wait_for_columns(frame: Frame, op: Op) -> None:
    """Loads and stores of tensor memory take effect at once here."""


@executes("ttng.tmem_subslice")
def narrow_columns(frame: Frame, op: Op, desc: Value) -> Value:
    whole, shape = op.operands[0].type.shape, op.type.shape
    axis, start = op.attrs.get("dim", 1), op.attrs.get("offset", op.attrs.get("N"))
    if len(whole) != 2 or start is None or whole[1 - axis] != shape[1 - axis]:
        raise Unsupported("this slice of tensor memory is not modelled", "tmem-slice")
    index = (*[slice(None)] * (axis + 1), slice(start, start + shape[axis]))
    return Shared.of(frame).derive(desc, op, lambda array: array[index])


@executes("ttng.tc_gen5_commit")
def commit(frame: Frame, op: Op, desc: Value, *rest: Value) -> None:
    if any(var.type.shared for var in op.operands[1:]):
        raise Unsupported("a commit to a cluster of blocks is not modelled", "cluster-commit")
    _signal(frame, desc, rest[0] if rest else None)


def _signal(frame: Frame, desc: Value, predicate: Value | None) -> None:
    for part, barrier, _ in barriers(frame, desc, predicate):
        barrier.track(part, Shared.of(frame).tensor)
        barrier.arrive(part)


def _issue(
    frame: Frame,
    op: Op,
    sources: Sequence[tuple[Value, Type]],
    target: tuple[Value, Type],
    compute: Callable[..., Value],
) -> None:
    """The tensor core runs its ops in order. Each holds its sources and its target until a wait covers it."""
    shared = Shared.of(frame)
    for desc, _ in sources:
        shared.touch(frame, op, desc, "begin-read", shared.tensor)
    flights = shared.touch(frame, op, target[0], "fill", shared.tensor)
    shared.tensor.issued[frame.rows] += 1

    def finish() -> None:
        tiles = (shared.get(frame, op, desc, type) for desc, type in (*sources, target))
        shared.put(frame, target[0], compute(*tiles), target[1].shape)

    if frame.run.schedule.late_reads:
        flights[0].finish = finish
    else:
        finish()


@executes("ttng.tc_gen5_mma", "ttng.tc_gen5_mma_scaled")
def multiply(frame: Frame, op: Op, *operands: Value) -> list[Value]:
    """Where its predicate is false, it signals no barrier either."""
    if "operandSegmentSizes" not in op.attrs or "two_ctas" in op.attrs or "multicast" in op.attrs:
        raise Unsupported(f"this form of {op.name} is not modelled", f"form:{op.name}")
    (a,), (b,), (d,), _, *scales, (keep,), (predicate,), signalled, conditions = op.segments(range(len(operands)))
    shared, inputs = Shared.of(frame), [a, b, *(scale for (scale,) in scales)]
    for part, values in where(frame, operands[predicate], *operands):
        typed = [(value, var.type) for value, var in zip(values, op.operands)]
        compute = functools.partial(_product, part, _as_dot(op, (a, b, d, *inputs[2:])), values[keep])
        _issue(part, op, [typed[i] for i in inputs], typed[d], compute)
        for barrier, condition in zip(signalled, conditions):
            _signal(part, values[barrier], values[condition])
        if not signalled and "is_async" not in op.attrs:
            shared.wait(part, shared.tensor, shared.tensor.issued[part.rows])
    return [TOKEN]


@functools.lru_cache(maxsize=256)
def _as_dot(op: Op, order: tuple[int, ...]) -> Op:
    """The op with the operands and attributes of a TTIR dot. Tensor cores know float32 only as tf32."""
    attrs = {**op.attrs, "inputPrecision": 0, "operandSegmentSizes": (1,) * len(order)}
    attrs |= {f"{side}_elem_type": op.attrs[f"{side}_type"] for side in "ab" if f"{side}_type" in op.attrs}
    operands = [op.operands[i] for i in order]
    return dataclasses.replace(op, operands=operands, results=[Var(operands[2].type)], attrs=attrs)


def _product(frame: Frame, dot: Op, keep: Value, a: Value, b: Value, *rest: Value) -> Value:
    *scales, c = rest
    c = kept(c, keep)
    if scales:
        (rows, _), (_, columns) = dot.operands[0].type.shape, dot.operands[1].type.shape
        if (rows, columns) != dot.type.shape:
            raise Unsupported("4-bit operands that are not packed along k are not modelled", "fp4-packing")
        if [var.type.shape[:-1] for var in dot.operands[3:]] != [(rows,), (columns,)]:
            raise Unsupported(
                "scales that a product reads in chunks from shared memory are not modelled", "chunked-scales"
            )
        return scaled_dot(frame, dot, a, b, c, *scales)
    if "is_unsigned" in dot.attrs:
        a, b = (Value(dtypes.unsigned(value.data), value.taint) for value in (a, b))
    return product(frame, dot, a, b, c)


@executes("ttng.tmem_copy")
def copy_columns(frame: Frame, op: Op, source: Value, target: Value, *barrier: Value) -> None:
    """Where the shapes differ, the source holds scales in chunks of 32 x 4 x 4 bytes: 128 rows and 4 columns."""
    given, wanted = (var.type for var in op.operands[:2])
    rows, columns = wanted.shape
    chunked = given.shape != wanted.shape
    if given.size != wanted.size or (chunked and (dtypes.itemsize(wanted.element) != 1 or rows % 128 or columns % 4)):
        raise Unsupported("this copy into tensor memory is not modelled", "tmem-copy")

    def arranged(array: Array) -> Array:
        data = widened(array, given.shape)
        if chunked:
            data = data.reshape(-1, rows // 128, columns // 4, 32, 4, 4).transpose(0, 1, 4, 3, 2, 5)
        return data.reshape(-1, rows, columns)

    _issue(frame, op, [(source, given)], (target, wanted), lambda tile, old: tile.reshaped(arranged))
    for desc in barrier:
        _signal(frame, desc, None)
