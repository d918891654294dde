"""Microscaling formats, and the ops that widen them where the hardware has no product for them."""

from __future__ import annotations

import numpy as np

from ....ir import Op
from ....util.errors import Unsupported
from ... import dtypes
from ...dtypes import Array
from ...values import Value, either, widened
from ..frame import Frame
from ..table import executes

FORMATS = {0: "f8E4M3FN", 1: "f8E5M2", 4: "e2m1", 5: "bf16", 6: "f16"}
_E2M1 = np.array([sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)], np.float32)


def decoded(data: Array, form: str) -> Array:
    """In e2m1, each byte of the last axis holds two values, the first in its low half."""
    if form == "e2m1":
        return _E2M1[np.stack([data & 15, (data >> 4) & 15], -1)].reshape(*data.shape[:-1], -1)
    return data if data.dtype.kind == "f" else dtypes.from_bits(dtypes.unsigned(data), form)


def power_of_two(scale: Array) -> Array:
    """The value of an e8m0 scale."""
    exponent = dtypes.unsigned(scale).astype(np.int32)
    return np.where(exponent == 255, np.float32("nan"), np.ldexp(np.float32(1), exponent - 127))


def _stretched(array: Array, op: Op) -> Array:
    """Repeats each lane, up to the shape of the op's result."""
    for axis, size in enumerate(op.type.shape, 1):
        array = np.repeat(array, size // array.shape[axis], axis)
    return array


def _widen(op: Op, value: Value, form: str, axis: int, scale: Value | None = None) -> Value:
    along = widened(value.data, op.operands[0].type.shape).swapaxes(axis + 1, -1)
    data, taints = decoded(along, form).swapaxes(axis + 1, -1), [value.taint]
    if scale is not None:
        data, taints = data * _stretched(power_of_two(scale.data), op), [*taints, scale.taint]
    taint = either(*(_stretched(each, op) for each in taints if each is not None))
    return Value(dtypes.rounded(data, op.type.element)[0], taint)


@executes("ttg.fp4_to_fp")
def unpack(frame: Frame, op: Op, value: Value) -> Value:
    return _widen(op, value, "e2m1", op.attrs["axis"])


@executes("amdg.scaled_upcast_fp4", "amdg.scaled_upcast_fp8")
def scaled_upcast(frame: Frame, op: Op, value: Value, scale: Value) -> Value:
    """Of a scale that comes as a float, only the exponent counts."""
    source, factor = (var.type for var in op.operands)
    if factor.is_float:
        scale = Value((scale.data.astype(np.float32).view(np.uint32) >> 23).astype(np.uint8), scale.taint)
    return _widen(op, value, "e2m1" if op.name.endswith("fp4") else source.element, op.attrs.get("axis", 0), scale)


@executes("amdg.upcast_mxfp")
def upcast_operand(frame: Frame, op: Op, value: Value, scale: Value) -> Value:
    """The scales have k last, on either side of the product. Only the layout, or the dot, says which side this is."""
    var = op.results[0]
    while var.users and var.users[0].name == "ttg.convert_layout":
        var = var.users[0].results[0]
    if op.attrs["fp_type"] not in FORMATS or not var.users or var.users[0].name != "tt.dot":
        raise Unsupported("this form of amdg.upcast_mxfp is not modelled", "upcast-form")
    side = var.users[0].operands.index(var)
    if side:
        scale = scale.reshaped(lambda array: array.swapaxes(-1, -2))
    return _widen(op, value, FORMATS[op.attrs["fp_type"]], len(op.type.shape) - 1 - side, scale)
