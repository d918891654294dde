"""Which allocations a kernel may read and write, known before it runs. The rest need no shadow memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ..ir import Module, Op
from ..ir.flow import flow
from ..ir.traits import ACCESSES, LOADS, STORES
from ..machine import dtypes
from ..machine.memory import Allocation, Memory
from ..machine.values import Value


class Usage:
    def __init__(self, module: Module, arguments: Sequence[Value], memory: Memory) -> None:
        self._passed = [
            None if value.owner is None else memory.views[int(value.owner)].allocation for value in arguments
        ]
        self._roots = _roots(module)

    def ops(self, allocation: Allocation) -> list[Op]:
        """The accesses that may touch it."""
        return [
            op
            for op, roots in self._roots.items()
            if roots is None or any(self._passed[root] is allocation for root in roots)
        ]

    def is_read(self, allocation: Allocation) -> bool:
        return any(op.name not in STORES for op in self.ops(allocation))

    def is_written(self, allocation: Allocation) -> bool:
        return any(op.name not in LOADS for op in self.ops(allocation))

    def granule(self, allocation: Allocation) -> int:
        """The size of the narrowest element that it is accessed as."""
        pointees = [op.operands[0].type.pointee for op in self.ops(allocation)]
        return min(dtypes.itemsize(pointee.element) for pointee in pointees if pointee)


@functools.lru_cache(maxsize=256)
def _roots(module: Module) -> dict[Op, list[int] | None]:
    """For each access, the positions of the arguments that its pointer may come from. None: it could be anything."""
    graph, parameters = flow(module), module.kernel.regions[0][0].args
    roots: dict[Op, list[int] | None] = {}
    for op in graph.ops:
        if op.name in ACCESSES:
            behind = graph.behind(op.operands[:1], lambda var: var.type.element in ("ptr", "desc"))
            made = any(
                var.op and var.type.element == "ptr" and var.op.name in ("tt.int_to_ptr", "tt.load") for var in behind
            )
            roots[op] = None if made else [i for i, var in enumerate(parameters) if var in behind]
    return roots
