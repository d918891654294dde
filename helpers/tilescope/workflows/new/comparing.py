"""A probe that notes where a script compares two tensors, and which files it reads."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ...capture.patching import Patches
from ...core.callers import caller
from ...core.outcome import as_array, distance, pooled
from ...core.source import related
from ...core.tensors import unobserved
from ...session.session import Session

_MOST = 6


def attach(session: Session, patches: Patches) -> dict[str, Any]:
    """Keeps the worst comparisons, pooled small. `(a - b).abs()` counts too: it is how most people compare."""
    comparisons: dict[str, Any] = {}
    opened: list[str] = []
    last_difference: list[Any] = [lambda: None]

    def note(error: Callable[[], Any]) -> None:
        place = caller()
        if place is None or "-packages/" in place[0] or not session.report.launches:
            return
        with unobserved():
            values = np.atleast_1d(error())
        if not values.size:
            return
        at, key = related(place), f"{place}{values.shape}"
        table = values.reshape(-1, values.shape[-1])
        worst = float(np.nan_to_num(values.max(), nan=np.inf, posinf=np.inf))
        if worst > comparisons.get(key, {"worst": -1})["worst"]:
            where = {"file": at.file, "line": at.line, "code": at.code, "shape": list(values.shape)}
            comparisons[key] = {**where, "worst": worst, "error": pooled(table, 128).tolist()}
        if len(comparisons) > _MOST:
            del comparisons[min(reversed(comparisons), key=lambda other: comparisons[other]["worst"])]

    def comparing(compare: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            pair = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)][:2]
            if len(pair) == 2 and pair[0].shape == pair[1].shape and not pair[0].is_complex():
                note(lambda: distance(as_array(pair[0]), as_array(pair[1])))
            return compare(*args, **kwargs)

        return wrapper

    def subtracting(a: Any, b: Any) -> Any:
        result = subtract(a, b)
        if isinstance(b, torch.Tensor) and isinstance(result, torch.Tensor) and a.shape == b.shape:
            last_difference[0] = weakref.ref(result)
        return result

    def taking_size(absolute: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            if last_difference[0]() is tensor:
                note(lambda: np.abs(as_array(tensor).astype(float)))
            return absolute(tensor, *args, **kwargs)

        return wrapper

    def audit(event: str, args: Any) -> None:
        reads = event == "open" and isinstance(args[0], str) and not args[2] & (os.O_WRONLY | os.O_RDWR)
        if reads and Session.active and "-packages/" not in args[0] and os.path.abspath(args[0]) not in opened:
            opened.append(os.path.abspath(args[0]))

    subtract = torch.Tensor.__sub__
    patches.set(torch.Tensor, "__sub__", subtracting)
    for owner, name in ((torch.testing, "assert_close"), (torch, "allclose"), (torch.Tensor, "allclose")):
        patches.set(owner, name, comparing(getattr(owner, name)))
    for owner in (torch, torch.Tensor):
        patches.set(owner, "abs", taking_size(owner.abs))
    sys.addaudithook(audit)
    return {"comparisons": comparisons, "opened": opened}
