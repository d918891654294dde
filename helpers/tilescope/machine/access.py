"""Access: one load, store or atomic on one tensor, by a batch of programs."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ..ir import Op
from . import dtypes
from .dtypes import Array
from .memory import View
from .numba_loops import numba_loop
from .programs import Programs
from .traps import Trap
from .values import Value, total

_FAR = 2**63 - 1
_NOTHING = np.zeros((1, 1, 1), np.int64)


class Access:
    """The tile is seen as rows and columns. A lane touches element `rows[p, r] + cols[p, r, c]` of the allocation.

    As in a Value, an axis of length 1 stands for all of it. Lanes outside the allocation are taken out of `mask`, so
    nothing reads or writes them, and are kept in `outside`.
    """

    def __init__(
        self,
        frame: Programs,
        op: Op,
        kind: str,
        view: View,
        element: str,
        shape: tuple[int, ...],
        pointer: Value,
        mask: Array,
    ) -> None:
        self.frame, self.op, self.kind, self.view, self.element, self.shape = frame, op, kind, view, element, shape
        self.itemsize = dtypes.itemsize(element)
        self.pointer = pointer
        self.guard: Value | None = None  # the mask operand
        self.value: Value | None = None  # what a store or an atomic brings
        self.height, self.width = math.prod(shape[:-1]), shape[-1] if shape else 1
        self.mask = self.flat(mask)
        self.outside: Array | None = None
        self._split_addresses()
        count = view.allocation.size // self.itemsize
        if not self.within(0, count):
            index = self.index
            self.outside = self.mask & ((index < 0) | (index >= count))
            self.mask = self.mask & ~self.outside

    def _split_addresses(self) -> None:
        base, shift = self.view.allocation.address, self.itemsize.bit_length() - 1
        rows: list[Array] = []
        cols: list[Array] = []
        for term in self.pointer.addends():
            (cols if term.ndim > 1 and term.shape[-1] > 1 else rows).append(term)
        # What a term adds to every lane may belong with the base: only its differences need be aligned.
        across = self.flat(total(cols)) if cols else np.zeros((1, 1, self.width), np.int64)
        down = self.flat(total(rows)) if rows else _NOTHING
        self.rows = np.empty(down.shape[:2], np.int64)
        odd, self.contiguous = _row_starts(down, across, base, shift, self.rows)
        if self.contiguous and not odd:
            self.cols = _counting(self.width)
        elif not odd:
            self.cols = (across - across[0, 0, 0]) >> shift
        else:
            across = across + (down - base)
            if base and (odd := self.full((across & (self.itemsize - 1)) * self.mask)).any():
                raise Trap(
                    f"misaligned address: this {self.kind} of {self.itemsize}-byte elements of {self.view.name} "
                    f"is not at a multiple of {self.itemsize} bytes",
                    self.op,
                    int(self.frame.programs[np.argwhere(odd)[0][0]]),
                    "misaligned",
                    "align the offset before the pointer is cast, or access narrower elements and join them",
                )
            self.rows, self.cols, self.contiguous = _NOTHING[0], across >> shift, False
        low, high = self.pointer.span
        self._bounds = (low - base) >> shift, (high - base) >> shift
        self._exact = False

    def flat(self, array: Array) -> Array:
        """A tile-shaped array as (programs, rows, columns)."""
        if array.ndim > 3 and array.shape[1:-1] != self.shape[:-1] and max(array.shape[1:-1]) > 1:
            array = np.broadcast_to(array, (len(array), *self.shape[:-1], array.shape[-1]))
        if not array.flags.carray:  # so that each loop is compiled once
            array = array.copy()
        return array if array.ndim == 3 else array.reshape(len(array), -1, array.shape[-1] if array.ndim > 1 else 1)

    def full(self, array: Array) -> Array:
        """A (programs, rows, columns) array with every axis at its true length."""
        shape = len(self.frame.rows), self.height, self.width
        return array if array.shape == shape else np.broadcast_to(array, shape)

    @functools.cached_property
    def index(self) -> Array:
        return self.rows[:, :, None] + self.cols

    @property
    def tried(self) -> Array:
        """The active lanes, those outside the allocation too."""
        return self.mask if self.outside is None else self.mask | self.outside

    def count(self, lanes: Array) -> int:
        return int(np.count_nonzero(self.full(lanes)))

    def outside_view(self) -> Array | None:
        """The active lanes that are inside the allocation but not the view's own, if there are any."""
        view, size = self.view, self.itemsize
        start, stop = view.offset * view.itemsize, (view.offset + view.extent) * view.itemsize
        if not view.has_gaps and self.within(start // size, -(-stop // size)):
            return None
        if view.has_gaps and size == view.itemsize and self.contiguous and view.axes[-1][0] == 1:
            # Runs that start in the view and end within the same innermost row need no look at single lanes.
            column = view.coordinates(self.rows)[view.axes[-1][2]]
            if (view.holds(self.rows) & (column + self.width <= view.axes[-1][1])).all():
                return None
        lanes = self.mask & ~view.holds(self.index * size // view.itemsize)
        return lanes if lanes.any() else None

    def byte_offsets(self) -> Array:
        """Where each active lane starts in the allocation."""
        return self.full(self.index)[self.full(self.mask)] * self.itemsize

    @property
    def byte_bounds(self) -> tuple[int, int]:
        """No active lane starts outside them."""
        return self._bounds[0] * self.itemsize, self._bounds[1] * self.itemsize

    def within(self, start: int, stop: int) -> bool:
        """Whether every active lane's element lies in range(start, stop)."""
        low, high = self._bounds
        if not (start <= low and high < stop) and not self._exact:
            lows, highs = self.bounds_by_program
            low, high = self._bounds = int(lows.min()), int(highs.max())
            self._exact = True
        return low > high or (start <= low and high < stop)

    @property
    def bounds_by_program(self) -> tuple[Array, Array]:
        """Each program's lowest and highest active element. Where it has none, the lowest is the larger."""
        lows, highs = np.empty((2, max(len(self.rows), len(self.cols), len(self.mask))), np.int64)
        _active_bounds(self.rows, self.cols, self.contiguous, self.mask, lows, highs)
        return lows, highs

    def gather(self, words: Array, fill: int = 0) -> Array:
        """The lanes' entries of an array that is laid out like the allocation. Inactive lanes get `fill`."""
        programs = max(len(self.rows), len(self.cols), len(self.mask))
        result = np.empty((programs, self.height, self.width), words.dtype)
        _gather(words, self.rows, self.cols, self.contiguous, self.mask, words.dtype.type(fill), result)
        return result

    def scatter(self, words: Array, values: Array) -> None:
        """The reverse of `gather`. Where lanes collide, the last program's last lane wins."""
        _scatter(words, self.rows, self.cols, self.contiguous, self.mask, values, self.height)

    @property
    def words(self) -> Array:
        return self.view.allocation.words(self.itemsize)

    @functools.cached_property
    def bits(self) -> Array:
        assert self.value is not None
        return self.flat(dtypes.to_bits(self.value.data, self.element))

    def tile(self, array: Array) -> Array:
        """The inverse of `flat`."""
        if len(self.shape) <= 2:
            return array if len(self.shape) == 2 else array[:, 0] if self.shape else array[:, 0, 0]
        if array.shape[1] > 1:
            return array.reshape(len(array), *self.shape[:-1], array.shape[2])
        return array.reshape(len(array), *[1] * (len(self.shape) - 1), array.shape[2])


@functools.lru_cache(maxsize=32)
def _counting(width: int) -> Array:
    return np.arange(width).reshape(1, 1, width)


def _row_starts_in_numpy(down: Array, across: Array, base: int, shift: int, starts: Array) -> tuple[bool, bool]:
    steps, firsts = across.ravel() - across.flat[0], down[:, :, 0] + across.flat[0] - base
    starts[:] = firsts >> shift
    odd = (np.bitwise_or.reduce(steps) | np.bitwise_or.reduce(firsts, None)) & ((1 << shift) - 1)
    return bool(odd), steps.size == across.shape[2] and bool((steps == np.arange(steps.size) << shift).all())


@numba_loop(_row_starts_in_numpy)
def _row_starts(down: Array, across: Array, base: int, shift: int, starts: Array) -> tuple[bool, bool]:
    """Finds each row's first element. Says whether any address is misaligned, and whether all rows count up."""
    first, lanes = across[0, 0, 0], across.ravel()
    bits = strays = 0
    for c in range(lanes.size):
        bits |= lanes[c] - first
        strays |= lanes[c] - first - (c << shift)
    for p in range(down.shape[0]):
        for r in range(down.shape[1]):
            bits |= down[p, r, 0] + first - base
            starts[p, r] = (down[p, r, 0] + first - base) >> shift
    return bits & ((1 << shift) - 1) != 0, strays == 0 and lanes.size == across.shape[2]


@numba_loop()
def active_run(on: Array, width: int) -> tuple[int, int]:
    """Where the active lanes of a row start and stop, if they are all neighbours; else -1. Most masks are like that."""
    if on.size == 1:
        return 0, width if on[0] else 0
    flags, count, edges = on.view(np.uint8), np.int32(0), np.int32(0)
    for c in range(1, flags.size):
        count, edges = np.int32(count + flags[c]), np.int32(edges + (flags[c] > flags[c - 1]))
    if edges + flags[0] > 1:
        return -1, -1
    start = 0 if flags[0] or not count else int(np.argmax(flags))
    return start, start + count + flags[0]


def _active_bounds_in_numpy(rows: Array, cols: Array, contiguous: bool, mask: Array, lows: Array, highs: Array) -> None:
    index, on = np.broadcast_arrays(rows[:, :, None] + cols, mask)
    lows[:], highs[:] = index.min((1, 2), where=on, initial=_FAR), index.max((1, 2), where=on, initial=-_FAR)


@numba_loop(_active_bounds_in_numpy)
def _active_bounds(rows: Array, cols: Array, contiguous: bool, mask: Array, lows: Array, highs: Array) -> None:
    for p in range(len(lows)):
        low, high = _FAR, -_FAR
        for r in range(max(rows.shape[1], cols.shape[1], mask.shape[1])):
            base = rows[p % len(rows), r % rows.shape[1]]
            offsets, on = cols[p % len(cols), r % cols.shape[1]], mask[p % len(mask), r % mask.shape[1]]
            start, stop = active_run(on, offsets.size) if contiguous else (-1, -1)
            if start < stop:
                low, high = min(low, base + start), max(high, base + stop - 1)
            for c in range(offsets.size if start < 0 else 0):
                if on[min(c, on.size - 1)]:
                    low, high = min(low, base + offsets[c]), max(high, base + offsets[c])
        lows[p], highs[p] = low, high


def _gather_in_numpy(
    words: Array, rows: Array, cols: Array, contiguous: bool, mask: Array, fill: Any, result: Array
) -> None:
    result[:] = np.where(mask, words.take(rows[:, :, None] + cols, mode="clip") if words.size else fill, fill)


@numba_loop(_gather_in_numpy)
def _gather(words: Array, rows: Array, cols: Array, contiguous: bool, mask: Array, fill: Any, result: Array) -> None:
    u64 = np.uint64  # unsigned indices spare Numba its wrap-around test, which would stop vectorisation
    programs, height, width = result.shape
    start = stop = 0
    for p in range(programs):
        pr, pc, pm = min(p, len(rows) - 1), min(p, len(cols) - 1), min(p, len(mask) - 1)
        for r in range(height):
            base = rows[pr, min(r, rows.shape[1] - 1)]
            rc, rm = min(r, cols.shape[1] - 1), min(r, mask.shape[1] - 1)
            if rm == r and (pm == p or mask.shape[1] > 1):
                start, stop = active_run(mask[pm, rm], width)
            if start < 0:
                for c in range(width):
                    result[p, r, c] = words[u64(base + cols[pc, rc, c])] if mask[pm, rm, c] else fill
                continue
            if stop - start < width:
                result[p, r, :start] = result[p, r, stop:] = fill
            if contiguous:
                for c in range(stop - start):
                    result[p, r, u64(start + c)] = words[u64(base + start + c)]
            else:
                for c in range(stop - start):
                    result[p, r, u64(start + c)] = words[u64(base + cols[pc, rc, u64(start + c)])]


def _scatter_in_numpy(
    words: Array, rows: Array, cols: Array, contiguous: bool, mask: Array, values: Array, height: int
) -> None:
    index, on, values = np.broadcast_arrays(rows[:, :, None] + cols, mask, values)
    words[index[on]] = values[on]


@numba_loop(_scatter_in_numpy)
def _scatter(words: Array, rows: Array, cols: Array, contiguous: bool, mask: Array, values: Array, height: int) -> None:
    u64 = np.uint64
    width = cols.shape[2]
    start = stop = -1
    for p in range(max(len(rows), len(cols), len(mask), len(values))):
        pr, pc, pm, pv = min(p, len(rows) - 1), min(p, len(cols) - 1), min(p, len(mask) - 1), min(p, len(values) - 1)
        for r in range(height):
            base = rows[pr, min(r, rows.shape[1] - 1)]
            rc, rm, rv = min(r, cols.shape[1] - 1), min(r, mask.shape[1] - 1), min(r, values.shape[1] - 1)
            if contiguous and rm == r and (pm == p or mask.shape[1] > 1):
                start, stop = active_run(mask[pm, rm], width)
            if start < 0:
                for c in range(width):
                    if mask[pm, rm, min(c, mask.shape[2] - 1)]:
                        words[u64(base + cols[pc, rc, c])] = values[pv, rv, min(c, values.shape[2] - 1)]
            elif values.shape[2] == width:
                for c in range(stop - start):
                    words[u64(base + start + c)] = values[pv, rv, u64(start + c)]
            else:
                same = values[pv, rv, 0]
                for c in range(stop - start):
                    words[u64(base + start + c)] = same
