"""Arithmetic that both machines need, and that NumPy lacks or does otherwise than a GPU."""

from __future__ import annotations

import contextlib
import ctypes
import platform
from collections.abc import Iterator
from typing import Any

import numpy as np

from .dtypes import Array, unsigned
from .numba_loops import Compilable, numba_loop

_LIBM = ctypes.CDLL("libm.so.6")
_MODES = {"rm": 0x400, "rp": 0x800, "rz": 0xC00}  # of <fenv.h>
if platform.machine() == "aarch64":
    _MODES = {"rm": 0x800000, "rp": 0x400000, "rz": 0xC00000}


@contextlib.contextmanager
def rounding(mode: str) -> Iterator[None]:
    """The processor itself rounds down (`rm`), up (`rp`) or towards zero (`rz`) meanwhile."""
    _LIBM.fesetround(_MODES.get(mode, 0))
    try:
        yield
    finally:
        _LIBM.fesetround(0)


@Compilable
def _fused() -> Any:
    from numba.extending import intrinsic

    @intrinsic
    def fused(typing: Any, a: Any, b: Any, c: Any) -> Any:
        return a(a, a, a), lambda context, builder, signature, args: builder.fma(*args)

    return fused


def _fuse_in_numpy(a: Array, b: Array, c: Array, result: Array) -> Any:
    """A product of two float32 is exact in float64. Rounding the sum to odd keeps the second rounding right."""
    if a.dtype != np.float32 or np.isnan(total := (product := a.astype(np.float64) * b) + c).any():
        return NotImplemented
    if not _LIBM.fegetround():  # two roundings in one direction do no harm
        kept = total - product
        lost = (product - (total - kept)) + (c - kept)
        even = (np.abs(lost) > 0) & (total.view(np.int64) & 1 == 0)
        total = np.where(even, np.nextafter(total, lost * np.inf), total)
    result[:] = total
    return None


@numba_loop(_fuse_in_numpy)
def _fuse(a: Array, b: Array, c: Array, result: Array) -> None:
    for i in range(result.size):
        result[i] = _fused(a[min(i, a.size - 1)], b[min(i, b.size - 1)], c[min(i, c.size - 1)])  # type: ignore[operator]


def fused(a: Array, b: Array, c: Array) -> Array:
    """a * b + c with one rounding, for plain vectors of one type. A length of 1 stands for all."""
    result = np.empty(max(a.size, b.size, c.size), a.dtype)
    _fuse(a, b, c, result)
    return result


def quieted(x: Array) -> Array:
    """Replaces each signalling NaN with a quiet one. C's `fmax` passes over only quiet ones, and a GPU over both."""
    return np.where(np.isnan(x), x.dtype.type("nan"), x) if x.dtype.kind == "f" and np.isnan(x.max()) else x


def maximum_number(a: Array, b: Array) -> Array:
    """Gives the larger of each pair, or the one that is no NaN."""
    return _passing_over_nans(np.fmax, a, b)


def minimum_number(a: Array, b: Array) -> Array:
    """Gives the smaller of each pair, or the one that is no NaN."""
    return _passing_over_nans(np.fmin, a, b)


def _passing_over_nans(pick: np.ufunc, a: Array, b: Array) -> Array:
    result: Array = pick(a, b)
    if result.dtype.kind != "f" or not np.isnan(result.max()):
        return result
    return np.where(np.isnan(a) == np.isnan(b), result, np.where(np.isnan(a), b, a))


def quotient_of(a: Array, b: Array) -> Array:
    """Rounds towards zero, as C does. Dividing by zero sets every bit, as NVIDIA's hardware does."""
    quotient = a // b if a.min() >= 0 and b.min() > 0 else (a - np.fmod(a, b)) // b
    return quotient if b.all() else np.where(b == 0, ~a.dtype.type(0), quotient)


def remainder_of(a: Array, b: Array) -> Array:
    return np.fmod(a, b) if b.all() else np.where(b == 0, ~a.dtype.type(0), np.fmod(a, b))


def high_product(a: Array, b: Array) -> Array:
    """The upper half of the product."""
    if a.dtype.kind == "i":
        high = high_product(unsigned(a), unsigned(b)).view(a.dtype)
        return high - np.where(a < 0, b, 0 * b) - np.where(b < 0, a, 0 * a)
    if a.itemsize < 8:
        return ((a.astype(np.uint64) * b) >> np.uint64(8 * a.itemsize)).astype(a.dtype)
    half, low = np.uint64(32), np.uint64(0xFFFFFFFF)
    middle = (a >> half) * (b & low) + (((a & low) * (b & low)) >> half)
    return (a >> half) * (b >> half) + (middle >> half) + (((a & low) * (b >> half) + (middle & low)) >> half)


def bits_of(x: Array) -> Array:
    """The bits of each lane along a new last axis, the lowest first."""
    return np.unpackbits(np.ascontiguousarray(x)[..., None].view(np.uint8), axis=-1, bitorder="little")


def leading_zeros(x: Array) -> Array:
    return np.where(x == 0, 8 * x.itemsize, np.argmax(bits_of(x)[..., ::-1], -1))


def reversed_bits(x: Array) -> Array:
    return np.ascontiguousarray(np.packbits(bits_of(x)[..., ::-1], -1, "little")).view(x.dtype)[..., 0]


def saturated(data: Array, dtype: Any) -> Array:
    """Whole floats as integers, the GPU's way: clamped. A NaN gives 0, or the top bit if either type has 64 bits."""
    limits = np.iinfo(dtype)
    high = data >= float(limits.max)
    inside = np.where(high | np.isnan(data), 0, np.maximum(data, float(limits.min))).astype(dtype)
    if 64 in (limits.bits, 8 * data.itemsize):
        inside = np.where(np.isnan(data), np.array(limits.min or 1 << (limits.bits - 1), dtype), inside)
    return np.where(high, np.array(limits.max, dtype), inside)


def cut_to_tf32(data: Array) -> Array:
    """Tensor cores do not round float32 operands: they ignore the 13 lowest bits."""
    return (data.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


def nearest_tf32(x: Array) -> Array:
    return np.where(np.isfinite(x), ((unsigned(x) + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(np.float32), x)


def turns(index: Array) -> list[Array]:
    """The lanes in groups with no address twice: first each address's first lane, then each one's second, ..."""
    if index.size == 1:
        return [np.zeros(1, np.intp)]
    order = np.argsort(index, kind="stable")
    ordered, steps = index[order], np.arange(index.size)
    starts = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    turn = steps - np.maximum.accumulate(steps * starts)
    return np.split(order[np.argsort(turn, kind="stable")], np.cumsum(np.bincount(turn))[:-1])
