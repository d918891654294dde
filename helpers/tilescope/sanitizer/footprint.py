"""Keeps a small image of where accesses fell on their tensor, so that a finding can be drawn later."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..machine.access import Access
from ..machine.dtypes import Array
from ..machine.memory import Allocation, View
from ..model.outcome import pooled

_CELLS = 96
_CLOSE_TABLE, _CLOSE_VECTOR = (24, 32), (64, 1)  # elements down and across
_BUDGET = 1 << 22  # lanes; a fault in every access must not make the check slow
_LEAST_COST = 1 << 12
OWN, TOUCHED, GUILTY = 1, 2, 3  # 0 is memory outside the tensor


class _CloseUp:
    """A window around one guilty element, with a cell for each element."""

    def __init__(self, element: int, pitch: int, size: tuple[int, int]) -> None:
        self.pitch, (self.row, self.column) = pitch, divmod(element, pitch)
        height, width = size[0], min(size[1], pitch)
        self.top = max(self.row - height // 2, 0) if self.row >= 0 else self.row - height // 2
        self.left = max(min(self.column - width // 2, pitch - width), 0)
        self.elements = (self.top + np.arange(height))[:, None] * pitch + self.left + np.arange(width)
        self.image = np.zeros((height, width), np.uint8)

    def paint(self, elements: Array, guilty: Array) -> None:
        near = np.flatnonzero((elements >= self.elements[0, 0]) & (elements <= self.elements[-1, -1]))
        rows, columns = np.divmod(elements[near] - self.elements[0, 0], self.pitch)
        seen = columns < self.image.shape[1]
        codes = np.where(guilty[near[seen]], GUILTY, TOUCHED).astype(np.uint8)
        np.maximum.at(self.image, (rows[seen], columns[seen]), codes)

    def picture(self, view: View) -> dict[str, Any]:
        cells = _cells(self.image, view, self.elements)
        return {"top": self.top, "left": self.left, "first": [self.row, self.column], "cells": cells}


class Footprint:
    """Paints accesses on a tensor, with its widest axis down and a vector as one column. Cells pool by maximum."""

    def __init__(self, view: View) -> None:
        self.view, self.flat = view, len(view.axes) < 2
        self.pitch = 1 if self.flat else view.axes[0][0]
        self.height = max(-(-view.extent // self.pitch), 1)
        self.down, self.across = -(-self.height // _CELLS), -(-self.pitch // _CELLS)
        own, margin = -(-self.height // self.down), 128 if self.flat else 8
        self.above = own + margin  # rows of cells before the tensor's first
        self.image = np.zeros((self.above + 4 * own + margin, -(-self.pitch // self.across)), np.uint8)
        self.close_up: _CloseUp | None = None
        self.spent, self.clipped, self.partial = 0, False, False
        self.picture: dict[str, Any] = {}  # findings hold this very dict, and `finish` fills it

    def paint(self, access: Access, guilty: Array) -> None:
        if self.spent >= _BUDGET:
            self.partial = True
            return
        view = self.view
        tried = access.full(access.tried)
        self.spent += max(tried.size, _LEAST_COST)
        elements = access.full(access.index)[tried]
        if access.itemsize != view.itemsize:
            elements = elements * access.itemsize // view.itemsize
        elements -= view.offset
        guilty = access.full(guilty)[tried]
        rows = elements // self.pitch
        columns = elements - rows * self.pitch  # quicker than divmod
        columns //= self.across
        rows //= self.down
        rows += self.above
        near = np.clip(rows, 0, len(self.image) - 1)  # a wild address is drawn at the edge
        placed = near == rows
        self.clipped |= not placed.all()
        cells, layer = near * self.image.shape[1] + columns, np.zeros(self.image.size, np.uint8)
        layer[cells] = TOUCHED
        layer[cells[guilty]] = GUILTY
        np.maximum(self.image, layer.reshape(self.image.shape), out=self.image)
        if self.close_up is None and (candidates := guilty & placed).any():
            self._focus(int(elements[np.argmax(candidates)]))
        if self.close_up:
            self.close_up.paint(elements, guilty)

    def paint_all(self, guilty: Array) -> None:
        """Every element of a contiguous view was touched, and these are guilty."""
        overview = pooled(guilty.reshape(self.height, self.pitch).T, _CELLS).T  # along memory first is quicker
        self.image[self.above : self.above + len(overview)] = np.where(overview, GUILTY, TOUCHED)
        self._focus(int(np.argmax(guilty)))
        if self.close_up:
            elements = self.close_up.elements[self.view.holds(self.close_up.elements)]
            self.close_up.paint(elements, guilty.reshape(-1)[elements])

    def _focus(self, element: int) -> None:
        """An image that is not pooled needs no close-up."""
        if self.down * self.across > 1:
            self.close_up = _CloseUp(element, self.pitch, _CLOSE_VECTOR if self.flat else _CLOSE_TABLE)

    def finish(self) -> None:
        view = self.view
        used = [*np.flatnonzero(self.image.any(1)).tolist(), self.above, self.above + (self.height - 1) // self.down]
        first, stop = min(used), max(used) + 1
        top, bottom = (first - self.above) * self.down, (stop - self.above) * self.down
        corners = np.arange(top, bottom, self.down)[:, None] * self.pitch + np.arange(0, self.pitch, self.across)
        self.picture.update(
            type="footprint",
            tensor=view.name,
            shape=list(view.shape),
            flat=self.flat,
            axis=None if self.flat else view.axes[0][2],
            pitch=self.pitch,
            rows=[top, bottom],
            height=self.height,
            width=(view.extent - 1) % self.pitch + 1 if view.has_gaps else self.pitch,
            clipped=self.clipped,
            partial=self.partial,
            cells=_cells(self.image[first:stop], view, corners),
            pooling=[self.down, self.across],
            close_up=self.close_up and self.close_up.picture(view),
        )


def holes(unwritten: Array) -> dict[str, Any]:
    """The picture of a tensor's unwritten elements. Leading axes are folded into the rows."""
    width = unwritten.shape[-1] if unwritten.ndim else 1
    view = View("the tensor", Allocation(None, 0, 0), 0, (unwritten.size // width, width), (width, 1), 1)
    footprint = Footprint(view)
    footprint.paint_all(unwritten)
    footprint.finish()
    return {**footprint.picture, "shape": list(unwritten.shape), "axis": None, "fine": "written"}


def _cells(image: Array, view: View, elements: Array) -> list[str]:
    """Rows of digits. A cell that nothing touched says whether its element is the view's."""
    image = np.maximum(image, view.holds(elements + view.offset).astype(np.uint8) * OWN)
    return [row.tobytes().decode() for row in image + ord("0")]
