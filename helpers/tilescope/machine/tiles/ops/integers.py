"""Integer and pointer arithmetic. It wraps as on the GPU, and says so where the result leads to an address."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir import Op
from ... import dtypes
from ...arithmetic import high_product, quotient_of, remainder_of
from ...dtypes import Array, unsigned
from ...values import TAINT, Span, Value, add_terms, all_of, either, everywhere, tidy, total
from ..frame import Frame
from ..table import executes

Binary = Callable[[Array, Array], Array]
_INT64 = np.dtype(np.int64)


def _as_unsigned(function: Binary) -> Binary:
    return lambda a, b: function(unsigned(a), unsigned(b)).view(a.dtype)


BINARY: dict[str, Binary] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.divsi": quotient_of,
    "arith.divui": _as_unsigned(quotient_of),
    "arith.remsi": remainder_of,
    "arith.remui": _as_unsigned(remainder_of),
    "arith.ceildivsi": lambda a, b: -(-a // b),
    "arith.floordivsi": np.floor_divide,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.shli": _as_unsigned(np.left_shift),
    "arith.shrsi": np.right_shift,
    "arith.shrui": _as_unsigned(np.right_shift),
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.maxui": _as_unsigned(np.maximum),
    "arith.minui": _as_unsigned(np.minimum),
    "tt.mulhiui": _as_unsigned(high_product),
}
# An operand with this value decides the result alone, whatever the other one holds.
_ABSORBING = {"arith.andi": 0, "arith.muli": 0, "arith.ori": -1}
_DIVISIONS = frozenset(name for name in BINARY if "div" in name or "rem" in name)
_GROWING = ("arith.addi", "arith.subi", "arith.muli", "arith.shli")


@executes(*BINARY)
def binary(frame: Frame, op: Op, a: Value, b: Value) -> Value:
    exact = None
    if a.dtype.kind == "b":
        if op.name in ("arith.andi", "arith.ori"):
            result = Value(_logical(op.name, a.data, b.data))
        else:
            result = Value((BINARY[op.name](-a.data.view(np.int8), -b.data.view(np.int8)) & 1).view(np.bool_))
    elif op not in frame.run.plan.addressing:
        result = Value(BINARY[op.name](a.data, b.data))
    elif op.name in _GROWING:
        result, exact = _tracked(op.name, a, b)
    elif op.name == "arith.remsi" and a.span[0] >= 0 and a.span[1] < b.span[0]:
        result = a.reshaped(lambda array: array)
    else:
        result = Value(BINARY[op.name](a.data, b.data))
    if a.taint is not None or b.taint is not None:
        result.taint = either(a.taint, b.taint)
        if op.name in _ABSORBING:
            for operand in (a, b):
                decides = operand.data == np.array(_ABSORBING[op.name]).astype(operand.dtype)
                decides = decides if operand.taint is None else decides & (operand.taint == 0)
                result.taint = np.where(decides, TAINT(0), result.taint)  # type: ignore[arg-type]
            result.taint = tidy(result.taint)
    frame.announce(op, (a, b), result, op.name in _DIVISIONS and not b.data.all())
    if exact is not None:
        _tell_wrapped(frame, op, (a, b), exact, result)
    return result


def _logical(name: str, a: Array, b: Array) -> Array:
    """Most masks are true throughout, and combining one costs nothing."""
    for single, other in ((a, b), (b, a)):
        if single.size == 1:
            return other if single.item() == (name == "arith.andi") else single
    return BINARY[name](a, b)


def _fits(span: Span, dtype: np.dtype[Any]) -> bool:
    limit = 1 << (8 * dtype.itemsize - 1)
    return -limit <= span[0] and span[1] < limit


def _tracked(name: str, a: Value, b: Value) -> tuple[Value, Array | None]:
    """The result with its bounds, as terms where it can be. Also the exact result, if any lane wrapped."""
    (a0, a1), (b0, b1) = a.span, b.span
    if name == "arith.shli" and (b0 < 0 or b1 >= 8 * a.dtype.itemsize or (a.dtype.itemsize == 8 and b1 > 62)):
        return Value(BINARY[name](a.data, b.data)), None
    if name == "arith.shli":
        b = Value(np.int64(1) << b.data, span=(1 << b0, 1 << b1))
        b0, b1 = b.span
    if name == "arith.addi":
        span, terms = (a0 + b0, a1 + b1), add_terms(a.addends(), b.addends())
    elif name == "arith.subi":
        span, terms = (a0 - b1, a1 - b0), add_terms(a.addends(), [-term for term in b.addends()])
    else:
        corners = a0 * b0, a0 * b1, a1 * b0, a1 * b1
        span = min(corners), max(corners)
        wide, factor = (a, b) if b.terms is None and (a.terms or b.data.size == 1) else (b, a)
        if factor.terms is None and factor.data.size == 1:
            terms = [term * factor.data for term in wide.addends()]
        else:
            terms = [a.data.astype(np.int64, copy=False) * b.data]
    if _fits(span, a.dtype):
        return Value.sum_of(terms, a.dtype, span), None
    exact = total(terms)
    data = exact.astype(a.dtype, copy=False)
    return Value(data), exact if (data != exact).any() else None


def _tell_wrapped(frame: Frame, op: Op, operands: tuple[Value, ...], exact: Array, result: Value) -> None:
    for handle in frame.run.handlers("on_integer_wrap"):
        handle(frame, op, operands, exact, result)


_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
_PREDICATES = (operator.eq, operator.ne, *_ORDERS, *_ORDERS)  # signed from 2, unsigned from 6


@executes("arith.cmpi")
def compare(frame: Frame, op: Op, a: Value, b: Value) -> Value:
    code, taint = op.attrs["predicate"], either(a.taint, b.taint)
    holds = _PREDICATES[code]
    if 2 <= code < 6 and a.dtype.kind == "i" and (left := a.known_span) and (right := b.known_span):
        truth = holds(left[0], right[1])
        if truth == holds(left[1], right[0]):
            throughout = everywhere(len(op.type.shape))
            return frame.announce(op, (a, b), Value(throughout if truth else ~throughout, taint))
    read = unsigned if code >= 6 else _signed
    data = holds(read(a.data), read(b.data))
    if data.size > 1 and op in frame.run.plan.addressing and all_of(data):
        data = everywhere(data.ndim - 1)
    return frame.announce(op, (a, b), Value(data, taint))


def _signed(data: Array) -> Array:
    return -data.view(np.int8) if data.dtype.kind == "b" else data


@executes("arith.extsi", "arith.extui", "arith.trunci", "arith.index_cast")
def resize(frame: Frame, op: Op, value: Value) -> Value:
    dtype, exact = dtypes.held_as(op.type.element), None
    if dtype.kind == "b":
        result = Value((value.data & 1).astype(dtype))
    elif op.name == "arith.extui":
        result = Value(unsigned(value.data).astype(dtype))
    elif value.dtype.kind == "b" or op not in frame.run.plan.addressing:
        result = Value(_signed(value.data).astype(dtype))
    elif _fits(value.span, dtype):
        result = Value.sum_of(value.terms or (value.data,), dtype, value.span)
    else:
        result = Value(value.data.astype(dtype))
        exact = value.data if (result.data != value.data).any() else None
    result.taint = value.taint
    frame.announce(op, (value,), result)
    if exact is not None:
        _tell_wrapped(frame, op, (value,), exact, result)
    return result


@executes("math.absi")
def absolute(frame: Frame, op: Op, value: Value) -> Value:
    return Value(np.abs(value.data), value.taint)


def advanced(pointer: Value, offset: Value, size: int) -> Value:
    """`pointer + offset`, for elements of `size` bytes."""
    if offset.dtype.kind == "b":
        offset = Value(_signed(offset.data), offset.taint)
    (low, high), (least, most) = pointer.span, offset.span
    span: Span | None = low + least * size, high + most * size
    terms = add_terms(pointer.addends(), list(map(_factor(size).__mul__, offset.addends())))
    if not (span and _fits(span, _INT64)):
        terms, span = [total(terms)], None
    return Value.sum_of(terms, _INT64, span, either(pointer.taint, offset.taint), pointer.owner)


@functools.cache
def _factor(size: int) -> Array:
    """NumPy multiplies by an array sooner than by a Python number."""
    return np.array(size, _INT64)


@executes("tt.addptr")
def add_pointer(frame: Frame, op: Op, pointer: Value, offset: Value) -> Value:
    assert op.type.pointee is not None
    return advanced(pointer, offset, dtypes.itemsize(op.type.pointee.element))


@executes("tt.ptr_to_int")
def pointer_to_integer(frame: Frame, op: Op, pointer: Value) -> Value:
    return Value(pointer.data, pointer.taint)


@executes("tt.int_to_ptr")
def integer_to_pointer(frame: Frame, op: Op, value: Value) -> Value:
    assert op.type.pointee is not None
    owners = frame.run.memory.owners(value.data, dtypes.itemsize(op.type.pointee.element))
    first = int(owners.flat[0])
    return Value(value.data, value.taint, first if (owners == first).all() else owners)
