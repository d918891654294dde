"""Compiled loops for the commonest work on large float32 tiles, where NumPy is several times slower than it need be.

Each function gives what the NumPy expression in its docstring does.
"""

from __future__ import annotations

import numpy as np

from .arithmetic import quieted
from .dtypes import Array
from .numba_loops import numba_loop

_FROM = 1 << 12  # lanes; below, a call costs more than it saves


def _is_plain(array: Array) -> bool:
    return array.size >= _FROM and array.dtype == np.float32 and array.flags.carray


def chosen(truth: Array, yes: Array, no: Array) -> Array:
    """np.where(truth, yes, no)"""
    if not (_is_plain(yes) and no.size == 1 and no.dtype == yes.dtype and truth.flags.carray):
        return np.where(truth, yes, no)
    if truth.shape[1:] != yes.shape[1:] or len(truth) > len(yes):
        return np.where(truth, yes, no)
    result = np.empty_like(yes)
    rows = (
        array.reshape(len(array), -1) for array in (truth.view(np.uint8), yes.view(np.uint32), result.view(np.uint32))
    )
    _choose(*rows, no.view(np.uint32).flat[0])
    return result


def _choose_in_numpy(truth: Array, yes: Array, result: Array, no: int) -> None:
    result[:] = np.where(truth.view(np.bool_), yes, no)


@numba_loop(_choose_in_numpy)
def _choose(truth: Array, yes: Array, result: Array, no: int) -> None:
    for p in range(len(yes)):
        flags, source, target = truth[min(p, len(truth) - 1)], yes[p], result[p]
        for c in range(source.size):
            value = source[c]
            target[c] = value if flags[c] else no


def row_maxima(data: Array, axis: int) -> Array:
    """np.fmax.reduce(quieted(data), axis)"""
    if _is_plain(data) and axis == data.ndim - 1:
        result = np.empty(data.shape[:-1], np.float32)
        _maxima(data.view(np.int32).reshape(-1, data.shape[-1]), result.view(np.int32).reshape(-1))
        if not np.isnan(result).any():
            return result
    return np.asarray(np.fmax.reduce(quieted(data), axis))


def _maxima_in_numpy(rows: Array, result: Array) -> None:
    top = (rows ^ (rows >> 31 & 0x7FFFFFFF)).max(1)
    result[:] = top ^ (top >> 31 & 0x7FFFFFFF)


@numba_loop(_maxima_in_numpy)
def _maxima(rows: Array, result: Array) -> None:
    """With their lower bits inverted, negative floats are ordered as integers are, and those loops are vectorised."""
    i32 = np.int32
    for r in range(len(rows)):
        row, top = rows[r], i32(-(2**31))
        for c in range(row.size):
            top = max(top, i32(row[c] ^ i32(i32(row[c] >> 31) & 0x7FFFFFFF)))
        result[r] = top ^ ((top >> 31) & 0x7FFFFFFF)


def row_sums(data: Array, axis: int) -> Array:
    """np.add.reduce(data, axis)"""
    if _is_plain(data) and axis == data.ndim - 1 and data.shape[-1] in (16, 32, 64, 128):
        result = np.empty(data.shape[:-1], np.float32)
        _sums(data.reshape(-1, data.shape[-1]), result.reshape(-1))
        if np.isfinite(result).all():  # else NumPy must flag what happened
            return result
    return np.asarray(np.add.reduce(data, axis, dtype=data.dtype))


def _sums_in_numpy(rows: Array, result: Array) -> None:
    np.add.reduce(rows, 1, out=result)


@numba_loop(_sums_in_numpy)
def _sums(rows: Array, result: Array) -> None:
    """In NumPy's own order for short rows: eight running sums, which are then added in pairs."""
    for r in range(len(rows)):
        x = rows[r]
        a, b, c, d, e, f, g, h = x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]
        for group in range(1, x.size // 8):
            i = 8 * group
            a, b, c, d = a + x[i], b + x[i + 1], c + x[i + 2], d + x[i + 3]
            e, f, g, h = e + x[i + 4], f + x[i + 5], g + x[i + 6], h + x[i + 7]
        result[r] = np.float32(0) + (((a + b) + (c + d)) + ((e + f) + (g + h)))


def product_plus(x: Array, y: Array, addend: Array) -> tuple[Array, bool]:
    """x @ y + addend, and whether some element may not be finite. BLAS threads keep their flags to themselves."""
    if len(y) == 1 and len(x) > 1 and x.ndim == 3 and x.flags.c_contiguous:  # one large product, for all programs
        data = (x.reshape(-1, x.shape[-1]) @ y[0]).reshape(*x.shape[:-1], -1)
    else:
        data = np.matmul(x, y)
    if _is_plain(data) and _is_plain(addend) and data.shape == addend.shape:
        return data, _add_to(data.reshape(-1), addend.reshape(-1))
    if addend.size > 1 or addend.any():
        data = np.add(data, addend, out=data if len(data) >= len(addend) and data.dtype == addend.dtype else None)
    flat = data.reshape(-1)
    return data, not np.isfinite(np.dot(flat, flat))


def _add_to_in_numpy(data: Array, addend: Array) -> bool:
    data += addend
    return not np.isfinite(data).all()


@numba_loop(_add_to_in_numpy)
def _add_to(data: Array, addend: Array) -> bool:
    largest = np.uint32(0)
    for i in range(data.size):
        total = np.float32(data[i] + addend[i])
        data[i] = total
        largest = max(largest, np.uint32(total.view(np.uint32) & 0x7FFFFFFF))
    return bool(largest >= 0x7F800000)
