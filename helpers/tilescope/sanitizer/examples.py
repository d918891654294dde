"""Makes the concrete example and the picture that a finding shows."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ..ir import Op
from ..machine.access import Access
from ..machine.dtypes import Array
from ..machine.programs import program_id
from ..model.source import Place
from .footprint import Footprint, Rivals

VERBS = {"load": "loads", "store": "stores", "atomic": "updates"}


class Examples:
    """Counts guilty lanes, names the first of them, and draws them over their tensor."""

    def __init__(self, grid: tuple[int, int, int], place: Callable[[Op], Place]) -> None:
        self._grid, self._place = grid, place
        self._footprints: dict[Hashable, Footprint] = {}

    def tally(
        self, kind: str, access: Access, lanes: Array, *, picture: Hashable = None, rivals: Rivals | None = None
    ) -> int:
        """Counts these guilty lanes, and adds them to a picture of their tensor.

        Each op has its own picture. Ops whose faults are merged into one finding share the one that `picture` names.
        """
        key = kind, picture or access.op, access.view
        if access.view.extent:
            if key not in self._footprints:
                self._footprints[key] = Footprint(access.view, self._grid)
            self._footprints[key].paint(access, lanes, self._place(access.op), rivals)
        return access.count(lanes)

    def finish(self) -> None:
        for footprint in self._footprints.values():
            footprint.finish()

    def first(self, kind: str, access: Access, lanes: Array, *, picture: Hashable = None) -> dict[str, Any]:
        """A diagnostic's fields for the first of some lanes that were tallied: words, details, and the picture."""
        lanes = access.full(lanes)
        p, r, c = np.unravel_index(np.argmax(lanes), lanes.shape)
        view = access.view
        element = int(access.full(access.index)[p, r, c]) * access.itemsize // view.itemsize
        details = {
            "program": list(program_id(self._grid, access.frame.programs[p])),
            "lane": [int(i) for i in np.unravel_index(r * access.width + c, access.shape)],
            "tensor": view.name,
            "index": view.coordinates(element),
        }
        who = f"program {tuple(details['program'])}" + (f", lane {details['lane']}," if access.shape else "")
        what = f"{view.name}{details['index']} (shape {list(view.shape)})"
        gap = element - view.offset - sum(map(operator.mul, details["index"], view.strides))
        if gap and view.axes:
            what = f"the memory {gap:,} past {what}"
        if view.allocation.storage is None:
            what = f"address {element:#x}"
        footprint = self._footprints.get((kind, picture or access.op, view))
        return {
            "example": f"{who} {VERBS[access.kind]} {what}",
            "details": details,
            "picture": footprint and footprint.picture,
        }
