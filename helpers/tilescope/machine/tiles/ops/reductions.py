"""Reductions, scans and histograms. A combiner region runs like any block, with lanes standing in for programs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....ir import Op
from ....util.errors import Unsupported
from ...arithmetic import quieted
from ...dtypes import Array
from ...values import Value, combined, either, widened
from ...wide_loops import row_maxima, row_sums
from ..frame import Frame
from ..interpreter import run_function
from ..table import executes

_UFUNCS: dict[str, Any] = {
    "arith.addf": np.add, "arith.mulf": np.multiply, "arith.maxnumf": np.fmax, "arith.minnumf": np.fmin,
    "arith.maximumf": np.maximum, "arith.minimumf": np.minimum, "arith.addi": np.add, "arith.muli": np.multiply,
    "arith.maxsi": np.maximum, "arith.minsi": np.minimum, "arith.xori": np.bitwise_xor,
    "arith.andi": np.bitwise_and, "arith.ori": np.bitwise_or,
}  # fmt: skip


@executes("tt.reduce", "tt.scan")
def fold(frame: Frame, op: Op, *operands: Value) -> list[Value]:
    results = _with_ufunc(frame, op, operands) or _with_region(frame, op, operands)
    for handle in frame.run.handlers("on_reduction"):
        handle(frame, op, results)
    return results


def _with_ufunc(frame: Frame, op: Op, operands: Sequence[Value]) -> list[Value] | None:
    """The short way, for a combiner that is one plain op. It gives up wherever single steps need watching."""
    body, (value, *others) = op.regions[0][0], operands
    step, type, axis = body.ops[0], op.operands[0].type, op.attrs["axis"] + 1
    ufunc = _UFUNCS.get(step.name)
    if ufunc is None or others or len(body.ops) != 2 or set(step.operands) != set(body.args) or value.taint is not None:
        return None
    data = widened(value.data, type.shape)
    if ufunc in (np.add, np.multiply):
        if type.element not in ("f32", "f64", "i8", "i16", "i32", "i64"):  # each step rounds
            return None
        if not type.is_float and op in frame.run.plan.addressing and _may_wrap(value, ufunc, type.shape[axis - 1]):
            return None
    if ufunc is np.fmin or (ufunc is np.fmax and op.name == "tt.scan"):
        data = quieted(data)
    frame.run.raised = False
    if op.name == "tt.scan":
        order = (*[slice(None)] * axis, slice(None, None, -1 if op.attrs.get("reverse") else 1))
        result = ufunc.accumulate(data[order], axis, dtype=data.dtype)[order]
    elif ufunc in (np.fmax, np.add):
        result = (row_maxima if ufunc is np.fmax else row_sums)(data, axis)
    else:
        result = ufunc.reduce(data, axis, dtype=data.dtype)
    return None if frame.run.raised else [Value(result)]


def _may_wrap(value: Value, ufunc: Any, length: int) -> bool:
    return ufunc is np.multiply or max(map(abs, value.span)) * length > np.iinfo(value.dtype).max


def _with_region(frame: Frame, op: Op, operands: Sequence[Value]) -> list[Value]:
    shape, axis, programs = op.operands[0].type.shape, op.attrs["axis"], len(frame.rows)
    kept = (*shape[:axis], *shape[axis + 1 :])
    direction = -1 if op.attrs.get("reverse") else 1

    def lined_up(arrays: list[Array]) -> Array:
        whole = np.moveaxis(np.broadcast_to(arrays[0], (programs, *shape)), axis + 1, -1)
        return whole.reshape(programs, -1, shape[axis])[..., ::direction]

    def part(values: list[Value], lanes: slice) -> list[Value]:
        return [value.reshaped(lambda array: _line(array, length)[..., lanes]) for value in values]

    values, length = [combined([value], lined_up) for value in operands], shape[axis]
    if op.name == "tt.reduce":
        while length > 1:  # neighbours first, so that order is kept
            pairs = part(values, slice(0, None, 2)) + part(values, slice(1, None, 2))
            length //= 2
            values = _apply(frame, op, pairs, (programs, math.prod(kept), length))
        return [
            _restored(value, (programs, math.prod(kept), 1), lambda a: a.reshape(programs, *kept)) for value in values
        ]
    reach = 1
    while reach < length:
        pairs = part(values, slice(0, -reach)) + part(values, slice(reach, None))
        tails = _apply(frame, op, pairs, (programs, math.prod(kept), length - reach))
        sizes = [(programs, math.prod(kept), size) for size in (reach, length - reach)]

        def joined(arrays: list[Array], sizes: Any = sizes) -> Array:
            return np.concatenate([np.broadcast_to(array, size) for array, size in zip(arrays, sizes)], -1)

        values = [combined(pair, joined) for pair in zip(part(values, slice(0, reach)), tails)]
        reach *= 2
    return [
        _restored(
            value,
            (programs, math.prod(kept), length),
            lambda array: np.moveaxis(array[..., ::direction].reshape(programs, *kept, length), -1, axis + 1),
        )
        for value in values
    ]


def _line(array: Array, length: int) -> Array:
    return np.broadcast_to(array, (*array.shape[:-1], length))


def _restored(value: Value, shape: tuple[int, ...], change: Callable[[Array], Array]) -> Value:
    return combined([value], lambda arrays: change(np.broadcast_to(arrays[0], shape)))


def _apply(frame: Frame, op: Op, arguments: Sequence[Value], shape: tuple[int, ...]) -> list[Value]:
    """Runs the op's scalar region on every lane of arguments that have `shape`."""
    lanes = frame.subset(np.repeat(np.arange(shape[0]), math.prod(shape[1:])), frame.run.plan.captured[op])
    task = run_function(lanes, op, [_restored(value, shape, np.ravel) for value in arguments])
    try:
        next(task)
    except StopIteration as done:
        return [_restored(value, lanes.rows.shape, lambda array: array.reshape(shape)) for value in done.value]
    raise Unsupported(f"a {op.name} whose function waits for another program is not modelled", "waiting-fold")


@executes("tt.map_elementwise")
def map_elementwise(frame: Frame, op: Op, *operands: Value) -> list[Value]:
    """The function takes `pack` lanes of each operand at once. Which go together is the compiler's choice."""
    pack, shape = op.attrs.get("pack", 1), (len(frame.rows), *op.type.shape)
    packs = (shape[0], op.type.size // pack)

    def lane(value: Value, n: int) -> Value:
        return _restored(value, shape, lambda array: array.reshape(*packs, pack)[..., n])

    def whole(arrays: list[Array]) -> Array:
        return np.stack([np.broadcast_to(array, packs) for array in arrays], -1).reshape(shape)

    results = _apply(frame, op, [lane(value, n) for value in operands for n in range(pack)], packs)
    return [combined(results[start : start + pack], whole) for start in range(0, len(results), pack)]


@executes("tt.histogram")
def histogram(frame: Frame, op: Op, source: Value, mask: Value | None = None) -> Value:
    bins, shape = op.type.shape[0], (len(frame.rows), *op.operands[0].type.shape)
    data = given = np.broadcast_to(source.data, shape).astype(np.int64)
    if frame.run.lowering.histogram_wraps:
        data = given & max(bins, frame.run.lowering.warp_size) - 1  # each thread of a warp has a bin, at least
    active = np.broadcast_to(True if mask is None else mask.data, shape)
    cells = (np.arange(shape[0])[:, None] * bins + data)[active & (data >= 0) & (data < bins)]
    counts = np.bincount(cells, minlength=shape[0] * bins).reshape(shape[0], bins).astype(np.int32)
    taint = either(None if source.taint is None else source.taint * active, None if mask is None else mask.taint)
    result = Value(counts, None if taint is None else np.bitwise_or.reduce(taint, 1, keepdims=True))
    if (strays := active & (data != given) & (data < bins)).any():
        values, wrong = np.zeros(counts.shape, np.int64), (np.nonzero(strays)[0], data[strays])
        values[wrong] = given[strays]
        for handle in frame.run.handlers("on_histogram_out_of_range"):
            handle(frame, op, values, result)
    for handle in frame.run.handlers("on_reduction"):
        handle(frame, op, [result])
    return result
