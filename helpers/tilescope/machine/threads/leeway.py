"""Where a GPU may give another result than this machine does, and by how much at most.

A run that has a `stray` hands it each such bound, and adds what comes back. So two runs show which results hang on it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.ptx.model import Instruction
from ..arithmetic import fused
from ..dtypes import Array, epsilon
from .operands import lanewise
from .state import Threads
from .table import Action

_ULP = {type: epsilon(type) for type in ("f16", "bf16", "f32", "f64")}
Bound = Callable[..., Array]


def moved(t: Threads, values: Array, bound: Bound, *given: Any) -> Array:
    """`bound(*given)` is only computed in a run that strays."""
    if t.run.stray is None or values.dtype.kind != "f":
        return values
    return (values + t.run.stray(np.nan_to_num(bound(*given), posinf=0))).astype(values.dtype)


def inexact(i: Instruction, function: Callable[..., Array], type: str, bound: Bound) -> Action:
    """Like `lanewise`. `bound` is given the result and the operands."""
    plain = lanewise(i, function, type)

    def act(t: Threads) -> None:
        def straying(*arrays: Array) -> Array:
            result = function(*arrays)
            return moved(t, result, bound, result, *arrays)

        (plain if t.run.stray is None else lanewise(i, straying, type))(t)

    return act


def last_place(values: Array, type: str) -> Array:
    return np.abs(values) * _ULP.get(type.removesuffix("x2"), 0)


def of_approximation(name: str, type: str) -> Bound:
    """A logarithm near 1 and a sine near its zeros are only good to an absolute error."""
    share = max(_ULP[type.removesuffix("x2")], 2.0**-11 if name == "tanh" else 2.0**-20 if type == "f64" else 2.0**-22)
    if name in ("sin", "cos"):
        return lambda result, x: share * (2 + np.abs(x))
    return lambda result, *_: share * (np.abs(result) + (name == "lg2"))


def of_fusing(type: str) -> Bound:
    """ptxas may fuse a product that names no rounding with a sum, and then does not round it."""
    if type not in ("f32", "f64"):
        return lambda result, a, b: last_place(result, type)
    return lambda result, a, b: last_place(result, type) * (fused(a, b, -result) != 0)


def of_tensor_cores(sizes: Array, accumulator: str, factor: str) -> Array:
    """`sizes` are sums of the terms' magnitudes. Sums of 8-bit floats keep only 13 bits after the point."""
    return sizes * max(_ULP.get(accumulator, 0), 2.0**-13 if factor in ("e4m3", "e5m2") else 0)
