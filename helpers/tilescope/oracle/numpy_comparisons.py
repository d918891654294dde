"""Notices comparisons that are made with NumPy, which `triton.testing` uses too.

The functions that are replaced are those that NumPy's own look up as they run, so names imported earlier work.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.testing
import torch

from ..model.source import Place
from ..util.lock import DEVICE_LOCK
from ..util.patching import Patches
from ..util.tensors import unobserved
from .comparisons import Comparisons
from .pairs import Pair
from .tape import is_plain

__tracebackhide__ = True  # for pytest


def watch_numpy(patches: Patches, comparisons: Comparisons) -> None:
    def note(first: Any, second: Any, rtol: Any, atol: Any, equal_nan: bool, held: bool) -> None:
        if np.ndim(rtol) == np.ndim(atol) == 0 and (pair := pair_of(comparisons, first, second)):
            pair.tolerance, pair.equal_nan, pair.held = (float(rtol), float(atol)), equal_nan, held
            pair.stated_outright = True
            comparisons.look(pair)

    def testing(func: Callable[..., Any], rtol: float, atol: float) -> Callable[..., Any]:
        @functools.wraps(func)
        def test(*args: Any, **kwargs: Any) -> Any:
            with comparisons.as_one() as outermost:
                result = func(*args, **kwargs)
            if outermost:
                given = inspect.signature(func).bind(*args, **kwargs).arguments
                first, second, *_ = given.values()
                stated = given.get("rtol", rtol), given.get("atol", atol)
                note(first, second, *stated, bool(given.get("equal_nan")), bool(np.all(result)))
            return result

        return test

    private = sys.modules["numpy.testing._private.utils"]
    compare = private.assert_array_compare

    def assert_array_compare(test: Any, first: Any, second: Any, *args: Any, **kwargs: Any) -> Any:
        given, held, outermost = sys._getframe(1).f_locals, False, False
        atol = 1.5 * 10.0 ** -given["decimal"] if "decimal" in given else given.get("atol", 0.0)
        try:
            with comparisons.as_one() as outermost:
                result = compare(test, first, second, *args, **kwargs)
            held = True
            return result
        finally:
            if outermost and "ordered" not in kwargs.get("header", ""):
                note(first, second, given.get("rtol", 0.0), atol, kwargs.get("equal_nan", True), held)

    patches.set(private, "assert_array_compare", assert_array_compare)
    numeric = sys.modules.get("numpy._core.numeric") or sys.modules["numpy.core.numeric"]
    for name, rtol, atol in (("isclose", 1e-5, 1e-8), ("array_equal", 0.0, 0.0)):
        test = testing(getattr(np, name), rtol, atol)
        patches.set(np, name, test)
        patches.set(numeric, name, test)


def pair_of(comparisons: Comparisons, first: Any, second: Any, stack: list[Place] | None = None) -> Pair | None:
    """What torch cannot hold or broadcast, such as text, is no kernel's result."""
    with DEVICE_LOCK, unobserved(), contextlib.suppress(TypeError, ValueError, RuntimeError):
        sides = [_tensor_behind(side) for side in (first, second)]
        if any(side is not None and comparisons.tape.origin(side) for side in sides):
            a, b = (torch.tensor(np.array(v)) if t is None else t for t, v in zip(sides, (first, second)))
            np.broadcast_shapes(a.shape, b.shape)
            return comparisons.pair(a, b, stack)
    return None


def _tensor_behind(value: Any) -> torch.Tensor | None:
    """The tensor whose memory an array shows, in the array's shape."""
    base = value
    while isinstance(base, np.ndarray):
        base = base.base
    if not isinstance(base, torch.Tensor) or not is_plain(base):
        return None
    if base is value:
        return base
    if str(base.dtype) != f"torch.{value.dtype}" or min(value.strides, default=0) < 0:
        return None
    offset = (value.ctypes.data - base.untyped_storage().data_ptr()) // value.itemsize
    return base.data.as_strided(value.shape, [stride // value.itemsize for stride in value.strides], offset)
