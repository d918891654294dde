"""Pools a comparison's errors until they are small enough to be stored with a report."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..model.cells import error_panel
from ..model.comparison import Comparison
from ..model.elements import Elements, Writers
from ..model.outcome import pooled

_CELLS = 96
_LIVE_CELLS = 1 << 13


def error_picture(
    comparison: Comparison, tile: Sequence[int | None] | None, writers: Writers | None = None
) -> dict[str, Any]:
    """Leading axes are folded into the rows, so tile edges are drawn only if they still line up."""
    error = np.atleast_1d(comparison.error)
    plane = error.reshape(-1, error.shape[-1])
    down, across = tile or (None, None)
    if down and error.ndim > 2 and error.shape[-2] % down:
        down = None
    cells = [[float(f"{cell:.2g}") for cell in row] for row in pooled(plane, _CELLS)]
    largest = error[np.isfinite(error)].max(initial=0.0)
    floor = 10.0 ** math.floor(math.log10(largest) - 3) if largest else 1e-6
    known = writers if writers and writers.programs.size == error.size else None  # not if it was broadcast
    elements = Elements("", np.atleast_1d(comparison.actual), np.atleast_1d(comparison.expected), known)
    live = error_panel(error, elements, _LIVE_CELLS)
    return {
        "type": "errors",
        "live": live,
        "cells": cells,
        "shape": list(plane.shape),
        "tile": [down, across],
        "floor": floor,
    }
