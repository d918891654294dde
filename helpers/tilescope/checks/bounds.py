"""out-of-bounds: an unmasked lane outside its allocation or, as a warning, outside the view that was passed."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from ..analysis.scene import Scene
from ..machine.access import Access
from ..machine.dtypes import Array
from ..machine.events import Listener

KIND = "out-of-bounds"


def outside_view(access: Access) -> Array | None:
    """The active lanes that are inside the allocation but not the view's own, if there are any."""
    view, size = access.view, access.itemsize
    start, stop = view.offset * view.itemsize, (view.offset + view.extent) * view.itemsize
    if not view.has_gaps and access.within(start // size, -(-stop // size)):
        return None
    if view.has_gaps and size == view.itemsize and access.contiguous and view.axes[-1][0] == 1:
        # Runs that start in the view and end within the same innermost row need no look at single lanes.
        column = view.coordinates(access.rows)[view.axes[-1][2]]
        if (view.holds(access.rows) & (column + access.width <= view.axes[-1][1])).all():
            return None
    lanes = access.mask & ~view.holds(access.index * size // view.itemsize)
    return lanes if lanes.any() else None


class Bounds(Listener):
    def __init__(self, scene: Scene) -> None:
        self.scene = scene

    def accessing(self, access: Access) -> None:
        for severity, lanes in (("error", access.outside), ("warning", outside_view(access))):
            if lanes is not None:
                self._report(access, severity, lanes)

    def _report(self, access: Access, severity: str, lanes: Array) -> None:
        scene, view, op = self.scene, access.view, access.op
        if access.pointer.taint is not None:  # an address that wrapped or was never set has its own finding
            lanes = lanes & ((access.flat(access.pointer.taint) & scene.bits("wrapped", "unwritten")) == 0)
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
            return {"message": message, "advice": advice, **scene.example(KIND, access, lanes)}

        # Tensors that are indexed by one offset under one mask overrun for one reason.
        causes: list[Hashable] = [view]
        pointer = op.operands[0].op
        if pointer is not None and pointer.name == "tt.addptr":
            causes.append((pointer.operands[1], *(var for var in op.operands if var.type.element == "i1")))
        ops = [(op, f"{view.name} is overrun here")]
        finding = scene.note(KIND, severity, causes, ops, scene.tally(KIND, access, lanes), describe)
        if finding is not None and finding.details["tensor"] == view.name:
            reach = (int(access.full(access.index)[access.full(lanes)].max()) + 1) * access.itemsize
            beyond = reach - (view.offset + view.extent) * view.itemsize
            finding.details["bytes_past_end"] = max(finding.details.get("bytes_past_end", 0), beyond)
