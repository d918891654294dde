"""cvt: between integers, floats and packed pairs of narrow floats."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....ir.ptx.model import Instruction
from ... import dtypes
from ...arithmetic import cut_to_tf32, nearest_tf32, rounding, saturated
from ...dtypes import Array
from ..operands import NARROW, NATIVE, lanewise, size_of, to_words
from ..table import Action, instruction
from .floats import finished
from .integers import flushed

_INTEGER = "([su](?:8|16|32|64))"
_WHOLE: dict[str, Any] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_EXPONENT_BITS = {"f32": 8, "bf16": 8, "f16": 5}
_FLOAT = "(f32|f64|(?:b?f16|e4m3|e5m2)(?:x2)?)"


@instruction("cvt", f"(.sat)?.{_INTEGER}.{_INTEGER}")
def between_integers(i: Instruction, name: str, sat: str | None, result: str, type: str) -> Action:
    ends = [np.iinfo(NATIVE[each]) for each in (result, type)]
    low, high = max(end.min for end in ends), min(end.max for end in ends)
    return lanewise(i, (lambda x: np.clip(x, low, high)) if sat else lambda x: x, result, type)


@instruction("cvt", f".(r[nzmp]i)(.ftz)?(?:.sat)?.{_INTEGER}.<float>", 6)
def to_integer(i: Instruction, name: str, mode: str, ftz: str | None, result: str, type: str) -> Action:
    def whole(x: Array) -> Array:
        x = _WHOLE[mode](flushed(x) if ftz else x)
        return saturated(x.astype(np.float32) if type in NARROW else x, NATIVE[result])

    return lanewise(i, whole, result, type)


@instruction("cvt", ".(r[nzmp]i)(.ftz)?(.sat)?.(f32|f64|b?f16).\\4", 2)
def to_whole_float(i: Instruction, name: str, mode: str, ftz: str | None, sat: str | None, type: str) -> Action:
    return lanewise(i, finished(_WHOLE[mode], type, ftz, sat), type)


@instruction("cvt", ".pack.sat.([su])(16|8|4|2).s32(?:.b32)?", 3)
def packed(i: Instruction, name: str, sign: str, width: str) -> Action:
    """The last operand, if there is one, is shifted up to make room."""
    bits = int(width)
    low = -(1 << bits - 1) if sign == "s" else 0

    def pack(a: Array, b: Array, rest: Any = 0) -> Array:
        a, b = (np.clip(x, low, low + 2**bits - 1) & 2**bits - 1 for x in (a, b))
        return (rest << bits | a) << bits | b

    return lanewise(i, pack, "s32")


@instruction("cvt", ".(rna|rz|rn)(?:.satfinite|.relu)*.tf32.f32", 3)
def to_tf32(i: Instruction, name: str, mode: str) -> Action:
    def even(x: Array) -> Array:
        bits = dtypes.unsigned(x)
        return np.where(np.isfinite(x), cut_to_tf32((bits + 0xFFF + (bits >> 13 & 1)).view(np.float32)), x)

    clamp = ".relu" if "relu" in i.modifiers else None
    rounded = nearest_tf32 if mode == "rna" else finished(even if mode == "rn" else lambda x: x, "f32", None, clamp)

    def convert(x: Array) -> Array:
        x = cut_to_tf32(rounded(x))
        beyond = ~np.isfinite(x) if mode == "rna" else np.isinf(x)
        return np.where(beyond, (dtypes.unsigned(x) - 0x2000).view(np.float32), x) if "satfinite" in i.modifiers else x

    return lanewise(i, convert, "f32")


@instruction("cvt", f"(?:.<rounding>)?(?:.ftz|.sat|.relu|.satfinite)*.{_FLOAT}.(?:{_FLOAT}|{_INTEGER})", 4)
def to_float(i: Instruction, name: str, mode: str | None, result: str, *types: str | None) -> Action:
    """Of two sources, the first goes into the upper half."""
    element, given = result.removesuffix("x2"), i.modifiers
    clamp = next((f".{each}" for each in ("sat", "relu") if each in given), None)

    def convert(*arrays: Array) -> Array:
        x = np.stack(np.broadcast_arrays(*arrays[::-1]), -1) if len(arrays) > 1 else arrays[0]
        if "ftz" in given and x.dtype == np.float32 and element != "f16":
            x = finished(flushed, "f32")(x)
        if element not in NARROW:
            with rounding(mode or ""):
                x = x.astype(NATIVE[element])
            return flushed(x) if "ftz" in given and element == "f32" else x
        top = dtypes.largest(NARROW[element])
        x = _narrowed(x if x.dtype.kind == "f" else x.astype(np.longdouble), NARROW[element], mode)
        return np.clip(x, -top, top) if "satfinite" in given else x

    if i.opcode == "cvt.f32.bf16":  # a shift, which keeps a NaN's bits
        return lanewise(i, lambda x: x.astype(np.uint32) << 16, "b32", "b16")
    whole = finished(convert, result, None, clamp)
    if types[0] == "f64" and result in _EXPONENT_BITS and not clamp:
        return lanewise(
            i, lambda x: _with_nans_of(x, to_words(whole(x), result), result), f"b{8 * size_of(result)}", "f64"
        )
    return lanewise(i, whole, result, types[0] or types[1] or "")


def _with_nans_of(doubles: Array, words: Array, type: str) -> Array:
    """A NaN that comes from float64 keeps its sign and the top of its payload, and is made quiet."""
    bits, width = dtypes.unsigned(doubles), 8 * words.itemsize
    mantissa = width - 1 - _EXPONENT_BITS[type]
    top = (bits >> 63 << width - 1) | (bits << 12 >> 64 - mantissa) | (2 ** (width - 1) - 2 ** (mantissa - 1))
    return np.where(doubles != doubles, top.astype(words.dtype), words)


def _narrowed(x: Array, element: str, mode: str | None) -> Array:
    """Rounding to the nearest is left to the write."""
    if mode in (None, "rn"):
        return x
    form = dtypes.NARROW[element]
    step = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 1, 1 - form.bias) - form.mantissa)
    cut = _WHOLE[f"{mode}i"](x / step) * step
    low, high = (-np.inf if mode == "rm" else -form.largest), (np.inf if mode == "rp" else form.largest)
    return np.where(np.isfinite(x), np.clip(cut, low, high), x)
