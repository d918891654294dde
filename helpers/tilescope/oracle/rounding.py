"""Estimates from types how far rounding alone may move a result. Each figure is a relative RMS error."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

import torch

from ..ir import Op
from ..machine import dtypes

_ONE = 0.3  # epsilons, for one rounding to nearest: a uniform error of half a step has 1 / sqrt(12)
TF32 = 4 * 2.0**-10  # both operands are truncated, so the errors share a sign, and what follows may magnify them
_ROUNDS = ("arith.truncf", "tt.fp_to_fp", "arith.addf", "arith.subf", "arith.mulf", "arith.divf", "math.")
_SUMS = 128  # epsilons of a wide type, for long sums in another order and approximate functions
_STEP = 1 / 127  # of an 8-bit integer that stands for a real number, against the largest


@functools.cache
def epsilon(dtype: torch.dtype) -> float:
    try:
        return float(torch.finfo(dtype).eps) if dtype.is_floating_point or dtype.is_complex else 0.0
    except (TypeError, RuntimeError):  # packed types
        return 0.5


@functools.lru_cache(maxsize=256)
def of_kernel(ops: tuple[Op, ...]) -> float:
    """Each op that rounds to a narrow type counts once. A running sum in such a type earns nothing: it is a fault."""
    combiners = {id(inner) for op in ops if op.name in ("tt.reduce", "tt.scan") for inner in op.walk()}
    errors = []
    for op in ops:
        element = op.results[0].type.element if op.results else ""
        if op.name.startswith(_ROUNDS) and id(op) not in combiners:
            errors += [_ONE * dtypes.epsilon(element)] if element in dtypes.NARROW else []
        elif op.name == "tt.dot" and op.operands[0].type.element == "f32" and op.attrs.get("inputPrecision", 0) == 0:
            errors.append(TF32)
        elif op.name == "arith.fptosi" and element == "i8":
            errors.append(2 * _STEP)
    return math.hypot(*errors)


def of_types(types: Iterable[torch.dtype]) -> float:
    """Two roundings to the narrowest, for a kernel whose IR was not seen."""
    return math.sqrt(2) * _ONE * max(map(epsilon, types), default=0.0)


def of_result(step: float, behind: float) -> float:
    """`step` is the epsilon of the compared values, and `behind` the error of the launches that made them."""
    if not step:
        return 0.0
    return math.hypot(step * (_SUMS if step < dtypes.epsilon("f16") else 1), behind)
