"""The decorator for the few loops that Numba compiles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba


def numba_loop(function: Callable[..., Any]) -> Any:
    """Compiled on first use and kept on disk, where there is a folder that Numba may write."""
    try:
        return numba.njit(cache=True, nogil=True, error_model="numpy")(function)
    except RuntimeError:
        return numba.njit(nogil=True, error_model="numpy")(function)
