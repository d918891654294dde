"""Barriers of a block or a cluster: threads arrive, and those that wait go on once enough have."""

from __future__ import annotations

from typing import Any

import numpy as np

from .state import Threads


def arrive(t: Threads, name: Any, expected: int, group: int, waits: bool) -> None:
    """Among each run of `group` threads, `expected` must come, or all that are alive."""
    if t.on is None and waits and expected == group and not t.barriers:
        for listener in t.run.listeners:
            listener.on_barrier(None, group)
        return
    earlier = t.barriers[name][0] if name in t.barriers else np.zeros(t.count, np.int8)
    t.barriers[name] = np.where(t.mask, np.int8(1 + waits), earlier), expected, group
    if waits:
        t.blocked |= t.mask
    release(t, name)


def release(t: Threads, name: Any) -> None:
    arrived, expected, group = t.barriers[name]
    there, alive = (np.count_nonzero(mask.reshape(-1, group), 1) for mask in (arrived, t.alive))
    through = np.repeat(there >= np.minimum(expected, alive), group) & (arrived > 0)
    if through.any():
        t.blocked &= ~(through & (arrived > 1))
        t.changes += 1
        arrived[through] = 0
        for listener in t.run.listeners:
            listener.on_barrier(through, group)
    if not arrived.any():
        del t.barriers[name]
