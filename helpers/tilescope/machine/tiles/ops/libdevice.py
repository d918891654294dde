"""Calls into NVIDIA's libdevice and AMD's OCML."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir import Op
from ....util.errors import Unsupported
from ... import dtypes
from ...arithmetic import (
    bits_of,
    high_product,
    leading_zeros,
    maximum_number,
    minimum_number,
    quieted,
    reversed_bits,
    saturated,
)
from ...dtypes import Array, unsigned
from ...values import Value, either
from ..frame import Frame
from ..table import executes
from .floats import compute, fused_multiply_add, special

Function = Callable[..., Array]


def _wide(function: Function) -> Function:
    return lambda *arrays: function(*(array.astype(np.float64) for array in arrays))


def _norm(*arrays: Array) -> Array:
    return functools.reduce(np.hypot, arrays)


def _round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _remainder(a: Array, b: Array) -> Array:
    """IEEE's, which is exact: what is left after the nearest multiple of b, or in a tie the even one."""
    size = np.abs(b)
    rest = np.fmod(np.abs(a), size)
    with np.errstate(all="ignore"):
        odd = np.fmod(np.abs(a), 2 * size) >= size
        rest = np.where((rest > size - rest) | ((rest == size - rest) & odd), rest - size, rest)
    return np.where(np.signbit(a), -rest, rest)


def _byte_perm(a: Array, b: Array, selector: Array) -> Array:
    pool = unsigned(a).astype(np.uint64) | (unsigned(b).astype(np.uint64) << np.uint64(32))
    picks = [(pool >> (((selector >> 4 * i) & 7) * 8).astype(np.uint64)).astype(np.int64) & 255 for i in range(4)]
    return picks[0] | picks[1] << 8 | picks[2] << 16 | picks[3] << 24


def _long(x: Array, signed: bool = True) -> Array:
    return (x if signed else unsigned(x)).astype(np.int64)


_SAME_IN_NUMPY = (
    "cbrt ceil copysign cos cosh exp exp2 expm1 fabs floor fmod hypot isinf isnan isfinite log log10 log1p "
    "log2 nextafter rint signbit sin sinh sqrt tan tanh trunc abs"
)
_SPECIAL = {
    "cyl_bessel_i0": "i0", "cyl_bessel_i1": "i1", "lgamma": "gammaln", "tgamma": "gamma", "normcdf": "ndtr",
    "normcdfinv": "ndtri", "jn": "jv", "yn": "yn",
    **{name: name for name in ("erf", "erfc", "erfcinv", "erfcx", "erfinv", "exp10")},
    **{name: name for name in ("i0", "i1", "j0", "j1", "y0", "y1")},
}  # fmt: skip
# By the name without its prefix and its type suffix.
FUNCTIONS: dict[str, Function] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")},
    **{name: _wide(special(theirs)) for name, theirs in _SPECIAL.items()},
    **dict.fromkeys(("pow", "powi", "pown"), _wide(np.power)),
    "fmax": maximum_number,
    "fmin": minimum_number,
    **dict.fromkeys(("ldexp", "scalbn"), np.ldexp),
    **dict.fromkeys(("norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *arrays: 1 / _norm(*arrays)),
    **dict.fromkeys(("rsqrt", "frsqrt_rn"), _wide(lambda x: 1 / np.sqrt(x))),
    **dict.fromkeys(("clz", "clzll"), leading_zeros),
    **dict.fromkeys(("popc", "popcll"), lambda x: bits_of(x).sum(-1)),
    **dict.fromkeys(("ffs", "ffsll"), lambda x: (bits_of(x).argmax(-1) + 1) * (x != 0)),
    **dict.fromkeys(("brev", "brevll"), reversed_bits),
    **dict.fromkeys(("mulhi", "mul64hi"), high_product),
    **dict.fromkeys(("umulhi", "umul64hi"), lambda a, b: high_product(unsigned(a), unsigned(b))),
    **dict.fromkeys(("float_as_int", "float_as_uint", "double_as_longlong", "double2loint"), unsigned),
    **dict.fromkeys(("int_as_float", "uint_as_float", "longlong_as_double"), lambda x: x.view(f"f{x.itemsize}")),
    **dict.fromkeys(("min", "llmin"), np.minimum),
    **dict.fromkeys(("max", "llmax"), np.maximum),
    "double2hiint": lambda x: unsigned(x) >> np.uint64(32),
    "hiloint2double": lambda high, low: (_long(high) << 32 | _long(low, False)).view(np.float64),
    "byte_perm": _byte_perm,
    "mul24": lambda a, b: (a << 8 >> 8) * (b << 8 >> 8),
    "umul24": lambda a, b: (a & 0xFFFFFF) * (b & 0xFFFFFF),
    "hadd": lambda a, b: (_long(a) + b) >> 1,
    "rhadd": lambda a, b: (_long(a) + b + 1) >> 1,
    "uhadd": lambda a, b: (_long(a, False) + _long(b, False)) >> 1,
    "urhadd": lambda a, b: (_long(a, False) + _long(b, False) + 1) >> 1,
    "sad": lambda a, b, c: np.abs(_long(a) - b) + c,
    "usad": lambda a, b, c: np.abs(_long(a, False) - _long(b, False)) + c,
    "llabs": np.abs,
    "finite": np.isfinite,
    "nearbyint": np.rint,
    "round": _round_half_away,
    "llrint": lambda x: saturated(np.rint(x), np.int64),
    "llround": lambda x: saturated(_round_half_away(x), np.int64),
    "sinpi": _wide(lambda x: np.sin(np.pi * np.fmod(x, 2))),
    "cospi": _wide(lambda x: np.cos(np.pi * np.fmod(x, 2))),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "fdim": lambda a, b: np.maximum(a - b, 0),
    "fdivide": np.divide,
    "fma": fused_multiply_add,
    "saturate": lambda x: np.minimum(np.fmax(quieted(x), 0), 1),
    "remainder": _wide(_remainder),
    "logb": lambda x: np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log2(np.abs(x))),
    "ilogb": lambda x: np.where(np.isinf(x), 2**31 - 1, np.where(np.abs(x) > 0, np.frexp(x)[1] - 1, -(2**31))),
}
_DIRECTED: dict[str, Function] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "rcp": np.reciprocal, "sqrt": np.sqrt,
    "fma": lambda a, b, c: a * b + c, "fmaf": lambda a, b, c: a * b + c,
}  # fmt: skip
_WHOLE: dict[str, Function] = {"n": np.rint, "z": np.trunc, "u": np.ceil, "d": np.floor}
_INTEGERS = {"int": np.int32, "uint": np.uint32, "ll": np.int64, "ull": np.uint64}


def _directed(exact: Array, dtype: Any, mode: str) -> Array:
    """Rounds an extended-precision result to nearest, towards zero, up or down."""
    near = exact.astype(dtype)
    toward = {"n": near, "z": np.zeros_like(near), "u": np.full_like(near, np.inf), "d": np.full_like(near, -np.inf)}
    beyond = np.abs(near) > np.abs(exact) if mode == "z" else near < exact if mode == "u" else near > exact
    return np.where(beyond, np.nextafter(near, toward[mode]), near)


@functools.cache
def _function(symbol: str, element: str) -> Function:
    name = re.sub(r"^__(nv|ocml|triton_hip)_(fast_)?|_f(16|32|64)$", "", symbol)
    for spelling in (name, name.removesuffix("f"), name.removesuffix("d")):
        if spelling in FUNCTIONS:
            return FUNCTIONS[spelling]
    dtype = dtypes.held_as(element)
    match = re.fullmatch(r"(fmaf?)_r(.)", name) or re.fullmatch(r"[fd]([a-z]+)_r(.)", name)
    if match and match[1] in _DIRECTED:
        function, mode = _DIRECTED[match[1]], match[2]
        return lambda *arrays: _directed(function(*(array.astype(np.longdouble) for array in arrays)), dtype, mode)
    if match := re.fullmatch(r"([a-z]+)2([a-z]+)_r([nzud])", name):
        source, target, mode = match.groups()
        if target in _INTEGERS:
            return lambda x: saturated(_WHOLE[mode](x), _INTEGERS[target])
        return lambda x: _directed(x.view(_INTEGERS.get(source, x.dtype)).astype(np.longdouble), dtype, mode)
    raise Unsupported(f"the external function {symbol} is not modelled", f"function:{symbol}")


@executes("tt.extern_elementwise")
def external(frame: Frame, op: Op, *operands: Value) -> Value:
    function = _function(op.attrs["symbol"], op.type.element)
    if op.type.is_float:
        return compute(frame, op, function, operands)
    data = function(*(value.data for value in operands)).astype(dtypes.held_as(op.type.element))
    return frame.announce(op, operands, Value(data, either(*(value.taint for value in operands))))
