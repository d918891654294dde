"""Pools a comparison's errors until they are small enough to be stored with a report."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..model.comparison import Comparison
from ..model.outcome import pooled

_CELLS = 96


def error_picture(comparison: Comparison, tile: Sequence[int | None] | None) -> dict[str, Any]:
    """Leading axes are folded into the rows, so tile edges are drawn only if they still line up."""
    error = np.atleast_1d(comparison.error)
    plane = error.reshape(-1, error.shape[-1])
    down, across = tile or (None, None)
    if down and error.ndim > 2 and error.shape[-2] % down:
        down = None
    cells = [[float(f"{cell:.2g}") for cell in row] for row in pooled(plane, _CELLS)]
    largest = error[np.isfinite(error)].max(initial=0.0)
    floor = 10.0 ** math.floor(math.log10(largest) - 3) if largest else 1e-6
    return {"type": "errors", "cells": cells, "shape": list(plane.shape), "tile": [down, across], "floor": floor}
