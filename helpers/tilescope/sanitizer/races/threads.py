"""Finds pairs of threads that touch one address, one of them writing, with nothing between that orders them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...ir.ptx.model import Instruction
from ...machine.dtypes import Array
from ...machine.memory import Allocation
from ...machine.threads.events import Geometry, ThreadListener, Touch
from ...machine.threads.launching import BATCH
from ...machine.threads.state import WARP
from .warp_clocks import Clocks

_MOST_ENTRIES, _MOST_ROWS = 2048, 1 << 20  # in a log; then it is searched and emptied, which loses pairs across the cut
_MOST_RACES = 4096
_STRONG = frozenset({"volatile", "relaxed", "acquire", "release"})
_GARBLE = np.uint8(0x5B)


@dataclass(eq=False)
class AccessTable:
    """Holds one access by some threads, with the time and the vector clocks at which they made it."""

    touch: Touch
    serial: int  # its place among all of the run's touches
    time: int
    trip: int
    known: Array
    joined: Array

    @property
    def is_strong(self) -> bool:
        return self.touch.kind == "atomic" or not _STRONG.isdisjoint(self.touch.instruction.modifiers)


@dataclass(eq=False)
class Side:
    """Selects some pieces of one access, by their rows there and their bytes within the rows."""

    entry: AccessTable
    rows: Array
    columns: Array  # (pieces, bytes)

    @property
    def touch(self) -> Touch:
        return self.entry.touch

    def of(self, array: Array | None) -> Array:
        assert array is not None
        return array[self.rows[:, None], self.columns]


@dataclass(eq=False)
class ThreadRace:
    """Holds two accesses by different threads that nothing orders."""

    earlier: Side
    later: Side
    geometry: Geometry

    def other_order(self) -> tuple[Side, Array] | None:
        """The side that would bring other bytes if the two were exchanged, and those. None for an atomic that is lost.

        In a tensor, a load is given other bytes even where these inputs happen to make both orders alike.
        """
        first, second = self.earlier, self.later
        if second.touch.kind == "load":
            side, other = second, first.of(first.touch.before)
        elif first.touch.kind == "load":
            side, other = first, second.of(second.touch.data)
        else:
            return None if second.touch.kind == "atomic" else (second, first.of(first.touch.data))
        alike = (other == side.of(side.touch.data)).all(1, keepdims=True) & (side.touch.area.storage is not None)
        return side, np.where(alike, other ^ _GARBLE, other)


class ThreadRaces(ThreadListener):
    """Compares each access with the store before it at that address, and each load with the store after it."""

    def __init__(
        self, is_written: Callable[[Allocation], bool], between_programs: bool, leaders: Sequence[int]
    ) -> None:
        """`leaders` are the programs that stand for a behaviour, and must be watched."""
        self._leaders = np.array(leaders, np.int64)
        self.found: list[ThreadRace] = []
        self.reached: set[Instruction] = set()  # the accesses that were executed
        self._is_written, self._between_programs = is_written, between_programs
        self._serial = self._trip = 0
        self._logs: defaultdict[Allocation, list[AccessTable]] = defaultdict(list)
        self._rows: defaultdict[Allocation, int] = defaultdict(int)

    def on_batch_start(self, geometry: Geometry) -> None:
        """Watches the leaders and their nearest neighbours, since clocks are kept for each pair of warps.

        Watched threads are numbered afresh, the leaders' first. Only those are watched in shared memory, which
        programs that behave alike use alike.
        """
        self._geometry, self._size = geometry, geometry.block * geometry.cluster
        leading = np.flatnonzero(np.isin(geometry.programs, self._leaders))[:BATCH]
        leading = leading if len(leading) else np.zeros(1, np.int64)
        distances = np.abs(np.arange(len(geometry.programs))[:, None] - leading).min(1)
        rows = np.argsort(distances, kind="stable")[:BATCH]
        self._watched = (rows[:, None] * self._size + np.arange(self._size)).reshape(-1)
        self._numbers = np.full(geometry.count, len(self._watched))
        self._numbers[self._watched] = np.arange(len(self._watched))
        self._leading = len(leading) * self._size
        self._clocks = Clocks(len(self._watched) // WARP, self._size // WARP)

    def on_access(self, touch: Touch) -> None:
        self._serial += 1
        touch.serial = self._serial
        self.reached.add(touch.instruction)
        if touch.area.storage is None or self._is_written(touch.area):
            self.on_async_complete(touch)

    def on_async_complete(self, touch: Touch) -> None:
        clocks, area = self._clocks, touch.area
        self._logs[area].append(AccessTable(touch, touch.serial, clocks.time, self._trip, clocks.known, clocks.joined))
        clocks.time += 1
        self._rows[area] += len(touch.offsets)
        if len(self._logs[area]) > _MOST_ENTRIES or self._rows[area] > _MOST_ROWS:
            self._search(area)

    def on_barrier(self, threads: Array | None, group: int) -> None:
        self._clocks.meet(None if threads is None else threads[self._watched], group)
        if threads is None and group == self._size:
            for area in [area for area in self._logs if area.storage is None]:
                self._search(area)

    def on_release(self, threads: Array, addresses: Array, mbarrier: bool) -> None:
        if mbarrier or self._between_programs:
            self._clocks.release(self._numbers[threads], addresses)

    def on_acquire(self, threads: Array, addresses: Array, mbarrier: bool) -> None:
        if mbarrier or self._between_programs:
            self._clocks.acquire(self._numbers[threads], addresses, mbarrier)

    def on_back_edge(self) -> None:
        self._trip += 1

    def on_batch_end(self) -> None:
        for area in list(self._logs):
            self._search(area)

    def _search(self, area: Allocation) -> None:
        log, _ = self._logs.pop(area), self._rows.pop(area)
        if len(log) < 2 or all(entry.touch.kind == "load" for entry in log) or len(self.found) > _MOST_RACES:
            return
        if all(entry.is_strong for entry in log):
            return
        pieces = _Pieces(log, self._numbers, self._leading if area.storage is None else len(self._watched))
        first, second = pieces.neighbours()
        for later, chosen in _grouped(pieces.entries[second]):
            a, b = first[chosen], second[chosen]
            open_ = self._unordered(pieces.times[a], pieces.threads[a], pieces.threads[b], log[later])
            for earlier, own in _grouped(pieces.entries[a[open_]]):
                self._note(pieces.side(earlier, a[open_][own]), pieces.side(later, b[open_][own]))

    def _unordered(self, times: Array, theirs: Array, ours: Array, entry: AccessTable) -> Array:
        """Between programs, only what the programs as wholes have ordered counts. The rest is the race check's."""
        a, b, width = theirs // WARP, ours // WARP, self._clocks.per_program
        unordered = times >= np.where(a == b, entry.joined[b], entry.known[b, a])
        if (apart := unordered & (a // width != b // width)).any():
            programs = entry.known.reshape(len(entry.known) // width, width, -1, width).max((1, 3))
            unordered &= ~apart | (times < programs[b // width, a // width])
        return unordered

    def _note(self, earlier: Side, later: Side) -> None:
        a, b = earlier.entry, later.entry
        if a.serial == b.serial or (a.is_strong and b.is_strong):
            return
        if a.touch.kind == b.touch.kind == "store":
            if (a.trip, a.touch.instruction.location) == (b.trip, b.touch.instruction.location):
                return  # lanes of one store collide, which no barrier could mend
            if not (differs := (earlier.of(a.touch.data) != later.of(b.touch.data)).any(1)).any():
                return
            earlier, later = (Side(each.entry, each.rows[differs], each.columns[differs]) for each in (earlier, later))
        self.found.append(ThreadRace(earlier, later, self._geometry))


class _Pieces:
    """A log's touches, cut to the size of the smallest, and sorted by address and then by time."""

    def __init__(self, log: list[AccessTable], numbers: Array, watched: int) -> None:
        self._log, self._size = log, min(entry.touch.data.shape[1] for entry in log)
        columns: list[list[Array]] = [[], [], [], []]
        for entry in log:
            touch, parts = entry.touch, entry.touch.data.shape[1] // self._size
            renumbered = numbers[touch.threads]
            rows = np.flatnonzero(renumbered < watched)
            keys = (touch.offsets[rows] // self._size)[:, None] + np.arange(parts)
            rows = np.repeat(rows, parts)
            for column, values in zip(columns, (keys.reshape(-1), rows, renumbered[rows], keys.size)):
                column.append(values)
        keys, rows, threads = (np.concatenate(column) for column in columns[:3])
        order = np.argsort(keys, kind="stable")
        self._keys, self._rows, self.threads = keys[order], rows[order], threads[order]
        self.entries = np.repeat(np.arange(len(log)), columns[3])[order]
        self.times = np.array([entry.time for entry in log])[self.entries]

    def neighbours(self) -> tuple[Array, Array]:
        """The pairs of different threads, as the positions of the earlier and of the later."""
        writes = np.array([entry.touch.kind != "load" for entry in self._log])[self.entries]
        at = np.arange(len(writes))
        before = np.maximum.accumulate(np.where(writes, at, -1))[:-1]
        after = np.minimum.accumulate(np.where(writes, at, len(at))[::-1])[::-1]
        follows, precedes = before >= 0, ~writes & (after < len(at))
        first, second = (
            np.concatenate([before[follows], at[precedes]]),
            np.concatenate([at[1:][follows], after[precedes]]),
        )
        meet = (self._keys[first] == self._keys[second]) & (self.threads[first] != self.threads[second])
        return first[meet], second[meet]

    def side(self, number: int, positions: Array) -> Side:
        entry, rows = self._log[number], self._rows[positions]
        starts = self._keys[positions] * self._size - entry.touch.offsets[rows]
        return Side(entry, rows, starts[:, None] + np.arange(self._size))


def _grouped(keys: Array) -> Iterator[tuple[int, Array]]:
    order = np.argsort(keys, kind="stable")
    values, starts = np.unique(keys[order], return_index=True)
    return zip(values.tolist(), np.split(order, starts[1:]))


class OtherOrder(ThreadListener):
    """Lets some races fall the other way, in a second run."""

    def __init__(self, races: Sequence[ThreadRace]) -> None:
        self._serial, self._changes = 0, defaultdict[int, list[tuple[Side, Array]]](list)
        for change in filter(None, (race.other_order() for race in races)):
            self._changes[change[0].entry.serial].append(change)

    def on_access(self, touch: Touch) -> None:
        self._serial += 1
        for side, other in self._changes.get(self._serial, ()):
            if touch.instruction is side.touch.instruction and touch.data.shape == side.touch.data.shape:
                touch.data[side.rows[:, None], side.columns] = other
