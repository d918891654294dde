"""A small image of where accesses fell on their tensor, kept with a finding so that it can be drawn later."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..machine.access import Access
from ..machine.dtypes import Array
from ..machine.memory import View

_CELLS = 96
_BUDGET = 1 << 22  # lanes; a fault in every access must not make the check slow
_LEAST_COST = 1 << 12
OWN, TOUCHED, GUILTY = 1, 2, 3  # 0 is memory outside the tensor


class Footprint:
    """Memory is laid out with the tensor's widest axis down; a vector is one column. Cells are pooled by maximum."""

    def __init__(self, view: View) -> None:
        self.view, self.flat = view, len(view.axes) < 2
        self.pitch = 1 if self.flat else view.axes[0][0]
        self.height = max(-(-view.extent // self.pitch), 1)
        self.down, self.across = -(-self.height // _CELLS), -(-self.pitch // _CELLS)
        own, margin = -(-self.height // self.down), 128 if self.flat else 8
        self.above = own + margin  # rows of cells before the tensor's first
        self.image = np.zeros((self.above + 4 * own + margin, -(-self.pitch // self.across)), np.uint8)
        self.spent, self.clipped, self.partial = 0, False, False
        self.picture: dict[str, Any] = {}  # findings hold this very dict, and `finish` fills it

    def paint(self, access: Access, guilty: Array) -> None:
        if self.spent >= _BUDGET:
            self.partial = True
            return
        view = self.view
        tried = access.full(access.mask if access.wild is None else access.mask | access.wild)
        self.spent += max(tried.size, _LEAST_COST)
        elements = access.full(access.index)[tried] * access.itemsize // view.itemsize - view.offset
        rows, columns = np.divmod(elements, self.pitch)
        rows = rows // self.down + self.above
        near = np.clip(rows, 0, len(self.image) - 1)  # a wild address is drawn at the edge
        self.clipped |= bool((near != rows).any())
        cells, layer = near * self.image.shape[1] + columns // self.across, np.zeros(self.image.size, np.uint8)
        layer[cells] = TOUCHED
        layer[cells[access.full(guilty)[tried]]] = GUILTY
        np.maximum(self.image, layer.reshape(self.image.shape), out=self.image)

    def finish(self) -> None:
        view = self.view
        used = [*np.flatnonzero(self.image.any(1)).tolist(), self.above, self.above + (self.height - 1) // self.down]
        first, stop = min(used), max(used) + 1
        top, bottom = (first - self.above) * self.down, (stop - self.above) * self.down
        corners = np.arange(top, bottom, self.down)[:, None] * self.pitch + np.arange(0, self.pitch, self.across)
        image = np.maximum(self.image[first:stop], view.holds(corners + view.offset).astype(np.uint8) * OWN)
        self.picture.update(
            type="footprint",
            tensor=view.name,
            shape=list(view.shape),
            flat=self.flat,
            axis=None if self.flat else view.axes[0][2],
            pitch=self.pitch,
            rows=[top, bottom],
            height=self.height,
            clipped=self.clipped,
            partial=self.partial,
            cells=[row.tobytes().decode() for row in image + ord("0")],
        )
