"""Finds from tiles alone where a program may lack a barrier. It takes different lanes to be in different threads."""

from __future__ import annotations

import functools

from ...ir import Op
from ...ir.mlir.flow import Flow, made_by
from ...ir.mlir.traits import ACCESSES, MIXING
from .conflicts import Conflict


def may_overtake(graph: Flow, conflict: Conflict) -> bool:
    """Says whether a conflict within a program needs a barrier. Async copies need none, since waits order them."""
    access, earlier = conflict.access, conflict.earlier
    if access.op.name not in ACCESSES or earlier.name not in ACCESSES:
        return False
    return access.kind != "store" or earlier not in _loads_awaited_by(graph, access.op)


@functools.lru_cache(maxsize=256)
def _loads_awaited_by(graph: Flow, store: Op) -> set[Op | None]:
    """A stored value that needs a reduction or a dot cannot exist before the loads that feed those are done."""
    mixed = [var for var in graph.behind(store.operands[1:2]) if made_by(var, MIXING)]
    return {var.op for var in graph.behind(mixed)}
