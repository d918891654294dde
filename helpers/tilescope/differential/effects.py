"""Keeps what some launches left in memory, so that it can be compared once memory has been put back."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ..machine import dtypes
from ..machine.access import Access
from ..machine.dtypes import Array
from ..machine.events import Listener
from ..machine.execution import Execution
from ..machine.memory import View
from ..machine.paging import zeros
from ..machine.values import Value
from ..model.source import Place

_SENTINEL = 1e4  # a larger input is taken for a mask or a filler, which says nothing of how sums round


@dataclass(eq=False)
class Written:
    """Holds the elements of one tensor that were written."""

    view: View
    element: str
    place: Place  # the last store or atomic
    lanes: Array  # one flag for each element of the allocation
    read_back: bool = False
    indices: Array = field(init=False)
    values: Array = field(init=False)

    def in_memory(self, indices: Array) -> Array:
        words = self.view.allocation.words(dtypes.itemsize(self.element))
        return dtypes.from_bits(words[indices], self.element)

    def at(self, indices: Array) -> Array:
        """The values left at sorted `indices`, which include its own. Memory must have been put back."""
        values = self.in_memory(indices)
        values[np.searchsorted(indices, self.indices)] = self.values
        return values


class Effects(Listener):
    """Executes launches, and records the values that they leave and how much they load."""

    def __init__(self) -> None:
        self.written: dict[tuple[str, int, str], Written] = {}
        self.elements: set[str] = set()  # the types that were computed in
        self.ops: set[str] = set()
        self.loads = 0
        self.largest_load = 0.0

    def run(self, execution: Execution) -> None:
        """Executes a launch, with no checks."""
        self._place = execution.place
        self.ops |= {op.name for op in execution.graph.ops}
        self.elements |= {var.type.element for op in execution.graph.ops for var in op.results}
        execution.execute(execution.module, [self])

    def on_access(self, access: Access) -> None:
        key = access.view.name, access.view.allocation.address, access.element
        known = self.written.get(key)
        if access.kind == "load" and known is None:
            return
        indices = access.byte_offsets() // access.itemsize
        if access.kind == "load" and known is not None:
            known.read_back |= bool(known.lanes[indices].any())
        elif indices.size:
            if known is None:
                lanes = zeros(access.view.allocation.size // access.itemsize, np.bool_)
                known = self.written[key] = Written(access.view, access.element, self._place(access.op), lanes)
            known.lanes[indices], known.place = True, self._place(access.op)

    def on_load(self, access: Access, result: Value) -> None:
        if result.data.dtype.kind == "f":
            self.loads += access.count(access.mask)
            sizes = np.abs(result.data)
            self.largest_load = max(self.largest_load, float(sizes.max(initial=0, where=sizes < _SENTINEL)))

    def keep(self) -> None:
        """Call this before memory is put back."""
        for written in self.written.values():
            written.indices = np.flatnonzero(written.lanes)
            written.values = written.in_memory(written.indices)
