"""Measures how far two arrays are apart, and holds every policy for how far apart they may be.

A policy is a function that gives a `Tolerance`. `epsilon` is always the step from 1 to the next number of a float
type, and 0 for integers.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]


def distance(a: Array, b: Array, nan: float = math.nan) -> Array:
    """Gives each element's absolute difference. Two NaNs agree, and a NaN is `nan` away from any number."""
    with np.errstate(all="ignore"):
        gap = np.abs(a.astype(np.result_type(a, np.float64)) - b)
    if a.dtype.kind in "iu" and b.dtype.kind in "iu":
        gap = np.maximum(gap, 1)  # float64 cannot tell large integers apart
    elif not math.isnan(nan):
        gap = np.where(np.isnan(gap), nan, gap)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, gap)


def magnitude(values: Array) -> Array:
    """Gives each element's size in float64, and 0 where it is not finite."""
    return np.asarray(np.abs(np.where(np.isfinite(values), values, 0).astype(np.result_type(values, np.float64))))


def rms(values: Array) -> float:
    """Gives the root of the mean square, and 0 for no values."""
    with np.errstate(all="ignore"):
        return float(np.sqrt(np.square(values).sum() / max(values.size, 1)))


class Tolerance(NamedTuple):
    """Allows an error of `atol + rtol * |right|`. `atol` may hold a number for each element."""

    rtol: float = 0.0
    atol: Any = 0.0

    def allowed(self, right: Array) -> Array:
        return np.asarray(self.atol + self.rtol * magnitude(right))

    def rejects(self, found: Array, right: Array) -> Array:
        """Marks the elements of `found` that are too far from `right`."""
        return np.asarray(distance(found, right, nan=math.inf) > self.allowed(right))


PLAIN_TO_SEE = Tolerance(0.02, 0.02)  # a reader of a reproducer takes no smaller error for a fault


def for_result(expected: Array, rounding: float) -> Tolerance:
    """Allows a script's result 8 times the relative RMS error that `oracle/rounding.py` estimates for it."""
    size = magnitude(expected)
    return Tolerance(atol=8 * rounding * np.maximum(size, rms(size)))


def for_conditioning(expected: Array, rounding: float, noise: Any, lost: Any, tiny: float) -> Tolerance:
    """Allows a result its rounding, 8 times the `noise` of its perturbed reference, and 4 times what that `lost`.

    `tiny` is the smallest normal number of the result's type.
    """
    return Tolerance(atol=for_result(expected, rounding).atol + 8 * noise + 4 * lost + tiny)


def for_a_glance(expected: Array) -> Tolerance:
    """Allows what a reader would overlook: a fiftieth of an element, or of a typical one."""
    size = magnitude(expected)
    return Tolerance(atol=PLAIN_TO_SEE.rtol * np.maximum(size, rms(size) or 1.0))


def for_one_op(epsilon: float, largest: float) -> Tolerance:
    """Allows one op 8 roundings at the size of its largest value."""
    return Tolerance(atol=8 * (largest * epsilon + 1e-300))


def between_lanes(epsilon: float) -> Tolerance:
    """Allows two lanes that compute the same float to round it differently, as rows of a product can."""
    return Tolerance(2 * epsilon)


def between_repeats(epsilon: float) -> Tolerance:
    """Allows two runs of one config to differ in the last two bits."""
    return Tolerance(4 * epsilon)


def between_stages(epsilon: float, noise: Any, leeway: Any) -> Tolerance:
    """Allows two stages 4 times the `noise` that perturbing the reference made, and the `leeway` of atomics."""
    return Tolerance(2 * epsilon, 4 * noise + leeway)


def between_configs(epsilon: float, values: Array, largest_load: float, loads: int) -> Tolerance:
    """Allows two autotune configs half the digits of the coarsest type, and what a sum loses where it cancels."""
    sizes, rtol = magnitude(values), math.sqrt(epsilon) / 2
    typical = float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0
    cancelled = min(epsilon, 2**-23) * largest_load * math.sqrt(loads / values.size)
    return Tolerance(rtol, rtol * typical + 4 * cancelled)


def between_traces(epsilon: float, a: Array, b: Array, rtol: float | None) -> Tolerance:
    """Allows two traces `rtol`, or else about half the digits. The first axis holds separate tiles.

    A sum that cancels has the error of its terms, so a lane is also allowed that of a typical one in its tile.
    """
    size, lanes = np.maximum(magnitude(a), magnitude(b)), tuple(range(1, a.ndim))
    counted = (a != b) & np.isfinite(a) & np.isfinite(b)
    logs = np.log(size, out=np.zeros(size.shape), where=counted).sum(lanes, keepdims=True)
    typical = np.exp(logs / np.maximum(counted.sum(lanes, keepdims=True), 1))
    return Tolerance(atol=(max(2 * epsilon, epsilon**0.5 / 8) if rtol is None else rtol) * (size + typical))


def for_last_place(epsilon: float, tiny: float, values: Array) -> Tolerance:
    """Allows the step to the next number of a type, whose smallest normal number is `tiny`."""
    return Tolerance(atol=epsilon * np.maximum(magnitude(values), tiny))


def for_spread(spread: Any, step: Array) -> Tolerance:
    """Allows a GPU twice the `spread` between legal executions of its PTX, and one more `step` of the type."""
    return Tolerance(atol=2 * spread + step)


def for_any_order(right: Array) -> Tolerance:
    """Allows what the order of sums might do where nothing else is known: a twentieth of the largest value."""
    return Tolerance(atol=0.05 * magnitude(right).max(initial=0))
