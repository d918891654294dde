"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....ir import Op
from ....util.errors import Unsupported
from ... import dtypes
from ...arithmetic import cut_to_tf32
from ...dtypes import Array
from ...values import Value, either, widened
from ...wide_loops import product_plus
from ..frame import Frame
from ..table import executes
from .microscaling import FORMATS, decoded, power_of_two

_TF32 = 0


def spread(flags: Sequence[Array | None]) -> Array | None:
    """For bits on the lanes of a, b and the accumulator: the lanes of the product that they reach."""
    a, b, c = flags[:3]
    rows = None if a is None else np.bitwise_or.reduce(a, -1, keepdims=True)
    return either(rows, None if b is None else np.bitwise_or.reduce(b, -2, keepdims=True), c)


def product(frame: Frame, op: Op, a: Value, b: Value, c: Value) -> Value:
    x, y = (widened(value.data, var.type.shape) for value, var in zip((a, b), op.operands))
    if op.operands[0].type.element == "f32" and op.attrs.get("inputPrecision") == _TF32 and frame.run.lowering.tf32:
        x, y = cut_to_tf32(x), cut_to_tf32(y)
    return _accumulate(frame, op, x, y, (a, b, c))


def _accumulate(frame: Frame, op: Op, x: Array, y: Array, operands: Sequence[Value]) -> Value:
    addend, raised = operands[2].data, False
    if op.type.is_float:
        data, poisoned = product_plus(_dense(x), _dense(y), addend)
        data, raised = dtypes.rounded(data, op.type.element)
        raised |= poisoned
    else:
        data = np.matmul(x.astype(np.float64), y.astype(np.float64)).astype(np.int64).astype(addend.dtype) + addend
    result = frame.announce(op, operands, Value(data, spread([value.taint for value in operands])), raised)
    for handle in frame.run.handlers("on_reduction"):
        handle(frame, op, [result])
    return result


def _dense(data: Array) -> Array:
    """NumPy hands only plain and transposed matrices to BLAS."""
    return data if data.itemsize in data.strides[-2:] and 0 not in data.strides[-2:] else np.ascontiguousarray(data)


@executes("tt.dot")
def dot(frame: Frame, op: Op, a: Value, b: Value, c: Value) -> Value:
    if op.operands[1].type.shared:  # before 3.2, this is how a synchronous warp-group dot is written
        return frame.batch.shared.dot(frame, op, (a, b, c), product)
    return product(frame, op, a, b, c)


@executes("tt.dot_scaled")
def scaled_dot(frame: Frame, op: Op, *operands: Value) -> Value:
    """Microscaling formats: each run of values along k shares one scale."""
    if "a_elem_type" not in op.attrs or not (op.attrs.get("lhs_k_pack", True) and op.attrs.get("rhs_k_pack", True)):
        raise Unsupported("this form of tt.dot_scaled is not modelled", "dot-scaled-form")
    groups = op.segments(zip(operands, op.operands))
    sides = []
    for side, ((value, var),), scales in zip("ab", groups, groups[3:]):
        form = FORMATS.get(op.attrs[f"{side}_elem_type"])
        if form is None:
            raise Unsupported("6-bit operands of tt.dot_scaled are not modelled", "dot-scaled-fp6")
        turn = (lambda array: array) if side == "a" else (lambda array: array.swapaxes(-1, -2))
        data, taint = decoded(turn(widened(value.data, var.type.shape)), form), value.taint
        for scale, scale_var in scales:
            factor = widened(scale.data, scale_var.type.shape)
            if not scale_var.type.is_float:
                factor = power_of_two(factor)
            data = data * np.repeat(factor, data.shape[-1] // factor.shape[-1], -1)
            if scale.taint is not None:
                taint = either(taint, turn(np.bitwise_or.reduce(scale.taint, -1, keepdims=True)))
        sides.append(Value(turn(data), taint))
    return _accumulate(frame, op, sides[0].data, sides[1].data, (*sides, operands[2]))
