"""Finds unmasked lanes that leave their allocation or the view that was passed."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from ...ir import Op
from ...ir.mlir.flow import made_by
from ...ir.mlir.traits import READS, SPREADING
from ...machine.access import Access
from ...machine.dtypes import Array
from ...machine.memory import View
from ...model.diagnostics import Diagnostic
from ...sanitizer.examples import Examples
from ...sanitizer.shadow.propagation import POISONED
from ...sanitizer.shadow.taint import Taints
from ...sanitizer.undefined import UndefinedBehaviour
from ...util.callers import user_stack
from ..base import Check

KIND = "out-of-bounds"


@dataclass(eq=False)
class Bounds(Check):
    """Reports a lane outside its allocation as an error, and one outside only its view as a warning."""

    taints: Taints
    examples: Examples
    undefined: UndefinedBehaviour

    def __post_init__(self) -> None:
        self._overruns: dict[Diagnostic, tuple[Op, View]] = {}
        self._visited: dict[tuple[Op, View], None] = {}
        self._wholly_outside: set[tuple[Op, View]] = set()  # in some program, no lane of the access was inside
        self._bytes_past_end: dict[View, int] = {}

    def on_access(self, access: Access) -> None:
        self._visited[access.op, access.view] = None
        memory, owner = self.execution.memory, access.pointer.owner
        crossed = isinstance(owner, int) and owner != memory.nowhere and memory.views[owner] is not access.view
        if crossed and access.outside is None:
            self._crossed(access, memory.views[owner])
        for severity, lanes in (("error", access.outside), ("warning", access.outside_view())):
            if lanes is not None:
                self._report(access, severity, lanes)

    def _crossed(self, access: Access, start: View) -> None:
        def describe() -> dict[str, Any]:
            return {
                "message": f"this {access.kind} reaches another tensor by an offset from {start.name}",
                "advice": "pass a table of addresses: races on a tensor that is reached in this way can go unseen",
                **self.examples.first(KIND, access, access.mask),
            }

        self.diagnostics.note(
            "out-of-bounds/other-tensor",
            "warning",
            [(start, "crossed")],
            [(access.op, "")],
            access.count(access.mask),
            describe,
        )

    def _report(self, access: Access, severity: str, lanes: Array) -> None:
        view, op = access.view, access.op
        if access.pointer.taint is not None:  # an address that wrapped or is poisoned has its own finding
            lanes = lanes & self.taints.free_of(access.flat(access.pointer.taint), "wrapped", *POISONED)
        if not lanes.any():
            return

        sort = "no-tensor" if view.allocation.storage is None else "allocation" if severity == "error" else "view"
        if severity == "error":
            self.undefined.overruns.add((op, view))

        def describe() -> dict[str, Any]:
            if sort == "no-tensor":
                message = f"this {access.kind} goes through a pointer that leads into no live tensor"
                advice = "keep the tensor alive while its address is in use, and mask lanes that hold no address"
            elif sort == "allocation":
                message = f"this {access.kind} reaches outside the allocation of {view.name}"
                advice = "mask the lanes past the tensor's ends, with the same indices that form the address"
            else:
                message = f"this {access.kind} stays in the allocation but leaves the view passed as {view.name}"
                advice = f"index with the view's own strides, {view.strides}, and mask at its shape"
            return {
                "message": message,
                "advice": advice,
                "sites": frozenset({(op, view)}),
                **self.examples.first(KIND, access, lanes, picture=severity),
            }

        # Tensors that are indexed by one offset under one mask overrun for one reason.
        causes: list[Hashable] = [view]
        pointer = op.operands[0].op
        if pointer is not None and pointer.name == "tt.addptr":
            causes.append((pointer.operands[1], *(var for var in op.operands if var.type.element == "i1")))
        ops = [(op, f"{view.name} is overrun here")]
        count = self.examples.tally(KIND, access, lanes, picture=severity)
        diagnostic = self.diagnostics.note(f"out-of-bounds/{sort}", severity, causes, ops, count, describe)
        guilty = access.full(lanes)
        if (guilty.any((1, 2)) & ~(access.full(access.tried) & ~guilty).any((1, 2))).any():
            self._wholly_outside.add((op, view))
        reach = (int(access.full(access.index)[access.full(lanes)].max()) + 1) * access.itemsize
        beyond = reach - (view.offset + view.extent) * view.itemsize
        self._overruns[diagnostic] = op, view
        self._bytes_past_end[view] = max(self._bytes_past_end.get(view, 0), beyond)

    def finish(self) -> None:
        for diagnostic, (op, view) in self._overruns.items():
            diagnostic.details["bytes_past_end"] = self._bytes_past_end[view]
            if diagnostic.severity != "error" or view.allocation.storage is None:
                continue
            if advice := self._cause_on_the_host(op, view):
                diagnostic.advice = advice
                diagnostic.leads = [(place, f"{view.name} is passed here") for place in user_stack()[:1]]
            elif indices := self._loaded_indices(op):
                diagnostic.advice = (
                    "its indices are loaded from memory, so check those values, and what they are added to. "
                    "Mask only an index that stands for no element, such as -1: any other mask would hide a wrong one"
                )
                diagnostic.leads = [(self.execution.place(indices), "the indices are loaded here")]

    def _cause_on_the_host(self, op: Op, view: View) -> str | None:
        """Other advice than to mask, where a mask might only hide that the wrong tensor or grid was passed."""
        needed = view.extent - (-self._bytes_past_end[view] // view.itemsize)
        if needed <= view.extent:
            return None
        if view.extent < math.prod(view.shape):
            return (
                f"{view.name} has the strides {view.strides}, so its {math.prod(view.shape):,} elements share "
                f"{view.extent:,} in memory, as after `expand` or in the gradient of a sum. "
                "Pass it with .contiguous(), or index it with its own strides"
            )
        sizes = f"it spans {view.extent:,} elements, and the kernel uses {needed:,}"
        overrun, index = {other for _, other in self._overruns.values()}, _index(op)
        peers = [other for peer, other in self._visited if peer is not op and index and _index(peer) == index]
        fitting = [other.name for other in peers if other not in overrun]
        if fitting:
            return (
                f"{view.name} looks too small, since {fitting[0]} fits the same indices: {sizes}. "
                "Allocate more; mask only if it is meant to be shorter"
            )
        if self._loaded_indices(op):
            return None
        if any(var.type.element == "i1" for var in op.operands[1:]):
            return (
                f"it is masked already, so {view.name} is too small, or the mask or a stride is wrong: {sizes}. "
                "Check the allocation first, since a tighter mask would hide that"
            )
        if (op, view) in self._wholly_outside:
            return (
                f"this is no ragged edge of a tile, since a whole access lies past the end of {view.name}: {sizes}. "
                "Check that the right tensor is passed, and the grid, the loop's bound or the index that goes with it"
            )
        return None

    def _loaded_indices(self, op: Op) -> Op | None:
        """The load that gives each lane of this access its index, if there is one."""
        behind = self.execution.graph.behind(op.operands[:1], lambda var: not made_by(var, READS))
        loads = [var.op for var in behind if var.op and made_by(var, READS) and var.type.shape]
        return min(loads, key=lambda load: load.number, default=None)


def _index(op: Op) -> list[Hashable]:
    """The offsets that an access adds to its base pointer, and its mask. Empty if there are no offsets."""
    parts: list[Hashable] = []
    step = op.operands[0].op
    while step is not None and step.name in SPREADING | {"tt.addptr", "tt.bitcast"}:
        parts += step.operands[1:]
        step = step.operands[0].op
    return parts and [*parts, *(var for var in op.operands if var.type.element == "i1")]
