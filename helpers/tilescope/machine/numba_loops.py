"""The decorator for the few loops that Numba compiles.

Numba takes a second to start, and ten to compile them on a new machine. A small script never earns that back. So each
loop has a twin in NumPy, which gives the same bits, and which serves until the twins have used up a fair time.
"""

from __future__ import annotations

import functools
import time
import types
from collections.abc import Callable
from typing import Any

import numpy as np

_allowance = [0.5]  # seconds that are left to the twins


def use_numba() -> None:
    """From now on, as in a process that will make many launches."""
    _allowance[0] = 0.0


class Compilable:
    """Stands for something of Numba's, which is made when it is first needed. A loop may call it by its name."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    @functools.cached_property
    def compiled(self) -> Any:
        return self._make()


class Loop(Compilable):
    """Calls the twin or the compiled loop. A twin gives `NotImplemented` for what it leaves to the loop."""

    def __init__(self, function: Any, twin: Callable[..., Any]) -> None:
        super().__init__(lambda: _compile(function))
        self.function, self.twin = function, twin

    def __call__(self, *args: Any) -> Any:
        if _allowance[0] > 0:
            started = time.thread_time()
            with np.errstate(all="ignore"):
                result = self.twin(*args)
            _allowance[0] -= time.thread_time() - started
            if result is not NotImplemented:
                return result
        return self.compiled(*args)


def numba_loop(twin: Callable[..., Any] = lambda *args: NotImplemented) -> Callable[[Any], Loop]:
    """The loop is compiled on first use and kept on disk, where there is a folder that Numba may write."""
    return lambda function: Loop(function, twin)


def _compile(function: Any) -> Any:
    import numba

    named = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    callees = {name: each.compiled for name, each in named.items() if isinstance(each, Compilable)}
    function = types.FunctionType(function.__code__, {**function.__globals__, **callees})
    try:
        return numba.njit(cache=True, nogil=True, error_model="numpy")(function)
    except RuntimeError:
        return numba.njit(nogil=True, error_model="numpy")(function)
