"""Which allocations a kernel may read and write, known before it runs. The rest need no shadow memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ..ir import Module, Op
from ..ir.mlir.flow import flow
from ..ir.mlir.traits import ATOMICS, READS, WRITES
from . import dtypes
from .memory import Allocation, Memory
from .values import Value


class Usage:
    def __init__(self, module: Module, arguments: Sequence[Value], memory: Memory) -> None:
        self._passed = [
            None if value.owner is None else memory.views[int(value.owner)].allocation for value in arguments
        ]
        self._module = module
        self._known: dict[Allocation, tuple[list[Op], bool, bool]] = {}

    def _uses(self, allocation: Allocation) -> tuple[list[Op], bool, bool]:
        if allocation not in self._known:
            self._known[allocation] = _uses(self._module, tuple([passed is allocation for passed in self._passed]))
        return self._known[allocation]

    def ops(self, allocation: Allocation) -> list[Op]:
        """The accesses that may touch it."""
        return self._uses(allocation)[0]

    def is_read(self, allocation: Allocation) -> bool:
        return self._uses(allocation)[1]

    def is_written(self, allocation: Allocation) -> bool:
        return self._uses(allocation)[2]

    def granule(self, allocation: Allocation) -> int:
        """The size of the narrowest element that it is accessed as."""
        pointees = [op.operands[0].type.pointee for op in self.ops(allocation)]
        return min(dtypes.itemsize(pointee.element) for pointee in pointees if pointee)


@functools.lru_cache(maxsize=1024)
def _uses(module: Module, passed: tuple[bool, ...]) -> tuple[list[Op], bool, bool]:
    """For an allocation that these arguments point into: its accesses, and whether any reads, and any writes."""
    ops = [op for op, roots in _roots(module).items() if roots is None or any(passed[root] for root in roots)]
    return ops, any(op.name not in WRITES for op in ops), any(op.name not in READS for op in ops)


@functools.lru_cache(maxsize=256)
def _roots(module: Module) -> dict[Op, list[int] | None]:
    graph = flow(module)
    return {op: graph.roots(op.operands[:1]) for op in graph.ops if op.name in READS | WRITES | ATOMICS}
