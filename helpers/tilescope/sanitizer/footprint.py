"""Keeps a small image of where accesses fell on their tensor, so that a finding can be drawn later."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..machine.access import Access
from ..machine.dtypes import Array
from ..machine.memory import Allocation, View
from ..model import cells as live
from ..model.outcome import pooled
from ..model.source import Place

_CELLS = 96
_CLOSE_TABLE, _CLOSE_VECTOR = (24, 32), (64, 1)  # elements down and across
_BUDGET = 1 << 22  # lanes; a fault in every access must not make the check slow
_LEAST_COST = 1 << 12
OWN, TOUCHED, GUILTY = 1, 2, 3  # 0 is memory outside the tensor
_VERBS = {"load": "Loaded", "store": "Stored", "atomic": "Updated"}
_FIELDS = ("at", "program", "lane", "op", "other", "other_op")  # what a live heatmap tells of a cell
Describe = Callable[[Array], Array]  # gives a row of each field, for some of an access's lanes
Rivals = tuple[Array, Array, Place]  # lanes, the program that each races with, and that program's line


class _Accessors:
    """Remembers for each cell of an image the lane that gave it its code."""

    def __init__(self) -> None:
        self._found: list[tuple[Array, Array]] = []

    def paint(self, image: Array, cells: Array, guilty: Array, describe: Describe) -> None:
        """Raises the codes of the flat `cells`, one for each lane."""
        codes = np.zeros(image.size, np.uint8)
        codes[cells], codes[cells[guilty]] = TOUCHED, GUILTY
        if len(raised := np.flatnonzero(codes > image.ravel())):
            lanes = np.zeros(image.size, np.int64)
            lanes[cells], lanes[cells[guilty]] = np.arange(len(cells)), np.flatnonzero(guilty)
            self._found.append((raised, describe(lanes[raised])))
            image.flat[raised] = codes[raised]

    def fields(self, elements: Array) -> dict[str, Array]:
        """Gives each field as an image. A cell that no lane touched stands for its entry in `elements`."""
        table = np.full((len(_FIELDS), elements.size), -1, np.int64)
        table[0] = elements.ravel()
        for cells, rows in self._found:
            table[:, cells] = rows
        return dict(zip(_FIELDS, table.reshape(-1, *elements.shape)))


class _CloseUp:
    """A window around one guilty element, with a cell for each element."""

    def __init__(self, element: int, pitch: int, size: tuple[int, int]) -> None:
        self.pitch, (self.row, self.column) = pitch, divmod(element, pitch)
        height, width = size[0], min(size[1], pitch)
        self.top = max(self.row - height // 2, 0) if self.row >= 0 else self.row - height // 2
        self.left = max(min(self.column - width // 2, pitch - width), 0)
        self.elements = (self.top + np.arange(height))[:, None] * pitch + self.left + np.arange(width)
        self.image = np.zeros((height, width), np.uint8)
        self.accessors = _Accessors()

    def paint(self, elements: Array, guilty: Array, describe: Describe) -> None:
        near = np.flatnonzero((elements >= self.elements[0, 0]) & (elements <= self.elements[-1, -1]))
        rows, columns = np.divmod(elements[near] - self.elements[0, 0], self.pitch)
        seen = columns < self.image.shape[1]
        cells, near = (rows * self.image.shape[1] + columns)[seen], near[seen]
        self.accessors.paint(self.image, cells, guilty[near], lambda lanes: describe(near[lanes]))

    def picture(self, view: View) -> dict[str, Any]:
        cells = _cells(self.image, view, self.elements)
        return {"top": self.top, "left": self.left, "first": [self.row, self.column], "cells": cells}


class Footprint:
    """Paints accesses on a tensor, with its widest axis down and a vector as one column. Cells pool by maximum."""

    def __init__(self, view: View, grid: tuple[int, int, int] = (1, 1, 1)) -> None:
        self._grid, self._accessors = grid, _Accessors()
        self._ops: dict[tuple[Place, str], int] = {}  # numbers each line and what it does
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

    def paint(self, access: Access, guilty: Array, place: Place, rivals: Rivals | None = None) -> None:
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
        op = self._ops.setdefault((place, _VERBS[access.kind]), len(self._ops))
        other_op = self._ops.setdefault((rivals[2], "Also used"), len(self._ops)) if rivals else -1

        def describe(chosen: Array) -> Array:
            lanes, others = np.flatnonzero(tried)[chosen], np.full(tried.size if rivals else 1, -1)
            if rivals:
                others[rivals[0]] = rivals[1]
            batch, lane = np.divmod(lanes, tried[0].size)
            other = others[lanes] if rivals else others
            rows = elements[chosen], access.frame.programs[batch], lane, op, other, np.where(other < 0, -1, other_op)
            return np.stack(np.broadcast_arrays(*rows))

        self._accessors.paint(self.image, near * self.image.shape[1] + columns, guilty, describe)
        if self.close_up is None and (candidates := guilty & placed).any():
            self._focus(int(elements[np.argmax(candidates)]))
        if self.close_up:
            self.close_up.paint(elements, guilty, describe)

    def paint_all(self, guilty: Array) -> None:
        """Every element of a contiguous view was touched, and these are guilty."""
        overview = pooled(guilty.reshape(self.height, self.pitch).T, _CELLS).T  # along memory first is quicker
        self.image[self.above : self.above + len(overview)] = np.where(overview, GUILTY, TOUCHED)
        self._focus(int(np.argmax(guilty)))
        if self.close_up:
            elements = self.close_up.elements[self.view.holds(self.close_up.elements)]
            fields = np.stack([elements, *[np.full_like(elements, -1)] * (len(_FIELDS) - 1)])
            self.close_up.paint(elements, guilty.reshape(-1)[elements], lambda lanes: fields[:, lanes])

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
            live=self._live(first, stop),
        )

    def _live(self, first: int, stop: int) -> dict[str, Any]:
        """Packs these rows of the image for a live heatmap, in which a vector lies across."""
        view, order = self.view, slice(None, None, -1 if self.flat else 1)

        def layer(corner: list[int], pool: list[int], image: Array, fields: dict[str, Array]) -> dict[str, Any]:
            fields = {"level": _codes(image, view, fields["at"]), **fields}
            return live.layer(corner[order], pool[order], {k: v.T if self.flat else v for k, v in fields.items()})

        rows = (np.arange(len(self.image)) - self.above) * self.down
        fields = self._accessors.fields(rows[:, None] * self.pitch + np.arange(0, self.pitch, self.across))
        top, image, pool = int(rows[first]), self.image[first:stop], [self.down, self.across]
        layers = [layer([top, 0], pool, image, {name: each[first:stop] for name, each in fields.items()})]
        row, column = live.worst_of(image)
        worst = [top + row * self.down, column * self.across]
        if close := self.close_up:
            layers.append(layer([close.top, close.left], [1, 1], close.image, close.accessors.fields(close.elements)))
            worst = [close.row, close.column]
        listing, ops = live.listing([place for place, _ in self._ops])
        return {
            "tensor": view.name,
            "rank": len(view.shape) or 1,
            "strides": [[stride, axis] for stride, _, axis in view.axes] or [[1, max(len(view.shape) - 1, 0)]],
            "span": [[top, top + len(image) * self.down], [0, self.pitch]][order],
            "bounds": [self.height, (view.extent - 1) % self.pitch + 1 if view.has_gaps else self.pitch][order],
            "worst": worst[order],
            "layers": layers,
            "grid": list(self._grid),
            "listing": listing,
            "ops": [{**op, "verb": verb} for op, (_, verb) in zip(ops, self._ops)],
        }


def holes(unwritten: Array) -> dict[str, Any]:
    """The picture of a tensor's unwritten elements. Leading axes are folded into the rows."""
    width = unwritten.shape[-1] if unwritten.ndim else 1
    view = View("the tensor", Allocation(None, 0, 0), 0, (unwritten.size // width, width), (width, 1), 1)
    footprint = Footprint(view)
    footprint.paint_all(unwritten)
    footprint.finish()
    strides = [[math.prod(unwritten.shape[axis + 1 :]), axis] for axis in range(unwritten.ndim)] or [[1, 0]]
    footprint.picture["live"] |= {"tensor": "", "rank": len(strides), "strides": strides}
    return {**footprint.picture, "shape": list(unwritten.shape), "axis": None, "fine": "written"}


def _codes(image: Array, view: View, elements: Array) -> Array:
    """Completes an image: a cell that nothing touched says whether its element is the view's."""
    return np.asarray(np.maximum(image, view.holds(elements + view.offset).astype(np.uint8) * OWN))


def _cells(image: Array, view: View, elements: Array) -> list[str]:
    """Writes an image as rows of digits."""
    return [row.tobytes().decode() for row in _codes(image, view, elements) + ord("0")]
