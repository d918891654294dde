"""out-of-bounds: an unmasked lane outside its allocation or, as a warning, outside the view that was passed."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from ..analysis.context import Context
from ..core.facts import Fact
from ..machine.access import Access
from ..machine.dtypes import Array
from ..machine.memory import View
from .base import Check

KIND = "out-of-bounds"


class Bounds(Check):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._overruns: dict[Fact, View] = {}
        self._bytes_past_end: dict[View, int] = {}

    def accessing(self, access: Access) -> None:
        for severity, lanes in (("error", access.outside), ("warning", access.outside_view())):
            if lanes is not None:
                self._report(access, severity, lanes)

    def _report(self, access: Access, severity: str, lanes: Array) -> None:
        view, op = access.view, access.op
        if access.pointer.taint is not None:  # an address that wrapped or was never set has its own finding
            lanes = lanes & self.taints.free_of(access.flat(access.pointer.taint), "wrapped", "unwritten")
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
        self._overruns[fact], self._bytes_past_end[view] = view, max(self._bytes_past_end.get(view, 0), beyond)

    def finish(self) -> None:
        for fact, view in self._overruns.items():
            fact.details["bytes_past_end"] = self._bytes_past_end[view]
