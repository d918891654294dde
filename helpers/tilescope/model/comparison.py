"""Comparison: a kernel's result beside what the script expected of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .source import Place

_TAIL = 8  # rounding may put one element this many typical errors off


@dataclass(eq=False)
class Comparison:
    place: Place  # the innermost line of the user's
    stack: list[Place]  # the user's frames, innermost first
    actual: Any = field(repr=False)  # the side that comes from kernels, as a NumPy copy
    expected: Any = field(repr=False)  # of the same shape
    dtype: str
    tolerance: tuple[float, float] | None = None  # rtol and atol, where the script states them
    raised: bool = False  # an exception that escaped was traced to it
    rounding: float = 0.0  # the relative RMS error that the types behind it account for
    held: bool | None = None  # how the script's own test came out, where that was seen
    equal_nan: bool = False

    @property
    def error(self) -> Any:
        """Each element's absolute error. It is NaN where a NaN is wrong."""
        with np.errstate(all="ignore"):
            same = self.actual == self.expected
            if self.equal_nan:
                same = same | (np.isnan(self.actual) & np.isnan(self.expected))
            gap = np.abs(self.actual.astype(np.result_type(self.actual, np.float64)) - self.expected)
            if self.actual.dtype.kind in "iu" and self.expected.dtype.kind in "iu":
                gap = np.maximum(gap, 1)  # float64 cannot tell large integers apart
            return np.where(same, 0.0, gap)

    @property
    def allowed(self) -> Any:
        """The error allowed for each element: the stated one, else what rounding accounts for.

        Where the comparison fails as a whole though no element stands out, the allowance narrows until some do.
        """
        size = np.abs(np.where(np.isfinite(self.expected), self.expected, 0)).astype(np.float64)
        if self.tolerance is not None:
            return np.asarray(self.tolerance[1] + self.tolerance[0] * size)
        error, typical = self.error, self.rounding * np.maximum(size, _rms(size))
        too_noisy = self.held is None and _rms(error) > self.rounding * _rms(size) * (1 + 4 / max(size.size, 1))
        if not (self.raised or self.held is False or too_noisy):
            return np.asarray(_TAIL * typical)
        tries = (_TAIL * typical, np.full_like(size, self.rounding * _rms(size)))
        return np.asarray(next((limit for limit in tries if not (error <= limit).all()), np.zeros_like(size)))

    @property
    def wrong(self) -> Any:
        return np.asarray(~(self.error <= self.allowed))

    @property
    def passes(self) -> bool:
        return not self.raised and (not self.wrong.any() if self.held is None else self.held)


def _rms(array: Any) -> float:
    with np.errstate(all="ignore"):
        return float(np.sqrt(np.square(array).sum() / max(array.size, 1)))
