"""Floating-point arithmetic, comparisons and conversions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ....ir import Op
from ... import dtypes
from ...arithmetic import fused, maximum_number, minimum_number, saturated
from ...dtypes import Array
from ...values import Value, either
from ..frame import Frame
from ..table import executes


def special(name: str) -> Callable[..., Array]:
    """A function of `scipy.special`, which is slow to import and seldom needed."""

    def function(*arrays: Array) -> Array:
        import scipy.special

        return getattr(scipy.special, name)(*arrays)

    return function


def fused_multiply_add(a: Array, b: Array, c: Array) -> Array:
    shape = np.broadcast_shapes(a.shape, b.shape, c.shape)
    vectors = ((x if x.size == 1 else np.broadcast_to(x, shape)).flatten() for x in (a, b, c))
    result = fused(*vectors).reshape(shape)
    if not np.isfinite(result).all():
        a * b + c  # so that NumPy flags what happened
    return result


ARITHMETIC: dict[str, Callable[..., Array]] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.remf": np.fmod,
    "arith.negf": np.negative,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.maxnumf": maximum_number,
    "arith.minnumf": minimum_number,
    "tt.precise_divf": np.divide,
    "tt.approx_divf": np.divide,
    "tt.precise_sqrt": np.sqrt,
    "math.absf": np.abs,
    "math.fma": fused_multiply_add,
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
    "math.erf": special("erf"),
    **{
        f"math.{name}": getattr(np, name)
        for name in ("exp", "exp2", "log", "log2", "sin", "cos", "tanh", "sqrt", "floor", "ceil")
    },
}


def compute(frame: Frame, op: Op, function: Callable[..., Array], operands: Sequence[Value]) -> Value:
    """Applies `function` lane by lane, rounds to the op's type, and reports what the CPU flagged on the way."""
    arrays, taint = [], None
    for value in operands:
        arrays.append(value.data)
        taint = taint if value.taint is None else either(taint, value.taint)
    frame.run.raised = False
    data, overflowed = dtypes.rounded(function(*arrays), op.type.element)
    return frame.announce(op, operands, Value(data, taint), overflowed or frame.run.raised)


@executes(*ARITHMETIC)
def arithmetic(frame: Frame, op: Op, *operands: Value) -> Value:
    return compute(frame, op, ARITHMETIC[op.name], operands)


@executes("tt.clampf")
def clamp(frame: Frame, op: Op, *operands: Value) -> Value:
    names = ("minimumf", "maximumf") if op.attrs.get("propagateNan") else ("minnumf", "maxnumf")
    low, high = (ARITHMETIC[f"arith.{name}"] for name in names)
    return compute(frame, op, lambda x, floor, ceiling: low(high(x, floor), ceiling), operands)


_ORDERED: tuple[Callable[[Array, Array], Array], ...] = (
    lambda a, b: np.zeros((1,) * a.ndim, np.bool_),
    np.equal,
    np.greater,
    np.greater_equal,
    np.less,
    np.less_equal,
    lambda a, b: (a < b) | (a > b),
    lambda a, b: (a == a) & (b == b),
)
_NEGATION_OF = {8: 6, 9: 5, 10: 4, 11: 3, 12: 2, 13: 1, 14: 7, 15: 0}  # the predicates that a NaN satisfies


@executes("arith.cmpf")
def compare(frame: Frame, op: Op, a: Value, b: Value) -> Value:
    code = op.attrs["predicate"]
    data = _ORDERED[code](a.data, b.data) if code < 8 else ~_ORDERED[_NEGATION_OF[code]](a.data, b.data)
    return frame.announce(op, (a, b), Value(data, either(a.taint, b.taint)))


@executes("arith.extf", "arith.truncf", "tt.fp_to_fp")
def convert(frame: Frame, op: Op, value: Value) -> Value:
    if op.name == "arith.extf":
        return Value(value.data.astype(dtypes.held_as(op.type.element), copy=False), value.taint)
    frame.run.raised = False
    data, overflowed = dtypes.rounded(value.data, op.type.element, toward_zero=op.attrs.get("rounding") == 0)
    return frame.announce(op, (value,), Value(data, value.taint), overflowed or frame.run.raised)


@executes("arith.sitofp", "arith.uitofp")
def from_integer(frame: Frame, op: Op, value: Value) -> Value:
    def exact(data: Array) -> Array:
        if op.name == "arith.uitofp":
            data = dtypes.unsigned(data)
        elif data.dtype.kind == "b":
            data = -data.view(np.int8)
        return data.astype(np.float64) if op.type.element in dtypes.NARROW else data

    return compute(frame, op, exact, (value,))


@executes("arith.fptosi", "arith.fptoui")
def to_integer(frame: Frame, op: Op, value: Value) -> Value:
    dtype = dtypes.held_as(op.type.element)
    width = max(dtype.itemsize, 2)  # there are no 8-bit registers: a byte is converted as 16 bits, then cut
    data = saturated(np.trunc(value.data), np.dtype(f"{'i' if op.name == 'arith.fptosi' else 'u'}{width}"))
    return frame.announce(op, (value,), Value(data.astype(dtype), value.taint))


@executes("tt.bitcast", "arith.bitcast")
def bitcast(frame: Frame, op: Op, value: Value) -> Value:
    if op.type.element == "ptr":
        return value
    words = dtypes.to_bits(value.data, op.operands[0].type.element)
    return Value(dtypes.from_bits(words, op.type.element), value.taint)
