"""Floating-point arithmetic. What the ISA calls approximate is computed exactly here, and rounded once."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ....ir.ptx.model import Instruction
from ...arithmetic import fused, maximum_number, minimum_number, rounding
from ...dtypes import Array
from .. import leeway
from ..operands import lanewise
from ..table import Action, instruction
from .integers import flushed

Function = Callable[..., Array]
NAN = np.uint32(0x7FFFFFFF).view(np.float32)  # whatever NaN goes into float32 arithmetic, this one comes out
_EXACT: dict[str, Function] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "sqrt": np.sqrt, "rcp": np.reciprocal,
    "fma": fused, "mad": fused,
}  # fmt: skip
_APPROXIMATE: dict[str, Function] = {
    "ex2": np.exp2, "lg2": np.log2, "sin": np.sin, "cos": np.cos, "tanh": np.tanh, "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x), "rcp": np.reciprocal, "div": np.divide,
}  # fmt: skip
_CLASSES: dict[str, Function] = {
    "finite": np.isfinite, "infinite": np.isinf, "number": lambda x: x == x, "notanumber": np.isnan,
    "normal": lambda x: np.isfinite(x) & ((np.abs(x) >= np.finfo(x.dtype).tiny) | (x == 0)),
    "subnormal": lambda x: (np.abs(x) < np.finfo(x.dtype).tiny) & (x != 0),
}  # fmt: skip


def finished(function: Function, type: str, ftz: str | None = None, clamp: str | None = None) -> Function:
    """Adds what the modifiers ask, before and after."""

    def whole(*arrays: Array) -> Array:
        result = flushed(function(*[flushed(x, type) for x in arrays]), type) if ftz else function(*arrays)
        if clamp == ".sat":
            return np.where(result > 0, np.minimum(result, 1), 0 * np.ones(1, result.dtype))
        result = np.where(result <= 0, 0, result) if clamp else result
        return np.where(result != result, NAN, result) if type == "f32" and np.isnan(result.max()) else result

    return whole


@instruction(" ".join(_EXACT), "(?:.<rounding>)?(.ftz)?(.sat|.relu)?.<float>", 2)
def exact(i: Instruction, name: str, mode: str | None, ftz: str | None, clamp: str | None, type: str) -> Action:
    function = _EXACT[name]
    if function is fused and type not in ("f32", "f64"):
        function = _fused_narrow

    def directed(*arrays: Array) -> Array:
        with rounding(mode or ""):
            result = function(*arrays)
            if ftz and type == "f32" and (edge := np.abs(result) == 2.0**-126).any():
                # It is flushed if it is too small at 24 bits, even if a subnormal's fewer bits would round it up.
                scaled = (function(*(x.astype(np.float64) for x in arrays)) * 2.0**24).astype(np.float32)
                return np.where(edge & (np.abs(scaled) < 2.0**-102), 0 * result, result)
            return result

    whole = finished(function if mode in (None, "rn") and not ftz else directed, type, ftz, clamp)
    if (name, mode) == ("mul", None):
        return leeway.inexact(i, whole, type, leeway.of_fusing(type))
    return lanewise(i, whole, type)


def _fused_narrow(a: Array, b: Array, c: Array) -> Array:
    """float64 holds the product. Where it cannot hold the sum, the part that is lost still breaks a tie."""
    product = a * b
    total = product + c
    lost = np.where(np.abs(product) > np.abs(c), c - (total - product), product - (total - c))
    return np.where(np.isfinite(lost) & (lost != 0), np.nextafter(total, np.copysign(np.inf, lost)), total)


@instruction(" ".join(_APPROXIMATE), ".(approx|full)(.ftz)?.<float>", 5)
def approximate(i: Instruction, name: str, how: str, ftz: str | None, type: str) -> Action:
    def function(*arrays: Array) -> Array:
        if type == "f64" and ftz:  # these read and give only the upper word
            return _upper_word(_APPROXIMATE[name](_upper_word(arrays[0])))
        if (name, how) == ("div", "approx"):  # it multiplies by a reciprocal, which is flushed
            arrays = arrays[0], np.where(np.abs(arrays[1]) > 2.0**126, arrays[1] * np.float32("inf"), arrays[1])
        return _APPROXIMATE[name](*(x.astype(np.float64) for x in arrays)).astype(arrays[0].dtype)

    whole = finished(function, type, ftz if type != "f64" else None)
    return leeway.inexact(i, whole, type, leeway.of_approximation(name, type))


def _upper_word(x: Array) -> Array:
    normal = np.where(np.abs(x) < np.finfo(np.float64).tiny, np.copysign(0, x), x)
    return (np.where(x != x, np.uint64(2**63 - 1), normal.view(np.uint64)) >> 32 << 32).view(np.float64)


def extreme(name: str, keeps_nan: bool) -> Function:
    """Unlike NumPy's, it takes -0 to be less than +0."""
    picks: dict[str, list[Function]] = {"min": [minimum_number, np.minimum], "max": [maximum_number, np.maximum]}
    pick = picks[name][keeps_nan]

    def function(a: Array, b: Array) -> Array:
        result = pick(a, b)
        if result.all():
            return result
        return np.where((a == 0) & (b == 0), a + b if name == "max" else -(-a - b), result)

    return function


@instruction("min max", "(.ftz)?(.NaN)?(.xorsign.abs)?.<float>", 3)
def min_or_max(i: Instruction, name: str, ftz: str | None, nan: str | None, by_size: str | None, type: str) -> Action:
    pick = extreme(name, bool(nan))

    def sized(a: Array, b: Array) -> Array:
        return np.where(np.signbit(a) != np.signbit(b), -pick(np.abs(a), np.abs(b)), pick(np.abs(a), np.abs(b)))

    if len(i.operands) not in (3, 4):  # from Blackwell on, it may have three sources
        raise ValueError(i.text)
    return lanewise(i, finished(lambda *arrays: functools.reduce(sized if by_size else pick, arrays), type, ftz), type)


@instruction("abs neg", "(.ftz)?.<float>")
def sign(i: Instruction, name: str, ftz: str | None, type: str) -> Action:
    """It is an addition to zero, so a NaN keeps its sign."""
    change = np.abs if name == "abs" else np.negative
    return lanewise(
        i, finished((lambda x: np.where(x != x, x, change(x))) if type == "f64" else change, type, ftz), type
    )


@instruction("copysign", ".(f32|f64)")
def copy_sign(i: Instruction, name: str, type: str) -> Action:
    return lanewise(i, lambda sign, size: np.copysign(size, sign), type)


@instruction("testp", f".({'|'.join(_CLASSES)}).(f32|f64)")
def classify(i: Instruction, name: str, which: str, type: str) -> Action:
    return lanewise(i, _CLASSES[which], "pred", type)
