"""Finds pairs of accesses to one address that nothing obviously orders, for the race and barrier checks.

A visit is one program executing one access. Each element keeps its last store and two earlier reads, as a cell that
holds the visit and the lane. Two reads are enough to notice that somebody else was there.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...ir import Op
from ...ir.mlir.flow import Flow
from ...ir.mlir.memory_order import Order
from ...ir.mlir.traits import ORDERED
from ...machine.access import Access, active_run
from ...machine.dtypes import Array
from ...machine.events import Listener
from ...machine.memory import Allocation
from ...machine.numba_loops import numba_loop
from ...machine.paging import zeros
from ...machine.programs import Programs
from ...machine.usage import Usage
from ...machine.values import Value
from .happens_before import Ordering

LOAD, STORE, ATOMIC, VOLATILE = range(4)
_LANE_BITS = 24
_CELL_BYTES = 24
_FEW = 1 << 12  # lanes
_BEYOND = 1 << 62  # any address
_SPANS_FROM = 1 << 16  # elements. For fewer, marks cost less


@dataclass
class Conflict:
    """Lists the lanes of `access` that meet what `earlier` did. The arrays have one entry for each meeting."""

    access: Access
    earlier: Op
    lanes: Array  # flat positions in (programs, rows, columns)
    visits: Array  # the earlier ones
    their_programs: Array
    their_lanes: Array
    first_visit: int  # of this access

    def as_mask(self, chosen: Any = slice(None)) -> Array:
        mask = np.zeros(self.access.full(self.access.mask).shape, np.bool_)
        mask.flat[self.lanes[chosen]] = True
        return mask


class _Spans:
    """Shows that programs never meet, where each keeps to a span of bytes above that of the one before it."""

    def __init__(self) -> None:
        self._floor, self._first = 0, -1  # where the earlier batches end, and this one's first program
        self._lows = self._highs = np.zeros(0, np.int64)

    def admit(self, access: Access) -> bool:
        """Widens the spans by an access, and says whether they are still in order."""
        frame = access.frame
        if frame.first < self._first:  # batches take turns
            return False
        if frame.first > self._first:
            self._floor, self._first = int(self._highs.max(initial=self._floor)), frame.first
            self._lows = self._highs = np.zeros(0, np.int64)
        if (missing := int(frame.rows.max()) + 1 - len(self._lows)) > 0:
            self._lows = np.concatenate([self._lows, np.full(missing, _BEYOND)])
            self._highs = np.concatenate([self._highs, np.zeros(missing, np.int64)])
        lows, highs = access.bounds_by_program
        np.minimum.at(self._lows, frame.rows, np.minimum(lows, _BEYOND // 16) * access.itemsize)
        np.maximum.at(self._highs, frame.rows, (np.maximum(highs, -1) + 1) * access.itemsize)
        tops = np.maximum.accumulate(self._highs)
        return bool(self._lows.min() >= self._floor and (self._lows[1:] >= tops[:-1]).all())


@dataclass
class _Cells:
    granule: int
    count: int
    is_read: bool
    # At first only each program's span is known, and the visits are listed. If spans overlap, each element gets a small
    # mark. If programs meet there, or the list grows larger than they would be, the cells are filled in from the list.
    spans: _Spans | None = None
    claimed: Array | None = None
    deferred: list[tuple[Any, ...]] = field(default_factory=list)
    listed: int = 0  # bytes
    arrays: tuple[Array, ...] = ()


@functools.lru_cache(maxsize=256)
def _splatted(graph: Flow) -> set[Any]:
    return graph.behind(op.operands[0] for op in graph.ops if op.name == "tt.splat")


@functools.lru_cache(maxsize=256)
def _positions(graph: Flow) -> dict[Op, int]:
    """Numbers the ops. Their own numbers will not do, since the ops of one piece of inline assembly share one."""
    return {op: position for position, op in enumerate(graph.ops)}


class Conflicts(Listener):
    """Watches every access, and passes each conflict to the checks that have subscribed."""

    def __init__(self, graph: Flow, usage: Usage, programs: int, warp_size: int) -> None:
        self._usage, self._programs, self._ops = usage, programs, graph.ops
        self._warp_size = warp_size
        self.ordering = Ordering(graph)
        self.unscoped = Ordering(graph, scoped=False) if self.ordering.narrow else None  # shows if a scope is at fault
        self._orderings = [self.ordering, *filter(None, [self.unscoped])]
        self._positions = _positions(graph)
        self.between_programs: list[Callable[[Conflict], None]] = []  # checks add themselves to these
        self.within_program: list[Callable[[Conflict], None]] = []
        self._cells: dict[Allocation, _Cells | None] = {}
        self._visits = np.zeros((64, 2), np.int32)  # program and op's position; visit 0 is nobody's
        self._count = 1
        self._sites = np.zeros((len(graph.ops), 3), np.int64)  # by position: kind, lanes, used by all threads
        # For each program, the first visit after its last barrier. Row 0 counts for loads followed by stores only.
        # Only the guess for AMD needs them.
        self._fences = zeros(2 * programs, np.int64).reshape(2, programs)
        self._splatted = _splatted(graph)
        self._found = np.empty((0, 2), np.int64)

    def on_barrier(self, frame: Programs) -> None:
        if self.within_program:
            self._fences[:, frame.programs] = self._count

    def on_fence(self, frame: Programs, order: Order) -> None:
        for ordering in self._orderings:
            ordering.fenced(frame.programs, order, self._count - 1)

    def on_reduction(self, frame: Programs, op: Op, results: Sequence[Value]) -> None:
        """Every thread contributes to a reduction to a scalar. If it spans warps, it holds a real barrier."""
        if self.within_program and op.name == "tt.reduce" and op.type.size == 1:
            self._fences[: 1 + (op.operands[0].type.size > self._warp_size), frame.programs] = self._count

    def on_load(self, access: Access, result: Value) -> None:
        """A scalar atomic's result is handed to all threads through shared memory, behind a barrier."""
        if access.kind == "atomic" and not access.shape and any(var.users for var in access.op.results):
            self.on_barrier(access.frame)

    def on_access(self, access: Access) -> None:
        cells = self._cells_of(access.view.allocation)
        if cells is None:
            return
        op, programs, first = access.op, access.frame.programs, self._count
        kind = ATOMIC if op.name in ORDERED else ("load", "store", "atomic").index(access.kind)
        kind = VOLATILE if op.attrs.get("isVolatile") else kind
        shared_scalar = not access.shape and any(var in self._splatted for var in op.results)
        self._sites[self._positions[op]] = kind, math.prod(access.shape), shared_scalar
        self._count += len(programs)
        if self._count > len(self._visits):
            longer = np.empty((2 * self._count, 2), np.int32)
            longer[:first] = self._visits[:first]
            self._visits = longer
        self._visits[first : self._count, 0], self._visits[first : self._count, 1] = programs, self._positions[op]
        for ordering in self._orderings:
            ordering.visited(access, first)
        parts = access.itemsize // cells.granule
        shape = access.height, access.contiguous and parts == 1
        if cells.spans is not None and not cells.spans.admit(access):
            cells.spans = None
            for *lanes, count, height, start in cells.deferred if cells.claimed is not None else ():
                _claim(
                    cells.claimed,
                    *lanes,
                    self._visits[start : start + count, 0].astype(np.int64),
                    height,
                    False,
                    self._writes(start),
                )
        for part in range(parts):
            rows, cols = (access.rows, access.cols) if parts == 1 else (access.rows * parts + part, access.cols * parts)
            visit = rows, cols, access.mask, len(programs), access.height, first
            if cells.claimed is not None:
                cells.listed += rows.nbytes + access.mask.nbytes + cols.nbytes * (not access.contiguous or parts > 1)
                small = cells.listed < max(_CELL_BYTES * cells.count, 1 << 24)
                if small and (cells.spans or _claim(cells.claimed, *visit[:3], programs, *shape, self._writes(first))):
                    cells.deferred.append(visit)
                    continue
                cells.claimed = cells.spans = None
            if not cells.arrays:
                cells.arrays = tuple(
                    zeros(cells.count if need else 0, np.int64) for need in (True, cells.is_read, cells.is_read)
                )
                for earlier in cells.deferred:
                    self._observe(cells, earlier)
                cells.deferred = []
            self._dispatch(access, first, self._observe(cells, visit))

    def _writes(self, visit: int) -> bool:
        return int(self._sites[self._visits[visit, 1], 0]) in (STORE, ATOMIC)

    def on_row_overrun(self, access: Access, changed: Array) -> None:
        self.on_access(access)

    def _cells_of(self, allocation: Allocation) -> _Cells | None:
        if allocation not in self._cells:
            usage, cells = self._usage, None
            if allocation.size and usage.is_written(allocation):
                is_read, granule = usage.is_read(allocation), usage.granule(allocation)
                is_read |= any(op.name in ORDERED for op in usage.ops(allocation))  # atomics are kept with the reads
                if (is_read and self.within_program) or self._programs > 1:
                    cells = _Cells(granule, allocation.size // granule, is_read)
                    if not self.within_program:
                        cells.claimed = zeros(cells.count, np.min_scalar_type(2 * self._programs + 3))
                        cells.spans = _Spans() if cells.count >= _SPANS_FROM else None
            self._cells[allocation] = cells
        return self._cells[allocation]

    def _observe(self, cells: _Cells, visit: tuple[Any, ...]) -> Array:
        _, cols, _, programs, height, _ = visit
        room = 3 * programs * height * cols.shape[2]
        if len(self._found) < room:
            self._found = np.empty((room, 2), np.int64)
        tables = self._visits, self._sites, self._fences, bool(self.within_program)
        return self._found[: _observe(*cells.arrays, *visit, *tables, self._found)]

    def _dispatch(self, access: Access, first: int, found: Array) -> None:
        if not len(found):
            return
        lanes, visits, their_lanes = found[:, 0], found[:, 1] >> _LANE_BITS, found[:, 1] & ((1 << _LANE_BITS) - 1)
        theirs, numbers = self._visits[visits].T
        groups = 2 * numbers + (theirs == access.frame.programs[lanes // (access.height * access.width)])
        for group in np.flatnonzero(np.bincount(groups)).tolist():
            chosen = groups == group
            arrays = (array[chosen] for array in (lanes, visits, theirs, their_lanes))
            conflict = Conflict(access, self._ops[group // 2], *arrays, first)  # type: ignore[call-arg]
            for subscriber in self.within_program if group % 2 else self.between_programs:
                subscriber(conflict)


def _claim_in_numpy(
    marks: Array, rows: Array, cols: Array, mask: Array, programs: Array, height: int, contiguous: bool, writes: bool
) -> bool:
    index, on, who = np.broadcast_arrays(rows[:, :, None] + cols, mask, (2 * programs + 4)[:, None, None])
    at, me = index[on], who[on].astype(marks.dtype)
    old = marks[at]
    theirs = (old != 0) & (old | 1 != me | 1)
    marks[at] = new = np.where(theirs, 2, old | me | int(writes))
    shared = marks[at] != new  # with another program of this access
    marks[at[shared]] = 2
    return not ((theirs | shared).any() if writes else (theirs & (old & 1 == 1)).any())


@numba_loop(_claim_in_numpy)
def _claim(
    marks: Array, rows: Array, cols: Array, mask: Array, programs: Array, height: int, contiguous: bool, writes: bool
) -> bool:
    """Marks the lanes, and says whether no two programs have met with one of them writing.

    A mark is 0 for nobody, 2 if several programs have read, and else 4 + twice the program, plus 1 if it has written.
    """
    u64, width, word = np.uint64, cols.shape[2], marks.dtype.type
    in_runs = contiguous and width > 8  # for fewer lanes, finding the run costs more than it saves
    met, wrote, several = word(0), word(writes), word(2)
    for p in range(len(programs)):
        pr, pc, pm, me = min(p, len(rows) - 1), min(p, len(cols) - 1), min(p, len(mask) - 1), word(2 * programs[p] + 4)
        for r in range(height):
            base, rc, rm = rows[pr, min(r, rows.shape[1] - 1)], min(r, cols.shape[1] - 1), min(r, mask.shape[1] - 1)
            start, stop = active_run(mask[pm, rm], width) if in_runs else (-1, -1)
            if start >= 0:
                run, differences = marks[base + start : base + stop], word(0)
                for c in range(run.size):
                    differences = word(differences | word(run[c] ^ run[0]))
                if not run.size or (not differences and (run[0] == 0 or run[0] | 1 == me | 1)):  # as is usual
                    if run.size and run[0] != run[0] | me | wrote:
                        run[:] = run[0] | me | wrote
                    continue
            for c in range(width):
                if mask[pm, rm, min(c, mask.shape[2] - 1)]:
                    at = u64(base + cols[pc, rc, c])
                    theirs = word((marks[at] != 0) & (word(marks[at] | 1) != word(me | 1)))
                    met |= word(theirs & (marks[at] | wrote))
                    marks[at] = several if theirs else word(marks[at] | me | wrote)
    return bool(met == 0)


def _observe_in_numpy(*arguments: Any) -> Any:
    """Its lanes depend on each other, so a few are taken by the loop itself, in Python."""
    _, cols, _, programs, height = arguments[3:8]
    return _observe.function(*arguments) if programs * height * cols.shape[2] <= _FEW else NotImplemented


@numba_loop(_observe_in_numpy)
def _observe(
    stored: Array,
    read: Array,
    read_before: Array,
    rows: Array,
    cols: Array,
    mask: Array,
    programs: int,
    height: int,
    first: int,
    visits: Array,
    sites: Array,
    fences: Array,
    within: bool,
    found: Array,
) -> int:
    """Enters one access into the cells. Writes each conflict to `found` as (lane, earlier cell), and counts them."""
    width, count, lane_mask = cols.shape[2], 0, (1 << _LANE_BITS) - 1
    kind, size, shared_scalar = sites[visits[first, 1]]
    for p in range(programs):
        me = visits[first + p, 0]
        pr, pc, pm = min(p, len(rows) - 1), min(p, len(cols) - 1), min(p, len(mask) - 1)
        for r in range(height):
            base, rc, rm = rows[pr, min(r, rows.shape[1] - 1)], min(r, cols.shape[1] - 1), min(r, mask.shape[1] - 1)
            for c in range(width):
                if not mask[pm, rm, min(c, mask.shape[2] - 1)]:
                    continue
                at, lane = np.uint64(base + cols[pc, rc, c]), r * width + c
                mine, keep_last_read = (first + p) << _LANE_BITS | lane, False
                for which in range(3 if len(read) else 1):
                    cell = stored[at] if which == 0 else read[at] if which == 1 else read_before[at]
                    if cell == 0:
                        continue
                    visit = cell >> _LANE_BITS
                    their_kind, other_program = sites[visits[visit, 1], 0], visits[visit, 0] != me
                    other_thread = cell & lane_mask != lane or sites[visits[visit, 1], 1] != size
                    if other_program:
                        meets = kind == STORE or their_kind == STORE or kind + their_kind == LOAD + ATOMIC
                    elif not within:
                        meets = False
                    elif kind == STORE:
                        meets = their_kind in (LOAD, ATOMIC) and other_thread and visit >= fences[0, me]
                    elif kind == ATOMIC:
                        meets = their_kind == STORE and other_thread and visit >= fences[1, me]
                    else:
                        changed = kind == LOAD and their_kind in (STORE, ATOMIC)
                        meets = changed and (other_thread or shared_scalar) and visit >= fences[1, me]
                    if meets:
                        found[count, 0], found[count, 1] = (p * height + r) * width + c, cell
                        count += 1
                    if which == 1:  # another program's read is the one most worth keeping, then another thread's
                        older = read_before[at]
                        spare = older == 0 or visits[older >> _LANE_BITS, 0] == me
                        keep_last_read = other_program or (other_thread and spare)
                if kind == STORE:
                    stored[at] = mine
                    if len(read):
                        read[at] = read_before[at] = 0
                else:
                    if keep_last_read:
                        read_before[at] = read[at]
                    read[at] = mine
    return count
