"""Defines a kernel's result beside what the script expected of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..util.numerics import Tolerance, distance, for_result, magnitude, rms
from .source import Place


@dataclass(eq=False)
class Comparison:
    """Holds both sides of one of the script's comparisons, and says which elements are wrong."""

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
        error = distance(self.actual, self.expected)
        return error if self.equal_nan else np.where(np.isnan(self.actual), np.nan, error)

    @property
    def allowed(self) -> Any:
        """The error allowed for each element: the stated one, else what rounding accounts for.

        Where the comparison fails as a whole though no element stands out, the allowance narrows until some do.
        """
        if self.tolerance is not None:
            return Tolerance(*self.tolerance).allowed(self.expected)
        error, size = self.error, magnitude(self.expected)
        usual, typical = for_result(self.expected, self.rounding).allowed(self.expected), self.rounding * rms(size)
        too_noisy = self.held is None and rms(error) > typical * (1 + 4 / max(size.size, 1))
        if not (self.raised or self.held is False or too_noisy):
            return usual
        tries = (usual, np.full_like(size, typical))
        return np.asarray(next((limit for limit in tries if not (error <= limit).all()), np.zeros_like(size)))

    @property
    def wrong(self) -> Any:
        return np.asarray(~(self.error <= self.allowed))

    @property
    def passes(self) -> bool:
        return not self.raised and (not self.wrong.any() if self.held is None else self.held)
