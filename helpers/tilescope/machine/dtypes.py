"""Element types. Floats narrower than 32 bits are held as float32, rounded to their format here and nowhere else."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..util.errors import Unsupported
from .numba_loops import numba_loop

Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Narrow:
    exponent: int
    mantissa: int
    bias: int
    largest: float
    specials: str  # ieee: infinities and NaNs. fn: one NaN, all ones. fnuz: one NaN, where -0 would be.

    @property
    def bits(self) -> int:
        return 1 + self.exponent + self.mantissa

    @property
    def saturates(self) -> bool:
        """GPUs convert to 8 bits with `satfinite`: what is too large becomes the largest finite value."""
        return self.bits == 8


NARROW = {
    "f16": Narrow(5, 10, 15, 65504.0, "ieee"),
    "bf16": Narrow(8, 7, 127, float.fromhex("0x1.fep127"), "ieee"),
    "f8E5M2": Narrow(5, 2, 15, 57344.0, "ieee"),
    "f8E4M3FN": Narrow(4, 3, 7, 448.0, "fn"),
    "f8E4M3FNUZ": Narrow(4, 3, 8, 240.0, "fnuz"),
    "f8E5M2FNUZ": Narrow(5, 2, 16, 57344.0, "fnuz"),
}
_HELD_AS = {
    name: np.dtype(kind)
    for name, kind in {
        "i1": "?", "i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8", "index": "i8", "ptr": "i8",
        "f32": "f4", "f64": "f8", **dict.fromkeys(NARROW, "f4"),
    }.items()
}  # fmt: skip
WORDS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def held_as(element: str) -> np.dtype[Any]:
    try:
        return _HELD_AS[element]
    except KeyError:
        raise Unsupported(f"the type {element} is not modelled", f"type:{element}") from None


@functools.cache
def itemsize(element: str) -> int:
    return NARROW[element].bits // 8 if element in NARROW else held_as(element).itemsize


def largest(element: str) -> float:
    return NARROW[element].largest if element in NARROW else float(np.finfo(held_as(element)).max)


def epsilon(element: str) -> float:
    return 2.0 ** -NARROW[element].mantissa if element in NARROW else float(np.finfo(held_as(element)).eps)


def unsigned(data: Array) -> Array:
    return data.view(WORDS[data.itemsize])


def rounded(data: Array, element: str, toward_zero: bool = False) -> tuple[Array, bool]:
    """`data` as the nearest values of `element`, and whether a finite one overflowed to infinity."""
    form = NARROW.get(element)
    if form is None:
        if toward_zero and element == "f32":
            return _toward_zero(data), False
        return data if data.dtype is _HELD_AS.get(element) else data.astype(held_as(element), copy=False), False
    if data.dtype != np.float32:  # round to odd first, so that rounding twice is rounding once
        near = _toward_zero(data)
        data = (near.view(np.uint32) | (near != data)).view(np.float32)
    if toward_zero:
        step = np.ldexp(1.0, np.maximum(np.frexp(data)[1] - 1, 1 - form.bias) - form.mantissa)
        cut = np.clip(np.trunc(data / step) * step, -form.largest, form.largest)
        data = np.where(np.isfinite(data), cut, data).astype(np.float32)
    result = np.empty(data.shape, np.float32)
    overflowed = _round(_words(data), result.reshape(-1).view(np.uint32), *_rounding(form))
    return result, overflowed


def _toward_zero(data: Array) -> Array:
    near = data.astype(np.float32)
    return np.where(np.abs(near) > np.abs(data), np.nextafter(near, np.float32(0)), near)


def _words(data: Array) -> Array:
    return np.ascontiguousarray(data).reshape(-1).view(np.uint32)


@functools.cache
def _rounding(form: Narrow) -> tuple[Any, ...]:
    top, normal = (np.float32(x).view(np.uint32) for x in (form.largest, 2.0 ** (1 - form.bias)))
    beyond = top if form.saturates else np.uint32(0x7F800000)
    magic = np.float32(2.0 ** (24 - form.bias - form.mantissa))  # adding it rounds to the subnormals' step
    return np.uint32(23 - form.mantissa), normal, magic, top, beyond


def _round_in_numpy(source: Array, result: Array, cut: Any, normal: Any, magic: Any, top: Any, beyond: Any) -> bool:
    u32, size = np.uint32, source & np.uint32(0x7FFFFFFF)
    keep, infinity = u32(0xFFFFFFFF << int(cut) & 0xFFFFFFFF), u32(0x7F800000)
    large = (size + u32((1 << int(cut) - 1) - 1) + (size >> cut & u32(1))) & keep
    near = np.where(size < normal, (size.view(np.float32) + magic - magic).view(u32), large) & u32(0x7FFFFFFF)
    overflowed = beyond == infinity and ((near > top) & (size < infinity)).any()
    result[:] = np.where(size > infinity, keep & u32(0x7FFFFFFF), np.where(near > top, beyond, near)) | (source ^ size)
    return bool(overflowed)


@numba_loop(_round_in_numpy)
def _round(source: Array, result: Array, cut: Any, normal: Any, magic: Any, top: Any, beyond: Any) -> bool:
    u32 = np.uint32
    below_half, keep, infinity = u32((1 << (cut - 1)) - 1), u32(0xFFFFFFFF << cut), u32(0x7F800000)
    largest = u32(0)
    for i in range(source.size):
        size = u32(source[i] & 0x7FFFFFFF)
        large = u32(u32(size + below_half + u32(u32(size >> cut) & 1)) & keep)
        small = np.float32(np.float32(size.view(np.float32) + magic) - magic).view(np.uint32)
        largest = max(largest, size)
        result[i] = u32((small if size < normal else large) | u32(source[i] ^ size))
    overflowed = False
    for i in range(source.size if largest > top else 0):  # seldom, so the loop above does without these cases
        size = u32(source[i] & 0x7FFFFFFF)
        near = u32(result[i] & 0x7FFFFFFF)
        overflowed |= (near > top) & (size < infinity)
        near = beyond if near > top else near
        near = u32(0x7FFFFFFF & keep) if size > infinity else near
        result[i] = u32(near | u32(source[i] ^ size))
    return overflowed and beyond == infinity


def from_bits(words: Array, element: str) -> Array:
    """The values that unsigned words, as found in memory, stand for."""
    if element == "i1":
        return words != 0
    if element not in NARROW:
        return words.view(held_as(element))
    if element == "bf16":
        return np.left_shift(words, 16, dtype=np.uint32).view(np.float32)
    if element != "f16":
        return np.asarray(_table(element)[words])
    result = np.empty(words.shape, np.float32)
    _widen_half(np.ascontiguousarray(words).reshape(-1), result.reshape(-1).view(np.uint32))
    return result


def to_bits(data: Array, element: str) -> Array:
    """The inverse of `from_bits`. A NaN keeps its payload, since kernels move packed integers as floats."""
    form = NARROW.get(element)
    if form is None:
        return unsigned(data)
    result = np.empty(data.shape, WORDS[form.bits // 8])
    _pack(_words(data), result.reshape(-1), form.exponent, form.mantissa, form.bias, *_rounding(form)[1:3])
    if form.specials != "ieee":
        result[np.isnan(data)] |= 0x7F
    if form.specials == "fnuz":
        result[data == 0] = 0
        result[np.isnan(data)] = 0x80
    return result


def _widen_half_in_numpy(words: Array, result: Array) -> None:
    result[:] = _table("f16")[words].view(np.uint32)


@numba_loop(_widen_half_in_numpy)
def _widen_half(words: Array, result: Array) -> None:
    """NumPy's own conversion is ten times slower."""
    u32 = np.uint32
    for i in range(words.size):
        size = u32(u32(words[i] & 0x7FFF) << 13)
        small = np.float32(u32(size + (113 << 23)).view(np.float32) - np.float32(2.0**-14)).view(np.uint32)
        wide = small if size < 1 << 23 else u32(size + (112 << 23))
        wide = u32(size | 0x7F800000) if size >= 31 << 23 else wide
        result[i] = u32(wide | u32(u32(words[i] & 0x8000) << 16))


def _pack_in_numpy(
    source: Array, result: Array, exponent: int, mantissa: int, bias: int, normal: Any, magic: Any
) -> None:
    u32, size = np.uint32, source & np.uint32(0x7FFFFFFF)
    small, upper = (size.view(np.float32) + magic).view(u32) - magic.view(u32), size >> u32(23 - mantissa)
    code = np.where(size < normal, small, upper - u32((127 - bias) << mantissa))
    code = np.where(size >= 0x7F800000, upper & u32((1 << (exponent + mantissa)) - 1), code)
    result[:] = code | (source ^ size) >> u32(31 - exponent - mantissa)


@numba_loop(_pack_in_numpy)
def _pack(source: Array, result: Array, exponent: int, mantissa: int, bias: int, normal: Any, magic: Any) -> None:
    u32 = np.uint32
    cut, rebias, sign = u32(23 - mantissa), u32((127 - bias) << mantissa), u32(31 - exponent - mantissa)
    field, zero = u32((1 << (exponent + mantissa)) - 1), np.float32(magic).view(np.uint32)
    for i in range(source.size):
        size = u32(source[i] & 0x7FFFFFFF)
        small = u32(np.float32(size.view(np.float32) + magic).view(np.uint32) - zero)
        code = small if size < normal else u32(u32(size >> cut) - rebias)
        code = u32(u32(size >> cut) & field) if size >= 0x7F800000 else code
        result[i] = u32(code | u32(u32(source[i] & 0x80000000) >> sign))


@functools.cache
def _table(element: str) -> Array:
    form = NARROW[element]
    codes = np.arange(1 << form.bits, dtype=np.uint32)
    sign, size = codes >> (form.bits - 1), codes & ((1 << (form.bits - 1)) - 1)
    exponent, fraction = (size >> form.mantissa).astype(np.int32), size & ((1 << form.mantissa) - 1)
    with np.errstate(all="ignore"):
        whole = (fraction + (exponent > 0) * 2.0**form.mantissa).astype(np.float64)
        values = np.ldexp(whole, np.maximum(exponent, 1) - form.bias - form.mantissa).astype(np.float32)
    words = values.view(np.uint32)
    special = {"ieee": exponent == exponent.max(), "fn": size == size.max(), "fnuz": codes == 0x80}[form.specials]
    words[special] = 0x7F800000 | (fraction[special] << (23 - form.mantissa)) if form.specials != "fnuz" else 0x7FC00000
    words |= sign << 31
    return values
