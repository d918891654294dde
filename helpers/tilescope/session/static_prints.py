"""Prints `tl.static_print` as Triton does: once for each specialisation of a kernel, in each process."""

from __future__ import annotations

import weakref
from typing import Any

from ..model.launch import Launch
from ..toolchain.compiler import Compiled

_shown: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()


def show(launch: Launch, compiled: Compiled) -> None:
    """A compile that fails is not kept by Triton, so it speaks each time."""
    if not compiled.printed:
        return
    spec, seen = compiled.spec, _shown.setdefault(launch.kernel.fn, set())
    key = repr((compiled.triton, compiled.arch, spec.params, spec.options, compiled.printed))
    if key not in seen or compiled.failure is not None:
        seen.add(key)
        print(compiled.printed, end="")
