"""out-of-bounds: an unmasked lane outside its allocation or, as a warning, outside the view that was passed."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from ..analysis.context import Context
from ..analysis.spoilage import SPOILT
from ..core.facts import Fact
from ..ir import Op
from ..ir.traits import SPREADING
from ..machine.access import Access
from ..machine.dtypes import Array
from ..machine.memory import View
from .base import Check

KIND = "out-of-bounds"


class Bounds(Check):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._overruns: dict[Fact, tuple[Op, View]] = {}
        self._visited: dict[tuple[Op, View], None] = {}
        self._bytes_past_end: dict[View, int] = {}

    def accessing(self, access: Access) -> None:
        self._visited[access.op, access.view] = None
        memory, owner = self.context.memory, access.pointer.owner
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

        self.facts.note(KIND, "warning", [(start, "crossed")], [(access.op, "")], access.count(access.mask), describe)

    def _report(self, access: Access, severity: str, lanes: Array) -> None:
        view, op = access.view, access.op
        if access.pointer.taint is not None:  # an address that wrapped or is spoilt has its own finding
            lanes = lanes & self.taints.free_of(access.flat(access.pointer.taint), "wrapped", *SPOILT)
        if not lanes.any():
            return

        def describe() -> dict[str, Any]:
            if view.allocation.storage is None:
                message = f"this {access.kind} goes through a pointer that leads into no live tensor"
                advice = "keep the tensor alive while its address is in use, and mask lanes that hold no address"
            elif severity == "error":
                message = f"this {access.kind} reaches outside the allocation of {view.name}"
                advice = "mask the lanes past the tensor's ends, with the same indices that form the address"
            else:
                message = f"this {access.kind} stays in the allocation but leaves the view passed as {view.name}"
                advice = f"index with the view's own strides, {view.strides}, and mask at its shape"
            return {
                "message": message,
                "advice": advice,
                "sites": frozenset({(op, view)}),
                **self.examples.first(KIND, access, lanes),
            }

        # Tensors that are indexed by one offset under one mask overrun for one reason.
        causes: list[Hashable] = [view]
        pointer = op.operands[0].op
        if pointer is not None and pointer.name == "tt.addptr":
            causes.append((pointer.operands[1], *(var for var in op.operands if var.type.element == "i1")))
        ops = [(op, f"{view.name} is overrun here")]
        fact = self.facts.note(KIND, severity, causes, ops, self.examples.tally(KIND, access, lanes), describe)
        reach = (int(access.full(access.index)[access.full(lanes)].max()) + 1) * access.itemsize
        beyond = reach - (view.offset + view.extent) * view.itemsize
        self._overruns[fact], self._bytes_past_end[view] = (op, view), max(self._bytes_past_end.get(view, 0), beyond)

    def finish(self) -> None:
        for fact, (op, view) in self._overruns.items():
            fact.details["bytes_past_end"] = self._bytes_past_end[view]
            if fact.severity == "error" and view.allocation.storage is not None and self._bytes_past_end[view] > 0:
                fact.advice = self._too_small(op, view) or fact.advice

    def _too_small(self, op: Op, view: View) -> str | None:
        """Other advice than to mask, where a mask might only hide that the tensor is too small."""
        needed = view.extent - (-self._bytes_past_end[view] // view.itemsize)
        sizes = f"it spans {view.extent:,} elements, and the kernel uses {needed:,}"
        overrun, index = {other for _, other in self._overruns.values()}, _index(op)
        peers = [other for peer, other in self._visited if peer is not op and index and _index(peer) == index]
        fitting = [other.name for other in peers if other not in overrun]
        if fitting:
            return (
                f"{view.name} looks too small, since {fitting[0]} fits the same indices: {sizes}. "
                "Allocate more; mask only if it is meant to be shorter"
            )
        if any(var.type.element == "i1" for var in op.operands[1:]):
            return (
                f"it is masked already, so {view.name} is too small, or the mask or a stride is wrong: {sizes}. "
                "Check the allocation first, since a tighter mask would hide that"
            )
        return None


def _index(op: Op) -> list[Hashable]:
    """The offsets that an access adds to its base pointer, and its mask. Empty if there are no offsets."""
    parts: list[Hashable] = []
    step = op.operands[0].op
    while step is not None and step.name in SPREADING | {"tt.addptr", "tt.bitcast"}:
        parts += step.operands[1:]
        step = step.operands[0].op
    return parts and [*parts, *(var for var in op.operands if var.type.element == "i1")]
